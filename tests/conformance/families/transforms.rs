use demitasse::autograd::jvp;

use super::{Fault, Step, Tensor};

pub fn call<'c>(step: &Step<'_, 'c>, inputs: &[Tensor<'c>]) -> Result<Tensor<'c>, Fault> {
    Ok(match (step.op(), inputs) {
        ("checkpoint", [x, w]) => x.context().checkpoint(w, [x], |w, [x]| network(x, w))?,
        ("jvp", [x, w, dx, dw]) => {
            let (y, slope) = jvp(|[x, w]| network(x, w), [x, w], [dx, dw])?;
            Tensor::stack(&[y, slope], 0)?
        }
        _ => return Err(Fault::Unknown),
    })
}

/// The function of that name in `transforms.py`.
fn network<'c>(x: &Tensor<'c>, w: &Tensor<'c>) -> demitasse::Result<Tensor<'c>> {
    let hidden = x.matmul(w)?.tanh()?;
    hidden.matmul(&w.t()?)?.softmax(-1)?.mul(x)
}
