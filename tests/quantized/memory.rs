//! What layers keep for backward, and what happens when memory runs out.

use demitasse::alloc::{DryRun, Planned, Planner};
use demitasse::prelude::*;
use demitasse::quantized::{Gate, Layer, Lstm, Quantization, QuantizedTensor};
use demitasse::{ConvOptions, ErrorKind, PoolOptions, Portable};

use crate::player::{check, load};
use crate::watched;

const TENTHS: Quantization = Quantization::new(0.1, 0);

/// A pointwise convolution of 64 channels, whose weights are borrowed.
fn pointwise<'c>(ctx: &'c Context<'c>) -> Result<Layer<'c>> {
    let weight = QuantizedTensor::new(ctx.borrow(&[1i8; 4096], [64, 1, 1, 64])?, TENTHS)?;
    Layer::conv2d(&weight, None, TENTHS, TENTHS, ConvOptions::new())
}

fn image<'c>(ctx: &'c Context<'c>) -> Result<QuantizedTensor<'c>> {
    QuantizedTensor::new(ctx.borrow(&[1i8; 8000], [1, 25, 5, 64])?, TENTHS)
}

#[test]
fn inference_takes_only_the_bytes_of_its_result() {
    watched(|ctx, storage| {
        let (layer, x) = (pointwise(ctx)?, image(ctx)?);
        let before = storage.live_bytes();
        storage.reset_peak();
        layer.forward(&x)?;
        assert_eq!((before, storage.peak() - before), (4 + 8, 8000));
        Ok(())
    });
}

#[test]
fn a_layer_keeps_a_bit_for_each_output_and_its_input_only_for_a_trained_weight() {
    watched(|ctx, storage| {
        let [mut first, mut second] = [pointwise(ctx)?, pointwise(ctx)?];
        first.train_bias()?;
        second.train_bias()?;
        let kept = |second: &_| -> Result<usize> {
            let run = || Layer::forward(second, &first.forward(&image(ctx)?)?);
            // The first call gives the biases their bytes.
            run()?;
            let before = storage.live_bytes();
            let y = run()?;
            Ok(storage.live_bytes() - before - y.levels().numel())
        };
        assert_eq!(kept(&second)?, 2 * 1000);
        second.train_weight()?;
        // The trained weight's levels are kept too, for the input's gradient.
        assert_eq!(kept(&second)?, 2 * 1000 + 8000 + 4096);
        Ok(())
    });
}

#[test]
fn clipping_and_requantizing_take_no_floats() {
    watched(|ctx, storage| {
        let mut layer = pointwise(ctx)?;
        layer.train_bias()?;
        let x = layer.forward(&image(ctx)?)?;
        let before = storage.live_bytes();
        storage.reset_peak();
        let results = [x.relu(TENTHS)?, x.requantize(TENTHS)?, x.clamp(0.0, 6.0)?];
        assert_eq!(storage.peak() - before, results.len() * (8000 + 1000));
        Ok(())
    });
}

#[test]
fn views_pass_gradients_with_no_floats() {
    watched(|ctx, storage| {
        let reals = ctx.zeros([2, 3, 4])?.require_grad()?;
        let x = reals.quantize(TENTHS)?;
        let before = storage.live_bytes();
        storage.reset_peak();
        let part = x.rearrange(|x| x.select(0, 1)?.t()?.flip(0))?;
        let part = part.rearrange(|x| x.narrow(0, 1, 2))?;
        assert_eq!(storage.peak(), before);
        let seed = ctx.arange(1, 7, 1)?.view([2, 3])?;
        part.dequantize()?.mul(seed)?.sum_all()?.backward()?;
        let mut wanted = [0.0; 24];
        wanted[12..].copy_from_slice(&[0., 4., 1., 0., 0., 5., 2., 0., 0., 6., 3., 0.]);
        assert_eq!(reals.grad()?.to_vec::<f32>()?, wanted);
        Ok(())
    });
}

#[test]
fn an_lstm_keeps_no_floats_of_its_frozen_weights_or_its_input() {
    watched(|ctx, storage| {
        let (steps, inputs, units) = (10, 1024, 4);
        let weight = |dims| QuantizedTensor::new(ctx.zeros(dims)?.cast(DType::I8)?, TENTHS);
        let bias = ctx.zeros([units])?;
        let gate = Gate::new(weight([units, inputs])?, weight([units, units])?, bias);
        let lstm = Lstm::new([(); 4].map(|()| gate.clone()), TENTHS, TENTHS, 0.25, 0.0)?;
        let x = ctx.zeros([1, steps, inputs])?.require_grad()?;
        let x = x.quantize(TENTHS)?;
        let before = storage.live_bytes();
        storage.reset_peak();
        let y = lstm.forward(&x, &mut lstm.zero_state(1)?)?;
        assert!(storage.peak() - before < 64 * steps * units);
        y.dequantize()?.sum_all()?.backward()
    });
}

