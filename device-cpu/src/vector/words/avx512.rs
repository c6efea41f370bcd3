//! 512-bit integers, with AVX-512 VNNI, BW and VL.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use super::Words;
use crate::vector::avx512::{self, F32};

#[derive(Clone, Copy)]
pub(crate) struct I32(__m512i);

pub(crate) fn is_available() -> bool {
    avx512::is_available()
        && is_x86_feature_detected!("avx512vnni")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512vl")
}

/// A mask of from 1 to 64 bits.
#[inline(always)]
fn first(count: usize) -> u64 {
    u64::MAX >> (64 - count)
}

/// The low byte of each lane. The compiler must not merge this with a store, as that form is slow.
#[target_feature(enable = "avx512f")]
#[inline]
fn low_bytes(words: __m512i) -> __m128i {
    let mut bytes = _mm512_cvtepi32_epi8(words);
    // SAFETY: it is no instruction.
    unsafe {
        asm!("/* {} */", inout(xmm_reg) bytes, options(pure, nomem, nostack, preserves_flags))
    };
    bytes
}

impl Words for I32 {
    type Floats = F32;

    const TILE_VECTORS: usize = 4;
    const TILE_SUMS: usize = 24;
    const HAS_UNSIGNED_LEVELS: bool = true;

    methods! {
        fn splat(value: i32) -> Self = Self(_mm512_set1_epi32(value));
        unsafe fn load(from: *const i32) -> Self = Self(_mm512_loadu_si512(from.cast()));
        unsafe fn store(self, to: *mut i32) = _mm512_storeu_si512(to.cast(), self.0);
        unsafe fn load_bytes(from: *const u8) -> Self = Self(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast())));
        unsafe fn store_bytes(self, to: *mut u8) = _mm_storeu_si128(to.cast(), low_bytes(self.0));
        unsafe fn load_part(from: *const u8, bytes: usize) -> Self = Self(_mm512_maskz_loadu_epi8(first(bytes), from.cast()));
        unsafe fn store_part(self, to: *mut u8, bytes: usize) = _mm512_mask_storeu_epi8(to.cast(), first(bytes), self.0);
        unsafe fn load_first_bytes(from: *const u8, lanes: usize) -> Self =
            Self(_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(first(lanes) as u16, from.cast())));
        unsafe fn store_first_bytes(self, to: *mut u8, lanes: usize) =
            _mm_mask_storeu_epi8(to.cast(), first(lanes) as u16, low_bytes(self.0));
        fn add(self, other: Self) -> Self = Self(_mm512_add_epi32(self.0, other.0));
        fn sub(self, other: Self) -> Self = Self(_mm512_sub_epi32(self.0, other.0));
        fn mul(self, other: Self) -> Self = Self(_mm512_mullo_epi32(self.0, other.0));
        fn and(self, other: Self) -> Self = Self(_mm512_and_si512(self.0, other.0));
        fn xor(self, other: Self) -> Self = Self(_mm512_xor_si512(self.0, other.0));
        fn min(self, other: Self) -> Self = Self(_mm512_min_epi32(self.0, other.0));
        fn max(self, other: Self) -> Self = Self(_mm512_max_epi32(self.0, other.0));
        fn shl(self, bits: Self) -> Self = Self(_mm512_sllv_epi32(self.0, bits.0));
        fn shr(self, bits: Self) -> Self = Self(_mm512_srav_epi32(self.0, bits.0));
        fn high_mul(self, mantissa: Self) -> Self = {
            let half = _mm512_set1_epi64(1 << 30);
            let evens = _mm512_add_epi64(_mm512_mul_epi32(self.0, mantissa.0), half);
            let odds = _mm512_mul_epi32(_mm512_srli_epi64::<32>(self.0), _mm512_srli_epi64::<32>(mantissa.0));
            let odds = _mm512_slli_epi64::<1>(_mm512_add_epi64(odds, half));
            Self(_mm512_mask_blend_epi32(0xaaaa, _mm512_srli_epi64::<31>(evens), odds))
        };
        fn dot(self, levels: Self, weights: Self) -> Self = Self(_mm512_dpbusd_epi32(self.0, levels.0, weights.0));
        fn mul_add_narrow(self, level: Self, weight: Self) -> Self = Self(_mm512_dpwssd_epi32(self.0, level.0, weight.0));
        fn zip(self, other: Self) -> [Self; 2] = {
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            [Self(_mm512_permutex2var_epi32(self.0, low, other.0)), Self(_mm512_permutex2var_epi32(self.0, high, other.0))]
        };
        fn to_floats(self) -> F32 = transmute::<__m512, F32>(_mm512_cvtepi32_ps(self.0));
        fn truncate(floats: F32) -> Self = Self(_mm512_cvttps_epi32(transmute::<F32, __m512>(floats)));
    }
}
