//! Adapts a stored model to a new speaker, with no `std` and no heap. The firmware runs this file.

use demitasse::formats::kaldi::Archive;
use demitasse::formats::safetensors::Safetensors;
use demitasse::formats::{Array, Result};
use demitasse::nn::Blank;
use demitasse::nn::optim::{Adam, CosineLr};
use demitasse::prelude::{Context, Module, Optimizer, Schedule, Tensor};
use demitasse::{Rng, error};

use crate::model::{BINS, FRAMES, Tdnn};

/// A clip in a binary Kaldi archive: a key such as `007-0123`, for word 7, then 16 bytes of header
/// and the frames. All are the same size, so any can be found without an index.
pub const RECORD_BYTES: usize = 8 + 16 + FRAMES * BINS * size_of::<f32>();

const MAX_ENROLLED: usize = 256;
const GAP_ELEMENTS: usize = 160;
const EPOCHS: usize = 10;
const LEARNING_RATE: f64 = 0.01;
/// The model is so sure of most clips that they would teach it nothing. Scaled down, its scores give
/// a gradient until a clip is right by a wide margin, which carries over to other takes.
const SOFTENING: f32 = 0.3;

/// An archive of clips, which is too large for RAM.
pub trait Clips {
    fn count(&self) -> usize;

    /// Shows `f` the bytes of one clip.
    fn read(&mut self, index: usize, f: &mut dyn FnMut(&[u8]) -> Result<i32>) -> Result<i32>;
}

/// The model in `file`, whose weights stay where they are.
pub fn attach<'c>(ctx: &'c Context<'c>, file: &Safetensors<'c>) -> Result<Tdnn<'c>> {
    let words = file.get("head.bias")?.dims().iter().product();
    let mut model = Tdnn::new(ctx, words, &mut Blank::new())?;
    file.attach(&mut model)?;
    Ok(model)
}

/// Trains copies of the biases and of the last layer, one clip at a time.
pub fn adapt<'c>(ctx: &'c Context<'c>, model: &mut Tdnn<'c>, clips: &mut dyn Clips) -> Result {
    model.visit_mut(|name, tensor| {
        if name.ends_with("bias") || name.starts_with("head") {
            *tensor = tensor.copy()?.require_grad()?;
        }
        Ok(())
    })?;
    let mut order: [u8; MAX_ENROLLED] = core::array::from_fn(|index| index as u8);
    let Some(order) = order.get_mut(..clips.count()) else {
        return Err(error!(Argument, "more than {} clips to adapt on", MAX_ENROLLED).into());
    };
    let mut optimizer = Adam::new(model, LEARNING_RATE)?;
    let schedule = CosineLr::new(LEARNING_RATE, EPOCHS * order.len());
    let (mut rng, word) = (Rng::new(0), ctx.from_slice(&[0], [1])?);

    // Small blocks among the activations would split the arena's free space. So those that outlive
    // a step are allocated now and kept, and a gap below them is left for the rest.
    let gap = ctx.zeros([GAP_ELEMENTS])?;
    gap.prepare_write()?;
    let trained = model.only(|_, tensor| tensor.requires_grad());
    trained.visit(|_, tensor| tensor.grad()?.prepare_write())?;
    optimizer
        .state(model)?
        .visit(|_, tensor| tensor.prepare_write())?;
    drop(gap);

    for epoch in 0..EPOCHS {
        rng.shuffle(order);
        for (step, &index) in (epoch * order.len()..).zip(&*order) {
            let (x, said) = clip(ctx, clips, index.into())?;
            word.fill(said)?;
            let loss = model.forward(x)?.mul(SOFTENING)?.cross_entropy(&word)?;
            loss.backward()?;
            optimizer.set_lr(schedule.lr(step));
            optimizer.step(model)?;
            trained.visit(|_, tensor| tensor.grad()?.fill(0))?;
        }
    }
    Ok(())
}

/// The share of the clips whose word the model names.
pub fn accuracy<'c>(ctx: &'c Context<'c>, model: &Tdnn<'c>, clips: &mut dyn Clips) -> Result<f32> {
    let mut right = 0;
    for index in 0..clips.count() {
        let (x, word) = clip(ctx, clips, index)?;
        let scores = ctx.no_grad(|| model.forward(x))?;
        right += usize::from(scores.argmax(1, false)?.item::<i32>()? == word);
    }
    Ok(right as f32 / clips.count() as f32)
}

/// A clip as the model takes it, and its word.
fn clip<'c>(
    ctx: &'c Context<'c>,
    clips: &mut dyn Clips,
    index: usize,
) -> Result<(Tensor<'c>, i32)> {
    let x = ctx.zeros([1, BINS, FRAMES])?;
    x.prepare_write()?;
    let word = clips.read(index, &mut |record| {
        let frames = Archive::new(record).next().transpose()?;
        let (Some(frames), Some(word)) = (&frames, frames.as_ref().and_then(word)) else {
            return Err(error!(Format, "clip {} has no key such as 007-0123", index).into());
        };
        frames.copy_into(&x.squeeze(0)?.t()?)?;
        Ok(word)
    })?;
    Ok((x, word))
}

fn word(frames: &Array<'_>) -> Option<i32> {
    frames.name().as_str()?.get(..3)?.parse().ok()
}
