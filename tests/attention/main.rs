//! Attention, beyond what the conformance cases check: its tiles, its precision and its memory.

#![cfg(all(feature = "std", feature = "autograd", feature = "all-dtypes"))]

mod memory;
mod released;
mod tiles;

use demitasse::prelude::*;

fn numbers(tensor: &Tensor) -> Result<Vec<f64>> {
    tensor.detach()?.cast(DType::F64)?.to_vec()
}
