//! Micro-kernels for convolutions and pools whose channels lie side by side. A vector holds
//! neighbouring channels of one position, so no window is unfolded and no map is too small.

#![allow(
    clippy::needless_range_loop,
    reason = "counted loops unroll into registers"
)]

mod depthwise;
mod filters;
mod winograd;

pub(crate) use depthwise::{MOST_TAPS, RowArgs, RowKernel};
pub(crate) use filters::{FilterArgs, FilterKernel, HEIGHTS, Taps};
pub(crate) use winograd::{TERMS, TileInputs, TileOutputs};

use crate::vector::Vector;

/// They are for f32 alone, in which frozen models come.
pub(crate) struct ChannelsLastKernels {
    /// For each of the [`HEIGHTS`], and for one to four vectors across.
    pub(crate) filters: [[FilterKernel; 4]; 3],
    pub(crate) depthwise: RowKernel,
    pub(crate) max_pool: RowKernel,
    pub(crate) mean_pool: RowKernel,
    pub(crate) transform_inputs: unsafe fn(&TileInputs),
    pub(crate) transform_outputs: unsafe fn(&TileOutputs),
    pub(crate) exceeds: unsafe fn(super::Rows<f32>, super::Shape, f32) -> bool,
}

pub(super) const fn kernels<V: Vector<Scalar = f32>>() -> ChannelsLastKernels {
    ChannelsLastKernels {
        filters: filters::kernels::<V>(),
        depthwise: depthwise::convolve::<V>,
        max_pool: depthwise::max::<V>,
        mean_pool: depthwise::mean::<V>,
        transform_inputs: winograd::transform_inputs::<V>,
        transform_outputs: winograd::transform_outputs::<V>,
        exceeds: winograd::exceeds::<V>,
    }
}
