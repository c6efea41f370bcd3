//! 128-bit vectors, with the NEON of 64-bit Arm.

use std::arch::aarch64::*;

use super::{HalfVector, Isa, Vector};

/// Applies an integer intrinsic to the bits of floats.
macro_rules! on_bits {
    (f32: $function:expr, $($x:expr),*) => { vreinterpretq_f32_u32($function($(vreinterpretq_u32_f32($x)),*)) };
    (f64: $function:expr, $($x:expr),*) => { vreinterpretq_f64_u64($function($(vreinterpretq_u64_f64($x)),*)) };
}

methods! {
    fn and_f32(a: float32x4_t, b: float32x4_t) -> float32x4_t = on_bits!(f32: vandq_u32, a, b);
    fn or_f32(a: float32x4_t, b: float32x4_t) -> float32x4_t = on_bits!(f32: vorrq_u32, a, b);
    fn xor_f32(a: float32x4_t, b: float32x4_t) -> float32x4_t = on_bits!(f32: veorq_u32, a, b);
    fn and_f64(a: float64x2_t, b: float64x2_t) -> float64x2_t = on_bits!(f64: vandq_u64, a, b);
    fn or_f64(a: float64x2_t, b: float64x2_t) -> float64x2_t = on_bits!(f64: vorrq_u64, a, b);
    fn xor_f64(a: float64x2_t, b: float64x2_t) -> float64x2_t = on_bits!(f64: veorq_u64, a, b);
}

register!(F32(float32x4_t): vaddq_f32, vsubq_f32, vmulq_f32, vdivq_f32, and_f32, or_f32, xor_f32);
register!(F64(float64x2_t): vaddq_f64, vsubq_f64, vmulq_f64, vdivq_f64, and_f64, or_f64, xor_f64);

pub(crate) fn is_available() -> bool {
    std::arch::is_aarch64_feature_detected!("neon")
}

impl Vector for F32 {
    type Scalar = f32;
    type Mask = uint32x4_t;

    const ISA: Option<Isa> = Some(Isa::Neon);
    const LANES: usize = 4;
    const TILE_VECTORS: usize = 4;
    const SQUARE: usize = 4;

    methods! {
        fn splat(value: f32) -> Self = Self(vdupq_n_f32(value));
        fn first(self) -> f32 = vgetq_lane_f32::<0>(self.0);
        unsafe fn load(from: *const f32) -> Self = Self(vld1q_f32(from));
        unsafe fn store(self, to: *mut f32) = vst1q_f32(to, self.0);
        unsafe fn load_first(from: *const f32, count: usize) -> Self = Self(match count {
            1 => vsetq_lane_f32::<0>(*from, vdupq_n_f32(0.0)),
            2 => vcombine_f32(vld1_f32(from), vdup_n_f32(0.0)),
            3 => vsetq_lane_f32::<2>(*from.add(2), vcombine_f32(vld1_f32(from), vdup_n_f32(0.0))),
            _ => vld1q_f32(from),
        });
        unsafe fn store_first(self, to: *mut f32, count: usize) = match count {
            1 => to.write(self.first()),
            2 => vst1_f32(to, vget_low_f32(self.0)),
            3 => {
                vst1_f32(to, vget_low_f32(self.0));
                to.add(2).write(vgetq_lane_f32::<2>(self.0));
            }
            _ => self.store(to),
        };
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(vfmaq_f32(addend.0, self.0, factor.0));
        fn sqrt(self) -> Self = Self(vsqrtq_f32(self.0));
        fn floor(self) -> Self = Self(vrndmq_f32(self.0));
        fn round(self) -> Self = Self(vrndnq_f32(self.0));
        fn at_most(self, limit: Self) -> Self = Self(vminq_f32(self.0, limit.0));
        fn less(self, other: Self) -> uint32x4_t = vcltq_f32(self.0, other.0);
        fn less_or_equal(self, other: Self) -> uint32x4_t = vcleq_f32(self.0, other.0);
        fn equal(self, other: Self) -> uint32x4_t = vceqq_f32(self.0, other.0);
        fn select(mask: uint32x4_t, yes: Self, no: Self) -> Self = Self(vbslq_f32(mask, yes.0, no.0));
        fn all(mask: uint32x4_t) -> bool = vminvq_u32(mask) != 0;
        fn low_bits_to_exponent(self) -> Self = Self(on_bits!(f32: vshlq_n_u32::<23>, self.0));
        fn exponent_to_low_bits(self) -> Self = Self(on_bits!(f32: vshrq_n_u32::<23>, self.0));
        fn swap(self, distance: usize) -> Self = Self(match distance {
            1 => vrev64q_f32(self.0),
            _ => vextq_f32::<2>(self.0, self.0),
        });
        fn evens(self, next: Self) -> Self = Self(vuzp1q_f32(self.0, next.0));
        unsafe fn transpose(from: *const f32, from_stride: isize, to: *mut f32, to_stride: isize) = {
            let ac = vzipq_f32(vld1q_f32(from), vld1q_f32(from.offset(2 * from_stride)));
            let bd = vzipq_f32(vld1q_f32(from.offset(from_stride)), vld1q_f32(from.offset(3 * from_stride)));
            vst1q_f32(to, vzip1q_f32(ac.0, bd.0));
            vst1q_f32(to.offset(to_stride), vzip2q_f32(ac.0, bd.0));
            vst1q_f32(to.offset(2 * to_stride), vzip1q_f32(ac.1, bd.1));
            vst1q_f32(to.offset(3 * to_stride), vzip2q_f32(ac.1, bd.1));
        };
    }
}

