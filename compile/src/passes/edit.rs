//! A program's tasks while a pass changes them, with an index of who uses each buffer.
//!
//! The pattern algebra decides which uses of a buffer meet. A question looks at a limited number
//! of them and then gives the careful answer, so a pass takes about linear time on any program.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, Range, RangeBounds};

use demitasse_core::pattern::Pattern;

use crate::code::{BufferId, Code, Role, Task, View};

/// Orders the tasks. Those that a pass starts with are [`GAP`] apart, so that it can insert others.
pub(super) type Place = u64;
const GAP: Place = 1 << 32;

/// The most uses of one buffer that a question looks at.
const MOST_LOOKS: usize = 64;

#[derive(Default)]
struct Uses {
    all: BTreeSet<Place>,
    writes: BTreeSet<Place>,
}

pub(super) struct Edit<'a> {
    /// Its own list of tasks is empty until the edit is dropped.
    pub code: &'a mut Code,
    tasks: BTreeMap<Place, Task>,
    uses: Vec<Uses>,
    /// The tasks that can fail.
    checks: BTreeSet<Place>,
}

/// Offers each task in turn to `change`, which gives `None` as soon as it finds nothing to do.
pub(super) fn sweep(code: &mut Code, mut change: impl FnMut(&mut Edit, Place) -> Option<()>) {
    let mut edit = Edit::new(code);
    for place in edit.places() {
        if edit.tasks.contains_key(&place) {
            change(&mut edit, place);
        }
    }
}

/// The places after `first` and before `last`.
pub(super) fn between(first: Place, last: Place) -> Range<Place> {
    first + 1..last.max(first + 1)
}

impl<'a> Edit<'a> {
    pub fn new(code: &'a mut Code) -> Self {
        let tasks = std::mem::take(&mut code.tasks);
        let mut edit = Self {
            uses: code.buffers.iter().map(|_| Uses::default()).collect(),
            code,
            tasks: BTreeMap::new(),
            checks: BTreeSet::new(),
        };
        for (index, task) in (1..).zip(tasks) {
            edit.put(index * GAP, task);
        }
        edit
    }

    pub fn places(&self) -> Vec<Place> {
        self.tasks.keys().copied().collect()
    }

    /// Puts a task at a place, instead of any that is there.
    pub fn put(&mut self, place: Place, task: Task) {
        self.take(place);
        self.uses
            .resize_with(self.code.buffers.len(), Uses::default);
        for view in task.views() {
            self.uses[view.buffer.0].all.insert(place);
        }
        if let Some(output) = task.written() {
            self.uses[output.buffer.0].writes.insert(place);
        }
        if task.can_fail() {
            self.checks.insert(place);
        }
        self.tasks.insert(place, task);
    }

    pub fn take(&mut self, place: Place) -> Option<Task> {
        let task = self.tasks.remove(&place)?;
        for view in task.views() {
            let uses = &mut self.uses[view.buffer.0];
            uses.all.remove(&place);
            uses.writes.remove(&place);
        }
        self.checks.remove(&place);
        Some(task)
    }

    /// A free place after this one, and after whatever has been inserted there so far.
    pub fn place_after(&self, place: Place) -> Place {
        let inserted = self.tasks.range(place..=place | (GAP - 1)).next_back();
        inserted.map_or(place, |(&last, _)| last) + 1
    }

    /// A free place just before one of the tasks that the pass started with.
    pub fn place_before(&self, place: Place) -> Place {
        self.place_after(place - GAP)
    }

    /// Moves a task up to follow the one at `earlier`, and gives its new place.
    pub fn hoist(&mut self, place: Place, earlier: Place) -> Option<Place> {
        let new = self.place_after(earlier).min(place);
        let task = self.take(place)?;
        self.put(new, task);
        Some(new)
    }

    /// Whether more than `count` tasks lie in a range.
    pub fn has_more_than(&self, count: usize, range: Range<Place>) -> bool {
        self.tasks.range(range).nth(count).is_some()
    }

