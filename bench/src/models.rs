//! Imported models, captured and replayed, beside the runtime of their format.

use std::path::{Path, PathBuf};
use std::time::Duration;

use demitasse::compile::Program;
use demitasse::formats::npy;
use demitasse::import::Model;
use demitasse::{Context, DType, Tensor, ToVec};

use crate::Result;
use crate::libraries::python::Peer;
use crate::libraries::{Trial, time};

/// How far our outputs may be from the peer's, as a share of their norm.
const FLOAT_TOLERANCE: f64 = 1e-4;
/// The runtimes round levels differently, and each layer passes the difference on.
const QUANTIZED_TOLERANCE: f64 = 0.1;

/// A model's file, and those of its inputs: `NAME.input_0.npy` and so on, beside it.
pub struct Case {
    pub name: String,
    pub model: PathBuf,
    pub inputs: Vec<PathBuf>,
    pub peer: Peer,
}

impl Case {
    /// The model at `path`, or all that are in that folder.
    pub fn all_at(path: &Path) -> Result<Vec<Self>> {
        let mut files = vec![path.to_owned()];
        if path.is_dir() {
            let entries = path.read_dir()?.map(|entry| entry.map(|it| it.path()));
            files = entries.collect::<Result<_, _>>()?;
            files.sort();
        }
        let cases = Vec::from_iter(files.into_iter().filter_map(Self::of));
        match cases.is_empty() {
            true => Err(format!("{}: no .onnx or .tflite file", path.display()).into()),
            false => Ok(cases),
        }
    }

    fn of(model: PathBuf) -> Option<Self> {
        let peer = match model.extension()?.to_str()? {
            "onnx" => Peer::OnnxRuntime,
            "tflite" => Peer::LiteRt,
            _ => return None,
        };
        let inputs = (0..).map(|place| model.with_extension(format!("input_{place}.npy")));
        Some(Self {
            name: model.file_stem()?.to_string_lossy().into_owned(),
            inputs: inputs.take_while(|path| path.exists()).collect(),
            model,
            peer,
        })
    }
}

pub struct Imported {
    model: Model<'static>,
    inputs: Vec<Tensor<'static>>,
    program: Program<'static>,
}

impl Imported {
    pub fn new(ctx: &'static Context<'static>, case: &Case) -> Result<Self> {
        let model = Model::open(ctx, &case.model)?;
        if let Some(port) = model.inputs().get(case.inputs.len()) {
            let file = format!("{}.input_{}.npy", case.name, case.inputs.len());
            return Err(format!("input {:?} needs {file} beside the model", port.name).into());
        }
        let inputs = case.inputs.iter().map(|path| npy::load(path, ctx));
        let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
        let step = |_: &mut (), inputs: &[Tensor<'static>]| {
            let outputs = model.run(&Vec::from_iter(inputs));
            outputs.map_err(|error| error.into_core())
        };
        let program = Program::capture(ctx, &model, &mut (), &Vec::from_iter(&inputs), step)?;
        Ok(Self {
            model,
            inputs,
            program,
        })
    }

    /// Checks each of our outputs against the peer's, by the norm of their difference.
    pub fn compare(&mut self, theirs: &[Vec<f32>]) -> Result<()> {
        let ours = self.results()?;
        if !ours.iter().map(Vec::len).eq(theirs.iter().map(Vec::len)) {
            return Err("the outputs differ from the peer's in their sizes".into());
        }
        let description = self.model.describe()?;
        let results = description.layers.iter().flat_map(|layer| &layer.outputs);
        let mut dtypes = (results.filter_map(|port| port.dtype))
            .chain(description.weights.iter().map(|weight| weight.dtype));
        let tolerance = match dtypes.any(|dtype| matches!(dtype, DType::I8 | DType::U8)) {
            true => QUANTIZED_TOLERANCE,
            false => FLOAT_TOLERANCE,
        };
        for ((port, ours), theirs) in self.model.outputs().iter().zip(ours).zip(theirs) {
            let zero = port.quantization.map_or(0.0, |(_, zero)| zero as f32);
            let error = norm(ours.iter().zip(theirs).map(|(a, b)| a - b));
            let size = norm(theirs.iter().map(|b| b - zero));
            if error.is_nan() || error > tolerance * size {
                let (name, share) = (&port.name, error / size);
                return Err(
                    format!("{name:?} is off the peer's by {share:.1e} of its size").into(),
                );
            }
        }
        Ok(())
    }
}

fn norm(terms: impl Iterator<Item = f32>) -> f64 {
    terms.map(|x| f64::from(x).powi(2)).sum::<f64>().sqrt()
}

impl Trial for Imported {
    fn results(&mut self) -> Result<Vec<Vec<f32>>> {
        let inputs = Vec::from_iter(&self.inputs);
        let outputs = self.program.replay(&self.model, &mut (), &inputs)?;
        let read = |output: &Tensor<'_>| Ok(output.cast(DType::F32)?.to_vec()?);
        outputs.iter().map(read).collect()
    }

    fn time(&mut self, budget: Duration) -> Result<f64> {
        let inputs = Vec::from_iter(&self.inputs);
        let replay = || self.program.replay(&self.model, &mut (), &inputs).map(drop);
        Ok(time(budget, replay)?)
    }
}
