//! Keeps a replay that fails from changing state.

use std::collections::BTreeMap;

use demitasse_core::device::{Kind, Map};

use crate::code::{Code, Role, Task};

/// Has the tasks up to the last check work on copies of the state that they write. It does
/// so if the step would have undone those writes, or if an optimiser's update is among them.
pub(crate) fn stage_early_writes(code: &mut Code, undoes_on_error: bool) {
    let Some(last) = code.tasks.iter().rposition(Task::is_check) else {
        return;
    };
    if !undoes_on_error && !code.tasks[..last].iter().any(uses_rate) {
        return;
    }
    let mut copies = BTreeMap::new();
    for place in 0..=last {
        let written = code.tasks[place].output.buffer;
        let (dtype, len) = (code[written].dtype, code[written].len);
        if matches!(code[written].role, Role::State(_)) {
            (copies.entry(written)).or_insert_with(|| code.add_buffer(dtype, len, Role::Work));
        }
    }
    for view in code.tasks[..=last].iter_mut().flat_map(Task::views_mut) {
        view.buffer = *copies.get(&view.buffer).unwrap_or(&view.buffer);
    }
    let pairs = copies
        .iter()
        .map(|(&state, &copy)| [state, copy].map(|it| code.whole(it)));
    let (loads, stores): (Vec<_>, Vec<_>) = pairs
        .map(|[state, copy]| (Task::copy(state, copy), Task::copy(copy, state)))
        .unzip();
    code.tasks.splice(last + 1..last + 1, stores);
    code.tasks.splice(0..0, loads);
}

/// The only other numbers that vary are random keys.
fn uses_rate(task: &Task) -> bool {
    let is_random = matches!(
        task.kind(),
        Kind::Map(Map::Uniform | Map::Normal | Map::Dropout)
    );
    task.varying != [None; 3] && !is_random
}
