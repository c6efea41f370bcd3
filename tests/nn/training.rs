//! Optimisers with tied and frozen parameters, checkpoints, and what they cost in memory.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;

use demitasse::alloc::{DryRun, Heap, Planned, Planner};
use demitasse::nn::optim::*;
use demitasse::nn::{Blank, Init, Linear, Lstm};
use demitasse::{Portable, Tables, prelude::*};

use crate::{names, portable, refused, snapshot};

#[derive(Module)]
struct Net<'c> {
    body: Linear<'c>,
    head: Linear<'c>,
}

impl<'c> Net<'c> {
    fn new(ctx: &'c Context<'c>, init: &mut impl Init) -> Result<Self> {
        Ok(Self {
            body: Linear::new(ctx, 8, 8, init)?,
            head: Linear::new(ctx, 8, 8, init)?,
        })
    }

    fn train_for(&self, steps: usize, optimizer: &mut impl Optimizer<'c>) -> Result {
        let x = self.body.weight.context().eye(8)?;
        (0..steps).try_for_each(|_| {
            self.zero_grad();
            let y = self.head.forward(&self.body.forward(&x)?.tanh()?)?;
            y.mse_loss(&x)?.backward()?;
            optimizer.step(self)
        })
    }
}

fn copies<'c>(module: &impl Module<'c>) -> Result<BTreeMap<String, Tensor<'c>>> {
    let mut saved = BTreeMap::new();
    module.visit(|name, tensor| {
        saved.insert(name.to_string(), tensor.detach()?.copy()?);
        Ok(())
    })?;
    Ok(saved)
}

fn load<'c>(module: &mut impl Module<'c>, saved: &BTreeMap<String, Tensor<'c>>) -> Result {
    module.visit_mut(|name, tensor| {
        *tensor = saved[&name.to_string()].clone();
        Ok(())
    })
}

