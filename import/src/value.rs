//! What flows between operators, and what its elements stand for.

use demitasse_core::quantized::{Quantization, QuantizedTensor};
use demitasse_core::{Context, DType, Tensor};

use crate::array::Array;
use crate::error::Result;

#[derive(Clone, Debug)]
pub(crate) enum Value<'c> {
    /// Small or empty, and known without asking a device.
    Host(Array),
    Tensor(Tensor<'c>),
    Quantized(QuantizedTensor<'c>),
}

impl<'c> Value<'c> {
    pub fn dims(&self) -> &[usize] {
        match self {
            Self::Host(array) => array.dims(),
            Self::Tensor(tensor) => tensor.dims(),
            Self::Quantized(tensor) => tensor.dims(),
        }
    }

    pub fn dtype(&self) -> DType {
        match self {
            Self::Host(array) => array.dtype(),
            Self::Tensor(tensor) => tensor.dtype(),
            Self::Quantized(_) => DType::I8,
        }
    }

    /// The elements as they are held, which may be levels.
    pub fn stored(&self, ctx: &'c Context<'c>) -> Result<Tensor<'c>> {
        match self {
            Self::Host(array) => array.to_tensor(ctx),
            Self::Tensor(tensor) => Ok(tensor.clone()),
            Self::Quantized(tensor) => Ok(tensor.levels().clone()),
        }
    }

    /// The numbers that the elements stand for.
    pub fn real(&self, ctx: &'c Context<'c>, encoding: &Encoding) -> Result<Tensor<'c>> {
        match self {
            Self::Quantized(tensor) => Ok(tensor.dequantize()?),
            _ => encoding.decode(&self.stored(ctx)?),
        }
    }

    /// The same elements with other dims.
    pub fn reshape(&self, dims: &[usize]) -> Result<Self> {
        Ok(match self {
            Self::Host(array) => Self::Host(array.reshape(dims.to_vec())?),
            Self::Tensor(tensor) => Self::Tensor(tensor.reshape(dims)?),
            Self::Quantized(tensor) => Self::Quantized(tensor.rearrange(|x| x.reshape(dims))?),
        })
    }
}

impl From<Array> for Value<'_> {
    fn from(array: Array) -> Self {
        Self::Host(array)
    }
}

impl<'c> From<Tensor<'c>> for Value<'c> {
    fn from(tensor: Tensor<'c>) -> Self {
        Self::Tensor(tensor)
    }
}

impl<'c> From<QuantizedTensor<'c>> for Value<'c> {
    fn from(tensor: QuantizedTensor<'c>) -> Self {
        Self::Quantized(tensor)
    }
}

/// What a value's elements stand for. All but `Plain` stand for f32 numbers, and a weight that is
/// being trained holds those numbers themselves.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Encoding {
    /// Themselves.
    #[default]
    Plain,
    /// Int8 levels. An operator whose result is so computes in integers, as TFLite Micro does.
    Levels(Quantization),
    /// A weight of f16 or bf16 in a model that computes in f32.
    Half,
    /// A weight of any integer dtype, with a scale and a zero point for the whole or for each place
    /// on an axis.
    Scaled(Scales),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Scales {
    pub axis: usize,
    pub scales: Vec<f32>,
    /// One for each scale, or none if all are 0.
    pub zero_points: Vec<i32>,
}

impl Encoding {
    pub fn quantization(&self) -> Option<Quantization> {
        match self {
            Self::Levels(quantization) => Some(*quantization),
            _ => None,
        }
    }

    pub fn scales(&self) -> Option<Scales> {
        match self {
            Self::Plain | Self::Half => None,
            Self::Scaled(scales) => Some(scales.clone()),
            Self::Levels(it) => Some(Scales {
                axis: 0,
                scales: vec![it.scale],
                zero_points: vec![it.zero_point.into()],
            }),
        }
    }

    pub fn decode<'c>(&self, stored: &Tensor<'c>) -> Result<Tensor<'c>> {
        self.decode_part(stored, 0, |whole| Ok(whole.clone()))
    }

    /// Decodes only the places on `axis` that `choose` takes, such as a few rows of a large table.
    pub fn decode_part<'c>(
        &self,
        stored: &Tensor<'c>,
        axis: usize,
        choose: impl Fn(&Tensor<'c>) -> demitasse_core::Result<Tensor<'c>>,
    ) -> Result<Tensor<'c>> {
        if *self == Self::Plain {
            return Ok(choose(stored)?);
        }
        let mut reals = choose(stored)?.cast(DType::F32)?;
        let Some(scales) = self.scales().filter(|_| stored.dtype().is_integer()) else {
            return Ok(reals);
        };
        let chosen = |numbers: &[f32]| -> Result<_> {
            let all = along(numbers, scales.axis, stored)?;
            let varies = scales.axis == axis && numbers.len() > 1;
            Ok(if varies { choose(&all)? } else { all })
        };
        if !scales.is_symmetric() {
            let zeros: Vec<_> = scales.zero_points.iter().map(|&it| it as f32).collect();
            reals = reals.sub(chosen(&zeros)?)?;
        }
        Ok(reals.mul(chosen(&scales.scales)?)?)
    }
}

impl Scales {
    pub fn is_symmetric(&self) -> bool {
        self.zero_points.iter().all(|&zero| zero == 0)
    }
}

/// A tensor beside `like` that broadcasts one number over it, or one to each place on `axis`.
pub(crate) fn along<'c>(numbers: &[f32], axis: usize, like: &Tensor<'c>) -> Result<Tensor<'c>> {
    let len = |at| if at == axis { numbers.len() } else { 1 };
    let (ctx, dims): (_, Vec<_>) = (like.context(), (0..like.rank()).map(len).collect());
    Ok(ctx.with_defaults(like.device(), || ctx.from_slice(numbers, dims))?)
}

/// The same levels with another meaning. TFLite's operators that only move or choose levels pay no
/// heed to a result's scale, and its softmax and logistic function have scales of their own.
pub(crate) fn relabel<'c>(x: QuantizedTensor<'c>, to: Quantization) -> Result<QuantizedTensor<'c>> {
    let from = x.quantization()?;
    if (from.scale, from.zero_point) == (to.scale, to.zero_point) {
        return Ok(x);
    }
    // By way of the real numbers, which carries the gradient and rounds back to the very levels.
    let steps = x.dequantize()?.div(from.scale)?;
    let shift = i32::from(from.zero_point) - i32::from(to.zero_point);
    let whole = Quantization::new(to.scale, to.zero_point);
    Ok(steps.add(shift)?.mul(to.scale)?.quantize(whole)?)
}
