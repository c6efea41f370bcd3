//! Lists of tasks that a device runs with one call.

use super::{Outcome, Task};
use crate::Result;

/// What a [`Device`](super::Device) offers a captured program, if queueing tasks one by one is slow. A
/// graph is known by a number.
///
/// # Safety
///
/// Launching a graph does what running its tasks in order would.
pub unsafe trait Graphs {
    /// A graph with no tasks.
    fn create(&self) -> usize;

    /// Makes `task` the one at `place`, which is a place so far or the next. Nothing runs.
    fn set(&self, graph: usize, place: usize, task: &Task<'_>) -> Result<Outcome>;

    /// Queues the graph's tasks.
    ///
    /// # Safety
    ///
    /// Their operands still keep what [`Task`] documents. The scratch that each took, and gave back,
    /// is still memory that nothing else needs while it runs.
    unsafe fn launch(&self, graph: usize) -> Result;

    /// Frees a graph. Launches that are queued still run.
    fn destroy(&self, graph: usize);
}
