//! Attention masks.

use demitasse_core::{AttentionOptions, Result, Tensor, error};

/// Which keys each query may not see, for [`MultiheadAttention`](crate::MultiheadAttention).
///
/// In a bool mask, true hides a key. A float mask is added to the scores. A query that is left with
/// no key gets weights of zero, not NaN.
///
/// ```
/// # let ctx = demitasse::context();
/// use demitasse::Rng;
/// use demitasse::nn::{Mask, MultiheadAttention};
///
/// let attention = MultiheadAttention::new(ctx, 4, 1, &mut Rng::new(0))?;
/// let (x, is_padding) = (ctx.ones([2, 4])?, ctx.from_slice(&[false, true], [2])?);
/// let mask = Mask::CAUSAL.key_padding(&is_padding);
/// let (_, weights) = attention.forward_with_weights(&x, &x, &x, mask)?;
/// assert_eq!(weights.to_array::<f32, 4>()?, [1.0, 0.0, 1.0, 0.0]);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Mask<'a, 'c> {
    is_causal: bool,
    attention: Option<&'a Tensor<'c>>,
    key_padding: Option<&'a Tensor<'c>>,
}

impl<'a, 'c> Mask<'a, 'c> {
    /// Every query sees every key.
    pub const NONE: Self = Self {
        is_causal: false,
        attention: None,
        key_padding: None,
    };

    /// Query `i` sees keys 0 to `i`.
    #[doc(alias = "is_causal")]
    pub const CAUSAL: Self = Self {
        is_causal: true,
        ..Self::NONE
    };

    /// Also applies a mask of `[queries, keys]`, or of `[batch·heads, queries, keys]`.
    #[must_use]
    #[doc(alias = "attn_mask")]
    pub const fn attention(mut self, mask: &'a Tensor<'c>) -> Self {
        self.attention = Some(mask);
        self
    }

    /// Also applies a mask of `[batch, keys]`, or of `[keys]` for a batch of one.
    #[must_use]
    #[doc(alias = "key_padding_mask")]
    pub const fn key_padding(mut self, mask: &'a Tensor<'c>) -> Self {
        self.key_padding = Some(mask);
        self
    }

    /// Runs `attend` with these masks as its options, for scores of `[batch, heads, queries, keys]`.
    pub(super) fn apply<T>(
        &self,
        scores @ [batch, heads, queries, keys]: [usize; 4],
        attend: impl FnOnce(AttentionOptions<'_, 'c>) -> Result<T>,
    ) -> Result<T> {
        let attention = self.attention.map(|mask| match mask.dims() {
            dims if dims == [queries, keys] => Ok(mask.clone()),
            dims if dims == [batch * heads, queries, keys] => mask.reshape(scores),
            dims => Err(error!(
                Shape,
                "the attention mask {} must be [{}, {}], or have {} of those",
                dims,
                queries,
                keys,
                batch * heads
            )),
        });
        let padding = self.key_padding.map(|mask| match mask.dims() {
            dims if dims == [batch, keys] || (batch == 1 && dims == [keys]) => {
                mask.reshape([batch, 1, 1, keys])
            }
            dims => Err(error!(
                Shape,
                "the key padding mask {} must be [{}, {}]", dims, batch, keys
            )),
        });
        let (attention, padding) = (attention.transpose()?, padding.transpose()?);

        let mut options = AttentionOptions::new().true_hides();
        if self.is_causal {
            options = options.causal();
        }
        if let Some(mask) = &attention {
            options = options.mask(mask);
        }
        if let Some(mask) = &padding {
            options = options.second_mask(mask);
        }
        attend(options)
    }
}
