//! Calling a model.

use demitasse_core::{Context, Tensor, TensorList};

use super::ends;
use super::loading::Model;
use crate::error::Result;
use crate::eval::{Frame, Plan};
use crate::graph::{Id, Slot};
use crate::value::Value;

pub(super) type Present<'c> = fn(&'c Context<'c>, &Slot, &Value<'c>) -> Result<Tensor<'c>>;

impl<'c> Model<'c> {
    /// The outputs as real numbers, which have gradients. Levels become f32.
    ///
    /// `inputs` are in the file's order and dtypes, but floats may be given for levels, and are then
    /// quantised. Each call moves the model's state on, unless it fails.
    pub fn forward(&self, inputs: &[&Tensor<'c>]) -> Result<Vec<Tensor<'c>>> {
        self.evaluate(
            inputs,
            (&self.plan, &self.graph.outputs),
            ends::real,
            &mut |_| {},
        )
    }

    /// As [`forward`](Self::forward), with the outputs in the file's dtypes, as its own runtime gives
    /// them.
    pub fn run(&self, inputs: &[&Tensor<'c>]) -> Result<Vec<Tensor<'c>>> {
        self.run_with(inputs, |_| {})
    }

    /// As [`run`](Self::run), and calls `after` when each layer has run, with its place in
    /// [`Description::layers`](crate::Description::layers). Layers that no output needs do not run.
    pub fn run_with(
        &self,
        inputs: &[&Tensor<'c>],
        mut after: impl FnMut(usize),
    ) -> Result<Vec<Tensor<'c>>> {
        self.evaluate(
            inputs,
            (&self.plan, &self.graph.outputs),
            ends::stored,
            &mut after,
        )
    }

    /// As [`forward`](Self::forward), for any values by name, such as the scores before a softmax.
    /// Only the layers that they need run, and only the state that they depend on moves on.
    pub fn read(&self, inputs: &[&Tensor<'c>], names: &[&str]) -> Result<Vec<Tensor<'c>>> {
        let wanted = self.find_values(names)?;
        let plan = Plan::new(&self.graph, &wanted);
        self.evaluate(inputs, (&plan, &wanted), ends::real, &mut |_| {})
    }

    /// Makes these values the outputs of every later call.
    pub fn set_outputs(&mut self, names: &[&str]) -> Result {
        ensure!(!names.is_empty(), Argument, "a model needs an output");
        self.graph.outputs = self.find_values(names)?;
        self.plan = Plan::new(&self.graph, &self.graph.outputs);
        Ok(())
    }

    /// Puts the state that is kept between calls back to what it was at first.
    pub fn reset(&self) -> Result {
        let mut writes = Vec::new();
        for state in &self.graph.states {
            let held = self.tensor(state.held);
            let initial = self
                .ctx
                .with_defaults(held.device(), || state.initial.to_tensor(self.ctx))?;
            writes.push((held, initial.cast(held.dtype())?.broadcast_to(held.dims())?));
        }
        self.write_all(&writes)
    }

    pub(super) fn tensor(&self, id: Id) -> &Tensor<'c> {
        self.held[id.0]
            .as_ref()
            .expect("a model has a tensor for each value that it holds")
    }

    pub(super) fn check_inputs(&self, inputs: &[&Tensor<'c>]) -> Result {
        let slots = self.graph.inputs.iter().map(|&id| &self.graph[id]);
        if slots.len() != inputs.len() {
            let names: Vec<_> = slots.map(|slot| &slot.name).collect();
            let (wanted, given) = (names.len(), inputs.len());
            return Err(fault!(
                Argument,
                "the model takes {wanted} inputs, {names:?}, but was given {given}"
            ));
        }
        let check = |(slot, given): (&Slot, &&Tensor<'c>)| {
            ends::check(slot, given).map_err(|error| error.within("input", &slot.name))
        };
        slots.zip(inputs).try_for_each(check)
    }

    fn find_values(&self, names: &[&str]) -> Result<Vec<Id>> {
        let missing = |name| fault!(NotFound, "the model has no value \"{name}\"");
        names
            .iter()
            .map(|name| self.graph.find(name).ok_or_else(|| missing(name)))
            .collect()
    }

    pub(super) fn evaluate(
        &self,
        inputs: &[&Tensor<'c>],
        (plan, wanted): (&Plan, &[Id]),
        present: Present<'c>,
        after: &mut dyn FnMut(usize),
    ) -> Result<Vec<Tensor<'c>>> {
        self.check_inputs(inputs)?;
        let (ctx, graph) = (self.ctx, &self.graph);
        let beside = inputs
            .first()
            .copied()
            .or(self.held.iter().flatten().next());
        ctx.with_defaults(beside.map_or(ctx.default_device(), Tensor::device), || {
            let mut frame = Frame::new(ctx, graph, &self.held);
            for (&id, given) in graph.inputs.iter().zip(inputs) {
                frame.values[id.0] = Some(ends::take(&graph[id], given)?);
            }
            self.run_steps(&mut frame, plan, after)?;
            let output = |&id: &Id| {
                let tensor = present(ctx, &graph[id], &frame.value(id)?);
                tensor.map_err(|error| error.within("output", &graph[id].name))
            };
            let mut outputs: Vec<_> = wanted.iter().map(output).collect::<Result<_>>()?;
            if !plan.states.is_empty() {
                self.move_states_on(&frame, plan, &mut outputs)?;
            }
            Ok(outputs)
        })
    }

    fn run_steps<'a>(
        &'a self,
        frame: &mut Frame<'a, 'c>,
        plan: &Plan,
        after: &mut dyn FnMut(usize),
    ) -> Result {
        let nodes = &self.graph.nodes;
        for steps in plan
            .steps
            .chunk_by(|a, b| nodes[a.node].layer == nodes[b.node].layer)
        {
            let layer = nodes[steps[0].node].layer;
            for step in steps {
                let node = &nodes[step.node];
                let call = frame.call(node, self.prepared[step.node].as_ref());
                let outcome = call.and_then(|call| frame.run(node, &call));
                outcome.map_err(|error| self.graph.layers[layer].blame(error))?;
                step.dead.iter().for_each(|id| frame.values[id.0] = None);
            }
            after(layer);
        }
        Ok(())
    }

    /// In place, so that a captured call goes on from the last. Gradients do not pass between calls.
    fn move_states_on(
        &self,
        frame: &Frame<'_, 'c>,
        plan: &Plan,
        outputs: &mut [Tensor<'c>],
    ) -> Result {
        let (mut writes, mut written) = (Vec::new(), TensorList::new(self.ctx)?);
        for state in plan.states.iter().map(|&place| &self.graph.states[place]) {
            let held = self.tensor(state.held);
            let mut next = frame.value(state.next)?.stored(self.ctx)?;
            if held.dtype().is_float() && next.dtype().is_float() {
                next = next.cast(held.dtype())?;
            }
            written.push(held)?;
            writes.push((held, next));
        }
        // A view of a state would change when that is written.
        for tensor in outputs
            .iter_mut()
            .chain(writes.iter_mut().map(|write| &mut write.1))
        {
            if written.find_overlap(tensor).is_some() {
                *tensor = tensor.copy()?;
            }
        }
        self.write_all(&writes)
    }

    /// Takes the memory for every write before it makes the first.
    fn write_all(&self, writes: &[(&Tensor<'c>, Tensor<'c>)]) -> Result {
        for (held, new) in writes {
            let [kept, given] = [held, new].map(|it| (it.dtype(), it.dims()));
            ensure!(
                kept == given,
                Shape,
                "a state of {kept:?} was given {given:?}"
            );
            held.prepare_write()?;
        }
        let write = || writes.iter().try_for_each(|(held, new)| held.assign(new));
        Ok(self.ctx.no_grad(write)?)
    }
}
