//! What the quantised operations, whose images have their channels last, need of windows.

use demitasse_kernels::Axis;

use super::conv::plain;
use super::conv_padded::padded;
use super::sizes::pair;
use super::slide::{Slide, Sliding, reach};
use super::{ConvTransposeOptions, Padding, PoolOptions};
use crate::device::{Geometry, Params};
use crate::ops::fallbacks::unless_declined;
use crate::{Result, Tensor};

impl Slide {
    fn axis(self) -> Axis {
        Axis {
            input: self.input,
            output: self.output,
            kernel: self.kernel,
            stride: self.stride,
            dilation: self.dilation,
            padding: self.before,
        }
    }
}

/// The same windows, from the other side: a transposed convolution's for a convolution's.
pub fn transposed(axis: Axis) -> Axis {
    Axis {
        input: axis.output,
        output: axis.input,
        ..axis
    }
}

/// The height and the width of a convolution, or of a transposed one if it has an `output_padding`.
pub fn conv_axes(
    [input, kernel, stride, dilation]: [&[usize; 2]; 4],
    padding: &Padding<2>,
    output_padding: Option<[usize; 2]>,
) -> Result<[Axis; 2]> {
    pair("stride", stride, 1)?;
    pair("dilation", dilation, 1)?;
    let Some(output_padding) = output_padding else {
        let sliding = Sliding {
            kernel,
            stride,
            dilation,
            padding,
            ceil_mode: false,
        };
        return Ok(sliding.over(input)?.map(Slide::axis));
    };
    let options = ConvTransposeOptions {
        stride: *stride,
        padding: *padding,
        output_padding,
        dilation: *dilation,
        groups: 1,
    };
    let slide = |axis| options.slide(axis, kernel[axis], input[axis]);
    Ok([slide(0)?, slide(1)?].map(|slide| transposed(slide.axis())))
}

/// The height and the width of a pool, each with its padding after the input.
pub fn pool_axes(options: &PoolOptions<2>, images: &Tensor<'_>) -> Result<[(Axis, usize); 2]> {
    let slides = options.slides(&channels_first(images)?)?;
    Ok(slides.map(|slide| (slide.axis(), slide.after)))
}

/// A view of `[batch, height, width, channels]` as the float operations take it.
pub fn channels_first<'c>(images: &Tensor<'c>) -> Result<Tensor<'c>> {
    images.permute([0, 3, 1, 2])
}

/// Undoes [`channels_first`].
pub fn channels_last<'c>(images: &Tensor<'c>) -> Result<Tensor<'c>> {
    images.permute([0, 2, 3, 1])
}

/// The operands of a convolution with its channels first. Any one can be found from the other two.
pub struct Convolved<'a, 'c> {
    pub axes: [Axis; 2],
    pub input: &'a Tensor<'c>,
    pub weight: &'a Tensor<'c>,
    pub output: &'a Tensor<'c>,
}

impl<'c> Convolved<'_, 'c> {
    /// Adds the convolution to `output`.
    pub fn add_to_output(&self) -> Result {
        let add = |operation: &'static crate::Operation, input, params| {
            let inputs = [input, self.weight, self.output];
            operation.call(&inputs).params(params).add_in_place()
        };
        let outcome = add(&padded::CONV, self.input, self.params(true)?);
        unless_declined(outcome, || {
            let inputs = [&self.under_windows()?, self.weight, self.output];
            (plain::CONV.call(&inputs).params(self.params(false)?)).add_in_place()
        })
    }

    /// Takes `output` as a gradient, and adds that of the input to `input`.
    pub fn add_to_input(&self) -> Result {
        let inputs = [self.output, self.weight, self.input];
        let call = padded::INPUT_GRADIENT.call(&inputs);
        unless_declined(call.params(self.params(true)?).add_in_place(), || {
            let mut whole = self.under_windows()?.zeros_like()?;
            let inputs = [self.output, self.weight, &whole];
            let call = plain::INPUT_GRADIENT.call(&inputs);
            call.params(self.params(false)?).add_in_place()?;
            for (place, axis) in (2..).zip(self.axes) {
                let missing = (axis.padding + axis.input).saturating_sub(extent(&axis));
                whole = (whole.pad(place, 0, missing)?).narrow(place, axis.padding, axis.input)?;
            }
            self.input.add_assign(&whole)
        })
    }

    /// Takes `output` as a gradient, and adds that of the weight to `weight`.
    pub fn add_to_weight(&self) -> Result {
        let inputs = [self.input, self.output, self.weight];
        let call = padded::WEIGHT_GRADIENT.call(&inputs);
        unless_declined(call.params(self.params(true)?).add_in_place(), || {
            let inputs = [&self.under_windows()?, self.output, self.weight];
            let call = plain::WEIGHT_GRADIENT.call(&inputs);
            call.params(self.params(false)?).add_in_place()
        })
    }

    fn params(&self, is_padded: bool) -> Result<Params> {
        let padding = self.axes.map(|axis| axis.padding * usize::from(is_padded));
        Ok(Geometry::conv_params(
            pair("stride", &self.axes.map(|axis| axis.stride), 1)?,
            pair("padding", &padding, 0)?,
            pair("dilation", &self.axes.map(|axis| axis.dilation), 1)?,
        ))
    }

    /// The input from the first window's start to the last one's end, for a device that knows only
    /// even padding.
    fn under_windows(&self) -> Result<Tensor<'c>> {
        let mut padded = self.input.clone();
        for (place, axis) in (2..).zip(self.axes) {
            let after = extent(&axis).saturating_sub(axis.padding + axis.input);
            padded = (padded.pad(place, axis.padding, after)?).narrow(place, 0, extent(&axis))?;
        }
        Ok(padded)
    }
}

fn extent(axis: &Axis) -> usize {
    (axis.output - 1) * axis.stride + reach(axis.kernel, axis.dilation)
}
