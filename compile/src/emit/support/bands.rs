//! An int8 convolution, or the gradient of its input, a band of one image's rows at a time. Each band is
//! a piece of the program, and may be written over what the bands before it have finished with.

use core::ops::Range;
use core::slice::{from_raw_parts, from_raw_parts_mut};

use super::kernels::int8::{Layer, ScaledWeights};
use super::kernels::{Axis, Convolution, SizeError};

/// A part of a convolution, which is a convolution itself.
pub struct Band {
    pub sizes: Convolution,
    /// Its elements of the whole input.
    pub input: Range<usize>,
    /// Its elements of the whole output.
    pub output: Range<usize>,
}

pub type Kernel = fn(&Convolution, &Layer, &[i8], &mut [i8]) -> Result<(), SizeError>;
pub type GradientKernel =
    fn(&Convolution, &ScaledWeights, &[f32], &mut [f32]) -> Result<(), SizeError>;

/// The axis that is cut, and the pixels in each of its rows of the input and of the output. An image of
/// one row is cut across.
#[inline(always)]
pub fn cut_axis(sizes: &mut Convolution) -> (&mut Axis, [usize; 2]) {
    match sizes.height.input == 1 && sizes.height.output == 1 {
        true => (&mut sizes.width, [1, 1]),
        false => (&mut sizes.height, [sizes.width.input, sizes.width.output]),
    }
}

/// The image of the band of this `number`, and its rows, where an image has `len`.
#[inline(always)]
fn locate(len: usize, rows: usize, number: usize) -> (usize, Range<usize>) {
    let bands = len.div_ceil(rows.max(1)).max(1);
    let first = number % bands * rows;
    (number / bands, first..len.min(first + rows))
}

impl Band {
    /// The band of this `number`, where each but an image's last has `rows` rows of the output.
    #[inline(never)]
    pub fn of_output(whole: &Convolution, rows: usize, number: usize) -> Self {
        let axis = *cut_axis(&mut { *whole }).0;
        let (image, output) = locate(axis.output, rows, number);
        let on_input = |padded: usize| padded.saturating_sub(axis.padding).min(axis.input);
        let top = output.start * axis.stride;
        let input = on_input(top)..on_input((output.end - 1) * axis.stride + axis.reach());
        Self::between(
            whole,
            image,
            input,
            output,
            axis.padding.saturating_sub(top),
        )
    }

    /// The same for rows of the input, with all rows of the output whose windows reach them.
    #[inline(never)]
    pub fn of_input(whole: &Convolution, rows: usize, number: usize) -> Self {
        let axis = *cut_axis(&mut { *whole }).0;
        let (image, input) = locate(axis.input, rows, number);
        let (top, stride) = (input.start + axis.padding, axis.stride.max(1));
        // Where windows skip rows, the first may still not start after the band: padding is never negative.
        let first = (top + 1).saturating_sub(axis.reach()).div_ceil(stride);
        let first = first.min(top / stride).min(axis.output);
        let end = (input.end + axis.padding).div_ceil(stride).min(axis.output);
        Self::between(whole, image, input, first..end, top - first * stride)
    }

    #[inline(always)]
    fn between(
        whole: &Convolution,
        image: usize,
        input: Range<usize>,
        output: Range<usize>,
        padding: usize,
    ) -> Self {
        let mut sizes = Convolution { batch: 1, ..*whole };
        let (axis, across) = cut_axis(&mut sizes);
        let elements = |rows: &Range<usize>, len: usize, row: usize| {
            (image * len + rows.start) * row..(image * len + rows.end) * row
        };
        let inputs = elements(&input, axis.input, across[0] * whole.in_channels);
        let outputs = elements(&output, axis.output, across[1] * whole.out_channels);
        (axis.input, axis.output, axis.padding) = (input.len(), output.len(), padding);
        Self {
            sizes,
            input: inputs,
            output: outputs,
        }
    }

    /// Writes its part of the output.
    ///
    /// # Safety
    ///
    /// `input` and `output` are the starts of the whole images, and the band's parts of them are apart.
    #[inline(never)]
    pub unsafe fn run(
        &self,
        kernel: Kernel,
        layer: &Layer,
        input: *const i8,
        output: *mut i8,
    ) -> Result<(), SizeError> {
        // SAFETY: the caller's promise.
        let (input, output) = unsafe {
            (
                from_raw_parts(input.add(self.input.start), self.input.len()),
                from_raw_parts_mut(output.add(self.output.start), self.output.len()),
            )
        };
        kernel(&self.sizes, layer, input, output)
    }

    /// Writes its part of the input's gradient, or adds to it.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run), with the gradients of the two.
    #[inline(never)]
    pub unsafe fn run_back(
        &self,
        kernel: GradientKernel,
        weights: &ScaledWeights,
        output: *const f32,
        input: *mut f32,
        adds: bool,
    ) -> Result<(), SizeError> {
        // SAFETY: the caller's promise.
        let (output, input) = unsafe {
            (
                from_raw_parts(output.add(self.output.start), self.output.len()),
                from_raw_parts_mut(input.add(self.input.start), self.input.len()),
            )
        };
        if !adds {
            input.fill(0.0);
        }
        kernel(&self.sizes, weights, output, input)
    }
}
