//! Inputs, outputs, constants and kernels of every sort.

use std::cell::RefCell;

use demitasse::compile::Program;
use demitasse::prelude::*;
use demitasse::{ErrorKind, Operation, Saves};

use crate::support::*;

#[test]
fn inputs_may_have_any_strides_or_be_the_last_outputs() -> Result {
    let ctx = demitasse::context();
    let step = |x: &Tensor<'static>| Ok([x.t()?, x.matmul(x)?]);
    let mut program = Program::capture(ctx, &(), &mut (), &[&ctx.ones([2, 2])?.t()?], |_, x| {
        step(&x[0])
    })?;
    let table = ctx.arange(0, 8, 1)?.view([4, 2])?;
    for x in [
        table.narrow(0, 2, 2)?,
        table.narrow(0, 1, 2)?.t()?,
        ctx.zeros([2, 2])?,
    ] {
        let once = program.replay(&(), &mut (), &[&x])?[0].clone();
        assert_eq!(values(&once)?, values(&x.t()?)?);
        assert_eq!(
            values(&program.replay(&(), &mut (), &[&once])?)?,
            values(&step(&x.t()?)?)?
        );
    }
    Ok(())
}

#[test]
fn what_the_step_makes_on_the_host_is_made_afresh() -> Result {
    let ctx = demitasse::context();
    let mut program = Program::capture(ctx, &(), &mut (), &[&ctx.ones([3])?], |_, x| {
        let (copied, sliced, partial) = (
            ctx.from_slice(&[1.0f32, 2.0, 3.0], [3])?,
            ctx.zeros([3])?,
            ctx.zeros([3])?,
        );
        sliced
            .narrow(0, 1, 2)?
            .with_slice_mut(|it: &mut [f32]| it[1] = 5.0)?;
        partial.select(0, 1)?.copy_from_slice(&[7.0f32])?;
        let all = [copied, sliced, partial, ctx.zeros([3])?];
        all[..3]
            .iter()
            .try_for_each(|it| it.add_assign(&x[0]))
            .map(|()| all)
    })?;
    for x in [10.0, 20.0] {
        let found = values(&program.replay(&(), &mut (), &[&ctx.full([3], x)?])?)?;
        assert_eq!(
            found[..9],
            [1.0, 2.0, 3.0, 0.0, 0.0, 5.0, 0.0, 7.0, 0.0].map(|it| it + x)
        );
        assert_eq!(found[9..], [0.0; 3]);
    }
    Ok(())
}

#[test]
fn a_users_kernel_gets_zeros_on_every_replay() -> Result {
    static HISTOGRAM: Operation = Operation::new("histogram", |inputs, output| {
        let counts = output.into_slice::<i32>()?;
        inputs
            .get::<i32>(0)?
            .iter()
            .for_each(|it| counts[it as usize] += 1);
        Ok(())
    });
    let ctx = demitasse::context();
    let x = ctx.from_slice(&[0, 2, 2], [3])?;
    let mut program = Program::capture(ctx, &(), &mut (), &[&x], |_, x| {
        Ok([HISTOGRAM.call(&[&x[0]]).output([3])?])
    })?;
    for _ in 0..2 {
        assert_eq!(
            values(&program.replay(&(), &mut (), &[&x])?)?,
            [1.0, 0.0, 2.0]
        );
    }
    Ok(())
}

#[test]
fn a_users_kernel_cannot_touch_the_memory_of_a_replay() -> Result {
    type Attempt = Box<dyn FnOnce() -> Result>;
    thread_local!(static ATTEMPT: RefCell<Option<Attempt>> = const { RefCell::new(None) });
    static MEDDLE: Operation = Operation::new("meddle", |_, _| {
        ATTEMPT.take().map_or(Ok(()), |attempt| attempt())
    });
    let ctx = demitasse::context();
    let (x, total) = (ctx.from_vec(vec![1.0f32, 2.0], [2])?, ctx.ones([2])?);
    let mut program = Program::capture(ctx, &(), &mut (), &[&x], |_, x| {
        let zeros = MEDDLE.call(&[&x[0]]).output([2])?;
        total.add_assign(&x[0])?;
        Ok([zeros.add(&total)?])
    })?;
    let output = program.replay(&(), &mut (), &[&x])?[0].clone();
    let mut replay_with = |tensor: &Tensor<'static>, attempt: fn(&Tensor<'static>) -> Result| {
        let tensor = tensor.clone();
        ATTEMPT.set(Some(Box::new(move || attempt(&tensor))));
        let outcome = program.replay(&(), &mut (), &[&x]);
        outcome.map(drop).map_err(|error| error.kind())
    };
    let read = |it: &Tensor<'static>| it.get::<f32>([0]).map(drop);
    assert_eq!(replay_with(&x, |it| it.fill(9)), Err(ErrorKind::Borrowed));
    assert_eq!(replay_with(&x, Tensor::end_loan), Err(ErrorKind::Borrowed));
    assert_eq!(replay_with(&total, read), Err(ErrorKind::Borrowed));
    assert_eq!(replay_with(&output, read), Err(ErrorKind::Borrowed));
    assert_eq!(replay_with(&x, read), Ok(()));
    assert_eq!(values(&output)?, [3.0, 5.0]);
    x.fill(0)?;
    total.fill(0)
}

