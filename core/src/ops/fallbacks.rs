//! Slow ways to do the work of some kernels, made only of operations that every device has.
//!
//! A device with memory of its own has no portable kernel behind it. If it was written before a kind
//! was added, it declines that kind, and the function here gives the same result.

use core::f64::consts::{FRAC_PI_2, PI};

use crate::pattern::Pattern;
use crate::platform::FALLBACKS;
use crate::{DType, ErrorKind, Forward, Result, Tensor};

/// The outcome of a kernel, or that of `fallback` if the device does not have the kernel.
#[inline(always)]
pub(super) fn unless_declined<T>(
    outcome: Result<T>,
    fallback: impl FnOnce() -> Result<T>,
) -> Result<T> {
    match outcome {
        Err(error) if FALLBACKS && error.kind() == ErrorKind::Unsupported => fallback(),
        outcome => outcome,
    }
}

/// The two inputs in their wide dtype.
fn wide_inputs<'c>(forward: &Forward<'_, 'c>) -> Result<[Tensor<'c>; 2]> {
    let wide = forward.input(0)?.dtype().wide();
    Ok([forward.input(0)?.cast(wide)?, forward.input(1)?.cast(wide)?])
}

/// `Map::Remainder`.
pub(super) fn remainder<'c>(forward: &mut Forward<'_, 'c>) -> Result<Tensor<'c>> {
    let [a, b] = wide_inputs(forward)?;
    let (rest, is_opposed) = truncated_remainder(&a, &b)?;
    let floored = is_opposed.where_cond(rest.add(&b)?, &rest)?;
    floored.cast(forward.input(0)?.dtype())
}

/// `Map::FloorDivide`.
pub(super) fn floor_divide<'c>(forward: &mut Forward<'_, 'c>) -> Result<Tensor<'c>> {
    let [a, b] = wide_inputs(forward)?;
    let (rest, is_opposed) = truncated_remainder(&a, &b)?;
    let mut quotient = a.sub(rest)?.div(&b)?.sub(is_opposed.cast(a.dtype())?)?;
    if a.dtype().is_float() {
        let (below, plain) = (quotient.floor()?, a.div(&b)?);
        let nearest = (quotient.sub(&below)?.gt(0.5)?).where_cond(below.add(1)?, &below)?;
        let signed = quotient.eq(0)?.where_cond(plain.mul(0)?, nearest)?;
        quotient = b.eq(0)?.where_cond(plain, signed)?;
    }
    quotient.cast(forward.input(0)?.dtype())
}

/// Rust's `a % b`, and where it is not zero and has the other sign than `b`.
fn truncated_remainder<'c>(a: &Tensor<'c>, b: &Tensor<'c>) -> Result<(Tensor<'c>, Tensor<'c>)> {
    let rest = match a.dtype().is_float() {
        true => fmod(a, b)?,
        false => a.sub(a.div(b)?.mul(b)?)?.masked_fill(&b.eq(0)?, 0)?,
    };
    let is_opposed = rest.ne(0)?.bitwise_and(rest.lt(0)?.ne(b.lt(0)?)?)?;
    Ok((rest, is_opposed))
}

/// Long division in base 2, whose every step is exact. The host reads how many steps it takes.
fn fmod<'c>(a: &Tensor<'c>, b: &Tensor<'c>) -> Result<Tensor<'c>> {
    let divisor = b.abs()?;
    let is_defined = a.isfinite()?.bitwise_and(divisor.gt(0)?)?;
    let mut rest = is_defined.where_cond(a.abs()?, f64::NAN)?;
    let (mut multiple, mut doublings) = (divisor.clone(), 0);
    loop {
        let doubled = multiple.mul(2)?;
        let fits = doubled.le(&rest)?;
        if !fits.any([], false)?.item::<bool>()? {
            break;
        }
        (multiple, doublings) = (fits.where_cond(doubled, &multiple)?, doublings + 1);
    }
    for _ in 0..=doublings {
        rest = multiple
            .le(&rest)?
            .where_cond(rest.sub(&multiple)?, &rest)?;
        multiple = multiple.mul(0.5)?.maximum(&divisor)?;
    }
    // `sign` would lose that of a zero.
    rest.mul(a.eq(0)?.where_cond(a, a.sign()?)?)
}

