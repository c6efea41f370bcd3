//! Calls a step until it repeats, and takes back what each call did.
//!
//! A first call differs from later ones, since optimisers and gradients start as zeros that nothing
//! reads. Each call gets other learning rates and other seeds, so a step that repeats all the same
//! depends on them only in the ways that were recorded.

#![allow(unsafe_code)]

use std::collections::{HashMap, HashSet};

use demitasse_core::capture::{Formula, RegionHandle};
use demitasse_core::device::{Kind, Map, MapParams};
use demitasse_core::{Context, DeviceId, Error, Result, Rng, Tensor, error};
use demitasse_nn::Module;
use demitasse_nn::optim::Replayable;

use super::host_reads;
use super::recorder::{Backup, Recording, check_unobserved, read_on_host, vary};
use super::staging::stage_early_writes;
use crate::code::{BufferId, Code, Role, Task, Variable, View};
use crate::owners::{Assumption, Gradient, HostState, Owners, Parameter, Since, Stored};

/// No built-in operation needs more than three to settle, and `clip_grad_norm` needs two more.
const MOST_CALLS: usize = 6;
/// What `clip_grad_norm` gives in turn. A branch on its norm differs for one of them.
const UNKNOWNS: [f64; 3] = [0.0, f64::INFINITY, f64::NAN];
/// The scalar of a random task that is its key.
const KEY: usize = 2;

/// A step that has been recorded.
pub(crate) struct Captured<'c> {
    pub code: Code,
    pub device: DeviceId,
    pub owners: Owners<'c>,
}

type Step<'a, 'c, O> = &'a dyn Fn(&mut O, &[Tensor<'c>]) -> Result<Vec<Tensor<'c>>>;

/// Records `step`, and leaves the model and the optimisers as they were.
pub(crate) fn capture<'c, O: Replayable<'c>>(
    ctx: &'c Context<'c>,
    model: &dyn Module<'c>,
    optimizers: &mut O,
    inputs: &[&Tensor<'c>],
    step: Step<'_, 'c, O>,
) -> Result<Captured<'c>> {
    check_unobserved(ctx)?;
    if !inputs.iter().all(|it| std::ptr::eq(it.context(), ctx)) {
        return Err(error!(
            ForeignContext,
            "an input belongs to another context"
        ));
    }
    let owners = Owners::of(model, optimizers)?;
    let mut calls = Calls {
        host: HostState::of(model, optimizers)?,
        gradients: owners.parameters.iter().map(Parameter::gradient).collect(),
        unwritten: Vec::new(),
        ctx,
        model,
        optimizers,
        inputs,
        step,
        owners,
    };
    let outcome = calls.until_repeated();
    let restored = calls.restore_laziness();
    let (call, assumed) = outcome?;
    restored?;

    let (mut recording, mut owners) = (call.recording, calls.owners);
    stage_early_writes(&mut recording.code, recording.undoes_on_error);
    let (assumed, state): (HashSet<_>, _) = (assumed.into_iter().collect(), recording.outside);
    for (place, (_, region)) in state
        .iter()
        .enumerate()
        .filter(|(_, it)| assumed.contains(&it.0))
    {
        owners.assumptions.push(Assumption::new(place, region)?);
    }
    owners.state = state
        .into_iter()
        .map(|(buffer, region)| Stored { buffer, region })
        .collect();
    owners.gradients = call.gradients;
    owners.stepped = recording.stepped;
    owners.trains = !recording.added_to.is_empty();
    owners.check_untracked(inputs)?;
    Ok(Captured {
        code: recording.code,
        device: recording.device.unwrap_or(ctx.default_device()),
        owners,
    })
}

struct Calls<'a, 'c, O> {
    ctx: &'c Context<'c>,
    model: &'a dyn Module<'c>,
    optimizers: &'a mut O,
    inputs: &'a [&'a Tensor<'c>],
    step: Step<'a, 'c, O>,
    owners: Owners<'c>,
    /// The host's numbers and the parameters' gradients, as they were before the first call.
    host: HostState,
    gradients: Vec<Option<Tensor<'c>>>,
    /// The regions that nothing had written before.
    unwritten: Vec<RegionHandle<'c>>,
}

/// What one call did.
struct Call<'c> {
    recording: Recording<'c>,
    gradients: Vec<Gradient>,
}

