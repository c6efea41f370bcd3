//! Convolution with uneven padding, or with padding other than zeros.

use super::PadMode;
use super::conv::{Filters, backward, product};
use super::sizes::{spatial_dims, with_spatial_dims};
use super::slide::{Padding, Sliding};
use crate::device::Kind;
use crate::kernels::conv::padded_conv;
use crate::{ErrorKind, Result, Tensor};

conv_operations!(mod padded: Kind::PaddedWindow, padded_conv);

/// Runs a convolution that has this padding in place of its own.
pub(super) fn convolve<'c, const N: usize>(
    x: &Tensor<'c>,
    filters: Filters<'_, 'c, N>,
    padding: Padding<N>,
    mode: PadMode,
) -> Result<Tensor<'c>> {
    // This refuses a stride or a dilation of 0.
    filters.params()?;
    let (count, kernel) = filters.count_and_kernel()?;
    let sliding = Sliding {
        kernel,
        stride: &filters.stride,
        dilation: &filters.dilation,
        padding: &padding,
        ceil_mode: false,
    };
    let slides = sliding.over(&spatial_dims(x.pattern())?)?;
    let with_padding = |padding| Filters { padding, ..filters };
    let is_padded = slides.iter().any(|slide| slide.before + slide.after > 0);
    if mode == PadMode::Zeros || !is_padded {
        let filters = with_padding(slides.map(|slide| slide.before));
        if slides.iter().all(|slide| slide.before == slide.after) {
            return filters.convolve(x);
        }
        let output = slides.map(|slide| slide.output);
        let output = with_spatial_dims(x.pattern(), Some(count), &output)?;
        match filters.run(&padded::CONV, x, filters.params()?, &output) {
            Err(declined) if declined.kind() == ErrorKind::Unsupported => {}
            outcome => return outcome,
        }
    }
    let amounts = slides.map(|slide| [slide.before as isize, slide.after as isize]);
    with_padding([0; N]).convolve(&x.pad_with(amounts, mode)?)
}
