//! The simplest loops that compute a layer, in 64 bits. They share no code with the crate.

use demitasse_kernels::int8::{Layer, Multiplier};
use demitasse_kernels::{Axis, Convolution};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Ordinary,
    Depthwise,
    Transposed,
}

pub fn scale(multiplier: Multiplier, value: i32) -> i64 {
    let [mantissa, shift] = multiplier.to_words();
    let shifted = (i64::from(value) << shift.max(0)) as i32;
    let rounded_up = (i64::from(shifted) * i64::from(mantissa) + (1 << 30)) >> 31;
    let right = -shift.min(0);
    ((rounded_up.abs() + (1 << right) / 2) >> right) * rounded_up.signum()
}

pub fn level(layer: &Layer, channel: usize, sum: i32) -> i8 {
    let sum = sum.wrapping_add(layer.bias.map_or(0, |bias| bias[channel]));
    let multiplier = layer.multipliers[channel % layer.multipliers.len()];
    let level = scale(multiplier, sum) + i64::from(layer.output_zero);
    level.max(layer.clip[0].into()).min(layer.clip[1].into()) as i8
}

pub fn dot(input: &[i8], input_zero: i8, weights: &[i8], weight_zero: i8) -> i32 {
    let mut sum = 0_i32;
    for (&x, &w) in input.iter().zip(weights) {
        sum = sum.wrapping_add((x as i32 - input_zero as i32) * (w as i32 - weight_zero as i32));
    }
    sum
}

/// The input position that `tap` joins to output `at`.
fn source(kind: Kind, axis: &Axis, at: usize, tap: usize) -> Option<usize> {
    let reach = tap * axis.dilation;
    (0..axis.input).find(|&input| match kind {
        Kind::Transposed => input * axis.stride + reach == at + axis.padding,
        _ => at * axis.stride + reach == input + axis.padding,
    })
}

/// Element `at` of a convolution's output.
pub fn convolve(kind: Kind, sizes: &Convolution, layer: &Layer, input: &[i8], at: usize) -> i8 {
    let (height, width) = (&sizes.height, &sizes.width);
    let (pixel, channel) = (at / sizes.out_channels, at % sizes.out_channels);
    let (row, x) = (pixel / width.output, pixel % width.output);
    let (image, y) = (row / height.output, row % height.output);
    let depth = sizes.in_channels / sizes.groups;
    let group = channel / (sizes.out_channels / sizes.groups);
    let mut sum = 0;
    for i in 0..height.kernel {
        let Some(y) = source(kind, height, y, i) else {
            continue;
        };
        for j in 0..width.kernel {
            let Some(x) = source(kind, width, x, j) else {
                continue;
            };
            let pixel = (image * height.input + y) * width.input + x;
            let inputs = &input[pixel * sizes.in_channels + group * depth..][..depth];
            let weights = match kind {
                Kind::Depthwise => (i * width.kernel + j) * sizes.out_channels + channel,
                _ => ((channel * height.kernel + i) * width.kernel + j) * depth,
            };
            sum += dot(inputs, layer.input_zero, &layer.weights[weights..], 0);
        }
    }
    level(layer, channel, sum)
}
