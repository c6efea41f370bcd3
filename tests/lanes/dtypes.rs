//! Integers, bool and half precision.

use demitasse::autograd::Backward;
use demitasse::prelude::*;

use crate::support::{FUNCTIONS, assert_close, portable, sample, values};

#[test]
fn reductions_in_every_dtype() -> Result {
    portable(|ctx, _| {
        for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != DType::Bool) {
            let x = ctx
                .from_slice(&[100, 0, 120, 100, 7, 3], [2, 3])?
                .cast(dtype)?;
            let total = if dtype.is_integer() && dtype.size() < 4 {
                DType::I32
            } else {
                dtype
            };
            for (got, dtype, want) in [
                (x.sum([1], false)?, total, &[220.0, 110.0][..]),
                (x.cumsum(0)?, total, &[100.0, 0.0, 120.0, 200.0, 7.0, 123.0]),
                (x.max([1], false)?, dtype, &[120.0, 100.0]),
                (x.min_all()?, dtype, &[0.0]),
                (x.argmin(1, false)?, DType::I32, &[1.0, 2.0]),
                (x.all([1], false)?, DType::Bool, &[0.0, 1.0]),
                (x.any([1], false)?, DType::Bool, &[1.0, 1.0]),
            ] {
                assert_eq!((got.dtype(), &values(&got)?[..]), (dtype, want));
            }
        }
        Ok(())
    })
}

#[test]
fn masks_count_and_wide_integers_stay_exact() -> Result {
    portable(|ctx, _| {
        let mask = ctx.from_slice(&[false, true, true], [3])?;
        assert_eq!(
            (
                mask.sum_all()?.item::<i32>()?,
                mask.argmax(0, false)?.item::<i32>()?
            ),
            (2, 1)
        );
        assert_eq!(mask.cumsum(0)?.to_array::<i32, 3>()?, [0, 1, 2]);
        assert_eq!(
            (mask.max_all()?.item()?, mask.min_all()?.item()?),
            (true, false)
        );

        let x = ctx.from_slice(&[i64::MAX - 1, i64::MAX, 3], [3])?;
        assert_eq!(
            (x.max_all()?.item()?, x.argmax(0, false)?.item()?),
            (i64::MAX, 1)
        );
        assert_eq!(x.cumsum(0)?.to_array::<i64, 3>()?, [i64::MAX - 1, -3, 0]);
        assert!(
            ctx.from_slice(&[f32::NAN, -0.5], [2])?
                .all([0], false)?
                .item::<bool>()?
        );
        assert!(
            !ctx.from_slice(&[0.0f32, -0.0], [2])?
                .any([0], false)?
                .item::<bool>()?
        );
        Ok(())
    })
}

#[test]
fn labels_of_every_integer_dtype() -> Result {
    portable(|ctx, _| {
        let (logits, labels) = (sample(ctx, &[2, 5], 0)?, ctx.from_slice(&[4, 1], [2])?);
        let logs = values(&logits.log_softmax(1)?)?;
        for &dtype in DType::ALL.iter().filter(|dtype| dtype.is_integer()) {
            let loss = logits.cross_entropy(&labels.cast(dtype)?)?;
            assert_close(
                &values(&loss)?,
                &[-(logs[4] + logs[6]) / 2.0],
                1e-14,
                dtype.name(),
            );
        }
        Ok(())
    })
}

#[test]
fn half_precision_follows_doubles() -> Result {
    for (dtype, epsilon) in [(DType::F16, 1.0 / 1024.0), (DType::BF16, 1.0 / 128.0)] {
        for &(name, f) in FUNCTIONS {
            portable(|ctx, _| {
                let run = |computed_in| {
                    let input = |dims: &[usize], seed| {
                        sample(ctx, dims, seed)?.cast(dtype)?.cast(computed_in)
                    };
                    let (x, t) = (
                        input(&[2, 20, 9], 0)?.require_grad()?,
                        input(&[2, 20, 9], 1)?.require_grad()?,
                    );
                    let y = f(&x, &t)?;
                    assert_eq!(y.dtype(), computed_in);
                    let [dx, dt] = Backward::of(&y).seed(&input(y.dims(), 2)?).grad([&x, &t])?;
                    Result::<_>::Ok([values(&y)?, values(&dx)?, values(&dt)?])
                };
                // A value is rounded once. A gradient also reads a rounded output.
                for ((got, want), steps) in run(dtype)?
                    .iter()
                    .zip(run(DType::F64)?)
                    .zip([0.5, 4.0, 4.0])
                {
                    assert_close(got, &want, steps * epsilon, &format!("{name} in {dtype}"));
                }
                Ok(())
            })?;
        }
    }
    Ok(())
}
