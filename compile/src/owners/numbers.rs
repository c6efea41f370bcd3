//! The numbers that the host keeps from step to step: learning rates, step counts and generators.

use demitasse_core::capture::{Formula, power};
use demitasse_core::{Result, Rng, error};
use demitasse_nn::optim::Replayable;
use demitasse_nn::{Module, Name};

use crate::code::{Code, Variable};

#[derive(Clone, Copy)]
pub(crate) struct OptimizerState {
    /// That of its learning rate, by which a recording knows it.
    pub address: usize,
    rate: f64,
    steps: i32,
}

/// All those numbers at one moment.
#[derive(Clone, Default)]
pub(crate) struct HostState {
    pub optimizers: Vec<OptimizerState>,
    pub generators: Vec<Rng>,
}

impl HostState {
    pub fn of<'c>(model: &dyn Module<'c>, optimizers: &mut dyn Replayable<'c>) -> Result<Self> {
        let mut state = Self::default();
        model.walk_generators(&Name::ROOT, &mut |_, generator| {
            state.generators.push(generator.clone());
            Ok(())
        })?;
        optimizers.visit_settings(&mut |settings| {
            state.optimizers.push(OptimizerState {
                address: std::ptr::from_ref(settings.lr).addr(),
                rate: *settings.lr,
                steps: settings.steps.map_or(0, |(common, _)| *common),
            });
            Ok(())
        })?;
        Ok(state)
    }

    pub fn apply<'c>(&self, model: &dyn Module<'c>, optimizers: &mut dyn Replayable<'c>) -> Result {
        let mut generators = self.generators.iter();
        model.walk_generators(&Name::ROOT, &mut |_, generator| {
            generators.next().inspect(|&old| generator.clone_from(old));
            Ok(())
        })?;
        let mut states = self.optimizers.iter();
        optimizers.visit_settings(&mut |settings| {
            if let Some(old) = states.next() {
                *settings.lr = old.rate;
                settings
                    .steps
                    .into_iter()
                    .for_each(|(common, _)| *common = old.steps);
            }
            Ok(())
        })
    }

    /// With seeds and rates that only the call of this number has. The rates stay near enough for the
    /// step to work as it would.
    pub fn varied(&self, call: usize) -> Self {
        let (mut varied, mut seeds) = (self.clone(), Rng::new(call as u64));
        varied.generators.fill_with(|| seeds.fork());
        let nudge = (call + 1) as f64 / 1024.0;
        for optimizer in &mut varied.optimizers {
            optimizer.rate += nudge * optimizer.rate.max(1e-9);
        }
        varied
    }

    /// The places of the optimisers that have counted a step by the time of `after`.
    pub fn stepped_by(&self, after: &Self) -> impl Iterator<Item = usize> {
        let places = 0..self.optimizers.len();
        places.filter(|&place| self.optimizers[place].steps != after.optimizers[place].steps)
    }

    /// Checks that a step did to the optimisers only what a replay does.
    pub fn check_followed_by(&self, after: &Self) -> Result {
        for (before, after) in self.optimizers.iter().zip(&after.optimizers) {
            if before.rate.to_bits() != after.rate.to_bits() {
                return Err(error!(
                    Unsupported,
                    "the step sets a learning rate, which would be frozen: set it between replays"
                ));
            }
            if ![before.steps, before.steps.saturating_add(1)].contains(&after.steps) {
                return Err(error!(
                    Unsupported,
                    "a captured step may step each Adam once, and may not take its state"
                ));
            }
        }
        Ok(())
    }
}

/// The values of a program's variables and formulas, as bits.
pub(crate) struct Numbers {
    pub variables: Vec<u64>,
    pub formulas: Vec<u64>,
    /// For each of the model's generators, its variable and its draws, if the step draws from it.
    generators: Vec<Option<(usize, u64)>>,
}

impl Numbers {
    pub fn new(code: &Code) -> Self {
        let mut generators = Vec::new();
        for (variable, &kind) in code.variables.iter().enumerate() {
            if let Variable::Generator { place, draws } = kind {
                generators.resize(generators.len().max(place + 1), None);
                generators[place] = Some((variable, draws));
            }
        }
        Self {
            variables: vec![0; code.variables.len()],
            formulas: Vec::with_capacity(code.formulas.len()),
            generators,
        }
    }

