//! Multi-head attention.

use demitasse_core::error::named;
use demitasse_core::{Context, Result, Tensor, error};

use super::{Dropout, Linear, Mask};
use crate::Module;
use crate::init::{Init, parameter, uniform};

/// Scaled dot-product attention in several heads, with projections before and after.
///
/// The query is `[queries, batch, width]`, and the key and value are `[keys, batch, ..]`. All three
/// may lack the batch axis.
///
/// ```
/// use demitasse::Rng;
/// use demitasse::nn::{Mask, MultiheadAttention};
///
/// let ctx = demitasse::context();
/// let attention = MultiheadAttention::new(ctx, 16, 4, &mut Rng::new(0))?.batch_first(true);
/// let x = ctx.ones([2, 10, 16])?;
/// assert_eq!(attention.forward(&x, &x, &x, Mask::CAUSAL)?.dims(), [2, 10, 16]);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Clone, Debug, Module)]
pub struct MultiheadAttention<'c> {
    #[module(flatten)]
    in_proj: InputWeights<'c>,
    /// `[3·width]`, for the query, the key and the value.
    pub in_proj_bias: Option<Tensor<'c>>,
    /// Mixes the heads' results.
    pub out_proj: Linear<'c>,
    heads: usize,
    batch_first: bool,
    dropout: Option<Dropout>,
}

#[derive(Clone, Debug, Module)]
enum InputWeights<'c> {
    Packed {
        in_proj_weight: Tensor<'c>,
    },
    Apart {
        q_proj_weight: Tensor<'c>,
        k_proj_weight: Tensor<'c>,
        v_proj_weight: Tensor<'c>,
    },
}

impl<'c> MultiheadAttention<'c> {
    /// A layer of `heads` heads, which share out `width` features. The input projections are
    /// Xavier-uniform, and the biases zero.
    pub fn new(
        ctx: &'c Context<'c>,
        width: usize,
        heads: usize,
        init: &mut impl Init,
    ) -> Result<Self> {
        Self::with_widths(ctx, [width; 3], heads, init)
    }

    /// As [`new`](Self::new), with a width each for the query, the key and the value.
    #[doc(alias = "kdim", alias = "vdim")]
    pub fn with_widths(
        ctx: &'c Context<'c>,
        [width, key_width, value_width]: [usize; 3],
        heads: usize,
        init: &mut impl Init,
    ) -> Result<Self> {
        named(&"MultiheadAttention::new", || {
            if width.checked_rem(heads) != Some(0) {
                return Err(error!(
                    Argument,
                    "a width of {} does not divide into {} heads", width, heads
                ));
            }
            let mut xavier = |rows: usize, columns| {
                uniform(
                    ctx,
                    &[rows, columns],
                    (6.0, rows.saturating_add(columns)),
                    init,
                )
            };
            let packed = width.saturating_mul(3);
            let in_proj = if key_width == width && value_width == width {
                InputWeights::Packed {
                    in_proj_weight: xavier(packed, width)?,
                }
            } else {
                InputWeights::Apart {
                    q_proj_weight: xavier(width, width)?,
                    k_proj_weight: xavier(width, key_width)?,
                    v_proj_weight: xavier(width, value_width)?,
                }
            };
            let out_weight = uniform(ctx, &[width, width], (1.0, width), init)?;
            Ok(Self {
                in_proj,
                in_proj_bias: Some(parameter(ctx.zeros([packed])?)?),
                out_proj: Linear::from_tensors(out_weight, Some(parameter(ctx.zeros([width])?)?)),
                heads,
                batch_first: false,
                dropout: None,
            })
        })
    }

    /// Whether the inputs and the output are `[batch, time, ..]`. They are not unless set.
    #[must_use]
    pub fn batch_first(mut self, batch_first: bool) -> Self {
        self.batch_first = batch_first;
        self
    }

    /// Applies dropout to the attention weights.
    #[must_use]
    pub fn dropout(mut self, dropout: Dropout) -> Self {
        self.dropout = Some(dropout);
        self
    }

    /// The same layer with no biases.
    #[must_use]
    pub fn without_bias(mut self) -> Self {
        (self.in_proj_bias, self.out_proj.bias) = (None, None);
        self
    }

