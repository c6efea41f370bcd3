//! The innermost loops, which sum a run of the depth for one block.
//!
//! All are [`MicroKernel`]s, for a job with the strides for which [`choose`] picks them.

use super::blocks::{OutputBlock, OutputBlocks, reach};
use super::tile::{Tile, lines};
use super::{Job, MOST_STEPS, MicroKernel, TILE_ROWS, is_tuned};
use crate::device::Loop;
use crate::kernels::number::{Arithmetic, Number};
use crate::platform::{TILE_COLUMNS, VECTOR_LOOPS};

/// How many sums a dot product keeps, so that they fill vectors and hide the adder's latency.
const DOT_LANES: usize = 16;

/// The rows of a matrix that meet a vector at once.
const VECTOR_ROWS: usize = 8;

/// The best micro-kernel, and the most steps to give it.
#[inline(always)]
pub(super) fn choose<T: Number>(
    blocks: &OutputBlocks,
    depth: &Loop,
    is_tiled: bool,
) -> (MicroKernel<T>, usize) {
    let (across, step) = (blocks.across(), &depth.step);
    if const { is_tuned::<T>() } {
        if const { !VECTOR_LOOPS } && (step.a, step.b) == (1, 1) {
            if is_tiled {
                return (tiles_dense_in_depth, MOST_STEPS);
            } else if across.step.b == 0 {
                return (matrix_by_vector, MOST_STEPS);
            }
        }
        if is_tiled {
            return (tiles, MOST_STEPS);
        }
    }
    if const { !VECTOR_LOOPS } {
        (one_by_one, MOST_STEPS)
    } else if depth.len >= DOT_LANES && (across.len == 1 || reach(step) < reach(&across.step)) {
        (dots, MOST_STEPS * DOT_LANES / 2)
    } else {
        (side_by_side, MOST_STEPS)
    }
}

/// Evaluates `$body` with the strides `$a` and `$b` as constants if they are the common ones, so
/// that the compiler can use vectors.
macro_rules! with_strides {
    ($T:ty, ($a:ident, $b:ident) = $strides:expr => $body:expr) => {{
        let ($a, $b) = $strides;
        if const { is_tuned::<$T>() } && ($a, $b) == (1, 1) {
            let ($a, $b) = (1, 1);
            $body
        } else if const { is_tuned::<$T>() } && ($a, $b) == (1, 0) {
            let ($a, $b) = (1, 0);
            $body
        } else {
            $body
        }
    }};
}

#[inline(always)]
pub(super) unsafe fn product<T: Number>(a: *const T, i: isize, b: *const T, j: isize) -> T::Wide {
    // SAFETY: the caller's promise that both elements exist.
    unsafe {
        a.offset(i)
            .read()
            .to_wide()
            .times(b.offset(j).read().to_wide())
    }
}

/// One sum after another, for any strides. It is the least code, and suits memory with no cache.
unsafe fn one_by_one<T: Number>(
    job: &Job<T>,
    block: &OutputBlock,
    len: usize,
    sums: *mut T::Wide,
    _: isize,
) {
    let ((a, b), step, across) = (job.factors_at(block), job.depth.step, job.across);
    // SAFETY: the contract of a micro-kernel.
    each!(i < block.width => unsafe {
        let (a, b, mut sum) = (a.offset(i * across.a), b.offset(i * across.b), T::Wide::ZERO);
        each!(k < len => sum = sum.plus(product(a, k * step.a, b, k * step.b)));
        sums.offset(i).write(sum);
    });
}

