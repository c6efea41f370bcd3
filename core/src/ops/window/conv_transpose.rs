//! Transposed convolution, which is the gradient of a convolution by its input.

use super::PadMode;
use super::conv::{Filters, plain};
use super::conv_padded::padded;
use super::narrow_weights::{self, with_weight};
use super::sizes::{PerAxis, spatial_dims, with_spatial_dims};
use super::slide::{Padding, Slide, reach};
use crate::error::named;
use crate::{ErrorKind, Operation, Result, Tensor, error};

/// How a transposed convolution over `N` spatial axes spreads. The defaults are PyTorch's.
///
/// An axis of length `n` becomes `(n − 1)·stride + (kernel − 1)·dilation + 1 + output_padding`, less
/// the padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ConvTransposeOptions<const N: usize> {
    /// The distance between the windows of neighbouring inputs.
    pub stride: [usize; N],
    /// What is cut from the sides of the output. "Same" makes its length `n·stride`.
    pub padding: Padding<N>,
    /// What is added at its end. It is less than the stride or than the dilation.
    pub output_padding: [usize; N],
    /// The distance between the taps of a window.
    pub dilation: [usize; N],
    /// Into how many runs the channels are cut, each with filters of its own.
    pub groups: usize,
}

impl<const N: usize> ConvTransposeOptions<N> {
    /// No padding of either kind, and 1 for all else.
    pub const fn new() -> Self {
        Self {
            stride: [1; N],
            padding: Padding::Sides {
                before: [0; N],
                after: [0; N],
            },
            output_padding: [0; N],
            dilation: [1; N],
            groups: 1,
        }
    }

    /// Sets the distance between the windows of neighbouring inputs.
    #[must_use]
    pub fn stride(mut self, stride: impl Into<PerAxis<N>>) -> Self {
        self.stride = stride.into().0;
        self
    }

    /// Sets what is cut from both sides of the output.
    #[must_use]
    pub fn padding(self, padding: impl Into<PerAxis<N>>) -> Self {
        let padding = padding.into();
        self.pad(Padding::sides(padding, padding))
    }

    /// Sets uneven or "same" padding.
    #[must_use]
    pub const fn pad(mut self, padding: Padding<N>) -> Self {
        self.padding = padding;
        self
    }

    /// Sets what is added at the end of the output.
    #[must_use]
    pub fn output_padding(mut self, output_padding: impl Into<PerAxis<N>>) -> Self {
        self.output_padding = output_padding.into().0;
        self
    }

    /// Sets the distance between the taps of a window.
    #[must_use]
    pub fn dilation(mut self, dilation: impl Into<PerAxis<N>>) -> Self {
        self.dilation = dilation.into().0;
        self
    }

    /// Sets the number of groups, which divides the channels of the input.
    #[must_use]
    pub const fn groups(mut self, groups: usize) -> Self {
        self.groups = groups;
        self
    }

    /// The windows of the convolution that this is the transpose of, so that the slide's `input` is
    /// our result. The stride and the dilation are not 0.
    pub(super) fn slide(&self, axis: usize, kernel: usize, windows: usize) -> Result<Slide> {
        let (stride, dilation) = (self.stride[axis], self.dilation[axis]);
        let extra = self.output_padding[axis];
        if extra >= stride.max(dilation) {
            return Err(error!(
                Argument,
                "output_padding {} must be less than the stride {} or the dilation {}",
                extra,
                stride,
                dilation
            ));
        }
        let same = windows.saturating_mul(stride);
        let uncut = (same - stride).saturating_add(reach(kernel, dilation));
        let uncut = uncut.saturating_add(extra);
        if uncut.max(same) > isize::MAX as usize / 2 {
            return Err(error!(
                Overflow,
                "length {} at stride {} and dilation {} overflows", windows, stride, dilation
            ));
        }
        let [before, after] = self.padding.on_axis(axis, uncut.saturating_sub(same));
        let input = match self.padding {
            Padding::Sides { .. } => uncut.saturating_sub(before).saturating_sub(after),
            Padding::Same | Padding::SameLower => same,
        };
        if input == 0 {
            return Err(error!(
                EmptyAxis,
                "padding {} and {} leaves nothing of length {}", before, after, uncut
            ));
        }
        Ok(Slide {
            input,
            output: windows,
            kernel,
            stride,
            dilation,
            before,
            after,
        })
    }
}