/// `Map::Atan2`, by an angle of up to π/4 that is then mirrored into its octant.
pub(super) fn atan2<'c>(forward: &mut Forward<'_, 'c>) -> Result<Tensor<'c>> {
    let [y, x] = wide_inputs(forward)?;
    let (rise, run) = (y.abs()?, x.abs()?);
    // Two zeros, or two infinities, have no quotient.
    let ratio = rise.minimum(&run)?.div(rise.maximum(&run)?)?;
    let slope = rise.eq(&run)?.where_cond(rise.sign()?, ratio)?;
    // This is within 0.005. Adding the tangent of the error triples the correct digits.
    let mut angle = slope.div(slope.square()?.affine(0.28, 1)?)?;
    for _ in 0..2 {
        let (sin, cos) = (angle.sin()?, angle.cos()?);
        let error = slope
            .mul(&cos)?
            .sub(&sin)?
            .div(slope.mul(&sin)?.add(&cos)?)?;
        angle = angle.add(error)?;
    }
    let has_minus_sign = |it: &Tensor<'c>| it.lt(0)?.bitwise_or(it.recip()?.lt(0)?);
    angle = rise
        .gt(&run)?
        .where_cond(angle.affine(-1, FRAC_PI_2)?, &angle)?;
    angle = has_minus_sign(&x)?.where_cond(angle.affine(-1, PI)?, &angle)?;
    angle = has_minus_sign(&y)?.where_cond(angle.neg()?, &angle)?;
    angle.cast(forward.input(0)?.dtype())
}

/// `Kind::ArgSort`, by a bitonic network in which every pair is put in the same order. A partner
/// past the end would then never move, so any length will do.
pub(super) fn argsort<'c>(
    x: &Tensor<'c>,
    output: &Pattern,
    descending: bool,
) -> Result<Tensor<'c>> {
    let (ctx, len) = (x.context(), x.dims().last().map_or(1, |&dim| dim as i64));
    let (places, mut positions) = ctx.with_defaults((DType::I32, x.device()), || {
        Result::Ok((ctx.arange(0, len, 1)?, ctx.zeros(x.dims())?))
    })?;
    positions.assign(&places)?;
    let is_less = |a: &Tensor<'c>, b: &Tensor<'c>| a.lt(b)?.bitwise_or(a.isnan()?.lt(b.isnan()?)?);
    for level in (0..31).take_while(|level| 1 << level < len) {
        // Two sorted runs meet back to front, and then ever closer places are compared.
        let distances = (0..level).rev().map(|bit| 1 << bit);
        for mask in [(2i64 << level) - 1].into_iter().chain(distances) {
            let partners = places.bitwise_xor(mask)?;
            let partners = partners.lt(len)?.where_cond(&partners, &places)?;
            let others = positions.index_select(-1, &partners)?;
            let mut pair = [x.gather(-1, &others)?, x.gather(-1, &positions)?];
            if descending {
                pair.reverse();
            }
            let [a, b] = &pair;
            let wins_tie = others.lt(&positions)?.masked_fill(&is_less(b, a)?, false)?;
            let other_is_first = is_less(a, b)?.bitwise_or(wins_tie)?;
            let swaps = other_is_first.eq(places.lt(&partners)?)?;
            positions = swaps.where_cond(&others, &positions)?;
        }
    }
    match output.dims().last() {
        Some(&count) => positions.narrow(-1, 0, count)?.copy(),
        None => Ok(positions),
    }
}

/// `Index::ScatterMax` into a table of these dims, for values up to `most`. The maxima are found a
/// bit at a time, from the highest.
pub(super) fn scatter_max<'c>(
    values: &Tensor<'c>,
    most: usize,
    (axis, index): (isize, &Tensor<'c>),
    dims: &[usize],
) -> Result<Tensor<'c>> {
    let mut maxima = values.new_zeros(dims)?;
    for bit in (0..usize::BITS - most.leading_zeros())
        .rev()
        .map(|place| 1i32 << place)
    {
        let raised = maxima.bitwise_or(bit)?;
        let reaches = values.ge(raised.gather(axis, index)?)?;
        let is_reached = reaches
            .new_zeros(dims)?
            .scatter_add(axis, index, &reaches)?;
        maxima = is_reached.where_cond(raised, &maxima)?;
    }
    Ok(maxima)
}
