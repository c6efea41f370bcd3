//! Operations that users define, and `gradcheck`.

use std::cell::RefCell;
use std::panic::resume_unwind;

use demitasse::autograd::{self, Graph, gradcheck};
use demitasse::device::Params;
use demitasse::prelude::*;
use demitasse::{Backprop, ErrorKind, Inputs, Operation, Output, Saves};

use crate::rig::{grad, kind, leaf, unwinds, values, vector, watched};

/// `scale·a²·b`
fn weighted_square(inputs: &Inputs, output: Output) -> Result {
    let (a, b, scale) = (
        inputs.get::<f64>(0)?,
        inputs.get::<f64>(1)?,
        inputs.params().float(0),
    );
    for (y, (a, b)) in output
        .into_slice::<f64>()?
        .iter_mut()
        .zip(a.iter().zip(b.iter()))
    {
        *y += scale * a * a * b;
    }
    Ok(())
}

fn slope(step: &Backprop) -> Result {
    let (a, scale) = (step.input(0)?, step.params().float(0));
    match step.wanted() {
        0 => step.add_product(step.grad(), &a.mul(&step.input(1)?)?, 2.0 * scale),
        _ => step.add_product(step.grad(), &a.square()?, scale),
    }
}

const READS: &[Saves] = &[Saves::input(0).and(Saves::input(1)), Saves::input(0)];
static RIGHT: Operation = Operation::new("right", weighted_square).with_gradient(READS, slope);

fn call<'c>(operation: &'static Operation, [a, b]: &[Tensor<'c>; 2]) -> Result<Tensor<'c>> {
    operation
        .call(&[a, b])
        .params(Params::NONE.with_float(0, 1.5))
        .output(a.dims())
}

fn operands<'c>(ctx: &'c Context<'c>) -> Result<[Tensor<'c>; 2]> {
    let matrix = ctx.from_slice(&[0.5, -1.0, 2.0, 1.5, 3.0, -0.25], [2, 3])?;
    Ok([
        matrix.slice_step(1, .., 2)?.t()?.detach()?,
        matrix.slice(1, 1..)?.flip(0)?.detach()?,
    ])
}

#[test]
fn a_custom_operation_has_first_and_second_derivatives_on_any_strides() {
    watched(|ctx, _| {
        let inputs = operands(ctx)?;
        assert_eq!(
            call(&RIGHT, &inputs)?.to_vec::<f64>()?,
            [1.125, -0.84375, -6.0, 0.1875]
        );
        gradcheck(|inputs| call(&RIGHT, inputs), inputs.each_ref())?;
        let slope = |inputs: &[_; 2]| {
            autograd::grad(&call(&RIGHT, inputs)?.sum_all()?, [&inputs[0]]).map(|[slope]| slope)
        };
        gradcheck(slope, inputs.each_ref())?;
        assert!(!inputs[0].requires_grad(), "gradcheck works on copies");
        Ok(())
    });
}

#[test]
fn gradcheck_names_the_derivative_that_is_wrong() {
    static WRONG: Operation =
        Operation::new("wrong", weighted_square).with_gradient(READS, |step| {
            if step.wanted() == 0 {
                slope(step)
            } else {
                step.add_scaled(step.grad(), 0.375)
            }
        });
    watched(|ctx, _| {
        let error =
            gradcheck(|inputs| call(&WRONG, inputs), operands(ctx)?.each_ref()).unwrap_err();
        assert_eq!(
            error.to_string(),
            "gradcheck: backward gives 3.75000e-1 and differences give 3.37500e0, for output element 1 by element 1 of input 1"
        );
        assert!(
            gradcheck(|[x]| x.sqrt(), [&vector(ctx, &[-1.0])?]).is_err(),
            "NaN never passes"
        );
        assert_eq!(
            gradcheck(|[x]| x.tanh(), [&vector(ctx, &[0.3, -2.0])?]),
            Ok(())
        );
        Ok(())
    });
}

#[test]
fn a_rule_runs_only_for_inputs_that_need_it() {
    static ONLY_SECOND: Operation =
        Operation::new("only_second", weighted_square).with_gradient(READS, |step| {
            assert_eq!(
                (step.wanted(), kind(step.input(1)), kind(step.output())),
                (1, ErrorKind::Argument, ErrorKind::Argument)
            );
            slope(step)
        });
    watched(|ctx, _| {
        let [a, b] = operands(ctx)?;
        call(&ONLY_SECOND, &[a, b.require_grad()?])?
            .sum_all()?
            .backward()?;
        assert_eq!(b.grad()?.to_vec::<f64>()?, [0.375, 3.375, 6.0, 0.09375]);
        Ok(())
    });
}

#[test]
fn a_rule_adds_straight_into_the_gradient_that_was_asked_for() {
    static FIRST_ONLY: Operation =
        Operation::new("first_only", |_, _| Ok(())).with_gradient(&[Saves::NOTHING], |step| {
            let dest = step.dest();
            assert_eq!(
                (step.wanted(), dest.strides(), dest.is_allocated()),
                (0, &[-2][..], false)
            );
            step.add(step.grad())
        });
    watched(|ctx, _| {
        let (x, other) = (leaf(ctx, &[0.0; 4])?, leaf(ctx, &[0.0])?);
        let odd = x.flip(0)?.slice_step(0, .., 2)?;
        let y = FIRST_ONLY.call(&[&odd, &other]).output([1])?;
        assert_eq!(values(&autograd::grad(&y, [&x])?[0]), [0.0, 1.0, 0.0, 1.0]);
        Ok(())
    });
}

