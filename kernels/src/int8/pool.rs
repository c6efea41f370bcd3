//! Pools, sums and means.

use super::fixed_point::rescale;
use super::loops::CHANNEL_BLOCK;
use super::slices::{from, part_mut};
use super::{Multiplier, Quantization};
use crate::sizes::check_len;
use crate::{Axis, SizeError};

/// The sizes of a pool over `[batch, height, width, channels]`. Taps in the padding are left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool {
    /// The number of images.
    pub batch: usize,
    /// The outer axis of an image.
    pub height: Axis,
    /// The inner axis of an image.
    pub width: Axis,
    /// The channels of the input and of the output.
    pub channels: usize,
}

/// The greatest level of each window.
pub fn max_pool(sizes: &Pool, input: &[i8], output: &mut [i8]) -> Result<(), SizeError> {
    let greater = |most: i32, level: i8| most.max(level.into());
    sizes.fold(input, output, i8::MIN.into(), greater, |most, _| most)
}

/// The mean level of each window, with ties away from level 0.
pub fn average_pool(sizes: &Pool, input: &[i8], output: &mut [i8]) -> Result<(), SizeError> {
    let add = |sum: i32, level: i8| sum.wrapping_add(level.into());
    sizes.fold(input, output, 0, add, |sum, taps| {
        sum.wrapping_add(sum.signum() * (taps / 2)) / taps.max(1)
    })
}

impl Pool {
    /// `finish` gets a window's total and the number of its taps.
    #[inline]
    fn fold(
        &self,
        input: &[i8],
        output: &mut [i8],
        start: i32,
        fold: impl Fn(i32, i8) -> i32,
        finish: impl Fn(i32, i32) -> i32,
    ) -> Result<(), SizeError> {
        let (height, width, channels) = (&self.height, &self.width, self.channels);
        height.check()?;
        width.check()?;
        let dims = |height, width| [self.batch, height, width, channels];
        let (before, after) = (
            dims(height.input, width.input),
            dims(height.output, width.output),
        );
        check_len(input.len(), &before, SizeError::Input)?;
        check_len(output.len(), &after, SizeError::Output)?;
        let (step, mut totals) = (width.dilation.wrapping_mul(channels), [0; CHANNEL_BLOCK]);
        // With `max`, the compiler sees that no panic is needed.
        let (out_height, out_width) = (height.output.max(1), width.output.max(1));
        for (pixel, levels) in output.chunks_exact_mut(channels.max(1)).enumerate() {
            let (row, x) = (pixel / out_width, pixel % out_width);
            let (image, y) = (row / out_height, row % out_height);
            let (rows, columns) = (height.taps(y), width.taps(x));
            let rows = if columns.is_empty() { 0..0 } else { rows };
            let taps = (rows.len() * columns.len()) as i32;
            for (block, levels) in levels.chunks_mut(CHANNEL_BLOCK).enumerate() {
                let totals = part_mut(&mut totals, 0, levels.len());
                totals.fill(start);
                for tap in rows.clone() {
                    let row = image * height.input + height.source(y, tap);
                    let first = row * width.input + width.source(x, columns.start);
                    let mut at = first * channels + block * CHANNEL_BLOCK;
                    for _ in columns.clone() {
                        fold_channels(totals, from(input, at), &fold);
                        at = at.wrapping_add(step);
                    }
                }
                for (level, &total) in levels.iter_mut().zip(&*totals) {
                    *level = finish(total, taps) as i8;
                }
            }
        }
        Ok(())
    }
}

/// Folds one tap into the totals of its channels.
#[inline(never)]
fn fold_channels(totals: &mut [i32], levels: &[i8], fold: &impl Fn(i32, i8) -> i32) {
    if levels.len() < totals.len() {
        return;
    }
    let mut at = 0;
    while at < totals.len() {
        totals[at] = fold(totals[at], levels[at]);
        at += 1;
    }
}

/// A sum or a mean over the middle axis of `[outer, len, inner]`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Reduce {
    /// The levels in each sum.
    pub len: usize,
    /// The mantissa and the shift that take a sum of steps to the output's steps.
    #[doc(hidden)]
    pub factor: [i32; 2],
    input: Quantization,
    output: Quantization,
}

impl Reduce {
    /// The most levels in one sum, with which it cannot overflow.
    pub const MAX_LEN: usize = 1 << 23;

    /// `None` if `len` is 0 or above [`MAX_LEN`](Self::MAX_LEN), or the output's scale is too fine
    /// for fixed point.
    pub const fn sum(input: Quantization, output: Quantization, len: usize) -> Option<Self> {
        match Multiplier::new(input.scale as f64 / output.scale as f64) {
            Some(ratio) if len != 0 && len <= Self::MAX_LEN => Some(Self {
                len,
                factor: ratio.to_words(),
                input,
                output,
            }),
            _ => None,
        }
    }

    /// As [`sum`](Self::sum), with the division by `len` folded into the factor.
    pub const fn mean(input: Quantization, output: Quantization, len: usize) -> Option<Self> {
        let Some(mut mean) = Self::sum(input, output, len) else {
            return None;
        };
        let [mantissa, shift] = mean.factor;
        if shift >= -31 {
            let (wanted, room) = (len.ilog2() as i32, 31 + shift);
            let bits = if wanted < room { wanted } else { room };
            let mantissa = ((mantissa as u64) << bits) / len as u64;
            mean.factor = [mantissa as i32, shift - bits];
        }
        Some(mean)
    }

    /// Writes `[outer, inner]`.
    pub fn apply(&self, inner: usize, input: &[i8], output: &mut [i8]) -> Result<(), SizeError> {
        check_len(input.len(), &[output.len(), self.len], SizeError::Input)?;
        if inner == 0 || self.len == 0 || !output.len().is_multiple_of(inner) {
            return Err(SizeError::Output);
        }
        // With `max`, the compiler sees that no panic is needed.
        let blocks = input.chunks_exact(self.len.saturating_mul(inner).max(1));
        for (levels, block) in output.chunks_exact_mut(inner).zip(blocks) {
            for (first, level) in levels.iter_mut().enumerate() {
                let (mut sum, mut at) = (0_i32, first);
                while let Some(&level) = block.get(at) {
                    sum = sum.wrapping_add(self.input.steps(level));
                    at += inner;
                }
                *level = self.output.level_at(rescale(sum, self.factor));
            }
        }
        Ok(())
    }
}
