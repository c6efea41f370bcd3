//! Stored gradients are after a replay what they would be after the step.

use demitasse::ErrorKind;
use demitasse::compile::Program;
use demitasse::nn::optim::Sgd;
use demitasse::prelude::*;

use crate::support::*;

fn weight_and_input(ctx: Ctx) -> Result<(Tensor<'static>, Tensor<'static>)> {
    Ok((ctx.zeros([])?.require_grad()?, ctx.full([], 2.0)?))
}

#[test]
fn one_program_accumulates_and_another_updates() -> Result {
    let ctx = demitasse::context();
    let ((w, x), mut sgd) = (weight_and_input(ctx)?, Sgd::new(1.0));
    let mut accumulate = Program::capture(ctx, &w, &mut (), &[&x], |_, x| {
        w.mul(&x[0])?.backward().map(|()| [])
    })?;
    assert!(!w.has_grad()?);
    accumulate.replay(&w, &mut (), &[&x])?;
    let mut update = Program::capture(ctx, &w, &mut sgd, &[], |sgd, _| {
        sgd.step(&w)?;
        w.zero_grad();
        Ok([])
    })?;
    for round in 1..=2 {
        accumulate.replay(&w, &mut (), &[&x])?;
        assert_eq!(w.grad()?.item::<f32>()?, 4.0);
        update.replay(&w, &mut sgd, &[])?;
        assert_eq!(
            (w.item::<f32>()?, w.has_grad()?),
            (-4.0 * round as f32, false)
        );
        assert_refused(
            update.replay(&w, &mut sgd, &[]),
            ErrorKind::Argument,
            "has no gradient",
        );
        accumulate.replay(&w, &mut (), &[&x])?;
    }
    Ok(())
}

#[test]
fn a_step_that_clears_first_leaves_its_own_gradient() -> Result {
    let ctx = demitasse::context();
    let (w, x) = weight_and_input(ctx)?;
    w.set_grad(&ctx.full([], 7.0)?)?;
    let mut program = Program::capture(ctx, &w, &mut (), &[&x], |_, x| {
        w.zero_grad();
        w.mul(&x[0])?.backward().map(|()| [])
    })?;
    assert_eq!(w.grad()?.item::<f32>()?, 7.0);
    for value in [3.0, 5.0] {
        program.replay(&w, &mut (), &[&ctx.full([], value)?])?;
        assert_eq!(w.grad()?.item::<f32>()?, value);
    }
    program.discard_gradients();
    program.replay(&w, &mut (), &[&x])?;
    assert!(!w.has_grad()?);
    Ok(())
}

#[test]
fn a_gradient_that_the_step_would_add_to_is_not_lost() -> Result {
    let ctx = demitasse::context();
    let ((w, x), mut sgd) = (weight_and_input(ctx)?, Sgd::new(1.0));
    let step = |sgd: &mut Sgd<'static>, x: &[Tensor<'static>]| {
        w.mul(&x[0])?.backward()?;
        sgd.step(&w)?;
        w.zero_grad();
        Ok([])
    };
    let mut without = Program::capture(ctx, &w, &mut sgd, &[&x], step)?;
    w.set_grad(&ctx.full([], 10.0)?)?;
    assert_refused(
        without.replay(&w, &mut sgd, &[&x]),
        ErrorKind::Argument,
        "captured with none",
    );
    let mut with = Program::capture(ctx, &w, &mut sgd, &[&x], step)?;
    for wanted in [-12.0, -14.0] {
        with.replay(&w, &mut sgd, &[&x])?;
        assert_eq!(w.item::<f32>()?, wanted);
    }
    Ok(())
}

#[test]
fn a_step_may_apply_the_last_gradient_and_then_make_the_next() -> Result {
    let ctx = demitasse::context();
    let ((w, x), mut sgd) = (weight_and_input(ctx)?, Sgd::new(1.0));
    w.set_grad(&ctx.ones([])?)?;
    let mut program = Program::capture(ctx, &w, &mut sgd, &[&x], |sgd, x| {
        sgd.step(&w)?;
        w.zero_grad();
        w.mul(&x[0])?.backward().map(|()| [])
    })?;
    for wanted in [-1.0, -3.0, -5.0] {
        program.replay(&w, &mut sgd, &[&x])?;
        assert_eq!(w.item::<f32>()?, wanted);
    }
    w.zero_grad();
    assert_refused(
        program.replay(&w, &mut sgd, &[&x]),
        ErrorKind::Argument,
        "has no gradient",
    );
    Ok(())
}

#[test]
fn the_gradient_of_an_input_can_be_an_output() -> Result {
    let ctx = demitasse::context();
    let mut program = Program::capture(ctx, &(), &mut (), &[&ctx.ones([2])?], |_, x| {
        x[0].require_grad()?.square()?.sum_all()?.backward()?;
        Ok([x[0].grad()?])
    })?;
    let x = ctx.from_slice(&[3.0f32, -1.0], [2])?;
    assert_eq!(values(&program.replay(&(), &mut (), &[&x])?)?, [6.0, -2.0]);
    assert_refused(
        program.replay(&(), &mut (), &[&x.require_grad()?]),
        ErrorKind::Unsupported,
        "input 0 requires",
    );
    Ok(())
}

#[test]
fn a_replay_spares_what_the_tape_has_saved() -> Result {
    let ctx = demitasse::context();
    let (w, x) = weight_and_input(ctx)?;
    let mut double =
        Program::capture(ctx, &x, &mut (), &[], |_, _| x.mul_assign(2.0).map(|()| []))?;
    let product = w.mul(&x)?;
    double.replay(&x, &mut (), &[])?;
    product.backward()?;
    assert_eq!((x.item::<f32>()?, w.grad()?.item::<f32>()?), (4.0, 2.0));
    Ok(())
}

#[test]
fn a_gradient_that_is_held_keeps_its_values() -> Result {
    let ctx = demitasse::context();
    let (w, x) = weight_and_input(ctx)?;
    let mut program = Program::capture(ctx, &w, &mut (), &[&x], |_, x| {
        w.zero_grad();
        w.mul(&x[0])?.backward().map(|()| [])
    })?;
    let mut held = Vec::new();
    for value in [3.0, 5.0, 7.0, 9.0] {
        program.replay(&w, &mut (), &[&ctx.full([], value)?])?;
        let gradient = w.grad()?;
        held.push(match held.len() {
            1 => gradient.detach()?,
            2 => gradient.unsqueeze(0)?,
            _ => gradient,
        });
    }
    assert_eq!(values(&&held[..])?, [3.0, 5.0, 7.0, 9.0]);
    program.replay(&w, &mut (), &[&w.grad()?])?;
    assert_eq!(w.grad()?.item::<f32>()?, 9.0);
    Ok(())
}
