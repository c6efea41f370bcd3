//! Applies a panel of filters to a few windows at a time, which it reads where they lie.

use std::ops::RangeInclusive;

use crate::microkernel::{CACHE_LINE, Rows, prefetch_far};
use crate::vector::Vector;

/// The windows of a tile. Any number from 8 on can be cut into tiles of these heights.
pub(crate) const HEIGHTS: RangeInclusive<usize> = 4..=6;

/// Where the elements of a window lie, from its corner: in a grid of dense runs.
#[derive(Clone, Copy)]
pub(crate) struct Taps {
    pub(crate) counts: [usize; 2],
    pub(crate) strides: [usize; 2],
    pub(crate) run: usize,
}

impl Taps {
    pub(crate) fn depth(self) -> usize {
        self.counts[0] * self.counts[1] * self.run
    }
}

/// `y = windows·panel + addend`, where `y` has a row for each window.
#[derive(Clone, Copy)]
pub(crate) struct FilterArgs<'a> {
    pub(crate) x: *const f32,
    /// The place in `x` of each window.
    pub(crate) corners: &'a [usize],
    pub(crate) taps: Taps,
    /// Whole vectors for each element of a window.
    pub(crate) panel: *const f32,
    /// The columns of `y`, which end within the last of those vectors.
    pub(crate) width: usize,
    pub(crate) y: Rows<f32>,
    pub(crate) addend: Option<Rows<f32>>,
    /// Weights come from far, so those that are next are fetched meanwhile: from this address on,
    /// and this many bytes for each element of each tile.
    pub(crate) ahead: *const u8,
    pub(crate) pace: usize,
}

pub(crate) type FilterKernel = unsafe fn(&FilterArgs<'_>);

pub(super) const fn kernels<V: Vector<Scalar = f32>>() -> [[FilterKernel; 4]; 3] {
    const fn of_height<V: Vector<Scalar = f32>, const ROWS: usize>() -> [FilterKernel; 4] {
        let (one, two) = (tiles::<V, ROWS, 1>, tiles::<V, ROWS, 2>);
        match V::TILE_VECTORS {
            2 => [one, two, two, two],
            _ => [one, two, tiles::<V, ROWS, 3>, tiles::<V, ROWS, 4>],
        }
    }
    [
        of_height::<V, 4>(),
        of_height::<V, 5>(),
        of_height::<V, 6>(),
    ]
}

/// # Safety
///
/// The operands are valid, and the panel is `VECTORS` wide. The addend may be `y` itself.
unsafe fn tiles<V: Vector<Scalar = f32>, const ROWS: usize, const VECTORS: usize>(
    args: &FilterArgs<'_>,
) {
    vectorized!(V, {
        let mut ahead = args.ahead;
        for (tile, corners) in args.corners.chunks(ROWS).enumerate() {
            let sums = multiply::<V, ROWS, VECTORS>(args, corners, &mut ahead);
            let &FilterArgs { y, addend, .. } = args;
            let last_lanes = Some(args.width - (VECTORS - 1) * V::LANES);
            for row in 0..ROWS {
                if row >= corners.len() {
                    break;
                }
                for vector in 0..VECTORS {
                    let (at, column) = (tile * ROWS + row, vector * V::LANES);
                    let lanes = last_lanes.filter(|&it| vector == VECTORS - 1 && it < V::LANES);
                    let mut value = sums[row][vector];
                    if let Some(addend) = addend {
                        value = value + V::load_some(addend.row(at).add(column), lanes);
                    }
                    value.store_some(y.row(at).add(column), lanes);
                }
            }
        }
    })
}

#[cfg_attr(optimized, inline(always))]
unsafe fn multiply<V: Vector<Scalar = f32>, const ROWS: usize, const VECTORS: usize>(
    args: &FilterArgs<'_>,
    corners: &[usize],
    ahead: &mut *const u8,
) -> [[V; VECTORS]; ROWS] {
    let &FilterArgs {
        x,
        taps,
        mut panel,
        pace,
        ..
    } = args;
    let mut windows = [x; ROWS];
    for row in 0..ROWS {
        // A tile that is not full computes its last row again.
        windows[row] = x.wrapping_add(corners[row.min(corners.len() - 1)]);
    }
    let (mut sums, mut weights) = ([[V::zero(); VECTORS]; ROWS], [V::zero(); VECTORS]);
    for down in 0..taps.counts[0] {
        for across in 0..taps.counts[1] {
            let first = down * taps.strides[0] + across * taps.strides[1];
            for at in first..first + taps.run {
                prefetch_far(*ahead);
                if VECTORS * size_of::<V>() > 2 * CACHE_LINE {
                    prefetch_far(ahead.wrapping_add(CACHE_LINE));
                }
                *ahead = ahead.wrapping_add(pace);
                for vector in 0..VECTORS {
                    // SAFETY: the panel has these vectors for each element of a window.
                    weights[vector] = unsafe { V::load(panel.add(vector * V::LANES)) };
                }
                for row in 0..ROWS {
                    // SAFETY: this is an element of the window.
                    let factor = V::splat(unsafe { *windows[row].add(at) });
                    for vector in 0..VECTORS {
                        sums[row][vector] = factor.mul_add(weights[vector], sums[row][vector]);
                    }
                }
                panel = panel.wrapping_add(VECTORS * V::LANES);
            }
        }
    }
    sums
}
