//! Between the caller's tensors and a graph's values.

use demitasse_core::quantized::QuantizedTensor;
use demitasse_core::{Context, DType, Tensor};

use crate::error::Result;
use crate::graph::{Dim, Slot};
use crate::value::{Encoding, Value};

pub(super) fn check(slot: &Slot, given: &Tensor<'_>) -> Result {
    if let Some(declared) = slot
        .dims
        .as_ref()
        .filter(|it| !Dim::all_admit(it, given.dims()))
    {
        let (declared, given) = (Dim::list(declared), given.dims());
        return Err(fault!(
            Shape,
            "the model takes {declared}, but was given {given:?}"
        ));
    }
    let (given, is_quantized) = (given.dtype(), slot.encoding != Encoding::Plain);
    match slot.dtype {
        Some(declared) if declared != given && !(given.is_float() && is_quantized) => {
            let or_floats = if is_quantized { " or floats" } else { "" };
            Err(fault!(
                DType,
                "the model takes {declared}{or_floats}, but was given {given}"
            ))
        }
        _ => Ok(()),
    }
}

/// The value for an input that has passed [`check`].
pub(super) fn take<'c>(slot: &Slot, given: &Tensor<'c>) -> Result<Value<'c>> {
    let Encoding::Levels(levels) = slot.encoding else {
        return Ok(given.clone().into());
    };
    let levels = match given.dtype() {
        DType::I8 => QuantizedTensor::new(given.clone(), levels),
        DType::U8 => {
            let zero_point = levels.zero_point.cast_unsigned() ^ 0x80;
            QuantizedTensor::from_unsigned(given, levels.scale, zero_point)
        }
        _ => given.cast(DType::F32)?.quantize(levels),
    };
    Ok(levels?.into())
}

/// A result in the file's dtype.
pub(super) fn stored<'c>(
    ctx: &'c Context<'c>,
    slot: &Slot,
    value: &Value<'c>,
) -> Result<Tensor<'c>> {
    match value {
        Value::Quantized(levels) if slot.dtype == Some(DType::U8) => Ok(levels.to_unsigned()?),
        _ if matches!(slot.encoding, Encoding::Scaled(_)) => real(ctx, slot, value),
        // In training, ONNX's levels are held as floats.
        Value::Tensor(levels) if levels.requires_grad() => {
            Ok(levels.cast(slot.dtype.unwrap_or(levels.dtype()))?)
        }
        _ => value.stored(ctx),
    }
}

/// A result as the numbers that it stands for.
pub(super) fn real<'c>(ctx: &'c Context<'c>, slot: &Slot, value: &Value<'c>) -> Result<Tensor<'c>> {
    value.real(ctx, &slot.encoding)
}
