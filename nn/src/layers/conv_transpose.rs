//! Transposed convolution layers.

use demitasse_core::error::named;
use demitasse_core::{Context, ConvTransposeOptions, Padding, PerAxis, Result, Tensor};

use super::conv::filters;
use crate::Module;
use crate::init::Init;

/// A transposed convolution along `[batch, channels, length]`.
pub type ConvTranspose1d<'c> = ConvTranspose<'c, 1>;

/// A transposed convolution over `[batch, channels, height, width]`.
///
/// ```
/// use demitasse::{Rng, nn::ConvTranspose2d};
///
/// let ctx = demitasse::context();
/// let layer = ConvTranspose2d::new(ctx, 16, 8, 2, &mut Rng::new(0))?.stride(2);
/// assert_eq!(layer.forward(&ctx.zeros([1, 16, 5, 7])?)?.dims(), [1, 8, 10, 14]);
/// # Ok::<(), demitasse::Error>(())
/// ```
pub type ConvTranspose2d<'c> = ConvTranspose<'c, 2>;

/// [`ConvTranspose1d`] or [`ConvTranspose2d`]. The input may lack the batch axis.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct ConvTranspose<'c, const N: usize> {
    /// `[inputs, outputs / groups, kernel..]`.
    pub weight: Tensor<'c>,
    /// `[outputs]`.
    pub bias: Option<Tensor<'c>>,
    /// How it spreads.
    #[module(skip)]
    pub options: ConvTransposeOptions<N>,
}

impl<'c, const N: usize> ConvTranspose<'c, N> {
    /// A layer from `inputs` to `outputs` channels, whose weight and bias are uniform within
    /// `±1/√n`, where one input channel has `n` weights.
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
        named(&"ConvTranspose::new", || {
            let (weight, bias) =
                filters(ctx, [inputs, outputs], outputs, kernel.into(), groups, init)?;
            Ok(Self {
                weight,
                bias: Some(bias),
                options: ConvTransposeOptions::new().groups(groups),
            })
        })
    }

    /// Sets the distance between the windows of neighbouring inputs.
    #[must_use]
    pub fn stride(mut self, stride: impl Into<PerAxis<N>>) -> Self {
        self.options = self.options.stride(stride);
        self
    }

    /// Sets what is cut from both sides of the output.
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

    /// Sets what is added at the end of the output.
    #[must_use]
    pub fn output_padding(mut self, output_padding: impl Into<PerAxis<N>>) -> Self {
        self.options = self.options.output_padding(output_padding);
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

impl<'c> ConvTranspose1d<'c> {
    /// See [`Tensor::conv_transpose1d`].
    pub fn forward(&self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        x.conv_transpose1d(&self.weight, self.bias.as_ref(), self.options)
    }
}

impl<'c> ConvTranspose2d<'c> {
    /// See [`Tensor::conv_transpose2d`].
    pub fn forward(&self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        x.conv_transpose2d(&self.weight, self.bias.as_ref(), self.options)
    }
}
