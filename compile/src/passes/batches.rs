//! Merges the small products of a loop into large ones: a weight's product with every frame of a
//! sequence, and the sum over time of its gradient.
//!
//! The members of a batch become one more axis, so their operands must lie evenly spaced. Temporaries
//! that do not are moved side by side into one buffer, a *stack*.

use std::collections::{HashMap, HashSet};

use demitasse_core::device::{Kind, SumParams};
use demitasse_core::pattern::{MAX_AXES, Pattern};

use super::edit::{Edit, Place};
use crate::code::{BufferId, Code, Role, Task, View};
use crate::facts::{ALPHA, BETA, Number};

const LEAST_MEMBERS: usize = 4;

/// The most bytes of an operand of a batch. A stack is all alive at once, and should stay in the cache.
const MOST_BYTES: usize = 1 << 20;

pub(super) fn merge_products(code: &mut Code) {
    let mut batches = Batches::new(Edit::new(code));
    let (mut sums, products) = (batches.sums(), batches.products());
    // A bias's gradient is not worth a stack, but gains from one that its weight's has made.
    sums.sort_by_key(|members| batches.edit[members[0]].kind() != Kind::MatMul);
    for members in sums {
        batches.merge_runs(&members, Batches::merge_sum);
    }
    for members in products {
        batches.merge_runs(&members, Batches::merge_product);
    }
    batches.finish();
}

/// The tasks stay as they were until `finish`, so that questions about them stay easy.
struct Batches<'a> {
    edit: Edit<'a>,
    /// For a temporary that has joined a stack, that buffer and its offset there.
    stacked: HashMap<BufferId, (BufferId, usize)>,
    /// The members of each batch, and the place and task that replace them.
    merged: Vec<(Vec<Place>, Place, Task)>,
    is_merged: HashSet<Place>,
}

impl<'a> Batches<'a> {
    fn new(edit: Edit<'a>) -> Self {
        Self {
            edit,
            stacked: HashMap::new(),
            merged: Vec::new(),
            is_merged: HashSet::new(),
        }
    }

    fn candidates(&self) -> impl Iterator<Item = (Place, &Task)> {
        let tasks = (self.edit.places().into_iter()).map(|place| (place, &self.edit[place]));
        tasks.filter(|(_, task)| {
            task.factors().is_some()
                && self.edit.code[task.output.buffer].dtype.is_float()
                && task.views().all(|view| view.pattern.rank() < MAX_AXES)
        })
    }

    /// Runs of like tasks that add to one view, which nothing else uses meanwhile.
    fn sums(&self) -> Vec<Vec<Place>> {
        let (mut runs, mut run_of) = (Vec::<Vec<Place>>::new(), HashMap::new());
        for (place, task) in self.candidates() {
            let (factors, addend) = task.inputs.split_at(task.factors().unwrap_or(0));
            if factors.iter().any(|it| it.buffer == task.output.buffer) {
                continue;
            }
            let before = self
                .edit
                .uses(task.output.buffer)
                .range(..place)
                .next_back();
            let continued = before.and_then(|before| {
                run_of.get(before).copied().filter(|_| {
                    let before = &self.edit[*before];
                    addend == [task.output]
                        && task.number(BETA) == Number::ONE
                        && before.output == task.output
                        && is_same_product(before, task)
                })
            });
            let run = continued.unwrap_or_else(|| {
                runs.push(Vec::new());
                runs.len() - 1
            });
            runs[run].push(place);
            run_of.insert(place, run);
        }
        runs
    }

