//! From a model and its inputs to emitted code: what `compile` and `emulate` share.

use std::path::{Path, PathBuf};

use anyhow::Result;
use demitasse::import::Model;
use demitasse::quantized::Quantization;
use demitasse::{Cpu, DType, Hosted, Tensor};

use crate::inputs;

/// Constants, calibrated ranges and known answers are computed on the model's device. With the portable
/// one, the files do not depend on the processor that writes them.
pub fn open(path: &Path) -> Result<Model<'static>> {
    let ctx = Hosted::new().cpu(Cpu::portable()).install()?;
    Ok(Model::open(ctx, path)?)
}

/// The arrays as the firmware takes them: floats for levels are quantised here, and not on the board.
pub fn read_inputs(model: &Model<'_>, paths: &[PathBuf]) -> Result<Vec<Tensor<'static>>> {
    let mut inputs = inputs::read(model, paths)?;
    for (input, port) in inputs.iter_mut().zip(model.inputs()) {
        if let Some((scale, zero_point)) = port.quantization.filter(|_| input.dtype().is_float()) {
            let is_unsigned = port.dtype == Some(DType::U8);
            let zero_point = zero_point - if is_unsigned { 128 } else { 0 };
            let levels = input
                .cast(DType::F32)?
                .quantize(Quantization::new(scale, zero_point as i8))?;
            *input = if is_unsigned {
                levels.to_unsigned()?
            } else {
                levels.levels().clone()
            };
        }
    }
    Ok(inputs)
}

/// Runs the model and resets it, since its errors say more about wrong inputs than a capture's can.
pub fn check(model: &Model<'static>, inputs: &[Tensor<'static>]) -> Result<()> {
    model.run(&Vec::from_iter(inputs))?;
    Ok(model.reset()?)
}
