use demitasse::nn::{Blank, Gru, Lstm, Module};

use super::{Fault, Step, Tensor};

/// The inputs are `x`, the lengths, and the layer's tensors in order. The result is the output and
/// the final state, flattened and joined.
pub fn call<'c>(step: &Step<'_, 'c>, inputs: &[Tensor<'c>]) -> Result<Tensor<'c>, Fault> {
    let ("padded_gru" | "padded_lstm", [x, lengths, weights @ ..]) = (step.op(), inputs) else {
        return Err(Fault::Unknown);
    };
    let (ctx, init, batch_first) = (x.context(), &mut Blank::new(), step.get("batch_first")?);
    let (width, hidden) = (x.dim(-1)?, step.get("hidden")?);
    let results = if step.op() == "padded_gru" {
        let gru = with(Gru::<1>::bidirectional(ctx, width, hidden, init)?, weights)?;
        let (output, h) = gru
            .batch_first(batch_first)
            .forward_with_lengths(x, lengths, None)?;
        vec![output, h]
    } else {
        let lstm =
            Lstm::<1>::bidirectional_projected(ctx, width, hidden, step.get("proj_size")?, init)?;
        let lstm = with(lstm, weights)?.batch_first(batch_first);
        let (output, (h, c)) = lstm.forward_with_lengths(x, lengths, None)?;
        vec![output, h, c]
    };
    let flat = results.iter().map(|it| it.flatten(0, -1));
    Ok(Tensor::concat(&flat.collect::<Result<Vec<_>, _>>()?, 0)?)
}

fn with<'c, M: Module<'c>>(mut layer: M, weights: &[Tensor<'c>]) -> Result<M, Fault> {
    let mut weights = weights.iter();
    layer.visit_mut(|_, tensor| {
        *tensor = weights.next().expect("the step has too few inputs").clone();
        Ok(())
    })?;
    Ok(layer)
}
