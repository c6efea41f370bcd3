//! The two types that vectors hold, and the constants of their elementary functions.

use std::f64::consts::FRAC_PI_2;
use std::num::Wrapping;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Sub};

use demitasse_core::{DType, Element};

use super::MOST_LANES;

/// `f32` or `f64`. Polynomials have their highest power first, and those written out come from
/// `tools/fit_polynomials.py`.
pub(crate) trait Float:
    Element + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    /// The integer of the same size, whose bits a vector of this type can carry.
    type Integer: Copy
        + Default
        + Ord
        + Add<Output = Self::Integer>
        + Sub<Output = Self::Integer>
        + Mul<Output = Self::Integer>
        + Neg<Output = Self::Integer>
        + BitAnd<Output = Self::Integer>
        + BitOr<Output = Self::Integer>
        + BitXor<Output = Self::Integer>
        + Not<Output = Self::Integer>;
    const INTEGER_DTYPE: DType;

    const ZERO: Self;
    const ONE: Self;
    const MINUS_ZERO: &'static Self;
    /// 0, 1, 2 and so on, for each lane of a pair of registers.
    const PLACES: &'static [Self; 2 * MOST_LANES];
    /// Every bit of the stored mantissa.
    const MANTISSA_MASK: Self;
    const MANTISSA_BITS: u32;
    const EXPONENT_BIAS: f64;
    const LEAST_NORMAL: f64;
    /// A power of two. Times it, numbers whose squares sum to less than its reciprocal can be squared
    /// with no underflow. Divided by it, any can be with no overflow.
    const RESCALE: f64;

    /// ln 2 in two parts. The first is short enough to multiply by an exponent exactly.
    const LN_2: [f64; 2];
    /// `exp` is 0 below the first, and infinite above the second.
    const EXP_RANGE: [f64; 2];
    /// `(exp(r) − 1 − r)/r²`, up to ±ln 2 / 2.
    const EXP: &'static [f64];
    /// `(2·atanh(s) − 2s)/s³` in `s²`, up to `s = 3 − 2√2`.
    const LOG: &'static [f64];
    /// Where `tanh` and `erf` have reached 1.
    const TANH_LIMIT: f64;
    const ERF_LIMIT: f64;
    /// `erf(x)/x − 1` in `x²`, up to 1.
    const ERF_NEAR_ZERO: &'static [f64];
    /// `erfc(x)·exp(x²)` in `(x − 2)/(x + 2)`, from 1 to [`ERF_LIMIT`](Self::ERF_LIMIT).
    const ERF_TAIL: &'static [f64];
    /// π/2 in three parts, and the size up to which they reduce an angle accurately.
    const HALF_PI: [f64; 3];
    const ANGLE_LIMIT: f64;
    /// `(sin(r) − r)/r³` and `(cos(r) − 1)/r²` in `r²`, up to π/4.
    const SIN: &'static [f64];
    const COS: &'static [f64];
    /// `(atan(t) − t)/t³` in `t²`, up to `t = tan(π/8)`.
    const ATAN: &'static [f64];
    /// What rounding 2/3 loses.
    const TWO_THIRDS_REST: f64;
    /// For `pow`, to more places: [`EXP`](Self::EXP), and [`LOG`](Self::LOG) without its first term.
    const LONG_EXP: &'static [f64];
    const LONG_LOG: &'static [f64];

    fn from_f64(value: f64) -> Self;
    fn into_f64(self) -> f64;
    /// The stored bits of the mantissa, or as many as fit.
    fn mantissa(self) -> usize;
    /// The value with the lowest bits of an integer.
    fn carrying(integer: i64) -> Self;
    /// The integer with the same bits.
    fn carried(self) -> Self::Integer;
    /// # Safety
    ///
    /// The whole part of the value fits.
    unsafe fn truncated(self) -> i32;
}

