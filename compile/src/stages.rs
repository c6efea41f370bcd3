//! Finds the stages among a program's tasks.
//!
//! A *stage* is elementwise work that follows a task directly, and writes over its result. A task with
//! its stages is still a list of ordinary tasks, which a device may run one by one, in strips, or
//! element by element.

use crate::code::Task;

/// Splits tasks into runs, each of which is one task and then its stages.
pub(crate) fn fused(tasks: &[Task]) -> impl Iterator<Item = &[Task]> {
    tasks.chunk_by(|before, task| {
        let own = || (task.inputs.iter()).filter(|input| input.buffer == task.output.buffer);
        task.is_elementwise()
            && before
                .written()
                .is_some_and(|it| it.coincides(&task.output))
            && own().count() > 0
            && own().all(|input| input.coincides(&task.output))
    })
}

/// The stages of a run that a device may apply as it makes the results.
pub(crate) fn offered_stages(run: &[Task]) -> &[Task] {
    let is_product = run[0].factors() == Some(2) && !run[0].is_elementwise();
    match is_product || run[0].channel_raxis().is_some() {
        true => &run[1..],
        false => &[],
    }
}
