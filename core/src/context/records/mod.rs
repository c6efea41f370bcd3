//! What the cells hold, and which record keeps which alive.
//!
//! ```text
//! view ──▶ base ──▶ Track ──▶ Node ──▶ Edge ──▶ an older Node
//!   │       │         │         └────▶ Saved ─▶ Region
//!   └───────┴▶ Region └▶ stored gradient, a base
//! ```
//!
//! Arrows are counted. Nothing on the tape points at a tensor, and an edge only at an older node,
//! so there is no cycle. Only a checkpoint's closure, which is the user's, can own a tensor.

mod footprint;
mod for_capture;
mod graph_set;
mod graphs;
mod references;
mod saved_index;
mod saved_tree;
mod types;

pub(crate) use for_capture::{ObserverSlot, Version};
pub(crate) use graph_set::GraphSet;
pub(crate) use graphs::{Graphs, MAX_GRAPHS};
pub(crate) use references::{dismantle, for_each_reference};
pub(crate) use types::{
    Contents, Edge, FIRST_RESULT, Node, OUTPUT, OperationPtr, Origin, Owner, PREVIOUS, Piece,
    Region, Saved, SavedIndex, TensorRecord, Track,
};
