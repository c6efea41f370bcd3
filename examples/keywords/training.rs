//! Training from scratch on the host, and what is shown of it.

use std::io::{IsTerminal, stdout};

use demitasse::Rng;
use demitasse::nn::optim::{Adam, CosineLr};
use demitasse::prelude::*;

use crate::corpus::Clip;
use crate::features::Features;
use crate::model::{BINS, FRAMES, Tdnn};

const BATCH: usize = 32;
const EPOCHS: usize = 20;
/// A small corpus gets more epochs.
const LEAST_STEPS: usize = 300;
const LEARNING_RATE: f64 = 0.01;
const BAR: usize = 30;

pub fn train(clips: &[&Clip], words: usize, seed: u64) -> Result<Tdnn<'static>> {
    let (ctx, mut rng, mut clips) = (demitasse::context(), Rng::new(seed), clips.to_vec());
    let batches = clips.len().div_ceil(BATCH);
    let epochs = EPOCHS.max(LEAST_STEPS / batches);

    let model = Tdnn::new(ctx, words, &mut rng)?;
    let mut optimizer = Adam::new(&model, LEARNING_RATE)?;
    let schedule = CosineLr::new(LEARNING_RATE, epochs * batches);
    for epoch in 0..epochs {
        rng.shuffle(&mut clips);
        let mut total_loss = 0.0;
        for (step, batch) in (epoch * batches..).zip(clips.chunks(BATCH)) {
            let x = stack(batch.iter().map(|clip| &clip.features))?;
            let words = Vec::from_iter(batch.iter().map(|clip| clip.word as i32));
            let words = ctx.from_slice(&words, [batch.len()])?;

            model.zero_grad();
            let loss = model.forward(x)?.cross_entropy(&words)?;
            loss.backward()?;
            optimizer.set_lr(schedule.lr(step));
            optimizer.step(&model)?;

            total_loss += loss.item::<f32>()? * batch.len() as f32;
        }
        show_progress(epoch + 1, epochs, total_loss / clips.len() as f32);
    }
    Ok(model)
}

/// Clips as the model takes them: `[clips, BINS, FRAMES]`.
pub fn stack<'a>(clips: impl ExactSizeIterator<Item = &'a Features>) -> Result<Tensor<'static>> {
    let dims = [clips.len(), FRAMES, BINS];
    let values = Vec::from_iter(clips.copied());
    let values = values.as_flattened().as_flattened();
    demitasse::context().lend(values, dims, |x| x.t()?.copy())
}

/// Prints a confusion matrix, and gives the accuracy.
pub fn test(model: &Tdnn<'static>, clips: &[&Clip], words: &[String]) -> Result<f32> {
    let mut counts = vec![vec![0; words.len()]; words.len()];
    for batch in clips.chunks(BATCH) {
        let x = stack(batch.iter().map(|clip| &clip.features))?;
        let scores = demitasse::context().no_grad(|| model.forward(x))?;
        for (clip, heard) in batch.iter().zip(scores.argmax(1, false)?.to_vec::<i32>()?) {
            counts[clip.word][heard as usize] += 1;
        }
    }
    let width = words
        .iter()
        .map(|word| word.chars().count())
        .fold(4, usize::max);
    let print_row = |first: &str, cells: &[String]| {
        let cells = cells.iter().map(|cell| format!(" {cell:>width$}"));
        say!("{first:>width$}{}", String::from_iter(cells));
    };
    say!("\nconfusion matrix: a row for each word said, a column for each word heard");
    print_row("", words);
    for (word, row) in words.iter().zip(&counts) {
        print_row(word, &Vec::from_iter(row.iter().map(usize::to_string)));
    }
    let right: usize = (0..words.len()).map(|word| counts[word][word]).sum();
    Ok(right as f32 / clips.len() as f32)
}

/// One line that a terminal redraws, or a line an epoch in a log.
pub fn show_progress(epoch: usize, epochs: usize, loss: f32) {
    let bar = "#".repeat(BAR * epoch / epochs);
    let end = if epoch < epochs && stdout().is_terminal() {
        '\r'
    } else {
        '\n'
    };
    crate::output::show(format_args!(
        "epoch {epoch:>3}/{epochs} [{bar:.<BAR$}] loss {loss:.4}{end}"
    ));
}
