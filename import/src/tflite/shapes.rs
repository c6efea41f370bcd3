//! Operators that reshape, join, split, pad and gather.

use demitasse_core::{DType, PadMode};

use super::lowering::Lowering;
use super::maps::CastElements;
use crate::array::Array;
use crate::error::Result;
use crate::graph::Id;
use crate::limits;
use crate::operator::{Call, Operator, Outputs, Role};
use crate::ops::{Cast, Concat, Expand, Gather, Pad, Reshape, Shape, Split, Squeeze, broadcast};

fn literal_list(op: &mut Lowering<'_, '_>, numbers: &[i32]) -> Result<Id> {
    op.b.ints(numbers.iter().map(|&number| number.into()))
}

/// Its options only repeat the result's dtype.
pub(super) fn shape(op: &mut Lowering<'_, '_>) -> Result {
    let inputs = op.inputs(1)?;
    let dims = op.b.step(Shape::WHOLE, inputs)?;
    op.last(Cast(op.output_dtype()?), [dims])
}

/// The new shape is in up to three places. TFLite Micro reads only the result's own, so the others
/// are for a result whose dims may change.
pub(super) fn reshape(op: &mut Lowering<'_, '_>) -> Result {
    let (x, result) = (op.input(0)?, op.output_tensor()?);
    let dims = match (
        result.signature.iter().filter(|&&dim| dim < 0).count(),
        op.has(1),
    ) {
        (0, _) => literal_list(op, &result.shape)?,
        (1, _) => literal_list(op, &result.signature)?,
        (_, true) => op.input(1)?,
        (_, false) => literal_list(op, &op.options(17)?.list(0)?)?,
    };
    op.last(Reshape { zero_copies: false }, [x, dims])
}

pub(super) fn squeeze(op: &mut Lowering<'_, '_>) -> Result {
    let (x, axes) = (op.input(0)?, literal_list(op, &op.options(30)?.list(0)?)?);
    op.last(Squeeze, [x, axes])
}

pub(super) fn fill(op: &mut Lowering<'_, '_>) -> Result {
    let inputs = op.inputs(2)?;
    op.last(Expand, [inputs[1], inputs[0]])
}

pub(super) fn broadcast_args(op: &mut Lowering<'_, '_>) -> Result {
    let inputs = op.inputs(2)?;
    let dims = op.b.step(BroadcastDims, inputs)?;
    op.last(Cast(op.output_dtype()?), [dims])
}

/// `[dims, dims]`, to the dims that they broadcast to, as i64.
#[derive(Debug)]
struct BroadcastDims;

impl Operator for BroadcastDims {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let dims = broadcast(
            &limits::dims(&call.ints(0)?)?,
            &limits::dims(&call.ints(1)?)?,
        )?;
        Ok(Array::vector(dims.into_iter().map(|dim| dim as i64)).into())
    }

    fn role(&self, _: usize) -> Role {
        Role::Host
    }
}

/// Of levels, TFLite Micro gives the level 0, and not the zero point.
pub(super) fn zeros_like(op: &mut Lowering<'_, '_>) -> Result {
    let (inputs, dtype) = (op.inputs(1)?, op.output_dtype()?);
    let zero =
        op.b.literal(Array::new(dtype, Vec::new(), vec![0; dtype.size()].into())?)?;
    let dims = op.b.step(Shape::WHOLE, inputs)?;
    let zeros = op.b.step(Expand, [zero, dims])?;
    op.last(CastElements(dtype), [zeros])
}

pub(super) fn concatenation(op: &mut Lowering<'_, '_>) -> Result {
    let (options, inputs) = (op.options(10)?, op.inputs(op.operator.inputs.len())?);
    let (axis, activation) = (options.get::<i32>(0)?.into(), options.get(1)?);
    op.refuse_if(
        activation != 0 && op.is_quantized(),
        "a fused activation on int8",
    );
    op.activated(
        Concat {
            axis,
            stacks: false,
        },
        inputs,
        activation,
    )
}

pub(super) fn pack(op: &mut Lowering<'_, '_>) -> Result {
    let options = op.options(59)?;
    let (count, axis) = (options.get::<i32>(0)?, options.get::<i32>(1)?.into());
    op.direct(Concat { axis, stacks: true }, count as usize)
}

/// The number of parts, which is the first field of options of this type, is that of the outputs.
fn check_parts(op: &Lowering<'_, '_>, options: u8) -> Result {
    let (stated, outputs) = (op.options(options)?.get::<i32>(0)?, op.outputs.len());
    ensure!(
        stated as usize == outputs,
        Format,
        "it has {outputs} outputs, not {stated}"
    );
    Ok(())
}

pub(super) fn unpack(op: &mut Lowering<'_, '_>) -> Result {
    check_parts(op, 64)?;
    op.direct(
        Split {
            axis: op.options(64)?.get::<i32>(1)?.into(),
            unstacks: true,
        },
        1,
    )
}

pub(super) fn split(op: &mut Lowering<'_, '_>) -> Result {
    check_parts(op, 35)?;
    let (axis, x) = (op.int(0)?, op.input(1)?);
    op.last(
        Split {
            axis,
            unstacks: false,
        },
        [x],
    )
}

pub(super) fn split_v(op: &mut Lowering<'_, '_>) -> Result {
    check_parts(op, 79)?;
    let (x, sizes, axis) = (op.input(0)?, op.input(1)?, op.int(2)?);
    op.last(
        Split {
            axis,
            unstacks: false,
        },
        [x, sizes],
    )
}

pub(super) fn pad(op: &mut Lowering<'_, '_>) -> Result {
    let mut value = op.has(2).then(|| op.input(2)).transpose()?;
    if let Some(id) = value.filter(|_| op.is_quantized()) {
        let level =
            op.b.contents(id)
                .filter(|it| it.dtype() == DType::I8)
                .cloned();
        let level = level
            .ok_or_else(|| fault!(Unsupported, "padding by a level that is not a constant"))?;
        value = Some(op.b.literal(level)?);
    }
    let inputs = [Some(op.input(0)?), Some(op.input(1)?), value];
    op.last(
        Pad {
            mode: PadMode::Zeros,
            in_pairs: true,
        },
        inputs,
    )
}

pub(super) fn mirror_pad(op: &mut Lowering<'_, '_>) -> Result {
    let mode = match op.options(77)?.get::<i8>(0)? {
        0 => PadMode::Reflect,
        1 => PadMode::Symmetric,
        other => return Err(fault!(Unsupported, "the mode {other}")),
    };
    op.direct(
        Pad {
            mode,
            in_pairs: true,
        },
        2,
    )
}

pub(super) fn gather(op: &mut Lowering<'_, '_>) -> Result {
    let options = op.options(23)?;
    let (axis, stated) = (options.get::<i32>(0)?.into(), options.get::<i32>(1)?);
    let counted_from = if stated < 0 {
        op.tensor(1)?.shape.len()
    } else {
        0
    };
    let batch_dims = counted_from.checked_add_signed(stated as isize);
    let batch_dims = batch_dims.ok_or_else(|| {
        fault!(
            Axis,
            "the indexes have too few axes for batch_dims {stated}"
        )
    })?;
    op.direct(Gather { axis, batch_dims }, 2)
}

pub(super) fn embedding_lookup(op: &mut Lowering<'_, '_>) -> Result {
    let inputs = op.inputs(2)?;
    op.last(
        Gather {
            axis: 0,
            batch_dims: 0,
        },
        [inputs[1], inputs[0]],
    )
}
