//! What is refused, and how that is said.

use demitasse::prelude::*;
use demitasse::quantized::{Gate, Layer, Lstm, Quantization, QuantizedTensor};
use demitasse::{ConvOptions, ConvTransposeOptions, PadMode, PoolOptions};

use crate::{WHOLE, levels, watched};

#[track_caller]
fn refused<T>(result: Result<T>, cause: &str) {
    let message = result.err().expect("it must fail").to_string();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn bad_quantizations_are_named() {
    watched(|ctx, _| {
        let (reals, x) = (ctx.ones([2])?, levels(ctx, &[1, 2], [2], WHOLE)?);
        for scale in [0.0, -1.0, f32::NAN, f32::INFINITY] {
            let bad = Quantization::new(scale, 0);
            refused(reals.quantize(bad), "quantize: a scale must be positive");
            refused(x.add(&x, bad), "add: a scale must be positive");
            refused(x.requantize(bad), "a scale must be positive");
        }
        refused(x.clamp(2.0, 1.0), "the clip from 2 to 1 is empty");
        refused(x.requantize(Quantization::new(1e-12, 0)), "too small");
        refused(x.sub(&x, Quantization::new(1e-7, 0)), "too small");
        let ends = levels(ctx, &[127, -128], [2], Quantization::new(1.0, -128))?;
        let finest = ends.add(&ends, Quantization::new(2.5e-7, 0))?;
        assert_eq!(finest.levels().to_vec::<i8>()?, [127, 0]);
        refused(x.softmax(-1.0), "beta must be");
        refused(
            QuantizedTensor::new(reals.clone(), WHOLE),
            "must be i8, not f32",
        );
        refused(x.levels().quantize(WHOLE), "must be f32, not i8");
        let scales = ctx.from_slice(&[1.0f32, f32::NAN], [2])?;
        refused(
            reals.quantize_per_channel(0, &scales, None),
            "channel 1 is negative or not finite",
        );
        refused(
            reals.quantize_per_channel(0, &ctx.ones([3])?, None),
            "[3] must be [2]",
        );
        refused(
            reals.quantize_symmetric(0)?.tanh(),
            "one scale for the whole",
        );
        let other = x.requantize(Quantization::new(0.5, 0))?;
        refused(
            QuantizedTensor::concat(&[&x, &other], 0),
            "requantize first",
        );
        refused(
            x.choose(&other, |a, b| a.maximum(b)),
            "choose: the scales or the zero points differ",
        );
        Ok(())
    });
}

#[test]
fn layers_refuse_what_does_not_fit() {
    watched(|ctx, _| {
        let (w, x) = (
            levels(ctx, &[1; 8], [2, 1, 2, 2], WHOLE)?,
            levels(ctx, &[1; 6], [1, 1, 2, 3], WHOLE)?,
        );
        let plain = ConvOptions::new();
        let conv = |w, options| Layer::conv2d(w, None, WHOLE, WHOLE, options);
        refused(
            conv(&w, plain)?.forward(&x),
            "conv2d: the channels of the input [1, 1, 2, 3]",
        );
        refused(conv(&w, plain)?.forward(&x.tanh()?), "requantize first");
        refused(conv(&w, plain.stride(0))?.forward(&w), "stride");
        refused(conv(&w, plain.stride(1 << 16))?.forward(&w), "below 65536");
        refused(
            conv(&w, plain.dilation(2))?.forward(&w),
            "larger than the length",
        );
        refused(conv(&w, plain.groups(0)), "cannot have 0 groups");
        refused(
            conv(&w, plain.padding_mode(PadMode::Reflect)),
            "pad the input first",
        );
        let (shifted, across) = (
            w.requantize(Quantization::new(1.0, 3))?,
            w.dequantize()?.quantize_symmetric(3)?,
        );
        refused(
            conv(&shifted, plain),
            "zero point of these weights must be 0",
        );
        refused(
            conv(&across, plain),
            "along axis 3, but the outputs along 0",
        );
        refused(Layer::dense(&w, None, WHOLE, WHOLE), "must have 2 axes");
        refused(
            Layer::depthwise_conv2d(&w, None, WHOLE, WHOLE, plain),
            "[1, h, w, n]",
        );
        refused(
            Layer::conv2d(&w, Some(&ctx.ones([2])?), WHOLE, WHOLE, plain),
            "must be i32 levels: give f32 to with_float_bias",
        );
        refused(
            conv(&w, plain)?.with_float_bias(&ctx.ones([3])?),
            "with_float_bias: the bias [3] must be [2]",
        );
        let grouped = ConvTransposeOptions::new().groups(2);
        refused(
            Layer::conv_transpose2d(&w, None, WHOLE, WHOLE, grouped),
            "2 groups",
        );

        let mut replaced = conv(&w, plain)?;
        replaced.multipliers = replaced.multipliers.select(0, 0)?;
        refused(replaced.forward(&w), "the multipliers [2] must be [1, 2]");
        let row = x.rearrange(|x| x.view([1, 6]))?;
        refused(
            row.max_pool2d(PoolOptions::new(1)),
            "[batch, height, width, channels]",
        );
        refused(row.matmul(&row, WHOLE), "the inner dims differ");
        refused(row.add(&x, WHOLE), "broadcast");
        Ok(())
    });
}

#[test]
fn an_lstm_refuses_what_does_not_fit() {
    watched(|ctx, _| {
        let w = levels(ctx, &[1; 4], [2, 2], WHOLE)?;
        let gate = Gate::new(w.clone(), w.clone(), ctx.zeros([2])?);
        let lstm = |scale| Lstm::new([(); 4].map(|()| gate.clone()), WHOLE, WHOLE, scale, 0.0);
        for scale in [0.3, -0.25, 0.0, 2.0, f32::NAN] {
            refused(lstm(scale), "a power of two");
        }
        let (lstm, x) = (lstm(0.25)?, w.rearrange(|w| w.unsqueeze(0))?);
        refused(
            lstm.forward(&w, &mut lstm.zero_state(1)?),
            "[batch, time, 2]",
        );
        refused(
            lstm.forward(&x, &mut lstm.zero_state(3)?),
            "the state [3, 2] must be [1, 2]",
        );
        Ok(())
    });
}
