//! The costs of layers in int8, with a scale for each output channel and a fused ReLU.

use demitasse::quantized::{Layer, Quantization, QuantizedTensor};
use demitasse::{Context, ConvOptions, DType, Padding, Result, Rng, Tensor, error};
use demitasse_firmware::console::report;
use demitasse_firmware::measure;

use crate::report_cost;

/// Of every layer's input and output: numbers from 0 to 4.
fn activations() -> Quantization {
    Quantization::new(4.0 / 255.0, -128).relu()
}

/// Makes layers and their inputs, at random.
struct Maker<'c> {
    ctx: &'c Context<'c>,
    rng: Rng,
}

impl<'c> Maker<'c> {
    fn input(&mut self, dims: &[usize]) -> Result<QuantizedTensor<'c>> {
        self.ctx.rand(dims, &mut self.rng)?.quantize(activations())
    }

    /// Weights whose `axis` is the outputs, of a size that keeps that of the activations, and a bias.
    fn parameters(
        &mut self,
        dims: &[usize],
        axis: usize,
    ) -> Result<(QuantizedTensor<'c>, Tensor<'c>)> {
        let centred = self.ctx.rand(dims, &mut self.rng)?.sub(0.5)?;
        let depth = centred.numel() / dims[axis];
        let weight = centred.mul(5.0 / depth.isqrt() as f32)?;
        let bias = self.ctx.rand([dims[axis]], &mut self.rng)?.mul(1000)?;
        Ok((
            weight.quantize_symmetric(axis as isize)?,
            bias.cast(DType::I32)?,
        ))
    }

    fn convolution(&mut self, dims: [usize; 4], stride: usize) -> Result<Layer<'c>> {
        let (weight, bias) = self.parameters(&dims, 0)?;
        let options = ConvOptions::new().pad(Padding::Same).stride(stride);
        Layer::conv2d(&weight, Some(&bias), activations(), activations(), options)
    }

    fn depthwise(&mut self, channels: usize) -> Result<Layer<'c>> {
        let (weight, bias) = self.parameters(&[1, 3, 3, channels], 3)?;
        let options = ConvOptions::new().pad(Padding::Same);
        Layer::depthwise_conv2d(&weight, Some(&bias), activations(), activations(), options)
    }

    fn dense(&mut self, inputs: usize, outputs: usize) -> Result<Layer<'c>> {
        let (weight, bias) = self.parameters(&[outputs, inputs], 0)?;
        Layer::dense(
            &weight,
            Some(&bias),
            activations(),
            Quantization::new(0.1, 0),
        )
    }
}

pub fn report_costs<'c>(ctx: &'c Context<'c>) -> Result {
    let make = &mut Maker {
        ctx,
        rng: Rng::new(0),
    };
    let layers = [
        (
            "int8 first",
            make.convolution([64, 10, 4, 1], 2)?,
            [49, 10, 1],
            25 * 5,
        ),
        (
            "int8 3x3",
            make.convolution([16, 3, 3, 16], 1)?,
            [16, 16, 16],
            16 * 16,
        ),
        ("int8 depthwise", make.depthwise(64)?, [25, 5, 64], 25 * 5),
        (
            "int8 pointwise",
            make.convolution([64, 1, 1, 64], 1)?,
            [25, 5, 64],
            25 * 5,
        ),
        ("int8 dense", make.dense(640, 128)?, [1, 1, 640], 1),
    ];
    for (name, layer, [height, width, channels], pixels) in layers {
        let x = make.input(&[1, height, width, channels])?;
        report_cost(name, pixels * layer.weight.numel(), || layer.forward(&x))?;
    }
    report_keyword_model(make)
}

/// DS-CNN, with random weights.
fn report_keyword_model(make: &mut Maker) -> Result {
    let first = make.convolution([64, 10, 4, 1], 2)?;
    let mut pair =
        || -> Result<_> { Ok([make.depthwise(64)?, make.convolution([64, 1, 1, 64], 1)?]) };
    let pairs = [pair()?, pair()?, pair()?, pair()?];
    let (last, mut x) = (make.dense(64, 12)?, make.input(&[1, 49, 10, 1])?);
    let (logits, instructions) = measure::instructions(|| {
        for layer in [&first].into_iter().chain(pairs.as_flattened()) {
            x = layer.forward(&x)?;
        }
        last.forward(&x.mean([1, 2], false, activations())?)
    });
    let logits: [i8; 12] = logits?.levels().to_array()?;
    if logits.iter().all(|&level| level == logits[0]) {
        return Err(error!(
            Inconsistent,
            "the int8 model's scores are all alike"
        ));
    }
    report("ds-cnn int8 instructions", instructions);
    Ok(())
}
