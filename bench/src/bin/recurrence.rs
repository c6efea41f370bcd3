//! Times loops that keep all their steps in one buffer, at two lengths.

use std::time::Instant;

use demitasse::autograd::grad;
use demitasse::prelude::*;

const BATCH: usize = 8;
const UNITS: usize = 32;
const TABLE_COLUMNS: usize = 100;
const ROUNDS: usize = 15;

/// Fills a buffer in so many steps with tracked weights, and gives it.
type Loop = fn(usize, &Tensor<'static>) -> Result<Tensor<'static>>;

fn sweep(steps: usize, w: &Tensor<'static>, time_axis: usize) -> Result<Tensor<'static>> {
    let mut dims = vec![BATCH, UNITS];
    dims.insert(time_axis, steps + 1);
    let states = w.context().full(dims, 0.5)?;
    let state = |t| states.select(time_axis as isize, t);
    for t in 0..steps {
        state(t + 1)?.assign(&state(t)?.matmul(w)?.tanh()?)?;
    }
    Ok(states)
}

/// Writes `c` and then `h`, the two halves of each state.
fn two_halves(steps: usize, w: &Tensor<'static>) -> Result<Tensor<'static>> {
    let states = w.context().full([BATCH, steps + 1, 2 * UNITS], 0.5)?;
    let state = |t| states.select(1, t)?.chunk::<2>(-1);
    for t in 0..steps {
        let ([c, h], [next_c, next_h]) = (state(t)?, state(t + 1)?);
        next_c.assign(&c.add(&h.matmul(w)?)?.tanh()?)?;
        next_h.assign(&next_c.matmul(w)?.tanh()?)?;
    }
    Ok(states)
}

/// Computes each cell from the one above it and the one to its left, column by column.
fn cell_by_cell(cells: usize, w: &Tensor<'static>) -> Result<Tensor<'static>> {
    let rows = cells / TABLE_COLUMNS;
    let table = w.context().full([rows + 1, TABLE_COLUMNS + 1], 0.5)?;
    let weight = w.select(0, 0)?.select(0, 0)?.mul(0.5)?;
    let cell = |i, j| table.select(0, i)?.select(0, j);
    for j in 1..=TABLE_COLUMNS {
        for i in 1..=rows {
            let (above, left) = (cell(i - 1, j)?, cell(i, j - 1)?);
            cell(i, j)?.assign(&above.mul(&weight)?.add(&left.mul(&weight)?)?)?;
        }
    }
    Ok(table)
}

const LOOPS: [(&str, Loop); 6] = [
    ("time on the first axis", |steps, w| sweep(steps, w, 0)),
    ("time on the second axis", |steps, w| sweep(steps, w, 1)),
    ("time on the last axis", |steps, w| sweep(steps, w, 2)),
    ("two halves of a state", two_halves),
    ("a table, cell by cell", cell_by_cell),
    ("a second derivative", |steps, w| {
        grad(&sweep(steps, w, 0)?.sum_all()?, [w]).map(|[slope]| slope)
    }),
];

/// Seconds for the forward and the backward pass.
fn time(forward: Loop, steps: usize) -> Result<f64> {
    let w = demitasse::context().eye(UNITS)?.require_grad()?;
    let start = Instant::now();
    forward(steps, &w)?.sum_all()?.backward()?;
    let seconds = start.elapsed().as_secs_f64();
    assert!(w.grad()?.get::<f32>([0, 0])?.abs() > 0.0);
    Ok(seconds)
}

fn main() -> Result {
    println!("loop\t1,000 steps\t10,000 steps\tratio");
    for (name, forward) in LOOPS {
        // Alternating the two lengths, and taking the best of each, evens out a noisy machine.
        let (mut short, mut long) = (f64::INFINITY, f64::INFINITY);
        for _ in 0..ROUNDS {
            short = short.min(time(forward, 1_000)?);
            long = long.min(time(forward, 10_000)?);
        }
        println!(
            "{name}\t{:.2} ms\t{:.2} ms\t{:.1}",
            short * 1e3,
            long * 1e3,
            long / short
        );
    }
    Ok(())
}
