//! What cannot be replayed is an error that names it, and never a stale value.

use std::cell::{Cell, RefCell};

use demitasse::ErrorKind::{self, Argument, Unsupported};
use demitasse::compile::Program;
use demitasse::nn::optim::{Adam, Sgd, check_grad_finite, clip_grad_norm};
use demitasse::nn::{Name, Visitor, VisitorMut};
use demitasse::prelude::*;

use crate::support::*;

/// Captures a training step that does `extra` before its update, and expects no trace of the attempt.
#[track_caller]
fn refuse(
    words: &str,
    extra: impl Fn(&Net<'static>, &mut Sgd<'static>, &Tensor<'static>) -> Result,
) {
    let ctx = demitasse::context();
    let (model, mut sgd, batch) = (
        Net::new(ctx).unwrap(),
        Sgd::new(0.5),
        batch(ctx, 0).unwrap(),
    );
    let outcome = Program::capture(ctx, &model, &mut sgd, &batch.each_ref(), |sgd, batch| {
        model.zero_grad();
        model.loss(batch)?.backward()?;
        extra(&model, sgd, &batch[0])?;
        sgd.step(&model).map(|()| [])
    });
    assert_refused(outcome, Unsupported, words);
    let fresh = Net::new(ctx).unwrap();
    assert_eq!((values(&model), sgd.lr()), (values(&fresh), 0.5));
    assert!(!model.first.weight.has_grad().unwrap());
    assert_eq!(
        values(&model.loss(&batch).unwrap()),
        values(&fresh.loss(&batch).unwrap())
    );
}

#[test]
fn a_branch_on_a_value_is_refused_at_the_read() {
    refuse("item: a captured step cannot read", |_, _, x| {
        x.sum_all()?.item::<f32>().map(drop)
    });
    refuse("get: a captured step cannot read", |net, _, _| {
        net.last.weight.get::<f32>([0, 0]).map(drop)
    });
    refuse("with_slice: a captured step", |_, _, x| {
        x.with_slice(|_: &[f32]| ())
    });
    refuse("cannot read", |_, _, x| {
        drop(x.to_vec::<f32>());
        Ok(())
    });
}

#[test]
fn a_branch_on_the_clipped_norm_is_refused() {
    for is_odd in [
        |norm: f64| norm.is_nan(),
        |norm| norm > 1e6,
        |norm| norm < 1e-6,
    ] {
        refuse("clip_grad_norm", |net, _, _| {
            if is_odd(clip_grad_norm(net, 1.0)?) {
                net.zero_grad();
            }
            Ok(())
        });
    }
}

#[test]
fn numbers_that_would_be_frozen_are_refused() {
    refuse("sets a learning rate", |_, sgd, _| {
        sgd.set_lr(0.5);
        Ok(())
    });
    refuse("an optimiser that was not given", |net, _, _| {
        Sgd::new(0.1).step(net)
    });
    refuse("differs from call to call, first at mul", |_, sgd, x| {
        x.mul(sgd.lr()).map(drop)
    });
    let (rng, count) = (RefCell::new(Rng::new(0)), Cell::new(0));
    refuse("first at dropout", |_, _, x| {
        x.dropout(0.5, &mut rng.borrow_mut()).map(drop)
    });
    refuse("differs", |_, _, x| {
        x.context()
            .from_slice(&[count.replace(count.get() + 1)], [1])
            .map(drop)
    });
    let draw = Program::capture(demitasse::context(), &rng, &mut (), &[], |_, _| {
        rng.borrow_mut().next_f32();
        Ok([])
    });
    assert_refused(draw, Unsupported, "draws a number on the host");
}

#[test]
fn effects_that_a_replay_lacks_are_refused() {
    refuse("write to its input", |_, _, x| x.fill(0.0));
    refuse("data_ptr", |_, _, x| x.data_ptr().map(drop));
    refuse("writable memory", |_, _, x| {
        x.context().lend_mut(&mut [0.0f32], [1], |it| it.fill(1.0))
    });
    let kept = RefCell::new(None);
    refuse("leaves behind a new tensor of 30", |_, _, x| {
        drop(kept.replace(Some(x.neg()?)));
        Ok(())
    });
    refuse("cannot capture another", |_, _, x| {
        Program::capture(x.context(), &(), &mut (), &[], |_, _| Ok([])).map(drop)
    });
}

#[test]
fn a_replaced_tensor_is_not_read_stale() -> Result {
    let ctx = demitasse::context();
    let (mut model, batch) = (Net::new(ctx)?, batch(ctx, 0)?);
    let mut adam = Adam::new(&model, 0.1)?;
    let inputs = batch.each_ref();
    let mut program = Program::capture(ctx, &model, &mut adam, &inputs, |it, batch| {
        model.train_step(it, batch)
    })?;

    let copy = model.last.weight.detach()?.copy()?.require_grad()?;
    let old = std::mem::replace(&mut model.last.weight, copy);
    assert_refused(
        program.replay(&model, &mut adam, &inputs),
        Argument,
        "replay: last.weight has been replaced",
    );
    model.last.weight = old;
    assert_refused(
        program.replay(&model, &mut Adam::new(&model, 0.1)?, &inputs),
        Argument,
        "optimiser has been replaced",
    );
    assert_refused(
        program.replay(&model.first, &mut adam, &inputs),
        Argument,
        "other tensors",
    );
    model.norm.freeze();
    assert_refused(
        program.replay(&model, &mut adam, &inputs),
        Argument,
        "norm.weight has been frozen",
    );
    model.norm.unfreeze()?;
    assert_eq!(values(&model)?, values(&Net::new(ctx)?)?);
    program.replay(&model, &mut adam, &inputs)?;
    assert_refused(
        program.replay(&model, &mut adam.eps(0.5), &inputs),
        Argument,
        "other settings",
    );
    Ok(())
}

#[test]
fn another_view_of_the_same_base_is_a_replacement() -> Result {
    let rows = demitasse::context().from_slice(&[1.0f32, 2.0], [2, 1])?;
    let [first, second] = [rows.select(0, 0)?, rows.select(0, 1)?];
    let mut program = Program::capture(rows.context(), &first, &mut (), &[], |_, _| {
        Ok([first.neg()?])
    })?;
    assert_refused(
        program.replay(&second, &mut (), &[]),
        Argument,
        "has been replaced",
    );
    Ok(())
}

#[test]
fn a_step_that_replaces_a_tensor_of_its_model_is_told_which() -> Result {
    struct Recurrent<'c>(RefCell<Tensor<'c>>);

    impl<'c> Module<'c> for Recurrent<'c> {
        fn walk(&self, name: &Name<'_>, visitor: &mut Visitor<'_, 'c>) -> Result {
            visitor(&name.child("hidden"), &self.0.borrow())
        }

        fn walk_mut(&mut self, name: &Name<'_>, visitor: &mut VisitorMut<'_, 'c>) -> Result {
            visitor(&name.child("hidden"), self.0.get_mut())
        }

        fn set_training(&self, _: bool) {}
    }

    let ctx = demitasse::context();
    let model = Recurrent(ctx.ones([2])?.into());
    let outcome = Program::capture(ctx, &model, &mut (), &[], |_, _| {
        let next = model.0.borrow().tanh()?;
        Ok([model.0.replace(next)])
    });
    assert_refused(outcome, Unsupported, "the step replaces hidden");
    Ok(())
}

