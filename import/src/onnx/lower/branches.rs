//! `If`, which PyTorch writes where a step depends on a dim that is open.
//!
//! The graph stays flat. It has the nodes of both branches, and those of the branch that is not taken
//! give empty values.

use std::collections::HashMap;

use demitasse_core::ErrorKind;

use crate::error::Result;
use crate::graph::Id;
use crate::limits;
use crate::onnx::formula::Formula;
use crate::onnx::guard::Guard;
use crate::onnx::node::Node;
use crate::onnx::proto::{GraphProto, NodeProto, at_most};
use crate::operator::Role;

/// Lowers a node of any operator.
type Lower = for<'a> fn(Node<'a, '_>, &NodeProto<'a>) -> Result;

pub(crate) fn lower_if(node: &mut Node, lower: Lower) -> Result {
    let most = limits::BRANCH_DEPTH;
    ensure!(
        node.reader.scopes.len() <= most,
        Format,
        "branches nest over {most} deep"
    );
    // Within a branch this is guarded too, so that inner branches run only if the outer ones do.
    let read_once = Formula::new(&[Role::Host], |call| Ok(call.array(0)?.into()));
    let condition = node.step(read_once, [node.input(0)?])?;
    let mut inputs = vec![condition];
    for (name, value) in [("then_branch", true), ("else_branch", false)] {
        let graph = node.graph(name)?;
        node.reader.scopes.push(HashMap::new());
        let outputs = read_branch(node, &graph, Guard { condition, value }, lower);
        node.reader.scopes.pop();
        inputs.extend(outputs?);
    }
    let choose = Formula::new(&[Role::Host], |call| {
        let first = if call.int(0)? != 0 {
            1
        } else {
            1 + call.outputs
        };
        (first..first + call.outputs)
            .map(|input| call.plain(input))
            .collect()
    });
    node.finish(choose, inputs)
}

/// Gives the branch's outputs.
fn read_branch<'a>(
    node: &mut Node<'a, '_>,
    graph: &GraphProto<'a>,
    guard: Guard,
    lower: Lower,
) -> Result<Vec<Id>> {
    node.reader.read_weights(node.builder, graph)?;
    for proto in at_most(limits::VALUES, "nodes", graph.nodes)? {
        let proto = proto?;
        let (inputs, outputs) = node.reader.connect(node.builder, &proto)?;
        let mut inner = Node::new(node.reader, node.builder, inputs, outputs.clone());
        inner.guard = Some(guard);
        match lower(inner, &proto) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                node.builder.refuse(&format!(
                    "{} in a branch: {}",
                    proto.operator,
                    error.message()
                ));
                outputs
                    .into_iter()
                    .for_each(|id| node.builder.assume_given(id));
            }
            outcome => outcome.map_err(|error| error.within(proto.operator, proto.label()))?,
        }
    }
    let outputs = at_most(limits::VALUES, "outputs", graph.outputs)?;
    let outputs: Vec<_> = outputs
        .map(|it| node.reader.find(it?.name))
        .collect::<Result<_>>()?;
    let (given, wanted) = (outputs.len(), node.outputs.len());
    ensure!(
        given == wanted,
        Format,
        "a branch gives {given} outputs, not {wanted}"
    );
    Ok(outputs)
}
