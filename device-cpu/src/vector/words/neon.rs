//! 128-bit integers, with NEON and perhaps its dot product.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
use std::mem::transmute;

use super::Words;
use crate::vector::neon::F32;

#[derive(Clone, Copy)]
pub(crate) struct I32<const DOT: bool>(int32x4_t);

pub(crate) fn has_dot_product() -> bool {
    is_aarch64_feature_detected!("dotprod")
}

/// Its intrinsic is not yet stable.
#[target_feature(enable = "neon,dotprod")]
#[inline]
fn sdot(mut sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: it touches only these registers.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

impl<const DOT: bool> Words for I32<DOT> {
    type Floats = F32;

    const TILE_VECTORS: usize = 4;
    const TILE_SUMS: usize = if DOT { 24 } else { 16 };
    const HAS_UNSIGNED_LEVELS: bool = false;

    methods! {
        fn splat(value: i32) -> Self = Self(vdupq_n_s32(value));
        unsafe fn load(from: *const i32) -> Self = Self(vreinterpretq_s32_u8(vld1q_u8(from.cast())));
        unsafe fn store(self, to: *mut i32) = vst1q_u8(to.cast(), vreinterpretq_u8_s32(self.0));
        unsafe fn load_bytes(from: *const u8) -> Self = {
            let bytes = vreinterpret_u8_u32(vdup_n_u32(from.cast::<u32>().read_unaligned()));
            Self(vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(vmovl_u8(bytes)))))
        };
        unsafe fn store_bytes(self, to: *mut u8) = {
            let halves = vmovn_s32(self.0);
            let bytes = vmovn_s16(vcombine_s16(halves, halves));
            to.cast::<u32>().write_unaligned(vget_lane_u32::<0>(vreinterpret_u32_s8(bytes)))
        };
        fn add(self, other: Self) -> Self = Self(vaddq_s32(self.0, other.0));
        fn sub(self, other: Self) -> Self = Self(vsubq_s32(self.0, other.0));
        fn mul(self, other: Self) -> Self = Self(vmulq_s32(self.0, other.0));
        fn and(self, other: Self) -> Self = Self(vandq_s32(self.0, other.0));
        fn xor(self, other: Self) -> Self = Self(veorq_s32(self.0, other.0));
        fn min(self, other: Self) -> Self = Self(vminq_s32(self.0, other.0));
        fn max(self, other: Self) -> Self = Self(vmaxq_s32(self.0, other.0));
        fn shl(self, bits: Self) -> Self = Self(vshlq_s32(self.0, bits.0));
        fn shr(self, bits: Self) -> Self = Self(vshlq_s32(self.0, vnegq_s32(bits.0)));
        fn high_mul(self, mantissa: Self) -> Self = Self(vqrdmulhq_s32(self.0, mantissa.0));
        fn dot(self, levels: Self, weights: Self) -> Self = if const { DOT } {
            Self(sdot(self.0, levels.0, weights.0))
        } else {
            // One product fits 16 bits, but a sum of two may not.
            let (a, b) = (vreinterpretq_s8_s32(levels.0), vreinterpretq_s8_s32(weights.0));
            let (low, high) = (vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
            self.add(Self(vpaddq_s32(vpaddlq_s16(low), vpaddlq_s16(high))))
        };
        fn mul_add_narrow(self, level: Self, weight: Self) -> Self = Self(vmlaq_s32(self.0, level.0, weight.0));
        fn zip(self, other: Self) -> [Self; 2] = [Self(vzip1q_s32(self.0, other.0)), Self(vzip2q_s32(self.0, other.0))];
        fn to_floats(self) -> F32 = transmute::<float32x4_t, F32>(vcvtq_f32_s32(self.0));
        fn truncate(floats: F32) -> Self = Self(vcvtq_s32_f32(transmute::<F32, float32x4_t>(floats)));
    }
}