/// Terms of the series of `exp` from the power `first` on, or with a `step` of 2 of `sin` or `cos`.
const fn taylor<const TERMS: usize>(first: usize, step: usize) -> [f64; TERMS] {
    let (mut terms, mut factorial, mut power) = ([0.0; TERMS], 1.0, 0);
    while power < first + step * (TERMS - 1) {
        power += 1;
        factorial *= power as f64;
        if power >= first && (power - first).is_multiple_of(step) {
            let sign = if step == 2 && power % 4 >= 2 {
                -1.0
            } else {
                1.0
            };
            terms[TERMS - 1 - (power - first) / step] = sign / factorial;
        }
    }
    terms
}

/// Terms of the series of `2·atanh`, from the fifth power on.
const fn atanh_terms<const TERMS: usize>() -> [f64; TERMS] {
    let (mut terms, mut term) = ([0.0; TERMS], 0);
    while term < TERMS {
        terms[TERMS - 1 - term] = 2.0 / (5 + 2 * term) as f64;
        term += 1;
    }
    terms
}

/// Terms of the series of `atan`, from the third power on.
const fn atan_terms<const TERMS: usize>() -> [f64; TERMS] {
    let (mut terms, mut term) = ([0.0; TERMS], 0);
    while term < TERMS {
        terms[TERMS - 1 - term] = [-1.0, 1.0][term % 2] / (3 + 2 * term) as f64;
        term += 1;
    }
    terms
}

macro_rules! shared_constants {
    ($type:ident, $integer:ident) => {
        type Integer = Wrapping<$integer>;
        const INTEGER_DTYPE: DType = $integer::DTYPE;

        const ZERO: Self = 0.0;
        const ONE: Self = 1.0;
        const MINUS_ZERO: &'static Self = &-0.0;
        const PLACES: &'static [Self; 2 * MOST_LANES] = &[
            0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15., 16., 17., 18.,
            19., 20., 21., 22., 23., 24., 25., 26., 27., 28., 29., 30., 31.,
        ];
        const MANTISSA_MASK: Self = $type::from_bits((1 << Self::MANTISSA_BITS) - 1);
        const MANTISSA_BITS: u32 = $type::MANTISSA_DIGITS - 1;
        const EXPONENT_BIAS: f64 = ($type::MAX_EXP - 1) as f64;
        const LEAST_NORMAL: f64 = $type::MIN_POSITIVE as f64;

        #[inline(always)]
        fn from_f64(value: f64) -> Self {
            value as $type
        }

        #[inline(always)]
        fn into_f64(self) -> f64 {
            self.into()
        }

        #[inline(always)]
        fn mantissa(self) -> usize {
            (self.to_bits() & Self::MANTISSA_MASK.to_bits()) as usize
        }

        #[inline(always)]
        fn carrying(integer: i64) -> Self {
            Self::from_bits(integer as _)
        }

        #[inline(always)]
        fn carried(self) -> Self::Integer {
            Wrapping(self.to_bits().cast_signed())
        }

        #[inline(always)]
        unsafe fn truncated(self) -> i32 {
            // SAFETY: the caller's promise.
            unsafe { self.to_int_unchecked() }
        }
    };
}

impl Float for f32 {
    shared_constants!(f32, i32);

