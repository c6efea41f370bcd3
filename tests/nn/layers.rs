//! Each layer against PyTorch: names, dims, first values, outputs, gradients and running statistics.

use std::collections::BTreeMap;

use demitasse::nn::Lstm;
use demitasse::prelude::*;
use serde_json::Value;

use crate::build::{Builder, Inputs, Layer};
use crate::cases::{self, assert_matches, list, number, tensor};
use crate::refused;

#[test]
fn feed_forward_layers_match_pytorch() {
    cases::play("feed_forward", play);
}

#[test]
fn padded_and_transposed_convolutions_match_pytorch() {
    cases::play("windows", play);
}

#[test]
fn norms_match_pytorch() {
    cases::play("norm", play);
}

#[test]
fn recurrent_layers_match_pytorch() {
    cases::play("recurrent", play);
}

#[test]
fn padded_batches_and_projections_match_pytorch() {
    cases::play("padded", play);
}

#[test]
fn a_projected_cell_takes_the_steps_of_its_layer() -> Result {
    let (ctx, rng) = (demitasse::context(), &mut Rng::new(0));
    let (lstm, x) = (
        Lstm::<1>::stacked_projected(ctx, 2, 5, 3, rng)?,
        ctx.randn([4, 2], rng)?,
    );
    let (cell, mut state) = (lstm.cell(0, false).unwrap(), None);
    for length in 0..4 {
        let (_, whole) =
            lstm.forward_with_lengths(&x, &ctx.from_slice(&[length as u8], [])?, None)?;
        let expected = state.clone().unwrap_or((ctx.zeros([3])?, ctx.zeros([5])?));
        for (found, expected) in [(whole.0, expected.0), (whole.1, expected.1)] {
            assert!(found.sub(expected)?.abs()?.max_all()?.item::<f32>()? < 1e-6);
        }
        state = Some(cell.forward(&x.select(0, length)?, state.as_ref())?);
    }
    Ok(())
}

#[test]
fn lengths_that_do_not_fit_are_refused() -> Result {
    let ctx = demitasse::context();
    let (lstm, x) = (
        Lstm::<1>::stacked_projected(ctx, 2, 5, 3, &mut Rng::new(0))?,
        ctx.ones([4, 2, 2])?,
    );
    for (lengths, message) in [
        (
            ctx.from_slice(&[4, 5], [2])?,
            "a length of 5 is outside 0 to the 4 frames",
        ),
        (ctx.from_slice(&[-1, 4], [2])?, "a length of -1"),
        (ctx.from_slice(&[1, 1i64 << 32], [2])?, "is outside"),
        (ctx.from_slice(&[4], [1])?, "the lengths [1] must be [2]"),
        (ctx.ones([2])?, "not integers"),
    ] {
        refused(lstm.forward_with_lengths(&x, &lengths, None), message);
    }
    let narrow = (ctx.ones([1, 2, 3])?, ctx.ones([1, 2, 3])?);
    refused(lstm.forward(&x, Some(&narrow)), "must be [1, 2, 5]");
    Ok(())
}

#[test]
fn attention_matches_pytorch() {
    cases::play("attention", play);
}

fn play<'c>(ctx: &'c Context<'c>, case: &Value) -> Result {
    let rng = &mut Rng::new(0);
    let mut boxed = Builder { ctx, case, rng }.layer()?;
    let mut layer = &mut *boxed;

    let mut saved = list(&case["state"]).iter();
    Module::visit_mut(&mut layer, |name, own| {
        let entry = saved.next().expect("PyTorch has fewer tensors");
        let loaded = tensor(ctx, &entry[1])?;
        assert_eq!(entry[0], name.to_string());
        assert_eq!((own.dims(), own.dtype()), (loaded.dims(), loaded.dtype()));
        let is_parameter = list(&case["parameters"]).contains(&entry[0]);
        assert_eq!(
            (own.requires_grad(), name.is_buffer()),
            (is_parameter, !is_parameter)
        );
        *own = loaded;
        Ok(())
    })?;
    assert_eq!(saved.next(), None, "PyTorch has more tensors");
    layer.unfreeze()?;

    let inputs = |run: &Value| -> Result<Inputs<'c>> {
        let encoded = run["inputs"].as_object().unwrap().iter();
        encoded
            .map(|(name, it)| Ok((name.clone(), tensor(ctx, it)?)))
            .collect()
    };
    list(&case["runs"])
        .iter()
        .try_for_each(|run| check_run(ctx, layer, inputs(run)?, run))
}

fn check_run<'c>(
    ctx: &'c Context<'c>,
    layer: &dyn Layer<'c>,
    inputs: Inputs<'c>,
    run: &Value,
) -> Result {
    for input in inputs.values().filter(|input| input.dtype().is_float()) {
        input.require_grad()?;
    }
    layer.set_training(run["training"] == true);
    layer.zero_grad();
    // Nothing may lean on the context's default dtype once the layer is made.
    let outputs = ctx.with_defaults(DType::U8, || layer.call(&inputs))?;

    assert_eq!(outputs.len(), list(&run["outputs"]).len());
    let mut loss = ctx.zeros([])?;
    for (place, output) in outputs.iter().enumerate() {
        assert_matches(&format!("output {place}"), output, &run["outputs"][place]);
        loss = loss.add(&output.mul(&tensor(ctx, &run["seeds"][place])?)?.sum_all()?)?;
    }
    loss.backward()?;

    let mut leaves = inputs;
    Module::visit(&layer, |name, own| {
        match name.is_buffer() {
            true => assert_matches(&name.to_string(), own, &run["buffers"][name.to_string()]),
            false => drop(leaves.insert(name.to_string(), own.clone())),
        }
        Ok(())
    })?;
    for (name, expected) in run["grads"].as_object().unwrap() {
        assert_matches(
            &format!("gradient of {name}"),
            &leaves[name].grad()?,
            expected,
        );
    }
    Ok(())
}

#[test]
fn first_values_are_spread_as_in_pytorch() -> Result {
    let (ctx, rng) = (demitasse::context(), &mut Rng::new(0));
    for case in &cases::load("initial") {
        let mut drawn = BTreeMap::<_, Vec<f64>>::new();
        for _ in 0..100 {
            for (name, values) in crate::snapshot(&&*Builder { ctx, case, rng }.layer()?) {
                drawn.entry(name).or_default().extend(values);
            }
        }
        assert_eq!(drawn.len(), case["spreads"].as_object().unwrap().len());
        for (name, values) in drawn {
            let [mean, std, most] = [0, 1, 2].map(|place| number(&case["spreads"][&name][place]));
            let average =
                |f: &dyn Fn(&f64) -> f64| values.iter().map(f).sum::<f64>() / values.len() as f64;
            let own_mean = average(&|x| *x);
            let own_std = average(&|x| (x - own_mean).powi(2)).sqrt();
            let own_most = values.iter().fold(0.0, |most, x| x.abs().max(most));
            // With 1,800 values or more, each bound is over four standard errors. The largest value
            // tells a uniform distribution (1.7 deviations) from a normal one (over 3).
            assert!(
                (own_mean - mean).abs() <= 0.15 * std
                    && (own_std - std).abs() <= 0.07 * std
                    && (own_most < 2.0 * std) == (most < 2.0 * std),
                "{} {name}: {own_mean} {own_std} {own_most} is not {mean} {std} {most}",
                case["kind"]
            );
        }
    }
    Ok(())
}
