//! Log-mel frames as Kaldi computes them, fitted into a window of fixed length.

use std::array::from_fn;

use demitasse_audio::{FrontEnd, Options};

use crate::Result;
use crate::audio::RATE;
use crate::model::{BINS, FRAMES};

const OPTIONS: Options = {
    let mut options = Options::kaldi_fbank(RATE);
    // 32 ms and 20 ms.
    (options.frame_length, options.frame_shift) = (256, 160);
    options.num_bins = BINS;
    // Kaldi works on 16-bit samples.
    options.scale = 32768.0;
    // The word is found by its energy, before the logarithm.
    options.use_log_fbank = false;
    options
};

/// About the deviation of a log energy.
const SPREAD: f32 = 3.0;

pub type Frame = [f32; BINS];
pub type Features = [Frame; FRAMES];

/// The word's frames, less each bin's mean, centred between zeros. Taking away the mean takes away
/// the loudness, and much of what the microphone and the room did.
pub fn features(samples: Vec<f32>) -> Result<Features> {
    let word = normalised_logs(find_word(&energies(samples)?));
    let mut features = [[0.0; BINS]; FRAMES];
    features[(FRAMES - word.len()) / 2..][..word.len()].copy_from_slice(&word);
    Ok(features)
}

/// As [`features`], for all of a recording of any length.
pub fn all_frames(samples: Vec<f32>) -> Result<Vec<Frame>> {
    Ok(normalised_logs(&energies(samples)?))
}

fn energies(mut samples: Vec<f32>) -> Result<Vec<Frame>> {
    samples.resize(samples.len().max(OPTIONS.frame_length), 0.0);
    let mut memory = [0.0; OPTIONS.memory_len()];
    let mut front_end = FrontEnd::new(&OPTIONS, &mut memory)?;
    let (mut rest, mut frames) = (&samples[..], Vec::new());
    while let Some(frame) = front_end.next_frame(&mut rest)? {
        frames.push(frame.try_into()?);
    }
    Ok(frames)
}

fn normalised_logs(energies: &[Frame]) -> Vec<Frame> {
    let log = |frame: &Frame| frame.map(|energy| energy.max(OPTIONS.log_floor).ln());
    let logs = Vec::from_iter(energies.iter().map(log));
    let mean: Frame = from_fn(|bin| logs.iter().map(|frame| frame[bin]).sum::<f32>());
    let mean = mean.map(|sum| sum / logs.len() as f32);
    let normalise = |frame: &Frame| from_fn(|bin| (frame[bin] - mean[bin]) / SPREAD);
    logs.iter().map(normalise).collect()
}

/// The loudest stretch that fits the window, without its quiet ends. A clip that fits as it is has
/// been trimmed already, so it loses only dead silence.
fn find_word(frames: &[Frame]) -> &[Frame] {
    let energy = |frame: &Frame| frame.iter().sum::<f32>();
    let total = |stretch: &&[Frame]| stretch.iter().map(energy).sum::<f32>();
    let stretches = frames.windows(FRAMES.min(frames.len()));
    let loudest = stretches.max_by(|a, b| total(a).total_cmp(&total(b)));
    let stretch = loudest.unwrap_or(frames);

    let decibels_down = if frames.len() > FRAMES { 40.0 } else { 70.0 };
    let floor = stretch.iter().map(energy).fold(0.0, f32::max) / 10f32.powf(decibels_down / 10.0);
    let is_loud = |frame: &Frame| energy(frame) >= floor;
    match (
        stretch.iter().position(is_loud),
        stretch.iter().rposition(is_loud),
    ) {
        (Some(first), Some(last)) => &stretch[first..=last],
        _ => stretch,
    }
}
