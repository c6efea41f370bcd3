//! Fixed-point arithmetic on tensors of i64, whose values fit an i32.

use demitasse_kernels::int8::Quantization;

use super::super::convert::levels_at;
use crate::{DType, Result, Scalar, Tensor, TensorOrScalar};

/// How far levels are above their zero point, as i32.
pub fn narrow_steps<'c>(levels: &Tensor<'c>, zero_point: i8) -> Result<Tensor<'c>> {
    levels.cast(DType::I32)?.sub(i32::from(zero_point))
}

/// As [`narrow_steps`], as i64.
pub fn steps<'c>(levels: &Tensor<'c>, of: &Quantization) -> Result<Tensor<'c>> {
    levels.cast(DType::I64)?.sub(i32::from(of.zero_point))
}

/// `entry(index)` for each index, which is below `len`.
pub fn look_up<'c>(
    indexes: &Tensor<'c>,
    (dtype, len): (DType, usize),
    entry: &dyn Fn(usize) -> Scalar,
) -> Result<Tensor<'c>> {
    let table = indexes.table(dtype, len, entry)?;
    (table.index_select(0, &indexes.reshape([indexes.numel()])?)?).reshape(indexes.dims())
}

/// `2^bits`, or 1 where `bits` is negative.
pub fn power_of_two<'c>(bits: &Tensor<'c>) -> Result<Tensor<'c>> {
    look_up(&bits.clamp(0, 62)?, (DType::I64, 63), &|bits| {
        Scalar::Int(1 << bits)
    })
}

/// The zeros above the top bit of a 32-bit number, for a column of them.
pub fn leading_zeros<'c>(column: &Tensor<'c>) -> Result<Tensor<'c>> {
    let powers = column.table(DType::I64, 32, &|bits| Scalar::Int(1 << bits))?;
    column.lt(&powers)?.cast(DType::I64)?.sum([-1], true)
}

/// Keeps the low 32 bits.
pub fn wrap<'c>(x: &Tensor<'c>) -> Result<Tensor<'c>> {
    x.cast(DType::I32)?.cast(DType::I64)
}

pub fn saturating_shift_left<'c>(x: &Tensor<'c>, bits: u32) -> Result<Tensor<'c>> {
    x.mul(1_i64 << bits)?.clamp(i32::MIN, i32::MAX)
}

/// `a · b / 2³¹`, with ties rounded up.
pub fn mul<'c>(a: &Tensor<'c>, b: impl TensorOrScalar<'c>) -> Result<Tensor<'c>> {
    a.mul(b)?.add(1 << 30)?.floor_divide(1_i64 << 31)
}

/// `x / divisor`, with ties rounded away from 0.
pub fn rounding_divide<'c>(x: &Tensor<'c>, divisor: &Tensor<'c>) -> Result<Tensor<'c>> {
    x.clamp(-1, 1)?.mul(divisor.div(2)?)?.add(x)?.div(divisor)
}

pub fn rounding_shift_right<'c>(x: &Tensor<'c>, bits: u32) -> Result<Tensor<'c>> {
    (x.clamp(-1, 1)?.mul(1_i64 << (bits - 1))?.add(x)?).div(1_i64 << bits)
}

/// As `Multiplier::apply`.
pub fn rescale<'c>(
    x: &Tensor<'c>,
    mantissa: &Tensor<'c>,
    shift: &Tensor<'c>,
) -> Result<Tensor<'c>> {
    let raised = wrap(&x.mul(power_of_two(shift)?)?)?;
    rounding_divide(&mul(&raised, mantissa)?, &power_of_two(&shift.neg()?)?)
}

/// A mantissa and a shift, on the device of `like`.
pub fn factor<'c>(like: &Tensor<'c>, words: [i32; 2]) -> Result<Tensor<'c>> {
    like.table(DType::I32, 2, &|word| words[word].into())
}

/// Scales integers by `factors`, whose last axis holds a mantissa and a shift.
pub fn scaled<'c>(x: &Tensor<'c>, factors: &Tensor<'c>) -> Result<Tensor<'c>> {
    let factors = factors.cast(DType::I64)?;
    rescale(
        &x.cast(DType::I64)?,
        &factors.select(-1, 0)?,
        &factors.select(-1, 1)?,
    )
}

/// The levels that are [`scaled`] sums above the zero point.
pub fn scaled_levels<'c>(
    sums: &Tensor<'c>,
    factors: &Tensor<'c>,
    output: &Quantization,
) -> Result<Tensor<'c>> {
    levels_at(&scaled(sums, factors)?, output)
}
