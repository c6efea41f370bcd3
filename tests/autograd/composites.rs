//! Composite operations: their own rules, several results, joint rules and fused kernels.

use std::cell::{Cell, RefCell};

use demitasse::alloc::{DryRun, Heap, Meter};
use demitasse::autograd::{self, gradcheck};
use demitasse::device::{Kind, Outcome, Params, Task};
use demitasse::platform::SMALL_CODE;
use demitasse::prelude::*;
use demitasse::{Backprop, Device, ErrorKind, Forward, Operation, Portable, Saves, Tables};

use crate::rig::{grad, kind, leaf, unwinds, values, vector, watched, watched_on};

const BOTH: Saves = Saves::input(0).and(Saves::input(1));

fn hypot<'c>(forward: &mut Forward<'_, 'c>) -> Result<Tensor<'c>> {
    let (a, b) = (forward.input(0)?, forward.input(1)?);
    a.square()?.add(b.square()?)?.sqrt()
}

/// `hypot` with no rule of its own.
pub static PLAIN_HYPOT: Operation = Operation::composite("hypot", hypot);

/// `hypot` with one rule for both inputs.
pub static HYPOT: Operation =
    Operation::composite("hypot", hypot).with_joint_gradient(&[BOTH.and(Saves::OUTPUT)], |step| {
        RULE_RUNS.set(RULE_RUNS.get() + 1);
        let shared = step.grad().div(step.output()?)?;
        for (place, dest) in step.dests::<2>()?.iter().enumerate() {
            if let Some(dest) = dest {
                dest.add_product(&shared, &step.input(place)?, 1, 1)?;
            }
        }
        Ok(())
    });

/// Three results of other dims and dtypes: `exp(x)`, where `x` is above 1, and the sum of those.
pub static EXP_ABOVE_ONE: Operation = Operation::composite("exp_above_one", |forward| {
    let x = forward.input(0)?;
    let (powers, is_above) = (x.exp()?, x.gt(1)?);
    forward.also(is_above.clone())?;
    forward.also(is_above.where_cond(&powers, 0)?.sum_all()?)?;
    Ok(powers)
})
.with_gradient(&[Saves::OUTPUT], |step| {
    let through_sum = step.result(1)?.where_cond(step.result_grad(2)?, 0)?;
    step.add_product(
        &step.result_grad(0)?.add(through_sum)?,
        &step.result(0)?,
        1.0,
    )
});

/// Gives its input, and multiplies the gradient by scalar 0.
static SCALE_GRADIENT: Operation =
    Operation::composite("scale_gradient", |forward| forward.input(0).cloned())
        .with_gradient(&[Saves::NOTHING], |step| {
            step.add_scaled(&step.result_grad(0)?, step.params().float(0))
        });

thread_local! {
    static RULE_RUNS: Cell<usize> = const { Cell::new(0) };
}

#[test]
fn a_rule_replaces_the_gradient_of_the_forward_function() {
    watched(|ctx, _| {
        let x = leaf(ctx, &[1.0, 2.0])?;
        let reversed = Params::NONE.with_float(0, -0.5);
        let y = SCALE_GRADIENT.call(&[&x]).params(reversed).compose()?;
        assert!(!y.overlaps(&x) && x.is_leaf());
        y.square()?.sum_all()?.backward()?;
        assert_eq!((values(&y), grad(&x)), (vec![1.0, 2.0], vec![-1.0, -2.0]));
        Ok(())
    });
}

#[test]
fn with_a_rule_the_tape_keeps_one_entry_and_only_what_the_rule_reads() {
    watched(|ctx, storage| {
        let (a, b) = (leaf(ctx, &[3.0; 100])?, leaf(ctx, &[4.0; 100])?);
        let before = storage.live_bytes();
        let ruled = HYPOT.call(&[&a, &b]).compose()?;
        assert_eq!(ctx.usage().operations, 1);
        assert_eq!(storage.live_bytes() - before, 400);

        let plain = PLAIN_HYPOT.call(&[&a, &b]).compose()?;
        assert_eq!(ctx.usage().operations, 1 + 4);
        ruled.add(&plain)?.sum_all()?.backward()?;
        assert_eq!((grad(&a), grad(&b)), (vec![1.2; 100], vec![1.6; 100]));
        Ok(())
    });
}

