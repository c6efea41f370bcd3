//! Training through levels, and in float for them.

use demitasse::autograd::Backward;
use demitasse::nn::optim::{Adam, Sgd};
use demitasse::nn::{FakeQuantize, Linear, QuantizedLayer};
use demitasse::prelude::*;
use demitasse::quantized::{Gate, Lstm, Quantization, QuantizedTensor};

use crate::{WHOLE, levels, watched};

const FINE: Quantization = Quantization::new(1.0 / 32.0, 0);

fn parameters<'c>(module: &impl Module<'c>) -> Result<Vec<String>> {
    let mut names = Vec::new();
    module.visit_parameters(|name, _| {
        names.push(name.to_string());
        Ok(())
    })?;
    Ok(names)
}

#[test]
fn a_layer_learns_and_keeps_its_results_when_rounded_back() {
    watched(|ctx, _| {
        let rng = &mut Rng::new(3);
        let x = ctx.uniform([32, 4], -1.0, 1.0, rng)?.quantize(FINE)?;
        let target = x
            .dequantize()?
            .matmul(&ctx.uniform([4, 2], -0.5, 0.5, rng)?)?
            .add(0.5)?;
        let weight = levels(ctx, &[0; 8], [2, 4], Quantization::new(1.0 / 128.0, 0))?;
        let mut layer = QuantizedLayer::dense(&weight, None, FINE, FINE)?;
        assert!(parameters(&layer)?.is_empty());
        layer.unfreeze()?;
        layer.train_bias()?;
        layer.train_weight()?;
        assert_eq!(parameters(&layer)?, ["weight", "bias"]);

        let mut adam = Adam::new(&layer, 0.02)?;
        for _ in 0..150 {
            layer.zero_grad();
            layer
                .forward(&x)?
                .dequantize()?
                .mse_loss(&target)?
                .backward()?;
            adam.step(&layer)?;
        }
        let trained = layer.forward(&x)?.detach();
        assert!(trained.dequantize()?.mse_loss(&target)?.item::<f32>()? < 3e-4);
        layer.round_to_levels()?;
        assert!(parameters(&layer)?.is_empty());
        assert_eq!(
            layer.forward(&x)?.levels().to_vec::<i8>()?,
            trained.levels().to_vec::<i8>()?
        );
        Ok(())
    });
}

#[test]
fn trained_parameters_count_as_their_nearest_levels_and_stay_floats() {
    watched(|ctx, _| {
        let mut layer =
            QuantizedLayer::dense(&levels(ctx, &[0; 4], [4, 1], WHOLE)?, None, WHOLE, WHOLE)?;
        layer.train_weight()?;
        layer.train_bias()?;
        let reals = [2.4f32, 2.6, -2.4, -2.6];
        let trained = [&layer.weight, layer.bias.as_ref().unwrap()];
        trained
            .iter()
            .try_for_each(|it| ctx.no_grad(|| it.copy_from_slice(&reals)))?;
        let y = layer.forward(&levels(ctx, &[10], [1], WHOLE)?)?;
        assert_eq!(y.levels().to_vec::<i8>()?, [22, 33, -22, -33]);
        for parameter in trained {
            assert_eq!(parameter.to_vec::<f32>()?, reals);
        }
        Ok(())
    });
}

#[test]
fn a_trained_bias_saturates_before_its_sum_wraps() {
    watched(|ctx, _| {
        // A channel of tiny weights, whose bias of 4 a converter has made 2³⁰ steps.
        let tiny = Quantization::new(2f32.powi(-28), 0);
        let weight = levels(ctx, &[127; 9], [1, 9], tiny)?;
        let bias = ctx.from_slice(&[1 << 30], [1])?;
        let mut layer = QuantizedLayer::dense(&weight, Some(&bias), WHOLE, WHOLE)?;
        layer.train_bias()?;
        for (bias, input, wanted) in [(4, 127, 4), (9, 127, 8), (-9, -128, -8)] {
            ctx.no_grad(|| layer.bias.as_ref().unwrap().fill(bias))?;
            let y = layer.forward(&levels(ctx, &[input; 9], [9], WHOLE)?)?;
            assert_eq!(y.levels().item::<i8>()?, wanted);
        }
        Ok(())
    });
}

#[test]
fn a_model_trained_with_fake_quantization_runs_on_levels() {
    watched(|ctx, _| {
        let rng = &mut Rng::new(4);
        let x = ctx.uniform([64, 3], -1.0, 2.0, rng)?;
        let target = x.sum([1], true)?.add(0.5)?;
        let (before, mut after) = (FakeQuantize::new(ctx)?, FakeQuantize::new(ctx)?);
        after.momentum = 0.5;
        let linear = Linear::new(ctx, 3, 1, rng)?;
        let bias = linear.bias.as_ref().unwrap();
        let in_float = || {
            let weight = linear.weight.quantize_symmetric(0)?.dequantize()?;
            after.forward(&before.forward(&x)?.linear(&weight, Some(bias))?)
        };
        let mut sgd = Sgd::new(0.1);
        for _ in 0..100 {
            linear.zero_grad();
            in_float()?.mse_loss(&target)?.backward()?;
            sgd.step(&linear)?;
        }
        after.eval();
        let (input, output) = (before.quantization()?, after.quantization()?);
        let weight = linear.weight.quantize_symmetric(0)?;
        let layer = QuantizedLayer::dense(&weight, None, input, output)?.with_float_bias(bias)?;
        assert!(parameters(&layer)?.is_empty());
        let y = layer.forward(&x.quantize(input)?)?.dequantize()?;
        assert!(y.mse_loss(&target)?.item::<f32>()? < 1e-3);
        assert!(y.sub(in_float()?)?.abs()?.max_all()?.item::<f32>()? <= 1.01 * output.scale);

        let range = before.range.to_vec::<f32>()?;
        assert!(before.forward(&ctx.full([1], f32::NAN)?).is_err());
        assert_eq!(before.range.to_vec::<f32>()?, range);
        Ok(())
    });
}

