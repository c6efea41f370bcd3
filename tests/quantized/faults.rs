//! Faults that other runtimes have shipped, and edges that TFLite Micro cannot judge.

use demitasse::alloc::Heap;
use demitasse::prelude::*;
use demitasse::quantized::onnx::{self, Product, Scaling};
use demitasse::quantized::{Layer, Quantization, QuantizedTensor};
use demitasse::{ConvOptions, Cpu, Device, Padding, PoolOptions, Portable, Tables};

use crate::{WHOLE, levels, watched};

#[test]
fn each_output_of_a_dense_layer_has_its_own_scale() {
    watched(|ctx, _| {
        let scales = ctx.from_slice(&[1.0f32, 0.5, 0.25], [3])?;
        let weight =
            QuantizedTensor::per_channel(ctx.from_slice(&[8i8; 3], [3, 1])?, 0, scales, None)?;
        let y =
            Layer::dense(&weight, None, WHOLE, WHOLE)?.forward(&levels(ctx, &[10], [1], WHOLE)?)?;
        assert_eq!(y.levels().to_vec::<i8>()?, [80, 40, 20]);
        Ok(())
    });
}

/// Few sums tell the two multipliers apart, so the oracle's cases might not.
#[test]
fn only_a_dense_layer_with_one_scale_multiplies_its_scales_in_f32() {
    watched(|ctx, _| {
        let [input, scale, output] = [0.1, 0.3, 0.7].map(|it| Quantization::new(it, 0));
        let (in_f32, in_f64) = ([1_472_560_299, -4], [1_472_560_321, -4]);
        let weight = levels(ctx, &[1, 1], [2, 1], scale)?;
        let scales = ctx.from_slice(&[scale.scale; 2], [2])?;
        let per_channel = QuantizedTensor::per_channel(weight.levels().clone(), 0, scales, None)?;
        let filter = levels(ctx, &[1], [1; 4], scale)?;
        for (layer, multiplier) in [
            (Layer::dense(&weight, None, input, output)?, in_f32),
            (Layer::dense(&per_channel, None, input, output)?, in_f64),
            (
                Layer::conv2d(&filter, None, input, output, ConvOptions::new())?,
                in_f64,
            ),
        ] {
            assert_eq!(layer.multipliers.to_vec::<i32>()?[..2], multiplier);
        }
        Ok(())
    });
}

#[test]
fn a_batched_product_multiplies_its_scales_in_f32() {
    watched(|ctx, _| {
        // The multiplier is just below 4.5 that way, and just above it in f64.
        let [a, b, output] = [0.1, 0.9, 0.02].map(|it| Quantization::new(it, 0));
        let y = levels(ctx, &[1], [1, 1], a)?.matmul(&levels(ctx, &[1], [1, 1], b)?, output)?;
        assert_eq!(y.levels().item::<i8>()?, 4);
        Ok(())
    });
}

#[test]
fn onnx_operators_round_ties_to_even_before_they_add_the_zero_point() -> Result {
    for device in [&Portable as &dyn Device, &Cpu::portable(), &Cpu::new()] {
        let mut tables = Tables::<8192>::new();
        let ctx = Context::new(&mut tables, device, &Heap)?;
        let x = ctx.from_slice(&[-5i8, -3, -1, 1, 3, 5], [6, 1])?;
        let zero = ctx.from_slice(&[1i8], [])?;
        let halving = Product {
            scaling: Some(Scaling {
                multipliers: ctx.full([], 0.5)?,
                bias: None,
                output_zero: Some(zero.clone()),
            }),
            ..Product::default()
        };
        for halves in [
            onnx::quantize(&x.cast(DType::F32)?, &ctx.full([], 2.0)?, &zero)?,
            halving.matmul(&x, &ctx.from_slice(&[1i8], [1, 1])?)?,
        ] {
            assert_eq!(halves.to_vec::<i8>()?, [-1, -1, 1, 1, 3, 3]);
        }
    }
    Ok(())
}

