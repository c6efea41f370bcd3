//! Long lanes, and values that cancel or overflow in the obvious formula.

use demitasse::alloc::Heap;
use demitasse::cpu::Isa;
use demitasse::prelude::*;
use demitasse::{Cpu, Device, Portable};

use crate::ranges::CHECKS;
use crate::support::{assert_close, portable, sample, values, weighted};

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

#[test]
fn every_device_agrees_at_the_ends_of_the_range_and_on_zeros() -> Result {
    let cpus = Isa::available().map(|isa| Cpu::new().using(isa));
    let cpus = cpus.collect::<Result<Vec<_>>>()?;
    let devices = cpus.iter().map(|cpu| cpu as &dyn Device);
    for device in devices.chain([&Portable as _]) {
        let mut tables = Box::new_uninit_slice(1 << 16);
        let ctx = Context::new(&mut tables, device, &Heap)?;
        CHECKS.iter().try_for_each(|check| check(&ctx))?;
    }
    Ok(())
}

/// f32 has a loop of its own, which centres on a guess from a few elements. f64 does not use it.
#[test]
fn f32_moments_match_f64_whatever_the_first_guess() -> Result {
    let shapes: [fn(usize) -> f32; 6] = [
        |i| (i as f32).sin(),
        |i| 1e6 + (i as f32).sin(),
        |i| if i % 203 == 0 { 1e5 } else { (i as f32).sin() },
        |i| i as f32 * i as f32,
        |_| 0.0,
        // Rows that need rescaling lie among rows that do not.
        |i| (i as f32).sin() * [1.0, 1e25, 1e-25][i / 203 % 3],
    ];
    portable(|ctx, _| {
        for (shape, len) in shapes
            .iter()
            .flat_map(|it| [2, 5, 67, 203].map(|len| (it, len)))
        {
            let all = ctx.from_vec((0..3 * 6 * 203).map(shape).collect(), [3, 6, 203])?;
            let single = all.narrow(2, 0, len)?;
            let results = |dtype| -> Result<_> {
                let x = all.cast(dtype)?.narrow(2, 0, len)?;
                let scale = single.abs()?.max([2], false)?.cast(dtype)?.add(1e-35)?;
                let weight = ctx.arange(1, len as i32 + 1, 1)?.cast(dtype)?.recip()?;
                let results = [
                    x.std([2], false, 1)?.div(&scale)?,
                    x.flip(2)?
                        .layer_norm([len], Some(&weight), Some(&weight), 1e-5)?,
                    x.batch_norm(None, None, 1e-5)?,
                ];
                Ok(results
                    .iter()
                    .map(values)
                    .collect::<Result<Vec<_>>>()?
                    .concat())
            };
            assert_close(
                &results(DType::F32)?,
                &results(DType::F64)?,
                2e-6,
                "moments",
            );
        }
        Ok(())
    })
}

/// Lanes of one run, of two and of three, dense and interleaved, with one odd value anywhere.
#[test]
fn f32_moments_match_f64_over_any_axes_and_with_any_outlier() -> Result {
    const OUTLIERS: [f32; 6] = [0.0, 1e4, 1e18, 1e30, f32::INFINITY, f32::NAN];
    const BULKS: [(f32, f32); 5] = [
        (0.0, 1.0),
        (1e4, 0.01),
        (1e20, 1e15),
        (0.0, 1e-25),
        (3.3, 0.0),
    ];
    const AXES: [&[isize]; 6] = [&[4], &[0], &[2], &[1, 4], &[0, 2, 4], &[0, 1, 2, 3, 4]];
    let cases = OUTLIERS.iter().flat_map(|it| BULKS.map(|bulk| (*it, bulk)));
    portable(|ctx, _| {
        for (case, (outlier, (mean, spread))) in cases.enumerate() {
            let value = |i: usize| match i == case * 37 % 1224 && outlier != 0.0 {
                true => outlier,
                false => mean + spread * (i as f32).sin(),
            };
            let single = ctx.from_vec((0..1224).map(value).collect(), [3, 2, 4, 3, 17])?;
            let (single, double) = (single.flip(2)?, single.cast(DType::F64)?.flip(2)?);
            let what = format!("{outlier} among {mean} ± {spread}");
            for axes in AXES {
                let std = |x: &Tensor<'_>| values(&x.std(axes, false, 1)?);
                for (got, want) in std(&single)?.into_iter().zip(std(&double)?) {
                    let is_close = (got - want).abs() <= 2e-6 * want;
                    let are_nan = got.is_nan() && want.is_nan();
                    assert!(is_close || are_nan, "{what}, {axes:?}: {got} for {want}");
                }
            }
            let norms = |x: &Tensor<'_>| -> Result<_> {
                let layer = x.layer_norm([3, 17], None, None, 1e-5)?;
                Ok([values(&layer)?, values(&x.batch_norm(None, None, 1e-5)?)?].concat())
            };
            assert_close(&norms(&single)?, &norms(&double)?, 2e-6, &what);
        }
        Ok(())
    })
}

/// A row that the f32 loops decline lies among others, and each gradient is both written and added to.
#[test]
fn f32_gradients_of_norms_match_f64() -> Result {
    type Norm = for<'c> fn(&Tensor<'c>, &Tensor<'c>) -> Result<Tensor<'c>>;
    let layer: Norm = |x, w| x.layer_norm(w.dims(), Some(w), None, 1e-5);
    let batch: Norm = |x, w| x.batch_norm(Some(w), None, 1e-5);
    portable(|ctx, _| {
        for (norm, weights) in [(layer, 70), (batch, 3)] {
            for outlier in [1.0, 1e25, f32::INFINITY, f32::NAN] {
                let value = |i: usize| match i {
                    100 => outlier,
                    _ => 3.0 + (i as f32).sin(),
                };
                let all = ctx.from_vec((0..4 * 3 * 71).map(value).collect(), [4, 3, 71])?;
                let gradients = |dtype| -> Result<_> {
                    let x = all
                        .cast(dtype)?
                        .narrow(2, 0, 70)?
                        .flip(2)?
                        .detach()?
                        .require_grad()?;
                    let w = sample(ctx, &[weights], 1)?.cast(dtype)?.require_grad()?;
                    for seed in 0..2 {
                        weighted(&norm(&x, &w)?, seed)?.backward()?;
                    }
                    Ok([values(&x.grad()?)?, values(&w.grad()?)?].concat())
                };
                let what = format!("{weights} weights, with {outlier}");
                assert_close(
                    &gradients(DType::F32)?,
                    &gradients(DType::F64)?,
                    1e-5,
                    &what,
                );
            }
        }
        Ok(())
    })
}
