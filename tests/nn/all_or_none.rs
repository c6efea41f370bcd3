//! A step, or any other change to a whole model, is done wholly or not at all, whatever runs out.

use demitasse::nn::optim::*;
use demitasse::{Cpu, Device, ErrorKind, Portable, prelude::*};

use crate::{Storage, in_context, portable, refused, snapshot};

const TABLE_BYTES: usize = 32 << 10;

type Model<'c> = [Tensor<'c>; 6];
type Snapshot = Vec<(String, Vec<f64>)>;

/// Every sort of parameter that makes a step need memory, with a live tape that has saved some of
/// them, so that a write must first copy them aside.
fn model_and_tape<'c>(ctx: &'c Context<'c>) -> Result<(Model<'c>, Tensor<'c>)> {
    let rng = &mut Rng::new(1);
    let (matrix, shared) = (ctx.randn([2, 3], rng)?, ctx.randn([5], rng)?);
    let gapped = ctx.randn([7], rng)?.slice_step(0, .., 2)?.detach()?;
    let (unallocated, unreached) = (ctx.zeros([3])?, ctx.ones([2])?);
    // The gradient of the gapped one takes the most cells, and later ones use up more after it.
    let model = [
        unallocated,
        gapped,
        unreached,
        shared.slice(0, 1..)?,
        matrix.clone(),
        matrix.t()?,
    ];
    model.unfreeze()?;
    let mut tape = ctx.zeros([])?;
    for place in [0, 1, 3, 4] {
        model[place].set_grad(&ctx.randn(model[place].dims(), rng)?)?;
    }
    for place in [1, 3, 4] {
        tape = tape.add(&model[place].mul(&model[place])?.sum_all()?)?;
    }
    Ok((model, tape))
}

#[derive(Clone, Copy, Debug)]
enum Shortage {
    None,
    /// This many allocations succeed, and no more.
    Storage(usize),
    /// The tables are filled, and then this many fillers are dropped.
    Tables(usize),
}

/// Runs `f` under a shortage, which ends with it.
fn short_of<'c>(
    shortage: Shortage,
    (ctx, storage): (&'c Context<'c>, &Storage),
    f: impl FnOnce() -> Result,
) -> Result<Result> {
    let (source, mut fillers) = (ctx.zeros([])?, Vec::new());
    match shortage {
        Shortage::None => {}
        Shortage::Storage(spare) => storage.fail_from(spare + 1),
        Shortage::Tables(spare) => {
            // A detached tensor takes one cell, so every number of free cells comes up.
            fillers.extend(std::iter::from_fn(|| source.detach().ok()));
            fillers.truncate(fillers.len() - spare);
        }
    }
    let outcome = f();
    storage.stop_failing();
    Ok(outcome)
}

/// Gives whether the step failed at first, and everything that it touches once it is done.
fn attempt_step<'c, O: Optimizer<'c>>(
    make: impl Fn(&Model<'c>) -> Result<O>,
    memory: (&'c Context<'c>, &Storage),
    shortage: Shortage,
) -> Result<(bool, Snapshot)> {
    let (model, tape) = model_and_tape(memory.0)?;
    // Reading allocates what is lazy, so the values to expect come from a twin.
    let twin = model_and_tape(memory.0)?.0;
    let before = snapshot(&(&twin, make(&twin)?.state(&twin)?));
    let mut optimizer = make(&model)?;
    let outcome = short_of(shortage, memory, || optimizer.step(&model))?;
    if let Err(error) = outcome {
        assert!(
            matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::TablesFull),
            "{error}"
        );
        assert_eq!(
            snapshot(&(&model, optimizer.state(&model)?)),
            before,
            "{shortage:?}"
        );
        memory.0.check_consistency()?;
        optimizer.step(&model)?;
    }
    // The tape still has the values from before the step.
    model.zero_grad();
    tape.backward()?;
    optimizer.step(&model)?;
    Ok((
        outcome.is_err(),
        snapshot(&(&model, optimizer.state(&model)?)),
    ))
}

/// Eases each shortage from the worst until the change succeeds. Every attempt must end with
/// the values of one that had no trouble.
fn survives_every_shortage(
    attempt: impl for<'c> Fn((&'c Context<'c>, &Storage), Shortage) -> Result<(bool, Snapshot)>,
) -> Result {
    survives_every_shortage_of(&[Shortage::Storage, Shortage::Tables], attempt)
}

