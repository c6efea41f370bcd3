//! The arithmetic that kernels are generic over, and the step from a dtype to its Rust type.

use crate::meta::{DType, Element};
use crate::{Error, error};

/// A type that kernels compute in. Every operation is total: integers wrap, and their division by
/// zero gives 0.
pub(crate) trait Arithmetic: Element {
    const ZERO: Self;
    const ONE: Self;

    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn over(self, other: Self) -> Self;
    /// The remainder of a division that truncates, which has the sign of `self`.
    fn modulo(self, divisor: Self) -> Self;
    /// A half is rounded down.
    fn nearest_whole(self) -> Self;
    fn power(self, exponent: Self) -> Self;
    fn negated(self) -> Self;
    fn magnitude(self) -> Self;

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    #[inline(always)]
    fn is_finite(self) -> bool {
        !self.minus(self).is_nan()
    }

    /// The greater, or NaN if either is. Of equals it keeps `self`, so a zero keeps its sign.
    #[inline(always)]
    fn greater(self, other: Self) -> Self {
        if (other > self) | other.is_nan() {
            other
        } else {
            self
        }
    }

    /// The lesser, as [`greater`](Self::greater).
    #[inline(always)]
    fn lesser(self, other: Self) -> Self {
        if (other < self) | other.is_nan() {
            other
        } else {
            self
        }
    }

    /// As [`greater`](Self::greater), with +0 above −0, so that the order of the two is no matter.
    #[inline(always)]
    fn maximum(self, other: Self) -> Self {
        if are_float_zeros(self, other) {
            // A sum of zeros is −0 only if both are.
            self.plus(other)
        } else {
            self.greater(other)
        }
    }

    /// As [`lesser`](Self::lesser), with −0 below +0.
    #[inline(always)]
    fn minimum(self, other: Self) -> Self {
        if are_float_zeros(self, other) {
            self.negated().minus(other).negated()
        } else {
            self.lesser(other)
        }
    }
}

#[inline(always)]
fn are_float_zeros<T: Arithmetic>(a: T, b: T) -> bool {
    (const { T::DTYPE.is_float() }) & (a == T::ZERO) & (b == T::ZERO)
}

macro_rules! arithmetic {
    ($($type:ty),*: $zero:literal, $one:literal, $methods:tt) => {
        $(arithmetic!(@one $type, $zero, $one, $methods);)*
    };
    (@one $type:ty, $zero:literal, $one:literal,
        { $($method:ident($a:ident $(, $b:ident)?) = $body:expr;)* }) => {
        impl Arithmetic for $type {
            const ZERO: Self = $zero;
            const ONE: Self = $one;

            $(#[inline(always)]
            fn $method(self $(, $b: Self)?) -> Self { let $a = self; $body })*
        }
    };
}
arithmetic!(f32, f64: 0.0, 1.0, {
    plus(a, b) = a + b;
    minus(a, b) = a - b;
    times(a, b) = a * b;
    over(a, b) = a / b;
    modulo(a, b) = libm::Libm::<Self>::fmod(a, b);
    nearest_whole(a) = {
        let below = libm::Libm::<Self>::floor(a);
        if a - below > 0.5 { below + 1.0 } else { below }
    };
    // Cubes are common, and the general way takes many times as long.
    power(a, b) = if b == 3.0 { a * a * a } else { libm::Libm::<Self>::pow(a, b) };
    negated(a) = -a;
    magnitude(a) = a.abs();
});
arithmetic!(i32, i64: 0, 1, {
    plus(a, b) = a.wrapping_add(b);
    minus(a, b) = a.wrapping_sub(b);
    times(a, b) = a.wrapping_mul(b);
    over(a, b) = if b == 0 { 0 } else { a.wrapping_div(b) };
    modulo(a, b) = a.checked_rem(b).unwrap_or(0);
    nearest_whole(a) = a;
    power(a, b) = {
        // With a negative exponent only 1 and -1 do not truncate to 0.
        let mut power = Self::from(b >= 0 || a.unsigned_abs() == 1);
        let (mut square, mut bits) = (a, b.unsigned_abs());
        while bits != 0 {
            power = power.wrapping_mul(if bits & 1 == 1 { square } else { 1 });
            (square, bits) = (square.wrapping_mul(square), bits >> 1);
        }
        power
    };
    negated(a) = a.wrapping_neg();
    magnitude(a) = a.wrapping_abs();
});
// Each result is that of the integers 0 and 1, cast back.
arithmetic!(bool: false, true, {
    plus(a, b) = a | b;
    minus(a, b) = a ^ b;
    times(a, b) = a & b;
    over(a, b) = a & b;
    modulo(_a, _b) = false;
    nearest_whole(a) = a;
    power(a, b) = a | !b;
    negated(a) = a;
    magnitude(a) = a;
});

