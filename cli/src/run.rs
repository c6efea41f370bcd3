//! `demitasse run`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use demitasse::Tensor;
use demitasse::formats::npy;
use demitasse::import::Model;

use crate::calibration::Calibration;
use crate::firmware;
use crate::job::Job;
use crate::text::printable;

/// Runs a model once, and writes its outputs in its own order and dtypes
#[derive(clap::Args)]
#[command(mut_arg("calibrate", |it| it.conflicts_with_all(["threads", "eager"])))]
pub struct Run {
    #[command(flatten)]
    job: Job,
    /// The folder for output_0.npy and so on, which is made if need be
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    calibration: Calibration,
}

impl Run {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        if self.calibration.is_asked_for() {
            // Just as `compile` does it, so that these are the firmware's results.
            let model = firmware::open(&self.job.model)?;
            let inputs = firmware::read_inputs(&model, &self.job.inputs)?;
            firmware::check(&model, &inputs)?;
            let mut program = self.calibration.program(&model, &inputs, out)?;
            let outputs = program.replay(&model, &mut (), &Vec::from_iter(&inputs))?;
            return save(&model, outputs, &self.out, out);
        }
        let (model, inputs) = self.job.load()?;
        let outputs = self.job.runner(&model, &Vec::from_iter(&inputs))?()?;
        save(&model, &outputs, &self.out, out)
    }
}

/// Writes a model's outputs into `folder`, and lists them.
pub fn save(
    model: &Model<'_>,
    outputs: &[Tensor<'_>],
    folder: &Path,
    out: &mut dyn Write,
) -> Result<()> {
    ensure!(
        !folder.is_file(),
        "{} is a file, but --out takes a folder",
        folder.display()
    );
    std::fs::create_dir_all(folder).map_err(|error| anyhow!("{}: {error}", folder.display()))?;
    let path = |place| folder.join(format!("output_{place}.npy"));
    for (place, tensor) in outputs.iter().enumerate() {
        npy::save(path(place), tensor)?;
    }
    // Only now, so that a closed pipe cannot cost a file.
    for (place, (tensor, port)) in outputs.iter().zip(model.outputs()).enumerate() {
        let (dtype, dims) = (tensor.dtype(), tensor.dims());
        let line = format!("{}: {dtype} {dims:?} {}", path(place).display(), port.name);
        writeln!(out, "{}", printable(&line))?;
    }
    Ok(())
}