    /// Reads the variables. `stepped` has each slot of an optimiser, with the variable of its count.
    pub fn read<'c>(
        &mut self,
        code: &Code,
        stepped: &[(usize, usize)],
        model: &dyn Module<'c>,
        optimizers: &mut dyn Replayable<'c>,
    ) -> Result {
        // No step has the number 0, so that marks a count which has yet to be read.
        self.variables.fill(0);
        let mut place = 0;
        optimizers.visit_settings(&mut |settings| {
            let (optimizer, rate) = (place, *settings.lr);
            place += 1;
            if let Some(variable) = code.variables.iter().position(|&it| it == Variable::Rate { optimizer }) {
                if !(0.0..f64::INFINITY).contains(&rate) {
                    return Err(error!(Argument, "lr must be finite and not negative"));
                }
                self.variables[variable] = rate.to_bits();
            }
            let Some((common, own)) = settings.steps else {
                return Ok(());
            };
            let is_ours = |it: &&(usize, usize)| code.variables[it.1] == Variable::Steps { optimizer };
            for &(slot, variable) in stepped.iter().filter(is_ours) {
                let done = common.saturating_add(own.get([slot])?);
                let next = (f64::from(done) + 1.0).to_bits();
                if done < 0 || ![0, next].contains(&self.variables[variable]) {
                    return Err(error!(
                        Argument,
                        "a step count is negative, or counts that were equal have come to differ: capture again"
                    ));
                }
                self.variables[variable] = next;
            }
            Ok(())
        })?;
        let variables = &mut self.variables;
        each_generator(&self.generators, model, |generator, variable, _| {
            variables[variable] = generator.state();
        })
    }

    /// Works out the formulas from the variables.
    pub fn evaluate(&mut self, code: &Code) {
        self.formulas.clear();
        for &formula in &code.formulas {
            let at = |place: usize| f64::from_bits(self.formulas[place]);
            let bits = match formula {
                Formula::Constant(value) => value.to_bits(),
                Formula::Variable(variable) => self.variables[variable],
                Formula::Neg(a) => (-at(a)).to_bits(),
                Formula::Sqrt(a) => at(a).sqrt().to_bits(),
                Formula::Sub(a, b) => (at(a) - at(b)).to_bits(),
                Formula::Mul(a, b) => (at(a) * at(b)).to_bits(),
                Formula::Div(a, b) => (at(a) / at(b)).to_bits(),
                Formula::Power(base, exponent) => power(at(base), at(exponent) as usize).to_bits(),
                Formula::Key { variable, draw } => Rng::bits_at(self.variables[variable], draw),
            };
            self.formulas.push(bits);
        }
    }

    /// Moves the generators on, and the step counts too if the replay has succeeded.
    pub fn advance<'c>(
        &self,
        code: &Code,
        model: &dyn Module<'c>,
        optimizers: &mut dyn Replayable<'c>,
        has_succeeded: bool,
    ) -> Result {
        let mut optimizer = 0;
        optimizers.visit_settings(&mut |settings| {
            if let Some((common, _)) = settings.steps
                && has_succeeded
                && code.variables.contains(&Variable::Steps { optimizer })
            {
                *common = common.saturating_add(1);
            }
            optimizer += 1;
            Ok(())
        })?;
        each_generator(&self.generators, model, |generator, _, draws| {
            (0..draws).for_each(|_| _ = generator.next_u64());
        })
    }
}

/// Calls `f` with each generator that the step draws from, its variable and its draws.
fn each_generator(
    used: &[Option<(usize, u64)>],
    model: &dyn Module<'_>,
    mut f: impl FnMut(&mut Rng, usize, u64),
) -> Result {
    if used.is_empty() {
        return Ok(());
    }
    let mut used = used.iter();
    model.walk_generators(&Name::ROOT, &mut |_, generator| {
        if let Some(&Some((variable, draws))) = used.next() {
            f(generator, variable, draws);
        }
        Ok(())
    })?;
    match used.next() {
        Some(_) => Err(error!(
            Argument,
            "the model has fewer generators than it had: capture again"
        )),
        None => Ok(()),
    }
}
