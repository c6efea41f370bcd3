//! The searches against plain ones, and how their work grows.

use core::cell::Cell;
use std::vec;
use std::vec::Vec;

use bytemuck::Zeroable;
use demitasse_core::device::{Outcome, Task};
use demitasse_core::{Context, Device, Result, Rng, Storage, Tensor};

use super::check::check;
use super::first_fit::{Item, Node, place_in_order};
use super::index::Index;
use super::{DryRun, Plan, Planned, Planner};

std::thread_local!(pub(super) static WORK: Cell<usize> = const { Cell::new(0) });

fn work_of<T>(f: impl FnOnce() -> T) -> (T, usize) {
    let before = WORK.get();
    (f(), WORK.get() - before)
}

#[test]
fn the_tree_places_each_block_at_the_lowest_offset_where_it_fits() {
    let mut rng = Rng::new(1);
    for round in 0..300 {
        let mut below = |bound: u32| rng.below(bound as usize) as u32;
        let cycle = below(120)..120;
        let period = cycle.end - cycle.start;
        let mut items = Vec::from_iter((0..cycle.end).step_by(2).map(|born| {
            let longest = [
                6,
                if born < cycle.start {
                    cycle.end - born
                } else {
                    period
                },
            ];
            let longest = longest[below(2) as usize].min(longest[1]);
            Item {
                born,
                dies: born + 1 + below(longest),
                size: 1 + below(3) * below(9),
                align: 1 << below(round % 4 + 1),
                ..Item::zeroed()
            }
        }));
        match round % 3 {
            0 => rng.shuffle(&mut items),
            1 => items.sort_by_key(|item| !item.size),
            _ => {}
        }
        let mut nodes = vec![Node::zeroed(); items.len()];
        place_in_order(&mut items, &mut nodes, &cycle);

        let lingers_into = |a: &Item, b: &Item| b.born >= cycle.start && b.born + period < a.dies;
        for (place, item) in items.iter().enumerate() {
            let in_the_way = Vec::from_iter(items[..place].iter().filter(|other| {
                (item.born < other.dies && other.born < item.dies)
                    || lingers_into(item, other)
                    || lingers_into(other, item)
            }));
            let fits = |&offset: &u32| {
                let is_apart =
                    |other: &&Item| other.end() <= offset || offset + item.size <= other.offset;
                in_the_way.iter().all(is_apart)
            };
            let lowest = (0..).step_by(item.align as usize).find(fits);
            assert_eq!(Some(item.offset), lowest, "item {place} of round {round}");
        }
    }
}

/// Skips every kernel.
struct Idle;

// SAFETY: it leaves outputs unwritten, but the recurrences read no value.
unsafe impl Device for Idle {
    fn run(&self, _: &Task<'_>) -> Result<Outcome> {
        Ok(Outcome::Done)
    }
}

/// A model with an input of its own for each time, which keeps its outputs until its next step.
struct Recurrence<'c> {
    weights: [Tensor<'c>; 2],
    inputs: Vec<Tensor<'c>>,
    outputs: Vec<Tensor<'c>>,
}

impl<'c> Recurrence<'c> {
    fn new(ctx: &'c Context<'c>, len: usize) -> Result<Self> {
        Ok(Self {
            weights: [
                ctx.ones([8, 8])?.require_grad()?,
                ctx.ones([8, 3])?.require_grad()?,
            ],
            inputs: (0..len).map(|_| ctx.ones([2, 8])).collect::<Result<_>>()?,
            outputs: Vec::new(),
        })
    }

    fn forward(&mut self) -> Result<Tensor<'c>> {
        let [recurrent, head] = &self.weights;
        let mut state = self.inputs[0].clone();
        self.outputs.clear();
        for input in &self.inputs {
            state = state.matmul(recurrent)?.add(input)?.tanh()?;
            self.outputs.push(state.matmul(head)?);
        }
        Tensor::stack(&self.outputs, 0)?.sum_all()
    }

    fn step(&mut self) -> Result {
        self.forward()?.backward()
    }
}

/// The work of planning, of loading, of dropping half a step's blocks out of order, and of restarting.
fn work_for(len: usize) -> Result<[usize; 4]> {
    let (mut tables, mut work) = (Vec::<u8>::with_capacity(len << 13), vec![0; len << 14]);
    let dry = DryRun::new();
    let planner = Planner::new(&mut work, &dry);
    let ctx = Context::new(tables.spare_capacity_mut(), &dry, &planner)?;
    let mut model = Recurrence::new(&ctx, len)?;
    let (plan, planning) = work_of(|| planner.plan(&ctx, || model.step()));
    let plan: Plan<'_> = plan?;

    let mut index = Index::of(&plan);
    check(&plan, &mut index)?;

    let (mut tables, mut bytes) = (
        Vec::<u8>::with_capacity(len << 13),
        vec![0; plan.arena_bytes()],
    );
    let planned = Planned::new(plan, &mut bytes)?;
    let ctx = Context::new(tables.spare_capacity_mut(), &Idle, &planned as &dyn Storage)?;
    let mut model = Recurrence::new(&ctx, len)?;
    model.step()?;
    model.step()?;
    let (restarted, restarting) = work_of(|| planned.restart());
    restarted?;
    let loss = model.forward()?;
    assert!(planned.restart().is_err());
    let ((), dropping) = work_of(|| drop((loss, core::mem::take(&mut model.outputs))));
    planned.restart()?;
    Ok([planning, index.reads, dropping, restarting])
}

#[test]
fn ten_times_the_recurrence_is_about_ten_times_the_work() -> Result {
    let works = [work_for(100)?, work_for(1000)?, work_for(10_000)?];
    // `n log n` gives 13 here, give or take the tree's luck, and `n²` gives 100.
    for [short, long] in works.array_windows() {
        let is_gentle = short
            .iter()
            .zip(long)
            .all(|(&short, &long)| long <= 20 * short);
        assert!(is_gentle && !short.contains(&0), "{works:?}");
    }
    Ok(())
}