    /// Gives a result with the dims of `query`. Its memory is linear in the lengths, except while
    /// dropout is at work, which needs all the weights.
    pub fn forward(
        &self,
        query: &Tensor<'c>,
        key: &Tensor<'c>,
        value: &Tensor<'c>,
        mask: Mask<'_, 'c>,
    ) -> Result<Tensor<'c>> {
        named(&"attention", || {
            let [q, k, v] = self.project([query, key, value])?;
            let drops_out = self.dropout.as_ref().is_some_and(Dropout::is_active);
            if drops_out || has_few_weights(&q, &k) || q.context().follows_v1_plan(q.device()) {
                let weights = self.weights(&q, &k, mask)?;
                return self.join_heads(weights.matmul(&v)?, query.dims());
            }
            let mixed = mask.apply(score_dims(&q, &k), |options| {
                q.scaled_dot_product_attention(&k, &v, options)
            })?;
            drop((q, k, v));
            self.join_heads(mixed, query.dims())
        })
    }

    /// Also gives each head's attention weights, `[batch, heads, queries, keys]`.
    #[doc(alias = "need_weights")]
    pub fn forward_with_weights(
        &self,
        query: &Tensor<'c>,
        key: &Tensor<'c>,
        value: &Tensor<'c>,
        mask: Mask<'_, 'c>,
    ) -> Result<(Tensor<'c>, Tensor<'c>)> {
        named(&"attention", || {
            let [q, k, v] = self.project([query, key, value])?;
            let mut weights = self.weights(&q, &k, mask)?;
            let output = self.join_heads(weights.matmul(&v)?, query.dims())?;
            if query.rank() == 2 {
                weights = weights.squeeze(0)?;
            }
            Ok((output, weights))
        })
    }

    fn weights(&self, q: &Tensor<'c>, k: &Tensor<'c>, mask: Mask<'_, 'c>) -> Result<Tensor<'c>> {
        let weights = mask.apply(score_dims(q, k), |options| q.attention_weights(k, options))?;
        match &self.dropout {
            Some(dropout) => dropout.forward(&weights),
            None => Ok(weights),
        }
    }

    fn project(&self, [query, key, value]: [&Tensor<'c>; 3]) -> Result<[Tensor<'c>; 3]> {
        self.check_dims(query.dims(), key.dims(), value.dims())?;
        Ok([
            self.split(0, query)?,
            self.split(1, key)?,
            self.split(2, value)?,
        ])
    }

    /// Lays results of `[batch, heads, queries, features]` side by side, and projects them to `dims`.
    fn join_heads(&self, mut mixed: Tensor<'c>, dims: &[usize]) -> Result<Tensor<'c>> {
        let order = if self.batch_first {
            [0, 2, 1, 3]
        } else {
            [2, 0, 1, 3]
        };
        mixed = mixed.permute(order)?.reshape(dims)?;
        self.out_proj.forward(&mixed)
    }

    /// Products broadcast, so they would not notice that the batches differ.
    fn check_dims(&self, query: &[usize], key: &[usize], value: &[usize]) -> Result {
        let batch = usize::from(!self.batch_first);
        let agree = match (query, key, value) {
            ([_, _], [keys, _], [values, _]) => keys == values,
            ([_, _, _], [a, b, _], [c, d, _]) => (a, b) == (c, d) && query[batch] == key[batch],
            _ => false,
        };
        if agree {
            return Ok(());
        }
        Err(error!(
            Shape,
            "query {}, key {} and value {} need 2 or 3 axes, one batch size, and a value a key",
            query,
            key,
            value
        ))
    }

    /// Projects the query (0), the key (1) or the value (2) to `[batch, heads, time, features]`.
    fn split(&self, which: usize, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        let width = self.out_proj.weight.dim(1)?;
        let third = |packed: &Tensor<'c>| packed.narrow(0, which * width, width);
        let weight = match (&self.in_proj, which) {
            (InputWeights::Packed { in_proj_weight }, _) => third(in_proj_weight)?,
            (InputWeights::Apart { q_proj_weight, .. }, 0) => q_proj_weight.clone(),
            (InputWeights::Apart { k_proj_weight, .. }, 1) => k_proj_weight.clone(),
            (InputWeights::Apart { v_proj_weight, .. }, _) => v_proj_weight.clone(),
        };
        let bias = self.in_proj_bias.as_ref().map(third).transpose()?;
        let [.., outer, inner, _] = *x.pattern().padded_dims();
        let is_batch_outer = self.batch_first || x.rank() == 2;
        x.linear(&weight, bias.as_ref())?
            .reshape([outer, inner, self.heads, width / self.heads])?
            .permute(if is_batch_outer {
                [0, 2, 1, 3]
            } else {
                [1, 2, 0, 3]
            })
    }
}

fn score_dims(query: &Tensor<'_>, key: &Tensor<'_>) -> [usize; 4] {
    let [.., batch, heads, queries, _] = *query.pattern().padded_dims();
    let [.., keys, _] = *key.pattern().padded_dims();
    [batch, heads, queries, keys]
}

/// Whether to make all the weights and hold them to the end, which is what the arenas of existing
/// programs were sized for. Computing them again in backward saves memory only where they outnumber
/// the elements of the query and the key, or twice those in 16 bits, whose gradients take f32 sums.
fn has_few_weights(query: &Tensor<'_>, key: &Tensor<'_>) -> bool {
    let [.., queries, features] = *query.pattern().padded_dims();
    let [.., keys] = score_dims(query, key);
    let widening = query.dtype().wide().size() / query.dtype().size();
    queries <= 64 || queries.saturating_mul(keys) / widening <= (queries + keys) * features
}
