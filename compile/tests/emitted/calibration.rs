//! From floats to int8.

use demitasse::compile::emit::Options;
use demitasse::compile::{Passes, Program};
use demitasse::prelude::*;
use demitasse::{ConvOptions, PoolOptions};

use crate::trial::{Outcome, T, Trial};

#[test]
fn a_calibrated_network_stays_close_and_keeps_its_values_as_levels() -> Outcome {
    let (ctx, rng, mut trial) = (
        demitasse::context(),
        &mut Rng::new(5),
        Trial::new("calibration"),
    );
    let mut draw = |dims: &[usize]| ctx.uniform(dims, -0.3, 0.3, rng);
    let (stem, depthwise, pointwise) = (
        draw(&[12, 1, 3, 3])?,
        draw(&[12, 1, 3, 2])?,
        draw(&[12, 12, 1, 1])?,
    );
    let (bias, head, head_bias) = (draw(&[12])?, draw(&[5, 12])?, draw(&[5])?);
    // A channel with no weights to speak of must keep its bias.
    stem.select(0, 3)?.mul_assign(1e-12)?;
    let forward = |x: &T| {
        let x = x
            .conv2d(&stem, Some(&bias), ConvOptions::new().padding(1))?
            .relu()?;
        let x = x.max_pool2d_with(PoolOptions::new(2))?;
        let same = ConvOptions::new().pad(demitasse::Padding::Same).groups(12);
        let y = x.conv2d(&depthwise, None, same)?.clamp(0.0, 0.1)?;
        let x = y
            .conv2d(&pointwise, Some(&bias), ConvOptions::new())?
            .add(&x)?
            .relu()?;
        x.mean([2, 3], false)?.linear(&head, Some(&head_bias))
    };
    let samples = (0..8)
        .map(|_| Ok(vec![draw(&[1, 1, 16, 12])?.mul(4.0)?]))
        .collect::<Result<Vec<_>>>()?;
    let mut program = Program::record(ctx, &(), &mut (), &[&samples[0][0]], |_, x| {
        Ok([forward(&x[0])?])
    })?;

    assert!(program.quantize(&(), &[]).is_err());
    assert!(
        program
            .quantize(&(), &[vec![samples[0][0].log()?]])
            .unwrap_err()
            .to_string()
            .contains("NaN")
    );
    assert_eq!(program.quantize(&(), &samples)?, 4);
    program.optimize(Passes::for_firmware())?;
    let emitted = trial.add(&program, &Options::new("calibrated"))?;
    let first_map = 16 * 12 * 12;
    assert!(emitted.work_bytes() < 2 * first_map, "{program}");
    for sample in &samples[..2] {
        let (exact, close) = (
            forward(&sample[0])?,
            program.replay(&(), &mut (), &[&sample[0]])?,
        );
        let error = exact.sub(&close[0])?.abs()?.max([], false)?.item::<f32>()?;
        assert!(0.0 < error && error < 0.01, "{error}");
        trial.run(sample, "", close);
    }
    trial.finish()
}

#[test]
fn an_input_of_one_number_is_refused_if_it_alone_feeds_a_layer() -> Outcome {
    let (ctx, rng) = (demitasse::context(), &mut Rng::new(0));
    let (weight, varied) = (ctx.randn([4, 8], rng)?, ctx.randn([1, 8], rng)?);
    let (zeros, ones) = (ctx.zeros([1, 8])?, ctx.ones([1, 8])?);
    let quantize = |samples: &[[&T; 3]]| {
        let mut program = Program::record(ctx, &weight, &mut (), &[&varied; 3], |_, x| {
            let masked = x[0].mul(&x[1])?.linear(&weight, None)?;
            Ok([masked.add(&x[2].tanh()?.linear(&weight, None)?)?])
        })?;
        let samples = samples.iter().map(|it| it.map(T::clone).to_vec());
        program.quantize(&weight, &Vec::from_iter(samples))
    };
    assert_eq!(quantize(&[[&varied, &ones, &varied]])?, 2);
    assert_eq!(quantize(&[[&zeros; 3], [&ones; 3]])?, 2);
    for flat in [&zeros, &ones] {
        let error = quantize(&[[&varied, &ones, flat]; 2]).unwrap_err();
        assert!(
            error.to_string().contains("input 2 is one number"),
            "{error}"
        );
    }
    Ok(())
}
