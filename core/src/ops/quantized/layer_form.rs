//! The dims and the windows of a layer.

use demitasse_kernels::{Axis, Convolution};

use super::pool::image_dims;
use crate::device::Quantized;
use crate::ops::window::channels_last::conv_axes;
use crate::{ConvOptions, Operation, PadMode, Padding, Result, error};

/// Which layer it is, and how it slides.
#[derive(Clone, Copy, Debug)]
pub(super) struct Form {
    pub member: Quantized,
    pub operation: &'static Operation,
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    pub padding: Padding<2>,
    pub mode: PadMode,
    /// Only a transposed convolution has one.
    pub output_padding: Option<[usize; 2]>,
    pub groups: usize,
}

impl Form {
    /// Inlined, so that firmware does not link the float convolution that `options` may point to.
    #[inline(always)]
    pub fn new(member: Quantized, operation: &'static Operation, options: ConvOptions<2>) -> Self {
        let (padding, mode) = options.sides_and_mode();
        Self {
            member,
            operation,
            stride: options.stride,
            dilation: options.dilation,
            padding,
            mode,
            output_padding: None,
            groups: options.groups,
        }
    }

    /// Checks the weight's dims, and gives the number of outputs.
    pub fn outputs(&self, dims: &[usize]) -> Result<usize> {
        let (outputs, expected) = match (self.member, dims) {
            (Quantized::Dense, &[outputs, _]) => (Some(outputs), ""),
            (Quantized::Dense, _) => (None, "2 axes"),
            (Quantized::DepthwiseConv, &[1, _, _, outputs]) => (Some(outputs), ""),
            (Quantized::DepthwiseConv, _) => (None, "[1, h, w, n]"),
            (_, &[outputs, _, _, _]) => (Some(outputs), ""),
            _ => (None, "4 axes"),
        };
        let outputs =
            outputs.ok_or_else(|| error!(Shape, "the weight {} must have {}", dims, expected))?;
        let is_transposed = self.member == Quantized::ConvTranspose;
        if outputs.checked_rem(self.groups) != Some(0) || is_transposed && self.groups != 1 {
            let groups = self.groups;
            return Err(error!(
                Argument,
                "the weight {} cannot have {} groups", dims, groups
            ));
        }
        if self.mode != PadMode::Zeros {
            return Err(error!(
                Unsupported,
                "padding holds the zero point: pad the input first"
            ));
        }
        Ok(outputs)
    }

    pub fn sizes(&self, input: &[usize], weight: &[usize]) -> Result<Convolution> {
        let out_channels = self.outputs(weight)?;
        let (&in_channels, rows) = input.split_last().unwrap_or((&0, &[]));
        let (groups, fits) = match self.member {
            Quantized::DepthwiseConv => (
                in_channels,
                out_channels.is_multiple_of(in_channels) && [1, in_channels].contains(&self.groups),
            ),
            _ => (
                self.groups,
                weight.last().map(|it| it * self.groups) == Some(in_channels),
            ),
        };
        let (batch, [height, width]) = match self.member {
            Quantized::Dense => (rows.iter().product(), [Axis::pointwise(1); 2]),
            _ => {
                let ([batch, size @ .., _], [_, kernel @ .., _]) =
                    (image_dims(input)?, image_dims(weight)?);
                let numbers = [&size, &kernel, &self.stride, &self.dilation];
                (
                    batch,
                    conv_axes(numbers, &self.padding, self.output_padding)?,
                )
            }
        };
        if !fits {
            return Err(error!(
                Shape,
                "the channels of the input {} do not fit the weight {} with groups = {}",
                input,
                weight,
                self.groups
            ));
        }
        Ok(Convolution {
            batch,
            height,
            width,
            in_channels,
            out_channels,
            groups,
        })
    }
}