#[test]
fn padding_holds_the_zero_point() {
    watched(|ctx, _| {
        let input = Quantization::new(1.0, -100);
        let x = levels(ctx, &[-91], [1, 1, 1, 1], input)?;
        let ones = levels(ctx, &[1; 9], [1, 3, 3, 1], WHOLE)?;
        let same = ConvOptions::new().pad(Padding::Same);
        let layers = [
            Layer::conv2d(&ones, None, input, WHOLE, same)?,
            Layer::depthwise_conv2d(&ones, None, input, WHOLE, same)?,
        ];
        for layer in layers {
            assert_eq!(layer.forward(&x)?.levels().item::<i8>()?, 9);
        }
        assert_eq!(x.pad([[1, 0]])?.dequantize()?.to_vec::<f32>()?, [0.0, 9.0]);
        let window = PoolOptions::new(3).padding(1);
        let mean = |options| x.avg_pool2d(options)?.dequantize()?.item::<f32>();
        assert_eq!(
            (mean(window)?, mean(window.count_include_pad(false))?),
            (1.0, 9.0)
        );
        Ok(())
    });
}

#[test]
fn a_zero_point_is_subtracted_in_more_than_8_bits() {
    watched(|ctx, _| {
        let input = Quantization::new(0.5, -100);
        let (x, one) = (
            levels(ctx, &[100], [1, 1], input)?,
            levels(ctx, &[1], [1, 1], WHOLE)?,
        );
        assert_eq!(x.dequantize()?.item::<f32>()?, 100.0);
        let results = [
            x.requantize(WHOLE)?,
            x.mul(&one, WHOLE)?,
            x.matmul(&one, WHOLE)?,
            x.mean([], false, WHOLE)?,
            Layer::dense(&one, None, input, WHOLE)?.forward(&x)?,
            Layer::dense(&x, None, WHOLE, WHOLE)?.forward(&one)?,
        ];
        for result in results {
            assert_eq!(result.levels().item::<i8>()?, 100);
        }
        Ok(())
    });
}

#[test]
fn sums_have_more_than_16_bits() {
    watched(|ctx, _| {
        let (input, output) = (Quantization::new(1.0, 127), Quantization::new(262_144.0, 0));
        let x = levels(ctx, &[-128; 400], [1, 20, 20, 1], input)?;
        let weight = levels(ctx, &[-128; 400], [1, 20, 20, 1], WHOLE)?;
        let row = |it: &QuantizedTensor<'_>| it.levels().to_vec::<i8>();
        let (flat_x, flat_weight) = (
            x.rearrange(|it| it.view([1, 400]))?,
            weight.rearrange(|it| it.view([1, 400]))?,
        );
        // 400 · 255 · 128 / 262,144 is 49.8.
        let results = [
            Layer::dense(&flat_weight, None, input, output)?.forward(&flat_x)?,
            Layer::conv2d(&weight, None, input, output, ConvOptions::new())?.forward(&x)?,
            Layer::depthwise_conv2d(&weight, None, input, output, ConvOptions::new())?
                .forward(&x)?,
            flat_x.matmul(&flat_weight.rearrange(Tensor::t)?, output)?,
        ];
        for result in &results {
            assert_eq!(row(result)?, [50]);
        }
        assert_eq!(row(&x.avg_pool2d(PoolOptions::new(20))?)?, [-128]);
        assert_eq!(
            row(&x.sum([], false, Quantization::new(1000.0, 0))?)?,
            [-102]
        );
        Ok(())
    });
}

