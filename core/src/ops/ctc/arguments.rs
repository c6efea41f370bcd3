//! Checks the arguments of `ctc_loss`, and brings their several forms to one.

use crate::ops::sequence_lengths::integers;
use crate::{DType, Result, Tensor, error};

/// The arguments, with a batch axis and with i32 for every integer.
pub(super) struct Batch<'c> {
    /// `[time, batch, classes]`.
    pub log_probs: Tensor<'c>,
    /// `[batch, longest]`, padded with the blank.
    pub targets: Tensor<'c>,
    /// `[batch, 1]`.
    pub input_lengths: Tensor<'c>,
    /// `[batch, 1]`.
    pub target_lengths: Tensor<'c>,
    pub blank: i32,
}

impl<'c> Batch<'c> {
    /// The context's defaults must be i32 and the device of `log_probs`.
    pub fn checked(
        log_probs: &Tensor<'c>,
        targets: &Tensor<'c>,
        [input_lengths, target_lengths]: [&Tensor<'c>; 2],
        blank: usize,
    ) -> Result<Self> {
        let (time, batch, classes) = match (log_probs.dims(), targets.dims()) {
            (&[time, classes], [_] | [1, _]) => (time, 1, classes),
            (&[time, batch, classes], [_]) => (time, batch, classes),
            (&[time, batch, classes], &[rows, _]) if rows == batch => (time, batch, classes),
            _ => {
                return Err(error!(
                    Shape,
                    "{} and targets {} are not [time, batch, classes] and [batch, longest]",
                    log_probs.dims(),
                    targets.dims()
                ));
            }
        };
        let Some(blank) = i32::try_from(blank).ok().filter(|_| blank < classes) else {
            return Err(error!(
                Argument,
                "the blank {} is not one of {} classes", blank, classes
            ));
        };
        let input_lengths = checked_lengths("input_lengths", input_lengths, batch, time)?;
        let target_lengths =
            checked_lengths("target_lengths", target_lengths, batch, targets.dim(-1)?)?;

        let mut targets = integers("targets", targets)?;
        if log_probs.rank() == 3 && targets.rank() == 1 {
            targets = rows_of_joined(&targets, &target_lengths)?;
        }
        let is_label = count_to(&targets, targets.dim(-1)?)?.lt(&target_lengths)?;
        let last_class = i32::try_from(classes - 1).unwrap_or(i32::MAX);
        let is_outside = targets.lt(0)?.logical_or(&targets.gt(last_class)?)?;
        let is_wrong = is_outside.logical_or(&targets.eq(blank)?)?;
        is_wrong
            .logical_and(&is_label)?
            .any([], false)?
            .fail_if(|| {
                error!(
                    Index,
                    "each label must be one of {} classes, and not the blank {}",
                    classes,
                    blank as usize
                )
                .during(&"ctc_loss")
            })?;
        Ok(Self {
            log_probs: log_probs.view([time, batch, classes])?,
            targets: is_label.where_cond(targets.cast(DType::I32)?, blank)?,
            input_lengths,
            target_lengths,
            blank,
        })
    }
}

/// `0..count`, in the context of `beside`.
pub(super) fn count_to<'c>(beside: &Tensor<'c>, count: usize) -> Result<Tensor<'c>> {
    beside.context().arange(0, count as i64, 1)
}

fn checked_lengths<'c>(
    name: &str,
    lengths: &Tensor<'c>,
    batch: usize,
    most: usize,
) -> Result<Tensor<'c>> {
    lengths.checked_lengths(name, batch, most, &|length| match length {
        Some(length) => error!(Argument, "{} has {}, outside 0 to {}", name, length, most),
        None => error!(Argument, "{} has one outside 0 to {}", name, most).during(&"ctc_loss"),
    })
}

/// Cuts joined targets into rows. What pads a row is the labels that follow it.
fn rows_of_joined<'c>(joined: &Tensor<'c>, lengths: &Tensor<'c>) -> Result<Tensor<'c>> {
    let total = joined.numel() as i64;
    if lengths.sum_all()?.ne(total)?.item()? {
        return Err(error!(
            Shape,
            "target_lengths must add up to the {} labels of the joined targets",
            joined.numel()
        ));
    }
    let longest = lengths.max_all()?.item::<i32>()?.max(1) as usize;
    let starts = lengths.cumsum(0)?.sub(lengths)?;
    let places = starts
        .add(count_to(joined, longest)?)?
        .clamp_max(total - 1)?;
    joined
        .index_select(0, &places.flatten(0, 1)?)?
        .view(places.dims())
}