/// A type that is stored, with the Rust type of its [`DType::wide`].
pub(crate) trait Number: Element {
    type Wide: Arithmetic;

    fn to_wide(self) -> Self::Wide;
    fn from_wide(wide: Self::Wide) -> Self;
}

macro_rules! number {
    ($($type:ty as $wide:ty, |$x:ident| $narrow:expr;)*) => {$(
        const _: () = assert!(<$type>::DTYPE.wide() as u8 == <$wide>::DTYPE as u8);

        impl Number for $type {
            type Wide = $wide;

            #[inline(always)]
            fn to_wide(self) -> $wide { self.into() }
            #[inline(always)]
            fn from_wide($x: $wide) -> Self { $narrow }
        }
    )*};
}
number! {
    f32 as f32, |x| x;
    f64 as f64, |x| x;
    i8 as i32, |x| x as i8;
    i16 as i32, |x| x as i16;
    i32 as i32, |x| x;
    i64 as i64, |x| x;
    u8 as i32, |x| x as u8;
    bool as i32, |x| x != 0;
}
#[cfg(feature = "f16")]
number!(half::f16 as f32, |x| Self::from_f32(x););
#[cfg(feature = "bf16")]
number!(half::bf16 as f32, |x| Self::from_f32(x););

/// The error of a kernel that has no loop for `dtype`.
#[cold]
pub(crate) fn no_kernel(dtype: DType) -> Error {
    error!(DType, "not defined for {}", dtype)
}

/// Evaluates `$body`, a `Result`, with `$T` as the Rust type of a float dtype. Any other dtype
/// gives `$otherwise`, by default an error.
macro_rules! with_float {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_float!($dtype, $T => $body, other => Err($crate::kernels::number::no_kernel(other)))
    };
    ($dtype:expr, $T:ident => $body:expr, $other:pat => $otherwise:expr) => {
        match $dtype {
            $crate::DType::F32 => { type $T = f32; $body }
            #[cfg(feature = "f64")]
            $crate::DType::F64 => { type $T = f64; $body }
            #[cfg(feature = "f16")]
            $crate::DType::F16 => { type $T = half::f16; $body }
            #[cfg(feature = "bf16")]
            $crate::DType::BF16 => { type $T = half::bf16; $body }
            $other => $otherwise,
        }
    };
}

/// As `with_float`, for the integer dtypes.
macro_rules! with_integer {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_integer!($dtype, $T => $body, other => Err($crate::kernels::number::no_kernel(other)))
    };
    ($dtype:expr, $T:ident => $body:expr, $other:pat => $otherwise:expr) => {
        match $dtype {
            $crate::DType::I32 => { type $T = i32; $body }
            #[cfg(feature = "i8")]
            $crate::DType::I8 => { type $T = i8; $body }
            #[cfg(feature = "i16")]
            $crate::DType::I16 => { type $T = i16; $body }
            #[cfg(feature = "i64")]
            $crate::DType::I64 => { type $T = i64; $body }
            #[cfg(feature = "u8")]
            $crate::DType::U8 => { type $T = u8; $body }
            $other => $otherwise,
        }
    };
}

/// As `with_float`, for floats and integers.
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_float!($dtype, $T => $body, other => with_integer!(other, $T => $body))
    };
}

/// As `with_float`, for every dtype that is built.
macro_rules! with_any {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            $crate::DType::Bool => { type $T = bool; $body }
            other => with_number!(other, $T => $body),
        }
    };
}

/// Evaluates `$body` with `$T` as an integer of the dtype's size, for kernels that only move
/// elements and so need one loop a size.
macro_rules! with_bits {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype.size() {
            1 => {
                type $T = u8;
                $body
            }
            #[cfg(any(feature = "f16", feature = "bf16", feature = "i16"))]
            2 => {
                type $T = i16;
                $body
            }
            4 => {
                type $T = i32;
                $body
            }
            #[cfg(any(feature = "f64", feature = "i64"))]
            8 => {
                type $T = i64;
                $body
            }
            _ => Err($crate::kernels::number::no_kernel($dtype)),
        }
    };
}
