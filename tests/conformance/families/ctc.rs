use demitasse::CtcOptions;

use super::losses::reduction;
use super::{Fault, Step, Tensor};

pub fn call<'c>(step: &Step<'_, 'c>, inputs: &[Tensor<'c>]) -> Result<Tensor<'c>, Fault> {
    let ("ctc_loss" | "ctc_loss_of_logits", [x, targets, frames, lengths]) = (step.op(), inputs)
    else {
        return Err(Fault::Unknown);
    };
    let log_probs = match step.op() {
        "ctc_loss" => x.clone(),
        _ => x.log_softmax(-1)?,
    };
    let options = CtcOptions::new()
        .blank(step.get("blank")?)
        .reduction(reduction(step)?)
        .zero_infinity(step.get("zero_infinity")?);
    Ok(log_probs.ctc_loss(targets, frames, lengths, options)?)
}
