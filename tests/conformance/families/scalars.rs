use super::{Fault, Step, Tensor};

pub fn call<'c>(step: &Step<'_, 'c>, inputs: &[Tensor<'c>]) -> Result<Tensor<'c>, Fault> {
    Ok(match (step.op(), inputs) {
        ("t", [x]) => x.t()?,
        _ => return Err(Fault::Unknown),
    })
}
