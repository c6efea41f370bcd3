//! The innermost loops of the matrix product, which hold a tile of the result in registers.

#![allow(
    clippy::needless_range_loop,
    reason = "counted loops unroll into registers"
)]

use super::{CACHE_LINE, Rows, prefetch};
use crate::vector::Vector;

/// The heights of tiles. Fewer rows are too few independent sums to hide the latency of a
/// multiply-add.
pub(crate) const TALL: usize = 6;
pub(crate) const SHORT: usize = 4;

/// A grid of equal tiles of `c = α·a·b + β·addend`: `strips` down and `panels` across.
#[derive(Clone, Copy)]
pub(crate) struct Tiles<T> {
    pub(crate) a: *const T,
    /// From row to row of `a`, and along a row.
    pub(crate) a_strides: [isize; 2],
    pub(crate) b: *const T,
    /// From row to row of `b`, and from panel to panel. Rows are dense.
    pub(crate) b_strides: [isize; 2],
    pub(crate) c: Rows<T>,
    pub(crate) alpha: T,
    pub(crate) addend: Option<(T, Rows<T>)>,
    pub(crate) depth: usize,
    pub(crate) strips: usize,
    pub(crate) panels: usize,
    /// The rows and columns of each tile.
    pub(crate) height: usize,
    pub(crate) width: usize,
}

pub(crate) type TileKernel<T> = unsafe fn(&Tiles<T>);

/// The kernels for tiles of up to `ROWS` rows: first the one of full width, then those that end
/// within their first, second, third and fourth vector.
pub(super) const fn kernels<V: Vector, const ROWS: usize>() -> [TileKernel<V::Scalar>; 5] {
    let (one, two) = (tiles::<V, ROWS, 1, true>, tiles::<V, ROWS, 2, true>);
    match V::TILE_VECTORS {
        2 => [tiles::<V, ROWS, 2, false>, one, two, two, two],
        _ => [
            tiles::<V, ROWS, 4, false>,
            one,
            two,
            tiles::<V, ROWS, 3, true>,
            tiles::<V, ROWS, 4, true>,
        ],
    }
}

/// # Safety
///
/// As for [`cover`].
unsafe fn tiles<V: Vector, const ROWS: usize, const VECTORS: usize, const RAGGED: bool>(
    grid: &Tiles<V::Scalar>,
) {
    vectorized!(
        V,
        cover::<V, ROWS, VECTORS, RAGGED>(
            grid,
            #[inline(always)]
            |a, b, sum| a.mul_add(b, sum)
        )
    )
}

/// Computes the tiles. `multiply_add(a, b, sum)` adds one term.
///
/// # Safety
///
/// The operands are valid. `height` is at most `ROWS`, and `width` ends within the last vector, at
/// its end unless `RAGGED`.
#[cfg_attr(optimized, inline(always))]
pub(super) unsafe fn cover<
    V: Vector,
    const ROWS: usize,
    const VECTORS: usize,
    const RAGGED: bool,
>(
    grid: &Tiles<V::Scalar>,
    multiply_add: impl Fn(V, V, V) -> V + Copy,
) {
    // Each tile prefetches its own results, and its share of the next strip of `a`.
    let strip_bytes = if grid.a_strides[1] == 1 {
        grid.depth * size_of::<V::Scalar>()
    } else {
        0
    };
    let share = if grid.strips > 1 && strip_bytes > 4 * CACHE_LINE {
        strip_bytes.div_ceil(grid.panels * CACHE_LINE) * CACHE_LINE
    } else {
        0
    };
    for strip in 0..grid.strips {
        for panel in 0..grid.panels {
            let (top, left) = (strip * grid.height, panel * grid.width);
            for row in top..top + ROWS {
                prefetch(
                    grid.c.row(row).wrapping_add(left),
                    VECTORS * size_of::<V>(),
                    0,
                );
                prefetch(
                    grid.a
                        .wrapping_offset((row + ROWS) as isize * grid.a_strides[0]),
                    share,
                    (panel * share) as isize,
                );
            }
            // SAFETY: the caller's promise, and the tile is one of the grid.
            unsafe {
                let sums = multiply::<V, ROWS, VECTORS, RAGGED>(grid, top, panel, multiply_add);
                finish::<V, ROWS, VECTORS, RAGGED>(grid, top, left, sums);
            }
        }
    }
}

/// The lanes in use of a tile's vector, if not all.
#[cfg_attr(optimized, inline(always))]
fn partial<V: Vector, const VECTORS: usize, const RAGGED: bool>(
    width: usize,
    vector: usize,
) -> Option<usize> {
    if RAGGED && vector == VECTORS - 1 {
        Some(width - vector * V::LANES)
    } else {
        None
    }
}

#[cfg_attr(optimized, inline(always))]
unsafe fn multiply<V: Vector, const ROWS: usize, const VECTORS: usize, const RAGGED: bool>(
    grid: &Tiles<V::Scalar>,
    top: usize,
    panel: usize,
    multiply_add: impl Fn(V, V, V) -> V,
) -> [[V; VECTORS]; ROWS] {
    let mut a = [grid.a; ROWS];
    for row in 0..ROWS {
        // A tile that is not full computes its last row again.
        a[row] = grid
            .a
            .wrapping_offset((top + row.min(grid.height - 1)) as isize * grid.a_strides[0]);
    }
    let mut b = grid.b.wrapping_offset(panel as isize * grid.b_strides[1]);
    let (mut sums, mut across, mut along) = ([[V::zero(); VECTORS]; ROWS], [V::zero(); VECTORS], 0);
    for _ in 0..grid.depth {
        for vector in 0..VECTORS {
            // SAFETY: this is within a row of the panel.
            across[vector] = unsafe {
                V::load_some(
                    b.add(vector * V::LANES),
                    partial::<V, VECTORS, RAGGED>(grid.width, vector),
                )
            };
        }
        for row in 0..ROWS {
            // SAFETY: this is within a row of the strip.
            let factor = V::splat(unsafe { *a[row].offset(along) });
            for vector in 0..VECTORS {
                sums[row][vector] = multiply_add(factor, across[vector], sums[row][vector]);
            }
        }
        along += grid.a_strides[1];
        b = b.wrapping_offset(grid.b_strides[0]);
    }
    sums
}

#[cfg_attr(optimized, inline(always))]
unsafe fn finish<V: Vector, const ROWS: usize, const VECTORS: usize, const RAGGED: bool>(
    grid: &Tiles<V::Scalar>,
    top: usize,
    left: usize,
    sums: [[V; VECTORS]; ROWS],
) {
    let &Tiles {
        c,
        addend,
        height,
        width,
        ..
    } = grid;
    let alpha = V::splat(grid.alpha);
    for row in 0..ROWS {
        if row >= height {
            break;
        }
        for vector in 0..VECTORS {
            let (column, lanes) = (
                left + vector * V::LANES,
                partial::<V, VECTORS, RAGGED>(width, vector),
            );
            let mut value = sums[row][vector] * alpha;
            // SAFETY: these lanes are within the tile, in `c` and in the addend.
            unsafe {
                if let Some((beta, addend)) = addend {
                    value = addend
                        .load::<V>(top + row, column, lanes)
                        .mul_add(V::splat(beta), value);
                }
                value.store_some(c.at(top + row, column).start, lanes);
            }
        }
    }
}
