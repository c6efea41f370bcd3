//! Losses that compare each element with its target, with a choice of [`Reduction`].

use super::elementwise::INPUT;
use super::fused::fused_map;
use super::reduction::Reduction;
use crate::device::{Map, Params};
use crate::{Operation, Result, Tensor, error};

static FUSED: Operation = fused_map("smooth_l1_loss", Map::SmoothL1);
static FUSED_GRAD: Operation = fused_map("smooth_l1_loss", Map::SmoothL1Grad);

/// The loss of each difference. Scalar 0 is beta, which is positive.
static SMOOTH_L1: Operation = Operation::composite("smooth_l1_loss", |forward| {
    let (difference, beta) = (forward.input(0)?, forward.params().float(0));
    forward.fused_or(&FUSED, || {
        let (distance, curve) = (difference.abs()?, difference.square()?.div(2.0 * beta)?);
        distance
            .ge(beta)?
            .where_cond(distance.sub(0.5 * beta)?, curve)
    })
})
.with_gradient(INPUT, |step| {
    let (difference, beta) = (step.input(0)?, step.params().float(0));
    step.add_fused_or(&FUSED_GRAD, &[step.grad(), &difference], || {
        let is_far = difference.abs()?.ge(beta)?;
        let slope = is_far.where_cond(difference.sign()?, difference.div(beta)?)?;
        step.add_product(step.grad(), &slope, 1.0)
    })
});

/// The options of [`Tensor::bce_with_logits_with`]. The defaults are PyTorch's.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct BceOptions<'a, 'c> {
    /// What becomes of the elements' losses.
    pub reduction: Reduction,
    /// Scales each element's loss. It broadcasts to the logits.
    pub weight: Option<&'a Tensor<'c>>,
    /// Scales the part of each loss that is due to a positive target. It broadcasts to the logits.
    pub pos_weight: Option<&'a Tensor<'c>>,
}

impl<'a, 'c> BceOptions<'a, 'c> {
    /// The mean, with no weights.
    pub const fn new() -> Self {
        Self {
            reduction: Reduction::Mean,
            weight: None,
            pos_weight: None,
        }
    }

    /// Sets the [reduction](field@Self::reduction).
    #[must_use]
    pub const fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction, ..self }
    }

    /// Sets the [weight](field@Self::weight).
    #[must_use]
    pub fn weight(mut self, weight: impl Into<Option<&'a Tensor<'c>>>) -> Self {
        self.weight = weight.into();
        self
    }

    /// Sets the [weight of positive targets](field@Self::pos_weight).
    #[must_use]
    pub fn pos_weight(mut self, weight: impl Into<Option<&'a Tensor<'c>>>) -> Self {
        self.pos_weight = weight.into();
        self
    }
}

impl<'c> Tensor<'c> {
    /// [`mse_loss`](Self::mse_loss) with any reduction.
    pub fn mse_loss_with(&self, target: &Self, reduction: Reduction) -> Result<Self> {
        self.in_wide(&"mse_loss_with", |x| {
            reduction.of(x.sub(target.widened_beside(self)?)?.square()?)
        })
    }

    /// `|self − target|`, reduced. The two broadcast.
    pub fn l1_loss(&self, target: &Self, reduction: Reduction) -> Result<Self> {
        self.in_wide(&"l1_loss", |x| {
            reduction.of(x.sub(target.widened_beside(self)?)?.abs()?)
        })
    }

    /// Of each distance `d = |self − target|`, `d² / 2β` below `beta` and `d − β/2` from there on,
    /// reduced. The two broadcast. With `beta` 1 this is Huber's loss.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[0.5f32, -3.0], [2])?;
    /// let losses = x.smooth_l1_loss(&ctx.zeros([2])?, 1.0, demitasse::Reduction::None)?;
    /// assert_eq!(losses.to_array::<f32, 2>()?, [0.125, 2.5]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "huber_loss")]
    pub fn smooth_l1_loss(&self, target: &Self, beta: f64, reduction: Reduction) -> Result<Self> {
        self.in_wide(&"smooth_l1_loss", |x| {
            if !(0.0..=f64::MAX).contains(&beta) {
                return Err(error!(Argument, "beta must be finite and not negative"));
            }
            let difference = x.sub(target.widened_beside(self)?)?;
            if beta == 0.0 {
                return reduction.of(difference.abs()?);
            }
            let params = Params::NONE.with_float(0, beta);
            reduction.of(SMOOTH_L1.call(&[&difference]).params(params).compose()?)
        })
    }

    /// The Kullback-Leibler divergence `target·(ln target − self)`, reduced. This tensor holds log
    /// probabilities. `target` holds probabilities, or their logarithms if `log_target` is set. The two
    /// broadcast. The mean divergence of a batch is [`Reduction::BatchMean`].
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let guess = ctx.zeros([1, 2])?.log_softmax(-1)?;
    /// let truth = ctx.from_slice(&[1.0f32, 0.0], [1, 2])?;
    /// let divergence = guess.kl_div(&truth, false, demitasse::Reduction::BatchMean)?;
    /// assert!((divergence.item::<f32>()? - 2f32.ln()).abs() < 1e-6);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn kl_div(&self, target: &Self, log_target: bool, reduction: Reduction) -> Result<Self> {
        self.in_wide(&"kl_div", |x| {
            let target = target.widened_beside(self)?;
            if log_target {
                return reduction.of(target.sub(x)?.mul(target.exp()?)?);
            }
            let own = target.log()?.mul(&target)?;
            let own = own.masked_fill(&target.eq(0)?, 0)?;
            reduction.of(own.sub(target.mul(x)?)?)
        })
    }

    /// [`bce_with_logits`](Self::bce_with_logits) with weights, and any reduction.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// use demitasse::{BceOptions, Reduction};
    ///
    /// let (logits, targets) = (ctx.zeros([2])?, ctx.from_slice(&[0.0f32, 1.0], [2])?);
    /// let rare = ctx.scalar(3)?;
    /// let options = BceOptions::new().pos_weight(&rare).reduction(Reduction::Sum);
    /// let loss = logits.bce_with_logits_with(&targets, options)?;
    /// assert!((loss.item::<f32>()? - 4.0 * 2f32.ln()).abs() < 1e-6);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn bce_with_logits_with(
        &self,
        targets: &Self,
        options: BceOptions<'_, 'c>,
    ) -> Result<Self> {
        self.in_wide(&"bce_with_logits_with", |logits| {
            if self.dims() != targets.dims() {
                return Err(error!(
                    Shape,
                    "logits {} and targets {} differ",
                    self.dims(),
                    targets.dims()
                ));
            }
            let targets = targets.widened_beside(self)?;
            let fitted = |weight: &Self| {
                self.check_fits(weight)?;
                weight.widened_beside(self)
            };
            // `−ln sigmoid(x)`.
            let mut surprise = logits.neg()?.logaddexp(&logits.new_zeros([])?)?;
            if let Some(weight) = options.pos_weight {
                surprise = surprise.mul(fitted(weight)?.sub(1)?.mul(&targets)?.add(1)?)?;
            }
            let mut losses = targets.affine(-1, 1)?.mul(logits)?.add(surprise)?;
            if let Some(weight) = options.weight {
                losses = losses.mul(fitted(weight)?)?;
            }
            options.reduction.of(losses)
        })
    }
}
