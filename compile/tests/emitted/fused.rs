//! Composites that the CPU ran as one task while they were captured.

use demitasse::Reduction;
use demitasse::prelude::*;

use crate::trial::{Outcome, T, Trial};

const COMPOSITES: &[fn(&T, &T) -> Result<T>] = &[
    |x, _| x.gelu_tanh(),
    |x, _| x.hardsigmoid(),
    |x, _| x.hardswish(),
    |x, _| x.relu6(),
    |x, _| x.elu(-1.5),
    |a, b| a.logaddexp(b),
    |a, b| a.smooth_l1_loss(b, 2.0, Reduction::None),
    |a, b| a.scatter(0, &b.abs()?.cast(DType::I32)?, &b.detach()?),
];

#[test]
fn fused_composites_and_their_gradients_give_the_eager_results() -> Outcome {
    let (ctx, mut trial) = (demitasse::context(), Trial::new("fused"));
    // The corners are among these.
    let x = ctx.arange(-7.0, 7.5, 0.5)?;
    let inputs = [x.clone(), x.flip(0)?.mul(0.75)?];
    trial.add_function("composites", true, &inputs, |it| {
        let mut outputs = Vec::new();
        for composite in COMPOSITES {
            let x = it[0].copy()?.require_grad()?;
            let y = composite(&x, &it[1])?;
            y.mul(it[1].add(1)?)?.sum_all()?.backward()?;
            outputs.extend([y.detach()?, x.grad()?]);
        }
        Ok(outputs)
    })?;
    trial.finish()
}
