//! Loads a GPT-2 model as the Hugging Face hub has it, and continues a text. See `docs/gpt2.md`.
//!
//! `cargo run --release --example gpt2 -- [--bf16 | --f16] FOLDER COUNT TOKEN...`

mod config;
mod model;
mod vocabulary;

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;

use demitasse::DType;
use demitasse::formats::Checkpoint;

use config::Config;
use model::Gpt2;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: gpt2 [--bf16 | --f16] FOLDER COUNT TOKEN...
Continues the tokens, which are ids, by up to COUNT more. FOLDER has config.json and model.safetensors,
as after: hf download distilbert/distilgpt2 config.json model.safetensors vocab.json --local-dir FOLDER
--bf16 and --f16 hold the weights in 16 bits, which halves their memory and the time of a token,
but makes an f32 file slower to load";

fn load(folder: &Path, config: &Config, dtype: DType) -> Result<Gpt2<'static>> {
    let model = Gpt2::blank(demitasse::context(), config, dtype)?;
    Checkpoint::open(folder)?
        .strip_prefix("transformer")?
        // Older files have each block's causal mask.
        .ignore(|name| name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias"))
        .strict()
        .narrowing()
        .load(&model)?;
    Ok(model)
}

/// Takes the likeliest token each time, until there are `count` new ones or the text ends.
fn generate(model: &Gpt2<'_>, config: &Config, prompt: &[i32], count: usize) -> Result<Vec<i32>> {
    let (mut cache, mut new) = (model.new_cache(prompt.len() + count)?, Vec::<i32>::new());
    while new.len() < count {
        let unseen = new.last().map_or(prompt, std::slice::from_ref);
        let next: i32 = model
            .forward(unseen, &mut cache)?
            .argmax(0, false)?
            .item()?;
        new.push(next);
        if config.end_token == Some(next.into()) {
            break;
        }
    }
    Ok(new)
}

fn run() -> Result {
    let mut arguments = std::env::args_os().skip(1).peekable();
    let dtype = match arguments.next_if(|it| it == "--bf16" || it == "--f16") {
        Some(flag) if flag == "--bf16" => DType::BF16,
        Some(_) => DType::F16,
        None => DType::F32,
    };
    let folder = arguments.next().ok_or(USAGE)?;
    let numbers = arguments.map(|it| it.to_str()?.parse::<i32>().ok().filter(|&it| it >= 0));
    let numbers = numbers.collect::<Option<Vec<_>>>().ok_or(USAGE)?;
    let Some((&count, prompt @ [_, ..])) = numbers.split_first() else {
        return Err(USAGE.into());
    };
    let (folder, count) = (Path::new(&folder), count as usize);

    let path = folder.join("config.json");
    let config = Config::read(&path).map_err(|error| format!("{}: {error}", path.display()))?;
    if prompt.len() + count > config.positions {
        return Err(format!("the model takes at most {} tokens in all", config.positions).into());
    }
    let model = load(folder, &config, dtype)?;
    let new = demitasse::context().no_grad(|| generate(&model, &config, prompt, count))?;
    println!(
        "{}",
        Vec::from_iter(new.iter().map(i32::to_string)).join(" ")
    );

    let path = folder.join("vocab.json");
    if path.exists() {
        let text = vocabulary::spell(&path, &[prompt, &new].concat());
        println!(
            "{}",
            text.map_err(|error| format!("{}: {error}", path.display()))?
        );
    }
    Ok(())
}

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
