//! Times saving and loading 100 and 1,000 small tensors, and a load that fails over their names.

use std::time::Instant;

use demitasse::formats::safetensors::{self, Safetensors};
use demitasse::formats::{Named, Result};
use demitasse::prelude::*;

const ROUNDS: usize = 15;
const TASKS: [&str; 5] = [
    "write",
    "load_strict",
    "attach",
    "one extra name",
    "every name wrong",
];

fn written<'c>(module: &impl Module<'c>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    safetensors::write(&mut bytes, module)?;
    Ok(bytes)
}

/// Seconds for each of the tasks. Those that read include opening the file.
fn run(len: usize) -> Result<[f64; TASKS.len()]> {
    demitasse::scope(|ctx| {
        let tensors = (0..len).map(|_| ctx.ones([16]));
        let mut model = tensors.collect::<demitasse::Result<Vec<_>>>()?;
        let one_more = written(&Named([("", &model[..]), ("extra", &model[..1])]))?;
        let prefixed = written(&Named([("module", &model[..])]))?;

        let mut start = Instant::now();
        let mut lap = || {
            std::mem::replace(&mut start, Instant::now())
                .elapsed()
                .as_secs_f64()
        };
        let file = written(&&model[..])?.leak();
        let write = lap();
        Safetensors::new(file)?.load_strict(&model[..])?;
        let load = lap();
        assert!(
            Safetensors::new(&one_more)?
                .load_strict(&model[..])
                .is_err()
        );
        let extra = lap();
        assert!(
            Safetensors::new(&prefixed)?
                .load_strict(&model[..])
                .is_err()
        );
        let wrong = lap();
        Safetensors::new(file)?.attach(&mut model[..])?;
        Ok([write, load, lap(), extra, wrong])
    })
}

fn main() -> Result {
    // Alternating the two sizes, and taking the best of each, evens out a noisy machine.
    let mut best = [[f64::INFINITY; TASKS.len()]; 2];
    for _ in 0..ROUNDS {
        for (best, len) in best.iter_mut().zip([100, 1_000]) {
            for (best, seconds) in best.iter_mut().zip(run(len)?) {
                *best = best.min(seconds);
            }
        }
    }
    println!("task\t100 tensors\t1,000 tensors\tratio");
    for (task, (few, many)) in TASKS.iter().zip(best[0].iter().zip(best[1])) {
        println!(
            "{task}\t{:.3} ms\t{:.3} ms\t{:.1}",
            few * 1e3,
            many * 1e3,
            many / few
        );
    }
    Ok(())
}
