//! Dense layers of one row, whose weights are laid out beforehand in the order that the loop reads.

use super::loops::{self, CHANNEL_BLOCK, packed_words};
use super::slices::{from, from_mut, part, part_mut};
use super::{Layer, Multiplier};
use crate::SizeError;
use crate::sizes::check_len;

/// A dense layer whose weights and bias [`pack_dense`] has laid out. It has the results of
/// [`dense`](super::dense), for one row.
///
/// `LANE` is how many weights of a filter lie together, a multiple of 4. The DSP loops are written for
/// 4 and those of Helium for 16. Any other pairing runs in plain Rust.
#[derive(Clone, Copy, Debug)]
pub struct PackedDense<'a, const LANE: usize> {
    /// What [`pack_dense`] gave.
    pub words: &'a [i32],
    /// As in [`Layer`].
    pub multipliers: &'a [Multiplier],
    /// As in [`Layer`].
    pub output_zero: i8,
    /// As in [`Layer`].
    pub clip: [i8; 2],
}

impl<const LANE: usize> PackedDense<'_, LANE> {
    /// Computes one row.
    pub fn apply(&self, input: &[i8], output: &mut [i8]) -> Result<(), SizeError> {
        const { assert!(LANE > 0 && LANE.is_multiple_of(4)) };
        let layer = Layer {
            weights: &[],
            bias: None,
            multipliers: self.multipliers,
            input_zero: 0,
            output_zero: self.output_zero,
            clip: self.clip,
        };
        let (channels, step) = (output.len(), packed_words(input.len(), LANE));
        let dims = [channels.div_ceil(4), step];
        check_len(self.words.len(), &dims, SizeError::Weights)?;
        layer.check(channels)?;
        if input.is_empty() {
            return Err(SizeError::Input);
        }
        let (mut sums, mut done) = ([[0; 4]; CHANNEL_BLOCK / 4], 0);
        while done < channels {
            let sums = part_mut(&mut sums, 0, (channels - done).div_ceil(4));
            loops::sum_packed::<LANE>(input, from(self.words, done / 4 * step), sums);
            let sums = part(sums.as_flattened(), 0, channels - done);
            loops::requantize_row(sums, layer.scaling(done), from_mut(output, done));
            done += CHANNEL_BLOCK;
        }
        layer.apply_clip(output);
        Ok(())
    }
}

/// The words of a [`PackedDense`], from a layer with weights `[channels, depth]` whose zero point is 0.
///
/// Each four filters have their biases, less what the input's zero point would add, and then `LANE`
/// weights of each in turn. Zeros fill the last lane and the last four.
pub fn pack_dense<const LANE: usize>(layer: &Layer, depth: usize) -> impl Iterator<Item = i32> {
    let filter = move |channel: usize| part(layer.weights, channel * depth, depth);
    let bias = move |channel: usize| {
        let bias = layer.bias.and_then(|bias| bias.get(channel));
        let products = filter(channel).iter();
        products.fold(bias.copied().unwrap_or(0), |bias: i32, &weight| {
            bias.wrapping_sub(i32::from(layer.input_zero) * i32::from(weight))
        })
    };
    let word = move |channel: usize, start: usize| {
        let weight = |at| filter(channel).get(start + at).copied().unwrap_or(0);
        i32::from_le_bytes([0, 1, 2, 3].map(weight).map(i8::cast_unsigned))
    };
    let channels = layer.weights.len().checked_div(depth).unwrap_or(0);
    (0..channels).step_by(4).flat_map(move |first| {
        let lanes = (0..depth).step_by(LANE).flat_map(move |start| {
            (first..first + 4).flat_map(move |channel| {
                let starts = (start..start + LANE).step_by(4);
                starts.map(move |start| word(channel, start))
            })
        });
        (first..first + 4).map(bias).chain(lanes)
    })
}
