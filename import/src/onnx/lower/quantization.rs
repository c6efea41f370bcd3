//! To levels and back, and the operators on levels that are defined as a float operator between those.

use demitasse_core::{DType, Tensor};

use super::levels::{centered, quantize, quantize_to_own_range, spread};
use super::{reductions, shapes, windows};
use crate::array::Array;
use crate::error::Result;
use crate::graph::Id;
use crate::onnx::node::Node;
use crate::onnx::tensors;
use crate::operator::{Call, Operator, Outputs, Role, axis_of};
use crate::ops::{Binary, Reduction, Select};
use crate::value::{Encoding, Scales};

/// Which elements share a scale and a zero point, where there are several.
#[derive(Clone, Copy, Debug)]
struct Granularity {
    axis: i64,
    /// How many neighbours on the axis share them, or 0 for all elements at one place on it.
    block: usize,
}

impl Granularity {
    const WHOLE: Self = Self { axis: 1, block: 0 };

    fn of(node: &mut Node) -> Result<Self> {
        let (axis, block) = (node.int("axis", 1)?, node.int("block_size", 0)?);
        Ok(Self {
            axis,
            block: crate::limits::dims(&[block])?[0],
        })
    }

    /// An input of scales or zero points, shaped to broadcast over the first input.
    fn numbers<'c>(self, call: &Call<'_, 'c>, input: usize) -> Result<Tensor<'c>> {
        let (dims, numbers) = (call.dims(0)?, call.tensor(input)?);
        let misfit = || {
            fault!(
                Shape,
                "the scales or zero points {:?} do not fit {dims:?}",
                numbers.dims()
            )
        };
        if numbers.numel() == 1 {
            return Ok(numbers.reshape([])?);
        }
        let axis = axis_of(self.axis, dims.len())?;
        if self.block == 0 {
            return (numbers.dims() == [dims[axis]])
                .then(|| spread(&numbers, self.axis, dims.len()))
                .ok_or_else(misfit)?;
        }
        let mut blocks = dims.to_vec();
        blocks[axis] = dims[axis].div_ceil(self.block);
        if numbers.dims() != blocks {
            return Err(misfit());
        }
        let repeated = numbers.repeat_interleave(self.block.min(dims[axis]), axis as isize)?;
        Ok(repeated.narrow(axis as isize, 0, dims[axis])?)
    }

    fn scale_and_zero<'c>(self, call: &Call<'_, 'c>) -> Result<(Tensor<'c>, Option<Tensor<'c>>)> {
        let zero = call.has(2).then(|| self.numbers(call, 2)).transpose()?;
        Ok((self.numbers(call, 1)?.cast(DType::F32)?, zero))
    }
}

fn data_then_statistics(input: usize) -> Role {
    if input == 0 {
        Role::Data
    } else {
        Role::Statistic
    }
}

/// `[x, scale, zero point?]`. The levels have the dtype of the zero point, if there is one.
#[derive(Debug)]
struct Quantize(Granularity, DType);

impl Operator for Quantize {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let (scale, zero) = self.0.scale_and_zero(call)?;
        let x = call.tensor(0)?.cast(DType::F32)?;
        let dtype = zero.as_ref().map_or(self.1, Tensor::dtype);
        Ok(quantize(&x, &scale, zero.as_ref(), dtype)?.into())
    }

    fn role(&self, input: usize) -> Role {
        data_then_statistics(input)
    }
}

/// `[levels, scale, zero point?]`, to the dtype of the scale.
#[derive(Debug)]
struct Dequantize(Granularity);

impl Operator for Dequantize {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let (scale, zero) = self.0.scale_and_zero(call)?;
        let reals = centered(&call.tensor(0)?, zero.as_ref(), DType::F32)?.mul(scale)?;
        Ok(reals.cast(call.dtype(1)?)?.into())
    }

    fn role(&self, input: usize) -> Role {
        data_then_statistics(input)
    }
}

/// It takes `[levels, scale, zero point?]`, where several scales lie along `axis`.
pub(super) fn dequantizer(axis: i64) -> Box<dyn Operator> {
    Box::new(Dequantize(Granularity { axis, block: 0 }))
}

pub(crate) fn quantize_linear(node: &mut Node) -> Result {
    // It bears only on the 8-bit floats, which are refused.
    node.flag("saturate", true)?;
    let stated = Some(node.int("output_dtype", 0)?).filter(|&number| number != 0);
    let stated = stated.map(tensors::dtype).transpose()?;
    let of_zero = node
        .optional(2)
        .and_then(|zero| node.builder.slot(zero).dtype);
    ensure!(
        stated.zip(of_zero).is_none_or(|(a, b)| a == b),
        Format,
        "output_dtype is not that of the zero point"
    );
    let granularity = Granularity::of(node)?;
    node.apply(Quantize(granularity, stated.unwrap_or(DType::U8)))
}

