//! Chains of int8 layers and their gradients, whose outputs overwrite their inputs.

use demitasse::compile::{Passes, Program};
use demitasse::prelude::*;
use demitasse::quantized::onnx::{self, Product, Scaling};
use demitasse::quantized::{Layer, Quantization, QuantizedTensor};
use demitasse::{ConvOptions, ConvTransposeOptions, Padding, PoolOptions};

use crate::trial::{Outcome, T, Trial};

const LEVELS: Quantization = Quantization::new(0.02, -7);

fn weight(dims: &[usize], axis: isize, rng: &mut Rng) -> Result<QuantizedTensor<'static>> {
    let depth = dims.iter().product::<usize>() / dims[axis as usize];
    let bound = (3.0 / depth as f64).sqrt();
    demitasse::context()
        .uniform(dims, -bound, bound, rng)?
        .quantize_symmetric(axis)
}

fn image(dims: [usize; 4], rng: &mut Rng) -> Result<T> {
    demitasse::context()
        .uniform(dims, -128.0, 127.0, rng)?
        .cast(DType::I8)
}

fn random_layer(x: &QuantizedTensor<'static>, rng: &mut Rng) -> Result<Layer<'static>> {
    let (&[_, height, width, channels], outputs) = (x.dims().as_array().unwrap(), 1 + rng.below(9));
    let mut size = |len: usize, most: usize| if len > 8 { 1 + rng.below(most) } else { 1 };
    let [kernel, stride, dilation] = [4, 3, 2].map(|most| [size(height, most), size(width, most)]);
    // Padding wider than the kernel makes bands that read nothing.
    let options = match rng.below(5) {
        0 => ConvOptions::new(),
        1 => ConvOptions::new().padding([if height > 1 { 5 } else { 0 }, 3]),
        2 => ConvOptions::new().pad(Padding::sides([height.min(5) - 1, 0], [0, 4])),
        _ => ConvOptions::new().pad(Padding::Same),
    };
    let options = options.stride(stride).dilation(dilation);
    let groups = if channels % 2 == 0 {
        1 + rng.below(2)
    } else {
        1
    };
    match rng.below(3) {
        0 => Layer::depthwise_conv2d(
            &weight(
                &[1, kernel[0], kernel[1], channels * (1 + outputs / 7)],
                3,
                rng,
            )?,
            None,
            LEVELS,
            LEVELS,
            options,
        ),
        _ => Layer::conv2d(
            &weight(
                &[outputs * groups, kernel[0], kernel[1], channels / groups],
                0,
                rng,
            )?,
            None,
            LEVELS,
            LEVELS,
            options.groups(groups),
        ),
    }
}

/// An input, and four layers that follow each other.
fn random_chain(seed: u64, rng: &mut Rng) -> Result<(T, Vec<Layer<'static>>)> {
    let dims = [
        if seed % 5 == 3 { 2 } else { 1 },
        if seed.is_multiple_of(4) {
            1
        } else {
            12 + rng.below(20)
        },
        9 + rng.below(24),
        1 + rng.below(6),
    ];
    let input = image(dims, rng)?;
    let (mut x, mut layers) = (QuantizedTensor::new(input.clone(), LEVELS)?, Vec::new());
    for _ in 0..4 {
        layers.push(random_layer(&x, rng)?);
        x = layers[layers.len() - 1].forward(&x)?;
    }
    Ok((input, layers))
}

#[test]
fn random_chains_of_layers_give_the_same_bits() -> Outcome {
    let mut trial = Trial::new("levels");
    for seed in 0..12 {
        let rng = &mut Rng::new(seed);
        let (image, layers) = random_chain(seed, rng)?;
        let input = [image];
        trial.add_function(&format!("chain_{seed}"), seed % 2 == 1, &input, |it| {
            let x = QuantizedTensor::new(it[0].clone(), LEVELS)?;
            Ok(vec![
                layers
                    .iter()
                    .try_fold(x, |x, layer| layer.forward(&x))?
                    .levels()
                    .clone(),
            ])
        })?;
    }

    let rng = &mut Rng::new(99);
    let (input, same) = (
        [image([1, 32, 8, 8], rng)?],
        ConvOptions::new().pad(Padding::Same),
    );
    let conv = Layer::conv2d(&weight(&[8, 3, 3, 8], 0, rng)?, None, LEVELS, LEVELS, same)?;
    let deep = trial.add_function("deep", true, &input, |it| {
        let x = QuantizedTensor::new(it[0].clone(), LEVELS)?;
        Ok(vec![
            (0..6)
                .try_fold(x, |x, _| conv.forward(&x))?
                .levels()
                .clone(),
        ])
    })?;
    assert!(
        deep.work_bytes() <= 2048 * 5 / 4,
        "{} bytes",
        deep.work_bytes()
    );

    let dense = Layer::dense(&weight(&[7, 2048], 0, rng)?, None, LEVELS, LEVELS)?;
    trial.add_function("others", true, &input, |it| {
        let x = QuantizedTensor::new(it[0].clone(), LEVELS)?;
        let (y, wide) = (conv.forward(&x)?, Quantization::new(0.031, 5));
        let row = QuantizedTensor::new(y.levels().reshape([1, 2048])?, LEVELS)?;
        let results = [
            x.add(&y, wide.relu())?,
            x.sub(&y.tanh()?, wide)?,
            x.mul(&y.mean([1, 2], true, LEVELS)?, wide)?,
            x.div(&y, wide)?
                .prelu(&x, wide)?
                .squared_difference(&y, wide)?,
            x.elu(wide)?
                .hardswish(LEVELS)?
                .leaky_relu(0.2, wide)?
                .requantize(LEVELS)?
                .sigmoid()?,
            x.rsqrt(wide)?.l2_normalize()?,
            x.matmul(&y, wide)?.log_softmax()?,
            x.max_pool2d(PoolOptions::new([3, 2]))?
                .avg_pool2d(PoolOptions::new(2).stride(1))?,
            dense
                .forward(&row)?
                .softmax(1.5)?
                .dequantize()?
                .quantize(LEVELS)?,
        ];
        Ok(results.iter().map(|it| it.levels().clone()).collect())
    })?;
    trial.finish()
}

/// The gradients of an input and of each layer's bias, where the loss is a sum of squares of the result.
/// With `skips`, a layer that keeps the dims has a residual sum around it.
fn gradients(input: &T, layers: &[Layer<'static>], skips: bool) -> Result<Vec<T>> {
    let mut leaves = vec![input.cast(DType::F32)?.mul(0.02)?.require_grad()?];
    let mut x = leaves[0].quantize(LEVELS)?;
    for mut layer in layers.iter().cloned() {
        layer.train_bias()?;
        let y = layer.forward(&x)?;
        x = match skips && y.dims() == x.dims() {
            true => y.add(&x, LEVELS)?,
            false => y,
        };
        leaves.extend(layer.bias);
    }
    x.dequantize()?.square()?.sum_all()?.mul(0.1)?.backward()?;
    leaves.iter().map(Tensor::grad).collect()
}

#[test]
fn gradients_through_levels_are_those_through_floats() -> Outcome {
    let (ctx, mut trial) = (demitasse::context(), Trial::new("gradients"));
    for seed in 0..8 {
        let rng = &mut Rng::new(100 + seed);
        let (input, mut layers) = random_chain(seed, rng)?;
        let (channels, same) = (input.dims()[3], ConvOptions::new().pad(Padding::Same));
        let first = match seed % 3 {
            0 => Layer::dense(&weight(&[channels; 2], 0, rng)?, None, LEVELS, LEVELS)?,
            _ => {
                let weight = weight(&[channels, 3, 2, channels], 0, rng)?;
                Layer::conv2d(&weight, None, LEVELS, LEVELS, same)?
            }
        };
        layers.insert(0, first);
        let step = |it: &[T]| gradients(&it[0], &layers, seed % 2 == 0);
        let input = [input];
        trial.add_function(&format!("chain_{seed}"), true, &input, step)?;

        let mut program = Program::record(ctx, &(), &mut (), &[&input[0]], |_, it| step(it))?;
        program.optimize(Passes::for_firmware())?;
        let narrow = [
            "quantized_input_gradient(",
            "quantized_depthwise_input_gradient(",
        ];
        let counts = narrow.map(|name| program.to_string().matches(name).count());
        assert_eq!(counts[0] + counts[1], layers.len(), "{program}");
        for (got, wanted) in program
            .replay(&(), &mut (), &[&input[0]])?
            .iter()
            .zip(step(&input)?)
        {
            let error = got.sub(&wanted)?.abs()?.div(wanted.abs()?.add(1.0)?)?;
            assert!(
                error.to_vec::<f32>()?.iter().all(|&it| it < 2e-4),
                "seed {seed}"
            );
        }
    }

    // Backward keeps one map of floats, a few of its rows, and a bit for each output.
    let (rng, same) = (&mut Rng::new(7), ConvOptions::new().pad(Padding::Same));
    let depthwise = weight(&[1, 3, 3, 16], 3, rng)?;
    let pointwise = weight(&[16, 1, 1, 16], 0, rng)?;
    let pair = [
        Layer::depthwise_conv2d(&depthwise, None, LEVELS, LEVELS, same)?,
        Layer::conv2d(&pointwise, None, LEVELS, LEVELS, same)?,
    ];
    let deep = trial.add_function("deep", true, &[image([1, 32, 8, 16], rng)?], |it| {
        let (mut x, mut biases) = (QuantizedTensor::new(it[0].clone(), LEVELS)?, Vec::new());
        for mut layer in pair.iter().cycle().take(8).cloned() {
            layer.train_bias()?;
            x = layer.forward(&x)?;
            biases.extend(layer.bias);
        }
        x.mean([1, 2], false, LEVELS)?
            .dequantize()?
            .sum_all()?
            .backward()?;
        biases.iter().map(Tensor::grad).collect()
    })?;
    let (map, row, bits) = (4 * 4096, 4 * 128, 8 * 4096 / 8);
    assert!(
        deep.work_bytes() <= map + 3 * row + bits,
        "{}",
        deep.work_bytes()
    );
    // Their levels take 400 bytes, and as floats they would take 1,600.
    assert!(deep.weight_bytes() < 1200, "{}", deep.weight_bytes());

    // A dense layer of one row would have its weights packed, were they not needed as they are.
    let dense = Layer::dense(&weight(&[20, 100], 0, rng)?, None, LEVELS, LEVELS)?;
    let row = trial.add_function("row", true, &[ctx.randn([1, 100], rng)?], |it| {
        let x = it[0].copy()?.require_grad()?;
        dense
            .forward(&x.quantize(LEVELS)?)?
            .dequantize()?
            .sum_all()?
            .backward()?;
        Ok(vec![x.grad()?])
    })?;
    assert!(row.weight_bytes() < 3000, "{}", row.weight_bytes());
    trial.finish()
}

#[test]
fn every_layer_clips_its_levels() -> Outcome {
    let (mut trial, rng) = (Trial::new("clips"), &mut Rng::new(8));
    let (input, to) = ([image([1, 4, 4, 4], rng)?], LEVELS.clamp(-0.5, 0.5));
    let (plain, transposed) = (ConvOptions::new(), ConvTransposeOptions::new());
    let (filters, matrix) = (weight(&[4, 2, 2, 4], 0, rng)?, weight(&[16, 64], 0, rng)?);
    let layers = [
        Layer::conv2d(&filters, None, LEVELS, to, plain)?,
        Layer::conv_transpose2d(&filters, None, LEVELS, to, transposed)?,
        Layer::depthwise_conv2d(&weight(&[1, 2, 2, 4], 3, rng)?, None, LEVELS, to, plain)?,
        Layer::dense(&weight(&[4, 4], 0, rng)?, None, LEVELS, to)?,
    ];
    // A single row has its weights packed for some targets.
    let of_one_row = Layer::dense(&matrix, None, LEVELS, to)?;
    for (name, is_optimized) in [("plain", false), ("optimized", true)] {
        trial.add_function(name, is_optimized, &input, |it| {
            let x = QuantizedTensor::new(it[0].clone(), LEVELS)?;
            let row = of_one_row.forward(&x.rearrange(|it| it.reshape([1, 64]))?);
            let results = layers.iter().map(|layer| layer.forward(&x)).chain([row]);
            results.map(|it| Ok(it?.levels().clone())).collect()
        })?;
    }
    trial.finish()
}

#[test]
fn fused_onnx_operators_give_the_same_bits() -> Outcome {
    let (mut trial, ctx, rng) = (Trial::new("onnx"), demitasse::context(), &mut Rng::new(5));
    let input = [ctx.uniform([2, 7, 6, 4], -3.0, 3.0, rng)?];
    let (scale, zero) = (
        ctx.from_slice(&[0.02f32], [])?,
        ctx.from_slice(&[120u8], [])?,
    );
    let (filters, matrix) = (
        image([6, 3, 2, 2], rng)?,
        image([1, 1, 6, 5], rng)?.reshape([6, 5])?,
    );
    let conv = Product {
        input_zero: Some(zero.clone()),
        weight_zero: Some(image([1, 1, 1, 6], rng)?),
        scaling: Some(Scaling {
            multipliers: ctx.uniform([6], 0.001, 0.004, rng)?,
            bias: Some(ctx.uniform([6], -9e3, 9e3, rng)?.cast(DType::I32)?),
            output_zero: Some(ctx.from_slice(&[-9i8], [])?),
        }),
    };
    let options = ConvOptions::new().stride([2, 1]).dilation([1, 2]).groups(2);
    let options = options.pad(Padding::sides([1, 0], [2, 3]));
    let bias = ctx.uniform([5], -1.0, 1.0, rng)?;
    trial.add_function("fused", true, &input, |it| {
        let levels = conv.conv2d(&onnx::quantize(&it[0], &scale, &zero)?, &filters, options)?;
        let sums = |matrix: &T| Product::default().matmul(&levels, matrix);
        let reals = sums(&matrix)?.cast(DType::F32)?.mul(&scale)?.add(&bias)?;
        Ok(vec![sums(&matrix.t()?.contiguous()?.t()?)?, reals, levels])
    })?;
    let halves = [ctx.arange(-2.5, 3.0, 1.0)?];
    trial.add_function("ties", true, &halves, |it| {
        Ok(vec![onnx::quantize(&it[0], &ctx.ones([])?, &zero)?])
    })?;
    trial.finish()
}

/// Outputs go a few at a time: within a group, over several groups, or singly.
#[test]
fn onnx_convolutions_of_any_groups_give_the_same_bits() -> Outcome {
    let (mut trial, rng) = (Trial::new("onnx_groups"), &mut Rng::new(6));
    let input = [image([1, 5, 4, 12], rng)?];
    let mut layers = Vec::new();
    for (groups, outputs, is_symmetric) in [
        (1, 8, true),
        (1, 5, false),
        (2, 4, false),
        (4, 12, true),
        (12, 12, false),
    ] {
        let product = Product {
            input_zero: Some(image([1; 4], rng)?),
            weight_zero: Some(image([1, 1, 1, outputs], rng)?).filter(|_| !is_symmetric),
            scaling: None,
        };
        let options = ConvOptions::new().padding([1, 2]).groups(groups);
        layers.push((product, image([outputs, 2, 3, 12 / groups], rng)?, options));
    }
    trial.add_function("groups", true, &input, |it| {
        (layers.iter())
            .map(|(product, filters, options)| product.conv2d(&it[0], filters, *options))
            .collect()
    })?;
    trial.finish()
}