    /// The places of the tasks that use a buffer.
    pub fn uses(&self, buffer: BufferId) -> &BTreeSet<Place> {
        &self.uses[buffer.0].all
    }

    pub fn last_use(&self, buffer: BufferId) -> Option<Place> {
        self.uses(buffer).last().copied()
    }

    pub fn last_write(&self, buffer: BufferId) -> Option<Place> {
        self.uses[buffer.0].writes.last().copied()
    }

    pub fn last_check(&self, range: impl RangeBounds<Place>) -> Option<Place> {
        self.checks.range(range).next_back().copied()
    }

    /// Whether a view is all of a work buffer.
    pub fn is_temporary(&self, view: &View) -> bool {
        let buffer = &self.code[view.buffer];
        buffer.role == Role::Work && buffer.len == view.pattern.numel()
    }

    /// Whether a view is a temporary that no task uses after this one.
    pub fn dies_at(&self, view: &View, place: Place) -> bool {
        self.is_temporary(view) && self.last_use(view.buffer) == Some(place)
    }

    /// Whether a buffer could be a part of another, as far as the kernels that write it go.
    pub fn may_lie_anywhere(&self, buffer: BufferId) -> bool {
        let writes = &self.uses[buffer.0].writes;
        (self.last_of(writes, 0..Place::MAX, Task::wants_own_buffer)).is_none()
    }

    /// Whether a failed check must find these elements as they were before the replay.
    pub fn is_state(&self, view: &View) -> bool {
        matches!(
            self.code[view.buffer].role,
            Role::State(_) | Role::Gradient(_)
        )
    }

    /// The last of some places whose task `matches`, or may.
    fn last_of(
        &self,
        places: &BTreeSet<Place>,
        range: Range<Place>,
        matches: impl Fn(&Task) -> bool,
    ) -> Option<Place> {
        let mut looks = places.range(range).rev().enumerate();
        let found = looks.find(|&(looked, &place)| looked == MOST_LOOKS || matches(&self[place]));
        found.map(|(_, &place)| place)
    }

    /// The last task in a range that may write some of a view.
    pub fn writer(&self, view: &View, range: Range<Place>) -> Option<Place> {
        let writes = &self.uses[view.buffer.0].writes;
        self.last_of(writes, range, |task| task.writes(view))
    }

    /// The last task in a range that may read some of a view.
    pub fn reader(&self, view: &View, range: Range<Place>) -> Option<Place> {
        self.last_of(self.uses(view.buffer), range, |task| task.reads(view))
    }

    /// The last task in a range that must stay before `task`.
    pub fn dependency(&self, task: &Task, range: Range<Place>) -> Option<Place> {
        let writers = task.views().map(|view| self.writer(view, range.clone()));
        writers.fold(self.reader(&task.output, range.clone()), Ord::max)
    }

    /// Every task that may read what the one at `place` wrote. `None` if some of that outlasts the
    /// replay, or if there is too much to look at.
    pub fn readers(&self, place: Place) -> Option<Vec<Place>> {
        let view = self[place].written()?;
        let (mut readers, mut overwritten) = (Vec::new(), Vec::<&View>::new());
        let mut left = view.pattern.numel();
        let mut later = self.uses(view.buffer).range(place + 1..);
        for &place in later.by_ref().take(MOST_LOOKS) {
            let task = &self[place];
            let is_newer = |input: &View| overwritten.iter().any(|piece| piece.covers(input));
            if (task.inputs.iter()).any(|input| input.overlaps(view) && !is_newer(input)) {
                readers.push(place);
            }
            match task.written() {
                Some(output) if output.covers(view) => left = 0,
                Some(output)
                    if view.covers(output) && !overwritten.iter().any(|it| it.overlaps(output)) =>
                {
                    overwritten.push(output);
                    left -= output.pattern.numel();
                }
                _ => {}
            }
            if left == 0 {
                return Some(readers);
            }
        }
        (later.next().is_none() && self.code[view.buffer].role == Role::Work).then_some(readers)
    }

