//! Which nodes some values need, and when each value can go.

use crate::graph::{Graph, Id, State};

#[derive(Debug)]
pub(crate) struct Plan {
    pub steps: Vec<Step>,
    /// The places of the states that those nodes read, and so move on.
    pub states: Vec<usize>,
}

#[derive(Debug)]
pub(crate) struct Step {
    pub node: usize,
    /// The values that nothing reads after it.
    pub dead: Vec<Id>,
}

impl Plan {
    pub fn new(graph: &Graph, wanted: &[Id]) -> Self {
        let is_needed = ancestors(graph, wanted);
        let moves = |state: &State| is_needed[state.held.0] && state.next != state.held;
        let states = (0..graph.states.len()).filter(|&at| moves(&graph.states[at]));
        let states: Vec<_> = states.collect();

        let mut is_live = vec![false; graph.slots.len()];
        let updates = states.iter().map(|&at| &graph.states[at].next);
        wanted
            .iter()
            .chain(updates)
            .for_each(|id| is_live[id.0] = true);
        let mut steps = Vec::new();
        for (place, node) in graph.nodes.iter().enumerate().rev() {
            if node.outputs.iter().any(|id| is_live[id.0]) {
                let touched = node.outputs.iter().copied().chain(node.present_inputs());
                let dead = touched.filter(|id| !std::mem::replace(&mut is_live[id.0], true));
                steps.push(Step {
                    node: place,
                    dead: dead.collect(),
                });
            }
        }
        steps.reverse();
        Self { steps, states }
    }
}

/// For each value, whether one of `wanted` depends on it, in this call or through a state.
fn ancestors(graph: &Graph, wanted: &[Id]) -> Vec<bool> {
    let (mut makers, mut updates) = (vec![None; graph.slots.len()], vec![None; graph.slots.len()]);
    for (place, node) in graph.nodes.iter().enumerate() {
        node.outputs
            .iter()
            .for_each(|id| makers[id.0] = Some(place));
    }
    (graph.states.iter()).for_each(|state| updates[state.held.0] = Some(state.next));

    let (mut is_needed, mut is_visited) = (
        vec![false; graph.slots.len()],
        vec![false; graph.nodes.len()],
    );
    let mut waiting = wanted.to_vec();
    while let Some(id) = waiting.pop() {
        is_needed[id.0] = true;
        waiting.extend(updates[id.0].take());
        if let Some(node) = makers[id.0].filter(|&node| !is_visited[node]) {
            is_visited[node] = true;
            waiting.extend(graph.nodes[node].present_inputs());
        }
    }
    is_needed
}
