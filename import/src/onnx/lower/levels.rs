//! ONNX's quantised values: plain integer tensors, whose scales and zero points are other tensors.
//! Ties round to even.
//!
//! Only floats have gradients. So levels that come from a tracked tensor are held as whole f32
//! numbers, and every function here takes those too.

use demitasse_core::quantized::onnx;
use demitasse_core::{DType, Tensor};

use crate::error::Result;
use crate::operator::axis_of;

/// Rounds numbers that are in units of the scale to levels of `dtype`. A gradient passes straight
/// through, but for levels at a limit.
pub(super) fn round_to_levels<'c>(
    steps: &Tensor<'c>,
    zero: Option<&Tensor<'c>>,
    dtype: DType,
) -> Result<Tensor<'c>> {
    let mut levels = steps.detach()?.round()?;
    if let Some(zero) = zero {
        levels = levels.add(zero.detach()?.cast(DType::F32)?)?;
    }
    let (least, most) = match dtype {
        DType::U8 => (0, 255),
        DType::I8 => (-128, 127),
        DType::I16 => (i16::MIN, i16::MAX),
        _ => return Err(fault!(Unsupported, "levels of {dtype}")),
    };
    // The cast saturates.
    let stored = levels.cast(dtype)?;
    if !steps.requires_grad() {
        return Ok(stored);
    }
    let is_inside = stored.gt(least)?.logical_and(&stored.lt(most)?)?;
    let zeros_with_history = is_inside.where_cond(steps.sub(steps.detach()?)?, 0)?;
    Ok(stored.cast(DType::F32)?.add(zeros_with_history)?)
}

/// The levels of f32 numbers. Scales and zero points broadcast over them.
pub(super) fn quantize<'c>(
    x: &Tensor<'c>,
    scale: &Tensor<'c>,
    zero: Option<&Tensor<'c>>,
    dtype: DType,
) -> Result<Tensor<'c>> {
    let is_plain = |it: &Tensor<'_>| it.dtype() == DType::F32 && !it.requires_grad();
    let is_whole = scale.rank() == 0 && zero.is_none_or(|it| it.rank() == 0);
    if !(is_plain(x) && is_plain(scale) && is_whole && onnx::is_byte(dtype) && onnx::is_fused(x)) {
        return round_to_levels(&x.div(scale)?, zero, dtype);
    }
    let zero = zero
        .cloned()
        .map_or_else(|| scale.zeros_like()?.cast(dtype), Ok)?;
    // Channels that are last then stay so from one convolution to the next.
    Ok(x.in_memory_order(|x| onnx::quantize(x, scale, &zero))?)
}

/// Levels less their zero point, in `dtype`.
pub(super) fn centered<'c>(
    levels: &Tensor<'c>,
    zero: Option<&Tensor<'c>>,
    dtype: DType,
) -> Result<Tensor<'c>> {
    let levels = levels.cast(dtype)?;
    Ok(zero.map_or(Ok(levels.clone()), |zero| levels.sub(zero.cast(dtype)?))?)
}

/// The dtype in which products of these levels are summed.
pub(super) fn sum_dtype(operands: &[&Tensor<'_>]) -> DType {
    if operands.iter().any(|it| it.dtype().is_float()) {
        DType::F32
    } else {
        DType::I32
    }
}

/// Scales or zero points, shaped to broadcast over a tensor of `rank` axes. A vector has one for each
/// place on `axis`.
pub(super) fn spread<'c>(numbers: &Tensor<'c>, axis: i64, rank: usize) -> Result<Tensor<'c>> {
    Ok(match *numbers.dims() {
        [] | [1] => numbers.reshape([])?,
        [len] => {
            let mut dims = vec![1; rank - axis_of(axis, rank)?];
            dims[0] = len;
            numbers.reshape(dims)?
        }
        _ => numbers.clone(),
    })
}

/// Gives u8 levels over the range of `x` and 0, with their scale and zero point.
pub(super) fn quantize_to_own_range<'c>(x: &Tensor<'c>) -> Result<[Tensor<'c>; 3]> {
    let values = x.detach()?;
    let (min, max) = (
        values.min_all()?.clamp_max(0)?,
        values.max_all()?.clamp_min(0)?,
    );
    let range = max.sub(&min)?;
    let scale = range
        .div(range.full_like(255)?)?
        .masked_fill(&range.eq(0)?, 1)?;
    let zero = min.neg()?.div(&scale)?.round()?.cast(DType::U8)?;
    let mut levels = quantize(&values, &scale, Some(&zero), DType::U8)?;
    if x.requires_grad() {
        // The range is that of `x` itself, so nothing is clipped.
        let steps = x.div(&scale)?;
        levels = levels.cast(DType::F32)?.add(steps.sub(steps.detach()?)?)?;
    }
    Ok([levels, scale, zero])
}
