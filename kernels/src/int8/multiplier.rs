//! Scaling by a real number in fixed point.

/// A real number `mantissa / 2³¹ · 2^shift` that is not negative, as TFLite Micro keeps it.
///
/// ```
/// use demitasse_kernels::int8::Multiplier;
///
/// let quarter = Multiplier::new(0.25).unwrap();
/// assert_eq!(quarter.apply(-10), -3);
/// // The first rounding takes 5 / 2 to 3, and the second 3 / 2 to 2.
/// assert_eq!(quarter.apply(5), 2);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Multiplier {
    /// At least 2³⁰, which the DSP loops rely on.
    mantissa: i32,
    /// From -32 to 31.
    shift: i32,
}

impl Multiplier {
    /// Takes every number to 0, by shifting all of its bits out.
    pub const ZERO: Self = Self {
        mantissa: 1 << 30,
        shift: -32,
    };

    /// Rounds `real` to 31 bits, and flushes it to zero below 2⁻³². It is `None` if `real` is
    /// negative or NaN, or rounds to 2³¹ or more.
    pub const fn new(real: f64) -> Option<Self> {
        const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
        let bits = real.to_bits();
        if bits << 1 == 0 {
            return Some(Self::ZERO);
        }
        // The sign, infinity and NaN all make the shift too large.
        let mut shift = (bits >> FRACTION_BITS) as i32 - 1022;
        let significand = bits & ((1 << FRACTION_BITS) - 1) | 1 << FRACTION_BITS;
        let mut mantissa = ((significand >> (FRACTION_BITS - 31)) + 1) >> 1;
        if mantissa == 1 << 31 {
            mantissa >>= 1;
            shift += 1;
        }
        match shift {
            ..-31 => Some(Self::ZERO),
            32.. => None,
            _ => Some(Self {
                mantissa: mantissa as i32,
                shift,
            }),
        }
    }

    /// For a product whose factors each have one scale. TFLite Micro multiplies those in f32.
    #[doc(hidden)]
    pub const fn of_product(a: f32, b: f32, output: f32) -> Option<Self> {
        Self::new((a * b) as f64 / output as f64)
    }

    /// The mantissa and the shift, for keeping in a buffer of integers.
    pub const fn to_words(self) -> [i32; 2] {
        [self.mantissa, self.shift]
    }

    /// Undoes [`to_words`](Self::to_words). Other words are safe, but scale by no defined number.
    pub const fn from_words([mantissa, shift]: [i32; 2]) -> Self {
        Self { mantissa, shift }
    }

    /// [`from_words`](Self::from_words) for each pair of a slice, with no copy.
    #[allow(unsafe_code)]
    pub const fn slice_from_words(words: &[[i32; 2]]) -> &[Self] {
        // SAFETY: `Self` is two `i32` in C's layout, and no code's soundness rests on their values.
        unsafe { core::slice::from_raw_parts(words.as_ptr().cast(), words.len()) }
    }

    /// Scales `value` with two roundings: after the mantissa, and after a shift to the right. A
    /// shift to the left comes first, and wraps.
    #[inline(always)]
    pub const fn apply(self, value: i32) -> i32 {
        if self.shift >= 0 {
            return high_mul(value.wrapping_shl(self.shift as u32), self.mantissa);
        }
        let scaled = high_mul(value, self.mantissa);
        let halves = scaled
            .wrapping_add(scaled >> 31)
            .wrapping_shr(!self.shift as u32);
        (halves >> 1) + (halves & 1)
    }
}

#[inline(always)]
const fn high_mul(a: i32, b: i32) -> i32 {
    ((a as i64 * b as i64 + (1 << 30)) >> 31) as i32
}

/// `a · b / 2³¹`, with ties rounded up. It saturates where both are `i32::MIN`.
#[inline]
pub const fn rounding_doubling_high_mul(a: i32, b: i32) -> i32 {
    if a == i32::MIN && b == i32::MIN {
        i32::MAX
    } else {
        high_mul(a, b)
    }
}

/// `value / 2^bits`, with ties rounded away from zero.
#[inline]
pub const fn rounding_shift_right(value: i32, bits: u32) -> i32 {
    if bits == 0 {
        return value;
    }
    let halves = value.unsigned_abs().unbounded_shr(bits - 1);
    let magnitude = halves.div_ceil(2) as i32;
    if value < 0 { -magnitude } else { magnitude }
}