fn resumes_exactly<'c, O: Optimizer<'c>>(
    ctx: &'c Context<'c>,
    make: impl Fn(&Net<'c>) -> Result<O>,
) -> Result {
    let model = Net::new(ctx, &mut Rng::new(0))?;
    let mut optimizer = make(&model)?;
    // The two layers get different step counts.
    model.body.freeze();
    model.train_for(2, &mut optimizer)?;
    model.unfreeze()?;
    model.train_for(3, &mut optimizer)?;
    let (weights, state) = (copies(&model)?, copies(&optimizer.state(&model)?)?);
    model.train_for(3, &mut optimizer)?;

    let mut resumed = Net::new(ctx, &mut Blank::new())?;
    let mut second = make(&resumed)?;
    resumed.train_for(1, &mut second)?;
    load(&mut resumed, &weights)?;
    resumed.unfreeze()?;
    load(&mut second.state(&resumed)?, &state)?;
    resumed.train_for(3, &mut second)?;
    assert_eq!(snapshot(&resumed), snapshot(&model));
    assert_eq!(
        snapshot(&second.state(&resumed)?),
        snapshot(&optimizer.state(&model)?)
    );
    Ok(())
}

#[test]
fn training_resumes_exactly_from_a_checkpoint() -> Result {
    portable(|ctx, _| {
        resumes_exactly(ctx, |model| AdamW::new(model, 0.01))?;
        resumes_exactly(ctx, |model| Sgd::with_momentum(model, 0.1, 0.9))
    })
}

#[test]
fn a_frozen_parameter_keeps_its_value_and_its_step_count() -> Result {
    portable(|ctx, _| {
        let model = Net::new(ctx, &mut Rng::new(0))?;
        let mut adam = AdamW::new(&model, 0.01)?;
        model.train_for(2, &mut adam)?;
        model.body.freeze();
        let before = snapshot(&model.body);
        model.train_for(3, &mut adam)?;
        assert_eq!(snapshot(&model.body), before);
        let state = adam.state(&model)?;
        let steps = snapshot(&state.only(|name, _| name.ends_with("weight.step")));
        let expected = [("body.weight.step", 2.0), ("head.weight.step", 5.0)];
        assert_eq!(
            steps,
            expected.map(|(name, count)| (name.into(), vec![count]))
        );
        Ok(())
    })
}

#[test]
fn adapting_biases_needs_no_memory_for_weights_in_flash() -> Result {
    static WEIGHT: [f32; 64] = [0.125; 64];
    portable(|ctx, storage| {
        let mut model = Net::new(ctx, &mut Blank::new())?;
        model.visit_mut(|name, tensor| {
            if name.ends_with("weight") {
                *tensor = ctx.borrow(&WEIGHT, tensor.dims())?;
            }
            Ok(())
        })?;
        let mut adam = Adam::new(&model, 0.01)?;
        assert_eq!(storage.live_bytes(), 0);
        model.train_for(2, &mut adam)?;
        model.zero_grad();
        // Two biases of eight f32, and two moments for each.
        assert_eq!(storage.live_bytes(), 2 * 8 * 4 * 3);
        assert!(snapshot(&model.head.bias)[0].1.iter().all(|&it| it != 0.0));

        let expected = ["step", "exp_avg", "exp_avg_sq"].map(|it| format!("1.body.bias.{it}"));
        assert_eq!(names(&((), adam.state(&model)?))[..3], expected);
        model.body.weight.require_grad()?;
        refused(adam.step(&model), "after changing what is frozen");
        Ok(())
    })
}

#[test]
fn a_tied_parameter_is_updated_and_counted_once() -> Result {
    portable(|ctx, _| {
        let weight = ctx.ones([2, 2])?.require_grad()?;
        let tied = [
            weight.clone(),
            weight.t()?,
            weight.view([4])?,
            weight.clone(),
        ];
        weight.set_grad(&ctx.ones([2, 2])?)?;
        assert_eq!(clip_grad_norm(&tied, f64::INFINITY)?, 2.0);
        Sgd::new(0.25).step(&tied)?;
        assert_eq!(weight.to_array::<f32, 4>()?, [0.75; 4]);
        let mut sgd = Sgd::with_momentum(&tied, 0.25, 0.5)?;
        sgd.step(&tied)?;
        assert_eq!(weight.to_array::<f32, 4>()?, [0.5; 4]);
        assert_eq!(names(&sgd.state(&tied)?), ["0.momentum_buffer"]);

        // Views of one base that share no element are parameters of their own.
        Sgd::new(0.25).step(&weight.chunk::<2>(1)?)?;
        assert_eq!(weight.to_array::<f32, 4>()?, [0.25; 4]);
        Ok(())
    })
}

#[test]
fn a_step_records_nothing_and_keeps_the_gradient() -> Result {
    portable(|ctx, _| {
        let model = Net::new(ctx, &mut Rng::new(0))?;
        let mut adam = Adam::new(&model, 0.01)?.weight_decay(0.1);
        model.train_for(1, &mut adam)?;
        let (usage, gradient) = (ctx.usage().used, snapshot(&model.head.weight.grad()?));
        adam.step(&model)?;
        Sgd::new(0.1).weight_decay(0.1).step(&model)?;
        assert_eq!((ctx.usage().used, ctx.usage().operations), (usage, 0));
        assert_eq!(snapshot(&model.head.weight.grad()?), gradient);
        Ok(())
    })
}

#[test]
fn clipping_takes_half_precision_and_spreads_nan() -> Result {
    portable(|ctx, _| {
        let model = (
            ctx.with_defaults(DType::F16, || ctx.zeros([4]))?,
            ctx.zeros([1])?,
        );
        model.unfreeze()?;
        // The squares sum to far more than f16 holds.
        model.0.set_grad(&model.0.full_like(1024)?)?;
        assert_eq!(clip_grad_norm(&model, 2.0)?, 2048.0);
        assert_eq!(snapshot(&model.0.grad()?)[0].1, [1.0; 4]);
        model.1.set_grad(&ctx.full([1], f32::NAN)?)?;
        assert!(clip_grad_norm(&model, 2.0)?.is_nan());
        assert!(snapshot(&model.0.grad()?)[0].1[0].is_nan());
        Ok(())
    })
}

#[test]
fn a_plan_from_a_dry_run_serves_adam_with_clipping() -> Result {
    fn set_up<'c>(ctx: &'c Context<'c>) -> Result<impl FnMut() -> Result<f64>> {
        // The gain is never used, so Adam keeps a step count of its own for it.
        let model = (
            Net::new(ctx, &mut Rng::new(0))?,
            ctx.ones([1])?.require_grad()?,
        );
        let (x, mut adam) = (ctx.eye(8)?, Adam::new(&model, 0.01)?.weight_decay(0.01));
        Ok(move || {
            model.zero_grad();
            let y = model.0.head.forward(&model.0.body.forward(&x)?)?;
            y.mse_loss(&x)?.backward()?;
            let norm = clip_grad_norm(&model, 0.01)?;
            adam.step(&model).map(|()| norm)
        })
    }

    let (mut work, dry, mut tables) = (vec![0; 1 << 20], DryRun::new(), Tables::<16384>::new());
    let planner = Planner::new(&mut work, &dry);
    let ctx = Context::new(&mut tables, &dry, &planner)?;
    let mut step = set_up(&ctx)?;
    let plan = planner.plan(&ctx, || step().map(drop))?;

    let mut bytes = vec![0; plan.arena_bytes()];
    let mut tables = vec![MaybeUninit::<u8>::uninit(); plan.table_bytes()];
    let planned = Planned::new(plan, &mut bytes)?;
    let ctx = Context::new(&mut tables, &Portable, &planned)?;
    let norms: Vec<_> = std::iter::repeat_with(set_up(&ctx)?)
        .take(20)
        .collect::<Result<_>>()?;
    assert!(0.01 < norms[19] && norms[19] < norms[0], "{norms:?}");
    Ok(())
}

