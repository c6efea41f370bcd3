use super::{Fault, Step, Tensor};

pub fn call<'c>(step: &Step<'_, 'c>, inputs: &[Tensor<'c>]) -> Result<Tensor<'c>, Fault> {
    Ok(match (step.op(), inputs) {
        ("gelu_tanh", [x]) => x.gelu_tanh()?,
        ("relu6", [x]) => x.relu6()?,
        ("hardsigmoid", [x]) => x.hardsigmoid()?,
        ("hardswish", [x]) => x.hardswish()?,
        ("elu", [x]) => x.elu(step.get("alpha")?)?,
        ("prelu", [x, weight]) => x.prelu(weight)?,
        ("glu", [x]) => x.glu(step.get("axis")?)?,
        ("logaddexp", [a, b]) => a.logaddexp(b)?,
        ("log10", [x]) => x.log10()?,
        _ => return Err(Fault::Unknown),
    })
}