impl<'c, O: Replayable<'c>> Calls<'_, 'c, O> {
    /// Gives the call that repeated, and the state of which it has read something on the host.
    fn until_repeated(&mut self) -> Result<(Call<'c>, Vec<BufferId>)> {
        let (mut last, mut repeats) = (self.call(0, None)?, 0);
        for number in 1.. {
            let call = self.call(number, None)?;
            let Recording {
                code,
                host_reads,
                has_asked_unknown,
                ..
            } = &call.recording;
            let left_behind = call
                .recording
                .survivors()
                .filter(|&it| code[it].role == Role::Work);
            if let Some(buffer) = left_behind.min() {
                return Err(error!(
                    Unsupported,
                    "the step leaves behind a new tensor of {} elements, which a replay could not make: \
                     assign to an older one, or give the model that it belongs to",
                    code[buffer].len
                ));
            }
            let assumed = match host_reads::sources(code, host_reads) {
                Ok(assumed) => assumed,
                // Failing at that very read has the error name it.
                Err(read) => {
                    return Err(self
                        .call(number, Some(read))
                        .err()
                        .unwrap_or_else(read_on_host));
                }
            };
            match difference(&last.recording, &call.recording) {
                None => repeats += 1,
                Some(error) if number + 1 >= MOST_CALLS => return Err(error),
                Some(_) => repeats = 0,
            }
            if repeats
                >= if *has_asked_unknown {
                    UNKNOWNS.len() - 1
                } else {
                    1
                }
            {
                return Ok((call, assumed));
            }
            last = call;
        }
        unreachable!("a call either repeats or differs")
    }

    fn call(&mut self, number: usize, refused_read: Option<usize>) -> Result<Call<'c>> {
        let mut recording = Recording::default();
        (recording.unknown, recording.refused_read) =
            (UNKNOWNS[number % UNKNOWNS.len()], refused_read);
        let outcome = self.record(number, &mut recording);
        self.restore(std::mem::take(&mut recording.backups))?;
        outcome.map(|gradients| Call {
            recording,
            gradients,
        })
    }

    fn record(&mut self, number: usize, recording: &mut Recording<'c>) -> Result<Vec<Gradient>> {
        self.host
            .varied(number)
            .apply(self.model, self.optimizers)?;
        let before = HostState::of(self.model, self.optimizers)?;
        recording.optimizers = before.optimizers.iter().map(|it| it.address).collect();
        let regions = |owners: &Owners<'c>| -> Vec<_> {
            let gradients = owners.parameters.iter().map(Parameter::gradient);
            gradients
                .map(|it| it.as_ref().map(RegionHandle::of))
                .collect()
        };
        let old_gradients = regions(&self.owners);
        let inputs = self.inputs.iter().map(|input| new_input(recording, input));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;

        recording.record(self.ctx, |recorder| {
            for output in (self.step)(self.optimizers, &inputs)? {
                if !std::ptr::eq(output.context(), self.ctx) {
                    return Err(error!(
                        ForeignContext,
                        "an output belongs to another context"
                    ));
                }
                output.prepare_read()?;
                recorder.add_output(&(RegionHandle::of(&output), output.pattern()))?;
            }
            // With the inputs go any gradients that the step has had them keep.
            drop(inputs);
            Ok(())
        })?;

        self.owners
            .check_same(self.model, self.optimizers, Since::TheStepBegan)?;
        let after = HostState::of(self.model, self.optimizers)?;
        before.check_followed_by(&after)?;
        // Adam counts a step even if none of its parameters has a gradient, and no task uses the count.
        for optimizer in before.stepped_by(&after) {
            let (variables, steps) = (&mut recording.code.variables, Variable::Steps { optimizer });
            if !variables.contains(&steps) {
                variables.push(steps);
            }
        }
        follow_generators(recording, &before.generators, &after.generators)?;
        let gradients = old_gradients
            .into_iter()
            .zip(regions(&self.owners))
            .enumerate();
        let gradients = gradients.filter_map(|(place, (old, new))| {
            follow_gradient(recording, place, &self.owners.parameters[place], [old, new])
        });
        let gradients = gradients.collect();
        self.name_state(recording);
        Ok(gradients)
    }

    fn name_state(&self, recording: &mut Recording<'c>) {
        for (name, tensor) in self.owners.named_tensors() {
            if let Some(buffer) = recording.buffer_of(RegionHandle::of(tensor).id())
                && let Role::State(unnamed @ None) = &mut recording.code[buffer].role
            {
                *unnamed = Some(name.into());
            }
        }
        let code = &recording.code;
        (recording.outside).retain(|(buffer, _)| matches!(code[*buffer].role, Role::State(_)));
    }

    /// Puts the values back. What a call has written still counts as written, so that the next reads it.
    fn restore(&mut self, backups: Vec<Backup<'c>>) -> Result {
        for (region, bytes) in backups {
            match bytes {
                // SAFETY: the region held these very bytes.
                Some(bytes) => unsafe { region.write_bytes(&bytes)? },
                None => {
                    region.unwrite()?;
                    region.prepare_write()?;
                    self.unwritten.push(region);
                }
            }
        }
        for (parameter, old) in self.owners.parameters.iter().zip(&self.gradients) {
            if let Some(old) = old
                && !parameter.gradient().is_some_and(|new| new.same_base(old))
                && parameter.tensor.is_leaf()
            {
                parameter.tensor.set_grad(old)?;
            }
        }
        self.host.apply(self.model, self.optimizers)
    }

    /// Takes back the writing of zeros, and the gradients that the calls have left.
    fn restore_laziness(&mut self) -> Result {
        self.unwritten
            .drain(..)
            .try_for_each(|region| region.unwrite())?;
        for (parameter, old) in self.owners.parameters.iter().zip(&self.gradients) {
            if old.is_none() && parameter.gradient().is_some() {
                parameter.tensor.clear_grad();
            }
        }
        Ok(())
    }
}

