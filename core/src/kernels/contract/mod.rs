//! Sums of products.
//!
//! The output is cut into small blocks. A *micro-kernel* sums a short run of the depth for a whole block, the
//! runs are added pairwise, and the block is written once. So nothing needs scratch, half precision
//! is rounded once, and the error grows with the logarithm of the depth.

mod blocks;
mod integers;
mod microkernel;
mod tile;
mod write;

use core::mem::MaybeUninit;

use super::number::{Arithmetic, Number};
use crate::device::{Contraction, Loop, Offsets, SumParams, Task};
use crate::meta::{DType, Element};
use crate::platform::{TILE_COLUMNS, VECTOR_LOOPS};
use crate::{Result, error};
use blocks::{OutputBlock, OutputBlocks};

/// The most elements in a block that is summed.
const MOST_SUMS: usize = 64;

/// The rows of a tile of a matrix product, which has [`TILE_COLUMNS`] columns.
const TILE_ROWS: usize = 4;

/// The most columns in a block of a matrix product, which is one row of tiles.
const STRIP: usize = MOST_SUMS / TILE_ROWS;

/// The most steps of the depth that a micro-kernel adds one after another.
const MOST_STEPS: usize = 128;

/// Room for the sums of a block. If it has several rows, each takes [`STRIP`] places.
type Sums<T> = MaybeUninit<[<T as Number>::Wide; MOST_SUMS]>;

/// Sums some steps of the depth for a block. It writes one sum for each element, or whole tiles of
/// them, in dense rows that are the last argument apart.
///
/// The caller promises that the block and those steps from its start are the job's, and that there is
/// room for the sums.
type MicroKernel<T> = unsafe fn(&Job<'_, T>, &OutputBlock, usize, *mut <T as Number>::Wide, isize);

/// A contraction on elements of `T`.
struct Job<'a, T: Number> {
    output: *mut T,
    a: *const T,
    /// Without a second factor, this is a 1 that no loop moves from.
    b: *const T,
    has_b: bool,
    addend: Option<*const T>,
    alpha: T::Wide,
    beta: T::Wide,
    /// From one element of a block to the next in its row, and to the next in its column.
    across: &'a Offsets,
    down: &'a Offsets,
    depth: &'a Loop,
    kernel: MicroKernel<T>,
    /// The most steps that the micro-kernel is given.
    run: usize,
}

/// Whether `T` gets micro-kernels for special strides. Other types go without, which keeps programs
/// small and quick to build.
const fn is_tuned<T: Number>() -> bool {
    match T::DTYPE {
        DType::F32 => true,
        DType::F64 => VECTOR_LOOPS,
        _ => false,
    }
}

/// The kernel of `Kind::AddTo`, `Kind::AddProduct` and `Kind::MatMul`.
pub(crate) unsafe fn contract(task: &Task<'_>) -> Result {
    let contraction = &mut Contraction::empty();
    if !contraction.fill(task) {
        return Err(error!(Unsupported, "not a sum of products"));
    }
    with_number!(task.output().dtype(), T => {
        // SAFETY: the caller's promise, with the operands' own type.
        unsafe {
            if const { VECTOR_LOOPS || T::DTYPE.is_float() } {
                contract_as::<T>(task, contraction)
            } else {
                integers::contract::<T>(task, contraction)
            }
        };
        Ok(())
    })
}

#[inline(never)]
unsafe fn contract_as<T: Number>(task: &Task<'_>, contraction: &Contraction) {
    let (depth, outer_sums) = (&contraction.depth, contraction.sums());
    let is_tiled = const { is_tuned::<T>() } && depth.len > 1 && contraction.columns.len > 1;
    let blocks = OutputBlocks::of(
        contraction,
        match (is_tiled, depth.len) {
            (true, _) => (TILE_ROWS, STRIP),
            // With nothing to sum, a block needs no room for its sums.
            (_, 1) => (1, usize::MAX),
            _ => (1, MOST_SUMS),
        },
    );
    let (kernel, run) = microkernel::choose::<T>(&blocks, depth, is_tiled);
    let one = T::from_wide(T::Wide::ONE);
    let job = Job {
        output: contraction.output(),
        a: contraction.a(),
        b: contraction.b().unwrap_or(&one),
        has_b: contraction.b::<T>().is_some(),
        addend: contraction.addend(),
        alpha: SumParams::of(task.params()).alpha(),
        beta: SumParams::of(task.params()).beta(),
        across: &blocks.across().step,
        down: &blocks.down().step,
        depth,
        kernel,
        run,
    };
    let outermost = outer_sums.last().unwrap_or(depth).len;
    let is_one_run = outer_sums.is_empty() && depth.len <= run;
    // With nothing to scale or add, as in most gradients, whole tiles go straight to the output.
    let writes_directly = is_tiled
        && is_one_run
        && job.across.output == 1
        && job.addend.is_none()
        && job.alpha == T::Wide::ONE;
    let job = &job;
    // SAFETY: the caller's promise covers every offset that the contraction's loops reach, and each
    // element of the output is in one block, which reads its addend before it writes. A tiled dtype
    // is its own wide type.
    blocks.for_each(&move |block| unsafe {
        if writes_directly && block.height == TILE_ROWS && block.width.is_multiple_of(TILE_COLUMNS)
        {
            let output = job.output.offset(block.at.output).cast();
            (job.kernel)(job, block, outermost, output, job.down.output);
        } else if job.depth.len == 1 {
            job.write_products(block);
        } else {
            let mut sums = Sums::<T>::uninit();
            job.sum(block, outer_sums, outermost, sums.as_mut_ptr().cast());
            job.write_sums(block, sums.as_ptr().cast());
        }
    });
}

impl<T: Number> Job<'_, T> {
    /// As a [`MicroKernel`] into [`Sums`], over the depth and the loops `around` it, taking `len` steps of
    /// the outermost.
    unsafe fn sum(&self, block: &OutputBlock, around: &[Loop], len: usize, sums: *mut T::Wide) {
        // SAFETY: each call takes a part of the caller's steps, and writes every element's sum.
        unsafe {
            match around {
                [] if len <= self.run => (self.kernel)(self, block, len, sums, STRIP as isize),
                [inner @ .., _] if len == 1 => {
                    self.sum(block, inner, inner.last().unwrap_or(self.depth).len, sums);
                }
                _ => {
                    // The first half is a power of two, so only the last run is shorter than the rest.
                    let half = 1 << (len - 1).checked_ilog2().unwrap_or(0);
                    let mut later = *block;
                    later.at = (block.at)
                        .advanced(half as isize, around.last().unwrap_or(self.depth).step);
                    let mut later_sums = Sums::<T>::uninit();
                    let later_sums = later_sums.as_mut_ptr().cast::<T::Wide>();
                    self.sum(block, around, half, sums);
                    self.sum(&later, around, len - half, later_sums);
                    for row in 0..block.height {
                        for i in row * STRIP..row * STRIP + block.width {
                            *sums.add(i) = (*sums.add(i)).plus(*later_sums.add(i));
                        }
                    }
                }
            }
        }
    }
}
