//! A small model with every sort of state, and ways to compare.

use demitasse::compile::Program;
use demitasse::nn::optim::Replayable;
use demitasse::nn::{BatchNorm, Dropout, Linear};
use demitasse::prelude::*;
use demitasse::{Error, ErrorKind};

pub type Ctx = &'static Context<'static>;

#[derive(Module)]
pub struct Net<'c> {
    pub first: Linear<'c>,
    pub norm: BatchNorm<'c>,
    pub dropout: Dropout,
    pub last: Linear<'c>,
}

impl<'c> Net<'c> {
    pub fn new(ctx: &'c Context<'c>) -> Result<Self> {
        let rng = &mut Rng::new(1);
        let mut first = Linear::new(ctx, 5, 8, rng)?;
        // Before a batch norm its gradient is only rounding, which Adam would magnify.
        first.bias = None;
        Ok(Self {
            first,
            norm: BatchNorm::new(ctx, 8)?,
            dropout: Dropout::new(0.25, rng)?,
            last: Linear::new(ctx, 8, 3, rng)?,
        })
    }

    pub fn forward(&self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        let hidden = self.norm.forward(&self.first.forward(x)?)?.tanh()?;
        self.last.forward(&self.dropout.forward(&hidden)?)
    }

    pub fn loss(&self, batch: &[Tensor<'c>]) -> Result<Tensor<'c>> {
        self.forward(&batch[0])?.cross_entropy(&batch[1])
    }

    pub fn train_step(
        &self,
        optimizer: &mut impl Optimizer<'c>,
        batch: &[Tensor<'c>],
    ) -> Result<[Tensor<'c>; 1]> {
        self.zero_grad();
        let loss = self.loss(batch)?;
        loss.backward()?;
        optimizer.step(self)?;
        Ok([loss])
    }
}

/// Six samples and their classes.
pub fn batch<'c>(ctx: &'c Context<'c>, seed: u64) -> Result<[Tensor<'c>; 2]> {
    let rng = &mut Rng::new(seed);
    let classes = [(); 6].map(|()| rng.below(3) as i32);
    Ok([ctx.randn([6, 5], rng)?, ctx.from_slice(&classes, [6])?])
}

/// Every element of a module's tensors.
pub fn values<'c>(module: &impl Module<'c>) -> Result<Vec<f64>> {
    let mut values = Vec::new();
    module.visit(|_, tensor| {
        tensor
            .detach()?
            .cast(DType::F64)?
            .to_vec::<f64>()
            .map(|it| values.extend(it))
    })?;
    Ok(values)
}

#[track_caller]
pub fn assert_close<'c>(found: &impl Module<'c>, wanted: &impl Module<'c>) {
    let (found, wanted) = (values(found).unwrap(), values(wanted).unwrap());
    let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= 1e-5 * (1.0 + b.abs());
    assert!(
        found.len() == wanted.len() && found.iter().zip(&wanted).all(is_close),
        "{found:?}\n{wanted:?}"
    );
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, Error>, kind: ErrorKind, words: &str) {
    let error = outcome.unwrap_err();
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "{:?}: {error}",
        error.kind()
    );
}

/// Trains one model eagerly and another by replays, with a falling rate, and compares them after each step.
pub fn compare_training<O, const N: usize>(
    optimizer: impl Fn(&Net<'static>) -> Result<O>,
    step: impl Fn(&Net<'static>, &mut O, &[Tensor<'static>]) -> Result<[Tensor<'static>; N]>,
) -> Result
where
    O: Optimizer<'static> + Replayable<'static>,
{
    let ctx = demitasse::context();
    let (eager, model) = (Net::new(ctx)?, Net::new(ctx)?);
    let (mut theirs, mut ours) = (optimizer(&eager)?, optimizer(&model)?);
    let sample = batch(ctx, 99)?;
    let mut program = Program::capture(ctx, &model, &mut ours, &sample.each_ref(), |it, batch| {
        step(&model, it, batch)
    })?;
    assert_eq!(
        values(&model)?,
        values(&eager)?,
        "capturing changes nothing"
    );
    for number in 0..6 {
        let (batch, rate) = (batch(ctx, number)?, 0.1 / (1.0 + number as f64));
        theirs.set_lr(rate);
        ours.set_lr(rate);
        let wanted = step(&eager, &mut theirs, &batch)?;
        // A replay can follow an eager step, and the saving of the state.
        if number == 3 {
            assert_close(&step(&model, &mut ours, &batch)?, &wanted);
            assert_close(&ours.state(&model)?, &theirs.state(&eager)?);
        } else {
            assert_close(
                &program.replay(&model, &mut ours, &batch.each_ref())?,
                &&wanted[..],
            );
        }
        assert_close(&model, &eager);
    }
    assert_close(&ours.state(&model)?, &theirs.state(&eager)?);
    Ok(())
}
