//! `demitasse compile`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use demitasse::Rng;
use demitasse::compile::emit::{Language, Options, Target};
use demitasse::learning::describe;

use crate::calibration::Calibration;
use crate::firmware;
use crate::text::printable;
use crate::training::{self, Training};

/// Writes a model as a Rust crate with no dependencies, with a C header and a CMake file
#[derive(clap::Args)]
pub struct Compile {
    /// A .tflite or ONNX file
    model: PathBuf,
    /// Arrays that fix the dims which the model leaves open, and that a self-test or a project uses [default: 1 for
    /// each open dim, and random numbers]
    #[arg(value_name = "INPUT.npy")]
    inputs: Vec<PathBuf>,
    /// The folder for the crate, which is made if need be
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// portable, cortex-m0, cortex-m4f, cortex-m7, cortex-m33, cortex-m55 or riscv32
    #[arg(long, value_name = "T", default_value_t)]
    target: Target,
    /// Makes the folder a whole firmware project that runs in QEMU, with the crate in DIR/model. Later
    /// runs replace only that
    #[arg(long, value_name = "LANGUAGE")]
    project: Option<Project>,
    /// The most that the work memory and the state may take. A training step recomputes values to fit.
    /// The stack is apart from these
    #[arg(long, value_name = "BYTES")]
    ram: Option<usize>,
    /// The crate's name, and the prefix of its C functions [default: from the file's name]
    #[arg(long)]
    name: Option<String>,
    /// The link section of the weights
    #[arg(long, value_name = "NAME")]
    section: Option<String>,
    /// Reads the input at this place where it lies, and not from the work memory. May be repeated
    #[arg(long, value_name = "PLACE")]
    borrow: Vec<usize>,
    /// Adds a function that checks the model against a known answer
    #[arg(long)]
    self_test: bool,
    /// Makes each NorFlash a driver for saving the state. The crate then depends on embedded-storage
    #[arg(long)]
    embedded_storage: bool,
    #[command(flatten)]
    calibration: Calibration,
    #[command(flatten)]
    training: Training,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Project {
    Rust,
    C,
}

impl Project {
    /// Its language, and the command that runs it.
    fn parts(self) -> (Language, &'static str) {
        match self {
            Self::Rust => (Language::Rust, "cargo run --release"),
            Self::C => (
                Language::C,
                "cmake -B build && cmake --build build --target run-qemu",
            ),
        }
    }
}

impl Compile {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let mut model = firmware::open(&self.model)?;
        let inputs = match self.inputs.is_empty() {
            true => model.random_inputs(&mut Rng::new(0))?,
            false => firmware::read_inputs(&model, &self.inputs)?,
        };
        firmware::check(&model, &inputs)?;
        let stem = self.model.file_stem().unwrap_or_default().to_string_lossy();
        let mut options = Options::new(&self.name.unwrap_or_else(|| Options::name_like(&stem)));
        (
            options.target,
            options.ram,
            options.section,
            options.borrowed,
        ) = (self.target, self.ram, self.section, self.borrow);
        options.embedded_storage = self.embedded_storage;
        let samples = Vec::from_iter(&inputs);
        let answer = |outputs| self.self_test.then(|| [inputs.clone(), outputs]);
        let emitted = if let Some(recipe) = self.training.recipe() {
            ensure!(
                !self.calibration.is_asked_for(),
                "--calibrate cannot be used with --head or --train. Leave it out to train in float, or first \
                 make the model int8 with TFLite's converter or onnxruntime.quantization.quantize_static"
            );
            options.known_answer = answer(Vec::new());
            recipe.emit(&mut model, &samples, &options)?
        } else {
            let mut program = self.calibration.program(&model, &inputs, out)?;
            options.known_answer = answer(program.replay(&model, &mut (), &samples)?.to_vec());
            model.reset()?;
            describe(&mut options, &model, &inputs);
            program.emit(&options)?
        };
        if let Some((language, command)) = self.project.map(Project::parts) {
            let is_new = emitted.write_project(&self.out, language, &samples)?;
            let what = if is_new {
                "new"
            } else {
                "kept, with a new model"
            };
            writeln!(out, "project: {what}. In its folder, run: {command}")?;
        } else {
            emitted.write_crate(&self.out)?;
        }

        writeln!(out, "crate: {}", options.name)?;
        for (kind, tensors, ports) in [
            ("input", &inputs, model.inputs()),
            ("output", &model.run(&samples)?, model.outputs()),
        ] {
            for (place, (tensor, port)) in tensors.iter().zip(ports).enumerate() {
                let (dtype, dims, name) = (tensor.dtype(), tensor.dims(), printable(&port.name));
                writeln!(out, "{kind} {place}: {dtype} {dims:?} {name}")?;
            }
        }
        let (work, state) = (emitted.work_bytes(), emitted.state_bytes());
        writeln!(out, "weight bytes: {}", emitted.weight_bytes())?;
        writeln!(out, "pieces: {}", emitted.pieces())?;
        writeln!(out, "work bytes: {work}")?;
        writeln!(out, "state bytes: {state}")?;
        writeln!(out, "ram bytes: {}", work + state)?;
        training::report(&model, &emitted, out)
    }
}
