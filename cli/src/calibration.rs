//! The option `--calibrate` of `run`, `compile` and `emulate`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use demitasse::compile::{Passes, Program};
use demitasse::import::Model;
use demitasse::prelude::*;

use crate::{firmware, job};

#[derive(clap::Args)]
pub struct Calibration {
    /// First makes the float layers int8, by the ranges that these samples give. They lie along the
    /// array's first axis. Give it once for each input
    #[arg(long, value_name = "SAMPLES.npy")]
    calibrate: Vec<PathBuf>,
}

struct Samples {
    /// The model's inputs for each run.
    runs: Vec<Vec<Tensor<'static>>>,
    per_run: usize,
    /// Without those that only fill up the last run.
    count: usize,
}

impl Calibration {
    pub fn is_asked_for(&self) -> bool {
        !self.calibrate.is_empty()
    }

    /// The model as a program for firmware, on inputs like these.
    pub fn program(
        &self,
        model: &Model<'static>,
        inputs: &[Tensor<'static>],
        out: &mut dyn Write,
    ) -> Result<Program<'static>> {
        let mut program = Program::record(
            demitasse::context(),
            model,
            &mut (),
            &Vec::from_iter(inputs),
            job::step(model),
        )?;
        if !self.is_asked_for() {
            program.optimize(Passes::for_firmware())?;
            return Ok(program);
        }
        let samples = self.samples(model, inputs)?;
        let layers = program.quantize(model, &samples.runs)?;
        ensure!(
            layers > 0,
            "the model has no layer with f32 weights to calibrate: if it is int8 already, leave out --calibrate"
        );
        program.optimize(Passes::for_firmware())?;
        writeln!(out, "int8 layers: {layers}")?;
        report(model, &mut program, &samples, out).map(|()| program)
    }

    fn samples(&self, model: &Model<'_>, like: &[Tensor<'static>]) -> Result<Samples> {
        let (wanted, given) = (like.len(), self.calibrate.len());
        ensure!(
            wanted == given,
            "the model has {wanted} inputs, but --calibrate was given {given} times"
        );
        let arrays = firmware::read_inputs(model, &self.calibrate)?;
        let count = arrays[0].dims().first().copied().unwrap_or(0);
        // An array with an axis more than its input holds whole inputs, and any other the rows of a batch.
        let per_run = match (
            arrays[0].dims().len() > like[0].dims().len(),
            like[0].dims(),
        ) {
            (false, &[batch, ..]) => batch,
            _ => 1,
        };
        for ((array, input), path) in arrays.iter().zip(like).zip(&self.calibrate) {
            let (dims, dtype) = (input.dims(), input.dtype());
            let row = dims.strip_prefix(&[per_run]);
            let each = row.into_iter().chain((per_run == 1).then_some(dims));
            let fits = |each: &[usize]| array.dims().split_first() == Some((&count, each));
            if array.dtype() != dtype || !each.clone().any(fits) {
                let Some(each) = each.into_iter().next() else {
                    bail!(
                        "the inputs do not all have a batch of {per_run}: stack whole inputs for --calibrate"
                    );
                };
                bail!(
                    "{}: the samples must be {dtype} {:?}, but are {} {:?}",
                    path.display(),
                    [&[count], each].concat(),
                    array.dtype(),
                    array.dims()
                );
            }
        }
        // The first samples fill up the last batch, which changes no range.
        let run = |first: usize| {
            let places = Vec::from_iter((first..first + per_run).map(|it| (it % count) as i64));
            let places = demitasse::context().from_slice(&places, [per_run])?;
            let each = arrays.iter().zip(like);
            each.map(|(array, input)| array.index_select(0, &places)?.reshape(input.dims()))
                .collect()
        };
        let runs = (0..count).step_by(per_run).map(run);
        let runs = runs.collect::<demitasse::Result<_>>()?;
        Ok(Samples {
            runs,
            per_run,
            count,
        })
    }
}

/// Says how far each output of the program is from the model's, over the samples.
fn report(
    model: &Model<'static>,
    program: &mut Program<'static>,
    samples: &Samples,
    out: &mut dyn Write,
) -> Result<()> {
    // Each output's numbers, as a row for each sample if it has the batch's axis.
    let rows = |output: &Tensor<'_>| -> Result<Vec<Vec<f64>>> {
        let rows = output.dims().first().filter(|&&it| it == samples.per_run);
        let numbers: Vec<f64> = output.cast(DType::F64)?.to_vec()?;
        let rows = numbers.chunks(numbers.len() / rows.unwrap_or(&1));
        Ok(rows.map(Vec::from).collect())
    };
    let numbers = |outputs: &[Tensor<'_>]| outputs.iter().map(rows).collect::<Result<Vec<_>>>();
    model.reset()?;
    let before = samples
        .runs
        .iter()
        .map(|it| numbers(&model.run(&Vec::from_iter(it))?))
        .collect::<Result<Vec<_>>>()?;
    model.reset()?;
    let after = samples
        .runs
        .iter()
        .map(|it| numbers(program.replay(model, &mut (), &Vec::from_iter(it))?))
        .collect::<Result<Vec<_>>>()?;
    model.reset()?;

    let greatest = |values: &[f64]| {
        (0..values.len())
            .rev()
            .max_by(|&a, &b| values[a].total_cmp(&values[b]))
    };
    for place in 0..before[0].len() {
        let (mut most, mut error, mut power, mut agreed) = (0.0_f64, 0.0, f64::MIN_POSITIVE, 0);
        let runs = before.iter().zip(&after);
        let pairs = runs.flat_map(|(a, b)| a[place].iter().zip(&b[place]));
        let pairs = Vec::from_iter(pairs.take(samples.count));
        for &(before, after) in &pairs {
            agreed += usize::from(greatest(before) == greatest(after));
            for (a, b) in before.iter().zip(after) {
                (most, error, power) = (
                    most.max((a - b).abs()),
                    error + (a - b).powi(2),
                    power + a * a,
                );
            }
        }
        let (share, count) = (100.0 * (error / power).sqrt(), pairs.len());
        writeln!(
            out,
            "output {place} moved by {share:.2}% of its root mean square, and by {most:.3e} at most; its greatest element is the same in {agreed} of {count} samples"
        )?;
    }
    Ok(())
}
