//! 256-bit vectors, with AVX2, FMA and F16C.

use std::arch::x86_64::*;

use super::{HalfVector, Isa, Vector};

register!(F32(__m256): _mm256_add_ps, _mm256_sub_ps, _mm256_mul_ps, _mm256_div_ps, _mm256_and_ps, _mm256_or_ps, _mm256_xor_ps);
register!(F64(__m256d): _mm256_add_pd, _mm256_sub_pd, _mm256_mul_pd, _mm256_div_pd, _mm256_and_pd, _mm256_or_pd, _mm256_xor_pd);

pub(crate) fn is_available() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("f16c")
}

methods! {
    // A mask of the first `count` of eight words.
    fn first_words(count: usize) -> __m256i =
        _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));

    // AMD's masked stores take tens of cycles, so this stores pieces.
    unsafe fn store_words(words: __m256, to: *mut f32, count: usize) = {
        if count == 8 {
            return _mm256_storeu_ps(to, words);
        }
        let (mut rest, mut to) = (_mm256_castps256_ps128(words), to);
        if count & 4 != 0 {
            _mm_storeu_ps(to, rest);
            (rest, to) = (_mm256_extractf128_ps::<1>(words), to.add(4));
        }
        if count & 2 != 0 {
            to.cast::<f64>().write_unaligned(_mm_cvtsd_f64(_mm_castps_pd(rest)));
            (rest, to) = (_mm_movehl_ps(rest, rest), to.add(2));
        }
        if count & 1 != 0 {
            _mm_store_ss(to, rest);
        }
    };

    // Turns four columns of eight rows. Loading by halves saves a third of the shuffles.
    unsafe fn transpose_four(from: *const f32, from_stride: isize, to: *mut f32, to_stride: isize) = {
        let lower = from.offset(4 * from_stride);
        let a = _mm256_loadu2_m128(lower, from);
        let b = _mm256_loadu2_m128(lower.offset(from_stride), from.offset(from_stride));
        let c = _mm256_loadu2_m128(lower.offset(2 * from_stride), from.offset(2 * from_stride));
        let d = _mm256_loadu2_m128(lower.offset(3 * from_stride), from.offset(3 * from_stride));
        let (ab, cd) = (_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d));
        _mm256_storeu_ps(to, _mm256_shuffle_ps::<0x44>(ab, cd));
        _mm256_storeu_ps(to.offset(to_stride), _mm256_shuffle_ps::<0xEE>(ab, cd));
        let (ab, cd) = (_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d));
        _mm256_storeu_ps(to.offset(2 * to_stride), _mm256_shuffle_ps::<0x44>(ab, cd));
        _mm256_storeu_ps(to.offset(3 * to_stride), _mm256_shuffle_ps::<0xEE>(ab, cd));
    };

    // Turns two columns of four rows.
    unsafe fn transpose_two(from: *const f64, from_stride: isize, to: *mut f64, to_stride: isize) = {
        let a = _mm256_loadu2_m128d(from.offset(2 * from_stride), from);
        let b = _mm256_loadu2_m128d(from.offset(3 * from_stride), from.offset(from_stride));
        _mm256_storeu_pd(to, _mm256_unpacklo_pd(a, b));
        _mm256_storeu_pd(to.offset(to_stride), _mm256_unpackhi_pd(a, b));
    };
}

impl Vector for F32 {
    type Scalar = f32;
    type Mask = __m256;

    const ISA: Option<Isa> = Some(Isa::Avx2);
    const LANES: usize = 8;
    const TILE_VECTORS: usize = 2;
    const SQUARE: usize = 8;

