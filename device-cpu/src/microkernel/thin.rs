//! The innermost loops of a product with few rows. They read `b` once, where it lies and in its own
//! dtype, so they run as fast as memory delivers it.

#![allow(
    clippy::needless_range_loop,
    reason = "counted loops unroll into registers"
)]

use demitasse_core::DType;

use super::{Rows, Shape, prefetch};
use crate::vector::{HalfVector, MOST_LANES};

/// The most rows of `a` that share a load of `b`.
const GROUP: usize = 4;

/// The rows of `b` that are read side by side. Memory delivers many streams faster than a few, but
/// only half as many stay in the cache for a second group, if their stride is a power of two.
const BAND: usize = 16;

/// How many bytes ahead each stream is prefetched.
const AHEAD: usize = 512;

/// `c = a·b`, where `c` has `shape` and the rows of `a` and `c` are dense.
pub(crate) struct ThinArgs<T> {
    pub(crate) a: Rows<T>,
    pub(crate) b: *const u8,
    /// The elements from one dense run of `b` to the next.
    pub(crate) b_stride: isize,
    pub(crate) c: Rows<T>,
    pub(crate) shape: Shape,
    pub(crate) depth: usize,
}

pub(crate) type ThinKernel<T> = unsafe fn(&ThinArgs<T>);

/// The kernels for one dtype of `b`.
pub(crate) struct ThinKernels<T> {
    /// For a `b` whose columns are dense, as a linear layer's weight is.
    pub(crate) dots: ThinKernel<T>,
    /// For a `b` whose rows are dense.
    pub(crate) bands: ThinKernel<T>,
}

pub(super) fn kernels<V: HalfVector>(dtype: DType) -> Option<ThinKernels<f32>> {
    const fn of<V: HalfVector, W: Weight>() -> Option<ThinKernels<f32>> {
        Some(ThinKernels {
            dots: dots::<V, W>,
            bands: bands::<V, W>,
        })
    }
    match dtype {
        DType::F32 => of::<V, f32>(),
        DType::F16 => of::<V, F16>(),
        DType::BF16 => of::<V, Bf16>(),
        DType::I8 => of::<V, i8>(),
        _ => None,
    }
}

/// An element of `b`, which becomes an f32 as it is loaded. The default is zero.
trait Weight: Copy + Default {
    /// # Safety
    ///
    /// For this and the next: the address is valid for the lanes that are loaded.
    unsafe fn load<V: HalfVector>(from: *const Self) -> V;

    #[cfg_attr(optimized, inline(always))]
    unsafe fn load_some<V: HalfVector>(from: *const Self, lanes: Option<usize>) -> V {
        let mut padded = [Self::default(); MOST_LANES];
        // SAFETY: the caller's promise, and the array has an element for each lane.
        unsafe {
            let Some(count) = lanes else {
                return Self::load(from);
            };
            from.copy_to_nonoverlapping(padded.as_mut_ptr(), count);
            Self::load(padded.as_ptr())
        }
    }
}

#[derive(Clone, Copy, Default)]
#[repr(transparent)]
struct F16(u16);

#[derive(Clone, Copy, Default)]
#[repr(transparent)]
struct Bf16(u16);

