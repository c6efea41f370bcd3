//! Arrays of AVX-512's width with NEON's signed levels, so that any processor tests both.

use std::array::from_fn;
use std::mem::transmute;

use super::Words;
use crate::vector::plain::F32;

#[derive(Clone, Copy)]
pub(crate) struct I32([i32; 16]);

impl I32 {
    /// Inlined into every tile, it would make the tests slow to build.
    #[inline(never)]
    fn each(mut self, other: Self, f: fn(i32, i32) -> i32) -> Self {
        let mut lane = 0;
        while lane < 16 {
            self.0[lane] = f(self.0[lane], other.0[lane]);
            lane += 1;
        }
        self
    }
}

fn dot(a: i32, b: i32) -> i32 {
    let product = |shift: u32| ((a << shift) >> 24) * ((b << shift) >> 24);
    product(0) + product(8) + product(16) + product(24)
}

impl Words for I32 {
    type Floats = F32;

    const TILE_VECTORS: usize = 4;
    const TILE_SUMS: usize = 24;
    const HAS_UNSIGNED_LEVELS: bool = false;

    methods! {
        fn splat(value: i32) -> Self = Self([value; 16]);
        unsafe fn load(from: *const i32) -> Self = from.cast::<Self>().read_unaligned();
        unsafe fn store(self, to: *mut i32) = to.cast::<Self>().write_unaligned(self);
        unsafe fn load_bytes(from: *const u8) -> Self = Self(from.cast::<[u8; 16]>().read().map(i32::from));
        unsafe fn store_bytes(self, to: *mut u8) = to.cast::<[u8; 16]>().write(self.0.map(|it| it as u8));
        fn add(self, other: Self) -> Self = self.each(other, i32::wrapping_add);
        fn sub(self, other: Self) -> Self = self.each(other, i32::wrapping_sub);
        fn mul(self, other: Self) -> Self = self.each(other, i32::wrapping_mul);
        fn and(self, other: Self) -> Self = self.each(other, |a, b| a & b);
        fn xor(self, other: Self) -> Self = self.each(other, |a, b| a ^ b);
        fn min(self, other: Self) -> Self = self.each(other, Ord::min);
        fn max(self, other: Self) -> Self = self.each(other, Ord::max);
        fn shl(self, bits: Self) -> Self = self.each(bits, |a, b| a << b);
        fn shr(self, bits: Self) -> Self = self.each(bits, |a, b| a >> b);
        fn high_mul(self, mantissa: Self) -> Self =
            self.each(mantissa, |a, b| ((i64::from(a) * i64::from(b) + (1 << 30)) >> 31) as i32);
        fn dot(self, levels: Self, weights: Self) -> Self = self.add(levels.each(weights, dot));
        fn mul_add_narrow(self, level: Self, weight: Self) -> Self = self.add(level.mul(weight));
        fn zip(self, other: Self) -> [Self; 2] =
            [0, 8].map(|half| Self(from_fn(|lane| [self, other][lane % 2].0[half + lane / 2])));
        fn to_floats(self) -> F32 = transmute::<[f32; 16], F32>(self.0.map(|it| it as f32));
        fn truncate(floats: F32) -> Self = Self(transmute::<F32, [f32; 16]>(floats).map(|it| it as i32));
    }
}
