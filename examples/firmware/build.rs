//! Does on the host what firmware should not: it converts the data, plans the memory of a
//! training step, and trains the weights that the inference image carries.

#[allow(dead_code, reason = "only the images infer")]
#[path = "src/model.rs"]
mod model;
#[path = "src/training.rs"]
mod training;

use std::error::Error;
use std::fmt::Write;
use std::mem::MaybeUninit;
use std::path::PathBuf;
use std::{env, fs};

use demitasse::alloc::{DryRun, Planner};
use demitasse::nn::optim::Sgd;
use demitasse::{Arena, Context, Portable, Rng, Tensor};
use model::{BATCH, CLASSES, HIDDEN, Mlp, PIXELS, Weights};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// How many digits the inference image classifies. Its weights never saw them.
const SAMPLES: usize = 2 * BATCH;

fn main() -> Result {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let memory = match env::var_os("CARGO_FEATURE_LAYERS") {
        Some(_) => "whole-board".into(),
        None => env::var("TARGET")?,
    };
    fs::copy(format!("memory/{memory}.x"), out.join("memory.x"))?;
    // No interrupt has a name of its own.
    fs::write(out.join("device.x"), "")?;
    println!("cargo::rerun-if-changed=memory");
    println!("cargo::rustc-link-search={}", out.display());
    println!("cargo::rustc-link-arg=-Tlink.x");
    if env::var_os("CARGO_FEATURE_DEFMT").is_some() {
        println!("cargo::rustc-link-arg=-Tdefmt.x");
    }

    let (mut levels, mut labels) = (Vec::new(), Vec::new());
    // The format and the credit are in the README beside the file.
    for line in include_str!("../digits/digits.txt").lines() {
        let mut numbers = line.chars().filter_map(|digit| digit.to_digit(17));
        labels.extend(numbers.next().map(|label| label as i32));
        levels.extend(numbers.map(|level| level as u8));
    }
    let pixels = Vec::from_iter(levels.iter().map(|&level| model::brightness(level)));
    fs::write(out.join("levels"), levels)?;
    fs::write(
        out.join("labels"),
        Vec::from_iter(labels.iter().map(|&label| label as u8)),
    )?;

    let (samples, rest) = pixels.split_at(SAMPLES * PIXELS);
    let (sample_labels, rest_labels) = labels.split_at(SAMPLES);
    let mut source = String::new();
    writeln!(
        source,
        "pub static SAMPLES: [f32; {}] = {samples:?};",
        samples.len()
    )?;
    writeln!(
        source,
        "pub static SAMPLE_LABELS: [i32; {SAMPLES}] = {sample_labels:?};"
    )?;

    if env::var_os("CARGO_FEATURE_INFERENCE").is_some() {
        let weights = train(rest, rest_labels)?;
        writeln!(
            source,
            "pub static WEIGHTS: crate::model::Weights = crate::model::{weights:?};"
        )?;
    }
    fs::write(out.join("plan"), plan_training()?)?;
    Ok(fs::write(out.join("samples.rs"), source)?)
}

/// The plan of `bench`, from a dry run of the same calls.
fn plan_training() -> Result<Vec<u8>> {
    let (mut tables, mut notes, dry) = (tables(), vec![0; 1 << 16], DryRun::new());
    let planner = Planner::new(&mut notes, &dry);
    let ctx = Context::new(&mut tables, &dry, &planner)?;
    let (model, mut sgd) = (Mlp::new(&ctx, &mut Rng::new(0))?, Sgd::new(0.1));
    let step = || {
        model
            .train(&mut sgd, &[0.0; BATCH * PIXELS], &[0; BATCH])
            .map(drop)
    };
    Ok(planner.plan(&ctx, step)?.as_bytes().to_vec())
}

fn train(pixels: &[f32], labels: &[i32]) -> Result<Weights> {
    let (mut tables, mut bytes) = (tables(), vec![0; 1 << 16]);
    let arena = Arena::new(&mut bytes);
    let ctx = Context::new(&mut tables, &Portable, &arena)?;
    let (model, mut sgd) = (Mlp::new(&ctx, &mut Rng::new(0))?, Sgd::new(0.3));
    let batches = pixels.as_chunks().0.iter().zip(labels.as_chunks().0);
    for (pixels, labels) in batches.cycle().take(300) {
        model.train(&mut sgd, pixels, labels)?;
    }
    fn bias<const N: usize>(bias: &Option<Tensor>) -> Result<[f32; N]> {
        Ok(bias.as_ref().ok_or("the layer has no bias")?.to_array()?)
    }
    Ok(Weights {
        hidden: model.hidden.weight.to_array()?,
        hidden_bias: bias::<HIDDEN>(&model.hidden.bias)?,
        output: model.output.weight.to_array()?,
        output_bias: bias::<CLASSES>(&model.output.bias)?,
    })
}

fn tables() -> Vec<MaybeUninit<u8>> {
    vec![MaybeUninit::uninit(); 1 << 16]
}
