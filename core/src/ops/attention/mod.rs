//! Scaled dot-product attention.
//!
//! Where the scores are few and of the operands' dtype, it is a few recorded operations on whole
//! tensors. Otherwise it works a [tile](tiles) at a time, and backward computes the weights again.

mod operands;
mod options;
mod tiled;
mod tiles;
mod weights;

pub use options::AttentionOptions;

use crate::error::named;
use crate::pattern::{MAX_AXES, Pattern};
use crate::{DType, Result, Tensor, error};
use operands::Operands;
use tiles::Tile;

const HEADS: isize = -3;

impl<'c> Tensor<'c> {
    /// `softmax(self·keyᵀ / √width + masks)·value`, for queries of `[.., heads, queries, width]`, keys
    /// of `[.., heads, keys, width]` and values of `[.., heads, keys, any]`.
    ///
    /// The axes before the last two broadcast. The key and the value may also have fewer heads than
    /// the query, each of which serves a group of neighbouring query heads. A query that sees no key
    /// gives zeros. 16-bit floats are computed in f32. Memory is linear in the lengths, in backward too.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// use demitasse::AttentionOptions;
    ///
    /// // The last two of three tokens, against a cache that holds all three.
    /// let (query, key) = (ctx.ones([2, 8])?, ctx.ones([3, 8])?);
    /// let value = ctx.from_slice(&[0.0f32, 6.0, 12.0], [3, 1])?;
    /// let options = AttentionOptions::new().causal_to_last_key();
    /// let mixed = query.scaled_dot_product_attention(&key, &value, options)?;
    /// assert_eq!(mixed.to_array::<f32, 2>()?, [3.0, 6.0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "sdpa", alias = "enable_gqa")]
    pub fn scaled_dot_product_attention(
        &self,
        key: &Self,
        value: &Self,
        options: AttentionOptions<'_, 'c>,
    ) -> Result<Self> {
        named(&tiled::ATTENTION.routine.name, || {
            attend(self, key, Some(value), options)
        })
    }

    /// The weights by which [`scaled_dot_product_attention`](Self::scaled_dot_product_attention)
    /// mixes the values, `[.., heads, queries, keys]`: to look at, or to apply dropout to.
    pub fn attention_weights(&self, key: &Self, options: AttentionOptions<'_, 'c>) -> Result<Self> {
        named(&"attention_weights", || attend(self, key, None, options))
    }
}

/// Gives the weights themselves if there is no `value`.
fn attend<'c>(
    query: &Tensor<'c>,
    key: &Tensor<'c>,
    value: Option<&Tensor<'c>>,
    options: AttentionOptions<'_, 'c>,
) -> Result<Tensor<'c>> {
    let operands = Operands {
        query,
        key,
        value,
        masks: options.masks,
        settings: options.settings(query.dims().last().copied().unwrap_or(1)),
    };
    check_dtypes(&operands)?;
    let group = group_size(&operands);
    let output = check_dims(&operands, group)?;
    match group {
        1 => run(&operands),
        _ => run_in_groups(&operands, group)?.reshape(output.dims()),
    }
}

fn run<'c>(operands: &Operands<'_, 'c>) -> Result<Tensor<'c>> {
    let query = operands.query;
    let is_planned_whole = query.context().follows_v1_plan(query.device());
    if (operands.is_narrow() || operands.is_long()) && !is_planned_whole {
        return tiled::run(operands);
    }
    let weights = whole_weights(operands)?;
    match operands.value {
        Some(value) => weights.matmul(value),
        None => Ok(weights),
    }
}

/// The arenas and memory plans of existing programs were sized for these blocks with these lifetimes.
/// Even a block that is freed sooner moves the gaps in an arena.
fn whole_weights<'c>(operands: &Operands<'_, 'c>) -> Result<Tensor<'c>> {
    let queries = operands.query.mul(operands.settings.scale)?;
    let scores = queries.matmul(&operands.key.t()?)?;
    operands.masked_softmax(&Tile::whole(operands), scores.clone())
}

