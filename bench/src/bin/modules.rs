//! Times the work on a whole model, with 100 and with 1,000 small tensors.

use std::time::Instant;

use demitasse::formats::Result;
use demitasse::formats::safetensors::{self, Safetensors};
use demitasse::nn::optim::{Adam, clip_grad_norm};
use demitasse::prelude::*;

const ROUNDS: usize = 15;
const JOBS: [&str; 5] = [
    "Adam step",
    "clip_grad_norm",
    "save state",
    "load state",
    "to(F64)",
];

fn seconds(job: impl FnOnce() -> Result) -> Result<f64> {
    let start = Instant::now();
    job().map(|()| start.elapsed().as_secs_f64())
}

/// Seconds for each of the jobs.
fn run(count: usize) -> Result<[f64; JOBS.len()]> {
    let mut tensors = Vec::new();
    for _ in 0..count {
        let tensor = demitasse::context().ones([4, 4])?.require_grad()?;
        tensor.set_grad(&tensor)?;
        tensors.push(tensor);
    }
    let mut model = &mut tensors[..];
    let (mut adam, mut file) = (Adam::new(&model, 0.1)?, Vec::new());
    adam.step(&model)?;
    Ok([
        seconds(|| Ok(adam.step(&model)?))?,
        seconds(|| Ok(clip_grad_norm(&model, 1.0).map(drop)?))?,
        seconds(|| safetensors::write(&mut file, &adam.state(&model)?).map(drop))?,
        seconds(|| Safetensors::new(&file)?.load_strict(&adam.state(&model)?))?,
        seconds(|| Ok(Module::to(&mut model, DType::F64)?))?,
    ])
}

fn main() -> Result {
    // Alternating the two sizes, and taking the best of each, evens out a noisy machine.
    let mut best = [[f64::INFINITY; JOBS.len()]; 2];
    for _ in 0..ROUNDS {
        for (best, count) in best.iter_mut().zip([100, 1_000]) {
            for (best, seconds) in best.iter_mut().zip(run(count)?) {
                *best = seconds.min(*best);
            }
        }
    }
    println!("job\t100 tensors\t1,000 tensors\tratio");
    for (job, (few, many)) in JOBS.iter().zip(best[0].into_iter().zip(best[1])) {
        println!(
            "{job}\t{:.3} ms\t{:.3} ms\t{:.1}",
            few * 1e3,
            many * 1e3,
            many / few
        );
    }
    Ok(())
}
