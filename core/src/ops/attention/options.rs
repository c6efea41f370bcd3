//! The masks and the scale of attention.

use crate::Tensor;
use crate::device::{AttentionSettings, Causal};

/// What [`Tensor::scaled_dot_product_attention`] takes beside its three tensors. All the masks that
/// are set apply together.
#[must_use]
#[derive(Clone, Copy, Debug, Default)]
pub struct AttentionOptions<'a, 'c> {
    pub(super) masks: [Option<&'a Tensor<'c>>; 2],
    causal: Causal,
    true_hides: bool,
    scale: Option<f64>,
}

impl<'a, 'c> AttentionOptions<'a, 'c> {
    /// Every query sees every key, and the scale is `1/√width`.
    pub const fn new() -> Self {
        Self {
            masks: [None; 2],
            causal: Causal::No,
            true_hides: false,
            scale: None,
        }
    }

    /// A mask that broadcasts to `[.., heads, queries, keys]`. In one of bool, true lets the query see
    /// the key. One of f32, or of the query's dtype, is added to the scores, and can be trained.
    #[doc(alias = "attn_mask")]
    pub const fn mask(mut self, mask: &'a Tensor<'c>) -> Self {
        self.masks[0] = Some(mask);
        self
    }

    /// Another [mask](Self::mask), such as `[batch, 1, 1, keys]` for padding. Merged into one, the two
    /// could take as much memory as all the scores.
    pub const fn second_mask(mut self, mask: &'a Tensor<'c>) -> Self {
        self.masks[1] = Some(mask);
        self
    }

    /// Reverses the masks of bool, so that true hides a key, as in `MultiheadAttention`.
    pub const fn true_hides(mut self) -> Self {
        self.true_hides = true;
        self
    }

    /// Query `i` sees keys 0 to `i`.
    #[doc(alias = "is_causal", alias = "causal_upper_left")]
    pub const fn causal(mut self) -> Self {
        self.causal = Causal::FromFirstKey;
        self
    }

    /// The last query sees all the keys, and each earlier one a key fewer. This is the causal mask
    /// for new tokens whose keys end a cache.
    #[doc(alias = "causal_lower_right")]
    pub const fn causal_to_last_key(mut self) -> Self {
        self.causal = Causal::ToLastKey;
        self
    }

    /// What the dot products are multiplied by.
    pub const fn scale(mut self, scale: f64) -> Self {
        self.scale = Some(scale);
        self
    }

    pub(super) fn settings(&self, width: usize) -> AttentionSettings {
        AttentionSettings {
            scale: self.scale.unwrap_or(1.0 / libm::sqrt(width as f64)),
            causal: self.causal,
            true_hides: self.true_hides,
        }
    }
}
