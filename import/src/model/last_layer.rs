//! Giving a model a new last layer.

use demitasse_core::DType;
use demitasse_nn::{Init, Linear};

use super::loading::Model;
use crate::error::Result;
use crate::eval::{Plan, Trace};
use crate::graph::{Dim, Graph, Id, Layer, Node, Purpose, Slot, Source};
use crate::limits;
use crate::operator::{Operator, Role};
use crate::value::Encoding;

impl<'c> Model<'c> {
    /// Replaces the last dense layer or convolution, and all that follows it, such as a softmax, by a
    /// float layer of the same sort with `outputs` outputs and no activation.
    ///
    /// Its tensors are `head.weight` and `head.bias`, and are trainable. They start as those of an
    /// `nn::Linear` do from an `Rng`, or as zeros from `nn::Blank`. Its result is named `head`, and
    /// takes the place of the outputs that came from the old layer.
    pub fn replace_last_layer(&mut self, outputs: usize, init: &mut impl Init) -> Result {
        ensure!(outputs > 0, Argument, "a layer needs an output");
        let place = self.last_layer()?;
        let (old, graph) = (&self.graph.nodes[place], &self.graph);
        let shapes = Trace::new(graph, &[])?.shapes;
        let weight = old
            .inputs
            .get(1)
            .copied()
            .flatten()
            .and_then(|id| shapes[id.0].as_ref());
        let new = weight.and_then(|(_, dims)| old.operator.with_outputs(dims, outputs));
        let (Some(new), Some((conversion, sources))) = (new, real_input(graph, old, &shapes))
        else {
            let error = fault!(
                Unsupported,
                "this last layer cannot be replaced: `read` its input instead"
            );
            return Err(graph.layers[old.layer].blame(error));
        };
        let is_gone = descendants(graph, old);
        ensure!(
            !graph.states.iter().any(|state| is_gone[state.next.0]),
            Unsupported,
            "the last layer cannot be replaced, since the model's state depends on it"
        );
        ensure!(
            graph.slots.len() + 4 <= limits::VALUES,
            Overflow,
            "the model has too many values"
        );

        let numel = limits::numel(&new.weight)?;
        let beside = self.held.iter().flatten().next();
        let device = beside.map_or(self.ctx.default_device(), |it| it.device());
        let is_plain_float = |it: &&(DType, _)| it.0.is_float();
        let dtype = (sources[0].and_then(|id| shapes[id.0].as_ref()))
            .filter(is_plain_float)
            .map_or(DType::F32, |it| it.0);
        let (weight, bias) = self.ctx.with_defaults((dtype, device), || {
            let inputs = numel / outputs;
            let Linear { weight, bias, .. } = Linear::new(self.ctx, inputs, outputs, init)?;
            let weight = weight
                .detach()?
                .reshape(&new.weight)?
                .detach()?
                .require_grad()?;
            Ok::<_, demitasse_core::Error>((weight, bias))
        })?;

        // Nothing fails from here on.
        let operator = graph.layers[old.layer].operator.clone();
        let first_gone = graph
            .outputs
            .iter()
            .position(|id| is_gone[id.0])
            .unwrap_or(0);
        self.remove(&is_gone, &sources);
        let mut inputs = vec![sources[0]];
        if let Some(operator) = conversion {
            let reals = self.graph.add(Slot {
                source: Source::Computed,
                ..Slot::default()
            })?;
            let layer = self.graph.layers.len();
            self.graph.nodes.push(Node {
                operator,
                inputs: sources,
                outputs: vec![reals],
                layer,
            });
            self.held.push(None);
            self.prepared.push(None);
            inputs = vec![Some(reals)];
        }
        let tensors = [
            ("head.weight", Purpose::Weight, Some(weight)),
            ("head.bias", Purpose::Bias, bias),
        ];
        for (name, purpose, tensor) in tensors {
            let id = self.graph.add(Slot {
                dtype: Some(dtype),
                dims: tensor
                    .as_ref()
                    .map(|it| it.dims().iter().copied().map(Dim::Fixed).collect()),
                source: Source::Held(purpose),
                ..Slot::named(name)
            })?;
            self.held.push(tensor);
            self.learned.insert(id);
            inputs.push(Some(id));
        }
        let result = Slot {
            dtype: Some(dtype),
            source: Source::Computed,
            ..Slot::named("head")
        };
        let (result, graph) = (self.graph.add(result)?, &mut self.graph);
        let (outputs, layer) = (vec![result], graph.layers.len());
        graph.layers.push(Layer {
            name: graph[result].name.clone(),
            operator,
            outputs: outputs.clone(),
        });
        graph.nodes.push(Node {
            operator: new.operator,
            inputs,
            outputs,
            layer,
        });
        graph.outputs.insert(first_gone, result);
        self.held.push(None);
        self.prepared.push(None);
        self.plan = Plan::new(graph, &graph.outputs);
        Ok(())
    }

