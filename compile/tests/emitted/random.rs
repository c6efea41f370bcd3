//! Random programs, with their gradients, on views of every kind.

use demitasse::prelude::*;
use demitasse::{ConvOptions, PoolOptions};

use crate::trial::{Outcome, T, Trial};

/// From two tensors with the same three dims.
type Operation = fn(&T, &T) -> Result<T>;

/// These have gradients.
const SMOOTH: &[Operation] = &[
    |a, b| a.add(b)?.mul(a)?.sub(b.neg()?)?.div(b.square()?.add(1.0)?),
    |a, b| a.maximum(b)?.add(a.minimum(0.25)?)?.clamp(-0.5, 1.0),
    |a, b| a.relu()?.add(b.leaky_relu(0.1)?)?.add(b.abs()?),
    |a, b| a.tanh()?.mul(b.sigmoid()?)?.add(a.gelu()?)?.add(b.silu()?),
    |a, b| a.exp()?.log1p()?.add(b.softplus()?.log()?)?.add(a.erf()?),
    |a, b| a.sin()?.mul(b.cos()?)?.add(a.atan2(b)?),
    |a, b| a.square()?.add(1.0)?.sqrt()?.pow(b)?.recip()?.rsqrt(),
    |a, b| a.gt(b)?.where_cond(a, b)?.masked_fill(&a.le(-0.5)?, 2.0),
    |a, b| a.matmul(&b.transpose(1, 2)?),
    |a, b| a.transpose(1, 2)?.matmul(&b.narrow(0, 0, 1)?),
    |a, b| a.mul(b.sum([1], true)?)?.add(a.mean([0, 2], true)?),
    |a, b| {
        a.softmax(1)?
            .add(b.log_softmax(-1)?)?
            .add(a.logsumexp([0, 1], true)?)
    },
    |a, b| a.max([2], true)?.add(b.min([0], true)?)?.add(a.cumsum(1)?),
    |a, b| a.var([1, 2], true, 1)?.add(b.std([0], true, 0)?),
    |a, b| {
        a.layer_norm(
            [a.dim(2)?],
            Some(&b.select(0, 0)?.select(0, 0)?),
            None,
            1e-2,
        )
    },
    |a, b| {
        a.mse_loss(b)?
            .add(a.bce_with_logits(&b.sigmoid()?.detach()?)?)
    },
    |a, b| {
        a.select(0, 0)?
            .cross_entropy(&b.select(0, 1)?.argmax(1, false)?)
    },
    |a, b| {
        a.gather(2, &b.argsort(2, true)?)?
            .scatter_add(1, &a.argsort(1, false)?, b)
    },
    |a, b| {
        a.index_select(1, &b.select(0, 0)?.argmin(0, false)?)?
            .topk(2, 0, true)
            .map(|it| it.0)
    },
    |a, _| {
        a.unsqueeze(0)?
            .max_pool2d_with(PoolOptions::new(2).stride(1).padding(1))
    },
    |a, _| {
        a.unsqueeze(0)?
            .avg_pool2d_with(PoolOptions::new(2).padding(1).count_include_pad(false))
    },
    |a, b| {
        a.unsqueeze(0)?.conv2d(
            &b.unsqueeze(0)?,
            None,
            ConvOptions::new().padding(2).stride([1, 2]),
        )
    },
];