impl Weight for f32 {
    #[cfg_attr(optimized, inline(always))]
    unsafe fn load<V: HalfVector>(from: *const Self) -> V {
        // SAFETY: the caller's promise.
        unsafe { V::load(from) }
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn load_some<V: HalfVector>(from: *const Self, lanes: Option<usize>) -> V {
        // SAFETY: the caller's promise.
        unsafe { V::load_some(from, lanes) }
    }
}

impl Weight for F16 {
    #[cfg_attr(optimized, inline(always))]
    unsafe fn load<V: HalfVector>(from: *const Self) -> V {
        // SAFETY: the caller's promise.
        unsafe { V::load_f16(from.cast()) }
    }
}

impl Weight for Bf16 {
    #[cfg_attr(optimized, inline(always))]
    unsafe fn load<V: HalfVector>(from: *const Self) -> V {
        // SAFETY: the caller's promise.
        unsafe { V::load_bf16(from.cast()) }
    }
}

impl Weight for i8 {
    #[cfg_attr(optimized, inline(always))]
    unsafe fn load<V: HalfVector>(from: *const Self) -> V {
        // SAFETY: the caller's promise.
        unsafe { V::load_i8(from) }
    }
}

/// Runs `$body` for groups of rows that together are `$rows`. `$ROWS` is the size of the group at
/// `$top`, as a constant. A last group of three counts as four.
macro_rules! each_group {
    ($rows:expr, |$top:ident, $ROWS:ident| $body:expr) => {
        for group in 0..$rows.div_ceil(GROUP) {
            let $top = group * GROUP;
            match $rows - $top {
                1 => each_group!(@ $ROWS = 1, $body),
                2 => each_group!(@ $ROWS = 2, $body),
                _ => each_group!(@ $ROWS = GROUP, $body),
            }
        }
    };
    (@ $ROWS:ident = $count:expr, $body:expr) => {{
        const $ROWS: usize = $count;
        $body
    }};
}

/// # Safety
///
/// The operands are valid, and `b` holds `W`.
unsafe fn dots<V: HalfVector, W: Weight>(args: &ThinArgs<f32>) {
    vectorized!(V, {
        let Shape { rows, columns } = args.shape;
        match V::TILE_VECTORS < 4 && rows > 2 {
            // Sixteen registers hold no more sums.
            true => dots_by::<V, W, 3>(args, rows, columns),
            false => dots_by::<V, W, 4>(args, rows, columns),
        }
    })
}

#[cfg_attr(optimized, inline(always))]
unsafe fn dots_by<V: HalfVector, W: Weight, const COLUMNS: usize>(
    args: &ThinArgs<f32>,
    rows: usize,
    columns: usize,
) {
    // A block's columns lie far apart, so that each is part of a long stream.
    let blocks = columns.div_ceil(COLUMNS);
    // Each group of rows prefetches its share of the next block, so that memory is never idle.
    let pace = (V::LANES * size_of::<W>()).div_ceil(rows.div_ceil(GROUP));
    let mut next = args.b_stride * size_of::<W>() as isize;
    if rows <= GROUP && args.b_stride == args.depth as isize {
        next = 2 * AHEAD as isize;
    }
    for block in 0..blocks {
        each_group!(rows, |top, ROWS| {
            let ahead = next + (top / GROUP * (args.depth / V::LANES) * pace) as isize;
            // SAFETY: the caller's promise.
            unsafe { dot_block::<V, W, ROWS, COLUMNS>(args, top, (block, blocks), ahead, pace) }
        });
    }
}

/// Some rows of `c`, in columns that are `apart`. Where it passes the edge, it computes the last row or column again.
#[cfg_attr(optimized, inline(always))]
unsafe fn dot_block<V: HalfVector, W: Weight, const ROWS: usize, const COLUMNS: usize>(
    args: &ThinArgs<f32>,
    top: usize,
    (left, apart): (usize, usize),
    mut ahead: isize,
    pace: usize,
) {
    let (last_row, last_column) = (args.shape.rows - 1, args.shape.columns - 1);
    let (mut a, mut b) = ([args.a.start; ROWS], [args.b.cast::<W>(); COLUMNS]);
    for row in 0..ROWS {
        a[row] = args.a.row(last_row.min(top + row));
    }
    for column in 0..COLUMNS {
        let place = last_column.min(left + column * apart) as isize;
        b[column] = b[column].wrapping_offset(place * args.b_stride);
    }
    let (mut sums, mut weights) = ([[V::zero(); COLUMNS]; ROWS], [V::zero(); COLUMNS]);
    // SAFETY: the vectors lie within the rows of `a` and the columns of `b`, and the results within `c`.
    unsafe {
        each_vector!(V, args.depth, |at, lanes| {
            for column in 0..COLUMNS {
                prefetch(b[column], 1, ahead);
                weights[column] = W::load_some(b[column].add(at), lanes);
            }
            ahead += pace as isize;
            for row in 0..ROWS {
                let factor = V::load_some(a[row].add(at), lanes);
                for column in 0..COLUMNS {
                    sums[row][column] = factor.mul_add(weights[column], sums[row][column]);
                }
            }
        });
        let _ = ahead;
        for row in 0..ROWS {
            let c = args.c.row(last_row.min(top + row));
            for column in 0..COLUMNS {
                let sum = sums[row][column].reduce_lanes(
                    #[inline(always)]
                    |x, y| x + y,
                );
                c.add(last_column.min(left + column * apart))
                    .write(sum.first());
            }
        }
    }
}

/// # Safety
///
/// As for [`dots`].
unsafe fn bands<V: HalfVector, W: Weight>(args: &ThinArgs<f32>) {
    vectorized!(V, {
        match V::TILE_VECTORS {
            2 => bands_by::<V, W, 2>(args),
            _ => bands_by::<V, W, 4>(args),
        }
    })
}

#[cfg_attr(optimized, inline(always))]
unsafe fn bands_by<V: HalfVector, W: Weight, const VECTORS: usize>(args: &ThinArgs<f32>) {
    let (Shape { rows, columns }, width) = (args.shape, VECTORS * V::LANES);
    let whole = columns - columns % width;
    let height = if rows <= GROUP { BAND } else { BAND / 2 };
    let lead = columns.min(AHEAD / size_of::<W>());
    // SAFETY: the caller's promise, and these blocks cover `c`.
    unsafe {
        for band in 0..args.depth.div_ceil(height) {
            let terms = (band * height, height.min(args.depth - band * height));
            for block in 0..whole / width {
                let ahead = match block * width + lead < columns {
                    true => lead as isize,
                    false => lead as isize - columns as isize + height as isize * args.b_stride,
                };
                each_group!(rows, |top, ROWS| {
                    add_band::<V, W, ROWS, VECTORS>(args, terms, (top, block * width), None, ahead)
                });
            }
            each_vector!(V, columns - whole, |at, lanes| {
                for group in 0..rows.div_ceil(GROUP) {
                    add_band::<V, W, GROUP, 1>(args, terms, (group * GROUP, whole + at), lanes, 0);
                }
            });
        }
    }
}

/// Adds `count` terms from the `first` on to a block of `c`, which the very first overwrites.
/// It prefetches the elements that lie `ahead` of them.
#[cfg_attr(optimized, inline(always))]
unsafe fn add_band<V: HalfVector, W: Weight, const ROWS: usize, const VECTORS: usize>(
    args: &ThinArgs<f32>,
    (first, count): (usize, usize),
    (top, left): (usize, usize),
    lanes: Option<usize>,
    ahead: isize,
) {
    let (mut a, mut c) = ([args.a.start; ROWS], [args.c.start; ROWS]);
    let (mut sums, mut weights) = ([[V::zero(); VECTORS]; ROWS], [V::zero(); VECTORS]);
    let mut b =
        (args.b.cast::<W>().wrapping_add(left)).wrapping_offset(first as isize * args.b_stride);
    // SAFETY: the caller promises the block and the terms. Rows past the edge repeat the last.
    unsafe {
        for row in 0..ROWS {
            let place = (args.shape.rows - 1).min(top + row);
            (a[row], c[row]) = (args.a.row(place), args.c.row(place).add(left));
            if first > 0 {
                for vector in 0..VECTORS {
                    sums[row][vector] = V::load_some(c[row].add(vector * V::LANES), lanes);
                }
            }
        }
        for term in first..first + count {
            if top == 0 {
                prefetch(
                    b,
                    VECTORS * V::LANES * size_of::<W>(),
                    ahead * size_of::<W>() as isize,
                );
            }
            for vector in 0..VECTORS {
                weights[vector] = W::load_some(b.add(vector * V::LANES), lanes);
            }
            for row in 0..ROWS {
                let factor = V::splat(*a[row].add(term));
                for vector in 0..VECTORS {
                    sums[row][vector] = factor.mul_add(weights[vector], sums[row][vector]);
                }
            }
            b = b.wrapping_offset(args.b_stride);
        }
        for row in 0..ROWS {
            for vector in 0..VECTORS {
                sums[row][vector].store_some(c[row].add(vector * V::LANES), lanes);
            }
        }
    }
}
