//! The gradient of a layer's input, in f32, from weights that stay levels.
//!
//! Each tap of the window links some pixels of the output to as many of the input. The loops take a few
//! such links at a time, so that a weight becomes a float once for all of them.

use super::loops::gradient::{CHANNELS, LANES, Link, PIXELS, add_lanes, sum_products};
use super::slices::{from, from_mut, part, part_mut};
use crate::{Convolution, SizeError};

/// How many of the output's channels are gathered at a time.
const DEPTH: usize = 64;
/// The links that a depthwise layer takes at a time.
const DEPTHWISE_LINKS: usize = 16;

/// Weights whose zero point is 0.
#[derive(Clone, Copy, Debug)]
pub struct ScaledWeights<'a> {
    /// In the layout that the function states.
    pub levels: &'a [i8],
    /// One, or one for each output channel.
    pub scales: &'a [f32],
}

impl ScaledWeights<'_> {
    fn check(&self, sizes: &Convolution, output: &[f32], input: &[f32]) -> Result<(), SizeError> {
        sizes.check(input.len(), self.levels.len(), output.len())?;
        match self.scales.len() == 1 || self.scales.len() == sizes.out_channels {
            true => Ok(()),
            false => Err(SizeError::Scales),
        }
    }

    #[inline(always)]
    fn scale(&self, channel: usize) -> f32 {
        match (self.scales.get(channel), self.scales) {
            (Some(&scale), _) | (None, &[scale, ..]) => scale,
            _ => 0.0,
        }
    }
}

/// Gives `add` each tap with its links, as many at a time as `room` holds.
#[inline(never)]
fn for_each_tap(sizes: &Convolution, room: &mut [Link], add: &mut dyn FnMut(usize, &[Link])) {
    let (height, width) = (&sizes.height, &sizes.width);
    for tap_y in 0..height.kernel {
        for tap_x in 0..width.kernel {
            let (tap, mut count) = (tap_y * width.kernel + tap_x, 0);
            for image in 0..sizes.batch {
                for y in 0..height.output {
                    let source_y = height.source(y, tap_y);
                    if source_y >= height.input {
                        continue;
                    }
                    let output_row = (image * height.output + y) * width.output;
                    let input_row = (image * height.input + source_y) * width.input;
                    for x in 0..width.output {
                        let source_x = width.source(x, tap_x);
                        if let (true, Some(link)) = (source_x < width.input, room.get_mut(count)) {
                            link.output = (output_row + x) * sizes.out_channels;
                            link.input = (input_row + source_x) * sizes.in_channels;
                            count += 1;
                        }
                        if count == room.len() {
                            add(tap, room);
                            count = 0;
                        }
                    }
                }
            }
            if count > 0 {
                add(tap, part(room, 0, count));
            }
        }
    }
}

/// Adds to `input` the gradient that it gets from `output`, the gradient of the result of
/// [`convolve`](super::convolve) before its rounding. A dense layer is a pointwise convolution.
pub fn add_input_gradient(
    sizes: &Convolution,
    weights: &ScaledWeights,
    output: &[f32],
    input: &mut [f32],
) -> Result<(), SizeError> {
    weights.check(sizes, output, input)?;
    let (inputs, outputs) = (sizes.group_inputs(), sizes.group_outputs());
    let filter = sizes.height.kernel * sizes.width.kernel * inputs;
    let mut tile = [[0.0; PIXELS]; DEPTH];
    for_each_tap(sizes, &mut [Link::default(); PIXELS], &mut |tap, links| {
        for group in 0..sizes.groups {
            let (mut first, end) = (group * outputs, (group + 1) * outputs);
            while first < end {
                let tile = part_mut(&mut tile, 0, end - first);
                gather(tile, links, weights, output, first);
                let block = Block {
                    tile,
                    levels: from(weights.levels, first * filter + tap * inputs),
                    filter,
                    inputs,
                };
                block.add(links, from_mut(input, group * inputs));
                first += tile.len();
            }
        }
    });
    Ok(())
}

/// Fills a column of the tile for each link, with the scaled gradients of the channels from `first` on.
#[inline(never)]
fn gather(
    tile: &mut [[f32; PIXELS]],
    links: &[Link],
    weights: &ScaledWeights,
    output: &[f32],
    first: usize,
) {
    let mut rows = [&output[..0]; PIXELS];
    for (row, link) in rows.iter_mut().zip(links) {
        *row = from(output, link.output + first);
    }
    let mut at = 0;
    while let Some(factors) = tile.get_mut(at) {
        let scale = weights.scale(first + at);
        unrolled!(p < PIXELS, up to 5 => if let Some(gradient) = rows[p].get(at) {
            factors[p] = gradient * scale;
        });
        at += 1;
    }
}

/// Some filters of one group at one tap, and the gradients of their outputs.
struct Block<'a> {
    tile: &'a [[f32; PIXELS]],
    /// From the first filter's weights for this tap on.
    levels: &'a [i8],
    /// The step from filter to filter.
    filter: usize,
    /// The group's channels of the input.
    inputs: usize,
}

impl Block<'_> {
    fn add(&self, links: &[Link], input: &mut [f32]) {
        let mut channel = 0;
        while channel < self.inputs {
            let is_wide = channel + CHANNELS <= self.inputs;
            match (links.len(), is_wide) {
                (1, true) => self.add_sums::<1, CHANNELS>(links, channel, input),
                (_, true) => self.add_sums::<PIXELS, CHANNELS>(links, channel, input),
                (_, false) => self.add_sums::<PIXELS, 1>(links, channel, input),
            }
            channel += if is_wide { CHANNELS } else { 1 };
        }
    }

    /// For the first `P` links, and `C` channels from this one on.
    #[inline(never)]
    fn add_sums<const P: usize, const C: usize>(
        &self,
        links: &[Link],
        channel: usize,
        input: &mut [f32],
    ) {
        let sums = sum_products::<P, C>(self.tile, from(self.levels, channel), self.filter);
        unrolled!(p < P, up to 5 => if let Some(link) = links.get(p)
            && let Some(totals) = from_mut(input, link.input + channel).first_chunk_mut::<C>()
        {
            unrolled!(c < C => totals[c] += sums[p][c]);
        });
    }
}

/// As [`add_input_gradient`], for [`convolve_depthwise`](super::convolve_depthwise).
pub fn add_depthwise_input_gradient(
    sizes: &Convolution,
    weights: &ScaledWeights,
    output: &[f32],
    input: &mut [f32],
) -> Result<(), SizeError> {
    weights.check(sizes, output, input)?;
    if sizes.groups != sizes.in_channels {
        return Err(SizeError::Channels);
    }
    let (channels, multiplier) = (sizes.out_channels, sizes.group_outputs().max(1));
    let blocks = if multiplier == 1 { channels / LANES } else { 0 };
    let room = &mut [Link::default(); DEPTHWISE_LINKS];
    for_each_tap(sizes, room, &mut |tap, links| {
        let levels = part(weights.levels, tap * channels, channels);
        add_lanes(
            part(levels.as_chunks().0, 0, blocks),
            weights.scales,
            links,
            output,
            input,
        );
        for (channel, &level) in levels.iter().enumerate().skip(blocks * LANES) {
            let weight = f32::from(level) * weights.scale(channel);
            for link in links {
                if let Some(gradient) = output.get(link.output + channel)
                    && let Some(total) = input.get_mut(link.input + channel / multiplier)
                {
                    *total += gradient * weight;
                }
            }
        }
    });
    Ok(())
}
