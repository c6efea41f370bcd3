//! The leaky ReLU whose slopes are learned.

use demitasse_core::error::named;
use demitasse_core::{Context, Result, Tensor};

use crate::Module;
use crate::init::parameter;

/// Keeps positive values, and multiplies the others by a learned slope.
///
/// ```
/// let ctx = demitasse::context();
/// let prelu = demitasse::nn::PRelu::new(ctx, 1)?;
/// let y = prelu.forward(&ctx.from_slice(&[-4.0f32, 4.0], [2])?)?;
/// assert_eq!(y.to_array::<f32, 2>()?, [-1.0, 4.0]);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Clone, Debug, Module)]
#[doc(alias = "PReLU")]
#[non_exhaustive]
pub struct PRelu<'c> {
    /// `[slopes]`. Each starts as 0.25.
    pub weight: Tensor<'c>,
}

impl<'c> PRelu<'c> {
    /// A layer with one slope, or with one for each channel of `[batch, channels, ..]`.
    pub fn new(ctx: &'c Context<'c>, slopes: usize) -> Result<Self> {
        named(&"PRelu::new", || {
            let weight = parameter(ctx.full([slopes], 0.25)?)?;
            Ok(Self { weight })
        })
    }

    /// See [`Tensor::prelu`].
    pub fn forward(&self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        x.prelu(&self.weight)
    }
}