impl HalfVector for F32 {
    methods! {
        unsafe fn load_f16(from: *const u16) -> Self = Self(vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from))));
        unsafe fn load_bf16(from: *const u16) -> Self = Self(vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(from))));
        unsafe fn load_i8(from: *const i8) -> Self = {
            let bytes = vreinterpret_s8_u32(vdup_n_u32(from.cast::<u32>().read_unaligned()));
            Self(vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(bytes)))))
        };
        unsafe fn store_f16(self, to: *mut u16) = vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(self.0)));
    }
}

impl Vector for F64 {
    type Scalar = f64;
    type Mask = uint64x2_t;

    const ISA: Option<Isa> = Some(Isa::Neon);
    const LANES: usize = 2;
    const TILE_VECTORS: usize = 4;
    const SQUARE: usize = 2;

    methods! {
        fn splat(value: f64) -> Self = Self(vdupq_n_f64(value));
        fn first(self) -> f64 = vgetq_lane_f64::<0>(self.0);
        unsafe fn load(from: *const f64) -> Self = Self(vld1q_f64(from));
        unsafe fn store(self, to: *mut f64) = vst1q_f64(to, self.0);
        unsafe fn load_first(from: *const f64, count: usize) -> Self = match count {
            1 => Self(vsetq_lane_f64::<0>(*from, vdupq_n_f64(0.0))),
            _ => Self::load(from),
        };
        unsafe fn store_first(self, to: *mut f64, count: usize) = match count {
            1 => to.write(self.first()),
            _ => self.store(to),
        };
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(vfmaq_f64(addend.0, self.0, factor.0));
        fn sqrt(self) -> Self = Self(vsqrtq_f64(self.0));
        fn floor(self) -> Self = Self(vrndmq_f64(self.0));
        fn round(self) -> Self = Self(vrndnq_f64(self.0));
        fn at_most(self, limit: Self) -> Self = Self(vminq_f64(self.0, limit.0));
        fn less(self, other: Self) -> uint64x2_t = vcltq_f64(self.0, other.0);
        fn less_or_equal(self, other: Self) -> uint64x2_t = vcleq_f64(self.0, other.0);
        fn equal(self, other: Self) -> uint64x2_t = vceqq_f64(self.0, other.0);
        fn select(mask: uint64x2_t, yes: Self, no: Self) -> Self = Self(vbslq_f64(mask, yes.0, no.0));
        fn all(mask: uint64x2_t) -> bool = vminvq_u32(vreinterpretq_u32_u64(mask)) != 0;
        fn low_bits_to_exponent(self) -> Self = Self(on_bits!(f64: vshlq_n_u64::<52>, self.0));
        fn exponent_to_low_bits(self) -> Self = Self(on_bits!(f64: vshrq_n_u64::<52>, self.0));
        fn swap(self, _: usize) -> Self = Self(vextq_f64::<1>(self.0, self.0));
        fn evens(self, next: Self) -> Self = Self(vuzp1q_f64(self.0, next.0));
        unsafe fn transpose(from: *const f64, from_stride: isize, to: *mut f64, to_stride: isize) = {
            let (a, b) = (vld1q_f64(from), vld1q_f64(from.offset(from_stride)));
            vst1q_f64(to, vzip1q_f64(a, b));
            vst1q_f64(to.offset(to_stride), vzip2q_f64(a, b));
        };
    }
}
