//! `demitasse inspect`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use demitasse::formats;
use demitasse::import::{Description, Dim, Layer, Model, Port, Weight, is_model};

use crate::inputs;
use crate::table::{self, Column::*};
use crate::text::{self, printable};

/// Describes a model and what it needs that is unsupported, or lists the tensors in a file
#[derive(clap::Args)]
pub struct Inspect {
    /// A .tflite or ONNX model, safetensors or a folder of its shards, .npy, .npz, or a file of Kaldi's
    file: PathBuf,
    /// Inputs for the model, whose dims are then used. Without them each symbolic dim counts as 1
    #[arg(value_name = "INPUT.npy")]
    inputs: Vec<PathBuf>,
    /// Also list a model's weights, under the names that unfreeze them
    #[arg(long)]
    weights: bool,
}

impl Inspect {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        if self.inputs.is_empty() && !is_model(&self.file) {
            return print_tensors(out, &self.file);
        }
        let model = self.describe()?;
        print_ports(out, &model)?;
        print_layers(out, &model.layers)?;
        if self.weights {
            print_weights(out, &model.weights)?;
        }
        Ok(print_summary(out, &model, !self.inputs.is_empty())?)
    }

    fn describe(&self) -> Result<Description> {
        if self.inputs.is_empty() {
            return Ok(Description::open(&self.file)?);
        }
        let model = Model::open(demitasse::context(), &self.file)?;
        let inputs = inputs::read(&model, &self.inputs)?;
        Ok(model.describe_for(&Vec::from_iter(&inputs))?)
    }
}

fn print_ports(out: &mut dyn Write, model: &Description) -> io::Result<()> {
    let kinds = [
        ("input", &model.inputs),
        ("output", &model.outputs),
        ("state", &model.states),
    ];
    for (kind, ports) in kinds {
        for (place, port) in ports.iter().enumerate() {
            writeln!(out, "{kind} {place}: {}", printable(&port_line(port)))?;
        }
    }
    writeln!(out)
}

fn port_line(port: &Port) -> String {
    let line = format!("{} {}", text::dtype_and_dims(port), port.name);
    match port.quantization {
        Some((scale, zero_point)) => format!("{line} (scale {scale}, zero point {zero_point})"),
        None => line,
    }
}

fn print_layers(out: &mut dyn Write, layers: &[Layer]) -> io::Result<()> {
    let rows = layers.iter().map(|layer| {
        let each_result =
            |f: fn(&Port) -> String| Vec::from_iter(layer.outputs.iter().map(f)).join(", ");
        [
            layer.operator.clone(),
            each_result(text::dtype_and_dims),
            layer.parameters.to_string(),
            text::count(layer.multiply_adds),
            each_result(|port| port.name.clone()),
        ]
    });
    let columns = [
        Left("operator"),
        Left("result"),
        Right("parameters"),
        Right("multiply-adds"),
        Left("result's name"),
    ];
    table::print(out, columns, rows)?;
    writeln!(out)
}

fn print_weights(out: &mut dyn Write, weights: &[Weight]) -> io::Result<()> {
    let rows = weights.iter().map(|weight| {
        let kind = if weight.is_bias { "bias" } else { "weight" };
        [
            kind.into(),
            weight.dtype.to_string(),
            format!("{:?}", weight.dims),
            weight.name.clone(),
        ]
    });
    table::print(
        out,
        [Left("kind"), Left("dtype"), Left("dims"), Left("name")],
        rows,
    )?;
    writeln!(out)
}

fn print_summary(out: &mut dyn Write, model: &Description, has_inputs: bool) -> io::Result<()> {
    writeln!(out, "layers: {}", model.layers.len())?;
    writeln!(out, "parameters: {}", model.parameters())?;
    write!(out, "multiply-adds: {}", model.multiply_adds())?;
    let mut dims = model
        .inputs
        .iter()
        .flat_map(|port| port.dims.iter().flatten());
    if !has_inputs && dims.any(|dim| matches!(dim, Dim::Symbolic(_))) {
        write!(out, ", with each symbolic dim as 1")?;
    }
    if model
        .layers
        .iter()
        .any(|layer| layer.multiply_adds.is_none())
    {
        write!(out, ", without the layers marked ?")?;
    }
    writeln!(out, "\nunsupported: {}", model.unsupported.len())?;
    (model.unsupported.iter())
        .try_for_each(|part| writeln!(out, "  {}", printable(&part.to_string())))
}

fn print_tensors(out: &mut dyn Write, path: &Path) -> Result<()> {
    let mut rows = Vec::new();
    let outcome = formats::for_each_array(path, None, |array| {
        rows.push([
            array.dtype_name().into(),
            format!("{:?}", array.dims()),
            array.name().to_string(),
        ]);
        Ok(())
    });
    let count = rows.len();
    // What precedes the fault in a damaged archive is worth seeing too.
    if count > 0 {
        table::print(out, [Left("dtype"), Left("dims"), Left("name")], rows)?;
        writeln!(out)?;
    }
    outcome?;
    Ok(writeln!(out, "tensors: {count}")?)
}