/// Constant levels become one weight with their scales, which products read as it lies, and which
/// can be trained.
pub(crate) fn dequantize_linear(node: &mut Node) -> Result {
    let (granularity, output) = (Granularity::of(node)?, node.only_output()?);
    match scaled_weight(node, granularity) {
        Some((levels, scales)) => {
            node.builder.slot_mut(output).encoding = Encoding::Scaled(scales);
            node.builder.constant(output, levels)
        }
        None => {
            let inputs = [0, 1, 2].map(|place| node.optional(place));
            node.reader.dequantized.insert(output, inputs);
            node.apply(Dequantize(granularity))
        }
    }
}

/// The inputs of a `DequantizeLinear`, if they are constants that a weight can be made of.
fn scaled_weight(
    node: &mut Node,
    Granularity { axis, block }: Granularity,
) -> Option<(Array, Scales)> {
    let plain = |id: Id| {
        node.builder
            .contents(id)
            .filter(|_| node.builder.slot(id).encoding == Encoding::Plain)
    };
    let inputs = node.inputs.iter().map(|&id| plain(id?).cloned());
    let inputs: Vec<_> = inputs.collect::<Option<_>>()?;
    let (levels, scales, zeros) = (&inputs[0], &inputs[1], inputs.get(2));
    let is_whole = scales.numel() == 1;
    let axis = if is_whole {
        0
    } else {
        axis_of(axis, levels.dims().len()).ok()?
    };
    let fits = (is_whole || block == 0 && scales.dims() == [levels.dims()[axis]])
        && zeros.is_none_or(|zeros| zeros.numel() == scales.numel());
    let are_levels =
        levels.dtype().is_integer() && !levels.is_empty() && scales.dtype() == DType::F32;
    if !(fits
        && are_levels
        && node
            .reader
            .files
            .allows(levels.numel() * levels.dtype().size()))
    {
        return None;
    }
    let zeros = zeros.map(Array::ints).transpose().ok()?.unwrap_or_default();
    let scales = Scales {
        axis,
        scales: scales
            .floats()
            .ok()?
            .into_iter()
            .map(|scale| scale as f32)
            .collect(),
        zero_points: zeros.into_iter().map(|zero| zero as i32).collect(),
    };
    Some((levels.clone(), scales))
}

pub(crate) fn dynamic_quantize_linear(node: &mut Node) -> Result {
    node.compute(&[], |call| {
        Ok(quantize_to_own_range(&call.tensor(0)?)?
            .into_iter()
            .collect())
    })
}

/// The real numbers of the input at `place`, whose scale and zero point follow it.
fn reals(node: &mut Node, place: usize) -> Result<Option<Id>> {
    let inputs = [
        Some(node.input(place)?),
        Some(node.input(place + 1)?),
        node.optional(place + 2),
    ];
    node.step(Dequantize(Granularity::WHOLE), inputs).map(Some)
}

/// Applies a float operator to `inputs`, and quantises by the scale at `place` and the zero point after it.
fn requantized(
    node: &mut Node,
    lower: impl FnOnce(&mut Node) -> Result,
    inputs: Vec<Option<Id>>,
    place: usize,
) -> Result {
    let inputs = [
        node.step_as(lower, inputs)?,
        node.input(place)?,
        node.input(place + 1)?,
    ];
    node.finish(Quantize(Granularity::WHOLE, DType::U8), inputs)
}

pub(crate) fn unary(node: &mut Node, lower: fn(&mut Node) -> Result) -> Result {
    let x = reals(node, 0)?;
    requantized(node, lower, vec![x], 3)
}

pub(crate) fn binary(node: &mut Node, binary: Binary) -> Result {
    let operands = vec![reals(node, 0)?, reals(node, 3)?];
    requantized(node, |node| node.apply(binary), operands, 6)
}

pub(crate) fn select(node: &mut Node) -> Result {
    let inputs = vec![node.optional(0), reals(node, 1)?, reals(node, 4)?];
    requantized(node, |node| node.apply(Select), inputs, 7)
}

pub(crate) fn concat(node: &mut Node) -> Result {
    let parts = (2..node.inputs.len())
        .step_by(3)
        .map(|place| reals(node, place))
        .collect::<Result<_>>()?;
    requantized(node, shapes::concat, parts, 0)
}

pub(crate) fn softmax(node: &mut Node) -> Result {
    node.opset = node.required_int("opset")?;
    // Its default is -1 in every opset.
    let axis = node.int("axis", -1)?;
    let x = reals(node, 0)?;
    requantized(
        node,
        |node| reductions::softmax_along(node, axis, false),
        vec![x],
        3,
    )
}

pub(crate) fn average_pool(node: &mut Node) -> Result {
    node.only_default("channels_last", 0)?;
    unary(node, windows::average_pool)
}

pub(crate) fn global_average_pool(node: &mut Node) -> Result {
    node.only_default("channels_last", 0)?;
    unary(node, |node| windows::global_pool(node, Reduction::Mean))
}
