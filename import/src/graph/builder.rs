//! How a file's reader makes a graph, and what is checked on the way.

use std::collections::HashMap;

use demitasse_core::ErrorKind;

use super::constants::{self, Constant};
use super::parts::{Dim, Graph, Id, Layer, Node, Purpose, Slot, Source, State, check_name};
use crate::array::Array;
use crate::error::{Result, Unsupported};
use crate::limits;
use crate::operator::Operator;
use crate::value::Encoding;

#[derive(Default)]
pub(crate) struct Builder {
    graph: Graph,
    constants: HashMap<Id, Constant>,
    /// How many things were unsupported before the present layer.
    earlier_refusals: usize,
}

impl Builder {
    /// Declares a value, which an input, a constant or a node must give before it is read.
    pub fn declare(&mut self, slot: Slot) -> Result<Id> {
        self.graph.add(slot)
    }

    pub fn slot(&self, id: Id) -> &Slot {
        &self.graph[id]
    }

    pub fn slot_mut(&mut self, id: Id) -> &mut Slot {
        &mut self.graph[id]
    }

    /// Makes a declared value the model's next input.
    pub fn input(&mut self, id: Id) -> Result {
        self.give(id, Source::Input)?;
        self.graph.inputs.push(id);
        Ok(())
    }

    /// Makes a value the model's next output.
    pub fn output(&mut self, id: Id) -> Result {
        self.check_given(id)?;
        self.graph.outputs.push(id);
        Ok(())
    }

    /// Gives a declared value its contents, which may be a weight. Its uses decide that: see
    /// [`constants`].
    pub fn constant(&mut self, id: Id, array: Array) -> Result {
        self.add_constant(id, array, false)
    }

    /// As [`constant`](Self::constant), for contents that are no parameter.
    pub fn literal_at(&mut self, id: Id, array: Array) -> Result {
        self.add_constant(id, array, true)
    }

    /// A new constant that is no parameter, such as an option that an operator takes as an input.
    pub fn literal(&mut self, array: Array) -> Result<Id> {
        let is_held = array.numel() > limits::HOST_ELEMENTS;
        let id = self.declare(Slot::named(if is_held { "constant" } else { "" }))?;
        self.literal_at(id, array).map(|()| id)
    }

    /// A [`literal`](Self::literal) vector of i64.
    pub fn ints(&mut self, ints: impl IntoIterator<Item = i64>) -> Result<Id> {
        self.literal(Array::vector(ints))
    }

    /// The contents of a value, if it is a constant.
    pub fn contents(&self, id: Id) -> Option<&Array> {
        self.constants.get(&id).map(|constant| &constant.array)
    }

    pub fn is_input(&self, id: Id) -> bool {
        self.graph[id].source == Source::Input
    }

    /// Whether a value is a constant that is no literal, and whose elements stand for themselves.
    pub fn is_plain_weight(&self, id: Id) -> bool {
        let is_weight = self.constants.get(&id).is_some_and(|it| !it.is_literal);
        is_weight && self.graph[id].encoding == Encoding::Plain
    }

    fn add_constant(&mut self, id: Id, array: Array, is_literal: bool) -> Result {
        self.give(id, Source::Held(Purpose::Buffer))?;
        self.graph[id].dtype = Some(array.dtype());
        self.graph[id].dims = Some(array.dims().iter().copied().map(Dim::Fixed).collect());
        self.constants.insert(id, Constant { array, is_literal });
        Ok(())
    }

    /// Makes a declared value one that is kept between calls. It starts as `initial`, broadcast to
    /// its dims. Gives its place, for [`update`](Self::update).
    pub fn state(&mut self, held: Id, initial: Array) -> Result<usize> {
        self.give(held, Source::Held(Purpose::State))?;
        let (next, initial) = (held, initial.detached());
        self.graph.states.push(State {
            held,
            next,
            initial,
        });
        Ok(self.graph.states.len() - 1)
    }

    /// Says what a state is to hold after a call.
    pub fn update(&mut self, state: usize, next: Id) -> Result {
        self.check_given(next)?;
        self.graph.states[state].next = next;
        Ok(())
    }

