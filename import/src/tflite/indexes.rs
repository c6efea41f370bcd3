//! Operators that take or give places in a tensor, other than gathers.

use demitasse_core::{DType, Tensor};

use super::lowering::Lowering;
use crate::error::Result;
use crate::limits;
use crate::operator::{Call, Operator, Outputs, Role};
use crate::ops::{Select, data_then_options, is_hot};

pub(super) fn one_hot(op: &mut Lowering<'_, '_>) -> Result {
    let (axis, inputs) = (op.options(61)?.get::<i32>(0)?.into(), op.inputs(4)?);
    let is_hot = op.b.step(IsHot { axis }, [inputs[0], inputs[1]])?;
    op.last(Select, [is_hot, inputs[2], inputs[3]])
}

/// `[indexes, classes]`, to what [`is_hot`] gives.
#[derive(Debug)]
struct IsHot {
    axis: i64,
}

impl Operator for IsHot {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let (index, count) = (call.tensor(0)?, limits::dims(&[call.int(1)?])?[0]);
        Ok(is_hot(&index, count, self.axis)?.into())
    }

    fn role(&self, input: usize) -> Role {
        data_then_options(input)
    }
}

pub(super) fn top_k(op: &mut Lowering<'_, '_>) -> Result {
    let places = op.outputs.get(1).and_then(|&id| op.b.slot(id).dtype);
    op.direct(TopK(places.unwrap_or(DType::I32)), 2)
}

/// `[x, k]`, to the `k` greatest elements along the last axis, and their places in this dtype.
#[derive(Debug)]
struct TopK(DType);

impl Operator for TopK {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        // Levels are in the order of the numbers that they stand for.
        let (x, k) = (
            call.levels_or_numbers(0)?,
            limits::dims(&[call.int(1)?])?[0],
        );
        let (_, places) = x.detach()?.topk(k, -1, true)?;
        let greatest = call.rearrange(|x| x.gather(-1, &places))?;
        Ok(Outputs(vec![greatest, places.cast(self.0)?.into()]))
    }

    fn role(&self, input: usize) -> Role {
        data_then_options(input)
    }
}

/// `[x, part, starts]`, to `x` with that part in it. Each start moves as far as it must to fit.
#[derive(Debug)]
pub(super) struct UpdateSlice;

impl Operator for UpdateSlice {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let (dims, lens, starts) = (call.dims(0)?, call.dims(1)?, call.ints(2)?);
        ensure!(
            [lens.len(), starts.len()] == [dims.len(); 2]
                && lens.iter().zip(dims).all(|(len, dim)| len <= dim),
            Shape,
            "{dims:?} has no part of {lens:?} from {starts:?}"
        );
        let update = |x: &Tensor<'c>, part: &Tensor<'c>| {
            let whole = x.copy()?;
            let mut target = whole.clone();
            for (axis, (&len, &start)) in lens.iter().zip(&starts).enumerate() {
                let start = start.clamp(0, (dims[axis] - len) as i64);
                target = target.narrow(axis as isize, start as usize, len)?;
            }
            target.assign(part).map(|()| whole)
        };
        Ok(match call.quantization {
            Some(to) => call
                .levels(0, to)?
                .choose(&call.levels(1, to)?, update)?
                .into(),
            None => update(&call.tensor(0)?, &call.tensor(1)?)?.into(),
        })
    }

    fn role(&self, input: usize) -> Role {
        if input == 2 { Role::Host } else { Role::Data }
    }
}