    /// The last node that an output needs and that has a weight which no input affects.
    pub(super) fn last_layer(&self) -> Result<usize> {
        let (graph, varies) = (&self.graph, self.varying());
        let has_weight = |node: &Node| {
            let is_weight = |(place, id): (usize, &Option<Id>)| {
                node.operator.role(place) == Role::Weight && id.is_some_and(|id| !varies[id.0])
            };
            varies[node.outputs[0].0] && node.inputs.iter().enumerate().any(is_weight)
        };
        let mut places = self.plan.steps.iter().map(|step| step.node);
        let last = places.rfind(|&place| has_weight(&graph.nodes[place]));
        last.ok_or_else(|| fault!(NotFound, "the model has no dense layer or convolution"))
    }

    /// For each value, whether an input or the state affects it.
    pub(super) fn varying(&self) -> Vec<bool> {
        let graph = &self.graph;
        let mut varies: Vec<_> = graph
            .slots
            .iter()
            .map(|it| it.source == Source::Input)
            .collect();
        graph
            .states
            .iter()
            .for_each(|state| varies[state.held.0] = true);
        spread(graph, &mut varies);
        varies
    }

    /// Takes out the nodes that give some results, and the weights that only those read.
    fn remove(&mut self, is_gone: &[bool], kept_inputs: &[Option<Id>]) {
        let graph = &mut self.graph;
        let nodes = std::mem::take(&mut graph.nodes)
            .into_iter()
            .zip(self.prepared.drain(..));
        let (kept, prepared) = nodes
            .filter(|(node, _)| !is_gone[node.outputs[0].0])
            .unzip();
        (graph.nodes, self.prepared) = (kept, prepared);
        graph.outputs.retain(|id| !is_gone[id.0]);

        let mut is_read = vec![false; graph.slots.len()];
        let read = graph
            .nodes
            .iter()
            .flat_map(Node::present_inputs)
            .chain(kept_inputs.iter().flatten().copied());
        let read = read.chain(graph.outputs.iter().copied());
        let read = read.chain(
            graph
                .states
                .iter()
                .flat_map(|state| [state.held, state.next]),
        );
        read.for_each(|id| is_read[id.0] = true);
        for id in graph.ids() {
            if is_gone[id.0] || graph[id].purpose().is_some() && !is_read[id.0] {
                graph.forget(id);
                self.held[id.0] = None;
            }
        }

        // A layer of the file stays as long as one of its nodes does.
        let mut old: Vec<_> = graph.layers.drain(..).map(Some).collect();
        for node in &mut graph.nodes {
            graph.layers.extend(old[node.layer].take());
            node.layer = graph.layers.len() - 1;
        }
        (graph.layers.iter_mut()).for_each(|layer| layer.outputs.retain(|id| !is_gone[id.0]));
    }
}

/// An operator, unless the first of the values will do as it is, and those values.
type Conversion = (Option<Box<dyn Operator>>, Vec<Option<Id>>);

/// How to have a layer's input as real numbers. ONNX's levels are plain integers, whose scale is another
/// input of the layer, or else is known only to the quantiser before it.
fn real_input(
    graph: &Graph,
    layer: &Node,
    shapes: &[Option<(DType, Vec<usize>)>],
) -> Option<Conversion> {
    if let Some((operator, places)) = layer.operator.dequantizer() {
        let inputs = places.map(|place| layer.inputs.get(place).copied().flatten());
        if inputs[1].is_some() {
            return Some((Some(operator), inputs.into()));
        }
    }
    let is_real = |id: &Id| {
        graph[*id].encoding != Encoding::Plain
            || shapes[id.0].as_ref().is_none_or(|it| it.0.is_float())
    };
    let input = layer.inputs[0]?;
    let before = || {
        graph
            .nodes
            .iter()
            .find(|it| it.outputs.contains(&input))?
            .inputs[0]
            .filter(is_real)
    };
    Some((
        None,
        vec![Some(Some(input).filter(is_real).or_else(before)?)],
    ))
}

/// For each value, whether it is a result of `node` or depends on one.
pub(super) fn descendants(graph: &Graph, node: &Node) -> Vec<bool> {
    let mut is_marked = vec![false; graph.slots.len()];
    node.outputs.iter().for_each(|id| is_marked[id.0] = true);
    spread(graph, &mut is_marked);
    is_marked
}

/// Marks every value that depends on a marked one.
fn spread(graph: &Graph, is_marked: &mut [bool]) {
    for node in &graph.nodes {
        if node.present_inputs().any(|id| is_marked[id.0]) {
            node.outputs.iter().for_each(|id| is_marked[id.0] = true);
        }
    }
}
