//! Unfreezing, new last layers, and saving what was learned.

use demitasse::ErrorKind;
use demitasse::formats::Checkpoint;
use demitasse::nn::Blank;
use demitasse::nn::optim::Adam;
use demitasse::prelude::*;
use demitasse_import::{Dim, Model, Result};

use crate::cases::{load, numbers};
use crate::writer::*;

fn names<'c>(model: &Model<'c>) -> Result<Vec<String>> {
    Ok(model
        .describe()?
        .weights
        .into_iter()
        .map(|it| it.name)
        .collect())
}

#[test]
fn gradients_pass_through_int8_layers() -> Result {
    let ctx = demitasse::context();
    let mut model = Model::from_bytes(ctx, classifier().bytes())?;
    let (bias, weight) = (
        model.unfreeze_weight("first/bias")?,
        model.unfreeze_weight("last/weight")?,
    );
    assert_eq!(numbers(&bias), [0.5, 0.5]);
    let x = ctx.from_slice(&[1.0f32, -2.0], [1, 2])?.require_grad()?;
    let seed = ctx.from_slice(&[1.0f32, 10.0], [2])?;
    model.read(&[&x], &["scores"])?[0]
        .mul(seed)?
        .sum_all()?
        .backward()?;
    assert_eq!(numbers(&weight.grad()?), [-1.5, 1.5, -15.0, 15.0]);
    assert_eq!(numbers(&bias.grad()?), [11.0, -9.0]);
    assert_eq!(numbers(&x.grad()?), [-9.0, 11.0]);
    assert_eq!(
        model.unfreeze_weight("hidden").unwrap_err().kind(),
        ErrorKind::NotFound
    );
    Ok(())
}

#[test]
fn a_new_last_layer_learns_and_is_loaded_again() -> Result {
    let ctx = demitasse::context();
    let adapted = || -> Result<_> {
        let mut model = Model::from_bytes(ctx, classifier().bytes())?;
        model.replace_last_layer(3, &mut Blank::new())?;
        Ok(model)
    };
    let mut model = adapted()?;
    assert_eq!(
        names(&model)?,
        ["first/weight", "first/bias", "head.weight", "head.bias"]
    );
    assert_eq!(model.unfreeze_where(|weight| weight.is_bias)?, 2);
    let x = &ctx.from_slice(&[2.0f32, 0.0, 0.0, 2.0, -2.0, -2.0], [3, 2])?;
    let (labels, mut adam) = (ctx.from_slice(&[2, 0, 1], [3])?, Adam::new(&model, 0.1)?);
    for _ in 0..20 {
        model.zero_grad();
        model.forward(&[x])?[0].cross_entropy(&labels)?.backward()?;
        adam.step(&model)?;
    }
    let scores = &model.forward(&[x])?[0];
    assert_eq!(scores.argmax(1, false)?.to_vec::<i32>()?, [2, 0, 1]);

    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("learned.safetensors");
    model.freeze();
    model.save_learned(&path)?;
    let mut saved: Vec<_> = Checkpoint::open(&path)?.names().map(String::from).collect();
    saved.sort();
    assert_eq!(saved, ["first/bias", "head.bias", "head.weight"]);
    let mut again = adapted()?;
    again.load_learned(&path)?;
    assert_eq!(numbers(&again.forward(&[x])?[0]), numbers(scores));

    // Neither the original nor another new layer takes any of it.
    let mut other = Model::from_bytes(ctx, classifier().bytes())?;
    assert!(
        other
            .load_learned(&path)
            .unwrap_err()
            .to_string()
            .contains("no weight \"head.")
    );
    other.replace_last_layer(4, &mut Rng::new(0))?;
    assert_eq!(
        other.load_learned(&path).unwrap_err().kind(),
        ErrorKind::Shape
    );
    assert_eq!(numbers(&other.read(&[x], &["first/bias"])?[0]), [0.5, 0.5]);
    Ok(())
}

#[test]
fn a_last_convolution_is_replaced_and_other_outputs_stay() -> Result {
    let (ctx, mut graph) = (demitasse::context(), Graph::default());
    let x = graph.input(value("x", F32, &[1, 2, 2, 1]));
    let features = graph.then(TANH, &[x], value("features", F32, &[1, 2, 2, 1]));
    let weight = graph.add(floats("w", &[1, 2, 1, 1], &[1.0, 2.0]));
    let y = graph.then(CONV_2D, &[features, weight], value("y", F32, &[1, 1, 2, 1]));
    graph.options(
        1,
        &[Field::Byte(1), Field::Int(1), Field::Int(1), Field::Byte(1)],
    );
    graph.outputs = vec![y, features];
    let mut model = Model::from_bytes(ctx, graph.bytes())?;
    assert!(model.replace_last_layer(0, &mut Blank::new()).is_err());
    assert_eq!(names(&model)?, ["w"]);
    for outputs in [5, 3] {
        model.replace_last_layer(outputs, &mut Rng::new(0))?;
        let results = model.forward(&[&ctx.ones([1, 2, 2, 1])?])?;
        assert_eq!(
            [results[0].dims(), results[1].dims()],
            [[1, 1, 2, outputs], [1, 2, 2, 1]]
        );
        assert!(results[0].requires_grad());
        assert_eq!(names(&model)?, ["head.weight", "head.bias"]);
    }
    Ok(())
}

