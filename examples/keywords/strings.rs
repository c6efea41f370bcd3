//! Learns to transcribe strings of words with CTC, never being told where a word starts or ends.

use std::collections::BTreeMap;

use demitasse::CtcOptions;
use demitasse::nn::optim::{Adam, CosineLr, clip_grad_norm};
use demitasse::nn::{Conv1d, Gru, Linear};
use demitasse::prelude::*;

use crate::corpus::{Clip, Corpus};
use crate::features::{Frame, all_frames};
use crate::model::BINS;
use crate::training::show_progress;

const MOST_WORDS: usize = 7;
const WIDTH: usize = 64;
/// The recurrent layer sees every second frame.
const STRIDE: usize = 2;
const BATCH: usize = 8;
const EPOCHS: usize = 10;
/// A small corpus gets more epochs.
const LEAST_CLIPS_SEEN: usize = 20_000;
const LEARNING_RATE: f64 = 0.01;
/// The test strings are the same whatever `--seed` says.
const TEST_SEED: u64 = 0;
const SHOWN: usize = 5;

/// Recordings of one speaker, joined with no gap.
struct Utterance {
    words: Vec<i32>,
    frames: Vec<Frame>,
}

/// Uses each clip once, in strings of random lengths.
fn join(clips: &[&Clip], rng: &mut Rng) -> crate::Result<Vec<Utterance>> {
    let mut by_speaker = BTreeMap::<_, Vec<&Clip>>::new();
    for &clip in clips {
        by_speaker.entry(clip.speaker()).or_default().push(clip);
    }
    let mut utterances = Vec::new();
    for mut left in by_speaker.into_values() {
        rng.shuffle(&mut left);
        while !left.is_empty() {
            let string = left.split_off(left.len().saturating_sub(1 + rng.below(MOST_WORDS)));
            let samples = string.iter().flat_map(|clip| &clip.samples).copied();
            utterances.push(Utterance {
                words: string.iter().map(|clip| clip.word as i32).collect(),
                frames: all_frames(samples.collect())?,
            });
        }
    }
    rng.shuffle(&mut utterances);
    Ok(utterances)
}

/// Pads rows to the longest. Gives their values, that longest length, and the length of each.
fn padded<T: Copy + Default>(rows: &[&[T]]) -> (Vec<T>, usize, Vec<i32>) {
    let longest = rows.iter().map(|row| row.len()).max().unwrap_or(0);
    let mut values = vec![T::default(); rows.len() * longest];
    for (place, row) in values.chunks_mut(longest).zip(rows) {
        place[..row.len()].copy_from_slice(row);
    }
    let lengths = rows.iter().map(|row| row.len() as i32).collect();
    (values, longest, lengths)
}

#[derive(Module)]
struct Transcriber<'c> {
    conv: Conv1d<'c>,
    gru: Gru<'c>,
    head: Linear<'c>,
    /// The class after the words'.
    blank: usize,
}

