//! Learns spoken words from a folder of recordings, and adapts to a new speaker.
//!
//! ```sh
//! cargo run --release --example keywords -- train DIR
//! cargo run --release --example keywords -- predict FILE
//! cargo run --release --example keywords -- strings DIR
//! ```

#[macro_use]
mod output;

mod adaptation;
mod audio;
mod board;
mod corpus;
mod features;
mod model;
mod stored;
mod strings;
mod training;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use demitasse::formats::{Named, NewFile, safetensors};

use corpus::Corpus;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "\
usage: keywords COMMAND [--model FILE] [--seed N]

  train DIR                 trains on the WAV files in DIR, tests, and saves the model
  predict FILE...           names the word in each WAV file
  strings DIR               trains with CTC on strings of joined recordings, and tests on others
  logits DIR FILE           saves the test clips' features and logits, to compare with PyTorch
  prepare DIR SPEAKER OUT   trains without SPEAKER, and writes what the firmware needs into OUT
  adapt OUT                 adapts to that speaker here, as the firmware does

The model is keywords.safetensors unless --model names another file.

DIR holds files named WORD_SPEAKER_TAKE.wav, or one subfolder a word. For 3,000 spoken digits, get
the Free Spoken Digit Dataset, by Zohar Jackson and others (CC BY-SA 4.0):

  git clone --depth 1 https://github.com/Jakobovski/free-spoken-digit-dataset
  cargo run --release --example keywords -- train free-spoken-digit-dataset/recordings";

fn train(folder: &Path, model_path: &Path, seed: u64) -> Result {
    let corpus = Corpus::read(folder)?;
    let (words, [train, test]) = (&corpus.words, corpus.split()?);
    say!(
        "{} words, {} clips to train on, {} held out",
        words.len(),
        train.len(),
        test.len()
    );
    // Finds a bad path before the training, and not after it.
    NewFile::create(model_path)?;
    let model = training::train(&train, words.len(), seed)?;
    stored::save(model_path, &model, words)?;
    say!("saved {}", model_path.display());
    say!(
        "test accuracy: {:.3}",
        training::test(&model, &test, words)?
    );
    Ok(())
}

fn predict(recordings: &[PathBuf], model_path: &Path) -> Result {
    let (model, words) = stored::load(model_path)?;
    for path in recordings {
        let x = training::stack([features::features(audio::read(path)?)?].iter())?;
        let chances = model.forward(x)?.softmax(1)?;
        let word = chances.argmax(1, false)?.item::<i32>()? as usize;
        let percent = 100.0 * chances.get::<f32>([0, word])?;
        say!("{}: {} ({percent:.0}%)", path.display(), words[word]);
    }
    Ok(())
}

fn save_logits(folder: &Path, path: &Path, model_path: &Path) -> Result {
    let ((model, _), corpus) = (stored::load(model_path)?, Corpus::read(folder)?);
    let [_, test] = corpus.split()?;
    let features = training::stack(test.iter().map(|clip| &clip.features))?;
    let logits = model.forward(features.clone())?;
    let tensors = Named([("features", features), ("logits", logits)]);
    Ok(safetensors::save(path, &tensors)?)
}

/// Gives false if the arguments are no command.
fn run() -> Result<bool> {
    let (mut model, mut seed) = (PathBuf::from("keywords.safetensors"), 0);
    let (mut arguments, mut words) = (std::env::args_os().skip(1), Vec::new());
    while let Some(argument) = arguments.next() {
        match argument.to_str() {
            Some("--model") => model = arguments.next().ok_or("--model needs a file")?.into(),
            Some("--seed") => {
                let number = arguments.next().and_then(|n| n.to_str()?.parse().ok());
                seed = number.ok_or("--seed needs a whole number")?;
            }
            Some("-h" | "--help") => {
                say!("{USAGE}");
                return Ok(true);
            }
            Some(option) if option.starts_with('-') => return Ok(false),
            _ => words.push(PathBuf::from(argument)),
        }
    }
    let Some((command, operands)) = words.split_first() else {
        return Ok(false);
    };
    match (command.to_str(), operands) {
        (Some("train"), [folder]) => train(folder, &model, seed)?,
        (Some("predict"), [_, ..]) => predict(operands, &model)?,
        (Some("strings"), [folder]) => strings::train_and_test(&Corpus::read(folder)?, seed)?,
        (Some("logits"), [folder, path]) => save_logits(folder, path, &model)?,
        (Some("prepare"), [folder, speaker, out]) => {
            let speaker = speaker.to_string_lossy();
            board::prepare(&Corpus::read(folder)?, &speaker, out, seed)?;
        }
        (Some("adapt"), [folder]) => board::adapt(folder)?,
        _ => return Ok(false),
    }
    Ok(true)
}

fn main() -> ExitCode {
    match run() {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => {
            eprintln!("{USAGE}");
            ExitCode::from(2)
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