fn survives_every_shortage_of(
    shortages: &[fn(usize) -> Shortage],
    attempt: impl for<'c> Fn((&'c Context<'c>, &Storage), Shortage) -> Result<(bool, Snapshot)>,
) -> Result {
    for device in [&Portable as &dyn Device, &Cpu::new()] {
        let run = |it| {
            in_context(device, TABLE_BYTES, |ctx, storage| {
                attempt((ctx, storage), it)
            })
        };
        let (_, expected) = run(Shortage::None)?;
        for shortage in shortages {
            for severity in 0.. {
                let (failed, values) = run(shortage(severity))?;
                assert_eq!(values, expected, "{:?}", shortage(severity));
                if !failed {
                    assert!(severity >= 3, "too little was tried");
                    break;
                }
            }
        }
    }
    Ok(())
}

#[test]
fn plain_sgd() -> Result {
    survives_every_shortage(|memory, it| attempt_step(|_| Ok(Sgd::new(0.1)), memory, it))
}

#[test]
fn sgd_with_every_option() -> Result {
    survives_every_shortage(|memory, it| {
        let make = |model: &_| {
            Ok(Sgd::with_momentum(model, 0.1, 0.9)?
                .nesterov(true)
                .weight_decay(0.1))
        };
        attempt_step(make, memory, it)
    })
}

#[test]
fn adam_with_weight_decay() -> Result {
    survives_every_shortage(|memory, it| {
        attempt_step(
            |model| Ok(Adam::new(model, 0.1)?.weight_decay(0.1)),
            memory,
            it,
        )
    })
}

#[test]
fn adamw() -> Result {
    survives_every_shortage(|memory, it| attempt_step(|model| AdamW::new(model, 0.1), memory, it))
}

#[test]
fn parameters_of_16_bits() -> Result {
    survives_every_shortage(|memory, it| {
        memory.0.set_defaults(DType::F16);
        let make = |model: &_| Ok(Adam::new(model, 0.1)?.error_if_nonfinite(true));
        attempt_step(make, memory, it)
    })?;
    survives_every_shortage(|memory, it| {
        memory.0.set_defaults(DType::BF16);
        attempt_step(|model| Sgd::with_momentum(model, 0.1, 0.9), memory, it)
    })
}

#[test]
fn clipping() -> Result {
    clips_all_or_none(|model| clip_grad_norm(model, 0.5).map(drop))?;
    clips_all_or_none(|model| clip_grad_value(model, 0.1))
}

fn clips_all_or_none(clip: fn(&Model<'_>) -> Result) -> Result {
    survives_every_shortage(|memory, shortage| {
        let (model, _) = model_and_tape(memory.0)?;
        let gradients = [0, 1, 3, 4].map(|place| model[place].grad().unwrap());
        let factor = memory.0.ones([])?.require_grad()?;
        let _saved = gradients.each_ref().map(|it| it.mul(&factor).unwrap());
        let (before, clip) = (snapshot(&gradients), || clip(&model));
        let outcome = short_of(shortage, memory, clip)?;
        if outcome.is_err() {
            assert_eq!(snapshot(&gradients), before, "{shortage:?}");
            clip()?;
        }
        assert_ne!(snapshot(&gradients), before);
        Ok((outcome.is_err(), snapshot(&gradients)))
    })
}

/// The first tensor is trained already, and the last is tied.
fn long_model<'c>(ctx: &'c Context<'c>) -> Result<[Tensor<'c>; 21]> {
    let mut model = (0..20)
        .map(|it| ctx.full([2], it))
        .collect::<Result<Vec<_>>>()?;
    model[0].require_grad()?;
    model.push(model[1].clone());
    Ok(model.try_into().unwrap())
}

#[test]
fn unfreezing() -> Result {
    survives_every_shortage_of(&[Shortage::Tables], |memory, shortage| {
        let model = long_model(memory.0)?;
        let trained = || model.iter().filter(|it| it.requires_grad()).count();
        let outcome = short_of(shortage, memory, || model.unfreeze())?;
        if outcome.is_err() {
            assert!(model[0].requires_grad() && trained() == 1, "{shortage:?}");
            model.unfreeze()?;
        }
        assert_eq!(trained(), model.len());
        Ok((outcome.is_err(), snapshot(&model)))
    })
}

#[test]
fn converting() -> Result {
    survives_every_shortage(|memory, shortage| {
        let mut model = long_model(memory.0)?;
        let before = snapshot(&model);
        let outcome = short_of(shortage, memory, || model.to(DType::F64))?;
        if outcome.is_err() {
            assert!(
                model.iter().all(|it| it.dtype() == DType::F32),
                "{shortage:?}"
            );
            model.to(DType::F64)?;
        }
        assert!(model.iter().all(|it| it.dtype() == DType::F64));
        assert!(model[0].is_leaf() && !model[1].requires_grad() && model[20].same_base(&model[1]));
        assert_eq!(snapshot(&model), before);
        Ok((outcome.is_err(), before))
    })
}

