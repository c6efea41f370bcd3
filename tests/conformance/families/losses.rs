use demitasse::{BceOptions, ClassLossOptions, Reduction};

use super::{Fault, Step, Tensor};

pub fn call<'c>(step: &Step<'_, 'c>, inputs: &[Tensor<'c>]) -> Result<Tensor<'c>, Fault> {
    Ok(match (step.op(), inputs) {
        ("cross_entropy_with", [x, target]) => x.cross_entropy_with(target, class_loss(step)?)?,
        ("nll_loss", [x, labels]) => x.nll_loss(labels, class_loss(step)?)?,
        ("mse_loss_with", [x, target]) => x.mse_loss_with(target, reduction(step)?)?,
        ("l1_loss", [x, target]) => x.l1_loss(target, reduction(step)?)?,
        ("smooth_l1_loss", [x, target]) => {
            x.smooth_l1_loss(target, step.get("beta")?, reduction(step)?)?
        }
        ("kl_div", [x, target]) => x.kl_div(target, step.get("log_target")?, reduction(step)?)?,
        ("bce_with_logits_with", [x, targets]) => {
            let options = BceOptions::new()
                .reduction(reduction(step)?)
                .weight(step.tensor("weight")?)
                .pos_weight(step.tensor("pos_weight")?);
            x.bce_with_logits_with(targets, options)?
        }
        _ => return Err(Fault::Unknown),
    })
}

pub fn reduction(step: &Step<'_, '_>) -> Result<Reduction, String> {
    Ok(match step.get::<String>("reduction")?.as_str() {
        "none" => Reduction::None,
        "mean" => Reduction::Mean,
        "sum" => Reduction::Sum,
        "batchmean" => Reduction::BatchMean,
        other => return Err(format!("no reduction {other}")),
    })
}

fn class_loss<'a, 'c>(step: &Step<'a, 'c>) -> Result<ClassLossOptions<'a, 'c>, String> {
    let mut options = ClassLossOptions::new()
        .reduction(reduction(step)?)
        .weight(step.tensor("weight")?);
    if let Some(label) = step.get("ignore_index")? {
        options = options.ignore_index(label);
    }
    if let Some(share) = step.get("label_smoothing")? {
        options = options.label_smoothing(share);
    }
    Ok(options)
}
