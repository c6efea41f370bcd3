//! Inputs, outputs, inner values, weights of each width, and memory.

use demitasse::alloc::{Heap, Meter};
use demitasse::prelude::*;
use demitasse::{ErrorKind, Portable, Tables};
use demitasse_import::{Description, Dim, Model, Result};

use crate::cases::numbers;
use crate::writer::*;

#[test]
fn floats_are_quantised_and_inner_values_are_read() -> Result {
    let ctx = demitasse::context();
    let mut model = Model::from_bytes(ctx, classifier().bytes())?;
    let x = &ctx.from_slice(&[1.0, -2.0], [1, 2])?;
    let inner = model.read(&[x], &["scores", "hidden", "last/weight"])?;
    let inner: Vec<_> = inner.iter().map(numbers).collect();
    assert_eq!(
        inner,
        [vec![0.0, -3.0], vec![-1.5, 1.5], vec![1.0, 1.0, 1.0, -1.0]]
    );
    let levels = &ctx.from_slice(&[8i8, -16], [1, 2])?;
    assert_eq!(model.run(&[levels])?[0].to_vec::<i8>()?, [0, -127]);
    assert_eq!(
        numbers(&model.forward(&[levels])?[0]),
        [0.0, -127.0 / 128.0]
    );

    model.set_outputs(&["scores"])?;
    let mut ran = Vec::new();
    assert_eq!(
        model.run_with(&[x], |layer| ran.push(layer))?[0].to_vec::<i8>()?,
        [0, -24]
    );
    assert_eq!(ran, [0, 1]);
    assert_eq!(
        model.set_outputs(&["logits"]).unwrap_err().kind(),
        ErrorKind::NotFound
    );
    Ok(())
}

