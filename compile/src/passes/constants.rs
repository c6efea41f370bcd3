//! Moves the work that depends only on constants and frozen weights into the program's setup.

use crate::code::{Buffer, BufferId, Code, Role, Task};

/// For each buffer, whether it is the same in every replay until its owner writes it.
///
/// A tensor outside the model may be a batch that is written before each replay, which would then
/// run the setup again. So it counts only if `takes_any_state`.
pub(super) fn frozen(code: &Code, takes_any_state: bool) -> Vec<bool> {
    let is_frozen = |(buffer, is_written): (&Buffer, bool)| match &buffer.role {
        Role::State(name) => !is_written && (name.is_some() || takes_any_state),
        Role::Constant(_) | Role::Derived => true,
        _ => false,
    };
    code.buffers
        .iter()
        .zip(code.written())
        .map(is_frozen)
        .collect()
}

/// `allowance` is the most bytes by which the results, together, may outgrow what they are made from.
/// Without one, narrow weights that a step widens as it goes would all be kept wide.
pub(super) fn fold_constants(code: &mut Code, frozen: &[bool], mut allowance: usize) {
    let mut folding = Folding::new(code, frozen);
    for (index, task) in code.tasks.iter().enumerate() {
        let is_fixed = task.is_pure() && task.varying == [None; 3];
        if !is_fixed || !task.views().all(|view| folding.is_known[view.buffer.0]) {
            folding.keep(index);
        }
    }
    for (index, task) in code.tasks.iter().enumerate() {
        if folding.is_moved[index] && folding.uses[task.output.buffer.0][0] == index {
            let sizes = task.inputs.iter();
            let read = sizes.map(|view| view.pattern.numel() * code[view.buffer].dtype.size());
            let growth = code[task.output.buffer].bytes().saturating_sub(read.sum());
            match allowance.checked_sub(growth) {
                Some(left) => allowance = left,
                None => folding.keep(index),
            }
        }
    }
    let is_moved = folding.is_moved;
    for (task, is_moved) in std::mem::take(&mut code.tasks).into_iter().zip(is_moved) {
        if is_moved {
            code[task.output.buffer].role = Role::Derived;
            code.setup.push(task);
        } else {
            code.tasks.push(task);
        }
    }
}

/// Keeps only those results of the setup that a replay reads. The others become its work memory.
pub(super) fn release_unread(code: &mut Code) {
    let mut is_read = vec![false; code.buffers.len()];
    for view in code.tasks.iter().flat_map(|task| &task.inputs) {
        is_read[view.buffer.0] = true;
    }
    for task in &code.setup {
        let BufferId(id) = task.output.buffer;
        code.buffers[id].role = if is_read[id] {
            Role::Derived
        } else {
            Role::Work
        };
    }
}

/// Starts from the hope that every task can move, and follows up each one that cannot.
struct Folding<'a> {
    code: &'a Code,
    uses: Vec<Vec<usize>>,
    writes: Vec<Vec<usize>>,
    /// For each buffer, whether the setup can have its elements.
    is_known: Vec<bool>,
    is_moved: Vec<bool>,
}

impl<'a> Folding<'a> {
    fn new(code: &'a Code, frozen: &[bool]) -> Self {
        let roles = code.buffers.iter().map(|buffer| &buffer.role);
        let is_known = roles.zip(frozen);
        Self {
            code,
            uses: code.tasks_by_buffer(Task::views),
            writes: code.tasks_by_buffer(Task::written),
            is_known: is_known
                .map(|(role, &is_frozen)| is_frozen || *role == Role::Work)
                .collect(),
            is_moved: vec![true; code.tasks.len()],
        }
    }

    /// Leaves a task in the replay, with all that must then stay.
    fn keep(&mut self, index: usize) {
        let mut pending = vec![index];
        while let Some(index) = pending.pop() {
            if !std::mem::replace(&mut self.is_moved[index], false) {
                continue;
            }
            // The setup would leave such a buffer with other values than this task needs or makes.
            for view in self.code.tasks[index].views() {
                let id = view.buffer.0;
                if self.writes[id].last() >= Some(&index) && std::mem::take(&mut self.is_known[id])
                {
                    pending.extend(&self.uses[id]);
                }
            }
        }
    }
}
