use demitasse::Scalar;

use super::{Fault, Step, Tensor};

pub fn call<'c>(step: &Step<'_, 'c>, inputs: &[Tensor<'c>]) -> Result<Tensor<'c>, Fault> {
    let divisor = || step.get::<Scalar>("divisor");
    Ok(match (step.op(), inputs) {
        ("remainder", [a, b]) => a.remainder(b)?,
        ("remainder_by", [a]) => a.remainder(divisor()?)?,
        ("floor_divide", [a, b]) => a.floor_divide(b)?,
        ("floor_divide_by", [a]) => a.floor_divide(divisor()?)?,
        ("atan2", [y, x]) => y.atan2(x)?,
        _ => return Err(Fault::Unknown),
    })
}