#[test]
fn a_refused_change_to_a_module_leaves_it() -> Result {
    portable(|ctx, _| {
        let (matrix, counts) = (ctx.eye(2)?, ctx.from_slice(&[1], [1])?);
        refused((&matrix, &counts).unfreeze(), "unfreeze: only floats");
        assert!(!matrix.requires_grad());

        let mut transposed = [matrix.clone(), matrix.t()?];
        refused(transposed.to(DType::F64), "tied to another through a view");
        refused(transposed.to(DType::I32), "parameters are floats, not i32");
        let mut shared = (ctx.ones([2])?, &matrix);
        refused(shared.to(DType::F64), "behind a shared reference");
        assert_eq!([transposed[0].dtype(), shared.0.dtype()], [DType::F32; 2]);
        Ok(())
    })
}

#[test]
fn batch_norm_keeps_its_statistics_together() -> Result {
    survives_every_shortage(|memory, shortage| {
        let make = || demitasse::nn::BatchNorm::new(memory.0, 2);
        let (norm, x) = (make()?, memory.0.randn([4, 2], &mut Rng::new(0))?);
        let outcome = short_of(shortage, memory, || norm.forward(&x).map(drop))?;
        if outcome.is_err() {
            assert_eq!(snapshot(&norm), snapshot(&make()?), "{shortage:?}");
            norm.forward(&x)?;
        }
        Ok((outcome.is_err(), snapshot(&norm)))
    })
}

/// Checks that every optimiser refuses the model and leaves its first parameter, which is sound.
#[track_caller]
fn all_refuse<'c>(model: &[Tensor<'c>], message: &str) -> Result {
    model[0].set_grad(&model[0].ones_like()?)?;
    let before = snapshot(&model[0]);
    refused(Sgd::new(0.1).step(model), message);
    refused(
        Sgd::with_momentum(model, 0.1, 0.9).and_then(|mut it| it.step(model)),
        message,
    );
    refused(
        Adam::new(model, 0.1).and_then(|mut it| it.step(model)),
        message,
    );
    assert_eq!(snapshot(&model[0]), before);
    Ok(())
}

#[test]
fn a_parameter_that_cannot_be_written_stops_the_step() -> Result {
    portable(|ctx, _| {
        let (sound, ones) = (ctx.ones([2])?.require_grad()?, ctx.ones([2])?);
        let with_gradient = |other: &_| {
            let other = Tensor::require_grad(other)?;
            other.set_grad(&ones).map(|()| [sound.clone(), other])
        };

        let in_flash = with_gradient(&ctx.borrow(&[1.0f32, 2.0], [2])?)?;
        all_refuse(&in_flash, "the parameter 1 is read-only: freeze it")?;
        in_flash[1].freeze();
        Sgd::new(0.5).step(&in_flash)?;
        assert_eq!(sound.to_array::<f32, 2>()?, [0.5; 2]);

        let returned = ctx.lend_mut(&mut [1.0f32, 2.0], [2], |lent| with_gradient(lent))?;
        all_refuse(&returned, "loan")?;

        let viewed = with_gradient(&ctx.ones([2])?)?;
        viewed[1].with_slice(|_: &[f32]| all_refuse(&viewed, "slice"))??;

        all_refuse(&[sound.clone(), sound.mul(2)?], "is no leaf")?;
        all_refuse(&[sound.clone(), sound.slice(0, 1..)?], "overlap in part")
    })
}

#[test]
fn gradients_of_a_failed_backward_are_not_applied() -> Result {
    let mut refusals = 0;
    for place in 1..12 {
        portable(|ctx, storage| {
            let model = [ctx.ones([2])?, ctx.ones([2])?];
            model.unfreeze()?;
            let loss = || model[0].exp()?.mul(&model[1])?.sum_all();
            let first = loss()?;
            storage.fail_from(place);
            let outcome = first.backward();
            storage.stop_failing();
            if outcome.is_ok() {
                return Ok(());
            }
            let mut adam = Adam::new(&model, 0.5)?;
            for step in [
                Sgd::new(0.5).step(&model),
                clip_grad_norm(&model, 0.1).map(drop),
                adam.step(&model),
            ] {
                refusals += usize::from(step.is_err());
                assert!(
                    step.err()
                        .is_none_or(|it| it.kind() == ErrorKind::BrokenGradient)
                );
            }
            assert_eq!(Tensor::stack(&model, 0)?.to_array::<f32, 4>()?, [1.0; 4]);

            model.zero_grad();
            loss()?.backward()?;
            adam.step(&model)?;
            assert!(
                model
                    .iter()
                    .all(|it| (it.get::<f32>([0]).unwrap() - 0.5).abs() < 1e-6)
            );
            Ok(())
        })?;
    }
    assert!(refusals >= 3);
    Ok(())
}
