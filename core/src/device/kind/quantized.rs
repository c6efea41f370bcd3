//! Dense layers and convolutions on int8 levels.

use demitasse_kernels::{Axis, Convolution};

use super::Kind;
#[cfg(feature = "quantized")]
use crate::device::levels::pack_levels;
use crate::device::levels::unpack_levels;
use crate::device::{Params, Task};

members! {
    /// A layer on int8 levels. Every operand is contiguous, and channels are last.
    ///
    /// | input | dtype | dims |
    /// |---|---|---|
    /// | 0, the levels | i8 | `[batch, height, width, channels]`, or `[.., channels]` for `Dense` |
    /// | 1, the weights | i8 | as each member says |
    /// | 2, the multipliers | i32 | `[1, 2]` or `[outputs, 2]`: a mantissa and a shift |
    /// | 3, the bias, if any | i32 | `[outputs]` |
    ///
    /// An output is `multiplier(bias + Σ (level − input_zero)·(weight − weight_zero)) + output_zero`,
    /// clipped. Sums wrap at 32 bits, and taps in the padding add nothing. A multiplier must round
    /// exactly as `Multiplier::apply` of the crate `demitasse-kernels` does.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    #[non_exhaustive]
    pub enum Quantized {
        /// The weights are `[outputs, channels]`.
        Dense,
        /// The weights are `[outputs, height, width, channels / groups]`.
        Conv,
        /// Each channel is a group, and the weights are `[1, height, width, outputs]`.
        DepthwiseConv,
        /// The weights are `[outputs, height, width, channels]`.
        ConvTranspose,
    }
}

/// The numbers of a [`Kind::Quantized`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuantizedParams {
    /// The sizes and the windows. A dense layer's rows are a batch of images of one pixel.
    pub sizes: Convolution,
    /// The level of the input that stands for 0.
    pub input_zero: i8,
    /// The level of the weights that stands for 0. Only a dense layer's is ever not 0.
    pub weight_zero: i8,
    /// The level of the output that stands for 0.
    pub output_zero: i8,
    /// The least and the greatest level of the output.
    pub clip: [i8; 2],
}

impl QuantizedParams {
    /// Those of a task, if it is of that kind.
    pub fn of(task: &Task<'_>) -> Option<Self> {
        let (Kind::Quantized(_), [input, weights, ..]) = (task.kind(), task.inputs()) else {
            return None;
        };
        let dims = [input, weights, task.output()].map(|operand| operand.pattern().dims());
        Self::unpack(task.params(), dims).map(|(_, numbers)| numbers)
    }

    /// Words 0 to 4. `None` if a stride, a dilation or a padding needs more than 16 bits.
    #[cfg(feature = "quantized")]
    pub(crate) fn pack(&self, member: Quantized) -> Option<Params> {
        let Convolution { height, width, .. } = self.sizes;
        let pair = |number: fn(&Axis) -> usize| {
            let [low, high] = [&height, &width].map(|axis| u16::try_from(number(axis)).ok());
            Some(u32::from(low?) | u32::from(high?) << 16)
        };
        let zeros = [self.input_zero, self.weight_zero, self.output_zero, 0];
        let params = Params::NONE
            .with_word(0, pair(|axis| axis.stride)?)
            .with_word(1, pair(|axis| axis.dilation)?)
            .with_word(2, pair(|axis| axis.padding)?)
            .with_word(3, pack_levels(zeros))
            .with_word(
                4,
                pack_levels([self.clip[0], self.clip[1], member as i8, 0]),
            );
        Some(params)
    }

    /// As [`pack`](Self::pack), for a dense layer's sums before they are scaled and clipped.
    #[cfg(feature = "quantized")]
    pub(crate) fn pack_dense_sums([input_zero, weight_zero]: [i8; 2]) -> Params {
        Params::NONE
            .with_word(3, pack_levels([input_zero, weight_zero, 0, 0]))
            .with_word(4, pack_levels([0, 0, Quantized::Dense as i8, 0]))
    }

    /// `dims` are those of the input, the weights and the output.
    pub(crate) fn unpack(params: &Params, dims: [&[usize]; 3]) -> Option<(Quantized, Self)> {
        let [input_zero, weight_zero, output_zero, _] = unpack_levels(params.word(3));
        let [min, max, member, _] = unpack_levels(params.word(4));
        let member = *Quantized::ALL.get(member as usize)?;
        let [input, weights, output] = dims;
        let (&in_channels, rows) = input.split_last()?;
        let (batch, [height, width]) = match member {
            Quantized::Dense => (rows.iter().product(), [Axis::pointwise(1); 2]),
            _ => {
                let axis = |axis: usize| {
                    let half = |word| usize::from((params.word(word) >> (16 * axis)) as u16);
                    Some(Axis {
                        input: *input.get(1 + axis)?,
                        output: *output.get(1 + axis)?,
                        kernel: *weights.get(1 + axis)?,
                        stride: half(0),
                        dilation: half(1),
                        padding: half(2),
                    })
                };
                (*rows.first()?, [axis(0)?, axis(1)?])
            }
        };
        let sizes = Convolution {
            batch,
            height,
            width,
            in_channels,
            out_channels: *output.last()?,
            groups: match member {
                Quantized::DepthwiseConv => in_channels,
                _ => in_channels.checked_div(*weights.last()?)?,
            },
        };
        let numbers = Self {
            sizes,
            input_zero,
            weight_zero,
            output_zero,
            clip: [min, max],
        };
        Some((member, numbers))
    }
}