#[test]
fn gradients_stop_only_at_the_limits_and_follow_rearranged_levels() {
    watched(|ctx, _| {
        let x = ctx
            .from_slice(&[-1.0f32, 0.4, 0.6, 5.4, 5.6, 3.0], [6])?
            .require_grad()?;
        let y = x.quantize(WHOLE.relu6())?;
        let joined = QuantizedTensor::concat(&[y.rearrange(|y| y.flip(0))?, y.pad([[1, -1]])?], 0)?;
        joined
            .dequantize()?
            .mul(ctx.arange(0, 12, 1)?)?
            .sum_all()?
            .backward()?;
        assert_eq!(x.grad()?.to_vec::<f32>()?, [0.0, 0.0, 12.0, 12.0, 0.0, 0.0]);
        assert!(!y.detach().dequantize()?.requires_grad());
        assert!(!ctx.no_grad(|| y.dequantize())?.requires_grad());
        Ok(())
    });
}

#[test]
fn a_layers_gradient_can_be_differentiated() {
    watched(|ctx, _| {
        let mut layer =
            QuantizedLayer::dense(&levels(ctx, &[3], [1, 1], WHOLE)?, None, WHOLE, WHOLE)?;
        layer.train_weight()?;
        let x = ctx.full([1], 2)?.require_grad()?;
        let square = layer.forward(&x.quantize(WHOLE)?)?.dequantize()?.square()?;
        let [slope] = Backward::of(&square).create_graph(true).grad([&x])?;
        slope.backward()?;
        // 2w²x, and its derivatives 2w² and 4wx.
        let found = [slope, x.grad()?, layer.weight.grad()?].map(|it| it.item::<f32>().unwrap());
        assert_eq!(found, [36.0, 18.0, 24.0]);
        Ok(())
    });
}

#[test]
fn a_recomputed_gradient_can_be_differentiated_and_checkpointed() {
    watched(|ctx, _| {
        let x = ctx.full([1], 3)?.require_grad()?;
        let cube = ctx.checkpoint(&(), [&x], |(), [x]| {
            let x = x.quantize(WHOLE)?;
            x.mul(&x, WHOLE)?.mul(&x.abs(WHOLE)?, WHOLE)?.dequantize()
        })?;
        let [slope] = Backward::of(&cube).create_graph(true).grad([&x])?;
        slope.backward()?;
        assert_eq!([slope.item::<f32>()?, x.grad()?.item()?], [27.0, 18.0]);
        Ok(())
    });
}

/// TFLite Micro does not show an LSTM's inner levels, so PyTorch cannot be given them. The same
/// recurrence with no rounding is the judge, and agrees as far as the rounding lets it.
#[test]
fn an_lstms_gradients_are_near_those_in_float() {
    watched(|ctx, _| {
        let (rng, unit) = (&mut Rng::new(5), Quantization::UNIT);
        let shifted = |zero_point| Quantization::new(unit.scale, zero_point);
        let mut leaf = |dims: &[usize]| {
            ctx.uniform(dims, -0.6, 0.6, rng)?
                .fake_quantize(unit)?
                .require_grad()
        };
        let leaves = [
            leaf(&[2, 5, 3])?,
            leaf(&[4, 4, 3])?,
            leaf(&[4, 4, 4])?,
            leaf(&[4, 4])?,
        ];
        let [x, from_x, from_hidden, bias] = &leaves;
        let gates = [0, 1, 2, 3].map(|gate| -> Result<_> {
            let (a, b) = (from_x.select(0, gate)?, from_hidden.select(0, gate)?);
            Ok(Gate::new(
                a.quantize(shifted(20))?,
                b.quantize(shifted(-30))?,
                bias.select(0, gate)?,
            ))
        });
        let (input, hidden) = (shifted(-40), shifted(10));
        let lstm = Lstm::new(gates.map(Result::unwrap), input, hidden, 1.0 / 2048.0, 0.0)?;
        let y = lstm.forward(&x.quantize(input)?, &mut lstm.zero_state(2)?)?;
        let got = demitasse::autograd::grad(&y.dequantize()?.sum_all()?, leaves.each_ref())?;

        let (mut hidden, mut cell, mut total) =
            (ctx.zeros([2, 4])?, ctx.zeros([2, 4])?, ctx.zeros([])?);
        for time in 0..5 {
            let sums = x
                .select(1, time)?
                .linear(&from_x.view([16, 3])?, Some(&bias.view([16])?))?;
            let [i, f, g, o] = sums
                .add(hidden.linear(&from_hidden.view([16, 4])?, None)?)?
                .chunk(1)?;
            cell = f.sigmoid()?.mul(&cell)?.add(i.sigmoid()?.mul(g.tanh()?)?)?;
            hidden = o.sigmoid()?.mul(cell.tanh()?)?;
            total = total.add(hidden.sum_all()?)?;
        }
        for (got, wanted) in got
            .iter()
            .zip(demitasse::autograd::grad(&total, leaves.each_ref())?)
        {
            let most = |it: Tensor| it.abs()?.max_all()?.item::<f32>();
            assert!(most(got.sub(&wanted)?)? < 0.02 * most(wanted)?);
        }
        Ok(())
    });
}
