//! How gradients pass through levels.
//!
//! Only floats are tracked. So a quantised tensor that depends on a tracked value has a *history*: an
//! f32 tensor of its dims that stands for its real values on the tape. Nothing reads or writes that
//! tensor's elements, so it never takes bytes.

use demitasse_kernels::int8::mark_unclipped;

use super::composed;
use super::kernel::{misfit, slice};
use crate::context::records::GraphSet;
use crate::device::levels::{pack_levels, unpack_levels};
use crate::device::{Kind, Params};
use crate::kernels::unclipped::keep_unclipped;
use crate::ops::fallbacks::unless_declined;
use crate::{Backprop, Call, DType, Operation, Result, Saves, Tensor};

static MARK: Operation = Operation::safe_builtin("mark_unclipped", |inputs, output| {
    let [min, max, ..] = unpack_levels(inputs.params().word(0));
    mark_unclipped([min, max], slice(inputs, 0)?, output.into_slice()?).map_err(misfit)
});

/// Zeroes a value where a bit says that it was clipped. It is its own gradient.
static KEEP: Operation = Operation::builtin("keep_unclipped", Kind::Custom, keep_unclipped)
    .own_dtype(0b10)
    .with_gradient(&[Saves::input(1), Saves::NO_GRADIENT], add_unclipped);

/// Only recorded, never run.
static ROUND: Operation = Operation::composite("round_to_levels", |it| it.input(0).cloned())
    .with_gradient(&[Saves::NOTHING], |step| step.add(step.grad()));

fn add_unclipped(step: &Backprop<'_, '_>) -> Result {
    let (grad, bits) = (step.grad().contiguous()?, step.input(1)?);
    let inputs = [&grad, &bits];
    let outcome = match step.dest().is_contiguous() {
        true => KEEP.call(&inputs).add_into(step.dest(), grad.pattern()),
        false => (KEEP.call(&inputs).run(&grad.pattern().to_contiguous()))
            .and_then(|kept| step.add(&kept)),
    };
    unless_declined(outcome, || {
        step.add(&composed::keep_unclipped(&grad, &bits)?)
    })
}

pub(super) fn is_recorded(tensor: &Tensor<'_>) -> bool {
    !tensor.recording_graphs().is_empty()
}

/// Makes `call`, which is not run, the history of the new tensor `result`.
fn record<'c>(call: &Call<'_, 'c>, result: &Tensor<'c>) -> Result {
    let each = call.inputs.iter().map(|input| input.recording_graphs());
    match each.fold(GraphSet::NONE, |all, graphs| all | graphs) {
        graphs if graphs.is_empty() => Ok(()),
        graphs => call.record(result, graphs, &|| Ok(())),
    }
}

/// A history for `levels`, whose gradient goes through the rule of `call`.
pub(super) fn of_call<'c>(levels: &Tensor<'c>, call: &Call<'_, 'c>) -> Result<Tensor<'c>> {
    let history = levels.zeros_as(DType::F32)?;
    record(call, &history)?;
    Ok(history)
}

/// A history for `levels`, whose whole gradient goes to `source`.
pub(super) fn straight<'c>(levels: &Tensor<'c>, source: &Tensor<'c>) -> Result<Tensor<'c>> {
    of_call(levels, &ROUND.call(&[source]))
}

/// A history for `levels`, whose gradient goes to `source` where they are not at a limit of `clip`.
pub(super) fn unless_clipped<'c>(
    levels: &Tensor<'c>,
    clip: [i8; 2],
    source: &Tensor<'c>,
) -> Result<Tensor<'c>> {
    let params = Params::NONE.with_word(0, pack_levels([clip[0], clip[1], 0, 0]));
    let outcome =
        (MARK.call(&[&levels.contiguous()?]).params(params)).output([levels.numel().div_ceil(8)]);
    let bits = unless_declined(outcome, || composed::mark_unclipped(levels, clip))?;
    of_call(levels, &KEEP.call(&[source, &bits]))
}

/// Sends the gradient of `reals`, which are new, to the `history` of their levels.
pub(super) fn connect<'c>(reals: &Tensor<'c>, history: &Tensor<'c>) -> Result {
    record(&ROUND.call(&[history]), reals)
}