/// All the sums of a one-row block together, a step of the depth at a time, for any strides.
unsafe fn side_by_side<T: Number>(
    job: &Job<T>,
    block: &OutputBlock,
    len: usize,
    sums: *mut T::Wide,
    _: isize,
) {
    let (mut a, mut b) = job.factors_at(block);
    // SAFETY: the contract of a micro-kernel gives the room, and zero bytes are a number.
    let sums = unsafe {
        sums.write_bytes(0, block.width);
        core::slice::from_raw_parts_mut(sums, block.width)
    };
    with_strides!(T, (a_step, b_step) = (job.across.a, job.across.b) => for _ in 0..len {
        for (i, sum) in (0..).zip(&mut *sums) {
            // SAFETY: the contract of a micro-kernel.
            *sum = sum.plus(unsafe { product(a, i * a_step, b, i * b_step) });
        }
        a = a.wrapping_offset(job.depth.step.a);
        b = b.wrapping_offset(job.depth.step.b);
    });
}

/// One sum after another, each split among SIMD lanes along the depth, for any strides.
unsafe fn dots<T: Number>(
    job: &Job<T>,
    block: &OutputBlock,
    len: usize,
    sums: *mut T::Wide,
    _: isize,
) {
    let ((mut a, mut b), step) = (job.factors_at(block), job.depth.step);
    let (whole, rest) = ((len / DOT_LANES) as isize, len % DOT_LANES);
    for i in 0..block.width {
        let add = |lanes: &mut [T::Wide], group: isize, a_step: isize, b_step: isize| {
            for (k, lane) in (group * DOT_LANES as isize..).zip(lanes) {
                // SAFETY: the contract of a micro-kernel, as `k` is below `len`.
                *lane = lane.plus(unsafe { product(a, k * a_step, b, k * b_step) });
            }
        };
        let [mut lanes, mut ragged] = [[T::Wide::ZERO; DOT_LANES]; 2];
        with_strides!(T, (a_step, b_step) = (step.a, step.b) => for group in 0..whole {
            add(&mut lanes, group, a_step, b_step);
        });
        add(&mut ragged[..rest], whole, step.a, step.b);
        let sum =
            (lanes.iter().zip(&ragged)).fold(T::Wide::ZERO, |sum, (x, y)| sum.plus(x.plus(*y)));
        // SAFETY: the contract of a micro-kernel.
        unsafe { sums.add(i).write(sum) };
        a = a.wrapping_offset(job.across.a);
        b = b.wrapping_offset(job.across.b);
    }
}

/// Sums and stores each tile of a block. `add` gets a tile of zeros, the start of its columns in `b`,
/// and the number of columns that the block has left.
///
/// # Safety
///
/// As for a micro-kernel.
#[inline(always)]
unsafe fn for_each_tile<T: Number>(
    job: &Job<T>,
    block: &OutputBlock,
    mut sums: *mut T::Wide,
    pitch: isize,
    add: impl Fn(&mut Tile<T, TILE_ROWS, TILE_COLUMNS>, *const T, usize),
) {
    let (mut b, mut left) = (job.factors_at(block).1, block.width);
    loop {
        let mut tile = Tile::ZEROS;
        add(&mut tile, b, left);
        // SAFETY: the caller's promise.
        unsafe { tile.store(sums, pitch) };
        if left <= TILE_COLUMNS {
            break;
        }
        b = b.wrapping_offset(job.across.b.wrapping_mul(TILE_COLUMNS as isize));
        (sums, left) = (sums.wrapping_add(TILE_COLUMNS), left - TILE_COLUMNS);
    }
}

/// Tiles of a matrix product with any strides.
unsafe fn tiles<T: Number>(
    job: &Job<T>,
    block: &OutputBlock,
    len: usize,
    sums: *mut T::Wide,
    pitch: isize,
) {
    // SAFETY: the contract of a micro-kernel. Each line is one of the block's.
    unsafe {
        if job.across.b == 1
            && block.width.is_multiple_of(TILE_COLUMNS)
            && (VECTOR_LOOPS || (job.down.a, block.height) == (1, TILE_ROWS))
        {
            return tiles_dense_across(job, block, len, sums, pitch);
        }
        let (rows, step) = (
            lines(job.factors_at(block).0, job.down.a, block.height),
            &job.depth.step,
        );
        for_each_tile(
            job,
            block,
            sums,
            pitch,
            #[inline(always)]
            |tile, b, columns| {
                tile.add(rows, step.a, lines(b, job.across.b, columns), step.b, len);
            },
        );
    }
}

