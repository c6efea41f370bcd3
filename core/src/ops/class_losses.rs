//! The losses of a classifier, with PyTorch's options.

use super::reduction::Reduction;
use crate::error::named;
use crate::{Result, Tensor, error};

/// The options of [`Tensor::cross_entropy_with`] and [`Tensor::nll_loss`]. The defaults are
/// PyTorch's.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ClassLossOptions<'a, 'c> {
    /// What becomes of the samples' losses. The mean over labels divides by the sum of their
    /// weights, so it is NaN, with a gradient of 0, if all are ignored.
    pub reduction: Reduction,
    /// A label whose samples count for nothing.
    pub ignore_index: i64,
    /// `[classes]`: how much each class counts.
    pub weight: Option<&'a Tensor<'c>>,
    /// The share of each target, from 0 to 1, that is spread evenly over all classes.
    pub label_smoothing: f64,
}

impl<'a, 'c> ClassLossOptions<'a, 'c> {
    /// The mean, ignoring the label -100, with no weights and no smoothing.
    pub const fn new() -> Self {
        Self {
            reduction: Reduction::Mean,
            ignore_index: -100,
            weight: None,
            label_smoothing: 0.0,
        }
    }

    /// Sets the [reduction](field@Self::reduction).
    #[must_use]
    pub const fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction, ..self }
    }

    /// Sets the [label that is ignored](field@Self::ignore_index).
    #[must_use]
    pub const fn ignore_index(mut self, label: i64) -> Self {
        self.ignore_index = label;
        self
    }

    /// Sets the [classes' weights](field@Self::weight).
    #[must_use]
    pub fn weight(mut self, weight: impl Into<Option<&'a Tensor<'c>>>) -> Self {
        self.weight = weight.into();
        self
    }

    /// Sets the [smoothing](field@Self::label_smoothing).
    #[must_use]
    pub const fn label_smoothing(mut self, share: f64) -> Self {
        self.label_smoothing = share;
        self
    }
}

impl Default for ClassLossOptions<'_, '_> {
    fn default() -> Self {
        Self::new()
    }
}

/// Widened log probabilities, with the checked options of a loss on them.
struct Prediction<'c> {
    log_probabilities: Tensor<'c>,
    class_axis: isize,
    classes: usize,
    /// `[classes]`, widened.
    weight: Option<Tensor<'c>>,
    ignore_index: i64,
    smoothing: f64,
    reduction: Reduction,
}

