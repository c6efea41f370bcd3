//! Folds one window of a pool, a vector of channels at a time.

use super::finish::{Clip, FixedPoint, Route};
use crate::vector::Vector;
use crate::vector::words::Words;

#[derive(Clone, Copy)]
pub(crate) enum Fold {
    Max,
    /// The mean, with ties away from 0, of at most [`MOST_AVERAGED`](Self::MOST_AVERAGED) levels.
    Average,
    /// The sum of the steps above a zero point, scaled by a mantissa and a shift.
    Sum {
        input_zero: i8,
        factor: [i32; 2],
        clip: Clip,
    },
}

impl Fold {
    /// With so few, a sum is exact in f32, and its quotient cannot round up to a whole number.
    pub const MOST_AVERAGED: usize = 1 << 16;
}

/// The taps of a window that lie inside the input, which may be none.
pub(crate) struct Window {
    pub fold: Fold,
    pub first: *const u8,
    /// How many rows and columns of taps there are, and the bytes from one to the next.
    pub counts: [usize; 2],
    pub strides: [usize; 2],
    pub channels: usize,
    pub output: *mut u8,
}

#[cfg_attr(optimized, inline(always))]
pub(super) unsafe fn pool<W: Words>(it: &Window) {
    let &Window {
        fold,
        first,
        counts,
        strides,
        channels,
        output,
    } = it;
    let (is_max, taps) = (matches!(fold, Fold::Max), (counts[0] * counts[1]) as i32);
    for channel in (0..channels).step_by(W::LANES) {
        let lanes = (channels - channel).min(W::LANES);
        let mut total = W::splat(if is_max { i8::MIN.into() } else { 0 });
        for row in 0..counts[0] {
            for column in 0..counts[1] {
                let at = row * strides[0] + column * strides[1] + channel;
                // SAFETY: the caller's promise.
                let levels = unsafe { W::load_first_bytes(first.add(at), lanes) }.signed();
                total = if is_max {
                    total.max(levels)
                } else {
                    total.add(levels)
                };
            }
        }
        let levels = match fold {
            Fold::Max => total,
            Fold::Average => {
                let sign = total.shr(W::splat(31));
                let nudged = total.add(W::splat(taps / 2).xor(sign).sub(sign));
                W::truncate(nudged.to_floats() / W::Floats::splat(taps.max(1) as f32))
            }
            Fold::Sum {
                input_zero,
                factor,
                clip,
            } => {
                let steps = total.sub(W::splat(taps * i32::from(input_zero)));
                FixedPoint::splat(factor).levels(steps, clip, Route::Any)
            }
        };
        // SAFETY: the caller's promise.
        unsafe { levels.store_first_bytes(output.add(channel), lanes) };
    }
}
