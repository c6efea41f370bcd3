//! Fails each allocation in turn, and shrinks the tables a step at a time. Every run must give an
//! error or the right answer, leak nothing, stay consistent, and work when tried again with room.

use demitasse::autograd::Backward;
use demitasse::nn::{Linear, optim::Adam};
use demitasse::prelude::*;
use demitasse::{Cpu, Device, Error, ErrorKind, Portable, Rng};

use crate::case::{self, Case};
use crate::player::{Fault, Player};
use crate::rig::{Watched, kind, values, watched_on};

const ROOMY: usize = 1 << 20;

/// One shortage, which `lift` ends.
#[derive(Clone, Copy, Debug)]
enum Shortage {
    NthAllocation(usize),
    /// Ballast leaves this many bytes of tables.
    TableBytes(usize),
}

impl Shortage {
    /// Runs `attempt` under ever milder shortages of both sorts, until it says that it met none.
    fn sweep(
        device: &dyn Device,
        table_step: usize,
        attempt: impl for<'c> Fn(&'c Context<'c>, Squeeze<'c>) -> bool,
    ) {
        let peak = watched_on(device, ROOMY, |ctx, storage| {
            assert!(!attempt(
                ctx,
                Squeeze::new(ctx, storage, Self::NthAllocation(0))
            ));
            ctx.usage().peak
        });
        let meets = |shortage| {
            watched_on(device, 2 * peak, |ctx, storage| {
                attempt(ctx, Squeeze::new(ctx, storage, shortage))
            })
        };
        let allocations = (1..)
            .map(Self::NthAllocation)
            .take_while(|&shortage| meets(shortage))
            .count();
        let sizes = (0..)
            .step_by(table_step)
            .map(Self::TableBytes)
            .take_while(|&shortage| meets(shortage))
            .count();
        assert!(allocations > 0 && sizes > 0, "no fault was injected");
    }
}

struct Squeeze<'c> {
    storage: &'c Watched,
    ballast: Vec<Tensor<'c>>,
    shortage: Shortage,
}

impl<'c> Squeeze<'c> {
    fn new(ctx: &'c Context<'c>, storage: &'c Watched, shortage: Shortage) -> Self {
        let mut ballast = Vec::new();
        match shortage {
            Shortage::NthAllocation(n) => storage.fail_nth(n),
            Shortage::TableBytes(room) => {
                ballast.push(ctx.zeros([]).unwrap());
                while ctx.usage().capacity - ctx.usage().used > room {
                    ballast.push(ballast[0].detach().unwrap());
                }
            }
        }
        Self {
            storage,
            ballast,
            shortage,
        }
    }

    #[track_caller]
    fn lift(&mut self, error: Error) {
        let cause = match self.shortage {
            Shortage::NthAllocation(_) => ErrorKind::OutOfMemory,
            Shortage::TableBytes(_) => ErrorKind::TablesFull,
        };
        assert_eq!(error.kind(), cause, "{error} under {:?}", self.shortage);
        self.storage.stop_failing();
        self.ballast.clear();
    }
}

#[derive(Module)]
struct Mlp<'c> {
    hidden: Linear<'c>,
    output: Linear<'c>,
}

impl<'c> Mlp<'c> {
    fn new(ctx: &'c Context<'c>) -> Result<Self> {
        let mut rng = Rng::new(1);
        Ok(Self {
            hidden: Linear::new(ctx, 4, 5, &mut rng)?,
            output: Linear::new(ctx, 5, 3, &mut rng)?,
        })
    }

    fn weights(&self) -> [Vec<f32>; 2] {
        [values(&self.hidden.weight), values(&self.output.weight)]
    }

    fn train(&self, ctx: &'c Context<'c>, adam: &mut Adam<'c>) -> Result {
        let x = ctx.from_slice(&[0.5f32, -1.0, 2.0, 0.25, 1.0, 0.0, -0.5, 1.5], [2, 4])?;
        let logits = self.output.forward(&self.hidden.forward(&x)?.relu()?)?;
        self.zero_grad();
        logits
            .cross_entropy(&ctx.from_slice(&[2, 0], [2])?)?
            .backward()?;
        adam.step(self)
    }
}

/// Two steps of training, each tried again after a failure, which must have changed no weight.
fn train_twice<'c>(ctx: &'c Context<'c>, mut on_failure: impl FnMut(Error)) -> [Vec<f32>; 2] {
    let setup = || Mlp::new(ctx).and_then(|model| Ok((Adam::new(&model, 0.1)?, model)));
    let (mut adam, model) = setup()
        .or_else(|error| {
            on_failure(error);
            setup()
        })
        .unwrap();
    for _ in 0..2 {
        let before = model.weights();
        if let Err(error) = model.train(ctx, &mut adam) {
            ctx.check_consistency().unwrap();
            on_failure(error);
            assert_eq!(model.weights(), before);
            model.train(ctx, &mut adam).unwrap();
        }
    }
    model.weights()
}

