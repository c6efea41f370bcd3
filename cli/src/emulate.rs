//! `demitasse emulate`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use demitasse::compile::emit::{Options, Target};
use demitasse::learning::describe;

use crate::calibration::Calibration;
use crate::{firmware, run};

/// Compiles a model, runs it once in QEMU, and writes its outputs and what it took
#[derive(clap::Args)]
pub struct Emulate {
    /// A .tflite or ONNX file
    model: PathBuf,
    /// One array for each of the model's inputs, in its order. Floats for an int8 input are quantised
    #[arg(value_name = "INPUT.npy")]
    inputs: Vec<PathBuf>,
    /// The folder for output_0.npy and so on, which is made if need be
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// portable, cortex-m0, cortex-m4f, cortex-m7, cortex-m33, cortex-m55 or riscv32
    #[arg(long, value_name = "T", default_value_t = Target::CortexM4F)]
    target: Target,
    /// Builds the image in this folder and keeps it, so that the next build is quicker [default: a
    /// temporary one]
    #[arg(long, value_name = "DIR")]
    build_dir: Option<PathBuf>,
    #[command(flatten)]
    calibration: Calibration,
}

impl Emulate {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let model = firmware::open(&self.model)?;
        let inputs = firmware::read_inputs(&model, &self.inputs)?;
        firmware::check(&model, &inputs)?;
        let mut options = Options::new("model");
        describe(&mut options, &model, &inputs);
        options.target = self.target;
        let emitted = self
            .calibration
            .program(&model, &inputs, out)?
            .emit(&options)?;

        let temporary;
        let folder = match &self.build_dir {
            Some(folder) => folder,
            None => {
                temporary = tempfile::TempDir::with_prefix("demitasse-")?;
                temporary.path()
            }
        };
        let emulation = emitted.emulate(demitasse::context(), &Vec::from_iter(&inputs), folder)?;
        run::save(&model, &emulation.outputs, &self.out, out)?;
        writeln!(out, "instructions: {}", emulation.instructions)?;
        writeln!(out, "ram bytes: {}", emulation.ram_bytes)?;
        Ok(writeln!(out, "flash bytes: {}", emulation.flash_bytes)?)
    }
}
