//! Convolution and its two gradients, on dense slices.

#![allow(unsafe_code)]

use super::element::Widen;
use super::sliding::{self, Operands, Pass, Strided};
use crate::sizes::check_len;
use crate::{Convolution, SizeError};

/// The order of the axes of a convolution's operands. `inputs` are the channels of one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// Images are `[batch, channels, height, width]`, and weights `[outputs, inputs, height, width]`.
    ChannelsFirst,
    /// Images are `[batch, height, width, channels]`, and weights `[outputs, height, width, inputs]`.
    ChannelsLast,
}

impl Layout {
    /// The strides of the input, the weights and the output.
    #[inline]
    fn strides(self, sizes: &Convolution) -> [[isize; 4]; 3] {
        let of = |channels: usize, height: usize, width: usize| {
            // Only an operand with no elements can overflow, and its strides are not used.
            let area = height.wrapping_mul(width);
            let whole = area.wrapping_mul(channels);
            let strides = match self {
                Self::ChannelsFirst => [whole, area, width, 1],
                Self::ChannelsLast => [whole, 1, width.wrapping_mul(channels), channels],
            };
            strides.map(|stride| stride as isize)
        };
        let Convolution { height, width, .. } = sizes;
        [
            of(sizes.in_channels, height.input, width.input),
            of(sizes.group_inputs(), height.kernel, width.kernel),
            of(sizes.out_channels, height.output, width.output),
        ]
    }
}

/// Sets `output` to the convolution of `input` with `weights`, plus a bias for each channel.
///
/// Weights are read where they lie, and an i8 counts as its level. The padding holds zeros,
/// which give NaN with a weight that is infinite or NaN.
///
/// ```
/// use demitasse_kernels::float::{Layout, convolve};
/// use demitasse_kernels::{Axis, Convolution};
///
/// let (height, width) = (Axis::pointwise(1), Axis { kernel: 2, output: 2, ..Axis::pointwise(3) });
/// let sizes = Convolution { batch: 1, height, width, in_channels: 1, out_channels: 1, groups: 1 };
/// let mut y = [0.0; 2];
/// convolve(&sizes, Layout::ChannelsLast, &[1.0, 2.0, 4.0], &[-1.0f32, 1.0], Some(&[0.5]), &mut y)?;
/// assert_eq!(y, [1.5, 2.5]);
/// # Ok::<(), demitasse_kernels::SizeError>(())
/// ```
pub fn convolve<W: Widen<f32>>(
    sizes: &Convolution,
    layout: Layout,
    input: &[f32],
    weights: &[W],
    bias: Option<&[f32]>,
    output: &mut [f32],
) -> Result<(), SizeError> {
    sizes.check(input.len(), weights.len(), output.len())?;
    if let Some(bias) = bias {
        check_len(bias.len(), &[sizes.out_channels], SizeError::Bias)?;
    }
    let [x, w, y] = layout.strides(sizes);
    let operands = Operands {
        a: Strided::new(input.as_ptr(), x),
        b: Strided::new(weights.as_ptr(), w),
        addend: bias.map(|bias| Strided::new(bias.as_ptr(), [0, 1, 0, 0])),
        output: Strided::new(output.as_mut_ptr(), y),
    };
    // SAFETY: the sizes and the lengths have been checked, and the output is borrowed alone.
    unsafe { sliding::convolve(Pass::Forward, sizes, &operands) };
    Ok(())
}

/// Sets `input_gradient` from the gradient of [`convolve`]'s output. This is also the transposed
/// convolution.
pub fn convolve_input_gradient<W: Widen<f32>>(
    sizes: &Convolution,
    layout: Layout,
    output_gradient: &[f32],
    weights: &[W],
    input_gradient: &mut [f32],
) -> Result<(), SizeError> {
    sizes.check(input_gradient.len(), weights.len(), output_gradient.len())?;
    let [x, w, y] = layout.strides(sizes);
    let operands = Operands {
        a: Strided::new(output_gradient.as_ptr(), y),
        b: Strided::new(weights.as_ptr(), w),
        addend: None,
        output: Strided::new(input_gradient.as_mut_ptr(), x),
    };
    // SAFETY: as in `convolve`.
    unsafe { sliding::convolve(Pass::InputGradient, sizes, &operands) };
    Ok(())
}

/// Sets `weight_gradient` from [`convolve`]'s input and the gradient of its output.
pub fn convolve_weight_gradient(
    sizes: &Convolution,
    layout: Layout,
    input: &[f32],
    output_gradient: &[f32],
    weight_gradient: &mut [f32],
) -> Result<(), SizeError> {
    sizes.check(input.len(), weight_gradient.len(), output_gradient.len())?;
    let [x, w, y] = layout.strides(sizes);
    let operands = Operands {
        a: Strided::new(input.as_ptr(), x),
        b: Strided::new(output_gradient.as_ptr(), y),
        addend: None,
        output: Strided::new(weight_gradient.as_mut_ptr(), w),
    };
    // SAFETY: as in `convolve`.
    unsafe { sliding::convolve(Pass::WeightGradient, sizes, &operands) };
    Ok(())
}
