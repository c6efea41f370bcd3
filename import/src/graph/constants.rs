//! Tells a file's constants apart by how they are used, since neither format marks its parameters.
//!
//! | constant | becomes |
//! |---|---|
//! | small, and a literal, an index, or part of some arithmetic on shapes | a value on the host |
//! | real numbers, with at least one axis, that are no statistic | a weight, or a bias if it is a vector that is added |
//! | any other | a buffer |

use std::collections::HashMap;

use demitasse_core::DType;

use super::parts::{Graph, Id, Purpose, Source};
use crate::array::Array;
use crate::limits::HOST_ELEMENTS;
use crate::operator::Role;
use crate::value::Encoding;

pub(super) struct Constant {
    pub array: Array,
    pub is_literal: bool,
}

pub(super) fn place(graph: &mut Graph, mut constants: HashMap<Id, Constant>) {
    let (roles, is_option) = (roles(graph), options(graph, &constants));
    for id in graph.ids() {
        let Some(Constant { array, is_literal }) = constants.remove(&id) else {
            continue;
        };
        let (slot, Some(role)) = (&mut graph[id], roles[id.0]) else {
            graph.forget(id);
            continue;
        };
        let is_index = matches!(array.dtype(), DType::I32 | DType::I64 | DType::Bool);
        let prefers_host = is_literal || is_index || is_option[id.0];
        if array.is_empty() || prefers_host && fits_host(&array, &slot.encoding) {
            slot.source = Source::Host(array.detached());
            continue;
        }
        let is_real = array.dtype().is_float() || slot.encoding != Encoding::Plain;
        let is_vector = array.dims().iter().filter(|&&dim| dim > 1).count() <= 1;
        slot.source = Source::Held(match role {
            _ if is_literal || !is_real || array.dims().is_empty() => Purpose::Buffer,
            Role::Statistic => Purpose::Buffer,
            Role::Bias if is_vector => Purpose::Bias,
            _ => Purpose::Weight,
        });
        graph.contents.push((id, array));
    }
}

fn fits_host(array: &Array, encoding: &Encoding) -> bool {
    array.numel() <= HOST_ELEMENTS && *encoding == Encoding::Plain
}

/// The first role of each value that is used. Those of an unsupported layer are not known.
fn roles(graph: &Graph) -> Vec<Option<Role>> {
    let mut roles = vec![None; graph.slots.len()];
    for node in &graph.nodes {
        for (place, id) in node.inputs.iter().enumerate() {
            if let Some(id) = id {
                roles[id.0].get_or_insert(node.operator.role(place));
            }
        }
    }
    for id in graph
        .outputs
        .iter()
        .chain(graph.states.iter().map(|it| &it.next))
    {
        roles[id.0].get_or_insert(Role::Statistic);
    }
    roles
}

/// For each value, whether an option is worked out from it with no help from a device.
fn options(graph: &Graph, constants: &HashMap<Id, Constant>) -> Vec<bool> {
    let is_small = |id| {
        constants
            .get(&id)
            .is_some_and(|it| fits_host(&it.array, &graph[id].encoding))
    };
    let mut can_be_known: Vec<_> = graph.ids().map(is_small).collect();
    for node in &graph.nodes {
        let is_known = |(place, id): (usize, &Option<Id>)| {
            id.is_none_or(|id| can_be_known[id.0]) || node.operator.role(place) == Role::Dims
        };
        let all_known = node.inputs.iter().enumerate().all(is_known);
        node.outputs
            .iter()
            .for_each(|id| can_be_known[id.0] = all_known);
    }
    let mut is_option = vec![false; graph.slots.len()];
    for node in graph.nodes.iter().rev() {
        let gives_option = node.outputs.iter().any(|id| is_option[id.0]);
        for (place, id) in node.inputs.iter().enumerate() {
            let role = node.operator.role(place);
            if let Some(id) = id.filter(|id| can_be_known[id.0]) {
                is_option[id.0] |= role == Role::Host || gives_option && role != Role::Dims;
            }
        }
    }
    is_option
}
