//! The maths of `f32` and `f64`, through `libm`, so that it is the same on every target.

use core::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};

use demitasse_kernels::float::hardware_sqrt;

use super::number::Arithmetic;

macro_rules! real {
    ($($method:ident = $single:ident, $double:ident;)*) => {
        /// A float type that kernels compute in. A stored float `T` has `T: Number<Wide: Real>`.
        pub(crate) trait Real:
            Arithmetic
            + Add<Output = Self>
            + Sub<Output = Self>
            + Mul<Output = Self>
            + Div<Output = Self>
            + Neg<Output = Self>
            + AddAssign
            + SubAssign
            + MulAssign
            + DivAssign
        {
            /// A power of two. Times it, numbers whose squares sum to less than its reciprocal can be
            /// squared with no underflow. Divided by it, any can be with no overflow.
            const RESCALE: Self;

            /// The nearest value. A constant is converted at compile time.
            fn of(value: f64) -> Self;
            fn atan2(self, x: Self) -> Self;
            fn sqrt(self) -> Self;
            $(fn $method(self) -> Self;)*
        }

        impl Real for f32 {
            const RESCALE: Self = Self::from_bits((127 + 96) << 23);

            #[inline(always)]
            fn of(value: f64) -> Self { value as Self }
            #[inline(always)]
            fn atan2(self, x: Self) -> Self { libm::atan2f(self, x) }
            // Both ways round correctly, and so agree.
            #[inline(always)]
            fn sqrt(self) -> Self { hardware_sqrt(self).unwrap_or_else(|| libm::sqrtf(self)) }
            $(#[inline(always)] fn $method(self) -> Self { libm::$single(self) })*
        }

        impl Real for f64 {
            const RESCALE: Self = Self::from_bits((1023 + 600) << 52);

            #[inline(always)]
            fn of(value: f64) -> Self { value }
            #[inline(always)]
            fn atan2(self, x: Self) -> Self { libm::atan2(self, x) }
            #[inline(always)]
            fn sqrt(self) -> Self { libm::sqrt(self) }
            $(#[inline(always)] fn $method(self) -> Self { libm::$double(self) })*
        }
    };
}

real! {
    exp = expf, exp;
    ln = logf, log;
    ln_1p = log1pf, log1p;
    sin = sinf, sin;
    cos = cosf, cos;
    tanh = tanhf, tanh;
    erf = erff, erf;
    floor = floorf, floor;
    ceil = ceilf, ceil;
    round_ties_even = rintf, rint;
}

/// `1 / (1 + e^-x)`.
#[inline(always)]
pub(crate) fn logistic<T: Real>(x: T) -> T {
    T::ONE / (T::ONE + (-x).exp())
}
