//! Cuts a large chain of elementwise tasks into strips, each of which stays in the cache from the
//! first task to the last.

use demitasse_core::pattern::Pattern;

use crate::code::{Code, Task};
use crate::stages::{fused, offered_stages};

/// The bytes of a strip's result for each core: a part of its second-level cache.
const BYTES_PER_CORE: usize = 128 << 10;

pub(super) fn cut_into_strips(code: &mut Code) {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    for run in fused(&std::mem::take(&mut code.tasks)) {
        // Other work is better shared among threads as a whole, and a product takes its stages along.
        let whole = usize::from(!run[0].is_elementwise()) + offered_stages(run).len();
        let (head, chain) = run.split_at(whole);
        let elements = cores * BYTES_PER_CORE / code[run[0].output.buffer].dtype.size();
        code.tasks.extend_from_slice(head);
        code.tasks
            .extend(strips(chain, elements).unwrap_or_else(|| chain.to_vec()));
    }
}

/// The tasks of a chain on about so many elements at a time, unless it is too short or too small.
fn strips(chain: &[Task], elements: usize) -> Option<Vec<Task>> {
    let [Task { output, .. }, _, ..] = chain else {
        return None;
    };
    let whole = Some(&output.pattern).filter(|it| it.numel() > 2 * elements)?;
    // Counted from the right, as operands broadcast.
    let axes = (1..=whole.rank() as isize).map(|count| -count);
    let axis = axes.max_by_key(|&axis| whole.stride(axis).map_or(0, isize::unsigned_abs))?;
    let dim = whole.dim(axis).ok()?;
    let height = (elements / (whole.numel() / dim)).max(1);
    let cut = |pattern: &Pattern, start: usize| match pattern.dim(axis) {
        Ok(2..) => pattern.slice(axis, start, dim.min(start + height), 1).ok(),
        _ => Some(*pattern),
    };
    let mut tasks = Vec::new();
    for start in (0..dim).step_by(height) {
        for mut task in chain.iter().cloned() {
            for view in task.views_mut() {
                view.pattern = cut(&view.pattern, start)?;
            }
            tasks.push(task);
        }
    }
    Some(tasks)
}
