//! 256-bit integers, with AVX2 and perhaps AVX-VNNI.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::Words;
use crate::vector::avx2::{self, F32};

#[derive(Clone, Copy)]
pub(crate) struct I32<const VNNI: bool>(__m256i);

pub(crate) fn has_vnni() -> bool {
    avx2::is_available() && is_x86_feature_detected!("avxvnni")
}

impl<const VNNI: bool> Words for I32<VNNI> {
    type Floats = F32;

    const TILE_VECTORS: usize = 2;
    const TILE_SUMS: usize = if VNNI { 12 } else { 8 };
    const HAS_UNSIGNED_LEVELS: bool = true;

    methods! {
        fn splat(value: i32) -> Self = Self(_mm256_set1_epi32(value));
        unsafe fn load(from: *const i32) -> Self = Self(_mm256_loadu_si256(from.cast()));
        unsafe fn store(self, to: *mut i32) = _mm256_storeu_si256(to.cast(), self.0);
        unsafe fn load_bytes(from: *const u8) -> Self = Self(_mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast())));
        unsafe fn store_bytes(self, to: *mut u8) = {
            let quads = _mm256_shuffle_epi8(self.0, _mm256_set1_epi32(0x0c08_0400));
            let bytes = _mm_unpacklo_epi32(_mm256_castsi256_si128(quads), _mm256_extracti128_si256::<1>(quads));
            to.cast::<i64>().write_unaligned(_mm_cvtsi128_si64(bytes))
        };
        fn add(self, other: Self) -> Self = Self(_mm256_add_epi32(self.0, other.0));
        fn sub(self, other: Self) -> Self = Self(_mm256_sub_epi32(self.0, other.0));
        fn mul(self, other: Self) -> Self = Self(_mm256_mullo_epi32(self.0, other.0));
        fn and(self, other: Self) -> Self = Self(_mm256_and_si256(self.0, other.0));
        fn xor(self, other: Self) -> Self = Self(_mm256_xor_si256(self.0, other.0));
        fn min(self, other: Self) -> Self = Self(_mm256_min_epi32(self.0, other.0));
        fn max(self, other: Self) -> Self = Self(_mm256_max_epi32(self.0, other.0));
        fn shl(self, bits: Self) -> Self = Self(_mm256_sllv_epi32(self.0, bits.0));
        fn shr(self, bits: Self) -> Self = Self(_mm256_srav_epi32(self.0, bits.0));
        fn high_mul(self, mantissa: Self) -> Self = {
            let half = _mm256_set1_epi64x(1 << 30);
            let evens = _mm256_add_epi64(_mm256_mul_epi32(self.0, mantissa.0), half);
            let odds = _mm256_mul_epi32(_mm256_srli_epi64::<32>(self.0), _mm256_srli_epi64::<32>(mantissa.0));
            let odds = _mm256_slli_epi64::<1>(_mm256_add_epi64(odds, half));
            Self(_mm256_blend_epi32::<0xaa>(_mm256_srli_epi64::<31>(evens), odds))
        };
        fn dot(self, levels: Self, weights: Self) -> Self = if const { VNNI } {
            Self(_mm256_dpbusd_avx_epi32(self.0, levels.0, weights.0))
        } else {
            // `maddubs` would saturate, so the even and the odd bytes are each widened to 16 bits.
            let even_levels = _mm256_and_si256(levels.0, _mm256_set1_epi16(0xff));
            let evens = _mm256_madd_epi16(even_levels, _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(weights.0)));
            let odds = _mm256_madd_epi16(_mm256_srli_epi16::<8>(levels.0), _mm256_srai_epi16::<8>(weights.0));
            self.add(Self(evens)).add(Self(odds))
        };
        fn mul_add_narrow(self, level: Self, weight: Self) -> Self = if const { VNNI } {
            Self(_mm256_dpwssd_avx_epi32(self.0, level.0, weight.0))
        } else {
            self.add(Self(_mm256_madd_epi16(level.0, weight.0)))
        };
        fn zip(self, other: Self) -> [Self; 2] = {
            let (low, high) = (_mm256_unpacklo_epi32(self.0, other.0), _mm256_unpackhi_epi32(self.0, other.0));
            [Self(_mm256_permute2x128_si256::<0x20>(low, high)), Self(_mm256_permute2x128_si256::<0x31>(low, high))]
        };
        fn to_floats(self) -> F32 = transmute::<__m256, F32>(_mm256_cvtepi32_ps(self.0));
        fn truncate(floats: F32) -> Self = Self(_mm256_cvttps_epi32(transmute::<F32, __m256>(floats)));
    }
}
