//! Convolution layers.

use demitasse_core::error::named;
use demitasse_core::pattern::MAX_AXES;
use demitasse_core::{Context, ConvOptions, PadMode, Padding, PerAxis, Result, Tensor, error};

use crate::Module;
use crate::init::{Init, uniform};

/// A convolution along `[batch, channels, length]`.
///
/// ```
/// use demitasse::{Rng, nn::Conv1d};
///
/// let ctx = demitasse::context();
/// let layer = Conv1d::new(ctx, 24, 48, 3, &mut Rng::new(0))?.dilation(2);
/// assert_eq!(layer.forward(&ctx.zeros([1, 24, 10])?)?.dims(), [1, 48, 6]);
/// # Ok::<(), demitasse::Error>(())
/// ```
pub type Conv1d<'c> = Conv<'c, 1>;

/// A convolution over `[batch, channels, height, width]`. A size is one number, or one an axis.
pub type Conv2d<'c> = Conv<'c, 2>;

/// [`Conv1d`] or [`Conv2d`]. The input may lack the batch axis.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Conv<'c, const N: usize> {
    /// `[outputs, inputs / groups, kernel..]`.
    pub weight: Tensor<'c>,
    /// `[outputs]`.
    pub bias: Option<Tensor<'c>>,
    /// How it slides.
    #[module(skip)]
    pub options: ConvOptions<N>,
}

impl<'c, const N: usize> Conv<'c, N> {
    /// A layer from `inputs` to `outputs` channels, whose weight and bias are uniform within
    /// `±1/√n`, for a filter of `n` elements.
    pub fn new(
        ctx: &'c Context<'c>,
        inputs: usize,
        outputs: usize,
        kernel: impl Into<PerAxis<N>>,
        init: &mut impl Init,
    ) -> Result<Self> {
        Self::grouped(ctx, inputs, outputs, kernel, 1, init)
    }

    /// As [`new`](Self::new), with the channels cut into `groups` runs that do not mix.
    pub fn grouped(
        ctx: &'c Context<'c>,
        inputs: usize,
        outputs: usize,
        kernel: impl Into<PerAxis<N>>,
        groups: usize,
        init: &mut impl Init,
    ) -> Result<Self> {
        named(&"Conv::new", || {
            let (weight, bias) =
                filters(ctx, [outputs, inputs], outputs, kernel.into(), groups, init)?;
            Ok(Self {
                weight,
                bias: Some(bias),
                options: ConvOptions::new().groups(groups),
            })
        })
    }

    /// Sets the distance between windows.
    #[must_use]
    pub fn stride(mut self, stride: impl Into<PerAxis<N>>) -> Self {
        self.options = self.options.stride(stride);
        self
    }

    /// Sets the same padding on both sides of the input.
    #[must_use]
    pub fn padding(mut self, padding: impl Into<PerAxis<N>>) -> Self {
        self.options = self.options.padding(padding);
        self
    }

    /// Sets uneven or "same" padding.
    #[must_use]
    pub fn pad(mut self, padding: Padding<N>) -> Self {
        self.options = self.options.pad(padding);
        self
    }

    /// Sets what the padding holds.
    #[must_use]
    pub fn padding_mode(mut self, mode: PadMode) -> Self {
        self.options = self.options.padding_mode(mode);
        self
    }

    /// Sets the distance between the taps of a window.
    #[must_use]
    pub fn dilation(mut self, dilation: impl Into<PerAxis<N>>) -> Self {
        self.options = self.options.dilation(dilation);
        self
    }

    /// The same layer with no bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }
}

impl<'c> Conv1d<'c> {
    /// See [`Tensor::conv1d`].
    pub fn forward(&self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        x.conv1d(&self.weight, self.bias.as_ref(), self.options)
    }
}

impl<'c> Conv2d<'c> {
    /// See [`Tensor::conv2d`].
    pub fn forward(&self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        x.conv2d(&self.weight, self.bias.as_ref(), self.options)
    }
}

/// A weight of `[filters, channels / groups, kernel..]` and a bias of `[outputs]`, both uniform
/// within `±1/√n`, for a filter of `n` elements.
pub(super) fn filters<'c, const N: usize>(
    ctx: &'c Context<'c>,
    [filters, channels]: [usize; 2],
    outputs: usize,
    kernel: PerAxis<N>,
    groups: usize,
    init: &mut impl Init,
) -> Result<(Tensor<'c>, Tensor<'c>)> {
    const { assert!(N == 1 || N == 2, "a convolution has one or two axes") };
    if channels.checked_rem(groups) != Some(0) || filters.checked_rem(groups) != Some(0) {
        return Err(error!(
            Argument,
            "{} and {} channels do not divide into {} groups", channels, filters, groups
        ));
    }
    let mut dims = [1; MAX_AXES];
    (dims[0], dims[1]) = (filters, channels / groups);
    dims[2..2 + N].copy_from_slice(&kernel.0);
    let fan = dims[1..].iter().copied().fold(1, usize::saturating_mul);
    Ok((
        uniform(ctx, &dims[..2 + N], (1.0, fan), init)?,
        uniform(ctx, &[outputs], (1.0, fan), init)?,
    ))
}
