//! Joins elementwise work to the task that makes its input.
//!
//! A sum or a convolution takes what is added to it as its own addend. Other work becomes a
//! [stage](crate::stages).

use demitasse_core::device::{Kind, Map};

use super::edit::{Edit, Place, between, sweep};
use super::in_place::{share_buffer, spent_inputs};
use crate::code::{Code, Task, View};
use crate::facts::{ALPHA, BETA, Number, varies_only_along};

pub(super) fn fuse(code: &mut Code) {
    sweep(code, |edit, place| {
        if !edit[place].is_elementwise() {
            return None;
        }
        let spent = spent_inputs(edit, place);
        (spent
            .iter()
            .find_map(|&input| take_as_addend(edit, place, input)))
        .or_else(|| make_stage(edit, place, *spent.first()?))
    });
}

/// Turns `α·f(..) + β·other`, as of a bias, a residual or an update of weights, into one task.
fn take_as_addend(edit: &mut Edit, place: Place, input: usize) -> Option<()> {
    let task = &edit[place];
    let weights = match (task.kind(), task.inputs.len()) {
        _ if !edit.code[task.output.buffer].dtype.is_float() => return None,
        (Kind::Map(Map::Add), 2) => [Number::ONE; 2],
        (Kind::AddTo, 2) => [task.number(ALPHA), task.number(BETA)],
        _ => return None,
    };
    let (addend, [alpha, beta]) = (task.inputs[1 - input], [weights[input], weights[1 - input]]);
    let head = edit.sole_source(&task.inputs[input], place)?;
    let mut joined = edit[head].on(edit[head].inputs.clone(), task.output)?;
    if joined.factors() == Some(joined.inputs.len()) {
        match (joined.number(ALPHA), alpha) {
            (Number::ONE, alpha) | (alpha, Number::ONE) => joined.set_number(ALPHA, alpha),
            _ => return None,
        }
        joined.set_number(BETA, beta);
    } else {
        let is_bias = varies_only_along(&addend.pattern, joined.channel_raxis()?);
        if !is_bias || joined.inputs.len() > 2 || weights != [Number::ONE; 2] {
            return None;
        }
    }
    joined.inputs.push(addend);
    edit.join(head, place, joined)
}

fn make_stage(edit: &mut Edit, place: Place, mut input: usize) -> Option<()> {
    let mut stage = edit[place].clone();
    let head = edit.last_write(stage.inputs[input].buffer)?;
    let range = between(head, place);
    let is_held_back = edit.dependency(&stage, range.clone()).is_some()
        || edit.reader(&stage.inputs[input], range.clone()).is_some()
        || (edit.is_state(&stage.output) && edit.has_more_than(0, range));
    if is_held_back || stage.reads(&stage.output) {
        return None;
    }
    let is_float = edit.code[stage.output.buffer].dtype.is_float();
    if is_float && stage.kind() == Kind::AddTo && stage.inputs.len() == 2 && input == 0 {
        // Only the addend may be in place, so the two terms change places.
        let [alpha, beta] = [ALPHA, BETA].map(|place| stage.number(place));
        stage.set_number(ALPHA, beta);
        stage.set_number(BETA, alpha);
        stage.inputs.swap(0, 1);
        input = 1;
    }
    if !stage.may_overwrite(input) {
        return None;
    }
    let stage = reshaped(&stage, input, &edit[head].output).unwrap_or(stage);
    let running = stage.inputs[input];
    edit.put(place, stage);
    let place = edit.hoist(place, head)?;
    share_buffer(edit, place, &running)
}

/// The same work, with the dims in which one of its inputs was written.
fn reshaped(task: &Task, input: usize, written: &View) -> Option<Task> {
    let read = task.inputs[input];
    let carry = |view: &View| {
        written
            .carried(&read, view)
            .filter(|_| written.covers(&read))
    };
    Some(Task {
        inputs: task.inputs.iter().map(carry).collect::<Option<_>>()?,
        output: carry(&task.output)?,
        ..*task
    })
}
