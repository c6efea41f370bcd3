//! Times the capture and the passes of training steps that grow tenfold, up to 100,000 tasks.
//!
//! `cargo run --release --bin capture`

use std::time::Instant;

use demitasse::compile::{Passes, Program};
use demitasse::nn::optim::{Optimizer, Sgd};
use demitasse::{Result, Tensor};

const ROUNDS: usize = 3;
const WIDTH: usize = 8;

/// The ways in which a step gets long. Each strains another of the passes' indexes.
#[derive(Clone, Copy, Debug)]
enum Shape {
    /// One weight with very many uses.
    Recurrence,
    /// Very many weights.
    Layers,
    /// One buffer, which is written a row at a time.
    Sweep,
}

impl Shape {
    fn weights(self, len: usize) -> usize {
        match self {
            Self::Layers => len,
            Self::Recurrence | Self::Sweep => 1,
        }
    }

    fn forward<'c>(self, x: &Tensor<'c>, weights: &[Tensor<'c>], len: usize) -> Result<Tensor<'c>> {
        let layer = |x: &Tensor<'c>, at: usize| x.matmul(&weights[at % weights.len()])?.tanh();
        match self {
            Self::Recurrence | Self::Layers => (0..len).try_fold(x.clone(), |y, at| layer(&y, at)),
            Self::Sweep => {
                let states = x.context().zeros([len + 1, WIDTH])?;
                states.narrow(0, 0, 1)?.assign(x)?;
                for at in 0..len {
                    let next = layer(&states.narrow(0, at, 1)?, at)?;
                    states.narrow(0, at + 1, 1)?.assign(&next)?;
                }
                Ok(states)
            }
        }
    }
}

/// The tasks of a step, and the seconds that its capture and its passes take.
fn measure(shape: Shape, len: usize) -> Result<(usize, [f64; 2])> {
    let ctx = demitasse::context();
    let weights = (0..shape.weights(len)).map(|_| ctx.eye(WIDTH)?.require_grad());
    let (weights, x) = (weights.collect::<Result<Vec<_>>>()?, ctx.ones([1, WIDTH])?);
    let weights = weights.as_slice();

    let start = Instant::now();
    let mut program = Program::record(ctx, weights, &mut Sgd::new(0.1), &[&x], |sgd, batch| {
        weights.iter().for_each(Tensor::clear_grad);
        let loss = shape.forward(&batch[0], weights, len)?.sum_all()?;
        loss.backward()?;
        sgd.step(weights)?;
        Ok([loss])
    })?;
    let (captured, tasks) = (start.elapsed(), program.task_count());
    program.optimize(Passes::default())?;
    // The work memory is laid out when it is first asked for.
    program.work_bytes();
    let times = [captured, start.elapsed() - captured];
    Ok((tasks, times.map(|it| it.as_secs_f64())))
}

fn main() -> Result {
    println!("| step | tasks | capture, µs a task | passes and layout, µs a task |");
    println!("|---|--:|--:|--:|");
    for shape in [Shape::Recurrence, Shape::Layers, Shape::Sweep] {
        for len in [200, 2000, 20_000] {
            // The best of some rounds: other work only ever adds time.
            let (mut tasks, mut least) = (0, [f64::INFINITY; 2]);
            for _ in 0..ROUNDS {
                let times;
                (tasks, times) = measure(shape, len)?;
                least = [0, 1].map(|part| least[part].min(times[part]));
            }
            let [capture, passes] = least.map(|seconds| seconds * 1e6 / tasks as f64);
            println!("| {shape:?} | {tasks} | {capture:.1} | {passes:.1} |");
        }
    }
    Ok(())
}
