//! Tiles of a product of bf16 matrices, with the dot products of AVX-512 BF16.
//!
//! A *pair* is two neighbouring terms of a sum in the bits of one f32, the first in the low half. With
//! pairs for elements, a product has half the depth and is otherwise like any other.

use super::tile::{SHORT, TALL, TileKernel, Tiles, cover};
use super::{MicroKernels, kernels};
use crate::vector::avx512::{self, F32};

/// The usual kernels, but with tiles that multiply pairs, if the processor can.
pub(crate) fn detect() -> Option<&'static MicroKernels<f32>> {
    static KERNELS: MicroKernels<f32> = MicroKernels {
        tall_tiles: of_height::<TALL>(),
        short_tiles: of_height::<SHORT>(),
        ..kernels::<F32, F32>()
    };
    (avx512::is_available() && is_x86_feature_detected!("avx512bf16")).then_some(&KERNELS)
}

const fn of_height<const ROWS: usize>() -> [TileKernel<f32>; 5] {
    [
        tiles::<ROWS, 4, false>,
        tiles::<ROWS, 1, true>,
        tiles::<ROWS, 2, true>,
        tiles::<ROWS, 3, true>,
        tiles::<ROWS, 4, true>,
    ]
}

/// # Safety
///
/// As for [`cover`], and the processor has the instructions.
#[target_feature(enable = "avx512f,avx512dq,avx512bf16,avx2,fma,f16c")]
unsafe fn tiles<const ROWS: usize, const VECTORS: usize, const RAGGED: bool>(grid: &Tiles<f32>) {
    // SAFETY: the caller's promise.
    unsafe { cover::<F32, ROWS, VECTORS, RAGGED>(grid, |a, b, sum| a.dot_pairs(b, sum)) }
}
