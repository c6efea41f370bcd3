//! Keeps one of each result that the setup would derive several times.
//!
//! A loop that masks, widens or scales a frozen weight for each frame would otherwise keep a copy of
//! that weight for each.

use std::collections::HashMap;

use crate::code::{BufferId, Code, Role};

pub(super) fn share_derived(code: &mut Code) {
    let mut writes = vec![0; code.buffers.len()];
    for task in &code.setup {
        writes[task.output.buffer.0] += 1;
    }
    // For each buffer, the first that has the same elements.
    let mut first = Vec::from_iter((0..code.buffers.len()).map(BufferId));
    let mut constants = HashMap::new();
    for (place, buffer) in code.buffers.iter().enumerate() {
        if let Role::Constant(bytes) = &buffer.role {
            first[place] = *constants
                .entry((buffer.dtype, bytes))
                .or_insert(first[place]);
        }
    }
    let mut results = HashMap::new();
    code.setup.retain(|task| {
        // A buffer that is written twice has other values at other times.
        if task.views().any(|view| writes[view.buffer.0] > 1) {
            return true;
        }
        let (output, buffer) = (task.output.buffer, &code.buffers[task.output.buffer.0]);
        let words: [u32; 6] = std::array::from_fn(|place| task.params.word(place));
        let inputs = task.inputs.iter();
        let inputs = Vec::from_iter(inputs.map(|it| (first[it.buffer.0], it.pattern)));
        let work = (task.name(), task.kind(), words, inputs);
        let result = (buffer.dtype, buffer.len, task.output.pattern);
        first[output.0] = *results.entry((work, result)).or_insert(output);
        first[output.0] == output
    });
    for task in code.setup.iter_mut().chain(&mut code.tasks) {
        for view in task.views_mut().filter(|view| writes[view.buffer.0] == 1) {
            view.buffer = first[view.buffer.0];
        }
    }
}
