//! The sizes of a convolution, and the checks that slices have them.

use core::fmt;
use core::ops::Range;

/// Which argument does not agree with the sizes of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SizeError {
    /// The input has the wrong length.
    Input,
    /// The weights have the wrong length.
    Weights,
    /// The bias has not one value for each output channel.
    Bias,
    /// There is neither one scale nor one for each channel.
    Scales,
    /// The output has the wrong length.
    Output,
    /// A kernel size, stride or dilation is 0, or the windows span more than `isize::MAX`.
    Window,
    /// A number of channels is 0, or the groups do not divide it as the operation needs.
    Channels,
}

impl fmt::Display for SizeError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Input => "the input has the wrong length",
            Self::Weights => "the weights have the wrong length",
            Self::Bias => "the bias needs one value for each output channel",
            Self::Scales => "there must be one scale, or one for each channel",
            Self::Output => "the output has the wrong length",
            Self::Window => "a kernel size, stride or dilation is 0 or too large",
            Self::Channels => "the channels are 0, or do not fit the groups",
        })
    }
}

impl core::error::Error for SizeError {}

/// Fails with `error` unless `len` is the product of `dims`.
pub(crate) fn check_len(len: usize, dims: &[usize], error: SizeError) -> Result<(), SizeError> {
    // No slice has `usize::MAX` elements, so a product that saturates matches none.
    let product = dims
        .iter()
        .fold(1, |product, &dim| dim.saturating_mul(product));
    if len == product { Ok(()) } else { Err(error) }
}

/// How a window slides along one axis.
///
/// Tap `k` of output `o` reads the input at `o * stride + k * dilation - padding`. Every position
/// outside the input is padding, so the padding after the input follows from `output`. In a
/// transposed convolution, tap `k` of input `i` adds to the output at `i * stride + k * dilation -
/// padding`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// The length of the input.
    pub input: usize,
    /// The length of the output.
    pub output: usize,
    /// The number of taps.
    pub kernel: usize,
    /// The distance between windows.
    pub stride: usize,
    /// The distance between taps.
    pub dilation: usize,
    /// The padding before the first position.
    pub padding: usize,
}

impl Axis {
    /// An axis of `len` positions on which a window is one position, such as the height of a
    /// convolution in one dimension.
    pub const fn pointwise(len: usize) -> Self {
        Self {
            input: len,
            output: len,
            kernel: 1,
            stride: 1,
            dilation: 1,
            padding: 0,
        }
    }

    /// The positions from a window's first tap to its last.
    #[inline(always)]
    pub const fn reach(&self) -> usize {
        (self.kernel.saturating_sub(1).saturating_mul(self.dilation)).saturating_add(1)
    }

    pub(crate) fn is_pointwise(&self) -> bool {
        self.kernel == 1 && self.stride == 1 && self.padding == 0 && self.input == self.output
    }

    /// After this check, no position on the axis overflows, whether it is transposed or not.
    pub(crate) fn check(&self) -> Result<(), SizeError> {
        let windows = self.input.max(self.output).saturating_mul(self.stride);
        let window = self.kernel.saturating_mul(self.dilation);
        let span = windows.saturating_add(window).saturating_add(self.padding);
        if self.stride == 0 || window == 0 || span > isize::MAX as usize {
            return Err(SizeError::Window);
        }
        Ok(())
    }

    /// The taps of output `at` that lie inside the input.
    #[inline(always)]
    pub(crate) fn taps(&self, at: usize) -> Range<usize> {
        let start = at * self.stride;
        let end = self.padding + self.input;
        let first = if start >= self.padding {
            0
        } else {
            self.taps_within(self.padding - start)
        };
        if start + self.kernel * self.dilation <= end {
            return first..self.kernel;
        }
        first..self.taps_within(end.saturating_sub(start))
    }

    /// How many taps lie in the first `len` positions of a window.
    fn taps_within(&self, len: usize) -> usize {
        let taps = (len + self.dilation - 1).checked_div(self.dilation);
        taps.unwrap_or(0).min(self.kernel)
    }

    /// The input position that `tap` of output `at` reads. In the padding it is `input` or more.
    #[inline(always)]
    pub(crate) fn source(&self, at: usize, tap: usize) -> usize {
        (at * self.stride + tap * self.dilation).wrapping_sub(self.padding)
    }

    /// The input position whose `tap` a transposed convolution adds to output `at`.
    #[inline]
    pub(crate) fn transposed_source(&self, at: usize, tap: usize) -> Option<usize> {
        let start = (at + self.padding).checked_sub(tap * self.dilation)?;
        let source = start.checked_div(self.stride)?;
        (source * self.stride == start && source < self.input).then_some(source)
    }
}

/// The sizes of a convolution in two dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Convolution {
    /// The number of images.
    pub batch: usize,
    /// The outer axis of an image.
    pub height: Axis,
    /// The inner axis of an image.
    pub width: Axis,
    /// The channels of the input, in all groups together.
    pub in_channels: usize,
    /// The channels of the output, in all groups together.
    pub out_channels: usize,
    /// An output channel sees only the input channels of its own group.
    pub groups: usize,
}

impl Convolution {
    /// Checks the sizes, and the lengths of the three operands.
    pub(crate) fn check(
        &self,
        input: usize,
        weights: usize,
        output: usize,
    ) -> Result<(), SizeError> {
        let Self {
            batch,
            height,
            width,
            in_channels,
            out_channels,
            groups,
        } = self;
        height.check()?;
        width.check()?;
        let divides = |channels: usize| channels != 0 && channels.is_multiple_of(*groups);
        if !divides(*in_channels) || !divides(*out_channels) {
            return Err(SizeError::Channels);
        }
        let filters = [
            *out_channels,
            height.kernel,
            width.kernel,
            self.group_inputs(),
        ];
        check_len(
            input,
            &[*batch, height.input, width.input, *in_channels],
            SizeError::Input,
        )?;
        check_len(weights, &filters, SizeError::Weights)?;
        check_len(
            output,
            &[*batch, height.output, width.output, *out_channels],
            SizeError::Output,
        )
    }

    /// The input channels of one group.
    #[inline]
    pub(crate) fn group_inputs(&self) -> usize {
        self.in_channels / self.groups.max(1)
    }

    /// The output channels of one group.
    #[inline]
    pub(crate) fn group_outputs(&self) -> usize {
        self.out_channels / self.groups.max(1)
    }
}
