//! Functions of two levels.

use super::fixed_point::{reciprocal, rescale};
use super::loops::{self, CHANNEL_BLOCK, Scaling};
use super::slices::{from, from_mut, part_mut};
use super::{Multiplier, Quantization, rounding_doubling_high_mul};
use crate::SizeError;
use crate::sizes::check_len;

/// What a [`Binary`] computes from `a` and `b`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Arithmetic {
    /// `a + b`.
    Add,
    /// `a − b`.
    Sub,
    /// `a · b`.
    Mul,
    /// `a / b`, or 0 where `b` is 0.
    Div,
    /// `(a − b)²`.
    SquaredDifference,
    /// `a` from 0 up, and `a · b` below.
    Prelu,
}

impl Arithmetic {
    /// The bits that the operands gain before they are brought to one scale.
    #[doc(hidden)]
    pub const fn extra_bits(self) -> u32 {
        match self {
            Self::Add | Self::Sub => 20,
            Self::SquaredDifference => 7,
            Self::Mul | Self::Div | Self::Prelu => 0,
        }
    }
}

/// Arithmetic on two levels, each with a quantisation of its own.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Binary {
    /// What it computes.
    pub arithmetic: Arithmetic,
    /// Those of `a`, of `b` and of the result.
    pub quantizations: [Quantization; 3],
    /// For a sum or a difference: from `a` and from `b` to their common scale, and on to the
    /// result's. For the others: from `a` to the result, nothing, and from `a · b` or `a / b` to the
    /// result.
    #[doc(hidden)]
    pub multipliers: [Multiplier; 3],
}

impl Binary {
    /// `None` if the result's scale is too fine for fixed point.
    pub const fn new(arithmetic: Arithmetic, quantizations: [Quantization; 3]) -> Option<Self> {
        let [a, b, result] = quantizations;
        let common = 2.0 * a.scale.max(b.scale) as f64;
        let quotient = a.scale / (b.scale * result.scale);
        let (a, b, result) = (a.scale as f64, b.scale as f64, result.scale as f64);
        let finer = common / (1 << arithmetic.extra_bits()) as f64;
        let reals = match arithmetic {
            Arithmetic::Add | Arithmetic::Sub => [a / common, b / common, finer / result],
            Arithmetic::SquaredDifference => [a / common, b / common, finer * finer / result],
            Arithmetic::Mul => [0.0, 0.0, a * b / result],
            Arithmetic::Div => [0.0, 0.0, quotient as f64],
            Arithmetic::Prelu => [a / result, 0.0, a * b / result],
        };
        let [Some(a), Some(b), Some(result)] = [
            Multiplier::new(reals[0]),
            Multiplier::new(reals[1]),
            Multiplier::new(reals[2]),
        ] else {
            return None;
        };
        // A sum takes 28 bits, so a longer shift to the left could wrap.
        if matches!(arithmetic, Arithmetic::Add | Arithmetic::Sub) && result.to_words()[1] > 3 {
            return None;
        }
        Some(Self {
            arithmetic,
            quantizations,
            multipliers: [a, b, result],
        })
    }

    /// The result for one pair.
    #[inline]
    pub fn level(&self, a: i8, b: i8) -> i8 {
        let [of_a, of_b, of_result] = &self.quantizations;
        let [from_a, from_b, to_result] = self.multipliers;
        let (a, b, bits) = (of_a.steps(a), of_b.steps(b), self.arithmetic.extra_bits());
        let aligned = || (from_a.apply(a << bits), from_b.apply(b << bits));
        let exact = match self.arithmetic {
            Arithmetic::Prelu if a >= 0 => return of_result.level_at(from_a.apply(a)),
            Arithmetic::Div => return of_result.level_at(divide(a, b, to_result)),
            Arithmetic::Mul | Arithmetic::Prelu => a * b,
            Arithmetic::Add => {
                let (a, b) = aligned();
                a.wrapping_add(b)
            }
            Arithmetic::Sub => {
                let (a, b) = aligned();
                a.wrapping_sub(b)
            }
            Arithmetic::SquaredDifference => {
                let (a, b) = aligned();
                a.wrapping_sub(b).wrapping_pow(2)
            }
        };
        of_result.level_at(to_result.apply(exact))
    }

