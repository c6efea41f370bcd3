//! Captured programs, whose replays are graphs.

use std::cell::RefCell;

use demitasse::compile::Program;
use demitasse::nn::optim::{AdamW, Sgd, clip_grad_norm};
use demitasse::nn::{BatchNorm, Linear};
use demitasse::prelude::{Context, Module, Optimizer, Rng, Tensor, ToVec};
use demitasse::{ErrorKind, Result as Outcome};
use demitasse_cuda::Cuda;

use crate::behaviour::refused;
use crate::emulator::Model;
use crate::{Result, ensure, within};

type Net<'c> = (Linear<'c>, BatchNorm<'c>, RefCell<Rng>, Linear<'c>);

/// A model with every sort of state, and its optimiser.
fn learner<'c>(ctx: &'c Context<'c>) -> Outcome<(Net<'c>, AdamW<'c>)> {
    let rng = &mut Rng::new(1);
    let net = (
        Linear::new(ctx, 5, 8, rng)?,
        BatchNorm::new(ctx, 8)?,
        RefCell::new(rng.fork()),
        Linear::new(ctx, 8, 3, rng)?,
    );
    let adam = AdamW::new(&net, 0.1)?.eps(1e-3);
    Ok((net, adam))
}

fn batch<'c>(ctx: &'c Context<'c>, seed: u64) -> Outcome<[Tensor<'c>; 2]> {
    Ok([
        ctx.randn([4, 5], &mut Rng::new(seed))?,
        ctx.from_slice(&[0, 2, 1, seed as i32 % 3], [4])?,
    ])
}

fn step<'c>(net: &Net<'c>, adam: &mut AdamW<'c>, batch: &[Tensor<'c>]) -> Outcome<[Tensor<'c>; 1]> {
    net.zero_grad();
    let hidden = net.1.forward(&net.0.forward(&batch[0])?.tanh()?)?;
    let loss = net
        .3
        .forward(&hidden.dropout(0.25, &mut net.2.borrow_mut())?)?
        .cross_entropy(&batch[1])?;
    loss.backward()?;
    clip_grad_norm(net, 0.5)?;
    adam.step(net).map(|()| [loss])
}

fn values<'c>(module: &impl Module<'c>) -> Outcome<Vec<f32>> {
    let mut values = Vec::new();
    let floats = module.only(|_, tensor| tensor.dtype().is_float());
    floats.visit(|_, tensor| tensor.to_vec::<f32>().map(|it| values.extend(it)))?;
    Ok(values)
}

/// Replays give what eager steps do, on the emulator and on a GPU alike.
pub fn check(gpu: &Cuda) -> Result<String> {
    within(gpu, gpu, |ctx| {
        let ((eager, mut theirs), (net, mut ours)) = (learner(ctx)?, learner(ctx)?);
        let mut program = Program::capture(
            ctx,
            &net,
            &mut ours,
            &batch(ctx, 9)?.each_ref(),
            |it, batch| step(&net, it, batch),
        )?;
        for number in 0..5 {
            let (batch, rate) = (batch(ctx, number)?, 0.1 / (1 + number) as f64);
            theirs.set_lr(rate);
            ours.set_lr(rate);
            // The next gradients then lie elsewhere than the graph has them.
            let _old_gradient =
                (number == 3).then(|| net.0.weight.grad().inspect(|_| net.zero_grad()));
            let found = values(&(program.replay(&net, &mut ours, &batch.each_ref())?, &net))?;
            let wanted = values(&(step(&eager, &mut theirs, &batch)?, &eager))?;
            let are_close = found.iter().zip(&wanted).all(|(a, b)| (a - b).abs() < 1e-4);
            ensure!(are_close, "step {number}: {found:?} is not {wanted:?}");
        }
        let [x, labels] = batch(ctx, 0)?;
        let loss = &program.replay(&net, &mut ours, &[&x, &labels.add(3)?])?[0];
        refused(loss.item::<f32>(), ErrorKind::Index, "is outside 0..3")
    })?;
    within(gpu, gpu, |ctx| {
        let (w, mut sgd) = (
            ctx.zeros([2])?.require_grad()?,
            Sgd::new(1.0).error_if_nonfinite(true),
        );
        let (good, bad) = (ctx.ones([2])?, ctx.full([2], f32::NAN)?);
        let mut program = Program::capture(ctx, &w, &mut sgd, &[&good], |sgd, x| {
            w.zero_grad();
            w.mul(&x[0])?.sum_all()?.backward()?;
            sgd.step(&w).map(|()| [])
        })?;
        for rate in [1.0, 0.5, 0.25] {
            sgd.set_lr(rate);
            program.replay(&w, &mut sgd, &[&good])?;
            refused(
                program.replay(&w, &mut sgd, &[&bad]),
                ErrorKind::NotFinite,
                "not finite",
            )?;
        }
        ensure!(w.to_vec::<f32>()? == [-1.75; 2], "{w}");
        Ok(())
    })?;
    Ok("training, rates, bad labels, failed checks".into())
}

/// After the first, a replay copies each input and launches one graph. It builds and waits for nothing.
pub fn launches() -> Result<String> {
    let (gpu, log) = Model::SMALL.open()?;
    within(&gpu, &gpu, |ctx| {
        let (net, mut adam) = learner(ctx)?;
        let batches = [batch(ctx, 0)?, batch(ctx, 1)?, batch(ctx, 2)?];
        let mut program =
            Program::capture(ctx, &net, &mut adam, &batches[0].each_ref(), |it, batch| {
                step(&net, it, batch)
            })?;
        // The first may find that it is short of scratch.
        for batch in &batches[..2] {
            program.replay(&net, &mut adam, &batch.each_ref())?;
        }
        let counters = [
            &log.graph_launches,
            &log.launches,
            &log.graph_builds,
            &log.waits,
        ];
        counters.iter().for_each(|counter| counter.set(0));
        log.gemms.take();
        program.replay(&net, &mut adam, &batches[2].each_ref())?;
        let counts = counters.map(|counter| counter.get());
        ensure!(
            counts == [1, 2, 0, 0] && log.gemms.take().is_empty(),
            "{counts:?}"
        );
        Ok(())
    })?;
    ensure!(
        log.graphs.borrow().iter().all(Option::is_none),
        "graphs leak"
    );
    Ok("one graph launch".into())
}
