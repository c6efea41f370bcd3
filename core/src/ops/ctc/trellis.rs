//! The forward-backward algorithm, on all samples and states at once, in logarithms.
//!
//! A target of `n` labels has `2n + 1` states: the labels at the odd places, and blanks around them.
//! From frame to frame a path stays, steps on, or skips a blank between two labels that differ. It
//! is in state 0 before the first frame, and in state `2n` after the last.
//!
//! One more state, the last, is dead: it never emits, and stands in wherever a move is not allowed.

use super::arguments::{Batch, count_to};
use crate::device::Params;
use crate::{Backprop, Forward, Operation, Result, Saves, Tensor};

/// Stands for ln 0. Unlike −∞ it can be subtracted from itself, so higher derivatives have no NaN.
const LOG_ZERO: f64 = -1e30;
const MOVES: usize = 3;

/// The loss of each sample, `[batch, 1]`. The inputs are the emissions `[time, batch, states]`, the
/// states' labels `[batch, states]`, and the final states `[batch, 1]`. Word 0 is `zero_infinity`.
///
/// Its rule keeps the tape to one entry, however many frames there are.
static SUM_PATHS: Operation = Operation::composite("ctc_loss", sum_paths)
    .own_dtype(0b110)
    .with_gradient(
        &[ALL_INPUTS, Saves::NO_GRADIENT, Saves::NO_GRADIENT],
        subtract_occupancies,
    );

const ALL_INPUTS: Saves = Saves::input(0).and(Saves::input(1)).and(Saves::input(2));

/// The loss of each sample, `[batch, 1]`.
pub(super) fn losses<'c>(batch: &Batch<'c>, zero_infinity: bool) -> Result<Tensor<'c>> {
    let (log_probs, targets) = (&batch.log_probs, &batch.targets);
    let (time, samples, longest) = (log_probs.dim(0)?, targets.dim(0)?, targets.dim(1)?);
    let states = longest.saturating_add(1).saturating_mul(2);
    let labels = log_probs.context().full([samples, states], batch.blank)?;
    labels.slice_step(1, 1..states - 1, 2)?.assign(targets)?;

    let (state, last) = (count_to(log_probs, states)?, batch.target_lengths.mul(2)?);
    let is_frame = count_to(log_probs, time)?
        .view([time, 1, 1])?
        .lt(&batch.input_lengths)?;
    let emits = is_frame.logical_and(&state.le(&last)?)?;
    let emitted = log_probs.gather(2, &labels.broadcast_to([time, samples, states])?)?;
    // Beyond its sample's frames, a path waits in the final state at no cost.
    let waiting = only_in(&last, &emitted)?;
    let emissions = emits.where_cond(emitted.clamp_min(LOG_ZERO)?, waiting)?;

    let params = Params::NONE.with_word(0, zero_infinity.into());
    SUM_PATHS
        .call(&[&emissions, &labels, &last])
        .params(params)
        .compose()
}

/// Scores `[batch, states]` with all the probability in each sample's given state.
fn only_in<'c>(state: &Tensor<'c>, emissions: &Tensor<'c>) -> Result<Tensor<'c>> {
    let is_there = count_to(emissions, emissions.dim(2)?)?.eq(state)?;
    is_there.where_cond(emissions.new_zeros([])?, LOG_ZERO)
}

/// The moves of one direction in time.
struct Moves<'c> {
    /// `[batch, MOVES·states]`: for each move and state, the state that it comes from.
    sources: Tensor<'c>,
}

impl<'c> Moves<'c> {
    /// `step` is 1 for the way from the first frame to the last, and -1 for the way back.
    fn new(labels: &Tensor<'c>, step: i32) -> Result<Self> {
        let (samples, states) = (labels.dim(0)?, labels.dim(1)?);
        let (state, dead) = (count_to(labels, states)?, states as i64 - 1);
        let from = |distance: i32| {
            let source = state.sub(step * distance)?;
            let is_outside = source.lt(0)?.logical_or(&source.gt(dead)?)?;
            source.masked_fill(&is_outside, dead)
        };
        let skipped_from = from(2)?;
        // Two places from a blank lies a blank, so only labels can differ.
        let may_skip = labels.index_select(1, &skipped_from)?.ne(labels)?;
        let sources = labels.new_zeros([samples, MOVES, states])?;
        sources.select(1, 0)?.assign(&state)?;
        sources.select(1, 1)?.assign(&from(1)?)?;
        sources
            .select(1, 2)?
            .assign(&may_skip.where_cond(skipped_from, dead)?)?;
        Ok(Self {
            sources: sources.flatten(1, 2)?,
        })
    }

    /// The scores of arriving in each state, from those of the frame before.
    fn arrive(&self, scores: &Tensor<'c>) -> Result<Tensor<'c>> {
        let by_move = [scores.dim(0)?, MOVES, scores.dim(1)?];
        scores
            .gather(1, &self.sources)?
            .view(by_move)?
            .logsumexp([1], false)
    }

    /// Goes through the frames from the state `start`, and gives the scores of arriving after the
    /// last. Each frame's scores of arriving, without its emissions, are added to `totals`.
    fn sweep(
        &self,
        emissions: &Tensor<'c>,
        start: &Tensor<'c>,
        totals: Option<&Tensor<'c>>,
    ) -> Result<Tensor<'c>> {
        let mut scores = self.arrive(&only_in(start, emissions)?)?;
        for frame in 0..emissions.dim(0)? {
            if let Some(totals) = totals {
                totals.select(0, frame)?.add_assign(&scores)?;
            }
            scores = self.arrive(&scores.add(emissions.select(0, frame)?)?)?;
        }
        Ok(scores)
    }
}

/// Gives each sample's loss, and whether it has no path.
fn sweep_forwards<'c>(
    [emissions, labels, last]: [&Tensor<'c>; 3],
    totals: Option<&Tensor<'c>>,
) -> Result<(Tensor<'c>, Tensor<'c>)> {
    let scores = Moves::new(labels, 1)?.sweep(emissions, &last.zeros_like()?, totals)?;
    let total = scores.gather(1, last)?;
    Ok((total.neg()?, total.lt(LOG_ZERO / 2.0)?))
}

fn sum_paths<'c>(call: &mut Forward<'_, 'c>) -> Result<Tensor<'c>> {
    let inputs = [call.input(0)?, call.input(1)?, call.input(2)?];
    let (losses, has_no_path) = sweep_forwards(inputs, None)?;
    let zero_infinity = call.params().word(0) != 0;
    losses.masked_fill(
        &has_no_path,
        if zero_infinity { 0.0 } else { f64::INFINITY },
    )
}

/// The slope for an emission is minus the share of the paths that are in its state at its frame.
fn subtract_occupancies(step: &Backprop<'_, '_>) -> Result {
    let (emissions, labels, last) = (step.input(0)?, step.input(1)?, step.input(2)?);
    let through = emissions.copy()?;
    let has_no_path =
        emissions
            .context()
            .with_defaults((labels.dtype(), labels.device()), || {
                Moves::new(&labels, -1)?.sweep(
                    &emissions.flip(0)?,
                    &last,
                    Some(&through.flip(0)?),
                )?;
                sweep_forwards([&emissions, &labels, &last], Some(&through)).map(|(_, it)| it)
            })?;
    let zero_infinity = step.params().word(0) != 0;
    let weights = step
        .grad()
        .masked_fill(&has_no_path, if zero_infinity { 0.0 } else { f64::NAN })?;
    // Dividing by each frame's own sum cancels the rounding that its states have in common.
    step.add_product(&through.softmax(2)?, &weights, -1.0)
}