#[test]
fn wrong_inputs_are_named() -> Result {
    let ctx = demitasse::context();
    let model = Model::from_bytes(ctx, classifier().bytes())?;
    let refusal = |inputs: &[&Tensor<'static>]| model.run(inputs).unwrap_err().to_string();
    assert_eq!(
        refusal(&[&ctx.zeros([1, 3])?]),
        "input \"x\": the model takes [1, 2], but was given [1, 3]"
    );
    assert_eq!(
        refusal(&[&ctx.from_slice(&[1, 2], [1, 2])?]),
        "input \"x\": the model takes i8 or floats, but was given i32"
    );
    assert_eq!(
        refusal(&[]),
        "the model takes 1 inputs, [\"x\"], but was given 0"
    );
    Ok(())
}

#[test]
fn the_description_counts_for_any_batch() -> Result {
    let ctx = demitasse::context();
    let description = Description::from_bytes(classifier().bytes())?;
    assert_eq!(
        description.inputs[0].dims,
        Some(vec![Dim::Resizable(1), Dim::Fixed(2)])
    );
    assert_eq!(description.outputs[0].quantization, Some((1.0 / 128.0, 0)));
    let layers = description.layers.iter();
    let layers: Vec<_> = layers
        .map(|it| (&it.name[..], it.parameters, it.multiply_adds))
        .collect();
    assert_eq!(
        layers,
        [
            ("hidden", 6, Some(4)),
            ("scores", 4, Some(4)),
            ("y", 0, Some(0))
        ]
    );

    let (model, batch) = (
        Model::from_bytes(ctx, classifier().bytes())?,
        &ctx.zeros([5, 2])?,
    );
    assert_eq!(model.describe_for(&[batch])?.multiply_adds(), 40);
    assert_eq!(model.run(&[batch])?[0].dims(), [5, 2]);
    Ok(())
}

#[test]
fn unsigned_ends_keep_their_zero_points() -> Result {
    let (ctx, mut graph) = (demitasse::context(), Graph::default());
    let x = graph.input(value("x", U8, &[2]).scaled(&[0.5], 200));
    let signed = graph.then(QUANTIZE, &[x], value("signed", I8, &[2]).scaled(&[0.5], 0));
    graph.then(QUANTIZE, &[signed], value("y", U8, &[2]).scaled(&[0.5], 10));
    let model = Model::from_bytes(ctx, graph.bytes())?;
    assert_eq!(model.inputs()[0].quantization, Some((0.5, 200)));
    for x in [
        ctx.from_slice(&[196u8, 250], [2])?,
        ctx.from_slice(&[-2.0f32, 25.0], [2])?,
    ] {
        assert_eq!(model.run(&[&x])?[0].to_vec::<u8>()?, [6, 60]);
    }
    Ok(())
}

#[test]
fn narrow_weights_stay_narrow_and_compute_in_float() -> Result {
    let ctx = demitasse::context();
    let halves = [1.0, -2.0, 1.5, 2.0].map(|it| demitasse::f16::from_f32(it).to_le_bytes());
    let forms = [
        (
            levels("w", &[2, 2], &[1, -2, 3, 4]).scaled(&[1.0, 0.5], 0),
            DType::I8,
        ),
        (
            levels("w", &[2, 2], &[12, 6, 13, 14]).scaled(&[0.5], 10),
            DType::I8,
        ),
        (
            value("w", I4, &[2, 2])
                .holding([0xe1, 0x43])
                .scaled(&[1.0, 0.5], 0),
            DType::I8,
        ),
        (
            value("w", F16, &[2, 2]).holding(halves.into_iter().flatten()),
            DType::F16,
        ),
    ];
    for ((weight, dtype), is_widened) in forms.iter().flat_map(|form| [(form, false), (form, true)])
    {
        let mut graph = Graph::default();
        let (x, mut weight) = (
            graph.input(value("x", F32, &[1, 2])),
            graph.add(weight.clone()),
        );
        if is_widened {
            weight = graph.then(DEQUANTIZE, &[weight], value("wide", F32, &[2, 2]));
        }
        let bias = graph.add(floats("b", &[2], &[10.0, 20.0]));
        graph.then(
            FULLY_CONNECTED,
            &[x, weight, bias],
            value("y", F32, &[1, 2]),
        );
        let mut model = Model::from_bytes(ctx, graph.bytes())?;
        let mut held = Vec::new();
        model.visit(|name, tensor| {
            held.push((name.to_string(), tensor.dtype(), name.is_buffer()));
            Ok(())
        })?;
        assert_eq!(
            held,
            [("w".into(), *dtype, true), ("b".into(), DType::F32, false)]
        );

        let x = &ctx.from_slice(&[0.25f32, 1.0], [1, 2])?;
        assert_eq!(numbers(&model.run(&[x])?[0]), [8.25, 22.375]);
        let weight = model.unfreeze_weight("w")?;
        model.forward(&[x])?[0].sum_all()?.backward()?;
        assert_eq!(numbers(&weight), [1.0, -2.0, 1.5, 2.0]);
        assert_eq!(numbers(&weight.grad()?), [0.25, 1.0, 0.25, 1.0]);
    }
    Ok(())
}

#[test]
fn a_bias_may_name_the_axis_of_its_weight() -> Result {
    let (ctx, mut graph) = (demitasse::context(), classifier());
    graph.values[2].axis = 3;
    let model = Model::from_bytes(ctx, graph.bytes())?;
    assert_eq!(
        numbers(&model.read(&[&ctx.zeros([1, 2])?], &["hidden"])?[0]),
        [0.5, 0.5]
    );
    Ok(())
}

#[test]
fn arithmetic_on_shapes_may_be_empty_and_takes_none_of_the_devices_memory() -> Result {
    let mut graph = Graph::default();
    let x = graph.input(value("x", F32, &[1, 6]).with_free_batch());
    let shape = graph.then(SHAPE, &[x], value("shape", I32, &[2]));
    let [zero, one, rest] = [
        ints("zero", &[0]),
        ints("one", &[1]),
        ints("rest", &[-1, 1]),
    ]
    .map(|it| graph.add(it));
    let none = graph.then(SLICE, &[shape, one, zero], value("none", I32, &[0]));
    let batch = graph.then(GATHER, &[shape, zero], value("batch", I32, &[1]));
    let doubled = graph.then(ADD, &[batch, batch], value("doubled", I32, &[1]));
    let dims = graph.then(CONCATENATION, &[none, rest], value("dims", I32, &[2]));
    let dims = graph.then(CONCATENATION, &[doubled, dims], value("dims", I32, &[3]));
    let y = Value {
        signature: vec![-1, -1, 1],
        ..value("y", F32, &[2, 3, 1])
    };
    graph.then(RESHAPE, &[x, dims], y);

    let (mut tables, meter) = (Tables::<8192>::new(), Meter::new(Heap));
    let ctx = &Context::new(&mut tables, &Portable, &meter)?;
    let (model, x) = (Model::from_bytes(ctx, graph.bytes())?, ctx.zeros([4, 6])?);
    assert_eq!(model.run(&[&x])?[0].dims(), [8, 3, 1]);
    assert_eq!(meter.allocations(), 0);
    assert_eq!(
        numbers(&model.read(&[&x], &["dims#2"])?[0]),
        [8.0, -1.0, 1.0]
    );
    Ok(())
}

#[test]
fn values_go_once_they_are_dead() -> Result {
    let mut graph = Graph::default();
    let x = graph.input(value("x", F32, &[1000]));
    (0..20).fold(x, |x, _| graph.then(TANH, &[x], value("", F32, &[1000])));
    let (mut tables, meter) = (Tables::<8192>::new(), Meter::new(Heap));
    let ctx = &Context::new(&mut tables, &Portable, &meter)?;
    Model::from_bytes(ctx, graph.bytes())?.run(&[&ctx.ones([1000])?])?;
    assert_eq!(meter.peak(), 3 * 4000);
    Ok(())
}

#[test]
fn a_look_up_widens_only_the_rows_that_it_takes() -> Result {
    let (mut graph, rows) = (Graph::default(), 100);
    let index = graph.input(value("index", I32, &[2]));
    let scales: Vec<_> = (0..rows as u8).map(f32::from).collect();
    let table = graph.add(levels("table", &[rows, 100], &[5; 10_000]).scaled(&scales, 2));
    graph.then(
        EMBEDDING_LOOKUP,
        &[index, table],
        value("y", F32, &[2, 100]),
    );

    let (mut tables, meter) = (Tables::<8192>::new(), Meter::new(Heap));
    let ctx = &Context::new(&mut tables, &Portable, &meter)?;
    let y = Model::from_bytes(ctx, graph.bytes())?.run(&[&ctx.from_slice(&[7, 90], [2])?])?;
    assert!(meter.peak() < 20_000, "{}", meter.peak());
    assert_eq!(numbers(&y[0]), [[21.0; 100], [270.0; 100]].concat());
    Ok(())
}

#[test]
fn a_widened_weight_may_be_an_output() -> Result {
    let mut graph = Graph::default();
    let halves = [1.0, -2.5].map(|it| demitasse::f16::from_f32(it).to_le_bytes());
    let half = graph.add(value("half", F16, &[2]).holding(halves.into_iter().flatten()));
    graph.then(DEQUANTIZE, &[half], value("anchors", F32, &[2]));
    let model = Model::from_bytes(demitasse::context(), graph.bytes())?;
    let port = &model.outputs()[0];
    assert_eq!((&port.name[..], port.dtype), ("anchors", Some(DType::F32)));
    assert_eq!(model.run(&[])?[0].to_vec::<f32>()?, [1.0, -2.5]);
    Ok(())
}

#[test]
fn a_move_that_runs_out_of_memory_moves_all_or_nothing() -> Result {
    let (mut tables, meter) = (Box::new(Tables::<{ 1 << 16 }>::new()), Meter::new(Heap));
    let ctx = &Context::new(&mut tables, &Portable, &Heap)?;
    let other = ctx.add_device(&Portable, &meter)?;
    for nth in 1..10 {
        let mut model = Model::from_bytes(ctx, classifier().bytes())?;
        meter.fail_nth(nth);
        let device = model.to(other).map_or(ctx.default_device(), |()| other);
        meter.stop_failing();
        let x = ctx.from_slice(&[8i8, -16], [1, 2])?.to_device(device)?;
        assert_eq!(model.run(&[&x])?[0].to_vec::<i8>()?, [0, -127]);
    }
    Ok(())
}
