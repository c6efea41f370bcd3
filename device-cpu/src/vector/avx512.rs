//! 512-bit vectors, with AVX-512F and AVX-512DQ.

use std::arch::x86_64::*;

use super::{HalfVector, Isa, Vector, avx2};

register!(F32(__m512): _mm512_add_ps, _mm512_sub_ps, _mm512_mul_ps, _mm512_div_ps, _mm512_and_ps, _mm512_or_ps, _mm512_xor_ps);
register!(F64(__m512d): _mm512_add_pd, _mm512_sub_pd, _mm512_mul_pd, _mm512_div_pd, _mm512_and_pd, _mm512_or_pd, _mm512_xor_pd);

/// The controls of `roundscale` for whole numbers.
const DOWN: i32 = _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC;
const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;

pub(crate) fn is_available() -> bool {
    avx2::is_available()
        && is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512dq")
}

#[inline(always)]
fn first_lanes(count: usize) -> u32 {
    (1 << count) - 1
}

impl Vector for F32 {
    type Scalar = f32;
    type Mask = __mmask16;

    const ISA: Option<Isa> = Some(Isa::Avx512);
    const LANES: usize = 16;
    const TILE_VECTORS: usize = 4;
    const SQUARE: usize = avx2::F32::SQUARE;

    methods! {
        fn splat(value: f32) -> Self = Self(_mm512_set1_ps(value));
        fn first(self) -> f32 = _mm512_cvtss_f32(self.0);
        unsafe fn load(from: *const f32) -> Self = Self(_mm512_loadu_ps(from));
        unsafe fn store(self, to: *mut f32) = _mm512_storeu_ps(to, self.0);
        unsafe fn load_first(from: *const f32, count: usize) -> Self = Self(_mm512_maskz_loadu_ps(first_lanes(count) as u16, from));
        unsafe fn store_first(self, to: *mut f32, count: usize) = _mm512_mask_storeu_ps(to, first_lanes(count) as u16, self.0);
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm512_fmadd_ps(self.0, factor.0, addend.0));
        fn sqrt(self) -> Self = Self(_mm512_sqrt_ps(self.0));
        fn floor(self) -> Self = Self(_mm512_roundscale_ps::<DOWN>(self.0));
        fn round(self) -> Self = Self(_mm512_roundscale_ps::<NEAREST>(self.0));
        fn at_most(self, limit: Self) -> Self = Self(_mm512_min_ps(limit.0, self.0));
        fn less(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0);
        fn less_or_equal(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LE_OQ>(self.0, other.0);
        fn equal(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0);
        fn select(mask: __mmask16, yes: Self, no: Self) -> Self = Self(_mm512_mask_blend_ps(mask, no.0, yes.0));
        fn all(mask: __mmask16) -> bool = mask == u16::MAX;
        fn low_bits_to_exponent(self) -> Self =
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(self.0))));
        fn exponent_to_low_bits(self) -> Self =
            Self(_mm512_castsi512_ps(_mm512_srli_epi32::<23>(_mm512_castps_si512(self.0))));
        fn swap(self, distance: usize) -> Self = Self(match distance {
            1 => _mm512_permute_ps::<0xB1>(self.0),
            2 => _mm512_permute_ps::<0x4E>(self.0),
            4 => _mm512_shuffle_f32x4::<0xB1>(self.0, self.0),
            _ => _mm512_shuffle_f32x4::<0x4E>(self.0, self.0),
        });
        fn evens(self, next: Self) -> Self = {
            let places = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
            Self(_mm512_permutex2var_ps(self.0, places, next.0))
        };
        unsafe fn transpose(from: *const f32, from_stride: isize, to: *mut f32, to_stride: isize) =
            avx2::F32::transpose(from, from_stride, to, to_stride);
    }
}

impl HalfVector for F32 {
    methods! {
        unsafe fn load_f16(from: *const u16) -> Self = Self(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast())));
        unsafe fn load_bf16(from: *const u16) -> Self =
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast())))));
        unsafe fn load_i8(from: *const i8) -> Self = Self(_mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast()))));
        unsafe fn store_f16(self, to: *mut u16) = _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<NEAREST>(self.0));
    }
}

