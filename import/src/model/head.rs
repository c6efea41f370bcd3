//! The end of a model, where a loss is taken.

use std::any::Any;

use demitasse_core::Tensor;

use super::ends;
use super::last_layer::descendants;
use super::loading::Model;
use crate::description::Weight;
use crate::error::Result;
use crate::eval::{Plan, Trace};
use crate::graph::{Id, Node};
use crate::operator::{Role, axis_of};
use crate::ops::{ArgExtreme, Conv, ConvTranspose, Layout, Softmax, Unary};
use crate::value::Encoding;

/// A model's last dense layer or convolution, with all that follows it.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Head {
    /// Its weights and biases. There are none if the model has no such layer.
    pub weights: Vec<Weight>,
    /// The place of the first output that comes from it, or else 0. Real numbers go before integers.
    pub output: usize,
}

impl<'c> Model<'c> {
    /// What [`replace_last_layer`](Self::replace_last_layer) would replace, or has put there.
    pub fn head(&self) -> Head {
        let Ok(last) = self.last_layer() else {
            return Head::default();
        };
        let graph = &self.graph;
        let (follows, varies) = (descendants(graph, &graph.nodes[last]), self.varying());
        // A weight may reach its layer through others, as through a transpose.
        let mut is_read = vec![false; graph.slots.len()];
        for node in graph.nodes.iter().rev() {
            let is_part = |id: &Id| follows[id.0] || is_read[id.0] && !varies[id.0];
            if node.outputs.iter().any(is_part) {
                node.present_inputs().for_each(|id| is_read[id.0] = true);
            }
        }
        let read = graph.ids().filter(|id| is_read[id.0]);
        let outputs = (0..graph.outputs.len()).filter(|&place| follows[graph.outputs[place].0]);
        let is_integers = |place: usize| {
            let slot = &graph[graph.outputs[place]];
            slot.encoding == Encoding::Plain && slot.dtype.is_some_and(|it| !it.is_float())
        };
        Head {
            weights: read.filter_map(|id| Weight::of(graph, id)).collect(),
            output: outputs.min_by_key(|&place| is_integers(place)).unwrap_or(0),
        }
    }

    /// As [`forward`](Self::forward), for the [head's](Self::head) output before any softmax,
    /// sigmoid or argmax that it ends with. It also gives the axis along which the classes lie.
    pub fn logits(&self, inputs: &[&Tensor<'c>]) -> Result<(Tensor<'c>, usize)> {
        let output = self.graph.outputs[self.head().output];
        let squash = self.squash_before(output, inputs)?;
        let wanted = [squash.and_then(|node| node.inputs[0]).unwrap_or(output)];
        let plan = Plan::new(&self.graph, &wanted);
        let x = (self.evaluate(inputs, (&plan, &wanted), ends::real, &mut |_| {})?).remove(0);
        if let Some(softmax) = squash.and_then(operator::<Softmax>) {
            return softmax.logits(&x);
        }
        if let Some(argmax) = squash.and_then(operator::<ArgExtreme>) {
            return axis_of(argmax.axis, x.rank()).map(|axis| (x, axis));
        }
        let last = self.last_layer().ok().map(|place| &self.graph.nodes[place]);
        let axis = match x.dims() {
            [_, channels, _, ..] if *channels > 1 && last.is_some_and(has_channels_first) => 1,
            // A reshape may have added axes, but the first is the batch's.
            dims => (1..dims.len())
                .rfind(|&axis| dims[axis] > 1)
                .unwrap_or(dims.len().max(1) - 1),
        };
        Ok((x, axis))
    }

    /// The softmax, sigmoid or argmax that gives `value`, perhaps through reshapes and conversions: nodes
    /// with no weights that keep the number of their one operand's elements.
    fn squash_before(&self, mut value: Id, inputs: &[&Tensor<'c>]) -> Result<Option<&Node>> {
        self.check_inputs(inputs)?;
        let dims = Vec::from_iter(inputs.iter().map(|it| it.dims()));
        let (shapes, varies) = (Trace::new(&self.graph, &dims)?.shapes, self.varying());
        let numel = |id: Id| {
            shapes[id.0]
                .as_ref()
                .map(|it| it.1.iter().product::<usize>())
        };
        let mut argmax = None;
        for node in self.graph.nodes.iter().rev() {
            if !node.outputs.contains(&value) {
                continue;
            }
            if operator::<Softmax>(node).is_some() || operator(node) == Some(&Unary::Sigmoid) {
                return Ok(Some(node));
            }
            let is_option = |(place, id): (usize, &Option<Id>)| {
                matches!(node.operator.role(place), Role::Host | Role::Dims)
                    || id.is_none_or(|id| !varies[id.0] && Weight::of(&self.graph, id).is_none())
            };
            let is_passive = node.inputs.iter().enumerate().skip(1).all(is_option);
            match node.present_inputs().next() {
                // It may itself follow a softmax.
                Some(input) if operator(node).is_some_and(|it: &ArgExtreme| it.greatest) => {
                    (argmax, value) = (Some(node), input);
                }
                Some(input) if is_passive && numel(input) == numel(value) => value = input,
                _ => break,
            }
        }
        Ok(argmax)
    }
}

fn operator<T: Any>(node: &Node) -> Option<&T> {
    (node.operator.plain_layer().unwrap_or(&*node.operator) as &dyn Any).downcast_ref()
}

fn has_channels_first(node: &Node) -> bool {
    let window = operator::<Conv>(node).map(|it| &it.window);
    let window = window.or(operator::<ConvTranspose>(node).map(|it| &it.window));
    window.is_some_and(|it| it.layout == Layout::ChannelsFirst)
}
