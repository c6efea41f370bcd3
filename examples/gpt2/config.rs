//! The sizes of a model, from its `config.json`.

use std::error::Error;
use std::path::Path;

use serde_json::{Value, json};

pub struct Config {
    pub vocabulary: usize,
    pub positions: usize,
    pub width: usize,
    pub mlp_width: usize,
    pub blocks: usize,
    pub heads: usize,
    pub eps: f64,
    pub end_token: Option<i64>,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self, Box<dyn Error>> {
        let config: Value = serde_json::from_slice(&std::fs::read(path)?)?;
        // The file may leave out a setting that has its usual value.
        for (key, supported) in [
            ("model_type", json!("gpt2")),
            ("activation_function", json!("gelu_new")),
            ("scale_attn_weights", json!(true)),
            ("scale_attn_by_inverse_layer_idx", json!(false)),
            ("tie_word_embeddings", json!(true)),
        ] {
            if let Some(value) = config.get(key).filter(|value| **value != supported) {
                return Err(
                    format!("{key} is {value}, and this example has only {supported}").into(),
                );
            }
        }
        let size = |key: &str| {
            let size = config[key].as_u64().and_then(|it| usize::try_from(it).ok());
            size.filter(|&it| it > 0)
                .ok_or(format!("{key} is not a positive whole number"))
        };
        let width = size("n_embd")?;
        Ok(Self {
            vocabulary: size("vocab_size")?,
            positions: size("n_positions")?,
            width,
            mlp_width: match config["n_inner"] {
                Value::Null => width.saturating_mul(4),
                _ => size("n_inner")?,
            },
            blocks: size("n_layer")?,
            heads: size("n_head")?,
            eps: config["layer_norm_epsilon"].as_f64().unwrap_or(1e-5),
            end_token: config["eos_token_id"].as_i64(),
        })
    }
}
