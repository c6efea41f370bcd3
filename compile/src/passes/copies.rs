//! Drops copies: their readers read the original, or the original is computed where the copy was.

use demitasse_core::device::Kind;

use super::edit::{Edit, Place, between, sweep};
use crate::code::{Code, Role, Task, View};
use crate::facts::{ALPHA, Number};

pub(super) fn drop_copies(code: &mut Code) {
    sweep(code, |edit, place| {
        let from = original(edit, place)?;
        if !from.coincides(&edit[place].output) {
            read_original(edit, place, &from).or_else(|| write_directly(edit, place, &from))?;
        }
        edit.take(place).map(drop)
    });
}

/// What a task copies, if that is all that it does. Backward makes its copies by `add_to`.
fn original(edit: &Edit, place: Place) -> Option<View> {
    let task = &edit[place];
    let &[from] = task.inputs.as_slice() else {
        return None;
    };
    let is_copy = match task.kind() {
        Kind::Copy => true,
        Kind::AddTo => edit.code[from.buffer].dtype.is_float() && task.number(ALPHA) == Number::ONE,
        _ => false,
    };
    (is_copy && from.pattern.same_padded_dims(&task.output.pattern)).then_some(from)
}

fn read_original(edit: &mut Edit, place: Place, from: &View) -> Option<()> {
    let (to, readers) = (edit[place].output, edit.readers(place)?);
    let last = readers.last().copied().unwrap_or(place);
    let is_changed = |view| edit.writer(view, between(place, last)).is_some();
    // A small copy must not keep a large buffer alive.
    let keeps_more = edit.code[from.buffer].role == Role::Work
        && !edit.is_temporary(from)
        && edit.last_use(from.buffer) < Some(last);
    if is_changed(from) || is_changed(&to) || keeps_more {
        return None;
    }
    let carry = |view: &View| match view.overlaps(&to) {
        true => view.carried(&to, from),
        false => Some(*view),
    };
    let redirected = |reader: Place| {
        let task = &edit[reader];
        let inputs: Vec<_> = task.inputs.iter().map(carry).collect::<Option<_>>()?;
        let output = *task.written().unwrap_or(&inputs[0]);
        Some((reader, task.on(inputs, output)?))
    };
    for (reader, task) in readers
        .into_iter()
        .map(redirected)
        .collect::<Option<Vec<_>>>()?
    {
        edit.put(reader, task);
    }
    Some(())
}

fn write_directly(edit: &mut Edit, place: Place, from: &View) -> Option<()> {
    // The two must stay equal for as long as the original is used.
    let later = between(place, edit.last_use(from.buffer)? + 1);
    let is_changed = |view| edit.writer(view, later.clone()).is_some();
    if is_changed(from) || is_changed(&edit[place].output) {
        return None;
    }
    // As a copy it may be in place, which `add_to` may not.
    edit.put(place, Task::copy(*from, edit[place].output));
    edit.compute_in_output(from, place)
}
