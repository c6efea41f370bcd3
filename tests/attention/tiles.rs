//! Tiles give what the formula on whole tensors does.

use demitasse::autograd::Backward;
use demitasse::nn::{Mask, MultiheadAttention};
use demitasse::prelude::*;
use demitasse::{AttentionOptions, Cpu, Device, Portable};

use crate::numbers;

/// The result, the gradients of the query, key, value and mask, and the gradients of their squares.
fn derivatives<'c>(output: &Tensor<'c>, leaves: &[Tensor<'c>; 4]) -> Result<Vec<Vec<f64>>> {
    let ctx = output.context();
    let seed = ctx.randn(output.dims(), &mut Rng::new(1))?;
    let seed = seed.cast(DType::BF16)?.cast(output.dtype())?;
    let pass = Backward::of(output).seed(&seed).retain_graph(true);
    let mut all = vec![output.clone()];
    all.extend(pass.grad(leaves.each_ref())?);
    if output.dtype() == DType::F64 {
        let slopes = pass.create_graph(true).grad(leaves.each_ref())?;
        let squares = slopes.iter().map(|slope| slope.square()?.sum_all());
        let total = Tensor::stack(&squares.collect::<Result<Vec<_>>>()?, 0)?.sum_all()?;
        all.extend(Backward::of(&total).grad(leaves.each_ref())?);
    }
    all.iter().map(numbers).collect()
}

/// Causal attention in which query `i` sees the keys up to `i + lead`, or else the first key.
fn formula<'c>([q, k, v, mask]: &[Tensor<'c>; 4], lead: i64) -> Result<[Tensor<'c>; 2]> {
    let (ctx, group) = (q.context(), q.dim(1)? / k.dim(1)?);
    let heads: Vec<_> = (0..q.dim(1)?).map(|head| (head / group) as i32).collect();
    let heads = ctx.from_slice(&heads, [heads.len()])?;
    let [k, v] = [k, v].map(|shared| shared.index_select(1, &heads));
    let last_seen = ctx.arange(lead, q.dim(2)? as i64 + lead, 1)?.unsqueeze(1)?;
    let k = k?;
    let is_future = (ctx.arange(0, k.dim(2)? as i64, 1)?).gt(last_seen.clamp_min(0)?)?;
    let scores = q.matmul(&k.t()?)?.div((q.dim(3)? as f64).sqrt())?;
    let scores = (scores.add(mask)?).masked_fill(&is_future, f64::NEG_INFINITY)?;
    let weights = scores.softmax(-1)?.masked_fill(&last_seen.lt(0)?, 0)?;
    Ok([weights.matmul(&v?)?, weights])
}

fn compare<'c>(ctx: &'c Context<'c>, dtype: DType, tolerance: f64, rng: &mut Rng) -> Result {
    let [batch, key_heads, group] = [3, 2, 2].map(|most| 1 + rng.below(most));
    let (queries, keys) = ([1, 7, 65, 83][rng.below(4)], [3, 20, 90][rng.below(3)]);
    let (heads, key_batch) = (key_heads * group, [1, batch][rng.below(2)]);
    let dims = [
        [batch, heads, queries, 3],
        [key_batch, key_heads, keys, 3],
        [key_batch, key_heads, keys, 2],
        [batch, heads, queries, keys].map(|dim| [1, dim][rng.below(2)]),
    ];
    let leaves = dims.map(|dims| ctx.randn(dims, rng)?.cast(dtype)?.flip(2)?.require_grad());
    let leaves @ [q, k, v, mask] = &leaves.map(Result::unwrap);
    let doubles = leaves
        .each_ref()
        .map(|leaf| leaf.detach()?.cast(DType::F64));
    let doubles = doubles.map(|double| double.unwrap().require_grad().unwrap());

    let options = AttentionOptions::new().mask(mask);
    let (options, lead) = match rng.below(3) {
        0 => (options, keys as i64),
        1 => (options.causal(), 0),
        _ => (options.causal_to_last_key(), keys as i64 - queries as i64),
    };
    let got = [
        q.scaled_dot_product_attention(k, v, options)?,
        q.attention_weights(k, options)?,
    ];
    for (place, got) in got.iter().enumerate() {
        let want = &formula(&doubles, lead)?[place];
        assert_eq!((got.dims(), got.dtype()), (want.dims(), dtype));
        let pairs = (derivatives(got, leaves)?.into_iter()).zip(derivatives(want, &doubles)?);
        for (got, want) in pairs {
            let limit = tolerance * want.iter().fold(1.0, |most: f64, x| most.max(x.abs()));
            let is_close = |(got, want): (&f64, &f64)| (got - want).abs() <= limit;
            assert!(
                got.iter().zip(&want).all(is_close),
                "{dtype}, {dims:?}, {lead}"
            );
        }
    }
    Ok(())
}

#[test]
fn tiles_give_the_values_and_derivatives_of_the_formula() -> Result {
    let rng = &mut Rng::new(0);
    for device in [&Portable as &dyn Device, &Cpu::new()] {
        let mut tables = Vec::<u8>::with_capacity(1 << 20);
        let storage = demitasse::alloc::Guarded::new(demitasse::alloc::Heap);
        let ctx = Context::new(tables.spare_capacity_mut(), device, &storage)?;
        // For 16 bits that is a few roundings of a result, whatever the lengths.
        for (dtype, tolerance) in [
            (DType::F64, 1e-11),
            (DType::F16, 2e-3),
            (DType::BF16, 1.6e-2),
        ] {
            (0..5).try_for_each(|_| compare(&ctx, dtype, tolerance, rng))?;
        }
        storage.check()?;
    }
    Ok(())
}

#[test]
fn multihead_attention_in_f16_survives_scores_of_80000() -> Result {
    let ctx = demitasse::context();
    let mut layer = MultiheadAttention::new(ctx, 4, 1, &mut Rng::new(0))?.without_bias();
    layer.visit(|_, weight| {
        let blocks = weight.view([weight.numel() / 16, 4, 4])?;
        ctx.no_grad(|| blocks.assign(&ctx.eye(4)?))
    })?;
    layer.to(DType::F16)?;
    let x = ctx.full([2, 4], 200)?.cast(DType::F16)?.require_grad()?;

    let (with_weights, weights) = layer.forward_with_weights(&x, &x, &x, Mask::NONE)?;
    assert_eq!(numbers(&weights)?, [0.5; 4]);
    for output in [layer.forward(&x, &x, &x, Mask::NONE)?, with_weights] {
        assert_eq!(numbers(&output)?, [200.0; 8]);
        let [slope] = Backward::of(&output.sum_all()?).grad([&x])?;
        assert_eq!(numbers(&slope)?, [1.0; 8]);
    }
    let long = x.repeat([50, 1])?;
    let output = layer.forward(&long, &long, &long, Mask::CAUSAL)?;
    assert_eq!(numbers(&output)?, [200.0; 400]);
    Ok(())
}

#[test]
fn the_gradient_of_the_weights_may_exceed_f16() -> Result {
    let ctx = demitasse::context();
    let x = ctx.full([2, 4], 200)?.cast(DType::F16)?.require_grad()?;
    let output = x.scaled_dot_product_attention(&x, &x, AttentionOptions::new())?;
    // Each weight's gradient is 4·200·200.
    let [slope] = Backward::of(&output).seed(&x.detach()?).grad([&x])?;
    assert_eq!(numbers(&slope)?, [200.0; 8]);
    Ok(())
}
