//! Training steps, whose state moves on.

use demitasse::compile::emit::Options;
use demitasse::compile::{Passes, Program};
use demitasse::nn::optim::{Adam, Sgd, check_grad_finite, clip_grad_norm, grad_norm};
use demitasse::nn::{BatchNorm, Dropout, Linear};
use demitasse::prelude::*;

use crate::trial::{Outcome, T, Trial};

#[derive(Module)]
struct Net<'c> {
    norm: BatchNorm<'c>,
    first: Linear<'c>,
    dropout: Dropout,
    /// Its accessors cannot be `last__weight` and `last__bias`, of which Rust would warn.
    last_: Linear<'c>,
}

#[test]
fn a_training_step_goes_on_as_eager_ones_do_and_a_failed_one_changes_nothing() -> Outcome {
    let (ctx, rng, mut trial) = (
        demitasse::context(),
        &mut Rng::new(3),
        Trial::new("training"),
    );
    let net = Net {
        norm: BatchNorm::new(ctx, 5)?,
        first: Linear::new(ctx, 5, 9, rng)?,
        dropout: Dropout::new(0.25, rng)?,
        last_: Linear::new(ctx, 9, 3, rng)?,
    };
    let step = |adam: &mut Adam<'static>, batch: &[T]| {
        net.zero_grad();
        let hidden = net.first.forward(&net.norm.forward(&batch[0])?)?.relu()?;
        let loss = net
            .last_
            .forward(&net.dropout.forward(&hidden)?)?
            .cross_entropy(&batch[1])?;
        loss.backward()?;
        check_grad_finite(&net)?;
        adam.step(&net)?;
        Ok([loss])
    };
    let (mut adam, labels) = (
        Adam::new(&net, 0.01)?,
        ctx.from_slice(&[0, 1, 2, 2, 1, 0], [6])?,
    );
    let mut program = Program::record(
        ctx,
        &net,
        &mut adam,
        &[&ctx.randn([6, 5], rng)?, &labels],
        step,
    )?;
    program.discard_gradients();
    program.optimize(Passes::for_firmware())?;
    trial.add(&program, &Options::new("step"))?;
    for rate in [0.125, 0.0625, 0.03125] {
        let batch = [ctx.randn([6, 5], rng)?, labels.clone()];
        adam.set_lr(rate);
        trial.run(&batch, &rate.to_string(), &step(&mut adam, &batch)?);
        trial.expect("state.tensor_first_weight()", &net.first.weight);
        trial.expect("state.tensor_norm_running_mean()", &net.norm.running_mean);
    }

    let x = ctx.randn([6, 5], rng)?;
    trial.statement("let before = *state.bytes();");
    for (batch, rate, failure) in [
        ([x.log()?, labels.clone()], "0.1", "Check"),
        ([x.clone(), labels.add(1)?], "0.1", "Index"),
        ([x.clone(), labels.clone()], "f32::NAN", "Argument"),
        // Adam's first step is ten times the rate, which would overflow.
        ([x, labels], "f32::MAX", "Argument"),
    ] {
        trial.set_inputs(&batch);
        trial.statement(&format!(
            "assert_eq!(step::run(state, work, {rate}), Err(step::Failure::{failure}));"
        ));
        trial.statement("assert_eq!(*state.bytes(), before);");
    }
    trial.finish()
}

#[test]
fn clipping_follows_the_norm_of_each_step() -> Outcome {
    let (ctx, mut trial) = (demitasse::context(), Trial::new("clipping"));
    let layer = Linear::new(ctx, 2, 1, &mut Rng::new(0))?;
    let step = |sgd: &mut Sgd<'static>, x: &[T]| {
        layer.zero_grad();
        layer.forward(&x[0])?.sum_all()?.backward()?;
        let norm = grad_norm(&layer)?;
        clip_grad_norm(&layer, 2.0)?;
        sgd.step(&layer).map(|()| [norm])
    };
    let (mut sgd, x) = (Sgd::new(0.5), ctx.ones([1, 2])?);
    let mut program = Program::record(ctx, &layer, &mut sgd, &[&x], step)?;
    program.discard_gradients();
    program.optimize(Passes::for_firmware())?;
    trial.add(&program, &Options::new("clipped"))?;
    // The first norm is within the limit, and the squares of the last overflow.
    for size in [0.5, 10.0, 1e30] {
        let batch = [x.mul(size)?];
        trial.run(&batch, "0.5", &step(&mut sgd, &batch)?);
        trial.expect("state.tensor_weight()", &layer.weight);
    }
    trial.finish()
}
