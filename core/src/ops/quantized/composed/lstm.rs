//! The elementwise work of an LSTM.

use demitasse_kernels::int8::{LOGISTIC_TABLE, LstmCell, Multiplier, Quantization};

use super::fixed_point::{factor, look_up, scaled, scaled_levels};
use crate::{DType, Result, Scalar, Tensor};

pub fn saturate<'c>(x: &Tensor<'c>) -> Result<Tensor<'c>> {
    x.clamp(i32::from(i16::MIN), i32::from(i16::MAX))
}

/// `x` scaled to 16 bits, as i32.
pub fn gate_part<'c>(x: &Tensor<'c>, multiplier: Multiplier) -> Result<Tensor<'c>> {
    saturate(&scaled(x, &factor(x, multiplier.to_words())?)?)?.cast(DType::I32)
}

/// `limit` is the result from the table's last entry on.
fn interpolate<'c>(place: &Tensor<'c>, bits: u32, limit: i32) -> Result<Tensor<'c>> {
    let place = place.abs()?;
    let (index, fraction) = (place.div(1 << bits)?, place.bitwise_and((1 << bits) - 1)?);
    let entry = |next: usize| {
        let entry = |at: usize| Scalar::Int(LOGISTIC_TABLE[at + next].into());
        look_up(&index.clamp_max(254)?, (DType::I32, 255), &entry)
    };
    let (low, high) = (entry(0)?, entry(1)?);
    let line = high.sub(&low)?.mul(fraction)?.add(low.mul(1 << bits)?)?;
    line.masked_fill(&index.ge(255)?, limit)
}

fn logistic<'c>(x: &Tensor<'c>) -> Result<Tensor<'c>> {
    let rounded = (interpolate(&x.mul(3)?, 9, 0x7fff << 10)?.add(1 << 9)?).div(1 << 10)?;
    x.lt(0)?.where_cond(rounded.neg()?.add(1 << 15)?, &rounded)
}

fn tanh<'c>(x: &Tensor<'c>, power: i32) -> Result<Tensor<'c>> {
    let place = match 12 + power {
        up @ 0.. => x.mul(3 << up)?,
        down => x.mul(3)?.add(1 << (-down - 1))?.floor_divide(1 << -down)?,
    };
    let logistic = interpolate(&place, 8, 0xffff << 8)?;
    let rounded = logistic.add((1 << 7) - (1 << 23))?.div(1 << 8)?;
    rounded.mul(place.clamp(-1, 1)?)
}

pub fn update_cell<'c>(
    lstm: &LstmCell,
    [input, forget, candidate, cell]: [&Tensor<'c>; 4],
) -> Result<Tensor<'c>> {
    let ([of_old, of_new, _], [min, max]) = (lstm.multipliers(), lstm.limits());
    let kept = gate_part(&logistic(forget)?.mul(cell)?, of_old)?;
    let added = gate_part(&logistic(input)?.mul(tanh(candidate, -12)?)?, of_new)?;
    kept.add(added)?.clamp(min, max)
}

pub fn hidden<'c>(
    lstm: &LstmCell,
    power: i32,
    [gate, cell]: [&Tensor<'c>; 2],
    output: &Quantization,
) -> Result<Tensor<'c>> {
    let product = logistic(gate)?.mul(tanh(cell, power)?)?;
    scaled_levels(
        &product,
        &factor(gate, lstm.multipliers()[2].to_words())?,
        output,
    )
}
