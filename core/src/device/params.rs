//! The numbers that an operation takes beside its tensors.

use crate::meta::{DType, Element, Scalar};
use crate::{Result, error};

/// An operation's numbers, small enough to keep on the tape: three scalars, or six words, or a mix
/// in which scalar `i` takes the place of words `2i` and `2i + 1`.
///
/// Each built-in [`Kind`](super::Kind) has a typed reader of them; these methods are for operations of
/// your own. A place past the end reads as 0 and cannot be set.
///
/// ```
/// use demitasse::device::Params;
///
/// let params = Params::NONE.with_float(0, 0.5).with_word(2, 7);
/// assert_eq!((params.float(0), params.word(2)), (0.5, 7));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Params([u32; 6]);

impl Params {
    /// All zeros.
    pub const NONE: Self = Self([0; 6]);

    /// Scalars for operands of `dtype`: floats for a float dtype, and integers for any other, for
    /// which a fraction is an error.
    pub fn scalars(dtype: DType, values: &[Scalar]) -> Result<Self> {
        let mut params = Self::NONE;
        for (place, &value) in values.iter().enumerate() {
            let bits = match value {
                _ if dtype.is_float() => f64::from_scalar(value).to_bits(),
                Scalar::Int(int) => int as u64,
                Scalar::Float(float) => match whole(float) {
                    Some(int) => int as u64,
                    None => {
                        return Err(error!(
                            DType,
                            "a scalar for {} must be a whole number: cast first", dtype
                        ));
                    }
                },
            };
            params = params.with_bits(place, bits);
        }
        Ok(params)
    }

    /// Sets scalar 0, 1 or 2 to a float.
    #[must_use]
    #[inline]
    pub const fn with_float(self, place: usize, value: f64) -> Self {
        self.with_bits(place, value.to_bits())
    }

    /// Sets one of words 0 to 5.
    #[must_use]
    #[inline]
    pub const fn with_word(mut self, place: usize, value: u32) -> Self {
        if place < self.0.len() {
            self.0[place] = value;
        }
        self
    }

    /// Scalar 0, 1 or 2 of an operation on floats.
    #[inline]
    pub const fn float(&self, place: usize) -> f64 {
        f64::from_bits(self.int(place) as u64)
    }

    /// Scalar 0, 1 or 2 of an operation on integers or bools.
    #[inline]
    pub const fn int(&self, place: usize) -> i64 {
        let low = place.saturating_mul(2);
        self.word(low) as i64 | (self.word(low | 1) as i64) << 32
    }

    /// Scalar 0, 1 or 2 of an operation on `T`, converted to `T`.
    #[inline]
    pub fn scalar<T: Element>(&self, place: usize) -> T {
        T::from_scalar(match T::DTYPE.is_float() {
            true => Scalar::Float(self.float(place)),
            false => Scalar::Int(self.int(place)),
        })
    }

    /// One of words 0 to 5.
    #[inline]
    pub const fn word(&self, place: usize) -> u32 {
        if place < self.0.len() {
            self.0[place]
        } else {
            0
        }
    }

    #[inline]
    pub(super) const fn with_bits(self, place: usize, bits: u64) -> Self {
        let low = place.saturating_mul(2);
        self.with_word(low, bits as u32)
            .with_word(low | 1, (bits >> 32) as u32)
    }
}

/// The integer that equals `value`. It works on the bits, so that firmware links no arithmetic on
/// doubles.
fn whole(value: f64) -> Option<i64> {
    let bits = value.to_bits();
    if bits << 1 == 0 {
        return Some(0);
    }
    // With its leading 1 as the top bit, the significand is this many places too far left.
    let shift = (1023 + 63u32).wrapping_sub((bits >> 52) as u32 & 0x7ff);
    let significand = bits << 11 | 1 << 63;
    let size = significand
        .checked_shr(shift)
        .filter(|_| significand.trailing_zeros() >= shift)?;
    match value.is_sign_negative() {
        true => 0i64.checked_sub_unsigned(size),
        false => size.try_into().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::whole;

    #[test]
    fn only_whole_numbers_within_range_are_integers() {
        for int in [0, 1, -1, 6, -(1 << 53) + 1, i64::MAX - 1023, i64::MIN] {
            assert_eq!(whole(int as f64), Some(int));
        }
        assert_eq!(whole(-0.0), Some(0));
        let beyond = -(i64::MIN as f64);
        for other in [
            0.5,
            -1.5,
            1e15 + 0.125,
            5e-324,
            beyond,
            -2.0 * beyond,
            f64::INFINITY,
            f64::NAN,
        ] {
            assert_eq!(whole(other), None, "{other}");
        }
    }
}
