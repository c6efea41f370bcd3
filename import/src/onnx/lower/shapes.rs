//! Constants, and operators that only move elements.

use demitasse_core::{DType, PadMode};

use crate::array::Array;
use crate::error::Result;
use crate::onnx::node::Node;
use crate::onnx::tensors;
use crate::operator::{Call, Role};
use crate::ops::{
    Concat, Expand, Identity, Pad, Reshape, Shape, Split, Squeeze, Transpose, Unsqueeze,
};

pub(crate) fn constant(node: &mut Node) -> Result {
    let forms = [
        node.tensor("value")?,
        node.optional_float("value_float")?.map(Array::scalar),
        node.floats("value_floats")?.map(Array::vector),
        node.optional_int("value_int")?.map(Array::scalar),
        node.ints("value_ints")?.map(Array::vector),
    ];
    let mut forms = forms.into_iter().flatten();
    let array = forms
        .next()
        .ok_or_else(|| fault!(Unsupported, "strings or a sparse tensor"))?;
    ensure!(forms.next().is_none(), Format, "it has several values");
    node.builder.literal_at(node.only_output()?, array)
}

pub(crate) fn constant_of_shape(node: &mut Node) -> Result {
    let value = node.tensor("value")?.unwrap_or(Array::scalar(0f32));
    let value = node.builder.literal(value.reshape(Vec::new())?)?;
    node.finish(Expand, [value, node.input(0)?])
}

/// PyTorch stores equal weights once, and names the others by an `Identity`. They were separate
/// parameters, so they become that again, as far as the file's size allows.
pub(crate) fn identity(node: &mut Node) -> Result {
    let (input, output) = (node.input(0)?, node.only_output()?);
    let weight = node
        .contents(0)
        .filter(|_| node.builder.is_plain_weight(input))
        .cloned();
    match weight.filter(|it| node.reader.files.allows(it.numel() * it.dtype().size())) {
        Some(weight) => node.builder.constant(output, weight),
        None => node.apply(Identity),
    }
}

pub(crate) fn shape(node: &mut Node) -> Result {
    let (start, end) = (node.int("start", 0)?, node.int("end", i64::MAX)?);
    node.apply(Shape { start, end })
}

pub(crate) fn size(node: &mut Node) -> Result {
    node.compute(&[Role::Dims], |call| {
        Ok(Array::scalar(call.dims(0)?.iter().product::<usize>() as i64).into())
    })
}

pub(crate) fn reshape(node: &mut Node) -> Result {
    let zero_copies = !node.flag("allowzero", false)?;
    node.apply(Reshape { zero_copies })
}

pub(crate) fn flatten(node: &mut Node) -> Result {
    let axis = node.int("axis", 1)?;
    node.compute(&[], move |call| {
        let dims = call.dims(0)?;
        let place = usize::try_from(if axis < 0 {
            axis + dims.len() as i64
        } else {
            axis
        });
        let halves = place.ok().and_then(|place| dims.split_at_checked(place));
        let (outer, inner) =
            halves.ok_or_else(|| fault!(Axis, "{dims:?} cannot be flattened at {axis}"))?;
        Ok(call
            .reshape(&[outer.iter().product(), inner.iter().product()])?
            .into())
    })
}

pub(crate) fn squeeze(node: &mut Node) -> Result {
    node.input_from_attribute("axes", 13)?;
    node.apply(Squeeze)
}

pub(crate) fn unsqueeze(node: &mut Node) -> Result {
    node.input_from_attribute("axes", 13)?;
    node.finish(Unsqueeze, [node.input(0)?, node.input(1)?])
}

pub(crate) fn transpose(node: &mut Node) -> Result {
    node.input_from_attribute("perm", i64::MAX)?;
    node.apply(Transpose)
}

pub(crate) fn concat(node: &mut Node) -> Result {
    let axis = node.required_int("axis")?;
    node.apply(Concat {
        axis,
        stacks: false,
    })
}

pub(crate) fn split(node: &mut Node) -> Result {
    node.input_from_attribute("split", 13)?;
    let (axis, outputs) = (node.int("axis", 0)?, node.outputs.len() as i64);
    let parts = node.int("num_outputs", outputs)?;
    ensure!(
        parts == outputs,
        Format,
        "num_outputs is {parts}, but it has {outputs}"
    );
    node.apply(Split {
        axis,
        unstacks: false,
    })
}

pub(crate) fn pad(node: &mut Node) -> Result {
    let modes = [
        ("constant", PadMode::Zeros),
        ("reflect", PadMode::Reflect),
        ("edge", PadMode::Replicate),
        ("wrap", PadMode::Circular),
    ];
    let mode = node.choice("mode", &modes)?;
    node.apply(Pad {
        mode,
        in_pairs: false,
    })
}

fn image_dims(call: &Call<'_, '_>) -> Result<[usize; 4]> {
    let dims = call.dims(0)?;
    dims.try_into()
        .map_err(|_| fault!(Shape, "the input {dims:?} must have four axes"))
}

pub(crate) fn depth_to_space(node: &mut Node) -> Result {
    let block = node.count("blocksize", None)?;
    let is_depth_last = node.choice("mode", &[("DCR", true), ("CRD", false)])?;
    node.compute(&[], move |call| {
        let ([batch, channels, height, width], x) = (image_dims(call)?, call.tensor(0)?);
        let depth = channels / block / block;
        let blocks = match is_depth_last {
            true => x
                .reshape([batch, block, block, depth, height, width])?
                .permute([0, 3, 4, 1, 5, 2])?,
            false => x
                .reshape([batch, depth, block, block, height, width])?
                .permute([0, 1, 4, 2, 5, 3])?,
        };
        Ok(blocks
            .reshape([batch, depth, height * block, width * block])?
            .into())
    })
}

pub(crate) fn space_to_depth(node: &mut Node) -> Result {
    let block = node.count("blocksize", None)?;
    node.compute(&[], move |call| {
        let [batch, channels, height, width] = image_dims(call)?;
        let (rows, columns) = (height / block, width / block);
        let blocks = call
            .tensor(0)?
            .reshape([batch, channels, rows, block, columns, block])?;
        let dims = [batch, channels * block * block, rows, columns];
        Ok(blocks.permute([0, 3, 5, 1, 2, 4])?.reshape(dims)?.into())
    })
}

/// Past this, a diagonal lies outside every matrix.
fn diagonal(offset: i64) -> isize {
    offset.clamp(-i64::from(i32::MAX), i32::MAX.into()) as isize
}

pub(crate) fn trilu(node: &mut Node) -> Result {
    let is_upper = node.flag("upper", true)?;
    node.compute(&[Role::Data, Role::Host], move |call| {
        let (x, offset) = (
            call.tensor(0)?,
            diagonal(call.optional(1, Call::int)?.unwrap_or(0)),
        );
        Ok(if is_upper {
            x.triu(offset)
        } else {
            x.tril(offset)
        }?
        .into())
    })
}

pub(crate) fn eye_like(node: &mut Node) -> Result {
    let dtype: Option<DType> = node
        .optional_int("dtype")?
        .map(tensors::dtype)
        .transpose()?;
    let offset = diagonal(node.int("k", 0)?);
    node.compute(&[Role::Dims], move |call| {
        let (dims, dtype) = (call.dims(0)?, dtype.unwrap_or(call.dtype(0)?));
        ensure!(
            dims.len() == 2,
            Shape,
            "the input {dims:?} must have two axes"
        );
        let ones = call.ctx.with_defaults(dtype, || call.ctx.ones(dims))?;
        Ok(ones.triu(offset)?.tril(offset)?.into())
    })
}