/// Whole tiles whose columns are neighbours, which can be loaded as a vector. In small code the rows
/// are neighbours too, so that each factor takes one address register.
#[inline(never)]
unsafe fn tiles_dense_across<T: Number>(
    job: &Job<T>,
    block: &OutputBlock,
    len: usize,
    sums: *mut T::Wide,
    pitch: isize,
) {
    let (a, step) = (job.factors_at(block).0, job.depth.step);
    let rows = match VECTOR_LOOPS {
        true => lines(a, job.down.a, block.height),
        false => lines(a, 1, TILE_ROWS),
    };
    // SAFETY: the contract of a micro-kernel. Each line is one of the block's.
    unsafe {
        for_each_tile(
            job,
            block,
            sums,
            pitch,
            #[inline(always)]
            |tile, b, _| {
                tile.add(rows, step.a, lines(b, 1, TILE_COLUMNS), step.b, len);
            },
        );
    }
}

/// Tiles whose factors both have a stride of 1 along the depth, as in a linear layer. Each
/// load then moves its own address on.
unsafe fn tiles_dense_in_depth<T: Number>(
    job: &Job<T>,
    block: &OutputBlock,
    len: usize,
    sums: *mut T::Wide,
    pitch: isize,
) {
    let rows = lines(job.factors_at(block).0, job.down.a, block.height);
    // SAFETY: the contract of a micro-kernel. Each line is one of the block's.
    unsafe {
        for_each_tile(
            job,
            block,
            sums,
            pitch,
            #[inline(always)]
            |tile, b, columns| {
                tile.add(rows, 1, lines(b, job.across.b, columns), 1, len);
            },
        );
    }
}

/// A matrix times the vector `b`, with both factors dense along the depth.
unsafe fn matrix_by_vector<T: Number>(
    job: &Job<T>,
    block: &OutputBlock,
    len: usize,
    sums: *mut T::Wide,
    _: isize,
) {
    let ((mut a, b), mut done) = (job.factors_at(block), 0);
    // SAFETY: the contract of a micro-kernel. As only tiles are written straight to the output, there is room
    // for a whole block, and so for the second sum of a last row alone.
    unsafe {
        while block.width - done >= VECTOR_ROWS {
            rows_by_vector::<T, VECTOR_ROWS>(
                &mut a,
                job.across.a,
                block.width - done,
                b,
                len,
                sums.add(done),
            );
            done += VECTOR_ROWS;
        }
        while done < block.width {
            rows_by_vector::<T, 2>(
                &mut a,
                job.across.a,
                block.width - done,
                b,
                len,
                sums.add(done),
            );
            done += 2;
        }
    }
}

/// Writes `R` sums, of which the first `count` mean something, and moves `a` past their rows.
///
/// # Safety
///
/// The vector and that many rows, `step` apart, have `len` elements. There is room for the sums.
#[inline(always)]
unsafe fn rows_by_vector<T: Number, const R: usize>(
    a: &mut *const T,
    step: isize,
    count: usize,
    b: *const T,
    len: usize,
    sums: *mut T::Wide,
) {
    const { assert!(super::MOST_SUMS.is_multiple_of(R)) };
    let mut tile = Tile::<T, R, 1>::ZEROS;
    // Hiding how the rows are related keeps each address in a register, and not recomputed each step.
    let rows = core::hint::black_box(lines(*a, step, count));
    // SAFETY: the caller's promise.
    unsafe {
        tile.add(rows, 1, [b], 1, len);
        tile.store(sums, 1);
    }
    *a = a.wrapping_offset(step.wrapping_mul(R as isize));
}

impl<T: Number> Job<'_, T> {
    #[inline(always)]
    pub(super) fn factors_at(&self, block: &OutputBlock) -> (*const T, *const T) {
        (
            self.a.wrapping_offset(block.at.a),
            self.b.wrapping_offset(block.at.b),
        )
    }
}
