//! Refusals name the operation and the values, and change nothing.

use demitasse::{DType, ErrorKind, Result, Rng, context};

use crate::{message, metered, values, vector};

#[test]
fn messages_name_the_operation_and_the_values() -> Result {
    let (ctx, rng) = (context(), &mut Rng::new(0));
    let (grid, pair) = (ctx.zeros([2, 3])?, ctx.zeros([2])?);
    let (bytes, truths) = (vector(&[1u8, 2]), vector(&[true, false]));
    let refusals = [
        (
            message(grid.add(&pair)),
            "add: dims [2, 3] and [2] do not broadcast",
        ),
        (
            message(pair.lt(&bytes)),
            "lt: dtypes f32 and u8 differ: cast one",
        ),
        (message(bytes.exp()), "exp: not defined for u8: cast first"),
        (message(-&truths), "neg: not defined for bool: cast first"),
        (
            message(truths.floor()),
            "floor: not defined for bool: cast first",
        ),
        (
            message(&pair & &pair),
            "bitwise_and: not defined for f32: cast first",
        ),
        (
            message(bytes.mul(0.5)),
            "mul: a scalar for u8 must be a whole number: cast first",
        ),
        (
            message(bytes.powf(0.5)),
            "powf: a scalar for u8 must be a whole number: cast first",
        ),
        (
            message(bytes.maximum(300)),
            "maximum: the scalar is outside the range of u8: cast first",
        ),
        (
            message(bytes.div_assign(-1)),
            "div_assign: the scalar is outside the range of u8: cast first",
        ),
        (
            message(pair.mul_assign(&grid)),
            "mul_assign: [2, 3] does not broadcast to [2]",
        ),
        (
            message(pair.sub_assign(&bytes)),
            "sub_assign: dtypes f32 and u8 differ: cast one",
        ),
        (
            message(bytes.where_cond(&pair, 0)),
            "where_cond: the mask is u8, not bool: compare or cast it",
        ),
        (
            message(truths.where_cond(&pair, &bytes)),
            "where_cond: dtypes f32 and u8 differ: cast one",
        ),
        (
            message(grid.masked_fill(&truths, 0)),
            "masked_fill: dims [2] and [2, 3] do not broadcast",
        ),
        (
            message(grid.logical_or(&bytes)),
            "logical_or: dims [2, 3] and [2] do not broadcast",
        ),
        (
            message(pair.add_over_sqrt(&pair, &grid, 1.0, 1.0, 0.0)),
            "add_over_sqrt: [2, 3] does not broadcast to [2]",
        ),
        (
            message(pair.dropout(f64::NAN, rng)),
            "dropout: the probability must be from 0 to 1",
        ),
        (
            message(bytes.fill_normal(0.0, 1.0, rng)),
            "fill_normal: not defined for u8: cast first",
        ),
        (
            message(ctx.uniform([2], 1.0, 0.0, rng)),
            "uniform: needs limits that are finite as f32, with low <= high",
        ),
        (
            message(ctx.uniform([2], -3e38, 3e38, rng)),
            "uniform: needs limits that are finite as f32, with low <= high",
        ),
        (
            message(ctx.normal([2], 0.0, -1.0, rng)),
            "normal: needs a mean and a std >= 0 that are finite as f32",
        ),
    ];
    for (got, want) in refusals {
        assert_eq!(got, want);
    }
    assert_eq!(ctx.eye(0).unwrap_err().operation(), Some("eye"));
    assert_eq!((values(&bytes), &*rng), (vec![1.0, 2.0], &Rng::new(0)));
    Ok(())
}

#[test]
fn a_broadcast_too_large_to_count_is_refused() -> Result {
    let column = context().zeros([1 << (usize::BITS / 2), 1])?;
    assert_eq!(
        column.mul(column.t()?).unwrap_err().kind(),
        ErrorKind::Overflow
    );
    Ok(())
}

#[test]
fn a_leaf_is_updated_only_without_recording() -> Result {
    let x = vector(&[1.0f32]).require_grad()?;
    assert_eq!(
        x.add_assign(1).unwrap_err().kind(),
        ErrorKind::ForbiddenWrite
    );
    assert_eq!(
        x.fill_uniform(0.0, 1.0, &mut Rng::new(0))
            .unwrap_err()
            .kind(),
        ErrorKind::ForbiddenWrite
    );
    context().no_grad(|| x.add_assign(1))?;
    assert_eq!(values(&x), [2.0]);
    Ok(())
}

#[test]
fn without_memory_nothing_changes() -> Result {
    metered(|ctx, meter| {
        let (x, mut rng) = (ctx.arange(0, 3, 1)?, Rng::new(5));
        meter.fail_from(1);
        let results = [
            x.add_assign(x.flip(0)?),
            x.dropout(0.5, &mut rng).map(drop),
            ctx.randn([2], &mut rng).map(drop),
            x.cast(DType::U8).map(drop),
        ];
        meter.stop_failing();
        assert_eq!(
            results.map(|result| result.unwrap_err().kind()),
            [ErrorKind::OutOfMemory; 4]
        );
        assert_eq!((values(&x), rng), (vec![0.0, 1.0, 2.0], Rng::new(5)));
        Ok(())
    })
}

#[test]
fn a_distribution_must_fit_the_dtype() -> Result {
    let (ctx, rng) = (context(), &mut Rng::new(0));
    for (dtype, fitting, beyond) in [
        (DType::F16, 65504.0, 1e5),
        (DType::BF16, 1e38, f32::MAX.into()),
        (DType::F32, 1e38, 1e300),
    ] {
        let x = ctx.with_defaults(dtype, || ctx.zeros([8]))?;
        for refused in [
            x.fill_uniform(0.0, beyond, rng),
            x.fill_uniform(-beyond, 0.0, rng),
            x.fill_normal(beyond, 1.0, rng),
            x.fill_normal(0.0, beyond, rng),
        ] {
            assert_eq!(refused.unwrap_err().kind(), ErrorKind::Argument);
        }
        x.fill_uniform(0.0, fitting, rng)?;
        x.fill_normal(-fitting, 0.0, rng)?;
    }
    Ok(())
}
