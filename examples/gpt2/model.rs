//! GPT-2, with the names and layouts that `transformers` saves.

use demitasse::AttentionOptions;
use demitasse::nn::{Blank, Embedding, LayerNorm};
use demitasse::prelude::*;

use crate::config::Config;

/// GPT-2's dense layer, whose weight is the transpose of `Linear`'s.
#[derive(Module)]
struct Dense<'c> {
    weight: Tensor<'c>,
    bias: Tensor<'c>,
}

impl<'c> Dense<'c> {
    fn new(ctx: &'c Context<'c>, inputs: usize, outputs: usize, dtype: DType) -> Result<Self> {
        Ok(Self {
            weight: ctx.with_defaults(dtype, || ctx.zeros([inputs, outputs]))?,
            bias: ctx.zeros([outputs])?,
        })
    }

    fn forward(&self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        x.linear(&self.weight.t()?, Some(&self.bias))
    }
}

#[derive(Module)]
struct Block<'c> {
    #[module(rename = "ln_1")]
    attention_norm: LayerNorm<'c>,
    /// It gives the queries, keys and values at once.
    #[module(rename = "attn.c_attn")]
    attention_in: Dense<'c>,
    #[module(rename = "attn.c_proj")]
    attention_out: Dense<'c>,
    #[module(rename = "ln_2")]
    mlp_norm: LayerNorm<'c>,
    #[module(rename = "mlp.c_fc")]
    mlp_in: Dense<'c>,
    #[module(rename = "mlp.c_proj")]
    mlp_out: Dense<'c>,
}

impl<'c> Block<'c> {
    fn new(ctx: &'c Context<'c>, config: &Config, dtype: DType) -> Result<Self> {
        let width = config.width;
        Ok(Self {
            attention_norm: LayerNorm::new(ctx, [width])?.eps(config.eps),
            attention_in: Dense::new(ctx, width, width.saturating_mul(3), dtype)?,
            attention_out: Dense::new(ctx, width, width, dtype)?,
            mlp_norm: LayerNorm::new(ctx, [width])?.eps(config.eps),
            mlp_in: Dense::new(ctx, width, config.mlp_width, dtype)?,
            mlp_out: Dense::new(ctx, config.mlp_width, width, dtype)?,
        })
    }

    /// `x` is `[tokens, width]`, for the tokens from `start` on. Their keys and values are added to
    /// `cache`, which is `[2, heads, capacity, head width]`.
    fn forward(&self, x: &Tensor<'c>, cache: &Tensor<'c>, start: usize) -> Result<Tensor<'c>> {
        let (tokens, heads, head_width) = (x.dim(0)?, cache.dim(1)?, cache.dim(3)?);
        let projected = self
            .attention_in
            .forward(&self.attention_norm.forward(x)?)?;
        let projected = projected
            .view([tokens, 3, heads, head_width])?
            .permute([1, 2, 0, 3])?;
        cache
            .slice(2, start..start + tokens)?
            .assign(&projected.slice(0, 1..)?)?;

        let seen = cache.slice(2, ..start + tokens)?;
        let mixed = projected.select(0, 0)?.scaled_dot_product_attention(
            &seen.select(0, 0)?,
            &seen.select(0, 1)?,
            AttentionOptions::new().causal_to_last_key(),
        )?;
        let x = (x + self
            .attention_out
            .forward(&mixed.transpose(0, 1)?.reshape(x.dims())?))?;
        let hidden = self
            .mlp_in
            .forward(&self.mlp_norm.forward(&x)?)?
            .gelu_tanh()?;
        x + self.mlp_out.forward(&hidden)
    }
}

#[derive(Module)]
pub struct Gpt2<'c> {
    #[module(rename = "wte")]
    tokens: Embedding<'c>,
    #[module(rename = "wpe")]
    positions: Embedding<'c>,
    #[module(rename = "h")]
    blocks: Vec<Block<'c>>,
    #[module(rename = "ln_f")]
    norm: LayerNorm<'c>,
    /// Tied to the embedding of the tokens, so most files lack it.
    #[module(rename = "lm_head.weight")]
    head: Tensor<'c>,
    heads: usize,
}

/// The keys and values of the tokens so far, so that each token passes through the model once.
pub struct Cache<'c> {
    /// `[blocks, 2, heads, capacity, head width]`
    keys_and_values: Tensor<'c>,
    len: usize,
}

impl<'c> Gpt2<'c> {
    /// Its weights take no memory until they are loaded. The large ones have `dtype`, and it computes in f32.
    pub fn blank(ctx: &'c Context<'c>, config: &Config, dtype: DType) -> Result<Self> {
        let embedding = |len| Embedding::new(ctx, len, config.width, &mut Blank::new());
        let tokens = ctx.with_defaults(dtype, || embedding(config.vocabulary))?;
        Ok(Self {
            head: tokens.weight.clone(),
            tokens,
            positions: embedding(config.positions)?,
            blocks: (0..config.blocks)
                .map(|_| Block::new(ctx, config, dtype))
                .collect::<Result<_>>()?,
            norm: LayerNorm::new(ctx, [config.width])?.eps(config.eps),
            heads: config.heads,
        })
    }

    pub fn new_cache(&self, capacity: usize) -> Result<Cache<'c>> {
        let head_width = self.head.dim(1)? / self.heads;
        let dims = [self.blocks.len(), 2, self.heads, capacity, head_width];
        Ok(Cache {
            keys_and_values: self.head.context().zeros(dims)?,
            len: 0,
        })
    }

    /// Takes the tokens that follow those in the cache, and gives the logits of the one after them.
    pub fn forward(&self, tokens: &[i32], cache: &mut Cache<'c>) -> Result<Tensor<'c>> {
        let (start, len) = (cache.len, tokens.len());
        let tokens = self.head.context().from_slice(tokens, [len])?;
        let positions = self.positions.weight.slice(0, start..start + len)?;
        let mut x = (self.tokens.forward(&tokens)?.cast(DType::F32) + positions)?;
        for (number, block) in self.blocks.iter().enumerate() {
            x = block.forward(&x, &cache.keys_and_values.select(0, number)?, start)?;
        }
        cache.len += len;
        self.norm
            .forward(&x.select(0, len - 1)?)?
            .linear(&self.head, None)
    }
}
