//! Pools, sums, and functions of whole rows.

use demitasse_kernels::Axis;
use demitasse_kernels::int8::{LOG_CONSTANTS, Quantization, RECIPROCAL_START, SQRT_HALF, Softmax};

use super::super::convert::levels_at;
use super::fixed_point::{
    factor, leading_zeros, look_up, mul, narrow_steps, power_of_two, rescale, rounding_divide,
    rounding_shift_right, saturating_shift_left, scaled_levels, steps,
};
use crate::ops::window::channels_last::{Convolved, channels_first};
use crate::{DType, Result, Tensor};

pub fn average_pool<'c>(levels: &Tensor<'c>, axes: [Axis; 2]) -> Result<Tensor<'c>> {
    let [height, width] = axes;
    let window_sums = |images: &Tensor<'c>| {
        let (batch, channels) = (images.dim(0)?, images.dim(3)?);
        let sums = images.new_zeros([batch, height.output, width.output, channels])?;
        let ones = images.new_zeros([channels, 1, height.kernel, width.kernel])?;
        ones.fill(1)?;
        let convolved = Convolved {
            axes,
            input: &channels_first(images)?,
            weight: &ones,
            output: &channels_first(&sums)?,
        };
        convolved.add_to_output().map(|()| sums)
    };
    let levels = levels.cast(DType::I32)?;
    let inside = levels.new_zeros([1, height.input, width.input, 1])?;
    inside.fill(1)?;
    rounding_divide(&window_sums(&levels)?, &window_sums(&inside)?)?.cast(DType::I8)
}

/// Sums the middle axis of three.
pub fn reduce<'c>(
    levels: &Tensor<'c>,
    input: &Quantization,
    words: [i32; 2],
    output: &Quantization,
) -> Result<Tensor<'c>> {
    let sums = narrow_steps(levels, input.zero_point)?.sum([1], false)?;
    scaled_levels(&sums, &factor(&sums, words)?, output)
}

/// For each level, how far it is below its row's greatest and its exponential. Then each row's sum.
fn exponentials<'c>(softmax: &Softmax, rows: &Tensor<'c>) -> Result<[Tensor<'c>; 3]> {
    let rows = rows.cast(DType::I32)?;
    let below = rows.max([1], true)?.sub(&rows)?;
    let exps = look_up(&below, (DType::I64, 256), &|it| {
        softmax.exp(it as u8).into()
    })?;
    let sums = rounding_shift_right(&exps, Softmax::SUM_BITS)?.sum([1], true)?;
    Ok([below, exps, sums.clamp_max(i32::MAX)?])
}

/// `1 / (2 · half)`, for `half` from ½ to 1.
fn reciprocal<'c>(half: &Tensor<'c>) -> Result<Tensor<'c>> {
    let mut estimate = mul(half, RECIPROCAL_START[1])?.add(RECIPROCAL_START[0])?;
    for _ in 0..3 {
        let error = mul(half, &estimate)?.neg()?.add(1 << 29)?;
        estimate = estimate.add(saturating_shift_left(&mul(&estimate, error)?, 2)?)?;
    }
    saturating_shift_left(&estimate, 1)
}

pub fn softmax<'c>(softmax: &Softmax, rows: &Tensor<'c>) -> Result<Tensor<'c>> {
    let [_, exps, sums] = exponentials(softmax, rows)?;
    let zeros = leading_zeros(&sums)?;
    let scaled = mul(
        &exps,
        reciprocal(&sums.mul(power_of_two(&zeros)?)?.div(2)?)?,
    )?;
    let bits = zeros.neg()?.add(i64::from(Softmax::SUM_BITS) + 23)?;
    levels_at(
        &rounding_divide(&scaled, &power_of_two(&bits)?)?,
        &Quantization::PROBABILITY,
    )
}

fn log<'c>(x: &Tensor<'c>) -> Result<Tensor<'c>> {
    let [ln_2, centre, cubic, quadratic, constant, linear] = LOG_CONSTANTS;
    let zeros = [
        leading_zeros(x)?.sub(1)?,
        leading_zeros(&mul(x, SQRT_HALF)?)?.sub(1)?,
    ];
    let raised = |way: usize| x.mul(power_of_two(&zeros[way])?)?.clamp_max(i32::MAX);
    let r = saturating_shift_left(&mul(&raised(0)?, SQRT_HALF)?, 1)?.minimum(raised(1)?)?;
    let quarters = zeros[0]
        .mul(-4)?
        .add(45)?
        .maximum(zeros[1].mul(-4)?.add(47)?)?;

    let (mean, q) = (r.add(centre + 1)?.div(2)?, r.sub(centre)?.mul(2)?);
    let q2 = mul(&q, &q)?;
    let numerator = mul(&q, &r)?.add(mul(&mul(&q, &q2)?, cubic)?)?;
    let excess = mul(&mean, mul(&q2, quadratic)?.add(&q)?.add(constant)?)?.add(mul(&q, linear)?)?;
    let share = reciprocal(&excess.add(1_i64 << 31)?.div(2)?)?;
    let fraction = mul(&rounding_shift_right(&numerator, 6)?, share)?;
    saturating_shift_left(&mul(&quarters.mul(1 << 23)?, ln_2)?.add(fraction)?, 1)
}

pub fn log_softmax<'c>(softmax: &Softmax, rows: &Tensor<'c>) -> Result<Tensor<'c>> {
    let [below, _, sums] = exponentials(softmax, rows)?;
    let exponent = |it: usize| softmax.exponent(it as u8).unwrap_or(i32::MIN).into();
    let logs = look_up(&below, (DType::I64, 256), &exponent)?.sub(log(&sums)?)?;
    levels_at(
        &rounding_shift_right(&logs, 22)?,
        &Quantization::LOG_PROBABILITY,
    )
}

pub fn l2_normalize<'c>(from: &Quantization, rows: &Tensor<'c>) -> Result<Tensor<'c>> {
    let steps = steps(rows, from)?;
    let squares = steps.mul(&steps)?.sum([1], true)?.clamp_max(i32::MAX)?;

    let pairs = leading_zeros(&squares)?.sub(1)?.div(2)?.sub(1)?;
    let scaled = squares.mul(power_of_two(&pairs.mul(2)?)?)?;
    let half = rounding_shift_right(&scaled.div(power_of_two(&pairs.mul(-2)?)?)?.div(2)?, 1)?;
    let mut estimate = half.full_like(1 << 28)?;
    for _ in 0..5 {
        let cube = saturating_shift_left(&mul(&mul(&estimate, &estimate)?, &estimate)?, 6)?;
        estimate = saturating_shift_left(&mul(&estimate, 3 << 27)?.sub(mul(&half, cube)?)?, 3)?;
    }
    let (shift, is_unit) = (pairs.sub(11)?, squares.le(1)?);
    let mantissa = mul(&estimate, SQRT_HALF)?.mul(power_of_two(&shift)?)?;
    let mantissa = mantissa.masked_fill(&is_unit, i32::MAX)?;
    let shift = shift.clamp_max(0)?.add(7)?;
    levels_at(&rescale(&steps, &mantissa, &shift)?, &Quantization::UNIT)
}
