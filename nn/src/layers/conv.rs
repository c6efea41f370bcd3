//! Convolution layers.

use demitasse_core::error::named;
use demitasse_core::pattern::MAX_AXES;
use demitasse_core::{Context, ConvOptions, PerAxis, Result, Tensor, error};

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
        const { assert!(N == 1 || N == 2, "a convolution has one or two axes") };
        named(&"Conv::new", || {
            if inputs.checked_rem(groups) != Some(0) || outputs.checked_rem(groups) != Some(0) {
                return Err(error!(
                    Argument,
                    "{} and {} channels do not divide into {} groups", inputs, outputs, groups
                ));
            }
            let mut dims = [1; MAX_AXES];
            (dims[0], dims[1]) = (outputs, inputs / groups);
            dims[2..2 + N].copy_from_slice(&kernel.into().0);
            let fan = dims[1..].iter().copied().fold(1, usize::saturating_mul);
            Ok(Self {
                weight: uniform(ctx, &dims[..2 + N], (1.0, fan), init)?,
                bias: Some(uniform(ctx, &[outputs], (1.0, fan), init)?),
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

    /// Sets the zeros on each side of the input.
    #[must_use]
    pub fn padding(mut self, padding: impl Into<PerAxis<N>>) -> Self {
        self.options = self.options.padding(padding);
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
