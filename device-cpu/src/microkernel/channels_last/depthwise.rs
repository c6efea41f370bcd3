//! Windows that keep each channel to itself: those of a depthwise convolution, and of the pools.

use std::mem::MaybeUninit;
use std::ops::Range;

use demitasse_core::device::Geometry;

use crate::microkernel::Rows;
use crate::microkernel::pool::whole_columns;
use crate::vector::{Pair, Vector};

/// The windows that share a load of the weights, and hide one another's latency.
const ABREAST: usize = 4;

/// The most taps of a window. They are summed in one run.
pub(crate) const MOST_TAPS: usize = 256;

/// Some positions of one row of `y`. The geometry has a group for each channel.
pub(crate) struct RowArgs<'a> {
    pub(crate) geometry: &'a Geometry,
    /// One sample, with a row for each position.
    pub(crate) x: Rows<f32>,
    pub(crate) row: usize,
    pub(crate) columns: Range<usize>,
    /// A row for each column of that row of `y`.
    pub(crate) y: Rows<f32>,
    /// For a convolution, the channels of each tap, and then the bias.
    pub(crate) weights: *const f32,
    pub(crate) bias: *const f32,
}

pub(crate) type RowKernel = unsafe fn(&RowArgs<'_>);

#[derive(Clone, Copy, PartialEq)]
enum Fold {
    Convolve,
    Max,
    Mean,
}

/// It skips the padding, so the weights must be finite.
pub(super) unsafe fn convolve<V: Vector<Scalar = f32>>(args: &RowArgs<'_>) {
    vectorized!(V, row::<Pair<V>>(Fold::Convolve, args))
}

pub(super) unsafe fn max<V: Vector<Scalar = f32>>(args: &RowArgs<'_>) {
    vectorized!(V, row::<Pair<V>>(Fold::Max, args))
}

pub(super) unsafe fn mean<V: Vector<Scalar = f32>>(args: &RowArgs<'_>) {
    vectorized!(V, row::<Pair<V>>(Fold::Mean, args))
}

/// Neighbouring windows of one row, whose taps on `x` are alike.
struct Run<'a> {
    /// For each such tap, where it lies in `x` for the row's first window, and in the weights.
    taps: &'a [[usize; 2]],
    /// The elements between windows.
    step: usize,
    /// What a mean is divided by.
    divisor: usize,
}

#[cfg_attr(optimized, inline(always))]
unsafe fn row<V: Vector<Scalar = f32>>(fold: Fold, args: &RowArgs<'_>) {
    let (g, pitch) = (args.geometry, args.x.stride as usize);
    let (whole, down) = (whole_columns(g), g.taps_on_input(0, args.row));
    let mut taps = [MaybeUninit::uninit(); MOST_TAPS];
    let mut column = args.columns.start;
    while column < args.columns.end {
        let (across, mut count) = (g.taps_on_input(1, column), 0);
        for tap_row in down.clone() {
            let row = args.row * g.stride[0] + tap_row * g.dilation[0] - g.padding[0];
            for tap in across.clone() {
                // For the first window this may lie in the padding, and so wrap around.
                let place =
                    (row * g.input_size[1] + tap * g.dilation[1]).wrapping_sub(g.padding[1]);
                taps[count].write([
                    place.wrapping_mul(pitch),
                    (tap_row * g.kernel[1] + tap) * g.groups,
                ]);
                count += 1;
            }
        }
        let run = Run {
            // SAFETY: that many were just written.
            taps: unsafe { taps[..count].assume_init_ref() },
            step: g.stride[1].wrapping_mul(pitch),
            divisor: match fold {
                Fold::Mean => g.counted_taps(0, args.row) * g.counted_taps(1, column),
                _ => 1,
            },
        };
        let end = match whole.contains(&column) {
            true => whole.end.min(args.columns.end),
            false => column + 1,
        };
        let is_long = end - column >= ABREAST;
        while column < end {
            // SAFETY: the caller's promise, and these are windows of the run. The last ones abreast
            // step back to fit, and write some results twice.
            unsafe {
                if is_long && end - column > 1 {
                    column = column.min(end - ABREAST);
                    windows::<V, ABREAST>(fold, args, &run, column);
                    column += ABREAST;
                } else {
                    windows::<V, 1>(fold, args, &run, column);
                    column += 1;
                }
            }
        }
    }
}

/// `N` windows of a run, from a column on.
#[cfg_attr(optimized, inline(always))]
unsafe fn windows<V: Vector<Scalar = f32>, const N: usize>(
    fold: Fold,
    args: &RowArgs<'_>,
    &Run {
        taps,
        step,
        divisor,
    }: &Run<'_>,
    column: usize,
) {
    let &RowArgs {
        x,
        y,
        weights,
        bias,
        ..
    } = args;
    let first = x.start.wrapping_add(column.wrapping_mul(step));
    let initial = V::constant(if fold == Fold::Max {
        f64::NEG_INFINITY
    } else {
        0.0
    });
    // SAFETY: the caller promises these taps, with a weight and a bias for each channel.
    unsafe {
        each_vector!(V, args.geometry.groups, |at, lanes| {
            let mut results = [initial; N];
            for &[place, weight] in taps {
                let tap = first.wrapping_add(place.wrapping_add(at));
                for window in 0..N {
                    let (value, so_far) =
                        (V::load_some(tap.add(window * step), lanes), results[window]);
                    results[window] = match fold {
                        Fold::Convolve => {
                            value.mul_add(V::load_some(weights.add(weight + at), lanes), so_far)
                        }
                        Fold::Max => so_far.greater(value),
                        Fold::Mean => so_far + value,
                    };
                }
            }
            for window in 0..N {
                let result = match fold {
                    Fold::Convolve => results[window] + V::load_some(bias.add(at), lanes),
                    Fold::Max => results[window],
                    Fold::Mean => results[window] / V::constant(divisor as f64),
                };
                result.store_some(y.row(column + window).add(at), lanes);
            }
        })
    }
}