    methods! {
        fn splat(value: f32) -> Self = Self(_mm256_set1_ps(value));
        fn first(self) -> f32 = _mm256_cvtss_f32(self.0);
        unsafe fn load(from: *const f32) -> Self = Self(_mm256_loadu_ps(from));
        unsafe fn store(self, to: *mut f32) = _mm256_storeu_ps(to, self.0);
        unsafe fn load_first(from: *const f32, count: usize) -> Self = Self(_mm256_maskload_ps(from, first_words(count)));
        unsafe fn store_first(self, to: *mut f32, count: usize) = store_words(self.0, to, count);
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm256_fmadd_ps(self.0, factor.0, addend.0));
        fn sqrt(self) -> Self = Self(_mm256_sqrt_ps(self.0));
        fn floor(self) -> Self = Self(_mm256_floor_ps(self.0));
        fn round(self) -> Self = Self(_mm256_round_ps::<_MM_FROUND_NO_EXC>(self.0));
        fn at_most(self, limit: Self) -> Self = Self(_mm256_min_ps(limit.0, self.0));
        fn less(self, other: Self) -> __m256 = _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0);
        fn less_or_equal(self, other: Self) -> __m256 = _mm256_cmp_ps::<_CMP_LE_OQ>(self.0, other.0);
        fn equal(self, other: Self) -> __m256 = _mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0);
        fn select(mask: __m256, yes: Self, no: Self) -> Self = Self(_mm256_blendv_ps(no.0, yes.0, mask));
        fn all(mask: __m256) -> bool = _mm256_movemask_ps(mask) == 0xFF;
        fn low_bits_to_exponent(self) -> Self =
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(self.0))));
        fn exponent_to_low_bits(self) -> Self =
            Self(_mm256_castsi256_ps(_mm256_srli_epi32::<23>(_mm256_castps_si256(self.0))));
        fn swap(self, distance: usize) -> Self = Self(match distance {
            1 => _mm256_permute_ps::<0xB1>(self.0),
            2 => _mm256_permute_ps::<0x4E>(self.0),
            _ => _mm256_permute2f128_ps::<1>(self.0, self.0),
        });
        fn evens(self, next: Self) -> Self = {
            let pairs = _mm256_castps_pd(_mm256_shuffle_ps::<0x88>(self.0, next.0));
            Self(_mm256_castpd_ps(_mm256_permute4x64_pd::<0xD8>(pairs)))
        };
        unsafe fn transpose(from: *const f32, from_stride: isize, to: *mut f32, to_stride: isize) = {
            transpose_four(from, from_stride, to, to_stride);
            transpose_four(from.add(4), from_stride, to.offset(4 * to_stride), to_stride);
        };
    }
}

impl HalfVector for F32 {
    methods! {
        unsafe fn load_f16(from: *const u16) -> Self = Self(_mm256_cvtph_ps(_mm_loadu_si128(from.cast())));
        unsafe fn load_bf16(from: *const u16) -> Self =
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast())))));
        unsafe fn load_i8(from: *const i8) -> Self = Self(_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast()))));
        unsafe fn store_f16(self, to: *mut u16) =
            _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0));
    }
}

impl Vector for F64 {
    type Scalar = f64;
    type Mask = __m256d;

    const ISA: Option<Isa> = Some(Isa::Avx2);
    const LANES: usize = 4;
    const TILE_VECTORS: usize = 2;
    const SQUARE: usize = 4;

    methods! {
        fn splat(value: f64) -> Self = Self(_mm256_set1_pd(value));
        fn first(self) -> f64 = _mm256_cvtsd_f64(self.0);
        unsafe fn load(from: *const f64) -> Self = Self(_mm256_loadu_pd(from));
        unsafe fn store(self, to: *mut f64) = _mm256_storeu_pd(to, self.0);
        unsafe fn load_first(from: *const f64, count: usize) -> Self = Self(_mm256_maskload_pd(from, first_words(2 * count)));
        unsafe fn store_first(self, to: *mut f64, count: usize) = store_words(_mm256_castpd_ps(self.0), to.cast(), 2 * count);
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm256_fmadd_pd(self.0, factor.0, addend.0));
        fn sqrt(self) -> Self = Self(_mm256_sqrt_pd(self.0));
        fn floor(self) -> Self = Self(_mm256_floor_pd(self.0));
        fn round(self) -> Self = Self(_mm256_round_pd::<_MM_FROUND_NO_EXC>(self.0));
        fn at_most(self, limit: Self) -> Self = Self(_mm256_min_pd(limit.0, self.0));
        fn less(self, other: Self) -> __m256d = _mm256_cmp_pd::<_CMP_LT_OQ>(self.0, other.0);
        fn less_or_equal(self, other: Self) -> __m256d = _mm256_cmp_pd::<_CMP_LE_OQ>(self.0, other.0);
        fn equal(self, other: Self) -> __m256d = _mm256_cmp_pd::<_CMP_EQ_OQ>(self.0, other.0);
        fn select(mask: __m256d, yes: Self, no: Self) -> Self = Self(_mm256_blendv_pd(no.0, yes.0, mask));
        fn all(mask: __m256d) -> bool = _mm256_movemask_pd(mask) == 0xF;
        fn low_bits_to_exponent(self) -> Self =
            Self(_mm256_castsi256_pd(_mm256_slli_epi64::<52>(_mm256_castpd_si256(self.0))));
        fn exponent_to_low_bits(self) -> Self =
            Self(_mm256_castsi256_pd(_mm256_srli_epi64::<52>(_mm256_castpd_si256(self.0))));
        fn swap(self, distance: usize) -> Self = Self(match distance {
            1 => _mm256_permute_pd::<0b0101>(self.0),
            _ => _mm256_permute2f128_pd::<1>(self.0, self.0),
        });
        fn evens(self, next: Self) -> Self =
            Self(_mm256_permute4x64_pd::<0xD8>(_mm256_unpacklo_pd(self.0, next.0)));
        unsafe fn transpose(from: *const f64, from_stride: isize, to: *mut f64, to_stride: isize) = {
            transpose_two(from, from_stride, to, to_stride);
            transpose_two(from.add(2), from_stride, to.offset(2 * to_stride), to_stride);
        };
    }
}
