//! Every way of walking lanes, against plain loops over one lane.

use demitasse::prelude::*;

use crate::support::{assert_close, function, portable, sample, values};

fn greatest(x: &[f64]) -> f64 {
    x.iter().copied().fold(f64::MIN, f64::max)
}

fn log_total(x: &[f64]) -> f64 {
    x.iter().map(|x| x.exp()).sum::<f64>().ln()
}

fn variance(x: &[f64]) -> f64 {
    let n = x.len() as f64;
    x.iter().map(|x| x * x / n).sum::<f64>() - (x.iter().sum::<f64>() / n).powi(2)
}

type AlongAxis = for<'c> fn(&Tensor<'c>, isize) -> Result<Tensor<'c>>;
type Model = fn(&[f64]) -> Vec<f64>;

const MODELS: &[(&str, AlongAxis, Model)] = &[
    ("max", |x, axis| x.max([axis], true), |x| vec![greatest(x)]),
    (
        "argmax",
        |x, axis| x.argmax(axis, true),
        |x| {
            let top = greatest(x);
            vec![x.iter().position(|&x| x == top).unwrap() as f64]
        },
    ),
    (
        "count",
        |x, axis| x.gt(0)?.sum([axis], true),
        |x| vec![x.iter().filter(|&&x| x > 0.0).count() as f64],
    ),
    (
        "any",
        |x, axis| x.gt(1.999)?.any([axis], true),
        |x| vec![f64::from(greatest(x) > 1.999)],
    ),
    (
        "all",
        |x, axis| x.lt(1.999)?.all([axis], true),
        |x| vec![f64::from(greatest(x) < 1.999)],
    ),
    (
        "logsumexp",
        |x, axis| x.logsumexp([axis], true),
        |x| vec![log_total(x)],
    ),
    (
        "var",
        |x, axis| x.var([axis], true, 0),
        |x| vec![variance(x)],
    ),
    (
        "cumsum",
        |x, axis| x.cumsum(axis),
        |x| {
            x.iter()
                .scan(0.0, |sum, x| {
                    *sum += x;
                    Some(*sum)
                })
                .collect()
        },
    ),
    (
        "log_softmax",
        |x, axis| x.log_softmax(axis),
        |x| {
            let total = log_total(x);
            x.iter().map(|x| x - total).collect()
        },
    ),
];

/// The same values: contiguous, transposed in memory, and backwards with gaps.
fn layouts<'c>(x: &Tensor<'c>) -> Result<[Tensor<'c>; 3]> {
    let wide = sample(x.context(), &[x.dim(0)?, x.dim(1)? + 1, 2 * x.dim(2)?], 9)?;
    let gapped = wide.slice(1, 1..)?.slice_step(2, .., 2)?.flip(1)?.flip(2)?;
    gapped.assign(x)?;
    Ok([
        x.clone(),
        x.transpose(0, 2)?.copy()?.transpose(0, 2)?,
        gapped,
    ])
}

/// Around the width of a block, and past the length at which sums split in two.
const SHAPES: [[usize; 3]; 6] = [
    [1, 1, 1],
    [2, 3, 5],
    [1, 64, 17],
    [2, 17, 65],
    [130, 1, 3],
    [1, 2, 1100],
];

#[test]
fn one_axis_in_any_layout() -> Result {
    portable(|ctx, _| {
        for dims in SHAPES {
            let all = layouts(&sample(ctx, &dims, 0)?)?;
            for axis in 0..3 {
                let lanes = values(&all[0].transpose(axis, 2)?)?;
                for (name, operation, model) in MODELS {
                    let want: Vec<_> = lanes.chunks(dims[axis as usize]).flat_map(model).collect();
                    for x in &all {
                        let got = values(&operation(x, axis)?.transpose(axis, 2)?)?;
                        assert_close(&got, &want, 1e-10, &format!("{name} along {axis} of {x:?}"));
                    }
                }
            }
        }
        Ok(())
    })
}

#[test]
fn two_axes_that_do_not_merge() -> Result {
    portable(|ctx, _| {
        for dims in SHAPES {
            let all = layouts(&sample(ctx, &dims, 0)?)?;
            let lanes = values(&all[0].transpose(0, 1)?)?;
            let want = |model: fn(&[f64]) -> f64| -> Vec<_> {
                lanes.chunks(dims[0] * dims[2]).map(model).collect()
            };
            for x in &all {
                assert_eq!(x.max([0, -1], false)?.dims(), [dims[1]]);
                assert_close(
                    &values(&x.max([0, -1], false)?)?,
                    &want(greatest),
                    0.0,
                    "max",
                );
                assert_close(
                    &values(&x.var([2, 0], false, 0)?)?,
                    &want(variance),
                    1e-10,
                    "var",
                );
            }
        }
        Ok(())
    })
}

#[test]
fn cross_entropy_with_extra_axes_or_none() -> Result {
    portable(|ctx, _| {
        for dims in SHAPES {
            let all = layouts(&sample(ctx, &dims, 0)?)?;
            let lanes = values(&all[0].transpose(1, 2)?)?;
            let losses = lanes
                .chunks(dims[1])
                .enumerate()
                .map(|(i, x)| log_total(x) - x[(7 * i + 1) % dims[1]]);
            let want = losses.sum::<f64>() / (dims[0] * dims[2]) as f64;
            for x in &all {
                assert_close(
                    &values(&function("cross_entropy")(x, x)?)?,
                    &[want],
                    1e-12,
                    &format!("{x:?}"),
                );
            }
        }
        let (logits, label) = (sample(ctx, &[100], 0)?, ctx.from_slice(&[77], [])?);
        let x = values(&logits)?;
        assert_close(
            &values(&logits.cross_entropy(&label)?)?,
            &[log_total(&x) - x[77]],
            1e-12,
            "one label",
        );
        Ok(())
    })
}

#[test]
fn a_scalar_has_one_axis_and_an_empty_list_means_all() -> Result {
    portable(|ctx, _| {
        let x = ctx.from_slice(&[3.0f32], [])?.require_grad()?;
        let y = x.sum([0], true)?.max([-1], false)?.cumsum(0)?;
        y.backward()?;
        assert_eq!(
            (y.rank(), y.item::<f32>()?, x.grad()?.item::<f32>()?),
            (0, 3.0, 1.0)
        );
        assert_eq!(
            (
                x.softmax(-1)?.item::<f32>()?,
                x.argmax(0, false)?.item::<i32>()?
            ),
            (1.0, 0)
        );
        assert_eq!(ctx.zeros([2, 3])?.sum([], true)?.dims(), [1, 1]);
        assert_eq!(
            ctx.zeros([2, 1, 3, 1, 2, 2])?.min([1, 2, 5], false)?.dims(),
            [2, 1, 2]
        );
        Ok(())
    })
}