#[test]
fn a_training_step_survives_every_shortage() {
    for device in [&Portable as &dyn Device, &Cpu::new()] {
        let want = watched_on(device, ROOMY, |ctx, _| {
            train_twice(ctx, |error| panic!("{error}"))
        });
        Shortage::sweep(device, 32, |ctx, mut squeeze| {
            let mut has_failed = false;
            let got = train_twice(ctx, |error| {
                squeeze.lift(error);
                has_failed = true;
            });
            assert_eq!(got, want);
            has_failed
        });
    }
}

#[test]
fn a_failed_backward_breaks_the_gradients_that_it_touched_until_they_are_cleared() {
    watched_on(&Portable, ROOMY, |ctx, storage| -> Result {
        let [early, late] = [
            ctx.ones([2])?.require_grad()?,
            ctx.ones([2])?.require_grad()?,
        ];
        let loss = || early.neg()?.neg()?.add(&late)?.sum_all();
        let (failing, handle) = (loss()?, late.grad()?);
        storage.fail_nth(5);
        assert_eq!(
            failing.backward().unwrap_err().kind(),
            ErrorKind::OutOfMemory
        );
        let uses = [
            late.grad().map(drop),
            late.has_grad().map(drop),
            handle.neg().map(drop),
            loss()?.backward(),
        ];
        assert_eq!(uses.map(kind), [ErrorKind::BrokenGradient; 4]);
        assert!(!early.has_grad()?);
        late.clear_grad();
        loss()?.backward()?;
        assert_eq!(
            [values(&early.grad()?), values(&late.grad()?)],
            [[1.0; 2]; 2]
        );
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_broken_gradient_cannot_be_differentiated() -> Result {
    watched_on(&Portable, ROOMY, |ctx, storage| {
        let x = ctx.ones([])?.require_grad()?;
        let slope = x.grad()?;
        let loss = x.exp()?.exp()?.add(x.square()?)?;
        // The square reaches the gradient first, and the last allocation is for the other term.
        let pass = Backward::of(&loss).create_graph(true);
        let before = storage.allocations();
        pass.grad([&x])?;
        storage.fail_nth(storage.allocations() - before);
        assert_eq!(kind(pass.run()), ErrorKind::OutOfMemory);
        assert!(slope.requires_grad());
        assert_eq!(
            kind(Backward::of(&slope).grad([&x])),
            ErrorKind::BrokenGradient
        );
        Ok(())
    })
}

/// A failed step is tried again in place, since it changed nothing. Backward is the exception: it may
/// have freed entries and broken gradients, so the case starts over in the same context.
fn play_through_shortage<'c>(ctx: &'c Context<'c>, case: &Case, mut squeeze: Squeeze<'c>) -> bool {
    let (mut player, mut next, mut has_failed) = (Player::new(ctx, DType::F32), 0, false);
    while let Some(step) = case.steps.get(next) {
        match player.step(step) {
            Ok(()) => next += 1,
            Err(Fault::Refused(error)) if !has_failed => {
                ctx.check_consistency().unwrap();
                squeeze.lift(error);
                has_failed = true;
                if step.op() == "backward" {
                    (player, next) = (Player::new(ctx, DType::F32), 0);
                }
            }
            Err(fault) => panic!(
                "{} under {:?}, step {next}: {fault}",
                case.name, squeeze.shortage
            ),
        }
    }
    has_failed
}

#[test]
fn sampled_conformance_cases_survive_every_shortage() {
    let cases = case::load(&case::folder()).unwrap();
    // A step that is meant to fail would hide a shortage.
    let cases = cases.iter().filter(|case| {
        !case.name.starts_with("views") && case.steps.iter().all(|step| !step.fails())
    });
    // The work grows with the square of a case's length, so by default few are played.
    let one_in = std::env::var("FAULTS_ONE_IN").map_or(41, |text| text.parse().unwrap());
    for (i, case) in cases.step_by(one_in).enumerate() {
        let device: &dyn Device = if i % 2 == 0 { &Portable } else { &Cpu::new() };
        Shortage::sweep(device, 64 * (1 + case.steps.len() / 8), |ctx, squeeze| {
            play_through_shortage(ctx, case, squeeze)
        });
    }
}
