//! Long lanes, and values that cancel or overflow in the obvious formula.

use demitasse::prelude::*;

use crate::support::{assert_close, portable, values};

#[test]
fn the_mean_of_2_to_the_25_ones_is_1_along_either_axis() -> Result {
    portable(|ctx, _| {
        let ones = ctx.from_vec(vec![1.0f32; 1 << 26], [1 << 25, 2])?;
        assert_eq!(ones.mean([0], false)?.to_array::<f32, 2>()?, [1.0; 2]);
        assert_eq!(
            ones.view([2, 1 << 25])?
                .mean([1], false)?
                .to_array::<f32, 2>()?,
            [1.0; 2]
        );
        Ok(())
    })
}

#[test]
fn the_mean_of_any_number_of_ones_is_1() -> Result {
    portable(|ctx, _| {
        for count in 1..=110 {
            assert_eq!(
                ctx.from_vec(vec![1.0f32; count], [count])?
                    .mean_all()?
                    .item::<f32>()?,
                1.0
            );
        }
        Ok(())
    })
}

#[test]
fn long_lanes_lose_no_precision() -> Result {
    const LEN: usize = 1 << 15;
    portable(|ctx, _| {
        let tenths = ctx.from_vec(vec![0.1f32; 16 * LEN], [LEN, 16])?;
        let tenth = f64::from(0.1f32);
        for x in [tenths.clone(), tenths.view([16, LEN])?.t()?] {
            let last = values(&x.cumsum(0)?.select(0, LEN - 1)?)?;
            assert_close(&last, &[tenth * LEN as f64; 16], 2e-7, "cumsum");
            x.select(0, 0)?.fill(1.1)?;
            let total = ((LEN - 1) as f64 * tenth.exp() + f64::from(1.1f32).exp()).ln();
            assert_close(
                &values(&x.logsumexp([0], false)?)?,
                &[total; 16],
                2e-7,
                "logsumexp",
            );
            x.fill(0.1)?;
        }
        let loss = tenths.cross_entropy(&ctx.from_vec(vec![3; LEN], [LEN])?)?;
        assert_close(&values(&loss)?, &[16f64.ln()], 3e-7, "cross_entropy");
        Ok(())
    })
}

#[test]
fn variance_neither_cancels_nor_overflows() -> Result {
    portable(|ctx, _| {
        // The mean of these is no f32.
        let x = ctx
            .from_slice(&[16_777_216f32, 16_777_218.0], [2])?
            .require_grad()?;
        let variance = x.var([0], false, 0)?;
        variance.backward()?;
        assert_eq!(
            (variance.item::<f32>()?, x.grad()?.to_array()?),
            (1.0, [-1f32, 1.0])
        );
        let weight = ctx.from_slice(&[1f32; 2], [2])?;
        assert_eq!(
            x.layer_norm(weight.dims(), Some(&weight), None, 0.0)?
                .to_array::<f32, 2>()?,
            [-1.0, 1.0]
        );

        for (value, count) in [
            (0.1f32, 7),
            (0.7, 41),
            (1e-20, 1000),
            (3e38, 5),
            (f32::MAX, 41),
            (-123.456, 4099),
        ] {
            let constant = ctx.from_vec(vec![value; count], [count])?;
            assert_eq!(
                constant.var([0], false, 1)?.item::<f32>()?,
                0.0,
                "{count} of {value}"
            );
        }
        let halves = ctx.from_slice(&[-1000f32, 1000.0], [2])?.cast(DType::F16)?;
        assert_eq!(values(&halves.std([0], false, 0)?)?, [1000.0]);
        Ok(())
    })
}

#[test]
fn variance_on_the_cpu_device_ignores_the_rounding_of_the_mean() -> Result {
    let ctx = demitasse::context();
    let x = ctx.from_vec([1e7f32, 1e7 + 1.0].repeat(32), [64])?;
    assert_eq!(x.var([0], false, 0)?.item::<f32>()?, 0.25);
    assert_eq!(x.slice(0, ..2)?.std([0], false, 0)?.item::<f32>()?, 0.5);
    Ok(())
}

#[test]
fn more_ties_than_f16_can_count_share_a_gradient() -> Result {
    portable(|ctx, _| {
        let x = ctx
            .with_defaults(DType::F16, || ctx.zeros([1 << 16]))?
            .require_grad()?;
        x.max_all()?.mul(256)?.backward()?;
        assert_eq!(values(&x.grad()?.slice(0, ..2)?)?, [1.0 / 256.0; 2]);
        Ok(())
    })
}

#[test]
#[ignore = "needs 2 GiB, and a release build to be quick"]
fn past_2_to_the_31_elements() -> Result {
    const ROW: usize = (1 << 30) + 8;
    demitasse::scope(|ctx| {
        let x = ctx.from_vec(vec![0u8; 2 * ROW], [2, ROW])?;
        x.select(0, 1)?.slice(0, ROW - 3..)?.fill(200)?;
        assert_eq!((x.max_all()?.item()?, x.sum_all()?.item()?), (200u8, 600));
        assert_eq!(
            x.argmax(1, false)?.to_array::<i32, 2>()?,
            [0, ROW as i32 - 3]
        );
        assert_eq!(x.any([1], false)?.to_array::<bool, 2>()?, [false, true]);
        Ok(())
    })
}
