use demitasse::Scalar;

use super::{Fault, Step, Tensor};

pub fn call<'c>(step: &Step<'_, 'c>, inputs: &[Tensor<'c>]) -> Result<Tensor<'c>, Fault> {
    let (axis, descending) = (|| step.get("axis"), || step.get("descending"));
    let top = |x: &Tensor<'c>| -> Result<_, Fault> {
        Ok(x.topk(step.get("k")?, axis()?, step.get("largest")?)?)
    };
    Ok(match (step.op(), inputs) {
        ("sort", [x]) => x.sort(axis()?, descending()?)?.0,
        ("sort_positions", [x]) => x.sort(axis()?, descending()?)?.1,
        ("argsort", [x]) => x.argsort(axis()?, descending()?)?,
        ("topk", [x]) => top(x)?.0,
        ("topk_positions", [x]) => top(x)?.1,
        ("scatter", [x, index, source]) => x.scatter(axis()?, index, source)?,
        ("scatter_value", [x, index]) => x.scatter(axis()?, index, step.get::<Scalar>("value")?)?,
        _ => return Err(Fault::Unknown),
    })
}