#[test]
fn a_replaced_tensor_outside_the_model_is_not_read_stale() -> Result {
    let ctx = demitasse::context();
    let mut mask = ctx.ones([3])?;
    let mut program = Program::capture(ctx, &(), &mut (), &[], |_, _| Ok([mask.neg()?]))?;
    mask.fill(2.0)?;
    assert_eq!(values(&program.replay(&(), &mut (), &[])?)?, [-2.0; 3]);
    mask = mask.add(1.0)?;
    assert_refused(
        program.replay(&(), &mut (), &[]),
        Argument,
        "dropped or replaced",
    );
    assert_eq!(values(&mask)?, [3.0; 3]);
    Ok(())
}

#[test]
fn frozen_state_that_was_read_on_the_host_must_keep_its_values() -> Result {
    let ctx = demitasse::context();
    let model = [ctx.full([], 2.0)?];
    let mut program = Program::capture(ctx, &model, &mut (), &[], |_, _| {
        Ok([ctx.full([], model[0].neg()?.item::<f32>()?)?])
    })?;
    model[0].fill(2.0)?;
    assert_eq!(values(&program.replay(&model, &mut (), &[])?)?, [-2.0]);
    model[0].fill(3.0)?;
    assert_refused(
        program.replay(&model, &mut (), &[]),
        Argument,
        "read 0 on the host",
    );
    Ok(())
}

