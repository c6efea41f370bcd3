//! Results against TFLite Micro's, and gradients against TensorFlow's on the original models.

use std::collections::BTreeSet;
use std::error::Error;

use demitasse::alloc::Heap;
use demitasse::prelude::*;
use demitasse::{Portable, Tables};
use demitasse_import::{Description, Format, Model};

use crate::cases::{Case, compare, load, numbers, tensor};

type Outcome = Result<(), Box<dyn Error>>;

fn play_all(file: &str, play: impl Fn(&Case) -> Outcome) {
    let failure = |case: &Case| Some(format!("{}: {}", case.name, play(case).err()?));
    let failures: Vec<_> = load(file).iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn check_results<'c>(
    ctx: &'c Context<'c>,
    model: &Model<'c>,
    case: &Case,
    inputs: &[Tensor<'c>],
) -> Outcome {
    let (inputs, mut outputs): (Vec<_>, _) = (inputs.iter().collect(), Vec::new());
    for _ in 0..case.facts["calls"].as_u64().unwrap() {
        outputs = model.run(&inputs)?;
    }
    let (wanted, levels) = (
        case.tensors(ctx, "outputs"),
        case.facts["levels"].as_f64().unwrap(),
    );
    assert_eq!(outputs.len(), wanted.len());
    for (got, wanted) in outputs.iter().zip(&wanted) {
        let is_float = wanted.dtype().is_float();
        compare(got, wanted, |it| {
            if is_float {
                1e-5 * (1.0 + it.abs())
            } else {
                levels
            }
        })?;
    }
    Ok(())
}

#[test]
fn each_operator_gives_the_runtimes_results() {
    let ctx = demitasse::context();
    play_all("operators.jsonl.gz", |case| {
        let model = Model::from_bytes(ctx, &case.model[..])?;
        check_results(ctx, &model, case, &case.tensors(ctx, "inputs"))
    });
    assert_eq!(ctx.usage().used, 0);
}

#[test]
fn results_are_the_same_unfrozen_and_on_another_device() {
    let mut tables = Box::new(Tables::<{ 1 << 18 }>::new());
    let ctx = &Context::new(&mut tables, &Portable, &Heap).unwrap();
    let other = ctx.add_device(&Portable, &Heap).unwrap();
    play_all("operators.jsonl.gz", |case| {
        let mut model = Model::from_bytes(ctx, &case.model[..])?;
        model.unfreeze_where(|_| true)?;
        model.to(other)?;
        let inputs = ctx.with_defaults(other, || case.tensors(ctx, "inputs"));
        check_results(ctx, &model, case, &inputs)
    });
}

#[test]
fn results_are_the_same_with_floats_held_in_another_dtype() {
    let ctx = demitasse::context();
    play_all("operators.jsonl.gz", |case| {
        let mut model = Model::from_bytes(ctx, &case.model[..])?;
        let unfrozen = model.unfreeze_where(|_| true)?;
        model.to(DType::F64)?;
        let mut parameters = 0;
        model.visit(|name, tensor| {
            parameters += usize::from(!name.is_buffer() && tensor.dtype() == DType::F64);
            Ok(())
        })?;
        assert_eq!(parameters, unfrozen);
        check_results(ctx, &model, case, &case.tensors(ctx, "inputs"))
    });
}

#[test]
fn the_cases_cover_every_operator_and_no_dim_depends_on_a_value() {
    let mut untried: BTreeSet<_> = Format::Tflite.operators().into_iter().collect();
    for case in load("operators.jsonl.gz") {
        let layer = &Description::from_bytes(case.model).unwrap().layers[0];
        untried.remove(&layer.operator[..]);
        assert!(
            layer.multiply_adds.is_some() || layer.operator == "RANGE",
            "{}",
            case.name
        );
    }
    // These work only together, as in `state.rs`.
    assert_eq!(
        untried,
        [
            "ASSIGN_VARIABLE",
            "CALL_ONCE",
            "READ_VARIABLE",
            "VAR_HANDLE"
        ]
        .into()
    );
}

#[test]
fn gradients_are_those_of_the_originals() {
    let ctx = demitasse::context();
    play_all("gradients.jsonl.gz", |case| {
        let mut model = Model::from_bytes(ctx, &case.model[..])?;
        let x = case.tensors(ctx, "inputs")[0].require_grad()?;
        let mut tracked = vec![("the input", x.clone(), &case.facts["input_gradient"])];
        for (name, wanted) in case.facts["gradients"].as_object().unwrap() {
            tracked.push((name, model.unfreeze_weight(name)?, wanted));
        }
        let y = &model.forward(&[&x])?[0];
        y.mul(tensor(ctx, &case.facts["seed"]))?
            .sum_all()?
            .backward()?;
        for (name, tracked, wanted) in tracked {
            let wanted = tensor(ctx, wanted);
            let size = numbers(&wanted)
                .into_iter()
                .fold(1e-2, |most: f64, it| most.max(it.abs()));
            compare(&tracked.grad()?, &wanted, |_| 1e-4 * size)
                .map_err(|why| format!("{name}: {why}"))?;
        }
        Ok(())
    });
}