#[test]
fn backward_through_an_operation_without_a_rule_is_refused() {
    static BARE: Operation = Operation::new("bare", weighted_square);
    watched(|ctx, _| {
        let [a, b] = operands(ctx)?;
        let error = call(&BARE, &[a.require_grad()?, b])?
            .sum_all()?
            .backward()
            .unwrap_err();
        assert_eq!(error.to_string(), "backward: bare has no gradient rule");
        Ok(())
    });
}

#[test]
fn a_kernel_gets_zeros_and_checked_access() {
    static PROBE: Operation = Operation::new("probe", |inputs, output| {
        assert_eq!(
            (kind(inputs.get::<i32>(0)), kind(inputs.get::<f32>(1))),
            (ErrorKind::DType, ErrorKind::Argument)
        );
        let x = inputs.get::<f32>(0)?;
        assert_eq!(
            (x.at(&[0]), kind(x.at(&[2])), x.as_slice()),
            (Ok(2.0), ErrorKind::Index, None)
        );
        assert_eq!(output.into_slice::<i32>()?, [0; 5]);
        Ok(())
    });
    watched(|ctx, _| {
        let x = vector(ctx, &[1.0, 2.0])?.flip(0)?;
        assert_eq!(
            PROBE
                .call(&[&x])
                .dtype(DType::I32)
                .output([5])?
                .to_vec::<i32>()?,
            [0; 5]
        );
        assert_eq!(
            PROBE.call(&[&x]).output([5]).unwrap_err().to_string(),
            "probe: the tensor holds f32, not i32"
        );
        assert_eq!(
            [
                PROBE.call(&[]).output([1]),
                PROBE.call(&[&x; 7]).output([1])
            ]
            .map(kind),
            [ErrorKind::Argument; 2]
        );
        Ok(())
    });
}

#[test]
fn kernels_and_rules_that_reach_back_into_the_context_do_no_harm() -> Result {
    thread_local!(static INPUT: RefCell<Option<Tensor<'static>>> = const { RefCell::new(None) });
    static MEDDLER: Operation = Operation::new("meddler", |_, _| {
        let x = INPUT.with_borrow(Clone::clone).unwrap();
        assert_eq!(kind(x.detach()?.fill(0)), ErrorKind::Borrowed);
        x.context().check_consistency()
    })
    .with_gradient(&[Saves::NOTHING], |step| {
        let x = INPUT.take().unwrap();
        assert_eq!(kind(x.backward()), ErrorKind::GraphOrder);
        x.untrack();
        x.context().check_consistency().and(step.add(step.grad()))
    });
    let ctx = demitasse::context();
    let x = leaf(ctx, &[1.0])?;
    INPUT.set(Some(x.clone()));
    MEDDLER.call(&[&x]).output([1])?.backward()?;
    assert!(!x.requires_grad());
    drop(x);
    assert_eq!(ctx.usage().used, 0);
    Ok(())
}

#[test]
fn a_kernel_or_a_rule_may_end_a_graph_that_is_recording_it() -> Result {
    thread_local!(static OLDER: RefCell<Option<Graph<'static>>> = const { RefCell::new(None) });
    static ENDER: Operation = Operation::new("ender", |_, _| {
        OLDER.take();
        Ok(())
    })
    .with_gradient(&[Saves::input(0)], |step| {
        OLDER.take();
        step.add(&step.input(0)?)
    });
    let ctx = demitasse::context();
    for is_ended_by_kernel in [true, false] {
        let (mut older, younger) = (Some(ctx.new_graph("older")?), ctx.new_graph("younger")?);
        let x = vector(ctx, &[3.0])?;
        for graph in older.iter().chain([&younger]) {
            graph.require_grad(&x)?;
        }
        OLDER.set(older.take_if(|_| is_ended_by_kernel));
        let y = ENDER.call(&[&x]).output([1])?;
        OLDER.set(older);
        younger.backward(&y)?;
        assert_eq!(values(&younger.grad(&x)?), [3.0]);
        ctx.check_consistency()?;
    }
    Ok(())
}

#[test]
fn a_rule_may_read_the_gradient_that_it_adds_to_more_than_once() {
    static TWICE: Operation =
        Operation::new("twice", |_, _| Ok(())).with_gradient(&[Saves::input(1)], |step| {
            let other = step.input(1)?;
            step.add(&other).and(step.add(&other))
        });
    watched(|ctx, _| {
        let x = leaf(ctx, &[0.0])?;
        x.backward()?;
        TWICE.call(&[&x, &x.grad()?]).output([])?.backward()?;
        assert_eq!(grad(&x), [3.0]);
        Ok(())
    });
}

#[test]
fn a_panic_in_a_kernel_or_a_rule_leaves_the_context_working() {
    static BAD_KERNEL: Operation = Operation::new("bad_kernel", |_, _| resume_unwind(Box::new(())));
    static BAD_RULE: Operation = Operation::new("bad_rule", |_, _| Ok(()))
        .with_gradient(&[Saves::OUTPUT], |_| resume_unwind(Box::new(())));
    watched(|ctx, _| {
        let x = leaf(ctx, &[3.0])?;
        for operation in [&BAD_KERNEL, &BAD_RULE] {
            unwinds(|_| operation.call(&[&x]).output([1])?.backward());
            ctx.check_consistency()?;
        }
        assert_eq!(kind(x.grad()), ErrorKind::BrokenGradient);
        x.clear_grad();
        ctx.no_grad(|| x.fill(4))?;
        x.square()?.backward()?;
        assert_eq!((values(&x), grad(&x)), (vec![4.0], vec![8.0]));
        Ok(())
    });
}
