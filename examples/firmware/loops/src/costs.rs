//! The instructions a multiply-add of each kind of int8 layer. Taps in the padding count too.

use core::hint::black_box;

use demitasse_kernels::int8::{self, Arithmetic, Binary, Dense, Layer, Multiplier, Quantization};
use demitasse_kernels::{Axis, Convolution, SizeError};
use semihosting::println;

use crate::board::instructions;
use crate::cases::Regions;

type Convolve = fn(&Convolution, &Layer, &[i8], &mut [i8]) -> Result<(), SizeError>;

/// With TFLite's "same" padding.
fn axis(input: usize, kernel: usize, stride: usize) -> Axis {
    let output = input.div_ceil(stride);
    let padding = ((output - 1) * stride + kernel).saturating_sub(input) / 2;
    Axis {
        input,
        output,
        kernel,
        stride,
        dilation: 1,
        padding,
    }
}

fn layer<'a>(weights: &'a [i8], bias: &'a [i32], multipliers: &'a [Multiplier]) -> Layer<'a> {
    let multipliers = &multipliers[..bias.len()];
    Layer {
        weights,
        bias: Some(bias),
        multipliers,
        input_zero: -128,
        output_zero: -128,
        clip: [-128, 127],
    }
}

fn report(name: &str, instructions: usize, products: usize) {
    let cost = instructions * 100 / products;
    println!("{name}: {}.{:02}", cost / 100, cost % 100);
}

pub fn report_layers(regions: &mut Regions) {
    regions.multipliers.fill(Multiplier::new(0.001).unwrap());
    let mut measure = |name,
                       convolve: Convolve,
                       [height, width]: [Axis; 2],
                       [in_channels, out_channels, groups]: [usize; 3]| {
        let sizes = black_box(Convolution {
            batch: 1,
            height,
            width,
            in_channels,
            out_channels,
            groups,
        });
        let weights =
            &regions.weights[..out_channels * height.kernel * width.kernel * in_channels / groups];
        let layer = black_box(layer(
            weights,
            &regions.words[..out_channels],
            regions.multipliers,
        ));
        let input = &regions.input[..height.input * width.input * in_channels];
        let pixels = height.output * width.output;
        let output = &mut regions.output[..pixels * out_channels];
        let taken = instructions(|| convolve(&sizes, &layer, input, output).unwrap());
        // A transposed convolution applies its weights at each pixel of the input.
        let windows = pixels.min(height.input * width.input);
        report(name, taken, windows * weights.len());
        taken
    };
    let (convolve, depthwise) = (int8::convolve, int8::convolve_depthwise);
    let body = |kernel| [axis(25, kernel, 1), axis(5, kernel, 1)];
    let square = |input, kernel| [axis(input, kernel, 1); 2];
    let first = measure(
        "10x4, 1 to 64",
        convolve,
        [axis(49, 10, 2), axis(10, 4, 2)],
        [1, 64, 1],
    );
    let pair = measure("depthwise 3x3, 64", depthwise, body(3), [64; 3])
        + measure("pointwise, 64 to 64", convolve, body(1), [64, 64, 1]);
    measure("3x3, 16 to 16", convolve, square(22, 3), [16, 16, 1]);
    measure("3x3, 64 to 14", convolve, square(8, 3), [64, 14, 1]);
    measure("3x3, 3 to 8", convolve, square(32, 3), [3, 8, 1]);
    measure("5x5, 13 to 19", convolve, square(15, 5), [13, 19, 1]);
    measure("pointwise, 8 to 16", convolve, square(22, 1), [8, 16, 1]);
    measure("depthwise 3x3, 8", depthwise, square(32, 3), [8; 3]);
    measure("depthwise 5x5, 23", depthwise, square(15, 5), [23; 3]);
    measure(
        "depthwise 3x3, 4 to 32",
        depthwise,
        square(16, 3),
        [4, 32, 4],
    );
    measure(
        "3x3, 32 to 32 in 8 groups",
        convolve,
        square(16, 3),
        [32, 32, 8],
    );
    let doubling = Axis {
        input: 8,
        output: 16,
        ..axis(16, 4, 2)
    };
    measure(
        "transposed 4x4, 32 to 16",
        int8::convolve_transposed,
        [doubling; 2],
        [32, 16, 1],
    );

    let sizes = black_box(Dense {
        rows: 1,
        depth: 128,
        channels: 64,
    });
    let layer = black_box(layer(
        regions.weights,
        &regions.words[..64],
        regions.multipliers,
    ));
    let (input, output) = (&regions.input[..128], &mut regions.output[..64]);
    let taken = instructions(|| int8::dense(&sizes, &layer, 0, input, output).unwrap());
    report("dense, 128 to 64", taken, layer.weights.len());
    println!("ds-cnn convolutions instructions: {}", first + 4 * pair);
}

/// The instructions for each level of a residual connection.
#[inline(never)]
pub fn report_add(regions: &mut Regions) {
    let quantizations = [0.04, 0.07, 0.09].map(|scale| Quantization::new(scale, -128));
    let add = black_box(Binary::new(Arithmetic::Add, quantizations).unwrap());
    let taken =
        instructions(|| (add.apply(regions.input, regions.weights, regions.output)).unwrap());
    report("add, 8192 levels", taken, regions.output.len());
}
