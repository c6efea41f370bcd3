use super::{Fault, Step, Tensor};

pub fn call<'c>(step: &Step<'_, 'c>, inputs: &[Tensor<'c>]) -> Result<Tensor<'c>, Fault> {
    let (weight, bias) = (|| step.tensor("weight"), || step.tensor("bias"));
    let (axis, eps) = (|| step.get("axis"), || step.get("eps"));
    Ok(match (step.op(), inputs) {
        ("group_norm", [x]) => x.group_norm(step.get("groups")?, weight()?, bias()?, eps()?)?,
        ("instance_norm", [x]) => x.instance_norm(weight()?, bias()?, eps()?)?,
        ("rms_norm", [x]) => x.rms_norm(step.get::<Vec<usize>>("dims")?, weight()?, eps()?)?,
        ("normalize", [x]) => x.normalize(step.get("p")?, axis()?, eps()?)?,
        ("cosine_similarity", [a, b]) => a.cosine_similarity(b, axis()?, eps()?)?,
        _ => return Err(Fault::Unknown),
    })
}
