//! Saves memory by computing values again when backward needs them.
//!
//! The tasks up to the peak of memory are cut into segments that leave equally many bytes waiting
//! across it. What a segment makes for itself is dropped, and made again before its first later use,
//! from what crosses between segments. No task is repeated twice.

use crate::code::{BufferId, Code, Role, Task};
use crate::layout::{lifetimes, loads};

/// Ways to trade time for memory, the cheapest first. They do not depend on any budget, so the least
/// memory that one of them needs is a budget that can be met.
pub(super) fn variants(code: &Code) -> impl Iterator<Item = Code> + '_ {
    let lives = Lives::of(code);
    // Past the root of their number, what crosses between segments outweighs what is dropped.
    let most = 2 + 2
        * (0..code.buffers.len())
            .filter(|&it| lives.waits(it))
            .count()
            .isqrt();
    let counts = std::iter::successors(Some(2), |count| Some(count + 1 + count / 4));
    (counts.take_while(move |&count| count <= most)).map(move |count| lives.recomputed(count))
}

/// When each buffer is used, by the indexes of tasks.
struct Lives<'a> {
    code: &'a Code,
    uses: Vec<Vec<usize>>,
    writes: Vec<Vec<usize>>,
    /// The first task at which the most work memory is in use.
    peak: usize,
}

impl<'a> Lives<'a> {
    fn of(code: &'a Code) -> Self {
        let lives = code
            .buffers
            .iter()
            .zip(lifetimes(&code.tasks, &code.buffers));
        let work = lives.filter(|(buffer, _)| buffer.role == Role::Work);
        let loads = loads(code.tasks.len(), work);
        let most = loads.iter().max();
        Self {
            code,
            uses: code.tasks_by_buffer(Task::views),
            writes: code.tasks_by_buffer(Task::written),
            peak: loads.iter().position(|it| Some(it) == most).unwrap_or(0),
        }
    }

    /// Whether a buffer is work memory that is complete before the peak.
    fn is_early(&self, buffer: usize) -> bool {
        self.code.buffers[buffer].role == Role::Work
            && self.writes[buffer]
                .last()
                .is_some_and(|&last| last < self.peak)
    }

    fn waits(&self, buffer: usize) -> bool {
        self.is_early(buffer) && self.uses[buffer].last() > Some(&self.peak)
    }

    /// For each buffer, whether it is made and used within one of `count` segments, but the last.
    fn droppable(&self, count: usize) -> Vec<bool> {
        let buffers = 0..self.code.buffers.len();
        let mut waiting = vec![0; self.peak + 1];
        for buffer in buffers.clone().filter(|&it| self.waits(it)) {
            waiting[self.writes[buffer][0]] += self.code.buffers[buffer].bytes();
        }
        let share = waiting.iter().sum::<usize>().div_ceil(count).max(1);
        let mut before = 0;
        let segment_of = Vec::from_iter(waiting.iter().map(|bytes| {
            let segment = before / share;
            before += bytes;
            segment.min(count - 1)
        }));
        let is_local = |buffer: usize| {
            let uses = &self.uses[buffer];
            let last = uses[uses.partition_point(|&it| it <= self.peak) - 1];
            segment_of[uses[0]] == segment_of[last] && segment_of[last] < segment_of[self.peak]
        };
        buffers
            .map(|it| self.is_early(it) && is_local(it))
            .collect()
    }

    /// Whether the tasks that wrote a buffer would write the same just before the task at `now`.
    fn can_repeat(&self, buffer: usize, now: usize) -> bool {
        self.writes[buffer].iter().all(|&index| {
            let is_unchanged = |input: usize| {
                let writes = &self.writes[input];
                let next = writes.get(writes.partition_point(|&it| it <= index));
                input == buffer || next.is_none_or(|&next| next >= now)
            };
            let task = &self.code.tasks[index];
            task.is_pure() && task.inputs.iter().all(|input| is_unchanged(input.buffer.0))
        })
    }

    fn recomputed(&self, segments: usize) -> Code {
        let mut code = self.code.clone();
        code.tasks.truncate(self.peak + 1);
        let mut is_dropped = self.droppable(segments);
        // Where each buffer's elements are found after the peak.
        let mut places = Vec::from_iter((0..code.buffers.len()).map(BufferId));
        for (now, task) in self.code.tasks.iter().enumerate().skip(self.peak + 1) {
            let read = |task: &'a Task| task.inputs.iter().map(|input| input.buffer.0);
            let (mut needed, mut repeated) = (Vec::from_iter(read(task)), Vec::new());
            while let Some(buffer) = needed.pop() {
                if std::mem::take(&mut is_dropped[buffer]) && self.can_repeat(buffer, now) {
                    let (dtype, len) = (code.buffers[buffer].dtype, code.buffers[buffer].len);
                    places[buffer] = code.add_buffer(dtype, len, Role::Work);
                    for &index in &self.writes[buffer] {
                        repeated.push(index);
                        needed.extend(read(&self.code.tasks[index]));
                    }
                }
            }
            repeated.sort_unstable();
            for index in repeated.into_iter().chain([now]) {
                let mut task = self.code.tasks[index].clone();
                task.views_mut()
                    .for_each(|view| view.buffer = places[view.buffer.0]);
                code.tasks.push(task);
            }
        }
        code
    }
}
