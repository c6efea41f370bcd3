//! Group norm, instance norm and RMS norm, which treat each sample by itself and have no modes.

use demitasse_core::error::named;
use demitasse_core::pattern::Pattern;
use demitasse_core::{Context, DType, Result, Tensor, error};

use super::norm::EPS;
use crate::Module;
use crate::init::parameter;

/// Cuts the channels of `[batch, channels, ..]` into groups, and gives each group of each sample mean 0
/// and variance 1. Then it scales and shifts each channel.
///
/// ```
/// use demitasse::nn::GroupNorm;
///
/// let ctx = demitasse::context();
/// let norm = GroupNorm::new(ctx, 2, 4)?.eps(0.0);
/// let y = norm.forward(&ctx.from_slice(&[1.0f32, 3.0, 50.0, 10.0], [1, 4])?)?;
/// assert_eq!(y.to_array::<f32, 4>()?, [-1.0, 1.0, 1.0, -1.0]);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Clone, Debug, Module)]
pub struct GroupNorm<'c> {
    /// `[channels]`. It starts as ones.
    pub weight: Option<Tensor<'c>>,
    /// `[channels]`. It starts as zeros.
    pub bias: Option<Tensor<'c>>,
    groups: usize,
    eps: f64,
}

impl<'c> GroupNorm<'c> {
    /// A layer for inputs with this many channels, which `groups` must divide.
    pub fn new(ctx: &'c Context<'c>, groups: usize, channels: usize) -> Result<Self> {
        named(&"GroupNorm::new", || {
            if channels.checked_rem(groups) != Some(0) {
                return Err(error!(
                    Shape,
                    "{} channels do not divide into {} groups", channels, groups
                ));
            }
            Ok(Self {
                weight: Some(parameter(ctx.ones([channels])?)?),
                bias: Some(parameter(ctx.zeros([channels])?)?),
                groups,
                eps: EPS,
            })
        })
    }

    /// What is added to the variance: 1e-5 unless set.
    #[must_use]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// The same layer with neither weight nor bias.
    #[must_use]
    #[doc(alias = "affine")]
    pub fn without_affine(mut self) -> Self {
        (self.weight, self.bias) = (None, None);
        self
    }

    /// See [`Tensor::group_norm`].
    pub fn forward(&self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        x.group_norm(
            self.groups,
            self.weight.as_ref(),
            self.bias.as_ref(),
            self.eps,
        )
    }
}

/// Gives each channel of each sample of `[batch, channels, ..]` mean 0 and variance 1, then scales and
/// shifts it. This is PyTorch's layer with `affine=True`; its default is
/// [`without_affine`](Self::without_affine).
///
/// ```
/// use demitasse::nn::InstanceNorm;
///
/// let ctx = demitasse::context();
/// let norm = InstanceNorm::new(ctx, 2)?.eps(0.0);
/// let y = norm.forward(&ctx.from_slice(&[1.0f32, 3.0, 50.0, 10.0], [1, 2, 2])?)?;
/// assert_eq!(y.to_array::<f32, 4>()?, [-1.0, 1.0, 1.0, -1.0]);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Clone, Debug, Module)]
#[doc(
    alias = "InstanceNorm1d",
    alias = "InstanceNorm2d",
    alias = "InstanceNorm3d"
)]
pub struct InstanceNorm<'c> {
    /// `[channels]`. It starts as ones.
    pub weight: Option<Tensor<'c>>,
    /// `[channels]`. It starts as zeros.
    pub bias: Option<Tensor<'c>>,
    eps: f64,
}

impl<'c> InstanceNorm<'c> {
    /// A layer for inputs with this many channels, and at least one axis after them.
    pub fn new(ctx: &'c Context<'c>, channels: usize) -> Result<Self> {
        named(&"InstanceNorm::new", || {
            Ok(Self {
                weight: Some(parameter(ctx.ones([channels])?)?),
                bias: Some(parameter(ctx.zeros([channels])?)?),
                eps: EPS,
            })
        })
    }

    /// What is added to the variance: 1e-5 unless set.
    #[must_use]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// The same layer with neither weight nor bias.
    #[must_use]
    #[doc(alias = "affine")]
    pub fn without_affine(mut self) -> Self {
        (self.weight, self.bias) = (None, None);
        self
    }

    /// See [`Tensor::instance_norm`].
    pub fn forward(&self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        x.instance_norm(self.weight.as_ref(), self.bias.as_ref(), self.eps)
    }
}

/// Divides by the root of the mean square over the last axes, then scales each element.
///
/// ```
/// use demitasse::nn::RmsNorm;
///
/// let ctx = demitasse::context();
/// let norm = RmsNorm::new(ctx, [2])?.eps(0.0);
/// let y = norm.forward(&ctx.from_slice(&[4.0f32, -4.0], [2])?)?;
/// assert_eq!(y.to_array::<f32, 2>()?, [1.0, -1.0]);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Clone, Debug, Module)]
#[doc(alias = "RMSNorm")]
pub struct RmsNorm<'c> {
    /// Of the normalised dims. It starts as ones.
    pub weight: Option<Tensor<'c>>,
    #[module(skip)]
    normalized: Pattern,
    #[module(skip)]
    eps: Option<f64>,
}

impl<'c> RmsNorm<'c> {
    /// A layer for inputs whose last dims are `dims`.
    pub fn new(ctx: &'c Context<'c>, dims: impl AsRef<[usize]>) -> Result<Self> {
        let dims = dims.as_ref();
        named(&"RmsNorm::new", || {
            Ok(Self {
                weight: Some(parameter(ctx.ones(dims)?)?),
                normalized: Pattern::contiguous(dims)?,
                eps: None,
            })
        })
    }

    /// What is added to the mean square. Unless set it is the epsilon of f32, or of f64 for that dtype.
    #[must_use]
    pub fn eps(mut self, eps: f64) -> Self {
        self.eps = Some(eps);
        self
    }

    /// The same layer with no weight.
    #[must_use]
    #[doc(alias = "elementwise_affine")]
    pub fn without_affine(mut self) -> Self {
        self.weight = None;
        self
    }

    /// See [`Tensor::rms_norm`].
    pub fn forward(&self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        let eps = self.eps.unwrap_or(match x.dtype() {
            DType::F64 => f64::EPSILON,
            _ => f32::EPSILON.into(),
        });
        x.rms_norm(self.normalized.dims(), self.weight.as_ref(), eps)
    }
}
