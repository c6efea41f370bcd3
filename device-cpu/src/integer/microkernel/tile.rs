//! Multiplies windows of levels by a [panel](super::pack), a tile of sums in registers at a time.

use super::{Channels, MOST_VECTORS};
use crate::vector::words::Words;

/// Some windows and one panel. Step `s` of window `w` reads `levels` at `windows[w] + taps[s]`: one quad, or
/// in a depthwise layer a byte for each lane.
pub(crate) struct Tiles<'a> {
    pub levels: *const u8,
    pub windows: &'a [u32],
    pub taps: &'a [u32],
    pub panel: *const i32,
    pub vectors: usize,
    pub channels: &'a Channels,
    pub input_zero: i32,
    /// The terms of a sum, without the zeros that fill quads.
    pub depth: i32,
    /// Gets a row of `vectors` for each window: `bias + Σ (level − input_zero)·(weight − weight_zero)`. Unless
    /// the layer is depthwise, `weight_zero · Σ level` has yet to be taken from that.
    pub sums: *mut i32,
}

#[cfg_attr(optimized, inline(always))]
pub(super) unsafe fn multiply<W: Words, const DEPTHWISE: bool>(it: &Tiles<'_>) {
    macro_rules! widths {
        ($($vectors:literal)*) => {$(
            if const { $vectors <= W::TILE_VECTORS } && it.vectors == $vectors {
                if const { 8 * $vectors <= W::TILE_SUMS } {
                    tiles::<W, DEPTHWISE, 8, $vectors>(it)
                } else if const { 6 * $vectors <= W::TILE_SUMS } {
                    tiles::<W, DEPTHWISE, 6, $vectors>(it)
                } else {
                    tiles::<W, DEPTHWISE, 4, $vectors>(it)
                }
            }
        )*};
    }
    const { assert!(W::TILE_VECTORS <= MOST_VECTORS) };
    // SAFETY: the caller's promise.
    unsafe {
        widths!(1 2 3 4);
    }
}

#[cfg_attr(optimized, inline(always))]
unsafe fn tiles<W: Words, const DEPTHWISE: bool, const ROWS: usize, const VECTORS: usize>(
    it: &Tiles<'_>,
) {
    let (mut start, width) = ([W::splat(0); VECTORS], VECTORS * W::LANES);
    // SAFETY: the caller's promise. The channels have a number for each lane of a panel.
    unsafe {
        for (vector, start) in start.iter_mut().enumerate() {
            let column = vector * W::LANES;
            let zeros = W::load(it.channels.weight_zeros.as_ptr().add(column));
            let weights = W::load(it.panel.add(column)).sub(zeros.mul(W::splat(it.depth)));
            let bias = W::load(it.channels.bias.as_ptr().add(column));
            *start = bias.sub(weights.mul(W::splat(it.input_zero)));
        }
        let ((whole, rest), mut sums) = (it.windows.as_chunks::<ROWS>(), it.sums);
        for windows in whole {
            tile::<W, DEPTHWISE, ROWS, VECTORS>(it, windows, &start, sums);
            sums = sums.add(ROWS * width);
        }
        for &window in rest {
            tile::<W, DEPTHWISE, 1, VECTORS>(it, &[window], &start, sums);
            sums = sums.add(width);
        }
    }
}

#[cfg_attr(optimized, inline(always))]
#[allow(
    clippy::needless_range_loop,
    reason = "these loops must unroll, so that the sums stay in registers"
)]
unsafe fn tile<W: Words, const DEPTHWISE: bool, const ROWS: usize, const VECTORS: usize>(
    it: &Tiles<'_>,
    windows: &[u32; ROWS],
    start: &[W; VECTORS],
    to: *mut i32,
) {
    let (mut sums, mut weights, mut rows) = ([*start; ROWS], *start, [it.levels; ROWS]);
    // SAFETY: the caller's promise.
    unsafe {
        for row in 0..ROWS {
            rows[row] = it.levels.add(windows[row] as usize);
        }
        let mut step = it.panel;
        for &tap in it.taps {
            step = step.add(VECTORS * W::LANES);
            for vector in 0..VECTORS {
                weights[vector] = W::load(step.add(vector * W::LANES));
            }
            for row in 0..ROWS {
                let levels = rows[row].add(tap as usize);
                for vector in 0..VECTORS {
                    let (sum, weights) = (sums[row][vector], weights[vector]);
                    sums[row][vector] = if DEPTHWISE {
                        sum.mul_add_narrow(W::load_bytes(levels.add(vector * W::LANES)), weights)
                    } else {
                        sum.dot(W::splat(levels.cast::<i32>().read_unaligned()), weights)
                    };
                }
            }
        }
        for row in 0..ROWS {
            for vector in 0..VECTORS {
                sums[row][vector].store(to.add((row * VECTORS + vector) * W::LANES));
            }
        }
    }
}