#[test]
fn layers_that_share_a_bias_only_by_its_value_each_learn_their_own() -> Result {
    let mut graph = Graph::default();
    let (x, zeros) = (
        graph.input(value("x", F32, &[1, 1])),
        graph.add(floats("zeros", &[1], &[0.0])),
    );
    let [first, second] = [2.0, 3.0].map(|it| graph.add(floats("w", &[1, 1], &[it])));
    // The first weight recurs, as in an unrolled recurrent layer, and so does its bias.
    let layer = |x, weight| {
        graph.then(
            FULLY_CONNECTED,
            &[x, weight, zeros],
            value("", F32, &[1, 1]),
        )
    };
    [first, first, second].into_iter().fold(x, layer);
    let ctx = demitasse::context();
    let mut model = Model::from_bytes(ctx, graph.bytes())?;
    assert_eq!(names(&model)?, ["w", "zeros", "w#2", "zeros#2"]);
    let biases = [
        model.unfreeze_weight("zeros")?,
        model.unfreeze_weight("zeros#2")?,
    ];
    model.forward(&[&ctx.ones([1, 1])?])?[0].backward()?;
    assert_eq!(
        biases.map(|it| numbers(&it.grad().unwrap())),
        [[9.0], [1.0]]
    );
    Ok(())
}

#[test]
fn a_last_transposed_convolution_is_replaced() -> Result {
    let ctx = demitasse::context();
    for case in load("operators.jsonl.gz")
        .iter()
        .filter(|it| it.name.starts_with("TRANSPOSE_CONV"))
    {
        let mut model = Model::from_bytes(ctx, &case.model[..])?;
        model.replace_last_layer(7, &mut Rng::new(0))?;
        let y = &model.forward(&[&case.tensors(ctx, "inputs")[0]])?[0];
        assert_eq!(
            y.dims(),
            [&case.tensors(ctx, "outputs")[0].dims()[..3], &[7]].concat()
        );
    }
    Ok(())
}

#[test]
fn the_extremes_of_an_int8_constant_have_gradients() -> Result {
    let (ctx, mut graph) = (demitasse::context(), Graph::default());
    let x = graph.input(value("x", I8, &[3]).scaled(&[1.0], 0));
    let shift = graph.add(levels("shift", &[3], &[-128, 5, 127]).scaled(&[0.25], 0));
    graph.then(ADD, &[x, shift], value("y", I8, &[3]).scaled(&[1.0], 0));
    let mut model = Model::from_bytes(ctx, graph.bytes())?;
    let shift = model.unfreeze_weight("shift")?;
    model.forward(&[&ctx.zeros([3])?])?[0]
        .sum_all()?
        .backward()?;
    assert_eq!(numbers(&shift.grad()?), [1.0; 3]);
    Ok(())
}

#[test]
fn weights_that_are_held_in_f16_have_gradients() -> Result {
    let ctx = demitasse::context();
    let mut model = Model::from_bytes(ctx, classifier().bytes())?;
    model.unfreeze_weight("first/bias")?;
    model.to(DType::F16)?;
    model.read(&[&ctx.zeros([1, 2])?], &["scores"])?[0]
        .sum_all()?
        .backward()?;
    let mut gradients = Vec::new();
    model.visit(|name, tensor| {
        if !name.is_buffer() {
            gradients.push((tensor.dtype(), numbers(&tensor.grad()?)));
        }
        Ok(())
    })?;
    assert_eq!(gradients, [(DType::F16, vec![2.0, 0.0])]);
    Ok(())
}

#[test]
fn gradients_pass_through_int8_sums_choices_and_updates() -> Result {
    let ctx = demitasse::context();
    let families = ["ADD_N/int8", "TOPK_V2/int8", "DYNAMIC_UPDATE_SLICE/int8"];
    for case in load("operators.jsonl.gz") {
        if !families.iter().any(|it| case.name.starts_with(it)) {
            continue;
        }
        let (model, mut inputs) = (Model::from_bytes(ctx, &case.model[..])?, Vec::new());
        for port in model.inputs() {
            let dims: Vec<_> = port.dims.iter().flatten().map(Dim::size).collect();
            inputs.push(ctx.zeros(dims)?.require_grad()?);
        }
        let y = &model.forward(&Vec::from_iter(&inputs))?[0];
        y.sum_all()?.backward()?;
        let total: f64 = inputs
            .iter()
            .flat_map(|x| numbers(&x.grad().unwrap()))
            .sum();
        // Each result comes from one element, or from one of each term.
        let terms = if case.name.starts_with("ADD_N") {
            inputs.len()
        } else {
            1
        };
        assert_eq!(total, (y.numel() * terms) as f64, "{}", case.name);
    }
    Ok(())
}
