//! What is kept between calls.

use demitasse::alloc::{Heap, Meter};
use demitasse::prelude::*;
use demitasse::{Portable, Tables};
use demitasse_import::{Model, Result};

use crate::cases::{load, numbers};
use crate::writer::*;

fn handle(graph: &mut Graph, name: &'static str) -> i32 {
    let handle = graph.then(VAR_HANDLE, &[], value("handle", RESOURCE, &[]));
    graph.options(111, &[Field::Text(""), Field::Text(name)]);
    handle
}

/// Each call gives `(a, b)`, and then sets them to `(a + b + x, a)`. They start as `(1, 0)`.
fn fibonacci() -> Vec<u8> {
    let (mut main, mut setup) = (Graph::default(), Graph::default());
    let (a, one) = (
        handle(&mut setup, "a"),
        setup.add(floats("one", &[1], &[1.0])),
    );
    setup.effect(ASSIGN_VARIABLE, &[a, one]);

    main.effect(CALL_ONCE, &[]);
    main.options(103, &[Field::Int(1)]);
    let number = |name| value(name, F32, &[1]);
    let (x, a, b) = (
        main.input(number("x")),
        handle(&mut main, "a"),
        handle(&mut main, "b"),
    );
    let [old_a, old_b] = [a, b].map(|it| main.then(READ_VARIABLE, &[it], number("old")));
    let sum = main.then(ADD, &[old_a, old_b], number("sum"));
    let sum = main.then(ADD, &[sum, x], number("sum"));
    main.effect(ASSIGN_VARIABLE, &[a, sum]);
    main.effect(ASSIGN_VARIABLE, &[b, old_a]);
    main.outputs = vec![old_a, old_b];
    file(&[&main, &setup])
}

fn call<'c>(model: &Model<'c>, x: &Tensor<'c>) -> Result<Vec<f64>> {
    Ok(model.run(&[x])?.iter().flat_map(numbers).collect())
}

#[test]
fn variables_move_on_together_and_can_be_reset() -> Result {
    let ctx = demitasse::context();
    let (model, x) = (Model::from_bytes(ctx, fibonacci())?, ctx.zeros([1])?);
    for _ in 0..2 {
        for wanted in [[1.0, 0.0], [1.0, 1.0], [2.0, 1.0], [3.0, 2.0], [5.0, 3.0]] {
            assert_eq!(call(&model, &x)?, wanted);
        }
        model.reset()?;
    }
    let states: Vec<_> = model
        .describe()?
        .states
        .into_iter()
        .map(|it| it.name)
        .collect();
    assert_eq!(states, ["a", "b"]);
    Ok(())
}

#[test]
fn a_call_that_runs_out_of_memory_leaves_the_state() -> Result {
    let (mut tables, meter) = (Tables::<8192>::new(), Meter::new(Heap));
    let ctx = &Context::new(&mut tables, &Portable, &meter)?;
    let (model, x) = (Model::from_bytes(ctx, fibonacci())?, ctx.ones([1])?);
    call(&model, &x)?;
    let succeeds = |&nth: &usize| {
        meter.fail_nth(nth);
        model.run(&[&x]).is_ok()
    };
    assert!((1..).find(succeeds) > Some(2));
    meter.stop_failing();
    assert_eq!(call(&model, &x)?, [4.0, 2.0]);
    Ok(())
}

#[test]
fn an_lstm_trains_call_after_call_and_starts_again_when_reset() -> Result {
    let ctx = demitasse::context();
    for case in load("operators.jsonl.gz")
        .iter()
        .filter(|it| it.name.contains("LSTM"))
    {
        let (mut model, x) = (
            Model::from_bytes(ctx, &case.model[..])?,
            &case.tensors(ctx, "inputs")[0],
        );
        let first = call(&model, x)?;
        assert_eq!(model.unfreeze_where(|weight| weight.is_bias)?, 4);
        for _ in 0..2 {
            model.forward(&[x])?[0].sum_all()?.backward()?;
        }
        assert_ne!(call(&model, x)?, first, "{}", case.name);
        model.reset()?;
        assert_eq!(call(&model, x)?, first, "{}", case.name);
    }
    Ok(())
}

#[test]
fn a_gradient_is_of_the_state_that_its_call_began_with() -> Result {
    let (ctx, mut graph) = (demitasse::context(), Graph::default());
    let number = |name| value(name, F32, &[1, 1]);
    let (x, last) = (graph.input(number("x")), handle(&mut graph, "last"));
    let old = graph.then(READ_VARIABLE, &[last], number("old"));
    let weight = graph.add(floats("w", &[1, 1], &[1.0]));
    graph.then(FULLY_CONNECTED, &[old, weight], number("y"));
    graph.effect(ASSIGN_VARIABLE, &[last, x]);

    let mut model = Model::from_bytes(ctx, graph.bytes())?;
    let weight = model.unfreeze_weight("w")?;
    for (x, wanted) in [(3.0f32, 0.0), (5.0, 3.0), (7.0, 5.0)] {
        model.zero_grad();
        model.forward(&[&ctx.from_slice(&[x], [1, 1])?])?[0].backward()?;
        assert_eq!(numbers(&weight.grad()?), [wanted]);
    }
    Ok(())
}