/// A copy of a sample, on which nothing else lies.
fn new_input<'c>(recording: &mut Recording<'c>, sample: &Tensor<'c>) -> Result<Tensor<'c>> {
    let input = sample.detach()?.copy()?;
    let buffer = (recording.code).add_buffer(input.dtype(), input.numel(), Role::Input);
    let pattern = *input.pattern();
    recording.code.inputs.push(View { buffer, pattern });
    recording.bind(RegionHandle::of(&input), buffer);
    Ok(input)
}

/// Finds the keys of the random tasks among the numbers that the generators gave.
fn follow_generators(recording: &mut Recording<'_>, before: &[Rng], after: &[Rng]) -> Result {
    use Map::{Dropout, Normal, Uniform};
    let mut users = HashMap::<_, Vec<_>>::new();
    for (place, task) in recording.code.tasks.iter().enumerate() {
        if let Kind::Map(Uniform | Normal | Dropout) = task.kind() {
            users
                .entry(MapParams::of(&task.params).key())
                .or_default()
                .push(place);
        }
    }
    // A model may show one generator twice.
    let mut seen = HashSet::new();
    for (place, (before, after)) in before.iter().zip(after).enumerate() {
        if before == after || !seen.insert(before.state()) {
            continue;
        }
        let (mut generator, variable, mut draws) =
            (before.clone(), recording.code.variables.len(), 0);
        while generator != *after {
            let Some(tasks) = users.remove(&generator.next_u64()) else {
                return Err(error!(
                    Unsupported,
                    "the step draws a number on the host, or seeds a generator: draw a tensor"
                ));
            };
            let key = recording.formula(Formula::Key {
                variable,
                draw: draws,
            });
            tasks
                .iter()
                .for_each(|&task| vary(&mut recording.code.tasks[task], KEY, key));
            draws += 1;
        }
        recording
            .code
            .variables
            .push(Variable::Generator { place, draws });
    }
    Ok(())
}

/// What the step did with a parameter's gradient, given the regions that held it before and after.
fn follow_gradient(
    recording: &mut Recording<'_>,
    place: usize,
    parameter: &Parameter<'_>,
    [old, new]: [Option<RegionHandle<'_>>; 2],
) -> Option<Gradient> {
    let base = parameter.tensor.base_id();
    let (is_added_to, is_asked_about) = (
        recording.added_to.contains(&base),
        recording.asked_about.contains(&base),
    );
    let [old, new] = [&old, &new].map(|region| region.as_ref().map(RegionHandle::id));
    let [old_buffer, new_buffer] = [old, new].map(|id| recording.buffer_of(id?));
    if old == new && old_buffer.is_none() && !is_added_to && !is_asked_about {
        return None;
    }
    let (buffer, code) = (old_buffer.or(new_buffer), &mut recording.code);
    if let Some(buffer) = buffer {
        code[buffer].role = Role::Gradient(parameter.name.clone());
    }
    // The step used one gradient and then made another. A replay keeps both in the same place.
    if let (Some(to), Some(from), Some(region)) = (old_buffer, new_buffer, new)
        && from != to
    {
        code.tasks
            .push(Task::copy(code.whole(from), code.whole(to)));
        recording.forget(region);
    }
    let is_used_then_replaced = new.is_some() && old != new;
    let is_cleared = old.is_some() && old != new;
    let is_replaced = is_cleared && old_buffer.is_none();
    Some(Gradient {
        parameter: place,
        buffer,
        must_exist: (!is_replaced && (old.is_none() || !is_added_to || is_used_then_replaced))
            .then_some(old.is_some()),
        is_renewed: is_cleared && new.is_some(),
        is_replaced,
        is_kept: new.is_some(),
    })
}

/// Why two calls are not the same, if they are not.
fn difference(a: &Recording<'_>, b: &Recording<'_>) -> Option<Error> {
    let state = |it: &Recording<'_>| -> Vec<_> {
        it.outside.iter().map(|(_, region)| region.id()).collect()
    };
    if a.code == b.code && state(a) == state(b) {
        return None;
    }
    if b.has_asked_unknown {
        return Some(error!(
            Unsupported,
            "the step differs from call to call: if it uses the number from clip_grad_norm, \
             return grad_norm as an output, or use error_if_nonfinite"
        ));
    }
    let is_same = |(x, y): &(&Task, &Task)| {
        x == y
            && x.views()
                .all(|view| a.code[view.buffer] == b.code[view.buffer])
    };
    let first = a
        .code
        .tasks
        .iter()
        .zip(&b.code.tasks)
        .find(|pair| !is_same(pair));
    Some(error!(
        Unsupported,
        "the step differs from call to call, first at {}: keep its generators in the model, \
         and pass what changes as an input",
        first.map_or("its end", |(_, task)| task.name())
    ))
}
