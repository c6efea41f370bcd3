//! `demitasse bench`.

use std::io::Write;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::Result;
use demitasse::Tensor;
use demitasse::import::Model;

use crate::job::Job;
use crate::table::{self, Column::*};
use crate::text;

/// Unless it is given a number of runs, it goes on until it has had both of these.
const ENOUGH_TIME: Duration = Duration::from_secs(1);
const ENOUGH_RUNS: usize = 5;

/// Times the runs of a model, after one to warm up
#[derive(clap::Args)]
pub struct Bench {
    #[command(flatten)]
    job: Job,
    /// How many runs to time [default: a second's worth, and at least 5]
    #[arg(long, value_name = "N")]
    runs: Option<NonZeroUsize>,
    /// Also print the time of each layer, from eager runs
    #[arg(long)]
    layers: bool,
}

impl Bench {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let (model, inputs) = self.job.load()?;
        let inputs = Vec::from_iter(&inputs);
        let mut run = self.job.runner(&model, &inputs)?;
        run()?;
        let mut times = self.repeat(|| run().map(drop))?;
        if self.layers {
            self.print_layers(out, &model, &inputs)?;
        }
        writeln!(out, "runs: {}", times.len())?;
        writeln!(out, "median ms: {:.4}", median_ms(&mut times))?;
        Ok(())
    }

    /// The time of each call.
    fn repeat(&self, mut run: impl FnMut() -> Result<()>) -> Result<Vec<Duration>> {
        let (first_start, mut times) = (Instant::now(), Vec::new());
        let is_enough = |runs| match self.runs {
            Some(wanted) => runs == wanted.get(),
            None => runs >= ENOUGH_RUNS && first_start.elapsed() >= ENOUGH_TIME,
        };
        while !is_enough(times.len()) {
            let start = Instant::now();
            run()?;
            times.push(start.elapsed());
        }
        Ok(times)
    }

    /// From runs of their own, so that reading the clock adds nothing to the whole model's time.
    fn print_layers<'c>(
        &self,
        out: &mut dyn Write,
        model: &Model<'c>,
        inputs: &[&Tensor<'c>],
    ) -> Result<()> {
        let layers = model.describe_for(inputs)?.layers;
        let mut times = vec![Vec::new(); layers.len()];
        self.repeat(|| {
            let mut start = Instant::now();
            model.run_with(inputs, |layer| {
                times[layer].push(start.elapsed());
                start = Instant::now();
            })?;
            Ok(())
        })?;

        let medians: Vec<_> = times.iter_mut().map(|times| median_ms(times)).collect();
        let total = medians.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        let rows = layers.into_iter().zip(medians).map(|(layer, ms)| {
            let (share, work) = (100.0 * ms / total, text::count(layer.multiply_adds));
            [
                layer.operator,
                format!("{ms:.4}"),
                format!("{share:.1}%"),
                work,
                layer.name,
            ]
        });
        let columns = [
            Left("operator"),
            Right("ms"),
            Right("share"),
            Right("multiply-adds"),
            Left("name"),
        ];
        table::print(out, columns, rows)?;
        Ok(writeln!(out)?)
    }
}

/// It is 0 for a layer that never ran.
fn median_ms(times: &mut [Duration]) -> f64 {
    times.sort_unstable();
    times
        .get(times.len() / 2)
        .map_or(0.0, |time| time.as_secs_f64() * 1e3)
}
