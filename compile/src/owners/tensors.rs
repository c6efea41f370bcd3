//! The tensors that outlive a step, and the checks that they are still those that it was captured with.

use std::collections::HashSet;

use demitasse_core::capture::RegionHandle;
use demitasse_core::{Result, Tensor, error};
use demitasse_nn::optim::Replayable;
use demitasse_nn::{Module, Name};

use crate::code::{BufferId, Code, Role};

/// An error whose first `{}` is a tensor's name, or the end of a long one.
macro_rules! named_error {
    ($kind:ident, $before:literal, $name:expr, $after:expr) => {{
        let name: &str = $name;
        let name = if name.is_empty() { "the tensor" } else { name };
        // An error quotes 45 bytes, in pieces of at most 30.
        let name = &name[name.ceil_char_boundary(name.len().saturating_sub(45))..];
        let (start, end) = name.split_at(name.floor_char_boundary(30));
        demitasse_core::error!($kind, concat!($before, "{}{}", $after), start, end)
    }};
}

/// When [`Owners::check_same`] is asked.
#[derive(Clone, Copy)]
pub(crate) enum Since {
    TheStepBegan,
    Capture,
}

/// One of a model's parameters.
pub(crate) struct Parameter<'c> {
    pub name: String,
    pub tensor: Tensor<'c>,
    pub is_tracked: bool,
}

/// What a step does with a parameter's stored gradient.
pub(crate) struct Gradient {
    /// A place in [`Owners::parameters`].
    pub parameter: usize,
    /// `None` if no task uses it, or if it lies in work memory.
    pub buffer: Option<BufferId>,
    /// Whether there must be one before the step, or must be none. `None` if either will do.
    pub must_exist: Option<bool>,
    /// Whether the step clears the old one and makes another. A replay has one buffer for both.
    pub is_renewed: bool,
    /// Whether the step clears the old one without having used it.
    pub is_replaced: bool,
    /// Whether there is one after the step.
    pub is_kept: bool,
}

/// A buffer of state, and the region that it is.
pub(crate) struct Stored<'c> {
    pub buffer: BufferId,
    pub region: RegionHandle<'c>,
}

/// State from which the step has read something on the host, as it was then.
pub(crate) struct Assumption {
    /// A place in [`Owners::state`].
    state: usize,
    version: Option<u32>,
    bytes: Vec<u8>,
}

struct Optimizer<'c> {
    name: String,
    state: Option<Tensor<'c>>,
    fixed: [u64; 5],
}

/// The model and the optimisers as they were captured.
#[derive(Default)]
pub(crate) struct Owners<'c> {
    /// The model's, with their names.
    pub tensors: Vec<(String, Tensor<'c>)>,
    optimizers: Vec<Optimizer<'c>>,
    /// One for each base.
    pub parameters: Vec<Parameter<'c>>,
    pub state: Vec<Stored<'c>>,
    pub assumptions: Vec<Assumption>,
    pub gradients: Vec<Gradient>,
    /// Each slot of an optimiser that the step steps, with the variable of its count.
    pub stepped: Vec<(usize, usize)>,
    /// Whether the step runs backward into stored gradients.
    pub trains: bool,
}

impl<'c> Parameter<'c> {
    /// Its stored gradient, if backward has written one.
    pub fn gradient(&self) -> Option<Tensor<'c>> {
        self.tensor
            .has_grad()
            .ok()
            .filter(|&has| has)
            .and_then(|_| self.tensor.grad().ok())
    }

    /// If the user holds its stored gradient, leaves that to them and stores a copy.
    pub fn unshare_gradient(&self) -> Result {
        if !self.tensor.is_grad_shared()? {
            return Ok(());
        }
        let old = self.gradient();
        self.tensor.clear_grad();
        old.map_or(Ok(()), |old| self.tensor.set_grad(&old))
    }
}

impl Assumption {
    pub fn new(state: usize, region: &RegionHandle<'_>) -> Result<Self> {
        let (version, bytes) = (region.version(), bytes_of(region)?);
        Ok(Self {
            state,
            version,
            bytes,
        })
    }
}

impl<'c> Owners<'c> {
    pub fn of(model: &dyn Module<'c>, optimizers: &mut dyn Replayable<'c>) -> Result<Self> {
        let (mut owners, mut bases) = (Self::default(), HashSet::new());
        model.walk(&Name::ROOT, &mut |name, tensor| {
            owners.tensors.push((name.to_string(), tensor.clone()));
            if !name.is_buffer() && bases.insert(tensor.base_id()) {
                owners.parameters.push(Parameter {
                    name: name.to_string(),
                    tensor: tensor.clone(),
                    is_tracked: tensor.requires_grad(),
                });
            }
            Ok(())
        })?;
        optimizers.visit_settings(&mut |settings| {
            owners.optimizers.push(Optimizer {
                name: format!("optimizer.{}", owners.optimizers.len()),
                state: settings.state.cloned(),
                fixed: settings.fixed.map(f64::to_bits),
            });
            Ok(())
        })?;
        Ok(owners)
    }

