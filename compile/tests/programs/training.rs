//! Rates, step counts, random numbers, statistics, clipping and checks all move on.

use std::cell::RefCell;

use demitasse::compile::Program;
use demitasse::nn::optim::{
    Adam, AdamW, Sgd, check_loss_finite, clip_grad_norm, clip_grad_value, grad_norm,
    restore_buffers_on_error,
};
use demitasse::prelude::*;
use demitasse::{ClassLossOptions, ErrorKind};

use crate::support::*;

/// A step whose gradient is 1.
fn descend<'c>(w: &Tensor<'c>, optimizer: &mut impl Optimizer<'c>) -> Result<[Tensor<'c>; 0]> {
    w.zero_grad();
    w.sum_all()?.backward()?;
    optimizer.step(w).map(|()| [])
}

#[test]
fn the_learning_rate_is_not_frozen() -> Result {
    let ctx = demitasse::context();
    let (w, mut sgd) = (ctx.zeros([1])?.require_grad()?, Sgd::new(1.0));
    let mut program = Program::capture(ctx, &w, &mut sgd, &[], |sgd, _| descend(&w, sgd))?;
    for rate in [1.0, 0.5, 0.25] {
        sgd.set_lr(rate);
        program.replay(&w, &mut sgd, &[])?;
    }
    assert_eq!(w.item::<f32>()?, -1.75);
    sgd.set_lr(f64::NAN);
    assert_refused(
        program.replay(&w, &mut sgd, &[]),
        ErrorKind::Argument,
        "lr must be finite",
    );
    Ok(())
}

#[test]
fn a_rate_of_zero_at_the_capture_is_not_frozen() -> Result {
    let ctx = demitasse::context();
    let (w, mut sgd) = (
        ctx.ones([1])?.require_grad()?,
        Sgd::new(0.0).weight_decay(1.0),
    );
    let mut program = Program::capture(ctx, &w, &mut sgd, &[], |sgd, _| descend(&w, sgd))?;
    sgd.set_lr(0.25);
    program.replay(&w, &mut sgd, &[])?;
    assert_eq!(w.item::<f32>()?, 0.5);
    Ok(())
}

/// With its corrections right, Adam moves by the rate on each step of a steady gradient.
#[test]
fn adams_bias_correction_is_not_frozen() -> Result {
    let ctx = demitasse::context();
    let w = ctx.zeros([1])?.require_grad()?;
    let mut adam = Adam::new(&w, 0.5)?;
    let mut program = Program::capture(ctx, &w, &mut adam, &[], |adam, _| descend(&w, adam))?;
    for step in 1..=20 {
        program.replay(&w, &mut adam, &[])?;
        assert_close(&w, &ctx.full([1], -0.5 * f64::from(step))?);
    }
    Ok(())
}

#[test]
fn each_replay_draws_what_the_step_would() -> Result {
    let ctx = demitasse::context();
    let draw = |rng: &RefCell<Rng>| {
        let rng = &mut rng.borrow_mut();
        let weights = ctx.rand([4, 9], rng)?;
        Ok([
            ctx.ones([64])?.dropout(0.5, rng)?,
            ctx.randn([3], rng)?,
            weights.multinomial(rng)?,
        ])
    };
    let [ours, theirs] = [(); 2].map(|()| RefCell::new(Rng::new(5)));
    let mut program = Program::capture(ctx, &ours, &mut (), &[], |_, _| draw(&ours))?;
    let mut masks = Vec::new();
    for _ in 0..4 {
        let drawn = program.replay(&ours, &mut (), &[])?;
        assert_eq!(values(&drawn)?, values(&draw(&theirs)?)?);
        let mask = values(&drawn[0])?;
        assert!(!masks.contains(&mask));
        masks.push(mask);
    }
    assert_eq!(ours, theirs);
    Ok(())
}

#[test]
fn every_optimiser_trains_as_it_does_eagerly() -> Result {
    compare_training(|_| Ok(Sgd::new(0.1).weight_decay(0.1)), Net::train_step)?;
    compare_training(|net| Sgd::with_momentum(net, 0.1, 0.9), Net::train_step)?;
    compare_training(
        |net| {
            Ok(Sgd::with_momentum(net, 0.1, 0.9)?
                .nesterov(true)
                .weight_decay(0.1))
        },
        Net::train_step,
    )?;
    compare_training(
        |net| Ok(Adam::new(net, 0.1)?.weight_decay(0.1)),
        Net::train_step,
    )?;
    compare_training(
        |net| Ok(AdamW::new(net, 0.1)?.error_if_nonfinite(true)),
        Net::train_step,
    )
}

