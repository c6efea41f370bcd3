//! Functions of one or two levels, and the bits that mark what was clipped.

use demitasse_kernels::int8::{Arithmetic, Binary};

use super::super::convert::levels_at;
use super::fixed_point::{factor, look_up, narrow_steps, scaled, steps, wrap};
use crate::{DType, Result, Scalar, Tensor};

/// `f` of each level, through a table.
pub fn look_up_levels<'c>(
    levels: &Tensor<'c>,
    dtype: DType,
    f: &dyn Fn(i8) -> Scalar,
) -> Result<Tensor<'c>> {
    let entry = |index: usize| f((index as i32 - 128) as i8);
    look_up(&narrow_steps(levels, i8::MIN)?, (dtype, 256), &entry)
}

pub fn binary<'c>(binary: &Binary, levels: [&Tensor<'c>; 2]) -> Result<Tensor<'c>> {
    let [of_a, of_b, output] = &binary.quantizations;
    let (a, b) = (steps(levels[0], of_a)?, steps(levels[1], of_b)?);
    let scale =
        |x: &Tensor<'c>, place: usize| scaled(x, &factor(x, binary.multipliers[place].to_words())?);
    let aligned =
        |x: &Tensor<'c>, place| scale(&x.mul(1 << binary.arithmetic.extra_bits())?, place);
    let difference = || aligned(&a, 0)?.sub(aligned(&b, 1)?);
    let steps = match binary.arithmetic {
        Arithmetic::Add => scale(&aligned(&a, 0)?.add(aligned(&b, 1)?)?, 2)?,
        Arithmetic::Sub => scale(&difference()?, 2)?,
        Arithmetic::Mul => scale(&a.mul(&b)?, 2)?,
        Arithmetic::SquaredDifference => {
            let difference = difference()?;
            scale(&wrap(&difference.mul(&difference)?)?, 2)?
        }
        Arithmetic::Prelu => a.ge(0)?.where_cond(scale(&a, 0)?, scale(&a.mul(&b)?, 2)?)?,
        // A table of all pairs serves what has no short formula.
        _ => {
            let entry = |pair: usize| binary.level((pair >> 8) as i8, pair as i8).into();
            let bytes = |levels: &Tensor<'c>| levels.cast(DType::I32)?.bitwise_and(0xff);
            let pairs = bytes(levels[0])?.mul(256)?.add(bytes(levels[1])?)?;
            return look_up(&pairs, (DType::I8, 1 << 16), &entry);
        }
    };
    levels_at(&steps, output)
}

/// The worth of each bit of a byte.
fn bit_values<'c>(like: &Tensor<'c>) -> Result<Tensor<'c>> {
    like.table(DType::I32, 8, &|bit| Scalar::Int(1 << bit))
}

pub fn mark_unclipped<'c>(levels: &Tensor<'c>, clip: [i8; 2]) -> Result<Tensor<'c>> {
    let ([min, max], len) = (clip.map(i32::from), levels.numel());
    let marks = levels.gt(min)?.logical_and(&levels.lt(max)?)?;
    let marks = marks.cast(DType::I32)?.reshape([len])?;
    let bytes = (marks.pad(0, 0, len.next_multiple_of(8) - len)?).reshape([len.div_ceil(8), 8])?;
    bytes
        .mul(bit_values(levels)?)?
        .sum([1], false)?
        .cast(DType::I8)
}

pub fn keep_unclipped<'c>(gradient: &Tensor<'c>, bits: &Tensor<'c>) -> Result<Tensor<'c>> {
    let bytes = bits.cast(DType::I32)?.unsqueeze(-1)?;
    let clipped = bytes.bitwise_and(bit_values(bits)?)?.eq(0)?.flatten(0, 1)?;
    let clipped = clipped.narrow(0, 0, gradient.numel())?;
    gradient.masked_fill(&clipped.reshape(gradient.dims())?, 0)
}
