//! The integer work of a layer: its kernels, and the same from other operations.

use demitasse_kernels::SizeError;
use demitasse_kernels::int8::{self, Dense, Multiplier, Quantization};

use super::composed::{narrow_steps, scaled_levels};
use super::kernel::{dims, misfit, slice};
use crate::context::launch::{Kernel, Routine};
use crate::device::{Kind, Params, Quantized, QuantizedParams};
use crate::ops::fallbacks::unless_declined;
use crate::ops::window::channels_last::{Convolved, channels_first, transposed};
use crate::{DType, Inputs, Operation, Output, Result, Tensor};

/// One operation for each layer, so that firmware links only the loops that it uses.
macro_rules! operations {
    ($(static $NAME:ident = $name:literal, $Member:ident, $loops:expr;)*) => {$(
        pub(super) static $NAME: Operation = Operation::of(Routine {
            name: $name,
            kind: Kind::Quantized(Quantized::$Member),
            kernel: Kernel::User(|inputs, output| kernel(inputs, output, $loops)),
        })
        .own_dtype(u8::MAX);
    )*};
}

operations! {
    static DENSE = "quantized_dense", Dense, dense;
    static CONV = "quantized_conv", Conv, |it, layer, x, y| int8::convolve(&it.sizes, layer, x, y);
    static DEPTHWISE = "quantized_depthwise_conv", DepthwiseConv,
        |it, layer, x, y| int8::convolve_depthwise(&it.sizes, layer, x, y);
    static TRANSPOSED = "quantized_conv_transpose", ConvTranspose,
        |it, layer, x, y| int8::convolve_transposed(&it.sizes, layer, x, y);
}

type Loops = fn(&QuantizedParams, &int8::Layer<'_>, &[i8], &mut [i8]) -> Result<(), SizeError>;

fn dense(
    numbers: &QuantizedParams,
    layer: &int8::Layer<'_>,
    input: &[i8],
    output: &mut [i8],
) -> Result<(), SizeError> {
    let sizes = Dense {
        rows: numbers.sizes.batch,
        depth: numbers.sizes.in_channels,
        channels: numbers.sizes.out_channels,
    };
    int8::dense(&sizes, layer, numbers.weight_zero, input, output)
}

fn kernel(inputs: &Inputs<'_>, output: Output<'_>, loops: Loops) -> Result {
    let dims = [dims(inputs, 0)?, dims(inputs, 1)?, output.dims()];
    let (_, numbers) = QuantizedParams::unpack(&inputs.params(), dims)
        .ok_or(SizeError::Input)
        .map_err(misfit)?;
    let layer = int8::Layer {
        weights: slice(inputs, 1)?,
        multipliers: Multiplier::slice_from_words(slice(inputs, 2)?.as_chunks().0),
        bias: (inputs.count() > 3).then(|| slice(inputs, 3)).transpose()?,
        input_zero: numbers.input_zero,
        output_zero: numbers.output_zero,
        clip: numbers.clip,
    };
    loops(&numbers, &layer, slice(inputs, 0)?, output.into_slice()?).map_err(misfit)
}

/// The axis of the weights that counts the outputs.
pub(super) fn channel_axis(member: Quantized) -> usize {
    if member == Quantized::DepthwiseConv {
        3
    } else {
        0
    }
}

/// A view of a convolution's weights as the float operations take them.
pub(super) fn float_layout<'c>(member: Quantized, weight: &Tensor<'c>) -> Result<Tensor<'c>> {
    match member {
        Quantized::Conv => channels_first(weight),
        _ => weight.permute([3, 0, 1, 2]),
    }
}

/// `operands` are as [`Quantized`] says, and `params` are `numbers` packed.
pub(super) fn layer_levels<'c>(
    (member, operation): (Quantized, &'static Operation),
    numbers: &QuantizedParams,
    params: Params,
    operands: &[&Tensor<'c>],
    dims: &[usize],
) -> Result<Tensor<'c>> {
    unless_declined(operation.call(operands).params(params).output(dims), || {
        let input = narrow_steps(operands[0], numbers.input_zero)?;
        let weight = narrow_steps(operands[1], numbers.weight_zero)?;
        let mut sums = sums(member, numbers, &input, &weight, dims)?;
        if let Some(bias) = operands.get(3) {
            sums = sums.add(*bias)?;
        }
        let mut output = Quantization::new(1.0, numbers.output_zero);
        output.clip = numbers.clip;
        scaled_levels(&sums, operands[2], &output)
    })
}

/// The sums of products of i32 steps.
fn sums<'c>(
    member: Quantized,
    QuantizedParams { sizes, .. }: &QuantizedParams,
    input: &Tensor<'c>,
    weight: &Tensor<'c>,
    dims: &[usize],
) -> Result<Tensor<'c>> {
    if member == Quantized::Dense {
        let rows = input.reshape([sizes.batch, sizes.in_channels])?;
        return rows.matmul(&weight.t()?)?.reshape(dims);
    }
    let (axes, weight) = ([sizes.height, sizes.width], float_layout(member, weight)?);
    if member != Quantized::ConvTranspose {
        let sums = input.new_zeros(dims)?;
        let convolved = Convolved {
            axes,
            input: &channels_first(input)?,
            weight: &weight,
            output: &channels_first(&sums)?,
        };
        convolved.add_to_output()?;
        return Ok(sums);
    }
    // Devices transpose only convolutions of floats, and f64 holds these sums exactly.
    let input = input.cast(DType::F64)?;
    let sums = input.new_zeros(dims)?;
    let convolved = Convolved {
        axes: axes.map(transposed),
        input: &channels_first(&sums)?,
        weight: &weight.cast(DType::F64)?,
        output: &channels_first(&input)?,
    };
    convolved.add_to_input()?;
    sums.cast(DType::I64)?.cast(DType::I32)
}