#[test]
fn adam_keeps_the_count_of_a_parameter_that_misses_its_steps() -> Result {
    let adam = |net: &Net<'static>| Adam::new(net, 0.1).inspect(|_| net.norm.freeze());
    compare_training(adam, Net::train_step)
}

#[test]
fn clipping_follows_the_norm_of_each_step() -> Result {
    for limit in [0.01, 0.7, 100.0, f64::INFINITY] {
        compare_training(
            |_| Ok(Sgd::new(0.1)),
            |net, sgd, batch| {
                net.loss(batch)?.backward()?;
                let norm = grad_norm(net)?;
                clip_grad_norm(net, limit)?;
                clip_grad_value(net, 0.2)?;
                sgd.step(net)?;
                net.zero_grad();
                Ok([norm])
            },
        )?;
    }
    Ok(())
}

#[test]
fn gradients_whose_squares_overflow_are_clipped() -> Result {
    let ctx = demitasse::context();
    let w = ctx.zeros([2])?.require_grad()?;
    let mut program = Program::capture(ctx, &w, &mut (), &[&ctx.ones([2])?], |_, x| {
        w.zero_grad();
        w.mul(&x[0])?.sum_all()?.backward()?;
        clip_grad_norm(&w, 1.0).map(|_| [])
    })?;
    program.replay(&w, &mut (), &[&ctx.from_slice(&[3e30f32, 4e30], [2])?])?;
    assert_close(&w.grad()?, &ctx.from_slice(&[0.6f32, 0.8], [2])?);
    Ok(())
}

#[test]
fn two_optimisers_keep_their_own_rates() -> Result {
    let ctx = demitasse::context();
    let model = [
        ctx.zeros([1])?.require_grad()?,
        ctx.zeros([1])?.require_grad()?,
    ];
    let mut both = (Sgd::new(1.0), Adam::new(&model[1], 1.0)?);
    let mut program = Program::capture(ctx, &model, &mut both, &[], |(sgd, adam), _| {
        descend(&model[0], sgd).and_then(|_| descend(&model[1], adam))
    })?;
    both.1.set_lr(0.25);
    program.replay(&model, &mut both, &[])?;
    assert_close(&model, &ctx.from_slice(&[-1.0f32, -0.25], [2])?);
    Ok(())
}

#[test]
fn a_step_that_goes_on_after_restoring_its_buffers_gets_their_old_values() -> Result {
    compare_training(
        |_| Ok(Sgd::new(0.1)),
        |net, sgd, batch| {
            // The classes are no input for it.
            let failing = || net.forward(&batch[0]).and(net.forward(&batch[1]));
            assert!(restore_buffers_on_error(net, failing).is_err());
            net.train_step(sgd, batch)
        },
    )
}

#[test]
fn a_failed_check_changes_no_parameter_and_training_goes_on() -> Result {
    let ctx = demitasse::context();
    let step = |net: &Net<'static>, adam: &mut Adam<'static>, batch: &[Tensor<'static>]| {
        restore_buffers_on_error(net, || net.train_step(adam, batch))
    };
    let (eager, model) = (Net::new(ctx)?, Net::new(ctx)?);
    let adam = |net| Adam::new(net, 0.1).map(|it| it.error_if_nonfinite(true));
    let (mut theirs, mut ours) = (adam(&eager)?, adam(&model)?);
    let [x, classes] = batch(ctx, 0)?;
    let mut program = Program::capture(ctx, &model, &mut ours, &[&x, &classes], |it, batch| {
        step(&model, it, batch)
    })?;
    let batches = [
        ([x.div(0.0)?, classes.clone()], Some(ErrorKind::NotFinite)),
        ([x.clone(), classes.clone()], None),
        ([x.clone(), classes.add(3)?], Some(ErrorKind::Index)),
        ([x, classes], None),
    ];
    for (batch, failure) in batches {
        let before = values(&model)?;
        let error = program.replay(&model, &mut ours, &batch.each_ref()).err();
        assert_eq!(error.map(|it| it.kind()), failure);
        assert_eq!(
            step(&eager, &mut theirs, &batch).is_err(),
            failure.is_some()
        );
        assert_eq!(values(&model)? == before, failure.is_some());
        assert_close(&model, &eager);
    }
    Ok(())
}

