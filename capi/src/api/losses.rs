//! Losses.

use core::ffi::c_int;

use demitasse::{BceOptions, ClassLossOptions, CtcOptions, Reduction, Result, error};

use crate::Tensor;
use crate::boundary::arguments::{Argument, Given};

types! {
    /// What a loss does with the losses of its elements.
    type ReductionCode as dmt_reduction (c_int);
}

constants! {
    ReductionCode, ReductionCode;
    DMT_REDUCE_MEAN = 0,
    DMT_REDUCE_SUM = 1,
    /// Gives them all.
    DMT_REDUCE_NONE = 2,
    /// Divides their sum by their first dim.
    DMT_REDUCE_BATCH_MEAN = 3,
}

impl Argument for Reduction {
    type Raw = ReductionCode;
    type Len = ();

    unsafe fn read(_: Given, code: ReductionCode, (): ()) -> Result<Self> {
        match code {
            DMT_REDUCE_MEAN => Ok(Self::Mean),
            DMT_REDUCE_SUM => Ok(Self::Sum),
            DMT_REDUCE_NONE => Ok(Self::None),
            DMT_REDUCE_BATCH_MEAN => Ok(Self::BatchMean),
            _ => Err(error!(Argument, "{} is no dmt_reduction", code.0 as isize)),
        }
    }
}

calls! {
    state;

    /// The mean cross-entropy of logits [batch, classes] against integer labels [batch].
    fn dmt_cross_entropy(logits: &Tensor, labels: &Tensor) -> out: Tensor {
        logits.cross_entropy(labels)
    }

    /// The mean squared difference.
    fn dmt_mse_loss(x: &Tensor, target: &Tensor) -> out: Tensor { x.mse_loss(target) }

    /// The mean binary cross-entropy of sigmoid(logits) against probabilities.
    fn dmt_bce_with_logits(logits: &Tensor, targets: &Tensor) -> out: Tensor {
        logits.bce_with_logits(targets)
    }

    /// Cross-entropy against labels, or against probabilities with the logits' dims. `weight` is
    /// [classes] or DMT_NONE. Samples labelled `ignore_index` count for nothing; give -100 if there are
    /// none. The share `label_smoothing` of each target is spread over all classes. The mean over
    /// labels divides by the sum of their weights.
    fn dmt_cross_entropy_with(
        logits: &Tensor,
        target: &Tensor,
        weight: Option<&Tensor>,
        ignore_index: isize,
        label_smoothing: f64,
        reduction: Reduction,
    ) -> out: Tensor {
        let options = ClassLossOptions::new().weight(weight).ignore_index(ignore_index as i64);
        logits.cross_entropy_with(target, options.label_smoothing(label_smoothing).reduction(reduction))
    }

    /// The same from log probabilities, against labels.
    fn dmt_nll_loss(
        log_probabilities: &Tensor,
        labels: &Tensor,
        weight: Option<&Tensor>,
        ignore_index: isize,
        reduction: Reduction,
    ) -> out: Tensor {
        let options = ClassLossOptions::new().weight(weight).ignore_index(ignore_index as i64);
        log_probabilities.nll_loss(labels, options.reduction(reduction))
    }

    /// target * (log(target) - log_probabilities). With `log_target`, the target is a logarithm too.
    fn dmt_kl_div(
        log_probabilities: &Tensor,
        target: &Tensor,
        log_target: bool,
        reduction: Reduction,
    ) -> out: Tensor {
        log_probabilities.kl_div(target, log_target, reduction)
    }

    /// The squared difference.
    fn dmt_mse_loss_with(x: &Tensor, target: &Tensor, reduction: Reduction) -> out: Tensor {
        x.mse_loss_with(target, reduction)
    }

    /// The distance |x - target|.
    fn dmt_l1_loss(x: &Tensor, target: &Tensor, reduction: Reduction) -> out: Tensor {
        x.l1_loss(target, reduction)
    }

    /// Of that distance d, d * d / (2 * beta) below `beta`, and d - beta / 2 from there on.
    fn dmt_smooth_l1_loss(x: &Tensor, target: &Tensor, beta: f64, reduction: Reduction) -> out: Tensor {
        x.smooth_l1_loss(target, beta, reduction)
    }

    /// Binary cross-entropy. `weight` scales each element's loss, and `pos_weight` its part that is due
    /// to a positive target. Each broadcasts to the logits, or is DMT_NONE.
    fn dmt_bce_with_logits_with(
        logits: &Tensor,
        targets: &Tensor,
        weight: Option<&Tensor>,
        pos_weight: Option<&Tensor>,
        reduction: Reduction,
    ) -> out: Tensor {
        let options = BceOptions::new().weight(weight).pos_weight(pos_weight);
        logits.bce_with_logits_with(targets, options.reduction(reduction))
    }

    /// Connectionist temporal classification, on [time, batch, classes]. The targets are [batch, longest]
    /// or joined in one vector, and the lengths [batch]. With `zero_infinity`, a sample that has no
    /// alignment gets a loss and a gradient of 0.
    fn dmt_ctc_loss(
        log_probabilities: &Tensor,
        targets: &Tensor,
        input_lengths: &Tensor,
        target_lengths: &Tensor,
        blank: usize,
        zero_infinity: bool,
        reduction: Reduction,
    ) -> out: Tensor {
        let options = CtcOptions::new().blank(blank).zero_infinity(zero_infinity).reduction(reduction);
        log_probabilities.ctc_loss(targets, input_lengths, target_lengths, options)
    }
}
