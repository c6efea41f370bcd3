//! The generator, and the statistics of random tensors.

use std::collections::HashMap;

use demitasse::{DType, Result, Rng, context};

use crate::{metered, slope, values};

const DRAWS: usize = 40_000;

/// Asserts that samples follow a distribution function, by Kolmogorov's test at the 0.1% level.
fn assert_distributed(mut cumulative: Vec<f64>) {
    cumulative.sort_by(f64::total_cmp);
    let count = cumulative.len() as f64;
    let gaps = cumulative
        .iter()
        .enumerate()
        .map(|(i, p)| (p - (i as f64 + 0.5) / count).abs());
    let widest = gaps.fold(0.0, f64::max) * count.sqrt();
    assert!(widest < 1.95, "{widest}");
}

#[test]
fn the_stream_is_splitmix64() {
    let mut rng = Rng::new(1234567);
    let published = [
        6457827717110365317,
        3203168211198807973,
        9817491932198370423,
    ];
    assert_eq!([(); 3].map(|()| rng.next_u64()), published);
    assert_eq!(
        [0, 1, 2].map(|place| Rng::bits_at(1234567, place)),
        published
    );
    assert_eq!(Rng::new(rng.state()).next_u32(), rng.next_u32());
}

#[test]
fn every_order_of_a_shuffle_is_as_likely() {
    let (mut rng, mut counts) = (Rng::new(0), HashMap::new());
    for _ in 0..24_000 {
        let mut items = [0, 1, 2, 3];
        rng.shuffle(&mut items);
        *counts.entry(items).or_insert(0) += 1;
    }
    assert_eq!(counts.len(), 24);
    assert!(
        counts.values().all(|count| (870..1130).contains(count)),
        "{counts:?}"
    );
    rng.shuffle::<u8>(&mut []);
    assert_eq!([rng.below(0), rng.below(1)], [0, 0]);
    assert_distributed(
        (0..DRAWS)
            .map(|_| rng.below(usize::MAX) as f64 / usize::MAX as f64)
            .collect(),
    );
    assert_distributed((0..DRAWS).map(|_| rng.next_f32().into()).collect());
}

#[test]
fn values_follow_their_distributions() -> Result {
    let (ctx, rng) = (context(), &mut Rng::new(1));
    for dtype in [DType::F32, DType::F64] {
        ctx.set_defaults(dtype);
        assert_distributed(values(
            &ctx.uniform([DRAWS], -1.0, 3.0, rng)?.affine(0.25, 0.25)?,
        ));
        assert_distributed(values(&ctx.rand([DRAWS], rng)?));
        for standard in [
            ctx.normal([DRAWS], 5.0, 2.0, rng)?.affine(0.5, -2.5)?,
            ctx.randn([DRAWS], rng)?,
        ] {
            assert_distributed(values(&standard.div(2f64.sqrt())?.erf()?.affine(0.5, 0.5)?));
            let kurtosis = values(&standard.pow(4)?.sum_all()?)[0] / DRAWS as f64;
            assert!((kurtosis - 3.0).abs() < 0.2, "{kurtosis}");
        }
    }
    Ok(())
}

#[test]
fn neighbours_draws_seeds_and_forks_are_uncorrelated() -> Result {
    let (ctx, rng) = (context(), &mut Rng::new(2));
    let long = ctx.randn([DRAWS + 1], rng)?;
    let others = [&mut rng.fork(), rng, &mut Rng::new(3)].map(|rng| ctx.randn([DRAWS], rng));
    for other in others.into_iter().chain([long.slice(0, 1..)]) {
        let covariance = values(&(long.slice(0, ..DRAWS)? * other)?.sum_all()?)[0] / DRAWS as f64;
        assert!(covariance.abs() < 0.02, "{covariance}");
    }
    Ok(())
}

