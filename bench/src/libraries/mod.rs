//! The libraries under test, behind one interface.

#[cfg(feature = "peers")]
pub mod burn;
#[cfg(feature = "peers")]
pub mod candle;
pub mod demitasse;
pub mod python;

use std::time::{Duration, Instant};

use crate::Result;
use crate::workload::{Problem, Work};

pub trait Library {
    fn name(&self) -> &'static str;

    /// Whether it is timed on this work.
    fn takes(&self, _: Work) -> bool {
        true
    }

    /// Moves a problem's data into the library.
    fn prepare<'a>(&'a self, problem: &Problem) -> Result<Box<dyn Trial + 'a>>;
}

/// A problem that is ready to run.
pub trait Trial {
    /// Runs once, and gives the output, or for a step the loss and then every updated parameter.
    fn results(&mut self) -> Result<Vec<Vec<f32>>>;

    /// The median nanoseconds of a run, over about `budget`.
    fn time(&mut self, budget: Duration) -> Result<f64>;
}

/// Times `run` in batches long enough for the clock, after warming it up.
pub fn time<T, E>(budget: Duration, run: impl FnMut() -> Result<T, E>) -> Result<f64, E> {
    time_queued(budget, run, || Ok(()))
}

/// As [`time`], for work that is not over until `wait` returns.
pub fn time_queued<T, E>(
    budget: Duration,
    mut run: impl FnMut() -> Result<T, E>,
    wait: impl Fn() -> Result<(), E>,
) -> Result<f64, E> {
    let mut batch = |runs: u32| {
        let start = Instant::now();
        for _ in 0..runs {
            std::hint::black_box(run()?);
        }
        wait().map(|()| start.elapsed())
    };
    let mut runs = 1;
    batch(1)?;
    while batch(runs)? < budget / 32 {
        runs *= 2;
    }
    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < 3 || start.elapsed() < budget {
        samples.push(batch(runs)?.as_secs_f64() * 1e9 / f64::from(runs));
    }
    Ok(median(&mut samples))
}

pub fn median(samples: &mut [f64]) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