    /// Adds one operator of the file, whose nodes `build` adds. If that fails as unsupported, the
    /// layer is noted and reading goes on, so that all such layers are listed at once.
    pub fn layer(
        &mut self,
        name: &str,
        operator: &str,
        outputs: &[Id],
        build: impl FnOnce(&mut Self) -> Result,
    ) -> Result {
        let (place, most) = (self.graph.layers.len(), limits::VALUES);
        ensure!(place < most, Format, "the model has over {most} layers");
        check_name(name).and(check_name(operator))?;
        self.graph.layers.push(Layer {
            name: name.into(),
            operator: operator.into(),
            outputs: outputs.to_vec(),
        });
        let nodes = self.graph.nodes.len();
        self.earlier_refusals = self.graph.unsupported.len();
        match build(self) {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::Unsupported => self.refuse(error.message()),
            Err(error) => return Err(self.graph.layers[place].blame(error)),
        }
        if self.graph.unsupported.len() > self.earlier_refusals {
            self.graph.nodes.truncate(nodes);
            outputs.iter().for_each(|&id| self.assume_given(id));
        }
        Ok(())
    }

    /// Notes something that the present layer needs and that is not supported, and goes on.
    pub fn refuse(&mut self, reason: &str) {
        let layer = self.graph.layers.last();
        let part = layer.expect("a layer is being added").lacks(reason);
        // Each repeats the layer's name, so one layer gets only so many.
        let own = &self.graph.unsupported[self.earlier_refusals..];
        if own.len() < limits::EXPANSION && !own.contains(&part) {
            self.graph.unsupported.push(part);
        }
    }

    /// As [`refuse`](Self::refuse), outside a layer. `what` is a word such as `input` or `weight`.
    /// Layers may then read the value, though nothing gives it.
    pub fn refuse_value(&mut self, id: Id, what: &str, reason: &str) {
        self.assume_given(id);
        self.graph.unsupported.push(Unsupported {
            layer: self.graph[id].name.clone(),
            operator: what.into(),
            reason: reason.into(),
        });
    }

    /// Adds a node to the present layer. Its inputs are `Id`s, or `Option`s of them.
    pub fn node(
        &mut self,
        operator: impl Operator,
        inputs: impl IntoIterator<Item = impl Into<Option<Id>>>,
        outputs: &[Id],
    ) -> Result {
        let inputs = inputs.into_iter().map(Into::into).collect();
        self.boxed_node(Box::new(operator), inputs, outputs)
    }

    pub fn boxed_node(
        &mut self,
        operator: Box<dyn Operator>,
        inputs: Vec<Option<Id>>,
        outputs: &[Id],
    ) -> Result {
        let node = Node {
            operator,
            inputs,
            outputs: outputs.to_vec(),
            layer: self.graph.layers.len() - 1,
        };
        ensure!(!outputs.is_empty(), Format, "it has no output");
        node.present_inputs()
            .try_for_each(|id| self.check_given(id))?;
        (outputs.iter()).try_for_each(|&id| self.give(id, Source::Computed))?;
        self.graph.nodes.push(node);
        Ok(())
    }

    /// A [`node`](Self::node) with one result, which has no name.
    pub fn step(
        &mut self,
        operator: impl Operator,
        inputs: impl IntoIterator<Item = impl Into<Option<Id>>>,
    ) -> Result<Id> {
        let id = self.declare(Slot::default())?;
        self.node(operator, inputs, &[id]).map(|()| id)
    }

    pub fn finish(mut self) -> Result<Graph> {
        ensure!(
            !self.graph.outputs.is_empty(),
            Format,
            "the model has no output"
        );
        constants::place(&mut self.graph, self.constants);
        Ok(self.graph)
    }

    fn give(&mut self, id: Id, source: Source) -> Result {
        let slot = &mut self.graph[id];
        ensure!(
            slot.source == Source::Pending,
            Format,
            "\"{}\" is given twice",
            slot.name
        );
        slot.source = source;
        Ok(())
    }

    /// Lets layers read a value that a refused node would have given.
    pub fn assume_given(&mut self, id: Id) {
        if self.graph[id].source == Source::Pending {
            self.graph[id].source = Source::Computed;
        }
    }

    fn check_given(&self, id: Id) -> Result {
        ensure!(
            self.graph[id].source != Source::Pending,
            Format,
            "\"{}\" is read before anything gives it: the graph has a cycle, or is out of order",
            self.graph[id].name
        );
        Ok(())
    }
}