/// These give integers, or jump.
const ROUGH: &[Operation] = &[
    |a, b| {
        a.mul(3.0)?
            .floor()?
            .add(b.ceil()?)?
            .add(b.mul(2.0)?.round()?)?
            .add(a.sign()?)
    },
    |a, b| a.remainder(b)?.add(a.floor_divide(0.3)?),
    |a, b| {
        whole(a)?
            .floor_divide(whole(b)?)?
            .add(whole(b)?.remainder(whole(a)?)?)?
            .add(whole(a)?.div(3)?)
    },
    |a, b| {
        whole(a)?
            .pow(3)?
            .bitwise_xor(whole(b)?)?
            .abs()?
            .clamp(2, 100)?
            .cumsum(2)
    },
    |a, b| whole(a)?.matmul(&whole(b)?.transpose(1, 2)?),
    |a, b| {
        a.mul(200.0)?
            .cast(DType::I8)?
            .add(b.mul(200.0)?.cast(DType::I8)?)?
            .cast(DType::I64)
    },
    |a, b| {
        a.lt(b)?
            .any([1], false)?
            .ne(a.ge(-0.9)?.all([1], false)?)?
            .bitwise_not()?
            .sum([0], false)
    },
    |a, b| a.log()?.maximum(b)?.argsort(1, false),
    |a, b| {
        a.log()?
            .isfinite()?
            .bitwise_and(b.gt(0.0)?)?
            .cast(DType::F32)
    },
    |a, _| a.log()?.argmax(2, false),
    |a, _| {
        a.context()
            .arange(0, a.numel() as i32, 1)?
            .view(a.dims())?
            .cast(DType::F32)?
            .mul(a)
    },
];

fn whole(x: &T) -> Result<T> {
    x.mul(9.0)?.cast(DType::I32)
}

/// A view with three dims of at least 2: permuted, flipped, cut or broadcast.
fn view(of: &T, choice: usize) -> Result<T> {
    let (last, dims) = (of.dim(2)?, of.dims().to_vec());
    match choice {
        0 => of.flip(1),
        1 => of.flip(0)?.flip(2),
        2 => of.narrow(2, last - 1, 1)?.broadcast_to(dims)?.add(of),
        3 => of.transpose(0, 2)?.contiguous()?.transpose(0, 2),
        _ => Ok(of.clone()),
    }
}

/// Every operation once, on random views. Each smooth one also feeds the next, and has its gradients.
fn step(seed: u64, inputs: &[T]) -> Result<Vec<T>> {
    let (mut rng, mut outputs) = (Rng::new(seed), Vec::new());
    let order = rng.next_u32() as usize % 3;
    let arranged = |x: &T| x.permute([[0, 1, 2], [2, 0, 1], [1, 2, 0]][order]);
    let mut operand = |x: &T| view(&arranged(x)?, rng.below(6));
    for operation in ROUGH {
        outputs.push(operation(&operand(&inputs[0])?, &operand(&inputs[1])?)?);
    }
    let mut carried = inputs[0].clone();
    for operation in SMOOTH {
        let leaves = [
            carried.copy()?.require_grad()?,
            inputs[1].copy()?.require_grad()?,
        ];
        let result = operation(&operand(&leaves[0])?, &operand(&leaves[1])?)?;
        result.square()?.mean([], false)?.backward()?;
        let result = result.detach()?;
        carried = inputs[0].add(result.mean([], false)?.tanh()?.mul(0.1)?)?;
        outputs.extend(
            leaves
                .iter()
                .filter_map(|leaf| leaf.grad().ok())
                .chain([result]),
        );
    }
    Ok(outputs)
}

#[test]
fn random_programs_give_the_eager_results() -> Outcome {
    let (ctx, mut trial) = (demitasse::context(), Trial::new("random"));
    // More seeds find more, and each takes about two seconds.
    let seeds = std::env::var("EMITTED_SEEDS").map_or(Ok(2), |it| it.parse())?;
    for seed in 0..seeds {
        let rng = &mut Rng::new(seed);
        let dims = [3, 6, 9].map(|most| 2 + rng.below(most));
        let inputs = [
            ctx.uniform(dims, -1.0, 1.0, rng)?,
            ctx.uniform(dims, -1.0, 1.0, rng)?,
        ];
        trial.add_function(&format!("seed_{seed}"), seed % 2 == 1, &inputs, |it| {
            step(seed, it)
        })?;
    }
    let long = [ctx.uniform([5, 3000], 0.0, 1.0, &mut Rng::new(0))?];
    trial.add_function("long_sums", true, &long, |it| {
        Ok(vec![it[0].matmul(&it[0].t()?)?, it[0].sum([], false)?])
    })?;
    trial.finish()
}
