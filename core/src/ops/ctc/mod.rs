//! Connectionist temporal classification: the loss of a sequence whose alignment is unknown.

mod arguments;
mod trellis;

use super::Reduction;
use crate::{DType, Result, Tensor};
use arguments::Batch;

/// The settings of [`Tensor::ctc_loss`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CtcOptions {
    blank: usize,
    reduction: Reduction,
    zero_infinity: bool,
}

impl CtcOptions {
    /// PyTorch's defaults: class 0 is the blank, and the result is the mean.
    pub const fn new() -> Self {
        Self {
            blank: 0,
            reduction: Reduction::Mean,
            zero_infinity: false,
        }
    }

    /// The class that stands for no label.
    #[must_use]
    pub const fn blank(self, blank: usize) -> Self {
        Self { blank, ..self }
    }

    /// What becomes of the samples' losses. The mean first divides each by its target's length.
    #[must_use]
    pub const fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction, ..self }
    }

    /// Whether a sample that has no alignment, as when it has too few frames, gets a loss and a
    /// gradient of 0. Otherwise its loss is infinite, and its gradient NaN.
    #[must_use]
    pub const fn zero_infinity(self, zero_infinity: bool) -> Self {
        Self {
            zero_infinity,
            ..self
        }
    }
}

impl Tensor<'_> {
    /// `−ln` of the summed probability of all the ways to spread each target over its frames, by
    /// repeating labels and putting blanks around them.
    ///
    /// These log-probabilities are `[time, batch, classes]`. The `targets` are `[batch, longest]`,
    /// with any padding, or all of them joined in one vector. The lengths are `[batch]`, and may be
    /// 0. All may lack the batch axis, and the last three have any integer dtype.
    ///
    /// The gradient is the true one, whether or not the input came from `log_softmax`. Time and
    /// memory grow as `time·batch·longest`.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// use demitasse::CtcOptions;
    ///
    /// let log_probs = ctx.full([2, 2], 0.5f64.ln())?.require_grad()?;
    /// let (target, frames) = (ctx.from_slice(&[1], [1])?, ctx.from_slice(&[2], [])?);
    /// let length = ctx.from_slice(&[1], [])?;
    /// let loss = log_probs.ctc_loss(&target, &frames, &length, CtcOptions::new())?;
    /// assert!((loss.item::<f32>()? - 0.28768).abs() < 1e-5);
    /// loss.backward()?;
    /// assert!((log_probs.grad()?.get::<f32>([0, 1])? + 2.0 / 3.0).abs() < 1e-6);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "CTCLoss")]
    pub fn ctc_loss(
        &self,
        targets: &Self,
        input_lengths: &Self,
        target_lengths: &Self,
        options: CtcOptions,
    ) -> Result<Self> {
        let loss = |log_probs: &Self| {
            let lengths = [input_lengths, target_lengths];
            let batch = Batch::checked(log_probs, targets, lengths, options.blank)?;
            let mut losses = trellis::losses(&batch, options.zero_infinity)?;
            if options.reduction == Reduction::Mean {
                losses = losses.div(batch.target_lengths.clamp_min(1)?.cast(losses.dtype())?)?;
            }
            let dims = self.dims().get(1..self.rank() - 1).unwrap_or_default();
            options.reduction.of(losses.view(dims)?)
        };
        self.context()
            .with_defaults((DType::I32, self.device()), || {
                self.in_wide(&"ctc_loss", loss)
            })
    }
}
