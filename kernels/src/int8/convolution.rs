//! Convolutions, as products of a tile of windows with the filters where they lie.

use core::ops::Range;

use super::Layer;
use super::loops::{self, PIXELS, Tile};
use super::slices::{from, from_mut, part_mut};
use super::window::{Windows, divide};
use crate::{Convolution, SizeError};

/// How many channels of a tile are summed at a time.
const TILE_CHANNELS: usize = 32;

/// A convolution with weights `[out_channels, height, width, in_channels / groups]`.
pub fn convolve(
    sizes: &Convolution,
    layer: &Layer,
    input: &[i8],
    output: &mut [i8],
) -> Result<(), SizeError> {
    sizes.check(input.len(), layer.weights.len(), output.len())?;
    layer.check(sizes.out_channels)?;
    let (pixels, channels) = (
        divide(output.len(), sizes.out_channels).0,
        sizes.group_outputs(),
    );
    // One pixel costs less alone than in a tile.
    let tiled = if pixels % PIXELS == 1 {
        pixels - 1
    } else {
        pixels
    };
    for group in 0..sizes.groups {
        let (windows, first) = (
            Windows::new(sizes, input, layer.input_zero, group),
            group * channels,
        );
        if tiled > 0 {
            convolve_tiles(&windows, layer, tiled, first..first + channels, output);
        }
        if tiled < pixels {
            let output = part_mut(output, tiled * sizes.out_channels + first, channels);
            convolve_pixel(&windows, layer, tiled, first, output);
        }
    }
    layer.apply_clip(output);
    Ok(())
}

/// A transposed convolution with weights `[out_channels, height, width, in_channels / groups]`.
pub fn convolve_transposed(
    sizes: &Convolution,
    layer: &Layer,
    input: &[i8],
    output: &mut [i8],
) -> Result<(), SizeError> {
    sizes.check(input.len(), layer.weights.len(), output.len())?;
    layer.check(sizes.out_channels)?;
    let (pixels, channels) = (
        divide(output.len(), sizes.out_channels).0,
        sizes.group_outputs(),
    );
    let mut sums = [0; _];
    for group in 0..sizes.groups {
        let (windows, first) = (
            Windows::new(sizes, input, layer.input_zero, group),
            group * channels,
        );
        for pixel in 0..pixels {
            let output = part_mut(output, pixel * sizes.out_channels + first, channels);
            layer.write_pixel(first, output, &mut sums, |done, sums| {
                let filters = from(layer.weights, (first + done) * windows.depth);
                windows.transposed_taps(pixel, |place, inputs| {
                    loops::accumulate_row(
                        inputs,
                        layer.input_zero,
                        from(filters, place),
                        windows.depth,
                        sums,
                    );
                });
            });
        }
    }
    layer.apply_clip(output);
    Ok(())
}

// This and `convolve_tiles` stay out of line, so that their buffers share the stack.
#[inline(never)]
fn convolve_pixel(windows: &Windows, layer: &Layer, pixel: usize, first: usize, output: &mut [i8]) {
    let mut gathered = [0; _];
    layer.write_pixel(first, output, &mut [0; _], |done, sums| {
        let mut start = 0;
        while start < windows.depth {
            let span = windows.span(start);
            let inputs = windows.inputs(pixel, &span, &mut gathered);
            let filters = from(layer.weights, (first + done) * windows.depth + start);
            loops::accumulate_row(inputs, layer.input_zero, filters, windows.depth, sums);
            start += span.len;
        }
    });
}

/// Writes `channels` of the first `pixels` pixels.
#[inline(never)]
fn convolve_tiles(
    windows: &Windows,
    layer: &Layer,
    pixels: usize,
    channels: Range<usize>,
    output: &mut [i8],
) {
    let (depth, out_channels) = (windows.depth, windows.sizes.out_channels);
    let (mut tile, mut gathered) = (Tile::new(layer.input_zero), [0; _]);
    let mut sums = [[0; PIXELS]; TILE_CHANNELS];

    let mut pixel = 0;
    while pixel < pixels {
        // A tile that is not full repeats its last pixel.
        let last = (pixels - pixel).min(PIXELS) - 1;
        let mut channel = channels.start;
        while channel < channels.end {
            let sums = part_mut(&mut sums, 0, channels.end - channel);
            start_at_bias(layer.bias, channel, sums);
            let mut start = 0;
            while start < depth {
                let span = windows.span(start);
                if channel == channels.start || span.len < depth {
                    for row in 0..PIXELS {
                        let pixel = pixel + row.min(last);
                        tile.load(row, windows.inputs(pixel, &span, &mut gathered));
                    }
                }
                tile.accumulate(from(layer.weights, channel * depth + start), depth, sums);
                start += span.len;
            }
            let output = from_mut(output, pixel * out_channels + channel);
            loops::requantize_tile(sums, layer.scaling(channel), output, out_channels, last);
            channel += sums.len();
        }
        pixel += PIXELS;
    }
}

#[inline(never)]
fn start_at_bias(bias: Option<&[i32]>, first: usize, sums: &mut [[i32; PIXELS]]) {
    let Some(bias) = bias else {
        return sums.as_flattened_mut().fill(0);
    };
    for (sums, &bias) in sums.iter_mut().zip(from(bias, first)) {
        *sums = [bias, bias, bias, bias];
    }
}