/// With so few columns, the CPU takes the batch for them, and then swaps the two factors.
#[test]
fn a_batch_of_narrow_frozen_weights_is_not_mistaken_for_the_input() -> Result {
    let (ctx, rng) = (demitasse::context(), &mut Rng::new(0));
    let weights = [ctx.randn([16, 8, 2], rng)?];
    let product = |x: &Tensor<'static>| Ok([x.matmul(&weights[0])?]);
    let sample = ctx.ones([32, 8])?;
    let mut program = Program::capture(ctx, &weights, &mut (), &[&sample], |_, x| product(&x[0]))?;
    for _ in 0..2 {
        let x = ctx.randn([32, 8], rng)?;
        assert_close(&program.replay(&weights, &mut (), &[&x])?, &product(&x)?);
    }
    Ok(())
}

#[test]
fn a_checkpoint_is_recomputed() -> Result {
    compare_training(
        |_| Ok(demitasse::nn::optim::Sgd::new(0.1)),
        |net, sgd, batch| {
            net.zero_grad();
            let hidden = net.first.forward(&batch[0])?;
            let loss = hidden
                .context()
                .checkpoint(&(), [&hidden], |_, [x]| x.tanh()?.square())?
                .mean_all()?;
            loss.backward()?;
            sgd.step(net).map(|()| [loss])
        },
    )
}

/// Backward compares the result with that of the second run, where no capture sees it.
#[test]
fn a_checkpoints_result_may_be_zeros_that_have_no_bytes_yet() -> Result {
    static BLANK: Operation = Operation::composite("blank", |call| call.input(0)?.zeros_like())
        .with_gradient(&[Saves::NOTHING], |step| step.add(step.grad()));

    let ctx = demitasse::context();
    let (w, x) = (ctx.ones([1])?.require_grad()?, ctx.ones([1])?);
    let mut program = Program::record(ctx, &w, &mut (), &[&x], |_, x| {
        w.zero_grad();
        let blank = ctx.checkpoint(&(), [&w.mul(&x[0])?], |_, [x]| {
            BLANK.call(&[&x.tanh()?]).compose()
        })?;
        blank.backward()?;
        Ok([blank.add(1)?])
    })?;
    assert_eq!(program.replay(&w, &mut (), &[&x])?[0].item::<f32>()?, 1.0);
    Ok(())
}

#[test]
fn ctc_takes_its_lengths_as_inputs() -> Result {
    let ctx = demitasse::context();
    let scores = ctx.randn([4, 1, 3], &mut Rng::new(0))?.log_softmax(-1)?;
    let labels = ctx.from_slice(&[1, 2], [1, 2])?;
    let loss =
        |it: &[Tensor<'static>]| scores.ctc_loss(&labels, &it[0], &it[1], Default::default());
    let lengths = |frames: i32, labels: i32| {
        Result::<_>::Ok([
            ctx.from_slice(&[frames], [1])?,
            ctx.from_slice(&[labels], [1])?,
        ])
    };
    let mut program = Program::capture(ctx, &(), &mut (), &lengths(4, 2)?.each_ref(), |_, it| {
        Ok([loss(it)?])
    })?;
    let shorter = lengths(3, 1)?;
    assert_close(
        &program.replay(&(), &mut (), &shorter.each_ref())?,
        &loss(&shorter)?,
    );
    assert_refused(
        program.replay(&(), &mut (), &lengths(5, 1)?.each_ref()),
        ErrorKind::Argument,
        "input_lengths",
    );
    Ok(())
}

#[test]
fn a_recurrent_layer_takes_its_lengths_as_an_input() -> Result {
    let (ctx, rng) = (demitasse::context(), &mut Rng::new(0));
    let (gru, x) = (
        demitasse::nn::Gru::<1>::bidirectional(ctx, 2, 3, rng)?,
        ctx.randn([4, 2, 2], rng)?,
    );
    let run = |lengths: &Tensor<'static>| Ok([gru.forward_with_lengths(&x, lengths, None)?.0]);
    let lengths = |both: [i32; 2]| ctx.from_slice(&both, [2]);
    let mut program =
        Program::capture(
            ctx,
            &gru,
            &mut (),
            &[&lengths([4, 4])?],
            |_, it| run(&it[0]),
        )?;
    assert_close(
        &program.replay(&gru, &mut (), &[&lengths([1, 3])?])?,
        &run(&lengths([1, 3])?)?,
    );
    assert_refused(
        program.replay(&gru, &mut (), &[&lengths([1, 5])?]),
        ErrorKind::Argument,
        "the 4 frames",
    );
    Ok(())
}
