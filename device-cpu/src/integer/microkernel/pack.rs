//! Lays out the weights of a few output channels as a *panel*, in the order in which a tile reads them.
//!
//! A panel has a lane for each channel. Its first row holds the sums of their weights. Each further row is
//! one *step* of the product: a signed quad in each lane, or for a depthwise layer one weight less its zero
//! point.

use super::{Channels, MOST_VECTORS};
use crate::vector::MOST_LANES;
use crate::vector::words::Words;

/// How weights lie, and what they become.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    /// A channel's terms are side by side, and the stride is from channel to channel.
    ByChannel,
    /// A term's channels are side by side, and the stride is from term to term.
    ByTerm,
    /// As [`ByTerm`](Self::ByTerm), with a step for each term.
    Depthwise,
}

/// The weights of one panel.
#[derive(Clone, Copy)]
pub(crate) struct Weights {
    pub first: *const u8,
    pub order: Order,
    pub stride: usize,
    pub is_unsigned: bool,
    pub columns: usize,
    /// The terms come in runs, whose levels are side by side in the input. Zeros fill a run's last quad.
    pub runs: usize,
    pub run_len: usize,
}

#[cfg_attr(optimized, inline(always))]
pub(super) unsafe fn pack<W: Words>(weights: &Weights, channels: &Channels, panel: *mut i32) {
    let (it, vectors) = (*weights, weights.columns.div_ceil(W::LANES));
    let (width, steps) = (vectors * W::LANES, it.runs * it.run_len.div_ceil(4));
    // SAFETY: the caller's promise, of the weights and of a panel for them.
    unsafe {
        let to = panel.add(width);
        match it.order {
            Order::ByChannel => transpose::<W>(it, to, width),
            Order::ByTerm => interleave::<W>(it, to, width),
            Order::Depthwise => return widen::<W>(it, channels, panel, width),
        }
        let mut sums = [W::splat(0); MOST_VECTORS];
        for step in 0..steps {
            for (vector, sum) in sums.iter_mut().enumerate() {
                if vector < vectors {
                    let quads = W::load(to.add(step * width + vector * W::LANES));
                    *sum = sum.dot(W::splat(0x0101_0101), quads);
                }
            }
        }
        for (vector, sum) in sums.iter().enumerate() {
            if vector < vectors {
                sum.store(panel.add(vector * W::LANES));
            }
        }
    }
}

/// Turns squares of quads in registers.
#[cfg_attr(optimized, inline(always))]
unsafe fn transpose<W: Words>(it: Weights, mut to: *mut i32, width: usize) {
    let flips = [if it.is_unsigned { 0x80 } else { 0 }; 4 * MOST_LANES];
    for run in 0..it.runs {
        for start in (0..it.run_len).step_by(4 * W::LANES) {
            let bytes = (it.run_len - start).min(4 * W::LANES);
            let quads = bytes.div_ceil(4);
            // SAFETY: these are terms of the run, and its rows of the panel. Lanes past the last channel
            // repeat it.
            unsafe {
                let first = it.first.add(run * it.run_len + start);
                let flip = W::load_part(flips.as_ptr(), bytes);
                for column in (0..it.columns).step_by(W::LANES) {
                    let mut square = [flip; MOST_LANES];
                    for (lane, row) in square[..W::LANES].iter_mut().enumerate() {
                        let channel = (column + lane).min(it.columns - 1);
                        *row = W::load_part(first.add(channel * it.stride), bytes).xor(flip);
                    }
                    for _ in 0..W::LANES.ilog2() {
                        let before = square;
                        for row in 0..W::LANES / 2 {
                            let halves = before[row].zip(before[row + W::LANES / 2]);
                            [square[2 * row], square[2 * row + 1]] = halves;
                        }
                    }
                    for (quad, row) in square[..W::LANES].iter().enumerate() {
                        if quad < quads {
                            row.store(to.add(quad * width + column));
                        }
                    }
                }
                to = to.add(quads * width);
            }
        }
    }
}

/// Shifts four terms into each lane.
#[cfg_attr(optimized, inline(always))]
unsafe fn interleave<W: Words>(it: Weights, mut to: *mut i32, width: usize) {
    let flip = W::splat(if it.is_unsigned { 0x80 } else { 0 });
    for run in 0..it.runs {
        for start in (0..it.run_len).step_by(4) {
            // SAFETY: these are terms of the run, and their row of the panel.
            unsafe {
                let first = it.first.add((run * it.run_len + start) * it.stride);
                for column in (0..it.columns).step_by(W::LANES) {
                    let (lanes, mut quads) = ((it.columns - column).min(W::LANES), W::splat(0));
                    for term in 0..4 {
                        if start + term < it.run_len {
                            let bytes =
                                W::load_first_bytes(first.add(term * it.stride + column), lanes);
                            quads = quads.xor(bytes.xor(flip).shl(W::splat(8 * term as i32)));
                        }
                    }
                    quads.store(to.add(column));
                }
                to = to.add(width);
            }
        }
    }
}

/// Writes the whole panel of a depthwise layer, whose runs are single terms.
#[cfg_attr(optimized, inline(always))]
unsafe fn widen<W: Words>(it: Weights, channels: &Channels, panel: *mut i32, width: usize) {
    let flip = W::splat(if it.is_unsigned { 0x80 } else { 0 });
    for column in (0..it.columns).step_by(W::LANES) {
        let (lanes, mut sum) = ((it.columns - column).min(W::LANES), W::splat(0));
        // SAFETY: these are the channels' weights, and their lanes of the panel.
        unsafe {
            let zero = W::load(channels.weight_zeros.as_ptr().add(column));
            for term in 0..it.runs {
                let bytes = W::load_first_bytes(it.first.add(term * it.stride + column), lanes);
                let weight = bytes.xor(flip).signed();
                weight
                    .sub(zero)
                    .store(panel.add((1 + term) * width + column));
                sum = sum.add(weight);
            }
            sum.store(panel.add(column));
        }
    }
}