#[test]
fn rounding_never_reaches_the_upper_limit() -> Result {
    let ctx = context();
    for (dtype, low, high) in [
        (DType::BF16, 0.0, 1.0),
        (DType::F16, -1.0, 1.0),
        (DType::F32, 1e7, 1e7 + 2.0),
    ] {
        let drawn =
            ctx.with_defaults(dtype, || ctx.uniform([DRAWS], low, high, &mut Rng::new(4)))?;
        assert!(
            values(&drawn).iter().all(|x| (low..high).contains(x)),
            "{dtype}"
        );
    }
    assert_eq!(
        values(&ctx.uniform([2], 3.0, 3.0, &mut Rng::new(0))?),
        [3.0; 2]
    );
    Ok(())
}

#[test]
fn values_depend_on_neither_strides_nor_device() -> Result {
    let want = values(&context().rand([30, 70], &mut Rng::new(5))?);
    metered(|ctx, _| {
        let base = ctx.zeros([140, 30])?;
        let view = base.slice_step(0, .., 2)?.flip(0)?.t()?;
        view.fill_uniform(0.0, 1.0, &mut Rng::new(5))?;
        assert_eq!(values(&view), want);
        assert_eq!(values(&base.slice_step(0, 1.., 2)?), [0.0; 2100]);
        let [strided, dense] =
            [view.clone(), view.copy()?].map(|x| x.dropout(0.5, &mut Rng::new(6)));
        assert_eq!(values(&strided?), values(&dense?));
        Ok(())
    })
}

#[test]
fn dropout_keeps_the_mean_and_its_gradient_meets_the_same_mask() -> Result {
    let rng = &mut Rng::new(7);
    let x = context().ones([200, 200])?.require_grad()?.t()?;
    let y = x.dropout(0.75, rng)?;
    let thinned = values(&y);
    assert!(thinned.iter().all(|&y| y == 0.0 || y == 4.0));
    assert!((thinned.iter().sum::<f64>() / 40_000.0 - 1.0).abs() < 0.03);
    assert_eq!(values(&slope(&y, &x)?), thinned);
    y.sum_all()?.backward()?;
    assert_eq!(values(&x.grad()?), thinned);
    assert_ne!(values(&x.dropout(0.75, rng)?), thinned);
    assert_eq!(values(&x.dropout(0.0, rng)?), [1.0; 40_000]);
    assert_eq!(values(&x.dropout(1.0, rng)?), [0.0; 40_000]);
    Ok(())
}

#[test]
fn multinomial_draws_in_proportion_to_the_weights() -> Result {
    let weights = [1.0f32, 0.0, 5.0, 2.0];
    let rows = context()
        .zeros([DRAWS / 10, 4])?
        .add(context().from_slice(&weights, [4])?)?;
    for dtype in [DType::F32, DType::F64, DType::BF16] {
        let drawn = rows.cast(dtype)?.multinomial(&mut Rng::new(5))?;
        assert_eq!(
            (drawn.dims(), drawn.dtype()),
            (&[DRAWS / 10, 1][..], DType::I32)
        );
        let drawn = values(&drawn);
        for (place, weight) in weights.into_iter().enumerate() {
            let count = drawn.iter().filter(|&&it| it == place as f64).count() as f64;
            let expected = f64::from(weight) / 8.0 * drawn.len() as f64;
            assert!(
                (count - expected).abs() <= 3.0 * expected.sqrt(),
                "{dtype}: {count} of {place}"
            );
        }
    }
    Ok(())
}

#[test]
fn multinomial_refuses_what_is_no_distribution() -> Result {
    let mut rng = Rng::new(5);
    for bad in [
        [0.0, 0.0],
        [1.0, -0.5],
        [f32::NAN, 1.0],
        [1.0, f32::INFINITY],
    ] {
        let rows = context().from_slice([[1.0, 2.0], bad].as_flattened(), [2, 2])?;
        let error = crate::message(rows.multinomial(&mut rng));
        assert!(error.starts_with("multinomial: weights must be"), "{error}");
    }
    let error = crate::message(crate::vector(&[1, 2]).multinomial(&mut rng));
    assert_eq!(error, "multinomial: not defined for i32: cast first");
    assert_eq!(rng, Rng::new(5));
    Ok(())
}
