//! Joining, splitting and padding.

use demitasse_core::quantized::QuantizedTensor;
use demitasse_core::{PadMode, Scalar, Tensor};

use super::shapes::data_then_options;
use super::slices::{Span, slice};
use crate::error::Result;
use crate::limits;
use crate::operator::{Call, Operator, Outputs, Role, axis_of};

/// `[parts...]`.
#[derive(Debug)]
pub(crate) struct Concat {
    pub axis: i64,
    /// Whether the axis is a new one.
    pub stacks: bool,
}

impl Operator for Concat {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let mut filled = Vec::new();
        for input in 0..call.inputs.len() {
            filled.extend((!call.is_empty(input)?).then_some(input));
        }
        let Some(&first) = filled.first() else {
            ensure!(
                !self.stacks,
                Unsupported,
                "a stack of tensors with no elements"
            );
            let mut dims = call.dims(0)?.to_vec();
            let axis = axis_of(self.axis, dims.len())?;
            for input in 1..call.inputs.len() {
                dims[axis] =
                    dims[axis].saturating_add(call.dims(input)?.get(axis).copied().unwrap_or(0));
            }
            return Ok(call.empty(dims)?.into());
        };
        let axis = axis_of(
            self.axis,
            call.dims(first)?.len() + usize::from(self.stacks),
        )? as isize;
        let shaped = |x: &Tensor<'c>| {
            if self.stacks {
                x.unsqueeze(axis)
            } else {
                Ok(x.clone())
            }
        };
        Ok(match call.quantization {
            Some(to) => {
                let parts = filled
                    .iter()
                    .map(|&input| Ok(call.levels(input, to)?.rearrange(shaped)?));
                QuantizedTensor::concat(&parts.collect::<Result<Vec<_>>>()?, axis)?.into()
            }
            None => {
                let parts = filled
                    .iter()
                    .map(|&input| Ok(shaped(&call.tensor(input)?)?));
                Tensor::concat(&parts.collect::<Result<Vec<_>>>()?, axis)?.into()
            }
        })
    }
}

/// `[x, sizes?]`, to one part for each result. One size may be -1, for the rest. With no sizes the
/// parts are equal, but for a shorter last one.
#[derive(Debug)]
pub(crate) struct Split {
    pub axis: i64,
    /// Whether the parts have dim 1 on the axis, which then goes.
    pub unstacks: bool,
}

impl Operator for Split {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let (dims, count) = (call.dims(0)?, call.outputs);
        let axis = axis_of(self.axis, dims.len())?;
        let mut sizes = call.optional(1, Call::ints)?.unwrap_or_else(|| {
            let most = dims[axis].div_ceil(count) as i64;
            (1..=count)
                .map(|part| if part < count { most } else { -1 })
                .collect()
        });
        let total = |sizes: &[i64]| {
            sizes
                .iter()
                .fold(0, |sum: i64, &it| sum.saturating_add(it.max(0)))
        };
        if let Some(rest) = sizes.iter().position(|&size| size == -1) {
            sizes[rest] = dims[axis] as i64 - total(&sizes);
        }
        let is_allowed = |&size: &i64| if self.unstacks { size == 1 } else { size >= 0 };
        ensure!(
            sizes.len() == count
                && sizes.iter().all(is_allowed)
                && total(&sizes) == dims[axis] as i64,
            Shape,
            "axis {axis} of {dims:?} cannot be split into these {count} parts"
        );
        let mut spans: Vec<_> = dims.iter().copied().map(Span::whole).collect();
        spans[axis].len = 0;
        let part = |size: i64| {
            spans[axis].first += std::mem::replace(&mut spans[axis].len, size as usize);
            let kept = spans
                .iter()
                .enumerate()
                .filter(|&(at, _)| !(self.unstacks && at == axis));
            slice(call, &spans, kept.map(|(_, span)| span.len).collect())
        };
        sizes.into_iter().map(part).collect()
    }

    fn role(&self, input: usize) -> Role {
        data_then_options(input)
    }
}

/// `[x, amounts, value?, axes?]`. A negative amount crops. The value of levels is a level.
#[derive(Debug)]
pub(crate) struct Pad {
    /// `Zeros` pads with the value.
    pub mode: PadMode,
    /// Whether the amounts are `[before, after]` for each axis, and not all those before and then all
    /// those after.
    pub in_pairs: bool,
}

impl Operator for Pad {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let (before, listed) = (call.dims(0)?, call.ints(1)?);
        let axes = call
            .optional(3, Call::ints)?
            .unwrap_or_else(|| (0..before.len() as i64).collect());
        ensure!(
            listed.len() == 2 * axes.len(),
            Shape,
            "{} axes cannot be padded by {listed:?}",
            axes.len()
        );
        let (mut amounts, mut dims) = (vec![[0; 2]; before.len()], before.to_vec());
        for (at, &axis) in axes.iter().enumerate() {
            let (axis, most) = (axis_of(axis, before.len())?, limits::ELEMENTS as i64);
            let places = if self.in_pairs {
                [2 * at, 2 * at + 1]
            } else {
                [at, axes.len() + at]
            };
            amounts[axis] = places.map(|place| listed[place].clamp(-most, most) as isize);
            dims[axis] = before[axis]
                .saturating_add_signed(amounts[axis][0].saturating_add(amounts[axis][1]));
        }
        limits::numel(&dims)?;
        let zero = Scalar::Int(call.quantization.map_or(0, |it| it.zero_point.into()));
        let value = call.optional(2, Call::scalar)?.unwrap_or(zero);
        let result = call.rearrange(|x| match self.mode {
            PadMode::Zeros => x.pad_constant(&amounts, value),
            mode => x.pad_with(&amounts, mode),
        });
        Ok(result?.into())
    }

    fn role(&self, input: usize) -> Role {
        data_then_options(input)
    }
}