impl F32 {
    /// `sum`, plus in each lane the dot product of the two pairs of bf16 that are its bits.
    #[inline]
    #[target_feature(enable = "avx512f,avx512bf16")]
    pub(crate) fn dot_pairs(self, other: Self, sum: Self) -> Self {
        // SAFETY: both types are any 512 bits.
        let pairs = |it: Self| unsafe { std::mem::transmute::<__m512, __m512bh>(it.0) };
        Self(_mm512_dpbf16_ps(sum.0, pairs(self), pairs(other)))
    }
}

impl Vector for F64 {
    type Scalar = f64;
    type Mask = __mmask8;

    const ISA: Option<Isa> = Some(Isa::Avx512);
    const LANES: usize = 8;
    const TILE_VECTORS: usize = 4;
    const SQUARE: usize = avx2::F64::SQUARE;

    methods! {
        fn splat(value: f64) -> Self = Self(_mm512_set1_pd(value));
        fn first(self) -> f64 = _mm512_cvtsd_f64(self.0);
        unsafe fn load(from: *const f64) -> Self = Self(_mm512_loadu_pd(from));
        unsafe fn store(self, to: *mut f64) = _mm512_storeu_pd(to, self.0);
        unsafe fn load_first(from: *const f64, count: usize) -> Self = Self(_mm512_maskz_loadu_pd(first_lanes(count) as u8, from));
        unsafe fn store_first(self, to: *mut f64, count: usize) = _mm512_mask_storeu_pd(to, first_lanes(count) as u8, self.0);
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm512_fmadd_pd(self.0, factor.0, addend.0));
        fn sqrt(self) -> Self = Self(_mm512_sqrt_pd(self.0));
        fn floor(self) -> Self = Self(_mm512_roundscale_pd::<DOWN>(self.0));
        fn round(self) -> Self = Self(_mm512_roundscale_pd::<NEAREST>(self.0));
        fn at_most(self, limit: Self) -> Self = Self(_mm512_min_pd(limit.0, self.0));
        fn less(self, other: Self) -> __mmask8 = _mm512_cmp_pd_mask::<_CMP_LT_OQ>(self.0, other.0);
        fn less_or_equal(self, other: Self) -> __mmask8 = _mm512_cmp_pd_mask::<_CMP_LE_OQ>(self.0, other.0);
        fn equal(self, other: Self) -> __mmask8 = _mm512_cmp_pd_mask::<_CMP_EQ_OQ>(self.0, other.0);
        fn select(mask: __mmask8, yes: Self, no: Self) -> Self = Self(_mm512_mask_blend_pd(mask, no.0, yes.0));
        fn all(mask: __mmask8) -> bool = mask == u8::MAX;
        fn low_bits_to_exponent(self) -> Self =
            Self(_mm512_castsi512_pd(_mm512_slli_epi64::<52>(_mm512_castpd_si512(self.0))));
        fn exponent_to_low_bits(self) -> Self =
            Self(_mm512_castsi512_pd(_mm512_srli_epi64::<52>(_mm512_castpd_si512(self.0))));
        fn swap(self, distance: usize) -> Self = Self(match distance {
            1 => _mm512_permute_pd::<0x55>(self.0),
            2 => _mm512_shuffle_f64x2::<0xB1>(self.0, self.0),
            _ => _mm512_shuffle_f64x2::<0x4E>(self.0, self.0),
        });
        fn evens(self, next: Self) -> Self = {
            let places = _mm512_setr_epi64(0, 2, 4, 6, 8, 10, 12, 14);
            Self(_mm512_permutex2var_pd(self.0, places, next.0))
        };
        unsafe fn transpose(from: *const f64, from_stride: isize, to: *mut f64, to_stride: isize) =
            avx2::F64::transpose(from, from_stride, to, to_stride);
    }
}
