//! Quantised operations: their levels against TFLite Micro's, and their gradients against PyTorch's.

#![cfg(feature = "quantized")]

mod faults;
mod memory;
mod misuse;
mod oracle;
mod player;
mod training;

use demitasse::alloc::{Guarded, Heap, Meter};
use demitasse::prelude::*;
use demitasse::quantized::{Quantization, QuantizedTensor};

type Watched = Meter<Guarded<Heap>>;

/// Runs a test on a storage that counts and guards its blocks, and checks that nothing is left.
fn watched(test: impl for<'c> FnOnce(&'c Context<'c>, &'c Watched) -> Result) {
    let (mut tables, storage) = (
        Box::new_uninit_slice(1 << 22),
        Meter::new(Guarded::new(Heap)),
    );
    let ctx = Context::new(&mut tables, &demitasse::Portable, &storage).unwrap();
    test(&ctx, &storage).unwrap();
    assert_eq!(ctx.usage().used, 0, "the tables leak");
    storage.check_leaks().unwrap();
    storage.inner().check().unwrap();
}

fn levels<'c>(
    ctx: &'c Context<'c>,
    levels: &[i8],
    dims: impl AsRef<[usize]>,
    quantization: Quantization,
) -> Result<QuantizedTensor<'c>> {
    QuantizedTensor::new(ctx.from_slice(levels, dims)?, quantization)
}

/// Whole numbers, as they are.
const WHOLE: Quantization = Quantization::new(1.0, 0);