impl<const N: usize> Default for ConvTransposeOptions<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl Slide {
    /// From the start of the first window to the end of the last.
    fn extent(&self) -> usize {
        (self.output - 1) * self.stride + reach(self.kernel, self.dilation)
    }

    /// Whether the windows are all those that fit with the padding `before` on both sides.
    fn is_even(&self) -> bool {
        let spare = (self.input + 2 * self.before).checked_sub(self.extent());
        spare.is_some_and(|spare| spare < self.stride)
    }
}

impl<'c> Tensor<'c> {
    /// Spreads each element of `[batch, channels, length]` or `[channels, length]` over a window of
    /// the output, by a `weight` of `[channels, outputs / groups, kernel]`. `bias` is `[outputs]`.
    /// Floats only.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// use demitasse::ConvTransposeOptions;
    ///
    /// let x = ctx.from_slice(&[2.0f32, 4.0], [1, 2])?;
    /// let tent = ctx.from_slice(&[0.5f32, 1.0, 0.5], [1, 1, 3])?;
    /// let finer = x.conv_transpose1d(&tent, None, ConvTransposeOptions::new().stride(2).padding(1))?;
    /// assert_eq!(finer.to_array::<f32, 3>()?, [2.0, 3.0, 4.0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "deconv")]
    pub fn conv_transpose1d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: ConvTransposeOptions<1>,
    ) -> Result<Self> {
        named(&"conv_transpose1d", || {
            self.conv_transpose(weight, bias, &options)
        })
    }

    /// As [`conv_transpose1d`](Self::conv_transpose1d), with a height and a width in place of each
    /// length.
    pub fn conv_transpose2d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: ConvTransposeOptions<2>,
    ) -> Result<Self> {
        named(&"conv_transpose2d", || {
            self.conv_transpose(weight, bias, &options)
        })
    }

    fn conv_transpose<const N: usize>(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvTransposeOptions<N>,
    ) -> Result<Self> {
        let uncut = Filters {
            weight,
            bias,
            stride: options.stride,
            padding: [0; N],
            dilation: options.dilation,
            groups: options.groups,
        };
        // This refuses a stride or a dilation of 0.
        uncut.params()?;
        let (channels, kernel) = uncut.count_and_kernel()?;
        let windows = spatial_dims::<N>(self.pattern())?;
        let outputs = uncut.channels(channels)?;
        if self.dim(-1 - N as isize)? != channels {
            return Err(error!(
                Shape,
                "the input {} must have {} channels for the weight {}",
                self.dims(),
                channels,
                weight.dims()
            ));
        }
        self.check_floats()?;
        let bias = uncut.bias_column(outputs)?;
        let mut slides = [Slide::default(); N];
        for (axis, slide) in slides.iter_mut().enumerate() {
            *slide = options.slide(axis, kernel[axis], windows[axis])?;
        }

        let spread = |operation: &'static Operation, padding, size: [_; N], bias: Option<&Self>| {
            let params = Filters { padding, ..uncut }.params()?;
            let sum = with_spatial_dims(self.pattern(), Some(outputs), &size)?;
            let sum = self.new_zeros(sum.dims())?;
            bias.map(|bias| sum.assign(bias)).transpose()?;
            let operations = [operation, &narrow_weights::INPUT_GRADIENT];
            with_weight(self, weight, operations, |operation, weight| {
                let inputs = [self, weight, &sum];
                operation.call(&inputs).params(params).add_in_place()
            })?;
            Ok::<_, crate::Error>(sum)
        };
        let (before, size) = (slides.map(|it| it.before), slides.map(|it| it.input));
        if slides.iter().all(Slide::is_even) {
            return spread(&plain::INPUT_GRADIENT, before, size, bias.as_ref());
        }
        match spread(&padded::INPUT_GRADIENT, before, size, bias.as_ref()) {
            Err(declined) if declined.kind() == ErrorKind::Unsupported => {}
            outcome => return outcome,
        }
        // The device knows only even padding. So take none, and then cut and extend the result.
        let ends = slides.map(|it| (it.before + it.input).saturating_sub(it.extent()) as isize);
        let whole = spread(
            &plain::INPUT_GRADIENT,
            [0; N],
            slides.map(|it| it.extent()),
            None,
        )?;
        let mut part = whole.pad_with(ends.map(|end| [0, end]), PadMode::Zeros)?;
        for (axis, slide) in (-(N as isize)..0).zip(&slides) {
            part = part.narrow(axis, slide.before, slide.input)?;
        }
        bias.map_or_else(|| part.copy(), |bias| part.add(&bias))
    }
}
