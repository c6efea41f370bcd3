//! The loops in plain Rust. The innermost index by counters, because a build for size does not
//! always inline iterators.

use super::operands::{PIXELS, Rows, Scaling, packed_words};
use crate::int8::multiplier::Multiplier;
use crate::int8::slices::{from, from_mut, part};

/// The inputs that some weights of a filter meet at [`PIXELS`] pixels, less their zero point.
pub struct Tile {
    rows: [i16; PIXELS * Self::DEPTH],
    len: usize,
    zero: i8,
}

impl Tile {
    /// The most inputs of a pixel.
    pub const DEPTH: usize = 160;

    #[inline(always)]
    pub fn new(zero: i8) -> Self {
        Self {
            rows: [0; _],
            len: 0,
            zero,
        }
    }

    /// Takes the inputs of one pixel. All pixels must have as many.
    pub fn load(&mut self, pixel: usize, inputs: &[i8]) {
        self.len = inputs.len();
        let (row, mut at) = (pixel % PIXELS * Self::DEPTH, 0);
        while at < inputs.len() && at < Self::DEPTH {
            self.rows[row + at] = i16::from(inputs[at]) - i16::from(self.zero);
            at += 1;
        }
    }

    /// Adds each pixel's products with one filter for each of `sums`. The filters are `step` apart.
    #[inline(never)]
    pub fn accumulate(&self, weights: &[i8], step: usize, sums: &mut [[i32; PIXELS]]) {
        let (len, mut start) = (self.len.min(Self::DEPTH), 0);
        for sums in sums {
            let filter = part(weights, start, len);
            let (mut held, mut at) = (*sums, 0);
            while at < filter.len() && at < Self::DEPTH {
                let w = i32::from(filter[at]);
                add_product(&mut held[0], self.rows[at].into(), w);
                add_product(&mut held[1], self.rows[at + Self::DEPTH].into(), w);
                add_product(&mut held[2], self.rows[at + 2 * Self::DEPTH].into(), w);
                add_product(&mut held[3], self.rows[at + 3 * Self::DEPTH].into(), w);
                at += 1;
            }
            *sums = held;
            start += step;
        }
    }
}

#[inline(always)]
pub fn add_product(sum: &mut i32, x: i32, w: i32) {
    *sum = sum.wrapping_add(x * w);
}

/// In 16 bits, which a vectoriser can multiply in pairs.
#[inline(always)]
pub fn centred(level: i8, zero: i8) -> i32 {
    (level as i16 - zero as i16) as i32
}

/// Adds the products of `input - zero` with one filter for each of `sums`. The filters are `step`
/// apart.
#[inline(never)]
pub fn accumulate_row(input: &[i8], zero: i8, weights: &[i8], step: usize, sums: &mut [i32]) {
    let len = input.len();
    for (pair, sums) in sums.chunks_mut(2).enumerate() {
        // A last filter that has no partner takes both places.
        let first = from(weights, 2 * pair * step);
        let second = from(first, (sums.len() - 1) * step);
        if first.len() < len || second.len() < len {
            return;
        }
        let (mut held, mut at) = ([0; 2], 0);
        while at < len {
            let x = centred(input[at], zero);
            add_product(&mut held[0], x, first[at].into());
            add_product(&mut held[1], x, second[at].into());
            at += 1;
        }
        if let [sum, ..] = sums {
            *sum = sum.wrapping_add(held[0]);
        }
        if let [_, sum] = sums {
            *sum = sum.wrapping_add(held[1]);
        }
    }
}

/// Sets each four of `sums` to the biases of four packed filters, plus their products with `input`.
#[inline(never)]
pub fn sum_packed<const LANE: usize>(input: &[i8], words: &[i32], sums: &mut [[i32; 4]]) {
    let fours = words.chunks_exact(packed_words(input.len(), LANE));
    for (sums, words) in sums.iter_mut().zip(fours) {
        let Some((biases, weights)) = words.split_first_chunk() else {
            return;
        };
        *sums = *biases;
        for (inputs, lanes) in input.chunks(LANE).zip(weights.chunks_exact(LANE)) {
            for (sum, lane) in sums.iter_mut().zip(lanes.chunks_exact(LANE / 4)) {
                let weights = lane.iter().flat_map(|word| word.to_le_bytes());
                for (&x, w) in inputs.iter().zip(weights) {
                    add_product(sum, x.into(), w.cast_signed().into());
                }
            }
        }
    }
}

#[inline(always)]
fn level(multiplier: Multiplier, sum: i32, zero: i8) -> i8 {
    // Clipping before the zero point is added cannot overflow.
    let (scaled, zero) = (multiplier.apply(sum), i32::from(zero));
    let scaled = if scaled < -128 - zero {
        -128 - zero
    } else {
        scaled
    };
    (if scaled > 127 - zero {
        127
    } else {
        scaled + zero
    }) as i8
}

/// Scales each of `sums` to a level, which saturates.
#[inline(never)]
pub fn requantize_row(sums: &[i32], scaling: Scaling, output: &mut [i8]) {
    let mut channel = 0;
    while channel < sums.len() && channel < output.len() {
        let Some(&multiplier) = scaling.multipliers.get(channel * scaling.step) else {
            return;
        };
        output[channel] = level(multiplier, sums[channel], scaling.zero);
        channel += 1;
    }
}

/// Scales a tile's sums to levels, which saturate. The pixels of `output` are `step` apart, and
/// those of the tile after `last` repeat it.
#[inline(never)]
pub fn requantize_tile(
    sums: &[[i32; PIXELS]],
    scaling: Scaling,
    output: &mut [i8],
    step: usize,
    last: usize,
) {
    for (channel, sums) in sums.iter().enumerate() {
        let Some(&multiplier) = scaling.multipliers.get(channel * scaling.step) else {
            return;
        };
        let mut pixel = 0;
        while pixel <= last && pixel < PIXELS {
            let Some(output) = output.get_mut(pixel * step + channel) else {
                return;
            };
            *output = level(multiplier, sums[pixel], scaling.zero);
            pixel += 1;
        }
    }
}

/// Raises levels to `least`, and then lowers them to `greatest`.
pub fn clip(levels: &mut [i8], [least, greatest]: [i8; 2]) {
    levels
        .iter_mut()
        .for_each(|level| *level = least.max(*level).min(greatest));
}

#[inline(always)]
pub fn fill(levels: &mut [i8], level: i8) {
    levels.fill(level);
}

#[inline(always)]
pub fn copy_rows(rows: Rows, source: &[i8], target: &mut [i8]) {
    for row in 0..rows.count {
        let source = part(source, row * rows.steps[0], rows.len);
        let (target, mut at) = (from_mut(target, row * rows.steps[1]), 0);
        while at < source.len() && at < target.len() {
            target[at] = source[at];
            at += 1;
        }
    }
}
