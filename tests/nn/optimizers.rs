//! Ten steps of each optimiser, way of clipping and schedule against PyTorch.

use demitasse::nn::optim::*;
use demitasse::prelude::*;
use serde_json::Value;

use crate::build::option;
use crate::cases::{self, assert_close, assert_matches, list, number, size, tensor};

#[test]
fn optimizers_match_pytorch() {
    cases::play("optimizers", |ctx, case| {
        let start = list(&case["start"]).iter();
        let mut model: Vec<_> = start.map(|it| tensor(ctx, it)).collect::<Result<_>>()?;
        // The same values with their axes swapped in memory: state must follow indexes, not bytes.
        model[0] = model[0].t()?.copy()?.t()?;
        let (model, options) = (&model[..], &case["options"]);
        model.unfreeze()?;
        match case["kind"].as_str().unwrap() {
            "SGD" => play(sgd(model, options)?, model, case),
            "Adam" => play(adam::<false>(model, options)?, model, case),
            "AdamW" => play(adam::<true>(model, options)?, model, case),
            unknown => panic!("no optimiser {unknown}"),
        }
    });
}

fn sgd<'c>(model: &[Tensor<'c>], options: &Value) -> Result<Sgd<'c>> {
    let get = |name| options.get(name).map(number);
    let lr = number(&options["lr"]);
    let sgd = get("momentum").map_or(Ok(Sgd::new(lr)), |it| Sgd::with_momentum(model, lr, it))?;
    let sgd = option(sgd, get("weight_decay"), Sgd::weight_decay);
    Ok(option(sgd, get("nesterov"), |sgd, _| sgd.nesterov(true)))
}

fn adam<'c, const W: bool>(model: &[Tensor<'c>], options: &Value) -> Result<AdamFamily<'c, W>> {
    let get = |name| options.get(name).map(number);
    let mut adam = AdamFamily::new(model, number(&options["lr"]))?;
    adam = option(adam, get("eps"), AdamFamily::eps);
    adam = option(adam, get("weight_decay"), AdamFamily::weight_decay);
    Ok(option(adam, options.get("betas"), |adam, it| {
        adam.betas(number(&it[0]), number(&it[1]))
    }))
}

fn play<'c>(mut optimizer: impl Optimizer<'c>, model: &[Tensor<'c>], case: &Value) -> Result {
    let ctx = model[0].context();
    assert_eq!(list(&case["steps"]).len(), 10);
    for step in list(&case["steps"]) {
        model.zero_grad();
        for (parameter, gradient) in model.iter().zip(list(&step["grads"])) {
            if !gradient.is_null() {
                parameter.set_grad(&tensor(ctx, gradient)?)?;
            }
        }
        if let Some(limit) = case["clip"].get("norm") {
            let norm = clip_grad_norm(model, number(limit))?;
            assert_close(
                "norm",
                ctx.default_dtype(),
                &[norm],
                &[number(&step["norm"])],
            );
        }
        if let Some(limit) = case["clip"].get("value") {
            clip_grad_value(model, number(limit))?;
        }
        optimizer.step(model)?;
        for (parameter, expected) in model.iter().zip(list(&step["parameters"])) {
            assert_matches("parameter", parameter, expected);
        }
    }
    let mut seen = 0;
    optimizer.state(model)?.visit(|name, state| {
        assert_matches(&name.to_string(), state, &case["state"][name.to_string()]);
        seen += 1;
        Ok(())
    })?;
    assert_eq!(seen, case["state"].as_object().unwrap().len());
    Ok(())
}

#[test]
fn schedules_match_pytorch() {
    for case in &cases::load("schedules") {
        let (lr, options) = (number(&case["lr"]), &case["options"]);
        let gamma = || number(&options["gamma"]);
        match case["kind"].as_str().unwrap() {
            "StepLR" => check_rates(StepLr::new(lr, size(&options["step_size"]), gamma()), case),
            "ExponentialLR" => check_rates(ExponentialLr::new(lr, gamma()), case),
            "CosineAnnealingLR" => {
                let (cosine, least) = (
                    CosineLr::new(lr, size(&options["T_max"])),
                    options.get("eta_min"),
                );
                check_rates(option(cosine, least.map(number), CosineLr::min_lr), case);
            }
            "ConstantLR" => check_rates(lr, case),
            unknown => panic!("no schedule {unknown}"),
        }
    }
}

fn check_rates(schedule: impl Schedule, case: &Value) {
    let rates = |schedule: &dyn Schedule| Vec::from_iter((0..=10).map(|step| schedule.lr(step)));
    let actual = match &case["warm_up"] {
        Value::Null => rates(&schedule),
        rise => rates(&schedule.warm_up(size(&rise[0]), number(&rise[1]))),
    };
    let expected: Vec<_> = list(&case["rates"]).iter().map(number).collect();
    assert_close(&case.to_string(), DType::F64, &actual, &expected);
}

#[test]
fn schedules_of_no_length_are_constant() {
    assert_eq!(StepLr::new(0.5, 0, 0.1).lr(7), 0.5);
    assert_eq!(CosineLr::new(0.5, 0).lr(7), 0.5);
    assert_eq!(0.5.warm_up(0, 0.1).lr(0), 0.5);
    assert_eq!(ExponentialLr::new(0.5, 0.9).lr(usize::MAX), 0.0);
}

/// A C program keeps its optimiser in its arena, which it may have sized to the byte.
#[test]
#[cfg(target_pointer_width = "64")]
fn optimizers_are_no_larger_than_in_version_0_1() {
    assert!(size_of::<Option<Sgd<'_>>>() <= 96 && size_of::<Option<Adam<'_>>>() <= 136);
}