    /// Products of parts of one buffer with the same weight and bias, each into a new temporary.
    fn products(&self) -> Vec<Vec<Place>> {
        let (mut runs, mut run_of) = (Vec::<Vec<Place>>::new(), HashMap::new());
        for (place, task) in self.candidates() {
            let is_first_use = self.edit.uses(task.output.buffer).first() == Some(&place);
            if task.kind() != Kind::MatMul || !is_first_use {
                continue;
            }
            let key = (
                task.inputs[0].buffer,
                task.inputs[1].buffer,
                task.inputs[1].pattern,
            );
            let continued = run_of.get(&key).copied().filter(|&run: &usize| {
                let first = &self.edit[runs[run][0]];
                first.inputs[1..] == task.inputs[1..]
                    && first.number(BETA) == task.number(BETA)
                    && is_same_product(first, task)
            });
            let run = continued.unwrap_or_else(|| {
                runs.push(Vec::new());
                runs.len() - 1
            });
            runs[run].push(place);
            run_of.insert(key, run);
        }
        runs
    }

    /// Merges each stretch of members that can be. `merge` gives how many it has dealt with.
    fn merge_runs(&mut self, mut members: &[Place], merge: fn(&mut Self, &[Place]) -> usize) {
        while members.len() >= LEAST_MEMBERS {
            members = &members[merge(self, members).max(1)..];
        }
    }

    /// Adds up the first few members in one task, where the last of them was.
    fn merge_sum(&mut self, members: &[Place]) -> usize {
        let first = self.edit[members[0]].clone();
        let factors = 0..first.factors().unwrap_or(0);
        // A product with a long sum of its own is efficient as it is.
        let is_short =
            |factor: usize| first.inputs[factor].pattern.numel() <= first.output.pattern.numel();
        let may_stack = first.kind() == Kind::MatMul && factors.clone().all(is_short);
        let members = self.stretch(members, factors.clone(), may_stack, |_| true);
        let Some(&last) = members.last().filter(|_| members.len() >= LEAST_MEMBERS) else {
            return members.len();
        };
        let stays = |&member: &Place| {
            let inputs = self.edit[member].inputs.iter();
            let mut others = inputs.filter(|input| input.buffer != first.output.buffer);
            others.all(|input| self.edit.writer(input, member..last).is_none())
        };
        if members.iter().all(stays) {
            // Stacks run the way that the other factor does, so that the loops of the sum merge. If
            // that is open they run backwards, as backward meets the frames.
            let is_ascending = factors
                .clone()
                .any(|factor| self.step(members, factor) > Some(0));
            let gathered = factors.map(|factor| self.gather(members, factor, is_ascending));
            if let Some(gathered) = gathered.collect::<Option<Vec<_>>>() {
                let mut sum = first;
                sum.inputs[..gathered.len()].copy_from_slice(&gathered);
                self.replace(members, last, sum);
            }
        }
        members.len()
    }

    /// Computes the first few members in one task, where the first of them was.
    fn merge_product(&mut self, members: &[Place]) -> usize {
        let first = self.edit[members[0]].clone();
        let is_ready = |member: Place| {
            let mut inputs = self.edit[member].inputs.iter();
            !self.is_merged.contains(&member)
                && inputs.all(|input| self.edit.writer(input, members[0]..member).is_none())
        };
        let output = first.inputs.len();
        let members = self.stretch(members, [0, output].into_iter(), true, is_ready);
        if members.len() >= LEAST_MEMBERS {
            let is_ascending = self.step(members, 0) > Some(0);
            if let Some(rows) = self.gather(members, 0, is_ascending)
                && let Some(output) = self.gather(members, output, is_ascending)
            {
                let mut product = Task { output, ..first };
                product.inputs[0] = rows;
                self.replace(members, members[0], product);
            }
        }
        members.len()
    }

    /// An input of a task, or after those its output, where it will lie.
    fn operand(&self, member: Place, operand: usize) -> View {
        let task = &self.edit[member];
        self.placed(task.inputs.get(operand).unwrap_or(&task.output))
    }

    fn placed(&self, view: &View) -> View {
        let Some(&(buffer, start)) = self.stacked.get(&view.buffer) else {
            return *view;
        };
        let old = &view.pattern;
        let pattern = Pattern::new(old.dims(), old.strides(), old.offset() + start);
        View {
            buffer,
            pattern: pattern.expect("a stack has room for its parts"),
        }
    }