#[test]
fn other_operations_keep_at_most_the_levels_of_their_inputs() {
    fn times_frozen_weights<'c>(x: &QuantizedTensor<'c>) -> Result<QuantizedTensor<'c>> {
        let levels = x.levels().context().borrow(&[1i8; 640], [64, 10])?;
        x.matmul(&QuantizedTensor::new(levels, TENTHS)?, TENTHS)
    }
    type Function = for<'c> fn(&QuantizedTensor<'c>) -> Result<QuantizedTensor<'c>>;
    let functions: [(Function, usize); 9] = [
        (|x| x.add(x, TENTHS), 0),
        (|x| x.avg_pool2d(PoolOptions::new(2)), 0),
        (|x| x.mean([1], true, TENTHS), 0),
        (|x| x.max_pool2d(PoolOptions::new(2)), 8000),
        (|x| x.hardswish(TENTHS), 8000),
        (|x| x.softmax(1.0), 8000),
        (|x| x.mul(x, TENTHS), 8000),
        (times_frozen_weights, 8000),
        (|x| x.rearrange(|x| x.transpose(1, 2))?.tanh(), 8000),
    ];
    for (place, (function, wanted)) in functions.into_iter().enumerate() {
        watched(|ctx, storage| {
            let mut layer = pointwise(ctx)?;
            layer.train_bias()?;
            layer.forward(&image(ctx)?)?;
            let before = storage.live_bytes();
            let y = function(&layer.forward(&image(ctx)?)?)?;
            let (len, layers_bits) = (y.levels().numel(), 1000);
            let kept = storage.live_bytes() - before - layers_bits - len - len.div_ceil(8);
            assert_eq!(kept, wanted, "function {place}");
            y.dequantize()?.sum_all()?.backward()
        });
    }
}

#[test]
fn a_wide_layer_passes_its_gradient_without_all_its_weights_as_floats() {
    watched(|ctx, storage| {
        let (rng, outputs) = (&mut Rng::new(2), 1100);
        let weight = ctx.randn([outputs, 256], rng)?.quantize_symmetric(0)?;
        let x = ctx.rand([1, 256], rng)?.require_grad()?;
        let layer = Layer::dense(&weight, None, TENTHS, Quantization::new(1.0, 0))?;
        let loss = layer
            .forward(&x.quantize(TENTHS)?)?
            .dequantize()?
            .sum_all()?;
        let before = storage.live_bytes();
        storage.reset_peak();
        loss.backward()?;
        assert!(storage.peak() - before < weight.levels().numel());
        let error = x.grad()?.sub(weight.dequantize()?.sum([0], true)?)?;
        assert!(error.abs()?.max_all()?.item::<f32>()? < 1e-3);
        Ok(())
    });
}

#[test]
fn running_out_of_memory_anywhere_is_an_error_and_leaks_nothing() {
    let folder = std::path::Path::new("tests/quantized/cases");
    let mut cases = load(folder, "gradients.jsonl");
    cases.dedup_by_key(|case| case["steps"][0]["op"].clone());
    for case in &cases {
        watched(|ctx, storage| {
            for failing in 0.. {
                storage.fail_from(failing);
                let outcome = check(ctx, case);
                storage.stop_failing();
                match outcome {
                    Err(error) => assert_eq!(error.kind(), ErrorKind::OutOfMemory),
                    Ok(difference) => {
                        assert_eq!(difference, None);
                        break;
                    }
                }
            }
            Ok(())
        });
    }
}

#[test]
fn a_dry_run_plans_a_training_step_exactly() -> Result {
    fn prepare<'c>(ctx: &'c Context<'c>) -> Result<Layer<'c>> {
        let weight = ctx.ones([40, 1, 1, 64])?.quantize_symmetric(0)?;
        let mut layer = Layer::conv2d(&weight, None, TENTHS, TENTHS, ConvOptions::new())?;
        layer.train_bias().map(|()| layer)
    }
    fn step(layer: &Layer<'_>) -> Result {
        layer.zero_grad();
        let maps = layer.forward(&image(layer.weight.context())?)?;
        let scores = maps.mean([1, 2], false, TENTHS)?.softmax(1.0)?;
        scores.dequantize()?.sum_all()?.backward()
    }
    let (mut tables, mut work, dry) = (
        Box::new_uninit_slice(1 << 16),
        vec![0; 1 << 20],
        DryRun::new(),
    );
    let planner = Planner::new(&mut work, &dry);
    let ctx = Context::new(&mut tables, &dry, &planner)?;
    let layer = prepare(&ctx)?;
    let plan = planner.plan(&ctx, || step(&layer))?;

    let (mut tables, mut bytes) = (
        Box::new_uninit_slice(plan.table_bytes()),
        vec![0; plan.arena_bytes()],
    );
    let planned = Planned::new(plan, &mut bytes)?;
    let ctx = Context::new(&mut tables, &Portable, &planned)?;
    let layer = prepare(&ctx)?;
    (0..3).try_for_each(|_| step(&layer))
}
