//! Arrays as wide as AVX-512's registers, in scalar arithmetic. Tests check the real vectors
//! against them, and run the kernels at that width on any processor.

use std::array::from_fn;

use demitasse_core::{bf16, f16};

use super::{HalfVector, Isa, Vector};

macro_rules! plain {
    ($name:ident, $float:ident, $lanes:literal) => {
        register!($name([$float; $lanes]):
            $name::each(|a, b| a + b), $name::each(|a, b| a - b), $name::each(|a, b| a * b), $name::each(|a, b| a / b),
            $name::each(|a, b| $float::from_bits(a.to_bits() & b.to_bits())),
            $name::each(|a, b| $float::from_bits(a.to_bits() | b.to_bits())),
            $name::each(|a, b| $float::from_bits(a.to_bits() ^ b.to_bits())));

        impl $name {
            fn each(f: fn($float, $float) -> $float) -> impl Fn([$float; $lanes], [$float; $lanes]) -> [$float; $lanes] {
                move |mut a, b| {
                    for i in 0..$lanes {
                        a[i] = f(a[i], b[i]);
                    }
                    a
                }
            }
        }

        impl Vector for $name {
            type Scalar = $float;
            type Mask = [bool; $lanes];

            const ISA: Option<Isa> = None;
            const LANES: usize = $lanes;
            const TILE_VECTORS: usize = 4;
            const SQUARE: usize = $lanes / 2;

            methods! {
                fn splat(value: $float) -> Self = Self([value; $lanes]);
                fn first(self) -> $float = self.0[0];
                unsafe fn load(from: *const $float) -> Self = Self(from.cast::<[$float; $lanes]>().read());
                unsafe fn store(self, to: *mut $float) = self.store_first(to, $lanes);
                unsafe fn load_first(from: *const $float, count: usize) -> Self = {
                    let mut lanes = [0.0; $lanes];
                    lanes[..count].copy_from_slice(std::slice::from_raw_parts(from, count));
                    Self(lanes)
                };
                unsafe fn store_first(self, to: *mut $float, count: usize) = to.copy_from(self.0[..count].as_ptr(), count);
                fn mul_add(self, factor: Self, addend: Self) -> Self = Self(from_fn(|i| self.0[i].mul_add(factor.0[i], addend.0[i])));
                fn sqrt(self) -> Self = Self(self.0.map($float::sqrt));
                fn floor(self) -> Self = Self(self.0.map($float::floor));
                fn round(self) -> Self = Self(self.0.map($float::round_ties_even));
                fn at_most(self, limit: Self) -> Self = Self::select(limit.less(self), limit, self);
                fn less(self, other: Self) -> Self::Mask = from_fn(|i| self.0[i] < other.0[i]);
                fn less_or_equal(self, other: Self) -> Self::Mask = from_fn(|i| self.0[i] <= other.0[i]);
                fn equal(self, other: Self) -> Self::Mask = from_fn(|i| self.0[i] == other.0[i]);
                fn select(mask: Self::Mask, yes: Self, no: Self) -> Self = Self(from_fn(|i| if mask[i] { yes.0[i] } else { no.0[i] }));
                fn all(mask: Self::Mask) -> bool = !mask.contains(&false);
                fn low_bits_to_exponent(self) -> Self = Self(self.0.map(|x| $float::from_bits(x.to_bits() << ($float::MANTISSA_DIGITS - 1))));
                fn exponent_to_low_bits(self) -> Self = Self(self.0.map(|x| $float::from_bits(x.to_bits() >> ($float::MANTISSA_DIGITS - 1))));
                fn swap(self, distance: usize) -> Self = Self(from_fn(|i| self.0[i ^ distance]));
                fn evens(self, next: Self) -> Self = Self(from_fn(|i| [self.0, next.0].as_flattened()[2 * i]));
                unsafe fn transpose(from: *const $float, from_stride: isize, to: *mut $float, to_stride: isize) =
                    for i in 0..Self::SQUARE as isize {
                        for j in 0..Self::SQUARE as isize {
                            *to.offset(i * to_stride + j) = *from.offset(j * from_stride + i);
                        }
                    };
            }
        }
    };
}

plain!(F32, f32, 16);
plain!(F64, f64, 8);

impl HalfVector for F32 {
    methods! {
        unsafe fn load_f16(from: *const u16) -> Self = Self(from.cast::<[f16; 16]>().read().map(f16::to_f32));
        unsafe fn load_bf16(from: *const u16) -> Self = Self(from.cast::<[bf16; 16]>().read().map(bf16::to_f32));
        unsafe fn load_i8(from: *const i8) -> Self = Self(from.cast::<[i8; 16]>().read().map(f32::from));
        unsafe fn store_f16(self, to: *mut u16) = to.cast::<[f16; 16]>().write(self.0.map(f16::from_f32));
    }
}
