//! Operations on 8-bit levels, other than the [layers](super::Quantized).

use demitasse_kernels::int8::{Pool, Quantization};
use demitasse_kernels::{Axis, Convolution};

use crate::device::Params;
use crate::device::levels::unpack_levels;

members! {
    /// An operation on levels. Operands are contiguous i8, unless a member says otherwise. A member that
    /// names an item of `demitasse_kernels::int8` must give the very results of that item.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    #[non_exhaustive]
    pub enum Levels {
        /// `Binary`, on two inputs that broadcast to the output.
        Add,
        /// As [`Add`](Self::Add).
        Sub,
        /// As [`Add`](Self::Add).
        Mul,
        /// `max_pool`, with the sizes of [`LevelsParams::pool`].
        MaxPool,
        /// `average_pool`, with the same.
        AveragePool,
        /// `Reduce`, on `[outer, len, inner]`. The extra number is 1 for a mean, and 0 for a sum.
        Reduce,
        /// `quantize`, of f32.
        Quantize,
        /// `dequantize`, to f32.
        Dequantize,
        /// ONNX's quantiser, a [fused](crate::Device::fuses) composite. The inputs are f32 `x`, one f32
        /// scale, and one zero point of the output's dtype, i8 or u8. An output is `x / scale`, rounded
        /// with ties to even, plus the zero point, and then cast.
        Round,
        /// ONNX's integer product or convolution, a [fused](crate::Device::fuses) composite with the
        /// sizes of [`LevelsParams::convolution`].
        ///
        /// | input | dtype | dims |
        /// |---|---|---|
        /// | 0, the levels | i8 or u8 | `[batch, height, width, channels]`, or `[.., channels]` |
        /// | 1, the weights | i8 or u8 | `[outputs, height, width, channels / groups]`, or `[outputs, channels]` |
        /// | 2, the zero points of the levels and of the output | i32 | `[2]` |
        /// | 3, the zero points of the weights | i32 | `[1]` or `[outputs]` |
        /// | 4, the multipliers, unless the output is i32 | f32 | `[1]` or `[outputs]` |
        /// | 5, the bias, if any | i32 or f32 | `[outputs]` |
        ///
        /// The weights are contiguous, or would be if their first axis were last. Each zero point is
        /// a level of its dtype. An output is `Σ (level − zero)·(weight − zero)`, which wraps at 32 bits.
        /// An i32 bias is added to that. It is then cast to f32 and multiplied, and an f32 bias is added.
        /// For an output of i8 or u8, it is last rounded as by [`Round`](Self::Round).
        Product,
    }
}

/// The numbers of a [`Kind::Levels`](super::Kind::Levels).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct LevelsParams {
    /// That of the first input, without its clip.
    pub input: Quantization,
    /// That of the second input, if there is one.
    pub other: Quantization,
    /// That of the output.
    pub output: Quantization,
    /// One more, such as the bits of a slope.
    pub extra: u32,
}

impl LevelsParams {
    /// Those of a member that is no pool and no composite.
    pub fn of(params: &Params) -> Self {
        let (zeros, [min, max, ..]) =
            (unpack_levels(params.word(3)), unpack_levels(params.word(4)));
        let [input, other, mut output] =
            [0, 1, 2].map(|it| Quantization::new(f32::from_bits(params.word(it)), zeros[it]));
        output.clip = [min, max];
        Self {
            input,
            other,
            output,
            extra: params.word(5),
        }
    }

    /// The sizes of a pool, from the dims of its input and its output.
    pub fn pool(params: &Params, dims: [&[usize]; 2]) -> Option<Pool> {
        let [&[batch, height, width, channels], &[_, rows, columns, _]] = dims else {
            return None;
        };
        let [height, width] = [(0, height, rows), (1, width, columns)]
            .map(|(place, input, output)| unpack_axis(params, place, input, output));
        Some(Pool {
            batch,
            height,
            width,
            channels,
        })
    }