#[test]
fn checks_of_the_loss_and_of_statistics_are_replayed() -> Result {
    let ctx = demitasse::context();
    let norm = demitasse::nn::BatchNorm::new(ctx, 1)?.error_if_nonfinite(true);
    let (good, bad) = (
        ctx.from_slice(&[1.0f32, 3.0], [2, 1])?,
        ctx.full([2, 1], f32::NAN)?,
    );
    let mut program = Program::capture(ctx, &norm, &mut (), &[&good, &good], |_, x| {
        check_loss_finite(&x[1])?;
        Ok([norm.forward(&x[0])?])
    })?;
    assert_refused(
        program.replay(&norm, &mut (), &[&bad, &good]),
        ErrorKind::NotFinite,
        "batch_norm: the running",
    );
    assert_refused(
        program.replay(&norm, &mut (), &[&good, &bad]),
        ErrorKind::NotFinite,
        "the loss is not finite",
    );
    program.replay(&norm, &mut (), &[&good, &good])?;
    assert_close(&norm.running_mean, &ctx.full([1], 0.2)?);
    Ok(())
}

#[test]
fn an_evaluating_program_sees_what_a_training_one_has_learned() -> Result {
    let ctx = demitasse::context();
    let (model, mut sgd, batch) = (Net::new(ctx)?, Sgd::new(0.5), batch(ctx, 0)?);
    let mut train = Program::capture(ctx, &model, &mut sgd, &batch.each_ref(), |it, batch| {
        model.train_step(it, batch)
    })?;
    model.eval();
    let mut predict = Program::capture(ctx, &model, &mut (), &[&batch[0]], |_, x| {
        Ok([model.forward(&x[0])?])
    })?;
    for _ in 0..3 {
        model.train();
        train.replay(&model, &mut sgd, &batch.each_ref())?;
        model.eval();
        assert_close(
            &predict.replay(&model, &mut (), &[&batch[0]])?,
            &model.forward(&batch[0])?,
        );
    }
    Ok(())
}

#[test]
fn a_check_after_an_update_keeps_that_from_happening() -> Result {
    let ctx = demitasse::context();
    let w = ctx.zeros([1])?.require_grad()?;
    let (mut adam, good, bad) = (Adam::new(&w, 0.5)?, ctx.ones([])?, ctx.full([], f32::NAN)?);
    let mut program = Program::capture(ctx, &w, &mut adam, &[&good], |adam, x| {
        descend(&w, adam).and_then(|none| check_loss_finite(&x[0]).map(|()| none))
    })?;
    for (input, wanted) in [(&bad, 0.0), (&good, -0.5), (&bad, -0.5), (&good, -1.0)] {
        let has_failed = program.replay(&w, &mut adam, &[input]).is_err();
        assert_eq!(has_failed, input.same_base(&bad));
        assert_close(&w, &ctx.full([1], wanted)?);
    }
    Ok(())
}

#[test]
fn a_bad_index_or_label_after_an_update_keeps_that_from_happening() -> Result {
    type Use = fn(&Tensor<'static>, &Tensor<'static>) -> Result<Tensor<'static>>;
    let uses: [Use; 5] = [
        |scores, index| scores.cross_entropy(index),
        |scores, index| scores.nll_loss(index, ClassLossOptions::new()),
        |scores, index| scores.index_select(1, index),
        |scores, index| scores.gather(1, &index.unsqueeze(0)?),
        |_, index| index.one_hot(2),
    ];
    let ctx = demitasse::context();
    let (scores, good, bad) = (
        ctx.ones([1, 2])?,
        ctx.from_slice(&[1], [1])?,
        ctx.from_slice(&[2], [1])?,
    );
    for look_up in uses {
        let (w, mut sgd) = (ctx.zeros([])?.require_grad()?, Sgd::new(1.0));
        let mut program = Program::capture(ctx, &w, &mut sgd, &[&good], |sgd, index| {
            descend(&w, sgd)?;
            Ok([look_up(&scores, &index[0])?])
        })?;
        let error = program.replay(&w, &mut sgd, &[&bad]).unwrap_err();
        assert_eq!(
            (error.kind(), w.item::<f32>()?),
            (ErrorKind::Index, 0.0),
            "{program}"
        );
        program.replay(&w, &mut sgd, &[&good])?;
        assert_eq!(w.item::<f32>()?, -1.0);
    }
    Ok(())
}

#[test]
fn adam_counts_the_steps_in_which_none_of_its_parameters_has_a_gradient() -> Result {
    let ctx = demitasse::context();
    let w = ctx.zeros([1])?.require_grad()?;
    let mut adam = Adam::new(&w, 1.0)?;
    let mut idle = Program::capture(ctx, &w, &mut adam, &[], |adam, _| {
        adam.step(&w).map(|()| [])
    })?;
    for _ in 0..3 {
        idle.replay(&w, &mut adam, &[])?;
    }
    descend(&w, &mut adam)?;
    assert_close(&w, &ctx.full([1], -1.0)?);
    Ok(())
}
