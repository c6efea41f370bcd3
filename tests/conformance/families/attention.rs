use demitasse::AttentionOptions;

use super::{Fault, Step, Tensor};

pub fn call<'c>(step: &Step<'_, 'c>, inputs: &[Tensor<'c>]) -> Result<Tensor<'c>, Fault> {
    Ok(match (step.op(), inputs) {
        ("scaled_dot_product_attention", [q, k, v]) => {
            q.scaled_dot_product_attention(k, v, options(step)?)?
        }
        ("attention_weights", [q, k]) => q.attention_weights(k, options(step)?)?,
        _ => return Err(Fault::Unknown),
    })
}

fn options<'a, 'c>(step: &Step<'a, 'c>) -> Result<AttentionOptions<'a, 'c>, String> {
    let mut options = match step.get::<Option<String>>("causal")?.as_deref() {
        None => AttentionOptions::new(),
        Some("first") => AttentionOptions::new().causal(),
        Some("last") => AttentionOptions::new().causal_to_last_key(),
        Some(other) => return Err(format!("no causal mask `{other}`")),
    };
    if let Some(mask) = step.tensor("mask")? {
        options = options.mask(mask);
    }
    if let Some(mask) = step.tensor("second_mask")? {
        options = options.second_mask(mask);
    }
    if let Some(scale) = step.get("scale")? {
        options = options.scale(scale);
    }
    if step.get::<Option<bool>>("true_hides")? == Some(true) {
        options = options.true_hides();
    }
    Ok(options)
}