#[test]
fn inputs_must_be_like_the_samples() -> Result {
    let ctx = demitasse::context();
    let (x, total) = (ctx.ones([2])?, ctx.zeros([2])?);
    let mut program = Program::capture(ctx, &total, &mut (), &[&x], |_, x| {
        total.add_assign(&x[0]).map(|()| [])
    })?;
    let mut replay =
        |inputs: &[&Tensor<'static>]| program.replay(&total, &mut (), inputs).map(drop);
    assert_refused(replay(&[]), Argument, "takes 1 inputs, not 0");
    assert_refused(
        replay(&[&ctx.ones([3])?]),
        ErrorKind::Shape,
        "captured as [2], not [3]",
    );
    assert_refused(
        replay(&[&x.cast(DType::I32)?]),
        ErrorKind::DType,
        "captured as f32, not i32",
    );
    assert_refused(replay(&[&total]), Argument, "a tensor that the step writes");
    assert_refused(
        replay(&[&ctx.lend(&[0.0f32; 2], [2], |it| Ok(it.clone()))?]),
        ErrorKind::LoanEnded,
        "loan",
    );
    assert_refused(
        total.with_slice(|_: &[f32]| replay(&[&x]))?,
        ErrorKind::Borrowed,
        "in use",
    );
    assert_eq!(values(&total)?, [0.0; 2]);
    Ok(())
}

#[test]
fn a_step_that_skips_a_bad_sample_is_not_captured_as_always_skipping() -> Result {
    let ctx = demitasse::context();
    let (w, x) = (ctx.ones([])?.require_grad()?, ctx.full([], f64::NAN)?);
    let outcome = Program::capture(ctx, &w, &mut Sgd::new(1.0), &[&x], |sgd, x| {
        w.zero_grad();
        w.mul(&x[0])?.backward()?;
        if check_grad_finite(&w).is_ok() {
            sgd.step(&w)?;
        }
        Ok([])
    });
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::NotFinite);
    Ok(())
}

/// A replay would put the rate in the place of the axes, which nothing would check.
#[test]
fn a_rate_cannot_stand_for_other_params() {
    use demitasse::capture::Number;
    use demitasse::nn::optim::Replayable;

    refuse("cannot pass a learning rate to softmax", |_, sgd, x| {
        sgd.visit_settings(&mut |settings| {
            let rate = Number::rate(Some(x.context()), settings.lr);
            Number::as_scalars([rate], |_| x.softmax(1).map(drop))
        })
    });
}

#[test]
fn a_check_hides_nothing_from_a_capture() -> Result {
    let ctx = demitasse::context();
    let (count, x) = (ctx.ones([1])?, ctx.ones([64])?);
    let mut program = Program::record(ctx, &count, &mut (), &[&x], |_, x| {
        // It leaves ones in the work memory.
        let total = x[0].gt(0)?.any([], false)?;
        let unwritten = ctx.with_defaults(DType::Bool, || ctx.zeros([1]))?;
        unwritten.fail_if(|| {
            count.add_assign(1).unwrap();
            demitasse::error!(Argument, "zeros are true")
        })?;
        Ok([total])
    })?;
    program.replay(&count, &mut (), &[&x])?;
    assert_eq!(count.item::<f32>()?, 2.0);
    Ok(())
}
