//! The masked softmax that turns scores into weights.

use core::ops::Range;

use super::operands::Operands;
use super::tiles::Tile;
use crate::{DType, Result, Tensor};

const HIDDEN: f64 = f64::NEG_INFINITY;

impl<'c> Operands<'_, 'c> {
    /// Turns the tile's scores into its weights.
    pub fn masked_softmax(&self, tile: &Tile, mut scores: Tensor<'c>) -> Result<Tensor<'c>> {
        let Some(bias) = self.bias(tile, &scores)? else {
            return scores.softmax(-1);
        };
        if self.masks.iter().all(Option::is_none) && self.lead() >= Some(0) {
            scores = scores.add(&bias)?;
            return scores.softmax(-1);
        }
        // The softmax of a query that sees no key would be NaN, and so would its gradient.
        let is_blind = bias.eq(HIDDEN)?.all([-1], true)?;
        let finite_bias = bias.masked_fill(&is_blind, 0.0)?;
        scores = scores.add(&finite_bias)?;
        scores = scores.softmax(-1)?;
        drop(finite_bias);
        scores.masked_fill(&is_blind, 0.0)
    }

    /// All the masks of the tile as one tensor to add to its scores.
    fn bias(&self, tile: &Tile, scores: &Tensor<'c>) -> Result<Option<Tensor<'c>>> {
        let mut bias = None;
        if let Some(lead) = self.lead() {
            let is_future = is_future(scores, &tile.queries, &tile.keys, lead)?;
            bias = Some(scores.new_zeros([])?.masked_fill(&is_future, HIDDEN)?);
        }
        for mask in self.masks.into_iter().flatten() {
            let mask = tile.of_scores(mask)?;
            let so_far = bias.map_or_else(|| scores.new_zeros([]), Ok)?;
            bias = Some(match mask.dtype() {
                DType::Bool if self.settings.true_hides => so_far.masked_fill(&mask, HIDDEN)?,
                DType::Bool => mask.where_cond(&so_far, HIDDEN)?,
                _ => so_far.add(mask.cast(scores.dtype())?)?,
            });
        }
        Ok(bias)
    }
}

/// True where the key comes more than `lead` after the query.
fn is_future<'c>(
    scores: &Tensor<'c>,
    queries: &Range<usize>,
    keys: &Range<usize>,
    lead: isize,
) -> Result<Tensor<'c>> {
    let ctx = scores.context();
    let places = |range: &Range<usize>, shift: isize| {
        let [start, end] = [range.start, range.end].map(|place| place as i64 + shift as i64);
        ctx.with_defaults((DType::I32, scores.device()), || ctx.arange(start, end, 1))
    };
    places(keys, 0)?.gt(&places(queries, lead)?.unsqueeze(1)?)
}
