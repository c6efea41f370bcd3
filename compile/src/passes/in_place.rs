//! Has a task write over an input that nothing needs afterwards.

use super::edit::{Edit, Place, sweep};
use crate::code::{Code, View};

pub(super) fn work_in_place(code: &mut Code) {
    sweep(code, |edit, place| {
        let mut inputs = spent_inputs(edit, place).into_iter();
        let inputs = inputs
            .by_ref()
            .filter(|&input| edit[place].may_overwrite(input));
        let views: Vec<_> = inputs.map(|input| edit[place].inputs[input]).collect();
        views
            .iter()
            .find_map(|input| share_buffer(edit, place, input))
    });
}

/// The places of the inputs that have the output's dims and dtype, and are used here for the last
/// time. The most recent comes first, since it is the likeliest to be in the cache.
pub(super) fn spent_inputs(edit: &Edit, place: Place) -> Vec<usize> {
    let Some(output) = edit[place].written() else {
        return Vec::new();
    };
    let inputs = &edit[place].inputs;
    let is_spent = |input: &View| {
        edit.dies_at(input, place)
            && input.buffer != output.buffer
            && input.pattern.same_padded_dims(&output.pattern)
            && edit.code[input.buffer].dtype == edit.code[output.buffer].dtype
    };
    let mut spent = Vec::from_iter((0..inputs.len()).filter(|&it| is_spent(&inputs[it])));
    spent.sort_by_key(|&it| std::cmp::Reverse(edit.last_write(inputs[it].buffer)));
    spent
}

/// Makes a spent input and the output of a task the same elements.
pub(super) fn share_buffer(edit: &mut Edit, place: Place, input: &View) -> Option<()> {
    let output = edit[place].output;
    let is_new = edit.is_temporary(&output) && edit.uses(output.buffer).first() == Some(&place);
    (is_new.then(|| edit.relocate(&output, input)).flatten())
        .or_else(|| edit.compute_in_output(input, place))
}
