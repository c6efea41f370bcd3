//! Dense layers.

use super::slices::{from, part, part_mut};
use super::{Layer, convolve, loops};
use crate::sizes::check_len;
use crate::{Axis, Convolution, SizeError};

/// The sizes of a dense layer, from `[rows, depth]` to `[rows, channels]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dense {
    /// The rows of the input and of the output.
    pub rows: usize,
    /// The number of products in a sum.
    pub depth: usize,
    /// The outputs of a row.
    pub channels: usize,
}

impl Dense {
    fn check(&self, input: usize, weights: usize, output: usize) -> Result<(), SizeError> {
        check_len(input, &[self.rows, self.depth], SizeError::Input)?;
        check_len(weights, &[self.channels, self.depth], SizeError::Weights)?;
        check_len(output, &[self.rows, self.channels], SizeError::Output)
    }
}

/// A dense layer with weights `[channels, depth]`, whose level `weight_zero` stands for 0.
///
/// ```
/// use demitasse_kernels::int8::{Dense, Layer, Multiplier, dense};
///
/// let layer = Layer {
///     weights: &[1, 2, -3, 0],
///     bias: Some(&[10, 0]),
///     multipliers: &[Multiplier::new(0.5).unwrap()],
///     input_zero: 0,
///     output_zero: 0,
///     clip: [-128, 127],
/// };
/// let mut output = [0; 2];
/// dense(&Dense { rows: 1, depth: 2, channels: 2 }, &layer, 0, &[4, 6], &mut output)?;
/// assert_eq!(output, [13, -6]);
/// # Ok::<(), demitasse_kernels::SizeError>(())
/// ```
#[inline]
pub fn dense(
    sizes: &Dense,
    layer: &Layer,
    weight_zero: i8,
    input: &[i8],
    output: &mut [i8],
) -> Result<(), SizeError> {
    let Dense {
        rows,
        depth,
        channels,
    } = *sizes;
    sizes.check(input.len(), layer.weights.len(), output.len())?;
    layer.check(channels)?;
    if output.is_empty() {
        return Ok(());
    }
    if rows > 1 && depth > 0 && weight_zero == 0 {
        let sizes = Convolution {
            batch: rows,
            height: Axis::pointwise(1),
            width: Axis::pointwise(1),
            in_channels: depth,
            out_channels: channels,
            groups: 1,
        };
        return convolve(&sizes, layer, input, output);
    }
    let mut sums = [0; _];
    for row in 0..rows {
        let input = part(input, row * depth, depth);
        layer.write_pixel(
            0,
            part_mut(output, row * channels, channels),
            &mut sums,
            |first, sums| {
                let weights = from(layer.weights, first * depth);
                accumulate(input, layer.input_zero, weights, weight_zero, sums);
            },
        );
    }
    layer.apply_clip(output);
    Ok(())
}

/// The sums of [`dense`], with no bias and no scaling.
pub fn dense_sums(
    sizes: &Dense,
    weights: &[i8],
    weight_zero: i8,
    input: &[i8],
    input_zero: i8,
    sums: &mut [i32],
) -> Result<(), SizeError> {
    let Dense {
        rows,
        depth,
        channels,
    } = *sizes;
    sizes.check(input.len(), weights.len(), sums.len())?;
    if sums.is_empty() {
        return Ok(());
    }
    sums.fill(0);
    for row in 0..rows {
        let (input, sums) = (
            part(input, row * depth, depth),
            part_mut(sums, row * channels, channels),
        );
        accumulate(input, input_zero, weights, weight_zero, sums);
    }
    Ok(())
}

fn accumulate(input: &[i8], input_zero: i8, weights: &[i8], weight_zero: i8, sums: &mut [i32]) {
    loops::accumulate_row(input, input_zero, weights, input.len(), sums);
    if weight_zero != 0 {
        // Σ x · (w - zero) is Σ x · w - zero · Σ x.
        let centred = input.iter().map(|&x| i32::from(x) - i32::from(input_zero));
        let excess = centred
            .fold(0, i32::wrapping_add)
            .wrapping_mul(weight_zero.into());
        sums.iter_mut()
            .for_each(|sum| *sum = sum.wrapping_sub(excess));
    }
}