#[test]
fn numbers_beyond_the_levels_saturate_and_nan_is_zero() {
    watched(|ctx, _| {
        let x = ctx.from_slice(&[f32::NAN, f32::INFINITY, -3e38, 1e10, -0.25], [5])?;
        let whole = x.quantize(Quantization::new(0.5, 7))?;
        let (scales, zeros) = (ctx.full([5], 0.5)?, ctx.from_slice(&[7i8; 5], [5])?);
        let each = x.quantize_per_channel(0, &scales, Some(&zeros))?;
        for result in [whole, each] {
            assert_eq!(result.levels().to_vec::<i8>()?, [7, 127, -128, 127, 6]);
            assert_eq!(
                result.dequantize()?.to_vec::<f32>()?,
                [0.0, 60.0, -67.5, 60.0, -0.5]
            );
        }
        Ok(())
    });
}

#[test]
fn long_softmaxes_tiny_quotients_and_division_by_zero_have_results() {
    watched(|ctx, _| {
        let shares = levels(ctx, &[3; 5000], [5000], WHOLE)?.softmax(1.0)?;
        assert_eq!(shares.levels().to_vec::<i8>()?, [-128; 5000]);
        let (a, b) = (
            levels(ctx, &[6], [], WHOLE)?,
            levels(ctx, &[0, -2], [2], WHOLE)?,
        );
        assert_eq!(a.div(&b, WHOLE)?.levels().to_vec::<i8>()?, [0, -3]);
        let (tiny, large) = (
            levels(ctx, &[0, 1, -1], [3], WHOLE)?,
            levels(ctx, &[100], [], WHOLE)?,
        );
        assert_eq!(tiny.div(&large, WHOLE)?.levels().to_vec::<i8>()?, [0; 3]);
        Ok(())
    });
}

#[test]
fn strides_change_no_result() {
    watched(|ctx, _| {
        let (rng, input) = (&mut Rng::new(1), Quantization::new(0.02, 5));
        let x = ctx.randn([2, 3, 4, 5], rng)?.quantize(input)?;
        let strided = x.rearrange(|x| x.permute([0, 2, 3, 1])?.flip(1))?;
        let dense = strided.rearrange(Tensor::copy)?;
        let weight = ctx.randn([2, 2, 2, 3], rng)?.quantize_symmetric(0)?;
        let layer = Layer::conv2d(&weight, None, input, input, ConvOptions::new())?;
        let [a, b] = [&strided, &dense].map(|x| -> Result<Vec<_>> {
            let results = [
                layer.forward(x)?,
                x.add(x, input)?,
                x.tanh()?,
                x.softmax(1.0)?,
                x.mean([0, 2], true, input)?,
                x.max_pool2d(PoolOptions::new(2))?,
            ];
            results
                .iter()
                .map(|it| it.levels().to_vec::<i8>())
                .collect()
        });
        assert_eq!(a?, b?);
        Ok(())
    });
}

/// Windows that TFLite lacks, so the float pools are the judge.
#[test]
fn pools_with_any_options_agree_with_those_in_float() {
    watched(|ctx, _| {
        let (rng, input) = (&mut Rng::new(3), Quantization::new(1.0, -9));
        let x = ctx.randn([2, 5, 7, 67], rng)?.mul(30)?.quantize(input)?;
        let reals = x.dequantize()?.permute([0, 3, 1, 2])?;
        for bits in 0..32 {
            let bit = |place: usize| bits >> place & 1;
            let options = PoolOptions::new([2, 3])
                .stride([1 + bit(0), 3])
                .padding([bit(1), 1])
                .dilation([1, 1 + bit(2)])
                .ceil_mode(bit(3) == 1)
                .count_include_pad(bit(4) == 1);
            let pairs = [
                (x.max_pool2d(options), reals.max_pool2d_with(options), 0.0),
                (x.avg_pool2d(options), reals.avg_pool2d_with(options), 0.5),
            ];
            for (got, wanted, rounding) in pairs {
                let (got, wanted) = (got?.dequantize()?, wanted?.permute([0, 2, 3, 1])?);
                assert_eq!(got.dims(), wanted.dims());
                let error = got.sub(wanted)?.abs()?.max_all()?.item::<f32>()?;
                assert!(error <= rounding, "{options:?}: {error}");
            }
        }
        Ok(())
    });
}
