//! Times the planning of a recurrence's training step, the loading of its plan, and a restart.
//!
//! `cargo run --release --bin planner`

use std::hint::black_box;
use std::time::Instant;

use demitasse_alloc::{DryRun, Plan, Planned, Planner};
use demitasse_core::{Context, Portable, Result, Tensor};

const ROUNDS: usize = 5;

/// The set-up, which gives the step.
fn recurrence<'c>(ctx: &'c Context<'c>, len: usize) -> Result<impl Fn() -> Result> {
    let weight = ctx.eye(32)?.require_grad()?;
    let inputs: Vec<Tensor> = (0..len).map(|_| ctx.ones([8, 32])).collect::<Result<_>>()?;
    Ok(move || {
        let mut state = ctx.zeros([8, 32])?;
        for input in &inputs {
            state = state.matmul(&weight)?.add(input)?.tanh()?;
        }
        state.sum_all()?.backward()
    })
}

fn plan(len: usize) -> Result<Vec<u8>> {
    let (mut tables, mut work) = (Vec::<u8>::with_capacity(len << 13), vec![0; len << 14]);
    let dry = DryRun::new();
    let planner = Planner::new(&mut work, &dry);
    let ctx = Context::new(tables.spare_capacity_mut(), &dry, &planner)?;
    Ok(planner
        .plan(&ctx, recurrence(&ctx, len)?)?
        .as_bytes()
        .to_vec())
}

/// The best of some rounds: other work only ever adds time.
fn milliseconds<T>(f: impl Fn() -> Result<T>) -> Result<f64> {
    (0..ROUNDS).try_fold(f64::INFINITY, |least, _| {
        let start = Instant::now();
        black_box(f()?);
        Ok(least.min(start.elapsed().as_secs_f64() * 1e3))
    })
}

fn main() -> Result {
    println!(
        "| recurrence steps | `plan`, ms | `Plan::new`, ms | `restart`, ms |\n|--:|--:|--:|--:|"
    );
    for len in [100, 1000, 10_000] {
        let stored = plan(len)?;
        let loaded = Plan::new(&stored)?;
        let mut tables = Box::new_uninit_slice(loaded.table_bytes());
        let mut bytes = vec![0; loaded.arena_bytes()];
        let planned = Planned::new(loaded, &mut bytes)?;
        let ctx = Context::new(&mut tables, &Portable, &planned)?;
        let step = recurrence(&ctx, len)?;
        step().and_then(|()| step())?;
        println!(
            "| {len} | {:.1} | {:.2} | {:.3} |",
            milliseconds(|| plan(len))?,
            milliseconds(|| Plan::new(black_box(&stored)))?,
            milliseconds(|| planned.restart())?
        );
    }
    Ok(())
}