    /// The result for each pair. An operand of one level is paired with all of the other's.
    pub fn apply(&self, a: &[i8], b: &[i8], output: &mut [i8]) -> Result<(), SizeError> {
        for len in [a.len(), b.len()].into_iter().filter(|&len| len != 1) {
            check_len(len, &[output.len()], SizeError::Input)?;
        }
        let is_sum = matches!(self.arithmetic, Arithmetic::Add | Arithmetic::Sub);
        if is_sum && a.len().min(b.len()) > 256 {
            self.sum_by_tables(a, b, output);
            return Ok(());
        }
        let [a_step, b_step] = [a, b].map(|levels| usize::from(levels.len() != 1));
        for (at, level) in output.iter_mut().enumerate() {
            if let (Some(&a), Some(&b)) = (a.get(at * a_step), b.get(at * b_step)) {
                *level = self.level(a, b);
            }
        }
        Ok(())
    }

    /// A long sum or difference brings each of the 256 levels to the common scale only once, and
    /// scales its results as a layer does. Not inlined, so that only it has the tables on its stack.
    #[inline(never)]
    fn sum_by_tables(&self, a: &[i8], b: &[i8], output: &mut [i8]) {
        let [of_a, of_b, of_result] = &self.quantizations;
        let [from_a, from_b, to_result] = self.multipliers;
        let (bits, mut terms) = (self.arithmetic.extra_bits(), [[0; 256]; 2]);
        let is_sub = matches!(self.arithmetic, Arithmetic::Sub);
        let mut byte = 0;
        while byte < 256 {
            let b = from_b.apply(of_b.steps(byte as i8) << bits);
            terms[0][byte] = from_a.apply(of_a.steps(byte as i8) << bits);
            terms[1][byte] = if is_sub { b.wrapping_neg() } else { b };
            byte += 1;
        }
        let scaling = Scaling {
            multipliers: &[to_result],
            step: 0,
            zero: of_result.zero_point,
        };
        let (mut sums, mut done) = ([0; CHANNEL_BLOCK], 0);
        while done < output.len() {
            let sums = part_mut(&mut sums, 0, output.len() - done);
            add_terms(&terms, from(a, done), from(b, done), sums);
            loops::requantize_row(sums, scaling, from_mut(output, done));
            done += sums.len();
        }
        if !matches!(of_result.clip, [i8::MIN, i8::MAX]) {
            loops::clip(output, of_result.clip);
        }
    }
}

/// Sets each of `sums` to the terms of a level of `a` and one of `b`, whose bytes index `terms`.
#[inline(never)]
fn add_terms([of_a, of_b]: &[[i32; 256]; 2], a: &[i8], b: &[i8], sums: &mut [i32]) {
    if a.len() < sums.len() || b.len() < sums.len() {
        return;
    }
    let mut at = 0;
    while at < sums.len() {
        sums[at] = of_a[a[at] as u8 as usize].wrapping_add(of_b[b[at] as u8 as usize]);
        at += 1;
    }
}

/// Multiplies by the reciprocal, with `a` shifted as far left as it goes.
fn divide(a: i32, b: i32, multiplier: Multiplier) -> i32 {
    let (a, b) = (a * b.signum(), b.abs());
    if a == 0 {
        return 0;
    }
    let (share, zeros) = reciprocal(b);
    let room = (a ^ a >> 31).leading_zeros() - 1;
    let [mantissa, shift] = multiplier.to_words();
    let shift = shift - (31 - zeros + room) as i32;
    let quotient = rounding_doubling_high_mul(a << room, share);
    match shift {
        ..=0 => rescale(quotient, [mantissa, shift]),
        _ => quotient,
    }
}
