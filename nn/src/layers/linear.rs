//! The fully connected layer.

use demitasse_core::error::named;
use demitasse_core::{Context, Result, Tensor};

use crate::Module;
use crate::init::{Init, uniform};

/// `x·weightᵀ + bias`, over the last axis of `x`.
///
/// ```
/// use demitasse::{Rng, nn::Linear};
///
/// let ctx = demitasse::context();
/// let layer = Linear::new(ctx, 64, 10, &mut Rng::new(0))?;
/// assert_eq!(layer.forward(&ctx.zeros([16, 64])?)?.dims(), [16, 10]);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Linear<'c> {
    /// `[outputs, inputs]`.
    pub weight: Tensor<'c>,
    /// `[outputs]`.
    pub bias: Option<Tensor<'c>>,
}

impl<'c> Linear<'c> {
    /// A layer whose weight and bias are uniform within `±1/√inputs`.
    pub fn new(
        ctx: &'c Context<'c>,
        inputs: usize,
        outputs: usize,
        init: &mut impl Init,
    ) -> Result<Self> {
        let mut draw =
            |dims: &[usize]| named(&"Linear::new", || uniform(ctx, dims, (1.0, inputs), init));
        Ok(Self {
            weight: draw(&[outputs, inputs])?,
            bias: Some(draw(&[outputs])?),
        })
    }

    /// A layer over tensors that exist, such as another layer's weight or values in flash. They are
    /// trained only if they require gradients.
    pub fn from_tensors(weight: Tensor<'c>, bias: Option<Tensor<'c>>) -> Self {
        Self { weight, bias }
    }

    /// The same layer with no bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// Maps `[.., inputs]` to `[.., outputs]`.
    #[inline]
    pub fn forward(&self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        x.linear(&self.weight, self.bias.as_ref())
    }
}