    /// The sizes of a [`Levels::Product`], from the dims of its levels and its weights. A product's rows
    /// are a batch of images of one pixel.
    pub fn convolution(params: &Params, [input, weights]: [&[usize]; 2]) -> Option<Convolution> {
        let (&in_channels, rows) = input.split_last()?;
        let (batch, [height, width]) = match (rows, weights) {
            (_, [_, _]) => (rows.iter().product(), [Axis::pointwise(1); 2]),
            (&[batch, height, width], _) => {
                let axis = |place, input| {
                    let axis = unpack_axis(params, place, input, 0);
                    let padded = input + axis.padding + half(params, PADDING_AFTER, place);
                    let output = padded.checked_sub(axis.reach())?.checked_div(axis.stride)? + 1;
                    Some(Axis { output, ..axis })
                };
                (batch, [axis(0, height)?, axis(1, width)?])
            }
            _ => return None,
        };
        Some(Convolution {
            batch,
            height,
            width,
            in_channels,
            out_channels: *weights.first()?,
            groups: in_channels.checked_div(*weights.last()?)?,
        })
    }
}

#[cfg(feature = "quantized")]
impl LevelsParams {
    /// The word of a [`Levels::Product`] that holds the place of its output's dtype in `DType::ALL`.
    pub(crate) const DTYPE: usize = 5;

    pub(crate) fn new(input: Quantization, output: Quantization) -> Self {
        Self {
            input,
            other: input,
            output,
            extra: 0,
        }
    }

    pub(crate) fn with_extra(self, extra: u32) -> Self {
        Self { extra, ..self }
    }

    /// The inputs' clips are not kept, since no result depends on them.
    pub(crate) fn pack(&self) -> Params {
        use crate::device::levels::pack_levels;

        let all = [self.input, self.other, self.output];
        let [a, b, c] = all.map(|it| it.zero_point);
        let [min, max] = self.output.clip;
        let scales = (0..).zip(all).fold(Params::NONE, |params, (word, it)| {
            params.with_word(word, it.scale.to_bits())
        });
        (scales.with_word(3, pack_levels([a, b, c, 0])))
            .with_word(4, pack_levels([min, max, 0, 0]))
            .with_word(5, self.extra)
    }

    /// Words 0 to 3. `None` if a number needs more than 16 bits.
    pub(crate) fn pack_pool(axes: &[Axis; 2]) -> Option<Params> {
        let mut params = Params::NONE;
        let [height, width] = axes.map(|it| [it.kernel, it.stride, it.dilation, it.padding]);
        for (word, pair) in height.into_iter().zip(width).enumerate() {
            params = params.with_word(word, pack_halves(pair.into())?);
        }
        Some(params)
    }

    /// As [`pack_pool`](Self::pack_pool), with the padding after the input, from which the output follows.
    pub(crate) fn pack_convolution(axes: &[Axis; 2]) -> Option<Params> {
        let after = axes.map(|it| {
            ((it.output - 1) * it.stride + it.reach()).saturating_sub(it.padding + it.input)
        });
        Some(Self::pack_pool(axes)?.with_word(PADDING_AFTER, pack_halves(after)?))
    }
}

const PADDING_AFTER: usize = 4;

/// A word with a number of the height's in its low half, and the width's in its high half.
#[cfg(feature = "quantized")]
fn pack_halves([low, high]: [usize; 2]) -> Option<u32> {
    (low.max(high) <= u16::MAX.into()).then_some((low | high << 16) as u32)
}

fn half(params: &Params, word: usize, place: usize) -> usize {
    usize::from((params.word(word) >> (16 * place)) as u16)
}

fn unpack_axis(params: &Params, place: usize, input: usize, output: usize) -> Axis {
    Axis {
        input,
        output,
        kernel: half(params, 0, place),
        stride: half(params, 1, place),
        dilation: half(params, 2, place),
        padding: half(params, 3, place),
    }
}
