//! Where each buffer lies in the work memory.
//!
//! An output may lie over an input that dies with its task. Buffers that are linked in this way form
//! a *chain*, whose members have fixed distances, and which is packed as one block.

use super::lower::{Overwrite, Step};
use super::memory::ALIGN;
use crate::code::{BufferId, Code, Role, Task, View};
use crate::layout::{Block, lifetimes, loads, pack};

/// Arm's loops read whole words, which take longer where they are not aligned.
const WORD: usize = 4;

/// The first and the last moment of a buffer. Task `i` runs at `i + 1`, and the caller has the moments
/// before and after all.
type Life = (usize, usize);

/// In which order the pieces of a task that overwrites its input must run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Forwards,
    Backwards,
}

pub(super) struct Work {
    /// For each buffer that lies in it.
    pub offsets: Vec<Option<usize>>,
    /// For each task that overwrites an input.
    pub directions: Vec<Option<Direction>>,
    pub bytes: usize,
}

struct Chain {
    life: Life,
    /// From the start of its first member.
    span: std::ops::Range<isize>,
    align: usize,
}

struct Planner<'a> {
    code: &'a Code,
    lives: Vec<Option<Life>>,
    /// What each task could overwrite.
    links: Vec<Option<Overwrite>>,
    /// The bytes that are alive during each task if it overwrites nothing.
    loads: Vec<usize>,
}

impl Work {
    pub fn plan(code: &Code, steps: &[Step], borrowed: &[BufferId]) -> Self {
        let planner = Planner::new(code, steps, borrowed);
        let least = (0..steps.len()).map(|task| planner.loads[task] - planner.saving(task));
        let least = least.max().unwrap_or(0);
        // Cutting a layer into bands costs instructions, so it is for the fullest moments. But a chain
        // that ends too soon must lie beside the next, so some lower thresholds are tried too.
        let thresholds = [usize::MAX, least, least / 4 * 3, least / 2, 0];
        let plans = thresholds
            .into_iter()
            .map(|threshold| planner.plan(threshold));
        plans
            .min_by_key(|plan| plan.bytes)
            .expect("there are thresholds")
    }
}

impl<'a> Planner<'a> {
    fn new(code: &'a Code, steps: &[Step], borrowed: &[BufferId]) -> Self {
        let end = code.tasks.len() + 1;
        let used = lifetimes(&code.tasks, &code.buffers)
            .into_iter()
            .enumerate();
        let lives = Vec::from_iter(used.map(|(place, life)| {
            let life = life.map(|(first, last)| (first + 1, last + 1));
            match code.buffers[place].role {
                Role::Work => life,
                Role::Input if !borrowed.contains(&BufferId(place)) => {
                    Some((0, life.map_or(0, |it| it.1)))
                }
                Role::Output => Some((life.map_or(end, |it| it.0), end)),
                _ => None,
            }
        }));
        let loads = loads(end + 1, code.buffers.iter().zip(lives.iter().copied()));
        let mut planner = Self {
            code,
            lives,
            links: Vec::new(),
            loads: loads[1..].to_vec(),
        };
        let link = |(place, step): (usize, &Step)| {
            step.overwrites
                .iter()
                .copied()
                .find(|it| planner.allows(&code.tasks[place], place + 1, it))
        };
        planner.links = steps.iter().enumerate().map(link).collect();
        planner
    }

    fn allows(&self, task: &Task, moment: usize, overwrite: &Overwrite) -> bool {
        let (input, output) = (task.inputs[overwrite.input], task.output);
        let is_whole = |view: View| view.pattern.numel() == self.code[view.buffer].len;
        let is_alone = |(place, other): (usize, &View)| {
            other.buffer != input.buffer
                || place == overwrite.input
                || (*other == input && overwrite.leads == [0; 2])
        };
        input.buffer != output.buffer
            && self.lives[input.buffer.0].is_some_and(|life| life.1 == moment)
            && self.lives[output.buffer.0].is_some_and(|life| life.0 == moment)
            && is_whole(input)
            && is_whole(output)
            && task.inputs.iter().enumerate().all(is_alone)
    }

    /// The bytes of a task's input and output.
    fn sizes(&self, task: usize, link: Overwrite) -> [usize; 2] {
        let task = &self.code.tasks[task];
        [task.inputs[link.input], task.output].map(|view| self.code[view.buffer].bytes())
    }

    fn saving(&self, task: usize) -> usize {
        self.links[task].map_or(0, |link| {
            let [input, output] = self.sizes(task, link);
            (input + output).saturating_sub(output.max(input + link.leads[0].min(link.leads[1])))
        })
    }

    /// Links each elementwise task, and each layer during which over `threshold` bytes are alive.
    fn plan(&self, threshold: usize) -> Work {
        let buffers = &self.code.buffers;
        // Each buffer starts as a chain of its own. One that joins another leaves its own empty.
        let mut chains = Vec::from_iter(self.lives.iter().zip(buffers).map(|(life, buffer)| {
            let (span, align) = (0..buffer.bytes() as isize, buffer.dtype.size().max(WORD));
            life.map(|life| Chain { life, span, align })
        }));
        let mut places = Vec::from_iter((0..buffers.len()).map(|chain| (chain, 0)));
        let mut directions = vec![None; self.links.len()];
        for (place, (task, link)) in self.code.tasks.iter().zip(&self.links).enumerate() {
            let is_wanted =
                |link: &Overwrite| link.leads == [0; 2] || self.loads[place] > threshold;
            let Some(link) = link.filter(is_wanted) else {
                continue;
            };
            let (number, start) = places[task.inputs[link.input].buffer.0];
            let (Some(joining), Some(chain)) =
                (chains[task.output.buffer.0].take(), &mut chains[number])
            else {
                unreachable!("both buffers lie in the work memory");
            };
            let [input, output] = self.sizes(place, link);
            let mut before = start - link.leads[0].next_multiple_of(WORD) as isize;
            let growth = (input + link.leads[1]).saturating_sub(output);
            let mut after = start + growth.next_multiple_of(WORD) as isize;
            if link.leads != [0; 2] {
                // A greater lead is as safe. Going to the chain's end leaves the next task most room.
                before = before.min(chain.span.start);
                after = after.max((chain.span.end - output as isize) & -(WORD as isize));
            }
            let choices = [(Direction::Forwards, before), (Direction::Backwards, after)];
            let span = |start: isize| {
                chain.span.start.min(start)..chain.span.end.max(start + output as isize)
            };
            let (direction, start) = choices
                .into_iter()
                .min_by_key(|it| span(it.1).len())
                .expect("there are two");
            (chain.span, chain.life.1) = (span(start), joining.life.1);
            (places[task.output.buffer.0], directions[place]) = ((number, start), Some(direction));
        }

        let blocks = Vec::from_iter(chains.iter().flatten().map(|chain| {
            let (first, last) = chain.life;
            Block {
                first,
                last,
                bytes: chain.span.len(),
                align: chain.align,
            }
        }));
        let (starts, bytes) = pack(&blocks);
        let mut starts = starts.into_iter();
        let origins = Vec::from_iter(chains.iter().map(|chain| {
            let lowest = chain.as_ref()?.span.start;
            Some(starts.next()? as isize - lowest)
        }));
        let offsets = places
            .iter()
            .map(|&(chain, start)| Some((origins[chain]? + start) as usize));
        Work {
            offsets: offsets.collect(),
            directions,
            bytes: bytes.next_multiple_of(ALIGN),
        }
    }
}