impl<'c> Prediction<'c> {
    /// `scores` is the loss's input, and `to_log_probabilities` gets them widened, with their class axis.
    fn new(
        scores: &Tensor<'c>,
        options: ClassLossOptions<'_, 'c>,
        to_log_probabilities: fn(&Tensor<'c>, isize) -> Result<Tensor<'c>>,
    ) -> Result<Self> {
        let (class_axis, classes) = match *scores.dims() {
            [] => return Err(error!(Shape, "the scores have no axis of classes")),
            [classes] => (0, classes),
            [_, classes, ..] => (1, classes),
        };
        if !(0.0..=1.0).contains(&options.label_smoothing) {
            return Err(error!(Argument, "label_smoothing must be from 0 to 1"));
        }
        if let Some(weight) = options.weight.filter(|weight| weight.dims() != [classes]) {
            return Err(error!(
                Shape,
                "the weight {} must be [{}], one for each class",
                weight.dims(),
                classes
            ));
        }
        let weight = options.weight.map(|weight| weight.widened_beside(scores));
        Ok(Self {
            weight: weight.transpose()?,
            log_probabilities: to_log_probabilities(&scores.widened()?, class_axis)?,
            class_axis,
            classes,
            ignore_index: options.ignore_index,
            smoothing: options.label_smoothing,
            reduction: options.reduction,
        })
    }

    /// The weighted sum over the classes of a tensor like the log probabilities.
    fn sum_over_classes(&self, terms: &Tensor<'c>) -> Result<Tensor<'c>> {
        let weighted = match &self.weight {
            Some(weight) if self.class_axis == 0 => terms.mul(weight)?,
            Some(weight) => terms.mul(terms.per_channel(weight)?)?,
            None => terms.clone(),
        };
        weighted.sum([self.class_axis], false)
    }

    fn loss_of_labels(&self, labels: &Tensor<'c>) -> Result<Tensor<'c>> {
        let (log_probabilities, axis) = (&self.log_probabilities, self.class_axis);
        if !labels.dtype().is_integer() {
            return Err(error!(
                DType,
                "labels are {}, not integers: cast them",
                labels.dtype()
            ));
        }
        if labels.dims() != log_probabilities.pattern().select(axis, 0)?.dims() {
            return Err(error!(
                Shape,
                "scores {} and labels {} are not [batch, classes, ...] and [batch, ...]",
                log_probabilities.dims(),
                labels.dims()
            ));
        }
        let is_ignored = labels.eq(self.ignore_index)?;
        let labels = labels.masked_fill(&is_ignored, 0)?;
        let picked = log_probabilities.gather(axis, &labels.unsqueeze(axis)?)?;
        let weights = match &self.weight {
            Some(weight) => weight.unsqueeze(-1)?.embedding(&labels)?.squeeze(-1)?,
            None => picked.squeeze(axis)?.ones_like()?,
        };
        let mut losses = picked.squeeze(axis)?.mul(&weights)?;
        losses = losses.mul(self.smoothing - 1.0)?;
        if self.smoothing > 0.0 {
            let even = self.sum_over_classes(log_probabilities)?;
            losses = losses.sub(even.mul(self.smoothing / self.classes as f64)?)?;
        }
        let losses = losses.masked_fill(&is_ignored, 0)?;
        match self.reduction {
            Reduction::Mean => {
                let total_weight = weights.masked_fill(&is_ignored, 0)?.sum_all()?;
                losses.sum_all()?.div(total_weight)
            }
            other => other.of(losses),
        }
    }

    fn loss_of_probabilities(&self, targets: &Tensor<'c>) -> Result<Tensor<'c>> {
        if targets.dims() != self.log_probabilities.dims() {
            return Err(error!(
                Shape,
                "logits {} and probabilities {} differ; labels must be integers",
                self.log_probabilities.dims(),
                targets.dims()
            ));
        }
        if self.ignore_index >= 0 {
            return Err(error!(Argument, "probabilities have no label to ignore"));
        }
        let even = self.smoothing / self.classes as f64;
        let negated_targets = targets.affine(self.smoothing - 1.0, -even)?;
        let terms = self.log_probabilities.mul(negated_targets)?;
        self.reduction.of(self.sum_over_classes(&terms)?)
    }
}

impl<'c> Tensor<'c> {
    /// [`cross_entropy`](Self::cross_entropy) with options. `target` holds integer labels as there,
    /// or probabilities with the dims and dtype of these logits.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// use demitasse::{ClassLossOptions, Reduction};
    ///
    /// const PADDING: i32 = 9;
    /// let (logits, labels) = (ctx.zeros([2, 2])?, ctx.from_slice(&[1, PADDING], [2])?);
    /// let options = ClassLossOptions::new().ignore_index(PADDING.into()).reduction(Reduction::None);
    /// let losses = logits.cross_entropy_with(&labels, options)?;
    /// assert_eq!(losses.to_array::<f32, 2>()?, [2f32.ln(), 0.0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn cross_entropy_with(
        &self,
        target: &Self,
        options: ClassLossOptions<'_, 'c>,
    ) -> Result<Self> {
        named(&"cross_entropy_with", || {
            let prediction = Prediction::new(self, options, Self::log_softmax)?;
            let loss = match target.dtype().is_float() {
                true => prediction.loss_of_probabilities(&target.widened_beside(self)?),
                false => prediction.loss_of_labels(target),
            };
            loss?.cast(self.dtype())
        })
    }

    /// The negative log likelihood of integer `labels`: as
    /// [`cross_entropy_with`](Self::cross_entropy_with), for a tensor that holds log probabilities
    /// already.
    pub fn nll_loss(&self, labels: &Self, options: ClassLossOptions<'_, 'c>) -> Result<Self> {
        named(&"nll_loss", || {
            let prediction = Prediction::new(self, options, |scores, _| Ok(scores.clone()))?;
            prediction.loss_of_labels(labels)?.cast(self.dtype())
        })
    }
}
