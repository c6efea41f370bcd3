//! Runs a random step eagerly and as an optimised program, and panics where the two differ.
//! The fuzz target `captured` shares this.

use demitasse::nn::optim::Replayable;
use demitasse::prelude::*;
use demitasse::{Device, ErrorKind};
use demitasse_compile::{Pass, Passes, Program};

use crate::programs::step::step;
use crate::rig::watched_on;

const ROUNDS: usize = 3;
pub const TABLE_BYTES: usize = 1 << 20;

/// How to run a step.
#[derive(Clone, Copy, Debug)]
pub enum Course {
    Eager,
    Optimized(Passes),
    /// In the least memory that recomputing allows.
    Frugal(Passes),
}

impl Course {
    /// The usual sets of passes, a pass alone, and any set, by two random numbers.
    pub fn some(alone: usize, mixture: usize) -> [Self; 5] {
        let set = |has: &dyn Fn(usize) -> bool| {
            let passes = Pass::ALL.iter().enumerate().filter(|&(it, _)| has(it));
            passes.fold(Passes::none(), |passes, (_, &pass)| passes.with(pass))
        };
        [
            Self::Optimized(Passes::new()),
            Self::Optimized(set(&|_| true)),
            // One more than there are passes, for none at all.
            Self::Optimized(set(&|it| it == alone % (Pass::ALL.len() + 1))),
            Self::Optimized(set(&|it| mixture >> it & 1 == 1)),
            Self::Frugal(set(&|it| mixture >> it & 1 == 0)),
        ]
    }
}

/// The outputs and then the model's tensors, after each round.
#[derive(Default)]
pub struct Trace {
    pub values: Vec<Vec<f64>>,
    pub listing: String,
}

impl Trace {
    /// The tolerance is relative to the greatest element of each tensor, or to 1.
    pub fn assert_matches(&self, eager: &Self, tolerance: f64, course: Course) {
        assert_eq!(self.values.len(), eager.values.len());
        for (place, (ours, theirs)) in self.values.iter().zip(&eager.values).enumerate() {
            let scale = theirs.iter().fold(1.0, |most: f64, it| most.max(it.abs()));
            let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= tolerance * scale;
            assert!(
                ours.len() == theirs.len() && ours.iter().zip(theirs).all(is_close),
                "tensor {place} differs under {course:?}\n{ours:?}\n{theirs:?}\n{}",
                self.listing
            );
        }
    }

    /// Whether its values stayed small enough that rounding cannot swamp them.
    pub fn is_tame(&self) -> bool {
        self.values.iter().flatten().all(|it| it.abs() < 1e6)
    }
}

/// The least budget that a program can meet, as the refusal of a smaller one gives it.
pub fn least_budget(program: &mut Program, passes: Passes) -> usize {
    let Err(error) = program.optimize(passes.budget(0)) else {
        return 0;
    };
    assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
    let text = error.to_string();
    text.rsplit(' ').next().unwrap().parse().unwrap()
}

/// Runs a step a few times. `change` comes before each round.
pub fn trace<'c, O: Replayable<'c>>(
    course: Course,
    (model, optimizer): (&impl Module<'c>, &mut O),
    inputs: &[Tensor<'c>],
    step: impl Fn(&mut O, &[Tensor<'c>]) -> Result<Vec<Tensor<'c>>>,
    mut change: impl FnMut(&mut O, usize) -> Result,
) -> Result<Trace> {
    let (ctx, given) = (inputs[0].context(), Vec::from_iter(inputs));
    let (mut trace, mut program) = (Trace::default(), None);
    if let Course::Optimized(mut passes) | Course::Frugal(mut passes) = course {
        let program = program.insert(Program::record(ctx, model, optimizer, &given, &step)?);
        let mut budget = usize::MAX;
        if let Course::Frugal(_) = course {
            budget = least_budget(program, passes);
            passes = passes.budget(budget);
        }
        program.optimize(passes)?;
        assert!(program.work_bytes() <= budget);
        trace.listing = program.to_string();
    }
    for round in 0..ROUNDS {
        ctx.no_grad(|| change(optimizer, round))?;
        let outputs = match &mut program {
            Some(program) => program.replay(model, optimizer, &given)?.to_vec(),
            None => step(optimizer, inputs)?,
        };
        let mut note = |tensor: &Tensor<'c>| {
            let mut values = vec![f64::NAN; tensor.numel()];
            tensor.detach()?.cast(DType::F64)?.read_into(&mut values)?;
            trace.values.push(values);
            Ok(())
        };
        outputs.iter().try_for_each(&mut note)?;
        model.walk(&demitasse::nn::Name::ROOT, &mut |_, tensor| note(tensor))?;
    }
    Ok(trace)
}

/// One of the autograd tests' programs, with its views, overlapping writes and nested graphs.
pub fn tangle(bytes: &[u8], device: &dyn Device, course: Course) -> Trace {
    let outcome = watched_on(device, TABLE_BYTES, |ctx, storage| {
        ctx.set_defaults(DType::F64);
        let mut rng = Rng::new(5);
        let mut draw = |dims: &[usize]| ctx.uniform(dims, -2.5, 2.5, &mut rng)?.round();
        let state = [draw(&[3, 3])?, draw(&[2, 3, 3])?, draw(&[3])?];
        let inputs = [draw(&[3, 3])?];
        trace(
            course,
            (&state, &mut ()),
            &inputs,
            |_, inputs| step(bytes, storage, &[&state[..], &[inputs[0].copy()?]].concat()),
            |_, round| {
                [&inputs[0], &state[round]]
                    .iter()
                    .try_for_each(|it| it.assign(&draw(it.dims())?))
            },
        )
    });
    outcome.unwrap()
}
