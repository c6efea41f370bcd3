//! What a layer holds beside its sizes.

use super::Multiplier;
use super::loops::{self, CHANNEL_BLOCK, Scaling};
use super::slices::{from, from_mut, part_mut};
use crate::SizeError;

/// The constants of a dense or convolutional layer.
///
/// An output is `clip(multiplier(bias + Σ (input - input_zero) · weight) + output_zero)`.
#[derive(Clone, Copy, Debug)]
pub struct Layer<'a> {
    /// In the layout that the function states.
    pub weights: &'a [i8],
    /// One value for each output channel.
    pub bias: Option<&'a [i32]>,
    /// The input's scale times the weights', over the output's: one, or one for each output channel.
    pub multipliers: &'a [Multiplier],
    /// The level of the input that stands for 0, and fills the padding.
    pub input_zero: i8,
    /// The level of the output that stands for 0.
    pub output_zero: i8,
    /// The least and the greatest level of the output. The greatest wins if they cross.
    pub clip: [i8; 2],
}

impl Layer<'_> {
    pub(super) fn check(&self, channels: usize) -> Result<(), SizeError> {
        if self.bias.is_some_and(|bias| bias.len() != channels) {
            return Err(SizeError::Bias);
        }
        if self.multipliers.len() != 1 && self.multipliers.len() != channels {
            return Err(SizeError::Scales);
        }
        Ok(())
    }

    /// Makes one pixel's `output`, whose first channel is `first`. For each block of channels,
    /// `accumulate` gets the block's place in `output`, and its sums, which start at the bias.
    #[inline(always)]
    pub(super) fn write_pixel(
        &self,
        first: usize,
        output: &mut [i8],
        sums: &mut [i32; CHANNEL_BLOCK],
        mut accumulate: impl FnMut(usize, &mut [i32]),
    ) {
        let mut done = 0;
        while done < output.len() {
            let sums = part_mut(sums, 0, output.len() - done);
            match self.bias {
                Some(bias) => sums
                    .iter_mut()
                    .zip(from(bias, first + done))
                    .for_each(|(sum, &bias)| *sum = bias),
                None => sums.fill(0),
            }
            accumulate(done, sums);
            loops::requantize_row(sums, self.scaling(first + done), from_mut(output, done));
            done += sums.len();
        }
    }

    /// How the channels from `first` on become levels.
    #[inline(always)]
    pub(super) fn scaling(&self, first: usize) -> Scaling<'_> {
        let scaling = Scaling {
            multipliers: self.multipliers,
            step: usize::from(self.multipliers.len() != 1),
            zero: self.output_zero,
        };
        scaling.from(first)
    }

    /// The loops only saturate, because converters choose scales that leave most clips nothing to do.
    pub(super) fn apply_clip(&self, output: &mut [i8]) {
        if !matches!(self.clip, [i8::MIN, i8::MAX]) {
            loops::clip(output, self.clip);
        }
    }
}
