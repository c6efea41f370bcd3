//! What dense layers and convolutions share. Their inputs are `[x, weight, bias?]`.

use demitasse_core::quantized::{Layer, Quantization, QuantizedTensor};
use demitasse_core::{DType, Tensor};

use crate::error::Result;
use crate::operator::{Call, Input, Role};
use crate::value::{Encoding, Value, along};

pub(super) fn role(input: usize) -> Role {
    [Role::Data, Role::Weight, Role::Bias]
        .get(input)
        .copied()
        .unwrap_or(Role::Data)
}

pub(super) fn count(factors: &[&[usize]]) -> u64 {
    factors
        .iter()
        .copied()
        .flatten()
        .fold(1, |all, &dim| all.saturating_mul(dim as u64))
}

/// Runs a layer in float. `product` takes a weight and a bias. A weight of i8 or 16 bits is given to
/// it as it lies, and its scales are applied to the result. `axes` are those of the outputs, in the
/// weight and in the result, where it counts from the right.
pub(super) fn in_float<'c>(
    call: &Call<'_, 'c>,
    (in_weight, in_result): (usize, usize),
    product: impl Fn(&Tensor<'c>, Option<&Tensor<'c>>) -> Result<Tensor<'c>>,
) -> Result<Tensor<'c>> {
    let (Input { value, encoding }, bias) = (call.input(1)?, call.optional(2, Call::tensor)?);
    let scales = encoding
        .scales()
        .filter(|it| it.is_symmetric() && (it.scales.len() == 1 || it.axis == in_weight));
    match (value, scales) {
        (Value::Tensor(weight), _) if **encoding == Encoding::Half => {
            product(weight, bias.as_ref())
        }
        (Value::Tensor(weight), Some(scales)) if weight.dtype() == DType::I8 => {
            let sums = product(weight, None)?;
            let axis = sums.rank().saturating_sub(1 + in_result);
            let scaled = sums.mul(along(&scales.scales, axis, &sums)?)?;
            let Some(bias) = bias else { return Ok(scaled) };
            let mut dims = vec![1; 1 + in_result];
            dims[0] = sums.dims()[axis];
            Ok(scaled.add(bias.reshape(dims)?)?)
        }
        _ => product(&call.tensor(1)?, bias.as_ref()),
    }
}

/// Makes an int8 layer by `make`, from a weight that has the right dims and scales, and the
/// quantisations of the input and the result. Each call brings the true weight and bias.
pub(super) fn prepare<'c>(
    call: &Call<'_, 'c>,
    make: impl Fn(&QuantizedTensor<'c>, Quantization, Quantization) -> Result<Layer<'c>>,
) -> Result<Option<Layer<'c>>> {
    let Some(output) = call.quantization else {
        return Ok(None);
    };
    let (ctx, input) = (call.ctx, call.quantized(0)?.quantization()?);
    let weight = match call.input(1)?.encoding {
        Encoding::Scaled(it) => {
            ensure!(
                it.is_symmetric(),
                Unsupported,
                "weights with a zero point for each channel"
            );
            let scales = ctx.from_slice(&it.scales, [it.scales.len()])?;
            QuantizedTensor::per_channel(call.stored(1)?, it.axis as isize, scales, None)?
        }
        _ => call.quantized(1)?,
    };
    make(&weight, input, output).map(Some)
}

/// Runs a layer in integers, if it was prepared for that.
pub(super) fn in_levels<'c>(
    call: &Call<'_, 'c>,
    x: impl FnOnce() -> Result<QuantizedTensor<'c>>,
) -> Result<Option<QuantizedTensor<'c>>> {
    let Some(mut layer) = call.layer.cloned() else {
        return Ok(None);
    };
    // A layer takes levels, or real numbers to round to them. Only those can carry a gradient.
    let operand = |input| match call.input(input)?.value {
        Value::Quantized(_) => call.tensor(input),
        _ => call.stored(input),
    };
    (layer.weight, layer.bias) = (operand(1)?, call.has(2).then(|| operand(2)).transpose()?);
    // These have moved with the model's weights, unless it has none.
    let device = layer.weight.device();
    layer.scales = layer.scales.to_device(device)?;
    layer.multipliers = layer.multipliers.to_device(device)?;
    Ok(Some(layer.forward(&x()?)?))
}
