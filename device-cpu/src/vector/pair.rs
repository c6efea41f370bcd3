//! Two vectors as one. An elementary function is a long chain of dependent steps, and a processor
//! overlaps two such chains far better if their instructions alternate.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Sub};

use super::{Isa, Vector};

#[derive(Clone, Copy)]
pub(crate) struct Pair<V>(V, V);

/// Implements methods by calling them on each half.
macro_rules! halves {
    ($($method:ident($($other:ident),*)),*) => {$(
        #[cfg_attr(optimized, inline(always))]
        fn $method(self $(, $other: Self)*) -> Self {
            Self(self.0.$method($($other.0),*), self.1.$method($($other.1),*))
        }
    )*};
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<V: Vector> $operator for Pair<V> {
            type Output = Self;
            halves!($method(other));
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div, BitAnd bitand, BitOr bitor, BitXor bitxor);

impl<V: Vector> Vector for Pair<V> {
    type Scalar = V::Scalar;
    type Mask = [V::Mask; 2];

    const ISA: Option<Isa> = V::ISA;
    const LANES: usize = 2 * V::LANES;
    const TILE_VECTORS: usize = V::TILE_VECTORS / 2;
    const SQUARE: usize = V::SQUARE;

    halves!(
        mul_add(factor, addend),
        sqrt(),
        floor(),
        round(),
        at_most(limit),
        low_bits_to_exponent(),
        exponent_to_low_bits()
    );

    methods! {
        fn splat(value: V::Scalar) -> Self = Self(V::splat(value), V::splat(value));
        fn first(self) -> V::Scalar = self.0.first();
        unsafe fn load(from: *const V::Scalar) -> Self = Self(V::load(from), V::load(from.add(V::LANES)));
        unsafe fn store(self, to: *mut V::Scalar) = {
            self.0.store(to);
            self.1.store(to.add(V::LANES));
        };
        unsafe fn load_first(from: *const V::Scalar, count: usize) -> Self = match count > V::LANES {
            true => Self(V::load(from), V::load_first(from.add(V::LANES), count - V::LANES)),
            false => Self(V::load_first(from, count), V::zero()),
        };
        unsafe fn store_first(self, to: *mut V::Scalar, count: usize) = match count > V::LANES {
            true => {
                self.0.store(to);
                self.1.store_first(to.add(V::LANES), count - V::LANES);
            }
            false => self.0.store_first(to, count),
        };
        fn less(self, other: Self) -> Self::Mask = [self.0.less(other.0), self.1.less(other.1)];
        fn less_or_equal(self, other: Self) -> Self::Mask = [self.0.less_or_equal(other.0), self.1.less_or_equal(other.1)];
        fn equal(self, other: Self) -> Self::Mask = [self.0.equal(other.0), self.1.equal(other.1)];
        fn select(mask: Self::Mask, yes: Self, no: Self) -> Self = Self(V::select(mask[0], yes.0, no.0), V::select(mask[1], yes.1, no.1));
        fn all(mask: Self::Mask) -> bool = V::all(mask[0]) & V::all(mask[1]);
        fn swap(self, distance: usize) -> Self = match distance == V::LANES {
            true => Self(self.1, self.0),
            false => Self(self.0.swap(distance), self.1.swap(distance)),
        };
        fn evens(self, next: Self) -> Self = Self(self.0.evens(self.1), next.0.evens(next.1));
        unsafe fn transpose(from: *const V::Scalar, from_stride: isize, to: *mut V::Scalar, to_stride: isize) =
            V::transpose(from, from_stride, to, to_stride);
    }
}