    /// Makes every task use the elements of `to` for those of the temporary `from`, or changes
    /// nothing if one cannot. The caller knows that nothing else needs `to` meanwhile.
    pub fn relocate(&mut self, from: &View, to: &View) -> Option<()> {
        self.carry_uses(from, to, |_, _| false)
    }

    /// Lays the temporary `view` out anew in its buffer, or changes nothing if a task would be slower
    /// for it. That is not asked of a task that `takes_any` layout.
    pub fn rearrange(
        &mut self,
        view: &View,
        layout: Pattern,
        takes_any: impl Fn(&Code, &Task) -> bool,
    ) -> Option<()> {
        self.carry_uses(view, &view.with(layout), takes_any)
    }

    fn carry_uses(
        &mut self,
        from: &View,
        to: &View,
        takes_any: impl Fn(&Code, &Task) -> bool,
    ) -> Option<()> {
        let carry = |view: &View| match view.buffer == from.buffer {
            true => view.carried(from, to),
            false => Some(*view),
        };
        let relocated = |&place: &Place| {
            let task = &self[place];
            let inputs = task.inputs.iter().map(carry).collect::<Option<_>>()?;
            let output = carry(&task.output)?;
            match takes_any(self.code, task) {
                true => Some((
                    place,
                    Task {
                        inputs,
                        output,
                        ..*task
                    },
                )),
                false => Some((place, task.on(inputs, output)?)),
            }
        };
        let uses = Some(self.uses(from.buffer)).filter(|uses| uses.len() <= MOST_LOOKS)?;
        for (place, task) in uses.iter().map(relocated).collect::<Option<Vec<_>>>()? {
            self.put(place, task);
        }
        Some(())
    }

    /// Has the temporary `from`, which the task at `place` reads, computed in that task's output.
    pub fn compute_in_output(&mut self, from: &View, place: Place) -> Option<()> {
        let (to, first) = (self[place].output, *self.uses(from.buffer).first()?);
        let is_free = self.is_temporary(from)
            && from.buffer != to.buffer
            && self.reader(&to, between(first, place + 1)).is_none()
            && self.writer(&to, first..place).is_none()
            && !(self.is_state(&to) && self.last_check(first..=place).is_some());
        is_free.then(|| self.relocate(from, &to))?
    }

    /// Runs `joined` instead of the task at `head` and the one at `tail`, which alone read its result.
    pub fn join(&mut self, head: Place, tail: Place, joined: Task) -> Option<()> {
        let (range, result) = (between(head, tail), &self[head].output);
        // State is updated no earlier than the step asked for.
        let may_advance =
            !self.is_state(&joined.output) && self.dependency(&self[tail], range.clone()).is_none();
        let inputs = || self[head].inputs.iter();
        let kept_longer = inputs()
            .map(|input| input.buffer)
            .filter(|&it| self.code[it].role == Role::Work && self.last_use(it) < Some(tail));
        let may_delay = inputs().all(|input| self.writer(input, range.clone()).is_none())
            && (!self.has_more_than(0, range.clone())
                || kept_longer.map(|it| self.code[it].bytes()).sum::<usize>()
                    <= self.code[result.buffer].bytes());
        if !joined.is_sound() || !(may_advance || may_delay) {
            return None;
        }
        self.take(head);
        self.take(tail);
        self.put(if may_advance { head } else { tail }, joined);
        Some(())
    }

    /// The task that writes the temporary `view`, as it is, if the one at `place` is its only other use.
    pub fn sole_source(&self, view: &View, place: Place) -> Option<Place> {
        let uses = self.uses(view.buffer);
        let source = *uses.first()?;
        let reads = (self[place].views()).filter(|other| other.buffer == view.buffer);
        let is_sole = uses.len() == 2 && self.dies_at(view, place) && reads.count() == 1;
        (is_sole && self[source].written()?.coincides(view)).then_some(source)
    }
}

impl Index<Place> for Edit<'_> {
    type Output = Task;

    fn index(&self, place: Place) -> &Task {
        &self.tasks[&place]
    }
}

impl Drop for Edit<'_> {
    fn drop(&mut self) {
        self.code.tasks = std::mem::take(&mut self.tasks).into_values().collect();
    }
}