/// Splits the axis of heads into `[key heads, group]`, so that keys and values broadcast over a group.
fn run_in_groups<'c>(operands: &Operands<'_, 'c>, group: usize) -> Result<Tensor<'c>> {
    let query_heads = heads(operands.query);
    let split = |tensor: &Tensor<'c>| match *tensor.dims() {
        [ref batch @ .., heads, rows, columns] if heads == query_heads => {
            let mut dims = heapless::Vec::<usize, { MAX_AXES + 1 }>::new();
            dims.extend(batch.iter().copied());
            dims.extend([heads / group, group, rows, columns]);
            tensor.reshape(dims)
        }
        [.., _, _, _] => tensor.unsqueeze(HEADS),
        _ => Ok(tensor.clone()),
    };
    let [value, first, second] =
        [operands.value, operands.masks[0], operands.masks[1]].map(|it| it.map(split).transpose());
    run(&Operands {
        query: &split(operands.query)?,
        key: &split(operands.key)?,
        value: value?.as_ref(),
        masks: [first?.as_ref(), second?.as_ref()],
        settings: operands.settings,
    })
}

fn heads(tensor: &Tensor<'_>) -> usize {
    let [.., heads, _, _] = *tensor.pattern().padded_dims();
    heads
}

/// How many query heads share a head of the key and the value, or 1 if the heads only broadcast.
fn group_size(operands: &Operands<'_, '_>) -> usize {
    let query_heads = heads(operands.query);
    let key_heads = heads(operands.key).max(operands.value.map_or(1, heads));
    match key_heads > 1 && query_heads.is_multiple_of(key_heads) {
        true => query_heads / key_heads,
        false => 1,
    }
}

fn check_dtypes(operands: &Operands<'_, '_>) -> Result {
    let dtype = operands.query.dtype();
    operands.query.check_floats()?;
    let mut others = [operands.key].into_iter().chain(operands.value);
    others.try_for_each(|other| other.check_dtype_of(operands.query))?;
    let mut masks = operands.masks.iter().flatten();
    match masks.find(|mask| ![DType::Bool, DType::F32, dtype].contains(&mask.dtype())) {
        None => Ok(()),
        Some(mask) => Err(error!(
            DType,
            "a mask of {} must be bool, f32 or the query's {}: cast it",
            mask.dtype(),
            dtype
        )),
    }
}

/// Gives the dims of the result.
fn check_dims(operands: &Operands<'_, '_>, group: usize) -> Result<Pattern> {
    let (query, key) = (operands.query, operands.key);
    let value = operands.value.unwrap_or(key);
    let refusal = |fault: fn(&[usize], &[usize], &[usize]) -> crate::Error| {
        Err(fault(query.dims(), key.dims(), value.dims()))
    };
    let (queries, keys) = match (query.dims(), key.dims(), value.dims()) {
        (&[.., queries, width], &[.., keys, key_width], &[.., values, _])
            if (width, keys) == (key_width, values) =>
        {
            (queries, keys)
        }
        _ => {
            return refusal(|query, key, value| {
                error!(
                    Shape,
                    "query {}, key {} and value {} are not [.., queries, width], [.., keys, width] and [.., keys, any]",
                    query,
                    key,
                    value
                )
            });
        }
    };

    let mut dims = *query.pattern().padded_dims();
    for other in [key, value] {
        let mut other = *other.pattern().padded_dims();
        let [.., heads, _, _] = &mut other;
        if *heads > 1 {
            *heads *= group;
        }
        for (dim, other) in dims.iter_mut().zip(other).take(MAX_AXES - 2) {
            if *dim != other && other.min(*dim) != 1 {
                return refusal(|query, key, value| {
                    error!(
                        Shape,
                        "query {}, key {} and value {}: the batches must broadcast, and the key's heads divide the query's",
                        query,
                        key,
                        value
                    )
                });
            }
            *dim = other.max(*dim);
        }
    }

    let rank = query.rank().max(key.rank()).max(value.rank());
    dims[MAX_AXES - 2..].copy_from_slice(&[queries, keys]);
    for mask in operands.masks.into_iter().flatten() {
        let mut pairs = mask.pattern().padded_dims().iter().zip(dims);
        if mask.rank() > rank || pairs.any(|(&dim, of_scores)| dim != 1 && dim != of_scores) {
            return Err(error!(
                Shape,
                "the mask {} does not broadcast to the scores {}",
                mask.dims(),
                &dims[MAX_AXES - rank..]
            ));
        }
    }
    dims[MAX_AXES - 1] = operands.output_width();
    Pattern::contiguous_padded(&dims, rank)
}
