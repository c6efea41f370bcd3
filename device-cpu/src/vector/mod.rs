//! The vector abstraction that every kernel is written over, once.
//!
//! The types that implement [`Vector`] are named only in `Isa::tables`, after their
//! instructions have been detected. That is why their methods are safe to call.

/// Implements methods of [`Vector`] as one intrinsic expression each.
macro_rules! methods {
    ($($($qualifier:ident)+ ($($parameter:tt)*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[cfg_attr(optimized, inline(always))]
        #[allow(unused_unsafe, reason = "some intrinsics are safe on some targets")]
        $($qualifier)+ ($($parameter)*) $(-> $result)? {
            // SAFETY: the instructions exist wherever this type is used, and for a method that
            // takes a pointer the caller promises the memory.
            unsafe { $body }
        }
    )*};
}

/// Declares a vector type around a register, with its seven operators.
macro_rules! register {
    ($name:ident($register:ty): $add:expr, $sub:expr, $mul:expr, $div:expr, $and:expr, $or:expr, $xor:expr) => {
        #[derive(Clone, Copy)]
        pub(crate) struct $name($register);

        register!(@ $name: Add add $add, Sub sub $sub, Mul mul $mul, Div div $div,
            BitAnd bitand $and, BitOr bitor $or, BitXor bitxor $xor);
    };
    (@ $name:ident: $($operator:ident $method:ident $function:expr),*) => {$(
        impl std::ops::$operator for $name {
            type Output = Self;
            methods! { fn $method(self, other: Self) -> Self = Self(($function)(self.0, other.0)); }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
mod float;
pub(crate) mod math;
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
pub(crate) mod neon;
mod pair;
#[cfg(test)]
pub(crate) mod plain;

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Sub};

pub(crate) use float::Float;
pub(crate) use pair::Pair;

/// The most lanes that any register has.
pub(crate) const MOST_LANES: usize = 16;

/// A register of floats. The bit operators work on their representations.
pub(crate) trait Vector:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
{
    type Scalar: Float;
    type Mask: Copy;

    const LANES: usize;
    /// The vectors across a tile of the matrix product: as many as the registers allow.
    const TILE_VECTORS: usize;
    /// The side of the square that [`transpose`](Self::transpose) turns.
    const SQUARE: usize;

    /// Calls `body`, compiled for this vector's instructions. `body` must be `#[inline(always)]`.
    ///
    /// # Safety
    ///
    /// The processor has those instructions.
    unsafe fn vectorize<R>(body: impl FnOnce() -> R) -> R;

    fn splat(value: Self::Scalar) -> Self;
    fn first(self) -> Self::Scalar;

    /// # Safety
    ///
    /// For this and the three after it: the address is valid for the lanes that are moved.
    unsafe fn load(from: *const Self::Scalar) -> Self;
    unsafe fn store(self, to: *mut Self::Scalar);
    /// Loads `count` lanes, from 1 to all, and zeroes the others.
    unsafe fn load_first(from: *const Self::Scalar, count: usize) -> Self;
    /// Stores `count` lanes, from 1 to all.
    unsafe fn store_first(self, to: *mut Self::Scalar, count: usize);

    /// `self·factor + addend`, rounded once.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    fn sqrt(self) -> Self;
    fn floor(self) -> Self;
    /// Rounds to the nearest integer, and ties to the even one.
    fn round(self) -> Self;
    /// Clamps from above. A NaN in `self` stays; one in `limit` may or may not.
    fn at_most(self, limit: Self) -> Self;

    fn less(self, other: Self) -> Self::Mask;
    fn less_or_equal(self, other: Self) -> Self::Mask;
    fn equal(self, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self;
    fn all(mask: Self::Mask) -> bool;

    /// Shifts the lowest bits of each lane into its exponent field.
    fn low_bits_to_exponent(self) -> Self;
    /// Shifts the sign and exponent fields of each lane into its lowest bits.
    fn exponent_to_low_bits(self) -> Self;
    /// Exchanges lanes `i` and `i ^ distance`, for a power of two below [`LANES`](Self::LANES).
    fn swap(self, distance: usize) -> Self;
    /// The even lanes of `self`, and then those of `next`.
    fn evens(self, next: Self) -> Self;

    /// Copies a square of [`SQUARE`](Self::SQUARE) rows, turning its rows into columns.
    ///
    /// # Safety
    ///
    /// Both squares are valid, and they do not overlap.
    unsafe fn transpose(
        from: *const Self::Scalar,
        from_stride: isize,
        to: *mut Self::Scalar,
        to_stride: isize,
    );

    /// Loads every lane, or only the first `lanes`.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn load_some(from: *const Self::Scalar, lanes: Option<usize>) -> Self {
        match lanes {
            // SAFETY: the caller's promise, as for `load`.
            None => unsafe { Self::load(from) },
            // SAFETY: as above.
            Some(count) => unsafe { Self::load_first(from, count) },
        }
    }

    /// Stores every lane, or only the first `lanes`.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn store_some(self, to: *mut Self::Scalar, lanes: Option<usize>) {
        match lanes {
            // SAFETY: the caller's promise, as for `store`.
            None => unsafe { self.store(to) },
            // SAFETY: as above.
            Some(count) => unsafe { self.store_first(to, count) },
        }
    }

    #[cfg_attr(optimized, inline(always))]
    fn constant(value: f64) -> Self {
        Self::splat(Float::from_f64(value))
    }

    #[cfg_attr(optimized, inline(always))]
    fn zero() -> Self {
        Self::constant(0.0)
    }

    #[cfg_attr(optimized, inline(always))]
    fn one() -> Self {
        Self::constant(1.0)
    }

    #[cfg_attr(optimized, inline(always))]
    fn sign_bit(self) -> Self {
        self & Self::constant(-0.0)
    }

    #[cfg_attr(optimized, inline(always))]
    fn abs(self) -> Self {
        self ^ self.sign_bit()
    }

    #[cfg_attr(optimized, inline(always))]
    fn neg(self) -> Self {
        self ^ Self::constant(-0.0)
    }

    /// `self` where it is NaN, and `other` elsewhere.
    #[cfg_attr(optimized, inline(always))]
    fn nan_or(self, other: Self) -> Self {
        Self::select(self.equal(self), other, self)
    }

    /// The greater, or a NaN if either is one.
    #[cfg_attr(optimized, inline(always))]
    fn maximum(self, other: Self) -> Self {
        other.nan_or(Self::select(self.less(other), other, self))
    }

    /// The lesser, or a NaN if either is one.
    #[cfg_attr(optimized, inline(always))]
    fn minimum(self, other: Self) -> Self {
        other.nan_or(Self::select(other.less(self), other, self))
    }

    /// `self`, with `filler` in any lanes after the first `lanes`.
    #[cfg_attr(optimized, inline(always))]
    fn keep_some(self, lanes: Option<usize>, filler: Self) -> Self {
        let Some(count) = lanes else { return self };
        const { assert!(Self::LANES <= 2 * MOST_LANES) };
        // SAFETY: the table has a number for each lane.
        let places = unsafe { Self::load(<Self::Scalar>::PLACES.as_ptr()) };
        Self::select(
            places.less(Self::constant(count as i32 as f64)),
            self,
            filler,
        )
    }

    /// Combines all lanes pairwise, and gives the result in each.
    #[cfg_attr(optimized, inline(always))]
    fn fold(mut self, combine: impl Fn(Self, Self) -> Self) -> Self {
        let mut distance = Self::LANES / 2;
        while distance > 0 {
            self = combine(self, self.swap(distance));
            distance /= 2;
        }
        self
    }
}

/// A vector of `f32` that converts from and to IEEE half precision.
pub(crate) trait HalfVector: Vector<Scalar = f32> {
    /// # Safety
    ///
    /// For this and the next: the address is valid for one `u16` a lane.
    unsafe fn load_f16(from: *const u16) -> Self;
    unsafe fn store_f16(self, to: *mut u16);
}
