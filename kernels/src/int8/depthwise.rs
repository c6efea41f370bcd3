//! Depthwise convolutions. Taps in the padding add nothing, so the output is cut into patches whose
//! windows have the same taps inside the input, and the loops see only those.

use core::ops::Range;

use super::Layer;
use super::loops::{self, Filters, Patch};
use super::slices::{from, from_mut};
use crate::{Axis, Convolution, SizeError};

/// A convolution with a group for each input channel, and weights `[height, width, out_channels]`.
/// The depth multiplier is `out_channels / in_channels`.
pub fn convolve_depthwise(
    sizes: &Convolution,
    layer: &Layer,
    input: &[i8],
    output: &mut [i8],
) -> Result<(), SizeError> {
    let Convolution {
        batch,
        ref height,
        ref width,
        in_channels,
        out_channels,
        groups,
    } = *sizes;
    if groups != in_channels {
        return Err(SizeError::Channels);
    }
    sizes.check(input.len(), layer.weights.len(), output.len())?;
    layer.check(out_channels)?;
    if output.is_empty() {
        return Ok(());
    }
    // Steps and offsets that wrap belong to windows that never use them.
    let input_row = width.input.wrapping_mul(in_channels);
    let input_steps = |rows: usize, columns: usize| {
        [
            input_row.wrapping_mul(rows),
            in_channels.wrapping_mul(columns),
        ]
    };
    let mut patch = Patch {
        pixels: [0; 2],
        window_steps: input_steps(height.stride, width.stride),
        output_steps: [width.output * out_channels, out_channels],
        taps: [0; 2],
        input_steps: input_steps(height.dilation, width.dilation),
        weight_steps: [width.kernel * out_channels, out_channels],
        channels: out_channels,
        multiplier: sizes.group_outputs(),
    };
    let mut filters = Filters {
        weights: layer.weights,
        bias: layer.bias.unwrap_or_default(),
        scaling: layer.scaling(0),
        input_zero: layer.input_zero,
    };
    for image in 0..batch {
        let mut y = 0;
        while y < height.output {
            let (rows, below) = alike(height, y);
            let mut x = 0;
            while x < width.output {
                let (columns, right) = alike(width, x);
                patch.pixels = [below - y, right - x];
                patch.taps = [rows.end - rows.start, columns.end - columns.start];
                let above = image.wrapping_mul(height.input);
                let row = above.wrapping_add(height.source(y, rows.start));
                let [down, across] = input_steps(row, width.source(x, columns.start));
                let first_tap = rows.start * width.kernel + columns.start;
                filters.weights = from(layer.weights, first_tap * out_channels);
                let pixel = (image * height.output + y) * width.output + x;
                loops::depthwise(
                    &patch,
                    &filters,
                    from(input, down.wrapping_add(across)),
                    from_mut(output, pixel * out_channels),
                );
                x = right;
            }
            y = below;
        }
    }
    layer.apply_clip(output);
    Ok(())
}

/// The taps of output `start` that lie inside the input, and the first output that has others.
fn alike(axis: &Axis, start: usize) -> (Range<usize>, usize) {
    let (taps, mut end) = (axis.taps(start), start + 1);
    while end < axis.output && axis.taps(end) == taps {
        end += 1;
    }
    (taps, end)
}
