//! Layer norm and batch norm.

use demitasse_core::error::named;
use demitasse_core::pattern::Pattern;
use demitasse_core::{Context, DType, Result, Tensor, error};

use crate::init::parameter;
use crate::{Mode, Module};

pub(super) const EPS: f64 = 1e-5;

/// Gives the last axes mean 0 and variance 1, then scales and shifts each element.
///
/// ```
/// use demitasse::nn::LayerNorm;
///
/// let ctx = demitasse::context();
/// let norm = LayerNorm::new(ctx, [2])?.eps(0.0);
/// let y = norm.forward(&ctx.from_slice(&[1.0f32, 3.0, 50.0, 10.0], [2, 2])?)?;
/// assert_eq!(y.to_array::<f32, 4>()?, [-1.0, 1.0, 1.0, -1.0]);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Clone, Debug, Module)]
pub struct LayerNorm<'c> {
    /// Of the normalised dims. It starts as ones.
    pub weight: Option<Tensor<'c>>,
    /// Of the normalised dims. It starts as zeros.
    pub bias: Option<Tensor<'c>>,
    #[module(skip)]
    normalized: Pattern,
    eps: f64,
}

impl<'c> LayerNorm<'c> {
    /// A layer for inputs whose last dims are `dims`.
    pub fn new(ctx: &'c Context<'c>, dims: impl AsRef<[usize]>) -> Result<Self> {
        let dims = dims.as_ref();
        named(&"LayerNorm::new", || {
            Ok(Self {
                weight: Some(parameter(ctx.ones(dims)?)?),
                bias: Some(parameter(ctx.zeros(dims)?)?),
                normalized: Pattern::contiguous(dims)?,
                eps: EPS,
            })
        })
    }

    /// What is added to the variance: 1e-5 unless set.
    #[must_use]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// The same layer with no bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// The same layer with neither weight nor bias.
    #[must_use]
    #[doc(alias = "elementwise_affine")]
    pub fn without_affine(mut self) -> Self {
        (self.weight, self.bias) = (None, None);
        self
    }

    /// See [`Tensor::layer_norm`].
    pub fn forward(&self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        let (weight, bias) = (self.weight.as_ref(), self.bias.as_ref());
        x.layer_norm(self.normalized.dims(), weight, bias, self.eps)
    }
}

/// Gives each channel of `[batch, channels, ..]` mean 0 and variance 1, then scales and shifts it.
///
/// Training uses the batch's statistics and updates the running ones. Evaluation uses those.
///
/// ```
/// use demitasse::{nn::BatchNorm, prelude::*};
///
/// let ctx = demitasse::context();
/// let norm = BatchNorm::new(ctx, 1)?.momentum(0.5);
/// norm.forward(&ctx.from_slice(&[2.0f32, 6.0], [2, 1])?)?;
/// assert_eq!(norm.running_mean.item::<f32>()?, 2.0);
/// norm.eval();
/// assert!(norm.forward(&ctx.from_slice(&[2.0f32], [1, 1])?)?.item::<f32>()?.abs() < 1e-6);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Clone, Debug, Module)]
#[doc(alias = "BatchNorm1d", alias = "BatchNorm2d", alias = "BatchNorm3d")]
pub struct BatchNorm<'c> {
    /// `[channels]`. It starts as ones.
    pub weight: Option<Tensor<'c>>,
    /// `[channels]`. It starts as zeros.
    pub bias: Option<Tensor<'c>>,
    /// `[channels]`. It starts as zeros.
    #[module(buffer)]
    pub running_mean: Tensor<'c>,
    /// `[channels]`. It starts as ones.
    #[module(buffer)]
    pub running_var: Tensor<'c>,
    /// An i64 that PyTorch's files have and nothing here reads. A build without i64 lacks it.
    #[module(buffer)]
    pub num_batches_tracked: Option<Tensor<'c>>,
    momentum: f64,
    eps: f64,
    mode: Mode,
    /// As a pointer, the guarded pass is linked only if it is asked for.
    #[module(skip)]
    guarded: Option<TrainingPass<'c>>,
}