    pub fn named_tensors(&self) -> impl Iterator<Item = (&str, &Tensor<'c>)> {
        let states = self
            .optimizers
            .iter()
            .filter_map(|it| Some((&it.name[..], it.state.as_ref()?)));
        (self
            .tensors
            .iter()
            .map(|(name, tensor)| (&name[..], tensor)))
        .chain(states)
    }

    /// Checks that these hold the same tensors and settings.
    pub fn check_same(
        &self,
        model: &dyn Module<'c>,
        optimizers: &mut dyn Replayable<'c>,
        since: Since,
    ) -> Result {
        let is_same = |a: &Tensor<'c>, b: &Tensor<'c>| a.same_base(b) && a.pattern() == b.pattern();
        let other_model = || {
            error!(
                Argument,
                "the model has other tensors than it had: capture again"
            )
        };
        let mut tensors = self.tensors.iter();
        model.walk(
            &Name::ROOT,
            &mut |_, tensor| match (tensors.next(), since) {
                (Some((_, old)), _) if is_same(old, tensor) => Ok(()),
                (Some((name, _)), Since::TheStepBegan) => Err(named_error!(
                    Unsupported,
                    "the step replaces ",
                    name,
                    ": assign to it in place"
                )),
                (Some((name, _)), Since::Capture) => Err(named_error!(
                    Argument,
                    "",
                    name,
                    " has been replaced since the capture: assign to it in place, or capture again"
                )),
                (None, _) => Err(other_model()),
            },
        )?;
        if tensors.next().is_some() {
            return Err(other_model());
        }
        let other_optimizer = || {
            error!(
                Argument,
                "an optimiser has been replaced, or has other settings: capture again"
            )
        };
        let mut known = self.optimizers.iter();
        optimizers.visit_settings(&mut |settings| {
            let is_old = |old: &Optimizer<'c>| {
                old.fixed == settings.fixed.map(f64::to_bits)
                    && old.state.as_ref().map(Tensor::base_id)
                        == settings.state.map(Tensor::base_id)
            };
            known
                .next()
                .filter(|old| is_old(old))
                .map(drop)
                .ok_or_else(other_optimizer)
        })?;
        known.next().map_or(Ok(()), |_| Err(other_optimizer()))
    }

    /// Checks that no gradient would have to flow out of the program.
    pub fn check_untracked(&self, inputs: &[&Tensor<'c>]) -> Result {
        match inputs
            .iter()
            .position(|input| self.trains && input.requires_grad())
        {
            Some(place) => Err(error!(
                Unsupported,
                "input {} requires a gradient, which a replay cannot give it: detach it, or put it in the model",
                place
            )),
            None => Ok(()),
        }
    }

    /// Checks that the step would take the course that it was captured on.
    pub fn check_state(&mut self, code: &Code) -> Result {
        for Stored { buffer, region } in &self.state {
            if region.is_abandoned() {
                return Err(error!(
                    Argument,
                    "a tensor of {} elements that the step uses has been dropped or replaced: keep it, or capture again",
                    code[*buffer].len
                ));
            }
        }
        for assumption in &mut self.assumptions {
            let Stored { buffer, region } = &self.state[assumption.state];
            let is_unwritten = region.version().is_some() && region.version() == assumption.version;
            if !is_unwritten && bytes_of(region)? != assumption.bytes {
                let name = match &code[*buffer].role {
                    Role::State(Some(name)) => name,
                    _ => "a tensor",
                };
                return Err(named_error!(
                    Argument,
                    "the step read ",
                    name,
                    " on the host, and it has changed since: capture again"
                ));
            }
            assumption.version = region.version();
        }
        for Parameter {
            name,
            tensor,
            is_tracked,
        } in &self.parameters
        {
            if self.trains && tensor.requires_grad() != *is_tracked {
                return Err(named_error!(
                    Argument,
                    "",
                    name,
                    " has been frozen or unfrozen since the capture: capture again"
                ));
            }
        }
        for gradient in &self.gradients {
            let Parameter { name, tensor, .. } = &self.parameters[gradient.parameter];
            let has_one = || Result::<_>::Ok(tensor.is_leaf() && tensor.has_grad()?);
            match gradient.must_exist {
                Some(true) if !has_one()? => {
                    return Err(named_error!(
                        Argument,
                        "",
                        name,
                        " has no gradient, but the step was captured with one: run backward first"
                    ));
                }
                Some(false) if has_one()? => {
                    return Err(named_error!(
                        Argument,
                        "",
                        name,
                        " has a gradient, but the step was captured with none: clear it, or capture again"
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Clears the gradients that the step would have cleared by its end, or by its failure.
    pub fn clear_gradients(&self, has_succeeded: bool) {
        let is_cleared = |it: &&Gradient| {
            if has_succeeded {
                !it.is_kept
            } else {
                it.is_replaced
            }
        };
        for gradient in self.gradients.iter().filter(is_cleared) {
            self.parameters[gradient.parameter].tensor.clear_grad();
        }
    }
}

/// A copy of a whole region.
pub(crate) fn bytes_of(region: &RegionHandle<'_>) -> Result<Vec<u8>> {
    let mut bytes = vec![0; region.numel() * region.dtype().size()];
    region.read_bytes(0, &mut bytes).map(|()| bytes)
}
