//! Trains a small transformer to continue a rhyme, saves it, loads it and samples from it.
//!
//! `cargo run --release --example transformer`

use demitasse::formats::{self, safetensors};
use demitasse::nn::optim::{AdamW, CosineLr, clip_grad_norm};
use demitasse::nn::{Blank, Dropout, Embedding, Init, LayerNorm, Linear, Mask, MultiheadAttention};
use demitasse::prelude::*;

const TEXT: &[u8] = b"a small cup holds a strong brew, a small chip learns a thing or two. ";
const ASCII: usize = 128;
const WINDOW: usize = 16;
const WIDTH: usize = 32;
const BATCH: usize = 8;
const STEPS: usize = 300;

#[derive(Module)]
struct Block<'c> {
    norms: [LayerNorm<'c>; 2],
    attention: MultiheadAttention<'c>,
    up: Linear<'c>,
    down: Linear<'c>,
    dropout: Dropout,
}

impl<'c> Block<'c> {
    fn new(ctx: &'c Context<'c>, init: &mut impl Init) -> Result<Self> {
        Ok(Self {
            norms: [LayerNorm::new(ctx, [WIDTH])?, LayerNorm::new(ctx, [WIDTH])?],
            attention: MultiheadAttention::new(ctx, WIDTH, 4, init)?.batch_first(true),
            up: Linear::new(ctx, WIDTH, 4 * WIDTH, init)?,
            down: Linear::new(ctx, 4 * WIDTH, WIDTH, init)?,
            dropout: Dropout::new(0.1, init)?,
        })
    }

    fn forward(&self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        let h = self.norms[0].forward(x)?;
        let x = (x + self.attention.forward(&h, &h, &h, Mask::CAUSAL))?;
        let h = self.up.forward(&self.norms[1].forward(&x)?)?.gelu()?;
        x + self.dropout.forward(&self.down.forward(&h)?)
    }
}

#[derive(Module)]
struct Transformer<'c> {
    letters: Embedding<'c>,
    positions: Embedding<'c>,
    blocks: [Block<'c>; 2],
    norm: LayerNorm<'c>,
    head: Linear<'c>,
}

impl<'c> Transformer<'c> {
    fn new(ctx: &'c Context<'c>, init: &mut impl Init) -> Result<Self> {
        Ok(Self {
            letters: Embedding::new(ctx, ASCII, WIDTH, init)?,
            positions: Embedding::new(ctx, WINDOW, WIDTH, init)?,
            blocks: [Block::new(ctx, init)?, Block::new(ctx, init)?],
            norm: LayerNorm::new(ctx, [WIDTH])?,
            head: Linear::new(ctx, WIDTH, ASCII, init)?,
        })
    }

    /// For letters of `[batch, time]`, the logits of each one's successor: `[batch, time, ASCII]`.
    fn forward(&self, letters: &Tensor<'c>) -> Result<Tensor<'c>> {
        let positions = self.positions.weight.slice(0, ..letters.dim(1)?)?;
        let mut x = (self.letters.forward(letters) + positions)?;
        for block in &self.blocks {
            x = block.forward(&x)?;
        }
        self.head.forward(&self.norm.forward(&x)?)
    }
}

/// Gives the last step's loss.
fn train<'c>(ctx: &'c Context<'c>, model: &Transformer<'c>, rng: &mut Rng) -> Result<f32> {
    let schedule = CosineLr::new(1e-2, STEPS - 20).warm_up(20, 0.1);
    let mut optimizer = AdamW::new(model, schedule.lr(0))?;
    let mut last_loss = f32::NAN;
    for step in 0..STEPS {
        let stretch = |_| {
            TEXT.iter()
                .cycle()
                .skip(rng.below(TEXT.len()))
                .take(WINDOW + 1)
        };
        let batch = (0..BATCH).flat_map(stretch).copied().collect();
        let batch = ctx.from_vec(batch, [BATCH, WINDOW + 1])?;
        let (letters, successors) = (batch.slice(1, ..WINDOW)?, batch.slice(1, 1..)?);

        // The loss wants the classes on axis 1.
        let loss = model.forward(&letters)?.t()?.cross_entropy(&successors)?;
        model.zero_grad();
        loss.backward()?;
        clip_grad_norm(model, 1.0)?;
        optimizer.set_lr(schedule.lr(step));
        optimizer.step(model)?;

        last_loss = loss.item()?;
        if step % 50 == 0 || step == STEPS - 1 {
            println!("step {step:3}: loss {last_loss:.3}");
        }
    }
    Ok(last_loss)
}

fn sample<'c>(ctx: &'c Context<'c>, model: &Transformer<'c>, rng: &mut Rng) -> Result<Vec<u8>> {
    let mut text = b"a small cu".to_vec();
    while text.len() < TEXT.len() {
        let recent = &text[text.len().saturating_sub(WINDOW)..];
        let logits = model.forward(&ctx.from_slice(recent, [1, recent.len()])?)?;
        let chances = logits.select(1, recent.len() - 1)?.div(0.5)?.softmax(-1)?;
        text.push(chances.multinomial(rng)?.item::<i32>()? as u8);
    }
    Ok(text)
}

fn main() -> formats::Result {
    let (ctx, mut rng) = (demitasse::context(), Rng::new(0));
    let model = Transformer::new(ctx, &mut rng)?;
    let loss = train(ctx, &model, &mut rng)?;
    assert!(
        loss < 0.5,
        "guessing gives ln 128 = 4.85, and this should be far lower"
    );

    // `safetensors::save` and `safetensors::load` do the same with a file.
    let mut checkpoint = Vec::new();
    safetensors::write(&mut checkpoint, &model)?;
    let loaded = Transformer::new(ctx, &mut Blank::new())?;
    safetensors::Safetensors::new(&checkpoint)?.load(&loaded)?;

    loaded.eval();
    let text = ctx.no_grad(|| sample(ctx, &loaded, &mut rng))?;
    println!("{}", String::from_utf8_lossy(&text));
    Ok(())
}
