//! The vector abstraction that every kernel is written over, once.
//!
//! The types that implement [`Vector`] are named only in `Isa::kernel_set`, after their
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
pub(crate) mod words;

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Sub};

pub(crate) use float::Float;
pub(crate) use pair::Pair;

/// A set of vector instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// AVX-512F and AVX-512DQ, on x86-64.
    Avx512,
    /// AVX2, FMA and F16C, on x86-64.
    Avx2,
    /// NEON, on 64-bit Arm.
    Neon,
}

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

    /// The instructions that its methods need. Plain arrays need none.
    const ISA: Option<Isa>;
    const LANES: usize;
    /// The vectors across a tile of the matrix product: as many as the registers allow.
    const TILE_VECTORS: usize;
    /// The side of the square that [`transpose`](Self::transpose) takes.
    const SQUARE: usize;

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
    /// Clamps from above. A NaN or a −0 in `self` stays; one in `limit` may or may not.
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

    /// The greater, or a NaN if either is one. Of equals it keeps `self`, so a zero keeps its sign.
    #[cfg_attr(optimized, inline(always))]
    fn greater(self, other: Self) -> Self {
        other.nan_or(Self::select(self.less(other), other, self))
    }

    /// The lesser, as [`greater`](Self::greater).
    #[cfg_attr(optimized, inline(always))]
    fn lesser(self, other: Self) -> Self {
        other.nan_or(Self::select(other.less(self), other, self))
    }

    /// As [`greater`](Self::greater), with +0 above −0, so that the order of the two is no matter.
    #[cfg_attr(optimized, inline(always))]
    fn maximum(self, other: Self) -> Self {
        self.neg().minimum(other.neg()).neg()
    }

    /// As [`lesser`](Self::lesser), with −0 below +0.
    #[cfg_attr(optimized, inline(always))]
    fn minimum(self, other: Self) -> Self {
        // The two sides differ only for zeros and NaN, whose sign or NaN the union of bits keeps.
        self.at_most(other) | other.at_most(self)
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
    fn reduce_lanes(mut self, combine: impl Fn(Self, Self) -> Self) -> Self {
        const { assert!(Self::LANES <= 32) };
        // Written out: as a loop it is not always unrolled, and then picks each shuffle by a jump.
        macro_rules! steps {
            ($($distance:literal),*) => {$(
                if $distance < Self::LANES {
                    self = combine(self, self.swap($distance));
                }
            )*};
        }
        steps!(16, 8, 4, 2, 1);
        self
    }

    /// What [`reduce_lanes`](Self::reduce_lanes) makes of each of [`LANES`](Self::LANES) vectors, with
    /// the same bits, in the lanes of one. That takes one step a vector, and not several.
    #[cfg_attr(optimized, inline(always))]
    fn reduce_each(vectors: &mut [Self; MOST_LANES], combine: impl Fn(Self, Self) -> Self) -> Self {
        // SAFETY: the table has a number for each lane.
        let places = unsafe { Self::load(<Self::Scalar>::PLACES.as_ptr()) };
        // Written out, so that each step is unrolled with its own shuffle.
        macro_rules! steps {
            ($($distance:literal),*) => {$(
                if $distance < Self::LANES {
                    let is_first = places.less(places.swap($distance));
                    for i in 0..$distance {
                        let (a, b) = (vectors[i], vectors[i + $distance]);
                        let partners = Self::select(is_first, b, a).swap($distance);
                        vectors[i] = combine(Self::select(is_first, a, b), partners);
                    }
                }
            )*};
        }
        steps!(8, 4, 2, 1);
        vectors[0]
    }
}

/// A vector of `f32` that converts from and to narrower types.
pub(crate) trait HalfVector: Vector<Scalar = f32> {
    /// # Safety
    ///
    /// For this and the next: the address is valid for one `u16` a lane.
    unsafe fn load_f16(from: *const u16) -> Self;
    unsafe fn store_f16(self, to: *mut u16);

    /// # Safety
    ///
    /// For this and the next: the address is valid for one element a lane.
    unsafe fn load_bf16(from: *const u16) -> Self;
    unsafe fn load_i8(from: *const i8) -> Self;
}
