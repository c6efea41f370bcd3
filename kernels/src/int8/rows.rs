//! Functions of whole rows: softmax, its logarithm and L2 normalisation.

use super::fixed_point::{exp, inverse_sqrt, log, reciprocal, rescale};
use super::unary::radius;
use super::{Multiplier, Quantization, rounding_doubling_high_mul, rounding_shift_right};
use crate::SizeError;
use crate::sizes::check_len;

/// Each row of `len` levels, beside its output.
fn rows<'a>(
    len: usize,
    input: &'a [i8],
    output: &'a mut [i8],
) -> Result<impl Iterator<Item = (&'a [i8], &'a mut [i8])>, SizeError> {
    if len == 0 || !input.len().is_multiple_of(len) {
        return Err(SizeError::Input);
    }
    check_len(output.len(), &[input.len()], SizeError::Output)?;
    Ok(input.chunks_exact(len).zip(output.chunks_exact_mut(len)))
}

/// The softmax of `beta · x`. Its results are in [`Quantization::PROBABILITY`].
#[derive(Clone, Copy, Debug)]
pub struct Softmax {
    /// To fixed point with five bits before the point.
    multiplier: Multiplier,
    /// A level that is further than this below the greatest adds nothing.
    radius: i32,
}

impl Softmax {
    /// The bits that an exponential loses when it is summed.
    #[doc(hidden)]
    pub const SUM_BITS: u32 = 12;

    /// `None` if `beta · scale` is negative or NaN.
    pub const fn new(scale: f32, beta: f32) -> Option<Self> {
        let real = beta as f64 * scale as f64 * (1 << 26) as f64;
        let most = i32::MAX as f64;
        match Multiplier::new(if real > most { most } else { real }) {
            Some(multiplier) => Some(Self {
                multiplier,
                radius: radius(31 << 26, multiplier),
            }),
            None => None,
        }
    }

    /// `beta · x` for a level that is `below` its row's greatest, with 26 bits after the point. `None`
    /// if that is too far.
    #[doc(hidden)]
    pub fn exponent(&self, below: u8) -> Option<i32> {
        let below = i32::from(below);
        (below <= self.radius).then(|| self.multiplier.apply(-below))
    }

    /// The exponential of that, with 31 bits after the point.
    #[doc(hidden)]
    pub fn exp(&self, below: u8) -> i32 {
        self.exponent(below).map_or(0, |exponent| exp(exponent, 5))
    }

    /// A row's greatest level, and the sum of its exponentials. That saturates at 4096.
    fn greatest_and_sum(&self, row: &[i8]) -> (i8, i32) {
        let greatest = row.iter().copied().fold(i8::MIN, i8::max);
        let exps = row.iter().map(|&level| self.exp(greatest.abs_diff(level)));
        let terms = exps.map(|exp| rounding_shift_right(exp, Self::SUM_BITS));
        (greatest, terms.fold(0, i32::saturating_add))
    }

    /// Works on rows of `len` levels.
    pub fn apply(&self, len: usize, input: &[i8], output: &mut [i8]) -> Result<(), SizeError> {
        for (row, results) in rows(len, input, output)? {
            let (greatest, sum) = self.greatest_and_sum(row);
            let (share, zeros) = reciprocal(sum);
            for (result, &level) in results.iter_mut().zip(row) {
                let scaled = rounding_doubling_high_mul(share, self.exp(greatest.abs_diff(level)));
                let steps = rounding_shift_right(scaled, Self::SUM_BITS + 23 - zeros);
                *result = Quantization::PROBABILITY.level_at(steps);
            }
        }
        Ok(())
    }

    /// The logarithm of [`apply`](Self::apply), in [`Quantization::LOG_PROBABILITY`]. Results for a
    /// row whose exponentials sum to over 4096 are too high.
    pub fn apply_log(&self, len: usize, input: &[i8], output: &mut [i8]) -> Result<(), SizeError> {
        for (row, results) in rows(len, input, output)? {
            let (greatest, sum) = self.greatest_and_sum(row);
            let log_of_sum = log(sum);
            for (result, &level) in results.iter_mut().zip(row) {
                let exponent = self.exponent(greatest.abs_diff(level)).unwrap_or(i32::MIN);
                let steps = rounding_shift_right(exponent.saturating_sub(log_of_sum), 22);
                *result = Quantization::LOG_PROBABILITY.level_at(steps);
            }
        }
        Ok(())
    }
}

/// Divides each row of `len` levels by its length. The results are in [`Quantization::UNIT`].
pub fn l2_normalize(
    from: &Quantization,
    len: usize,
    input: &[i8],
    output: &mut [i8],
) -> Result<(), SizeError> {
    for (row, results) in rows(len, input, output)? {
        let steps = row.iter().map(|&level| from.steps(level));
        let squares = (steps.clone()).fold(0_i32, |sum, steps| sum.saturating_add(steps * steps));
        let [mantissa, shift] = inverse_sqrt(squares);
        for (result, steps) in results.iter_mut().zip(steps) {
            *result = Quantization::UNIT.level_at(rescale(steps, [mantissa, shift + 7]));
        }
    }
    Ok(())
}
