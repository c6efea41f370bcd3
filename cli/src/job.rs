//! A model with its inputs: the arguments that `run` and `bench` share.

use std::io::{Write, stderr};
use std::path::PathBuf;

use anyhow::Result;
use demitasse::compile::Program;
use demitasse::import::Model;
use demitasse::{Cpu, ErrorKind, Hosted, Tensor};

use crate::inputs;
use crate::text::printable;

#[derive(clap::Args)]
pub struct Job {
    /// A .tflite or ONNX file
    pub model: PathBuf,
    /// One array for each of the model's inputs, in its order. Floats for an int8 input are quantised
    #[arg(value_name = "INPUT.npy")]
    pub inputs: Vec<PathBuf>,
    /// How many threads compute [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Run each operation as the model calls it, and capture no program
    #[arg(long)]
    eager: bool,
}

impl Job {
    pub fn load(&self) -> Result<(Model<'static>, Vec<Tensor<'static>>)> {
        let cpu = self.threads.map(Cpu::with_threads).transpose()?;
        let ctx = Hosted::new().cpu(cpu.unwrap_or_default()).install()?;
        let model = Model::open(ctx, &self.model)?;
        let inputs = inputs::read(&model, &self.inputs)?;
        Ok((model, inputs))
    }

    /// What runs the model on these inputs. One whose shapes depend on their values cannot be captured.
    pub fn runner<'a>(
        &self,
        model: &'a Model<'static>,
        inputs: &'a [&'a Tensor<'static>],
    ) -> Result<impl FnMut() -> Result<Vec<Tensor<'static>>> + 'a> {
        let capture =
            || Program::capture(demitasse::context(), model, &mut (), inputs, step(model));
        let (mut program, mut note) = match (!self.eager).then(capture).transpose() {
            Err(refusal) if refusal.kind() == ErrorKind::Unsupported => (None, Some(refusal)),
            outcome => (outcome?, None),
        };
        Ok(move || {
            if let Some(program) = &mut program {
                return Ok(program.replay(model, &mut (), inputs)?.to_vec());
            }
            // If the model cannot run at all, that is the one thing to say.
            let outputs = model.run(inputs)?;
            if let Some(why) = note.take() {
                // The outputs matter even if nobody reads the note.
                let _ = writeln!(stderr(), "running eagerly: {}", printable(&why.to_string()));
            }
            Ok(outputs)
        })
    }
}

/// One run of the model, as a step to capture.
pub fn step(
    model: &Model<'static>,
) -> impl Fn(&mut (), &[Tensor<'static>]) -> demitasse::Result<Vec<Tensor<'static>>> {
    |_, inputs| {
        let outputs = model.run(&Vec::from_iter(inputs));
        outputs.map_err(|it| it.into_core())
    }
}