impl Transcriber<'static> {
    fn new(words: usize, rng: &mut Rng) -> Result<Self> {
        let ctx = demitasse::context();
        Ok(Self {
            conv: Conv1d::new(ctx, BINS, WIDTH, 5, rng)?
                .stride(STRIDE)
                .padding(2),
            gru: Gru::bidirectional(ctx, WIDTH, WIDTH, rng)?,
            head: Linear::new(ctx, 2 * WIDTH, words + 1, rng)?,
            blank: words,
        })
    }

    /// Gives log-probabilities `[time, batch, classes]`, and how many frames each utterance has there.
    fn forward(&self, batch: &[Utterance]) -> Result<(Tensor<'static>, Tensor<'static>)> {
        let ctx = demitasse::context();
        let (frames, time, lengths) =
            padded(&Vec::from_iter(batch.iter().map(|it| &it.frames[..])));
        let x = ctx.from_slice(frames.as_flattened(), [batch.len(), time, BINS])?;
        let lengths = ctx.from_slice(&lengths, [batch.len()])?;
        let lengths = lengths.add(STRIDE as i32 - 1)?.div(STRIDE as i32)?;

        let x = self.conv.forward(&x.t()?)?.relu()?.permute([2, 0, 1])?;
        let (x, _) = self.gru.forward_with_lengths(&x, &lengths, None)?;
        Ok((self.head.forward(&x)?.log_softmax(-1)?, lengths))
    }

    fn loss(&self, batch: &[Utterance]) -> Result<Tensor<'static>> {
        let (ctx, (log_probs, frames)) = (demitasse::context(), self.forward(batch)?);
        let (words, longest, counts) =
            padded(&Vec::from_iter(batch.iter().map(|it| &it.words[..])));
        let words = ctx.from_slice(&words, [batch.len(), longest])?;
        let counts = ctx.from_slice(&counts, [batch.len()])?;
        // Clips of a few milliseconds can leave a string with fewer frames than words.
        let options = CtcOptions::new().blank(self.blank).zero_infinity(true);
        log_probs.ctc_loss(&words, &frames, &counts, options)
    }

    /// Takes each frame's likeliest class, merges the repeats, and drops the blanks.
    fn transcribe(&self, utterance: &Utterance) -> Result<Vec<i32>> {
        let forward = || self.forward(std::slice::from_ref(utterance));
        let (log_probs, _) = demitasse::context().no_grad(forward)?;
        let mut classes = log_probs.argmax(-1, false)?.to_vec::<i32>()?;
        classes.dedup();
        classes.retain(|&class| class as usize != self.blank);
        Ok(classes)
    }
}

fn train(clips: &[&Clip], words: usize, seed: u64) -> crate::Result<Transcriber<'static>> {
    let rng = &mut Rng::new(seed);
    let model = Transcriber::new(words, rng)?;
    let mut optimizer = Adam::new(&model, LEARNING_RATE)?.error_if_nonfinite(true);
    let epochs = EPOCHS.max(LEAST_CLIPS_SEEN / clips.len());
    let schedule = CosineLr::new(LEARNING_RATE, epochs);
    for epoch in 0..epochs {
        optimizer.set_lr(schedule.lr(epoch));
        let (utterances, mut total_loss) = (join(clips, rng)?, 0.0);
        for batch in utterances.chunks(BATCH) {
            model.zero_grad();
            let loss = model.loss(batch)?;
            loss.backward()?;
            clip_grad_norm(&model, 1.0)?;
            optimizer.step(&model)?;
            total_loss += loss.item::<f32>()? * batch.len() as f32;
        }
        show_progress(epoch + 1, epochs, total_loss / utterances.len() as f32);
    }
    Ok(model)
}

/// The fewest substitutions, insertions and deletions that turn one string into the other.
fn edit_distance(said: &[i32], heard: &[i32]) -> usize {
    let mut row = Vec::from_iter(0..=heard.len());
    for word in said {
        let mut next = vec![row[0] + 1];
        for (place, other) in heard.iter().enumerate() {
            let substituted = row[place] + usize::from(word != other);
            next.push(substituted.min(row[place + 1] + 1).min(next[place] + 1));
        }
        row = next;
    }
    row[heard.len()]
}

/// Trains on strings of the training clips, and prints the errors on strings of the test clips.
pub fn train_and_test(corpus: &Corpus, seed: u64) -> crate::Result {
    let [train_clips, test_clips] = corpus.split()?;
    let utterances = join(&test_clips, &mut Rng::new(TEST_SEED))?;
    say!(
        "{} clips to train on, {} held out in {} strings",
        train_clips.len(),
        test_clips.len(),
        utterances.len()
    );
    let model = train(&train_clips, corpus.words.len(), seed)?;

    let spell = |words: &[i32]| {
        Vec::from_iter(
            words
                .iter()
                .map(|&word| corpus.words[word as usize].as_str()),
        )
        .join(" ")
    };
    let mut errors = 0;
    for (place, utterance) in utterances.iter().enumerate() {
        let heard = model.transcribe(utterance)?;
        errors += edit_distance(&utterance.words, &heard);
        if place < SHOWN {
            say!(
                "said {:<13}  heard {}",
                spell(&utterance.words),
                spell(&heard)
            );
        }
    }
    say!(
        "digit error rate: {:.3}",
        errors as f64 / test_clips.len() as f64
    );
    Ok(())
}
