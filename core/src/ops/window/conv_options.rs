//! Convolution as users call it.

use core::fmt::{self, Debug};
use core::hash::{Hash, Hasher};

use super::conv::Filters;
use super::{PadMode, Padding, PerAxis, conv_padded};
use crate::error::named;
use crate::{Result, Tensor};

/// How a convolution over `N` spatial axes slides. The defaults are PyTorch's.
///
/// ```
/// use demitasse::ConvOptions;
///
/// let options = ConvOptions::new().stride(2).padding([1, 0]);
/// assert_eq!((options.stride, options.dilation), ([2, 2], [1, 1]));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ConvOptions<const N: usize> {
    /// The distance between windows.
    pub stride: [usize; N],
    /// The padding on each side of the input, unless [`pad`](Self::pad) has set another.
    pub padding: [usize; N],
    /// The distance between the taps of a window.
    pub dilation: [usize; N],
    /// Into how many runs the channels are cut, each with filters of its own.
    pub groups: usize,
    special: Option<SpecialPadding<N>>,
}

impl<const N: usize> ConvOptions<N> {
    /// No padding, and 1 for all else.
    pub const fn new() -> Self {
        Self {
            stride: [1; N],
            padding: [0; N],
            dilation: [1; N],
            groups: 1,
            special: None,
        }
    }

    /// Sets the distance between windows.
    #[must_use]
    pub fn stride(mut self, stride: impl Into<PerAxis<N>>) -> Self {
        self.stride = stride.into().0;
        self
    }

    /// Sets the same padding on both sides of the input.
    #[must_use]
    pub fn padding(mut self, padding: impl Into<PerAxis<N>>) -> Self {
        self.padding = padding.into().0;
        self.special = self.special.and_then(|special| {
            SpecialPadding {
                sides: None,
                ..special
            }
            .if_needed()
        });
        self
    }

    /// Sets uneven or "same" padding.
    #[must_use]
    pub fn pad(mut self, padding: Padding<N>) -> Self {
        let special = self.special.unwrap_or(SpecialPadding::EVEN_ZEROS);
        self.padding = [0; N];
        self.special = Some(SpecialPadding {
            sides: Some(padding),
            ..special
        });
        self
    }

    /// Sets what the padding holds. Anything but zeros takes a padded copy of the input.
    #[must_use]
    pub fn padding_mode(mut self, mode: PadMode) -> Self {
        let special = self.special.unwrap_or(SpecialPadding::EVEN_ZEROS);
        self.special = SpecialPadding { mode, ..special }.if_needed();
        self
    }

    /// Sets the distance between the taps of a window.
    #[must_use]
    pub fn dilation(mut self, dilation: impl Into<PerAxis<N>>) -> Self {
        self.dilation = dilation.into().0;
        self
    }

    /// Sets the number of groups, which divides the channels of the input and of the output.
    #[must_use]
    pub const fn groups(mut self, groups: usize) -> Self {
        self.groups = groups;
        self
    }

    /// The padding and what it holds, however they were set.
    #[cfg(feature = "quantized")]
    #[inline(always)]
    pub(in crate::ops) fn sides_and_mode(&self) -> (Padding<N>, PadMode) {
        let special = self.special.map(|special| special.settings());
        let (sides, mode) = special.unwrap_or((None, PadMode::Zeros));
        let even = Padding::sides(self.padding, self.padding);
        (sides.unwrap_or(even), mode)
    }
}

impl<const N: usize> Default for ConvOptions<N> {
    fn default() -> Self {
        Self::new()
    }
}

/// Padding that is uneven or holds no zeros. Its code travels with it, so that firmware which sets
/// neither links none of that.
#[derive(Clone, Copy)]
struct SpecialPadding<const N: usize> {
    /// In place of [`ConvOptions::padding`].
    sides: Option<Padding<N>>,
    mode: PadMode,
    convolve: Convolve<N>,
}

type Convolve<const N: usize> =
    for<'c> fn(&Tensor<'c>, Filters<'_, 'c, N>, Padding<N>, PadMode) -> Result<Tensor<'c>>;

impl<const N: usize> SpecialPadding<N> {
    const EVEN_ZEROS: Self = Self {
        sides: None,
        mode: PadMode::Zeros,
        convolve: conv_padded::convolve,
    };

    fn settings(&self) -> (Option<Padding<N>>, PadMode) {
        (self.sides, self.mode)
    }

    /// `None` if nothing about it is special, so that equal options compare equal.
    fn if_needed(self) -> Option<Self> {
        (self.sides.is_some() || self.mode != PadMode::Zeros).then_some(self)
    }
}

impl<const N: usize> PartialEq for SpecialPadding<N> {
    fn eq(&self, other: &Self) -> bool {
        self.settings() == other.settings()
    }
}

impl<const N: usize> Eq for SpecialPadding<N> {}

impl<const N: usize> Hash for SpecialPadding<N> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.settings().hash(state);
    }
}

impl<const N: usize> Debug for SpecialPadding<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings().fmt(f)
    }
}

impl Tensor<'_> {
    /// Slides the filters `weight`, of dims `[filters, channels / groups, kernel]`, along an input
    /// of `[batch, channels, length]` or `[channels, length]`. `bias` has one value a filter.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// use demitasse::ConvOptions;
    ///
    /// let signal = ctx.from_slice(&[1.0f32, 2.0, 4.0, 8.0], [1, 4])?;
    /// let slope = ctx.from_slice(&[-1.0f32, 1.0], [1, 1, 2])?;
    /// let slopes = signal.conv1d(&slope, None, ConvOptions::new().dilation(2))?;
    /// assert_eq!(slopes.to_array::<f32, 2>()?, [3.0, 6.0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn conv1d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: ConvOptions<1>,
    ) -> Result<Self> {
        named(&"conv1d", || self.conv(weight, bias, &options))
    }

    /// As [`conv1d`](Self::conv1d), with a height and a width in place of each length.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// use demitasse::ConvOptions;
    ///
    /// let (images, weight) = (ctx.zeros([2, 3, 8, 8])?, ctx.zeros([4, 3, 3, 3])?);
    /// let bias = ctx.zeros([4])?;
    /// let maps = images.conv2d(&weight, Some(&bias), ConvOptions::new().stride(2).padding(1))?;
    /// assert_eq!(maps.dims(), [2, 4, 4, 4]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn conv2d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: ConvOptions<2>,
    ) -> Result<Self> {
        named(&"conv2d", || self.conv(weight, bias, &options))
    }

    fn conv<const N: usize>(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvOptions<N>,
    ) -> Result<Self> {
        let filters = Filters {
            weight,
            bias,
            stride: options.stride,
            padding: options.padding,
            dilation: options.dilation,
            groups: options.groups,
        };
        let Some(special) = &options.special else {
            return filters.convolve(self);
        };
        let even = Padding::sides(options.padding, options.padding);
        (special.convolve)(self, filters, special.sides.unwrap_or(even), special.mode)
    }
}