    /// From an operand of the first member to that of the second, if they share a buffer.
    fn step(&self, members: &[Place], operand: usize) -> Option<isize> {
        let [a, b] = [members.first()?, members.get(1)?].map(|&it| self.operand(it, operand));
        (a.buffer == b.buffer).then(|| b.pattern.offset() as isize - a.pattern.offset() as isize)
    }

    /// Whether a view is a temporary that could still join a stack.
    fn is_loose(&self, view: &View) -> bool {
        self.edit.is_temporary(view) && self.edit.may_lie_anywhere(view.buffer)
    }

    /// The most members from the first on that are `ready`, and whose `operands` can each be gathered.
    fn stretch<'m>(
        &self,
        members: &'m [Place],
        operands: impl Iterator<Item = usize> + Clone,
        may_stack: bool,
        is_ready: impl Fn(Place) -> bool,
    ) -> &'m [Place] {
        let mut seen = HashSet::new();
        let mut continues = |count: usize, operand: usize| {
            let [first, view] = [0, count].map(|it| self.operand(members[it], operand));
            let bytes = view.pattern.numel() * self.edit.code[view.buffer].dtype.size();
            let is_spaced = match self.step(members, operand) {
                Some(step) => count == 0 || self.step(&members[count - 1..], operand) == Some(step),
                None => may_stack && self.is_loose(&view) && seen.insert(view.buffer),
            };
            is_spaced
                && view.pattern.same_dims(&first.pattern)
                && view.pattern.same_strides(&first.pattern)
                && bytes <= MOST_BYTES / (count + 1)
        };
        let fits = |&count: &usize| {
            is_ready(members[count]) && operands.clone().all(|operand| continues(count, operand))
        };
        &members[..(0..members.len()).take_while(fits).count()]
    }

    /// An operand of every member of a stretch as one view, with the members along a new first axis.
    fn gather(&mut self, members: &[Place], operand: usize, is_ascending: bool) -> Option<View> {
        let first = self.operand(members[0], operand);
        if self.step(members, operand).is_none() {
            let (len, dtype) = (first.pattern.numel(), self.edit.code[first.buffer].dtype);
            let stack = (self.edit.code).add_buffer(dtype, len * members.len(), Role::Work);
            for (count, &member) in members.iter().enumerate() {
                let slot = if is_ascending {
                    count
                } else {
                    members.len() - 1 - count
                };
                let part = self.operand(member, operand).buffer;
                self.stacked.insert(part, (stack, slot * len));
            }
        }
        let first = self.operand(members[0], operand);
        let rank = (self.edit[members[0]].views()).fold(2, |rank, it| it.pattern.rank().max(rank));
        let (dims, strides) = (first.pattern.padded_dims(), first.pattern.padded_strides());
        let dims = [&[members.len()], &dims[MAX_AXES - rank..]].concat();
        let strides = [&[self.step(members, operand)?], &strides[MAX_AXES - rank..]].concat();
        Some(first.with(Pattern::new(&dims, &strides, first.pattern.offset()).ok()?))
    }

    fn replace(&mut self, members: &[Place], place: Place, task: Task) {
        self.is_merged.extend(members);
        self.merged.push((members.to_vec(), place, task));
    }

    fn finish(mut self) {
        for (members, place, task) in std::mem::take(&mut self.merged) {
            members
                .iter()
                .for_each(|&member| drop(self.edit.take(member)));
            self.edit.put(place, task);
        }
        for place in self.edit.places() {
            if self.edit[place]
                .views()
                .any(|it| self.stacked.contains_key(&it.buffer))
            {
                let mut task = self.edit[place].clone();
                task.views_mut().for_each(|view| *view = self.placed(view));
                self.edit.put(place, task);
            }
        }
    }
}

fn is_same_product(a: &Task, b: &Task) -> bool {
    let transposes = |task: &Task| SumParams::of(&task.params).transposes();
    a.op == b.op && a.number(ALPHA) == b.number(ALPHA) && transposes(a) == transposes(b)
}