#[test]
fn state_stays_with_its_parameters_context_and_device() -> Result {
    let mut tables = [const { Tables::<8192>::new() }; 2];
    let [first, second] = tables
        .each_mut()
        .map(|it| Context::new(it, &Portable, &Heap));
    let (ctx, other) = (first?, second?);
    let device = ctx.add_device(&Portable, &Heap)?;
    let moved = ctx.with_defaults(device, || ctx.ones([2]))?;
    let mixed = [moved, ctx.ones([2])?, other.ones([2])?];
    mixed.unfreeze()?;
    mixed.iter().try_for_each(|it| it.set_grad(it))?;
    refused(
        Adam::new(&mixed[..2], 0.5),
        "on devices 1 and 0 need an optimiser for each",
    );
    refused(Adam::new(&mixed[1..], 0.5), "in two contexts");

    Adam::new(&mixed[0], 0.5)?.eps(0.0).step(&mixed[0])?;
    Sgd::new(0.25).step(&mixed)?;
    for (parameter, expected) in mixed.iter().zip([0.25, 0.75, 0.75]) {
        assert!((parameter.get::<f32>([1])? - expected).abs() < 1e-6);
    }
    Ok(())
}

#[test]
fn a_long_sequence_takes_memory_in_proportion() -> Result {
    let peak = |len: usize| {
        crate::in_context(&Portable, 16 << 20, |ctx, storage| {
            let lstm = Lstm::<1>::bidirectional(ctx, 2, 4, &mut Rng::new(0))?;
            lstm.forward(&ctx.ones([len, 2])?, None)?
                .0
                .sum_all()?
                .backward()?;
            Ok(storage.peak())
        })
    };
    assert!(peak(160)? <= 8 * peak(20)?);
    Ok(())
}