type TrainingPass<'c> = fn(&BatchNorm<'c>, &Tensor<'c>) -> Result<Tensor<'c>>;

impl<'c> BatchNorm<'c> {
    /// A layer for inputs with this many channels, and any number of axes after them.
    pub fn new(ctx: &'c Context<'c>, channels: usize) -> Result<Self> {
        named(&"BatchNorm::new", || {
            let counter = || ctx.with_defaults(DType::I64, || ctx.zeros([]));
            Ok(Self {
                weight: Some(parameter(ctx.ones([channels])?)?),
                bias: Some(parameter(ctx.zeros([channels])?)?),
                running_mean: ctx.zeros([channels])?,
                running_var: ctx.ones([channels])?,
                num_batches_tracked: DType::I64.is_built().then(counter).transpose()?,
                momentum: 0.1,
                eps: EPS,
                mode: Mode::default(),
                guarded: None,
            })
        })
    }

    /// How far each batch moves the running statistics, from 0 to 1: 0.1 unless set.
    #[must_use]
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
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

    /// Whether a batch that would put a NaN or an infinity into the running statistics is a
    /// [`NotFinite`](demitasse_core::ErrorKind::NotFinite) error. It is not unless set. An optimiser's
    /// guard comes too late for them, since the forward pass writes them.
    #[must_use]
    pub fn error_if_nonfinite(mut self, is_error: bool) -> Self {
        self.guarded = is_error.then_some(Self::guarded_training_pass);
        self
    }

    /// Normalises `x`. After an error the running statistics are as they were.
    pub fn forward(&self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        named(&"batch_norm", || {
            let (mean, var) = (&self.running_mean, &self.running_var);
            let (weight, bias) = (self.weight.as_ref(), self.bias.as_ref());
            if !self.mode.is_training() {
                return x.batch_norm_eval(mean, var, weight, bias, self.eps);
            }
            let mut counter = self.num_batches_tracked.iter();
            // If they all lie in flash, the error about the statistics is the one that helps.
            if !(mean.is_read_only() || var.is_read_only()) {
                counter.clone().try_for_each(prepare_counter)?;
            }
            let y = self.guarded.unwrap_or(Self::training_pass)(self, x)?;
            counter.try_for_each(|count| count.add_assign(1))?;
            Ok(y)
        })
    }

    fn training_pass(&self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        let (mean, var) = (&self.running_mean, &self.running_var);
        let (weight, bias) = (self.weight.as_ref(), self.bias.as_ref());
        x.batch_norm_train(mean, var, weight, bias, self.momentum, self.eps)
    }

    fn guarded_training_pass(&self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        let (ctx, mean, var) = (x.context(), &self.running_mean, &self.running_var);
        let old = ctx.no_grad(|| Result::Ok([mean.copy()?, var.copy()?]))?;
        ctx.undoes_on_error();
        let y = self.training_pass(x)?;
        ctx.no_grad(|| {
            check_statistics_finite(mean, var).or_else(|error| {
                mean.assign(&old[0])?;
                var.assign(&old[1])?;
                Err(error)
            })
        })?;
        Ok(y)
    }
}

fn check_statistics_finite<'c>(mean: &Tensor<'c>, var: &Tensor<'c>) -> Result {
    let are_finite = mean.isfinite()?.logical_and(&var.isfinite()?)?;
    // A dry run reads false, so that must be the answer which lets it go on.
    are_finite.logical_not()?.any([], false)?.fail_if(|| {
        error!(
            NotFinite,
            "the running statistics would not be finite: skip this batch"
        )
        .during(&"batch_norm")
    })
}

fn prepare_counter(counter: &Tensor<'_>) -> Result {
    match counter.is_read_only() {
        true => Err(error!(
            ReadOnly,
            "num_batches_tracked is read-only: call eval(), or replace it with a copy to train"
        )),
        false => counter.prepare_write(),
    }
}