    const RESCALE: f64 = f64::from_bits((1023 + 96) << 52);
    const HALF_PI: [f64; 3] = [FRAC_PI_2, -4.371138828673793e-8, -1.7151245100058819e-15];
    const ANGLE_LIMIT: f64 = 1e5;
    const SIN: &'static [f64] = &taylor::<4>(3, 2);
    const COS: &'static [f64] = &taylor::<5>(2, 2);
    const ATAN: &'static [f64] = &atan_terms::<8>();
    const TWO_THIRDS_REST: f64 = 2.0 / 3.0 - (2.0f32 / 3.0) as f64;
    const LONG_EXP: &'static [f64] = &taylor::<7>(2, 1);
    const LONG_LOG: &'static [f64] = &atanh_terms::<4>();
    const LN_2: [f64; 2] = [0.693359375, -2.1219444005469057e-4];
    const EXP_RANGE: [f64; 2] = [-104.0, 89.0];
    const EXP: &'static [f64] = &[
        0.001392618181,
        0.00836317763,
        0.04166655463,
        0.16666577,
        0.5,
    ];
    const LOG: &'static [f64] = &[0.2958004617, 0.3998877843, 0.6666668504];
    const TANH_LIMIT: f64 = 10.0;
    const ERF_LIMIT: f64 = 4.0;
    const ERF_NEAR_ZERO: &'static [f64] = &[
        7.875875063e-05,
        -0.0008016864287,
        0.005189087423,
        -0.02685421201,
        0.1128359472,
        -0.3761262667,
        0.1283791658,
    ];
    const ERF_TAIL: &'static [f64] = &[
        -0.0008379754387,
        0.006811140131,
        0.003732371759,
        -0.07896830613,
        0.2416582015,
        -0.4271859898,
        0.2553956763,
    ];
}

impl Float for f64 {
    shared_constants!(f64, i64);

    const RESCALE: f64 = f64::from_bits((1023 + 600) << 52);
    const HALF_PI: [f64; 3] = [FRAC_PI_2, 6.123233995736766e-17, -1.4973849048591698e-33];
    const ANGLE_LIMIT: f64 = 1e9;
    const SIN: &'static [f64] = &taylor::<8>(3, 2);
    const COS: &'static [f64] = &taylor::<8>(2, 2);
    const ATAN: &'static [f64] = &atan_terms::<20>();
    const TWO_THIRDS_REST: f64 = f64::EPSILON / 6.0;
    const LONG_EXP: &'static [f64] = &taylor::<13>(2, 1);
    const LONG_LOG: &'static [f64] = &atanh_terms::<11>();
    const LN_2: [f64; 2] = [0.6931471803691238, 1.9082149292705877e-10];
    const EXP_RANGE: [f64; 2] = [-746.0, 710.0];
    const EXP: &'static [f64] = &[
        2.510038319586702e-08,
        2.7620085455018414e-07,
        2.7557268464831627e-06,
        2.4801521302241082e-05,
        0.00019841269863050506,
        0.001388888891720967,
        0.008333333333330063,
        0.041666666666624136,
        0.16666666666666669,
        0.5000000000000001,
    ];
    const LOG: &'static [f64] = &[
        0.14616576421644387,
        0.15331711346672997,
        0.18182889433757515,
        0.22222211130560726,
        0.28571428626001427,
        0.3999999999989945,
        0.666666666666667,
    ];
    const TANH_LIMIT: f64 = 20.0;
    const ERF_LIMIT: f64 = 6.0;
    const ERF_NEAR_ZERO: &'static [f64] = &[
        5.957176147748911e-11,
        -1.1372848856791674e-09,
        1.4659775274047436e-08,
        -1.6350312701054695e-07,
        1.6461000484121368e-06,
        -1.4925595266831182e-05,
        0.0001205533111164271,
        -0.000854832698083379,
        0.0052239776248180145,
        -0.026866170645076792,
        0.11283791670954879,
        -0.3761263890318375,
        0.1283791670955126,
    ];
    const ERF_TAIL: &'static [f64] = &[
        -2.2281295763723514e-07,
        4.146302183268488e-06,
        1.8594273874294017e-06,
        -1.4166339069117108e-05,
        -2.7640727821912852e-05,
        2.7560352756678313e-05,
        0.00017436477257256738,
        4.355265359817883e-05,
        -0.0009819771114740715,
        -0.0008471431229415333,
        0.006997461739200575,
        0.0037328924016564484,
        -0.07897858101571269,
        0.24165819424248763,
        -0.4271858474139585,
        0.2553956763105057,
    ];
}
