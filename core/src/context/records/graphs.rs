//! Which graphs exist, in which order, and which of them are recording.

use core::cell::Cell;
use core::ops::Index;

use super::graph_set::GraphSet;
use super::types::{Node, Track};
use crate::context::AUTOGRAD;
use crate::context::cells::Chain;
use crate::context::restore::Restore;

/// How many graphs can be open at once, the default one included.
pub(crate) const MAX_GRAPHS: usize = if AUTOGRAD { 8 } else { 1 };

pub(crate) struct GraphState {
    pub name: Cell<&'static str>,
    /// A node with a lower stamp is left over from an earlier graph in this place.
    pub first_stamp: Cell<u64>,
    pub tracks: Chain<Track>,
    pub older: Cell<GraphSet>,
    /// The graphs that have shared a tensor with this one.
    pub connected: Cell<GraphSet>,
}

pub(crate) struct Graphs {
    states: [GraphState; MAX_GRAPHS],
    pub open: Cell<GraphSet>,
    pub recording: Cell<GraphSet>,
    /// Graphs that refuse backward, since an older one that is connected has run its own.
    pub overtaken: Cell<GraphSet>,
    pub in_backward: Cell<bool>,
}

impl Graphs {
    pub fn new() -> Self {
        let state = |_| GraphState {
            name: Cell::new("default"),
            first_stamp: Cell::new(0),
            tracks: Chain::new(),
            older: Cell::new(GraphSet::NONE),
            connected: Cell::new(GraphSet::NONE),
        };
        Self {
            states: core::array::from_fn(state),
            open: Cell::new(GraphSet::only(0)),
            recording: Cell::new(!GraphSet::NONE),
            overtaken: Cell::new(GraphSet::NONE),
            in_backward: Cell::new(false),
        }
    }

    pub fn oldest(&self, graphs: GraphSet) -> Option<u8> {
        graphs
            .iter()
            .find(|&graph| (self[graph].older.get() & graphs).is_empty())
    }

    /// Whether the graph that a node was made in is still open.
    pub fn is_current(&self, node: &Node) -> bool {
        node.stamp >= self[node.graph].first_stamp.get()
    }

    /// Records only in `graphs` until the guard is dropped.
    pub fn record_only(&self, graphs: GraphSet) -> Restore<'_, GraphSet> {
        Restore::set(&self.recording, graphs)
    }

    pub fn forget_tracks(&self) {
        self.states.iter().for_each(|state| state.tracks.clear());
    }
}

impl Index<u8> for Graphs {
    type Output = GraphState;

    fn index(&self, graph: u8) -> &GraphState {
        // Every place is in range. The mask says so to the compiler, which then links no panic.
        &self.states[usize::from(graph) & (self.states.len() - 1)]
    }
}
