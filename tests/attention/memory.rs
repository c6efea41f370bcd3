//! Memory is linear in the length.

use demitasse::alloc::{Heap, Meter};
use demitasse::nn::{Mask, MultiheadAttention};
use demitasse::prelude::*;
use demitasse::{AttentionOptions, Cpu, Tables};

type Attend = for<'c> fn(&Tensor<'c>) -> Result<Tensor<'c>>;

/// The peaks in bytes of the forward pass and of backward, and that of the tables.
fn peaks(attend: Attend, dtype: DType, len: usize) -> Result<[usize; 3]> {
    // Each thread has scratch of its own, and a longer sequence would get more threads.
    let cpu = Cpu::with_threads(1)?;
    let (mut tables, meter) = (Tables::<16384>::new(), Meter::new(Heap));
    let ctx = Context::new(&mut tables, &cpu, &meter)?;
    ctx.set_defaults(dtype);
    let loss = attend(&ctx.ones([1, len, 4])?.require_grad()?)?.sum_all()?;
    let forward = meter.peak();
    loss.backward()?;
    Ok([forward, meter.peak(), ctx.usage().peak])
}

#[test]
fn four_times_the_length_takes_four_times_the_bytes_and_the_same_tables() -> Result {
    let plain: Attend = |x| x.scaled_dot_product_attention(x, x, AttentionOptions::new());
    let layer: Attend = |x| {
        let layer = MultiheadAttention::new(x.context(), 4, 1, &mut Rng::new(0))?;
        let is_padding = x.select(2, 0)?.lt(0)?;
        (layer.batch_first(true)).forward(x, x, x, Mask::CAUSAL.key_padding(&is_padding))
    };
    for (attend, dtype, len) in [
        (plain, DType::F32, 256),
        (layer, DType::F32, 256),
        (plain, DType::F16, 1024),
    ] {
        let (short, long) = (peaks(attend, dtype, len)?, peaks(attend, dtype, 4 * len)?);
        assert!(
            long[0] <= 4 * short[0] && long[1] <= 4 * short[1],
            "{short:?}, {long:?}"
        );
        assert_eq!(long[2], short[2]);
    }
    Ok(())
}