#[test]
fn a_mask_kept_for_the_rule_is_all_that_stays() {
    static CLIP: Operation = Operation::composite("clip", |forward| {
        let x = forward.input(0)?;
        forward.also(x.abs()?.gt(1)?)?;
        x.clamp(-1, 1)
    })
    .with_gradient(&[Saves::NOTHING], |step| {
        step.add(&step.grad().masked_fill(&step.result(1)?, 0)?)
    });

    watched(|ctx, storage| {
        let x = leaf(ctx, &[-2.0, 0.5, 3.0, 0.0])?;
        let before = storage.live_bytes();
        let [clipped, mask] = CLIP.call(&[&x]).compose_all()?;
        assert!(!clipped.is_view() && !mask.requires_grad());
        let total = clipped.sum_all()?;
        mask.fill(1)?;
        drop((clipped, mask));
        assert_eq!(storage.live_bytes() - before, 4 + size_of::<f32>());
        total.backward()?;
        assert_eq!(grad(&x), [0.0, 1.0, 0.0, 1.0]);
        Ok(())
    });
}

#[test]
fn a_joint_rule_runs_once_for_the_inputs_that_need_it() {
    watched(|ctx, _| {
        let (a, b) = (leaf(ctx, &[3.0])?, leaf(ctx, &[4.0])?);
        let runs = RULE_RUNS.get();
        HYPOT.call(&[&a, &b]).compose()?.backward()?;
        assert_eq!((grad(&a), grad(&b)), (vec![0.6], vec![0.8]));
        assert_eq!(RULE_RUNS.get() - runs, 1);

        let [slope] = autograd::grad(&HYPOT.call(&[&a, &b]).compose()?, [&b])?;
        assert_eq!((values(&slope), grad(&a)), (vec![0.8], vec![0.6]));

        let [slope] = autograd::grad(&HYPOT.call(&[&a, &a]).compose()?, [&a])?;
        assert!((slope.item::<f32>()? - 2f32.sqrt()).abs() < 1e-6);
        Ok(())
    });
}

#[test]
fn several_results_have_three_orders_of_derivatives() {
    fn scalar<'c>([x]: &[Tensor<'c>; 1]) -> Result<Tensor<'c>> {
        let [powers, is_above, sum] = EXP_ABOVE_ONE.call(&[x]).compose_all()?;
        assert_eq!((is_above.dtype(), sum.dims()), (DType::Bool, &[][..]));
        powers.select(0, 0)?.mul_assign(&sum)?;
        powers.mul(0.1)?.sin()?.sum_all()?.add(sum.log()?)
    }
    fn slope<'c>(y: Tensor<'c>, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        autograd::grad(&y.sum_all()?, [x]).map(|[slope]| slope)
    }

    watched(|ctx, _| {
        let x = ctx.from_slice(&[0.25, 1.5, 1.25, -1.0], [2, 2])?;
        gradcheck(scalar, [&x])?;
        gradcheck(|x| slope(scalar(x)?, &x[0]), [&x])?;
        gradcheck(|x| slope(slope(scalar(x)?, &x[0])?, &x[0]), [&x])
    });
}

