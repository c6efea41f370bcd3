//! The option `--calibrate` of `compile` and `emulate`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use demitasse::compile::{Passes, Program};
use demitasse::import::Model;
use demitasse::prelude::*;

use crate::firmware;

#[derive(clap::Args)]
pub struct Calibration {
    /// First makes the float layers int8, by the ranges that these samples give. They lie along the
    /// array's first axis. Give it once for each input
    #[arg(long, value_name = "SAMPLES.npy")]
    calibrate: Vec<PathBuf>,
}

type Sample = Vec<Tensor<'static>>;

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
        let run = |_: &mut (), inputs: &[Tensor<'static>]| {
            model
                .run(&Vec::from_iter(inputs))
                .map_err(|it| it.into_core())
        };
        let mut program = Program::record(
            demitasse::context(),
            model,
            &mut (),
            &Vec::from_iter(inputs),
            run,
        )?;
        if !self.is_asked_for() {
            program.optimize(Passes::for_firmware())?;
            return Ok(program);
        }
        let samples = self.samples(model, inputs)?;
        let layers = program.quantize(model, &samples)?;
        ensure!(
            layers > 0,
            "the model has no layer with f32 weights to calibrate: if it is int8 already, leave out --calibrate"
        );
        program.optimize(Passes::for_firmware())?;
        writeln!(out, "int8 layers: {layers}")?;
        report(model, &mut program, &samples, out).map(|()| program)
    }

    fn samples(&self, model: &Model<'_>, like: &[Tensor<'static>]) -> Result<Vec<Sample>> {
        let (wanted, given) = (like.len(), self.calibrate.len());
        ensure!(
            wanted == given,
            "the model has {wanted} inputs, but --calibrate was given {given} times"
        );
        let arrays = firmware::read_inputs(model, &self.calibrate)?;
        let count = arrays[0].dims().first().copied().unwrap_or(0);
        for ((array, input), path) in arrays.iter().zip(like).zip(&self.calibrate) {
            let (dims, dtype) = (input.dims(), input.dtype());
            let unbatched = dims.strip_prefix(&[1]).unwrap_or(dims);
            let fits = |each: &[usize]| array.dims().split_first() == Some((&count, each));
            if array.dtype() != dtype || !(fits(dims) || fits(unbatched)) {
                let (path, wanted) = (path.display(), [&[count], unbatched].concat());
                let is_one_batch = array.dtype() == dtype && array.dims().get(1..) == dims.get(1..);
                let cure = match dims {
                    [batch @ (2..), ..] if is_one_batch => {
                        format!(
                            ": each is a whole input, here a batch of {batch}. Give an INPUT.npy with a batch of 1"
                        )
                    }
                    _ => String::new(),
                };
                bail!(
                    "{path}: the samples must be {dtype} {wanted:?}, but are {} {:?}{cure}",
                    array.dtype(),
                    array.dims()
                );
            }
        }
        let sample = |number| {
            let each = arrays.iter().zip(like);
            each.map(|(array, input)| array.narrow(0, number, 1)?.reshape(input.dims()))
                .collect()
        };
        Ok((0..count).map(sample).collect::<demitasse::Result<_>>()?)
    }
}

/// Says how far each output of the program is from the model's, over the samples.
fn report(
    model: &Model<'static>,
    program: &mut Program<'static>,
    samples: &[Sample],
    out: &mut dyn Write,
) -> Result<()> {
    let numbers = |outputs: &[Tensor<'_>]| -> Result<Vec<Vec<f64>>> {
        outputs
            .iter()
            .map(|it| Ok(it.cast(DType::F64)?.to_vec()?))
            .collect()
    };
    model.reset()?;
    let before = samples
        .iter()
        .map(|it| numbers(&model.run(&Vec::from_iter(it))?))
        .collect::<Result<Vec<_>>>()?;
    model.reset()?;
    let after = samples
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
        for (before, after) in before
            .iter()
            .zip(&after)
            .map(|(a, b)| (&a[place], &b[place]))
        {
            agreed += usize::from(greatest(before) == greatest(after));
            for (a, b) in before.iter().zip(after) {
                (most, error, power) = (
                    most.max((a - b).abs()),
                    error + (a - b).powi(2),
                    power + a * a,
                );
            }
        }
        let (share, count) = (100.0 * (error / power).sqrt(), samples.len());
        writeln!(
            out,
            "output {place} moved by {share:.2}% of its root mean square, and by {most:.3e} at most; its greatest element is the same in {agreed} of {count} samples"
        )?;
    }
    Ok(())
}
