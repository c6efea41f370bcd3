//! Cuts attention into tiles: a part of the batch and the heads, some queries, and the keys that they see.

use core::ops::Range;

use super::operands::{MOST_QUERIES, Operands};
use crate::pattern::MAX_AXES;
use crate::{Result, Tensor};

/// Backward holds three tiles of scores at once, which must be fewer than all the scores.
const LEAST_TILES_IF_LONG: usize = 4;
/// The copies in f32 of one tile in this many take less room than one 16-bit operand.
const LEAST_TILES_IF_NARROW: usize = 16;

const BATCH_AXES: usize = MAX_AXES - 2;
const ALL: Range<usize> = 0..usize::MAX;

#[derive(Clone)]
pub(super) struct Tile {
    batch: [Range<usize>; BATCH_AXES],
    pub queries: Range<usize>,
    pub keys: Range<usize>,
}

impl Tile {
    pub fn whole(operands: &Operands<'_, '_>) -> Self {
        Self {
            batch: [ALL; BATCH_AXES],
            queries: 0..operands.queries(),
            keys: 0..operands.keys(),
        }
    }

    /// The same queries and keys, for tensors that hold only this tile's part of the batch.
    pub fn within_part(&self) -> Self {
        Self {
            batch: [ALL; BATCH_AXES],
            ..self.clone()
        }
    }

    /// The tile's view of a tensor with a row for each query.
    pub fn query_rows<'c>(&self, tensor: &Tensor<'c>) -> Result<Tensor<'c>> {
        self.view(tensor, [&self.queries, &ALL])
    }

    /// The tile's view of a tensor with a row for each key.
    pub fn key_rows<'c>(&self, tensor: &Tensor<'c>) -> Result<Tensor<'c>> {
        self.view(tensor, [&self.keys, &ALL])
    }

    /// The tile's view of a tensor that broadcasts to the scores.
    pub fn of_scores<'c>(&self, tensor: &Tensor<'c>) -> Result<Tensor<'c>> {
        self.view(tensor, [&self.queries, &self.keys])
    }

    /// All that a tensor has for the tile's part of the batch.
    pub fn part<'c>(&self, tensor: &Tensor<'c>) -> Result<Tensor<'c>> {
        self.view(tensor, [&ALL, &ALL])
    }

    fn view<'c>(&self, tensor: &Tensor<'c>, matrix: [&Range<usize>; 2]) -> Result<Tensor<'c>> {
        let mut pattern = *tensor.pattern();
        let ranges = self.batch.iter().chain(matrix).rev();
        for ((raxis, range), &dim) in (0..).zip(ranges).zip(tensor.dims().iter().rev()) {
            // An axis that broadcasts has dim 1, and is never cut.
            if range.len() < dim {
                pattern = pattern.slice(-1 - raxis, range.start, range.end, 1)?;
            }
        }
        match pattern.same_dims(tensor.pattern()) {
            true => Ok(tensor.clone()),
            false => tensor.view_with(Ok(pattern), &"slice"),
        }
    }
}

/// How one call is cut. It depends only on dims and dtypes, so a dry run takes the same memory.
pub(super) struct Tiling {
    whole: Tile,
    /// For each batch axis of the key, its dim and the length of a part.
    batch: [(usize, usize); BATCH_AXES],
    queries_a_tile: usize,
    lead: Option<isize>,
}

impl Tiling {
    pub fn one_tile(operands: &Operands<'_, '_>) -> Self {
        Self {
            whole: Tile::whole(operands),
            batch: [(1, 1); BATCH_AXES],
            queries_a_tile: operands.queries(),
            lead: None,
        }
    }

    pub fn new(operands: &Operands<'_, '_>) -> Self {
        let mut tiling = Self::one_tile(operands);
        let mut pieces = 1;
        if operands.is_narrow() {
            // Only along the key's own axes, so that its gradient is summed within one part.
            pieces = LEAST_TILES_IF_NARROW;
            let dims = operands.key.pattern().padded_dims();
            for (axis, &dim) in tiling.batch.iter_mut().zip(dims) {
                let len = (dim / pieces).max(1);
                (*axis, pieces) = ((dim, len), pieces.div_ceil(dim.div_ceil(len)));
            }
        }
        tiling.queries_a_tile = match operands.is_long() {
            true => MOST_QUERIES.min(operands.queries() / pieces.max(LEAST_TILES_IF_LONG)),
            false => operands.queries().div_ceil(pieces),
        };
        tiling.lead = operands.lead();
        tiling
    }

    /// The parts of the batch, each with all the queries and keys.
    pub fn parts(&self) -> impl Iterator<Item = Tile> {
        let count = |&(dim, len): &(usize, usize)| dim.div_ceil(len);
        (0..self.batch.iter().map(count).product()).map(move |mut number: usize| {
            let mut part = self.whole.clone();
            for (range, axis @ &(dim, len)) in part.batch.iter_mut().zip(&self.batch) {
                if len < dim {
                    let start = number % count(axis) * len;
                    (*range, number) = (start..dim.min(start + len), number / count(axis));
                }
            }
            part
        })
    }

    /// The tiles of a part. They leave out the keys that a causal mask hides from all their queries.
    /// The largest comes first, so that the others fit in the memory that it frees.
    pub fn tiles(&self, part: &Tile) -> impl Iterator<Item = Tile> {
        let (queries, keys) = (part.queries.end, part.keys.end);
        (1..=queries)
            .rev()
            .step_by(self.queries_a_tile)
            .map(move |end| {
                let seen = |lead| end.saturating_add_signed(lead).clamp(1, keys);
                Tile {
                    batch: part.batch.clone(),
                    queries: end.saturating_sub(self.queries_a_tile)..end,
                    keys: 0..self.lead.map_or(keys, seen),
                }
            })
    }
}