#[test]
fn a_result_is_new_whatever_the_forward_function_returns() {
    static TRANSPOSE: Operation = Operation::composite("transpose", |f| f.input(0)?.t());
    static TWICE: Operation = Operation::composite("twice", |forward| {
        let negated = forward.input(0)?.neg()?;
        forward.also(negated.clone())?;
        Ok(negated)
    });

    watched(|ctx, _| {
        let x = ctx.from_slice(&[1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
        let [first, second] = TWICE.call(&[&x]).compose_all()?;
        assert!(!first.overlaps(&second));
        for is_tracked in [false, true] {
            if is_tracked {
                x.require_grad()?;
            }
            let y = TRANSPOSE.call(&[&x]).compose()?;
            assert!(!y.overlaps(&x) && y.requires_grad() == is_tracked);
            assert_eq!(values(&y), [1.0, 3.0, 2.0, 4.0]);
        }
        Ok(())
    });
}

#[test]
fn misuse_is_an_error_that_names_the_operation() {
    fn add_to_all(step: &Backprop) -> Result {
        step.dests::<1>().map(drop)
    }
    static WRITES: Operation = Operation::composite("writes", |forward| {
        forward.input(0)?.fill(0)?;
        forward.input(0)?.copy()
    });
    static CROWDED: Operation = Operation::composite("crowded", |forward| {
        loop {
            forward.also(forward.input(0)?.copy()?)?;
        }
    });
    static MIXED: Operation = Operation::composite("mixed", |forward| {
        forward.also(forward.input(0)?.cast(DType::F64)?)?;
        forward.input(0)?.copy()
    })
    .with_gradient(&[Saves::NOTHING], add_to_all);
    static NOT_JOINT: Operation = Operation::composite("not_joint", |f| f.input(0)?.copy())
        .with_gradient(&[Saves::NOTHING], add_to_all);
    static GREEDY: Operation = Operation::composite("greedy", |f| f.input(0)?.copy())
        .with_gradient(&[Saves::NOTHING], |step| step.result_grad(1).map(drop));
    static KERNEL: Operation = Operation::new("kernel", |_, _| Ok(()));

    watched(|ctx, _| {
        let (x, constant) = (leaf(ctx, &[1.0])?, vector(ctx, &[1.0])?);
        let message = |result: Result<Tensor>| result.unwrap_err().to_string();
        let backward = |operation: &'static Operation| {
            let y = operation.call(&[&x]).compose()?;
            y.backward().inspect_err(|_| x.clear_grad()).map(|()| y)
        };
        let three = HYPOT
            .call(&[&x, &x])
            .compose_all()
            .map(|[_, _, third]| third);
        for (result, want) in [
            (
                HYPOT.call(&[&x]).compose(),
                "hypot: there is no input 1 among 1",
            ),
            (
                HYPOT.call(&[]).compose(),
                "hypot: an operation takes 1 to 6 inputs, not 0",
            ),
            (
                HYPOT.call(&[&x; 7]).compose(),
                "hypot: an operation takes 1 to 6 inputs, not 7",
            ),
            (three, "hypot: there is no result 2 among 1"),
            (
                HYPOT.call(&[&x, &x]).output([1]),
                "hypot: a composite has no kernel: use compose",
            ),
            (
                HYPOT.call(&[&x, &x]).fuse([2]),
                "hypot: the result is [1] of f32, but the call says [2] of f32",
            ),
            (
                EXP_ABOVE_ONE.call(&[&x]).fuse([1]),
                "exp_above_one: a fused kernel gives one result",
            ),
            (
                KERNEL.call(&[&x]).compose(),
                "kernel: it is no composite: use output",
            ),
            (
                WRITES.call(&[&constant]).compose(),
                "writes: a slice of this memory is in use",
            ),
            (
                CROWDED.call(&[&x]).compose(),
                "crowded: a composite gives at most 4 results",
            ),
            (
                MIXED.call(&[&x]).compose(),
                "mixed: dtypes f32 and f64 differ",
            ),
            (
                backward(&NOT_JOINT),
                "not_joint, in backward: this rule runs for one input",
            ),
            (
                backward(&GREEDY),
                "greedy, in backward: there is no result 1 among 1",
            ),
        ] {
            let got = message(result);
            assert!(got.starts_with(want), "{got}");
        }
        assert_eq!(values(&constant), [1.0]);
        Ok(())
    });
}

#[test]
fn a_panic_in_the_forward_function_leaves_the_context_as_it_was() {
    static PANICS: Operation = Operation::composite("panics", |forward| {
        forward.also(forward.input(0)?.exp()?)?;
        std::panic::resume_unwind(Box::new(()))
    })
    .with_gradient(&[Saves::NOTHING], |_| Ok(()));

    watched(|ctx, _| {
        let x = leaf(ctx, &[1.0])?;
        unwinds(|_| PANICS.call(&[&x]).compose());
        assert!(x.exp()?.requires_grad());
        ctx.no_grad(|| x.fill(2))
    });
}

/// Has one kernel for `hypot` of contiguous f32, and notes the name of every task.
#[derive(Default)]
struct Fusing {
    tasks: RefCell<Vec<&'static str>>,
}

// SAFETY: it touches only the operands' elements, and declines before it writes.
unsafe impl Device for Fusing {
    fn fuses(&self, name: &str) -> bool {
        name == "hypot"
    }

    fn run(&self, task: &Task<'_>) -> Result<Outcome> {
        self.tasks.borrow_mut().push(task.name());
        let output = task.output();
        let (Kind::Custom, "hypot", [a, b]) = (task.kind(), task.name(), task.inputs()) else {
            return Ok(Outcome::Declined);
        };
        if [a, b, output]
            .iter()
            .any(|it| it.pattern() != output.pattern() || it.dtype() != DType::F32)
        {
            return Ok(Outcome::Declined);
        }
        let [a, b, y] = [a, b, output].map(|operand| operand.address::<f32>());
        for i in 0..output.pattern().numel() {
            // SAFETY: all three have the output's pattern, which is contiguous from index 0.
            unsafe { y.add(i).write(a.add(i).read().hypot(b.add(i).read())) };
        }
        Ok(Outcome::Done)
    }
}

#[test]
fn a_device_takes_the_fused_kernel_where_it_can() {
    let device = Fusing::default();
    watched_on(&device, 1 << 16, |ctx, _| -> Result {
        let (a, b) = (leaf(ctx, &[3.0, 3.0])?, leaf(ctx, &[4.0, 4.0])?);
        let (flipped, parts) = (b.flip(0)?, ["square", "square", "add", "sqrt"]);
        let declined = [&["hypot"][..], &parts].concat();
        for (operation, b, want) in [
            (&HYPOT, &b, &["hypot"][..]),
            (&HYPOT, &flipped, &declined),
            (&PLAIN_HYPOT, &b, &parts),
        ] {
            device.tasks.take();
            let y = operation.call(&[&a, b]).fuse([2])?;
            assert_eq!(device.tasks.take(), want);
            y.sum_all()?.backward()?;
            assert_eq!(
                (values(&y), grad(&a), grad(b)),
                (vec![5.0; 2], vec![0.6; 2], vec![0.8; 2])
            );
            a.clear_grad();
            b.clear_grad();
        }
        device.tasks.take();
        ctx.no_grad(|| PLAIN_HYPOT.call(&[&a, &b]).fuse([2]))?;
        assert_eq!(device.tasks.take(), ["hypot"]);
        Ok(())
    })
    .unwrap();
}

#[test]
fn built_in_composites_run_their_parts_where_a_device_asks_for_them_and_then_declines() -> Result {
    #[derive(Default)]
    struct Fickle(RefCell<Vec<&'static str>>);

    // SAFETY: it touches nothing.
    unsafe impl Device for Fickle {
        fn fuses(&self, _: &str) -> bool {
            true
        }

        fn run(&self, task: &Task<'_>) -> Result<Outcome> {
            self.0.borrow_mut().push(task.name());
            Ok(Outcome::Declined)
        }
    }

    let device = Fickle::default();
    watched_on(&device, 1 << 16, |ctx, _| {
        let x = leaf(ctx, &[-4.0, 0.0, 4.0])?;
        let y = x.hardswish()?;
        y.sum_all()?.backward()?;
        assert_eq!(
            (values(&y), grad(&x)),
            (vec![0.0, 0.0, 4.0], vec![0.0, 0.5, 1.0])
        );
        Result::<_>::Ok(())
    })?;
    // The value and the gradient. Small platforms offer neither.
    let offers = device.0.take().into_iter().filter(|&it| it == "hardswish");
    assert_eq!(offers.count(), if SMALL_CODE { 0 } else { 2 });
    Ok(())
}

#[test]
fn a_dry_run_needs_the_memory_of_the_device_that_it_stands_for() {
    fn peak(device: &dyn Device, storage: &dyn demitasse::Storage) -> Result<usize> {
        let (mut tables, meter) = (Tables::<4096>::new(), Meter::new(storage));
        let ctx = Context::new(&mut tables, device, &meter)?;
        let x = ctx.ones([100])?;
        HYPOT.call(&[&x, &x]).fuse([100])?;
        Ok(meter.peak())
    }

    let fusing = Fusing::default();
    for (device, tensors) in [(&Portable as &dyn Device, 4), (&fusing, 2)] {
        let dry = DryRun::like(device);
        assert_eq!(peak(device, &Heap), Ok(tensors * 400));
        assert_eq!(peak(&dry, &dry), Ok(tensors * 400));
    }
}

#[test]
fn inputs_are_checked_before_the_forward_function_runs() {
    watched(|ctx, _| {
        let x = vector(ctx, &[1.0])?;
        let moved = x.to_device(ctx.add_device(&Portable, &Heap)?)?;
        let returned = ctx.lend(&[1.0f32], [1], |x| Ok(x.clone()))?;
        let refusal = |unread| kind(SCALE_GRADIENT.call(&[&x, unread]).compose());
        assert_eq!(refusal(&moved), ErrorKind::Device);
        assert_eq!(refusal(&returned), ErrorKind::LoanEnded);
        Ok(())
    });
}
