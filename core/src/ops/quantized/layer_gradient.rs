//! The gradients of a layer, which are those of the same layer on the real numbers.

use demitasse_kernels::SizeError;
use demitasse_kernels::int8::Quantization;

use super::convert::{along, reals};
use super::history::{connect, of_call};
use super::kernel::misfit;
use super::layer_levels::{channel_axis, float_layout};
use super::tensor::QuantizedTensor;
use crate::device::{Params, Quantized, QuantizedParams};
use crate::ops::window::channels_last::{Convolved, channels_first, transposed};
use crate::platform::DEQUANTIZED_WEIGHTS;
use crate::{Backprop, DType, Operation, Result, Saves, Tensor};

// The places of the inputs. The rule reads no element of the first two: it gives their history to
// what it dequantises, for derivatives of higher order.
const INPUT: usize = 0;
const WEIGHT: usize = 1;
const INPUT_LEVELS: usize = 3;
const WEIGHT_LEVELS: usize = 4;
const SCALES: usize = 5;

/// Only recorded, never run. Input 2 is the bias.
static GRADIENT: Operation = Operation::composite("quantized_layer", |it| it.input(0).cloned())
    .with_gradient(
        &[
            (Saves::input(WEIGHT).and(Saves::input(WEIGHT_LEVELS))).and(Saves::input(SCALES)),
            Saves::input(INPUT).and(Saves::input(INPUT_LEVELS)),
            Saves::NOTHING,
            Saves::NO_GRADIENT,
        ],
        |step| match step.wanted() {
            INPUT => input_gradient(step),
            WEIGHT => weight_gradient(step),
            _ => step.add(step.grad()),
        },
    );

/// The word of [`GRADIENT`]'s numbers that has the input's scale. The others are the layer's task's.
const INPUT_SCALE: usize = 5;

/// What a layer's sums were made from.
pub(super) struct Sums<'a, 'c> {
    pub input: &'a QuantizedTensor<'c>,
    /// Where the weight's gradient goes, if that is tracked.
    pub weight: &'a Tensor<'c>,
    pub weight_levels: &'a Tensor<'c>,
    pub scales: &'a Tensor<'c>,
    pub bias: Option<&'a Tensor<'c>>,
    /// Those of the layer's task.
    pub params: Params,
}

impl<'c> Sums<'_, 'c> {
    /// A history for the sums, which have the dims of `like`.
    pub fn history(&self, like: &Tensor<'c>) -> Result<Tensor<'c>> {
        let (levels, scale) = (&self.input.levels, self.input.quantization()?.scale);
        // Levels stand in for what is absent, since they are never tracked.
        let inputs = [
            self.input.recorded().unwrap_or(levels),
            self.weight,
            self.bias.unwrap_or(levels),
            levels,
            self.weight_levels,
            self.scales,
        ];
        let params = self.params.with_word(INPUT_SCALE, scale.to_bits());
        of_call(like, &GRADIENT.call(&inputs).params(params))
    }
}

/// What the levels of a layer's weights stand for.
pub(super) struct WeightScales<'a, 'c> {
    pub scales: &'a Tensor<'c>,
    pub axis: usize,
    pub zero: i8,
}

impl<'c> WeightScales<'_, 'c> {
    pub fn reals(&self, levels: &Tensor<'c>) -> Result<Tensor<'c>> {
        let reals = levels.cast(DType::F32)?;
        if self.zero != 0 {
            reals.sub_assign(i32::from(self.zero))?;
        }
        reals.mul_assign(along(&self.scales.detach()?, self.axis, levels.rank())?)?;
        Ok(reals)
    }
}

fn unpack(
    step: &Backprop<'_, '_>,
    input: &Tensor<'_>,
    weight: &Tensor<'_>,
) -> Result<(Quantized, QuantizedParams)> {
    let dims = [input.dims(), weight.dims(), step.grad().dims()];
    let unpacked = QuantizedParams::unpack(&step.params(), dims);
    unpacked.ok_or(SizeError::Input).map_err(misfit)
}

/// Runs `f` on the convolution between the layer's two sides. A transposed layer's runs backwards.
fn between<'c>(
    (member, numbers): &(Quantized, QuantizedParams),
    [input, weight, output]: [&Tensor<'c>; 3],
    f: fn(&Convolved<'_, 'c>) -> Result,
) -> Result {
    let mut axes = [numbers.sizes.height, numbers.sizes.width];
    let (mut input, mut output) = (&channels_first(input)?, &channels_first(output)?);
    if *member == Quantized::ConvTranspose {
        (axes, input, output) = (axes.map(transposed), output, input);
    }
    f(&Convolved {
        axes,
        input,
        weight: &float_layout(*member, weight)?,
        output,
    })
}

/// A captured step takes more weights at a time, since a pass can spare a whole layer its floats.
const CAPTURED_WEIGHTS: usize = 1 << 20;

/// Takes the outputs a few at a time, so that the weights are never all floats at once.
fn input_gradient(step: &Backprop<'_, '_>) -> Result {
    let (levels, scales) = (step.input(WEIGHT_LEVELS)?, step.input(SCALES)?);
    let (history, dest) = (step.input(WEIGHT)?, step.dest());
    let layer @ (member, QuantizedParams { sizes, .. }) = unpack(step, dest, &levels)?;
    let (axis, outputs) = (channel_axis(member), sizes.out_channels);
    let most = match dest.context().is_observed() {
        true => CAPTURED_WEIGHTS,
        false => DEQUANTIZED_WEIGHTS,
    };
    let at_a_time = match sizes.groups {
        1 => (most / (levels.numel() / outputs)).max(1),
        _ => outputs,
    };
    for start in (0..outputs).step_by(at_a_time) {
        let len = at_a_time.min(outputs - start);
        let scales = WeightScales {
            scales: &match scales.numel() {
                1 => scales.clone(),
                _ => scales.narrow(0, start, len)?,
            },
            axis,
            zero: layer.1.weight_zero,
        };
        let weight = scales.reals(&levels.narrow(axis as isize, start, len)?)?;
        connect(&weight, &history.narrow(axis as isize, start, len)?)?;

        let grad = step.grad().narrow(-1, start, len)?;
        let operands = [dest, &weight, &grad];
        match member {
            Quantized::Dense => {
                let rows = grad.reshape([sizes.batch, len])?.matmul(&weight)?;
                step.add(&rows.view(dest.dims())?)?;
            }
            Quantized::ConvTranspose => between(&layer, operands, |it| it.add_to_output())?,
            _ => between(&layer, operands, |it| it.add_to_input())?,
        }
    }
    Ok(())
}

fn weight_gradient(step: &Backprop<'_, '_>) -> Result {
    let levels = step.input(INPUT_LEVELS)?;
    let layer @ (member, numbers) = unpack(step, &levels, step.dest())?;
    let scale = f32::from_bits(step.params().word(INPUT_SCALE));
    let input = reals(&levels, Quantization::new(scale, numbers.input_zero))?;
    connect(&input, &step.input(INPUT)?)?;
    if member != Quantized::Dense {
        return between(&layer, [&input, step.dest(), step.grad()], |it| {
            it.add_to_weight()
        });
    }
    let sizes = numbers.sizes;
    let grad = step.grad().reshape([sizes.batch, sizes.out_channels, 1])?;
    step.add_product(
        &grad,
        &input.view([sizes.batch, 1, sizes.in_channels])?,
        1.0,
    )
}
