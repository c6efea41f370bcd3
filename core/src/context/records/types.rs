//! The records. A field of the type `Counted`, `Optional` or `Replaceable` keeps its record alive, and
//! is listed in `references.rs`. A plain `Link` keeps nothing alive.

use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use super::footprint::Footprint;
use super::for_capture::Version;
use super::graph_set::GraphSet;
use crate::context::cells::{
    Chain, Chained, Counted, Link, Neighbours, Optional, Record, Replaceable, Tag,
};
use crate::device::Params;
use crate::meta::{DType, DeviceId};
use crate::pattern::Pattern;
use crate::platform::MIRRORS;

/// Numbers the types that take one cell, and those that take a pair.
macro_rules! tags {
    ($size:ident: $($type:ident),*) => {
        const _: () = {
            enum Nth { $($type),* }
            $(impl Record for $type { const TAG: Tag = Tag::$size(Nth::$type as u8); })*
        };
    };
}
tags!(one_cell: TensorRecord, Region, Owner, Track, Edge, Saved);
tags!(pair: Pattern, Node, SavedIndex, Piece);

pub(crate) struct TensorRecord {
    pub pattern: Counted<Pattern>,
    pub region: Counted<Region>,
    /// `None` in a base.
    pub base: Option<Counted<TensorRecord>>,
    /// In a base, one for each of `graphs`.
    pub tracks: Optional<Track>,
    /// In a `TensorList`, the record before it.
    pub listed_after: Optional<TensorRecord>,
    pub graphs: Cell<GraphSet>,
    /// Whether this is a base without gaps that starts at index 0, so that its gradient has the
    /// same pattern and nothing needs rebasing.
    pub is_dense: bool,
    pub stamp: u64,
}

/// Whose memory a region is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Storage,
    ReadOnly,
    Writable,
    /// The storage's, but a stand-in for read-only host memory that the device cannot read.
    Mirror,
}

impl Origin {
    /// Whether the bytes are a block of the storage.
    #[inline]
    pub(crate) fn is_allocated(self) -> bool {
        self == Self::Storage || (MIRRORS && self == Self::Mirror)
    }

    #[inline]
    pub(crate) fn is_read_only(self) -> bool {
        self == Self::ReadOnly || (MIRRORS && self == Self::Mirror)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Contents {
    /// Reads as zero, whether or not it has bytes yet.
    Unwritten,
    Written,
    /// A gradient that a failed backward left incomplete.
    Broken,
    /// Outside memory whose loan is over.
    Returned,
}

// In this order a new region has no long run of zeros, for which firmware would call `memset`.
#[repr(C)]
pub(crate) struct Region {
    /// `None` until something needs the bytes. They are initialised whenever user code can run.
    pub address: Cell<Option<NonNull<u8>>>,
    /// The values on this region that the tape will read, but for those in the tree of `index`.
    pub saved: Chain<Saved>,
    /// Made when a write finds many saved values.
    pub index: Optional<SavedIndex>,
    /// In elements. The size in bytes fits an `isize`.
    pub len: usize,
    pub owner: Optional<Owner>,
    pub tracked_bases: Cell<u32>,
    /// How many slices user code holds, or `EXCLUSIVE`.
    pub slices: Cell<u16>,
    pub dtype: DType,
    /// One of the context's.
    pub device: DeviceId,
    pub origin: Origin,
    pub contents: Cell<Contents>,
    pub log_align: Cell<u8>,
    /// Whether the context's `TensorList` has a tensor on it.
    pub is_listed: Cell<bool>,
    pub version: Version,
}

/// The release callback of outside memory.
pub(crate) struct Owner {
    pub release: unsafe fn(*mut ()),
    pub data: *mut (),
    /// In the context's queue of callbacks that are due.
    pub next: Optional<Owner>,
}

/// Some bytes of a closure that the tape keeps. The pieces of one closure form a ring, which the release
/// callback of an `Owner` breaks.
pub(crate) struct Piece {
    pub bytes: Cell<[MaybeUninit<u8>; Piece::BYTES]>,
    pub next: Optional<Piece>,
}

impl Piece {
    /// The same on every target, so that a host's count of cells is enough for a smaller one.
    pub const BYTES: usize = 64;
}

/// A base's membership of one graph.
pub(crate) struct Track {
    pub next: Optional<Track>,
    /// What made the base's present values.
    pub node: Counted<Node>,
    /// A leaf's stored gradient. It is kept here, off the tape, because its own history may lead
    /// back to the leaf.
    pub gradient: Optional<TensorRecord>,
    pub base: Link<TensorRecord>,
    pub in_graph: Neighbours<Track>,
}

/// The address of a `&'static Operation`. That type is defined in a later part, since its gradient
/// rule works on tensors; `Node::operation` gives it back.
#[derive(Clone, Copy)]
pub(crate) struct OperationPtr(pub(in crate::context) NonNull<()>);

/// One version of a base in one graph: a leaf, or the entry of the operation that wrote it.
pub(crate) struct Node {
    /// Greater than the stamp of every node that it has an edge to. Backward goes by falling stamps.
    pub stamp: u64,
    /// The pattern of the base's gradient. `written` and the views of edges to here lie within it.
    pub whole: Counted<Pattern>,
    pub written: Counted<Pattern>,
    /// `None` in a leaf, and in an entry that backward has freed.
    pub operation: Cell<Option<OperationPtr>>,
    pub params: Params,
    pub edges: Optional<Edge>,
    pub saved: Optional<Saved>,
    /// A leaf's track, for as long as it lives.
    pub leaf: Cell<Option<Link<Track>>>,
    /// During backward, the gradient so far.
    pub pending: Optional<TensorRecord>,
    /// During backward, the node's children in a heap, or its successor in a stack.
    pub left: Optional<Node>,
    pub right: Optional<Node>,
    pub marks: Cell<u8>,
    pub graph: u8,
    pub dtype: DType,
    pub device: DeviceId,
}

impl Node {
    pub const LEAF: u8 = 1;
    /// A partial write has made a later version of the base from this one.
    pub const SUPERSEDED: u8 = 2;
    /// The marks that stay between backward passes. A pass uses the higher bits.
    pub const LASTING: u8 = Self::LEAF | Self::SUPERSEDED;

    pub fn mark(&self, marks: u8) {
        self.marks.update(|old| old | marks);
    }

    pub fn has(&self, mark: u8) -> bool {
        self.marks.get() & mark != 0
    }

    pub fn edges(&self) -> impl Iterator<Item = Link<Edge>> + use<> {
        core::iter::successors(self.edges.get(), |edge| {
            edge.next.as_ref().map(Counted::link)
        })
    }

    pub fn saved(&self) -> impl Iterator<Item = Link<Saved>> + use<> {
        core::iter::successors(self.saved.get(), |saved| {
            saved.next.as_ref().map(Counted::link)
        })
    }
}

impl TensorRecord {
    pub fn tracks(&self) -> impl Iterator<Item = Link<Track>> + use<> {
        core::iter::successors(self.tracks.get(), |track| track.next.get())
    }

    pub fn track(&self, graph: u8) -> Option<Link<Track>> {
        self.tracks().find(|track| track.node.graph == graph)
    }
}

/// The slot of an operation's output. An input's slot is its place.
pub(crate) const OUTPUT: u8 = 7;
/// The slot of the version that a partial write changed, which still gives the other elements.
pub(crate) const PREVIOUS: u8 = 8;
/// The slot of the first of a composite's several results. The others follow.
pub(crate) const FIRST_RESULT: u8 = 9;

/// Where an operand of an entry came from. An edge in the entry's own graph carries a gradient.
/// One in an older graph is there as the history of a saved value.
pub(crate) struct Edge {
    pub next: Option<Counted<Edge>>,
    pub slot: u8,
    pub node: Counted<Node>,
    /// The operand within `node.whole`.
    pub view: Counted<Pattern>,
}

/// A value that a gradient rule will read. A write that would change it moves it first.
pub(crate) struct Saved {
    pub next: Option<Counted<Saved>>,
    pub slot: u8,
    pub region: Replaceable<Region>,
    pub pattern: Replaceable<Pattern>,
    /// Its neighbours in the region's list, or its children in the region's tree.
    pub in_region: Neighbours<Saved>,
    pub is_in_tree: Cell<bool>,
    /// In the tree, greater than that of every value saved before it.
    pub age: Cell<u32>,
    /// Lets a search of the tree keep lists without memory of its own.
    pub next_in_search: Cell<Option<Link<Saved>>>,
}

/// Tells which of a region's saved values a write may overlap. It only saves time, so a region does
/// without one when the tables are full.
pub(crate) struct SavedIndex {
    /// Covers every saved value of the region.
    pub footprint: Footprint,
    pub tree: SavedTree,
    /// How many values the tree has.
    pub len: Cell<usize>,
    pub next_age: Cell<u32>,
}

#[derive(Default)]
pub(crate) struct SavedTree {
    pub root: Cell<Option<Link<Saved>>>,
}

impl Chained for Track {
    fn neighbours(&self) -> &Neighbours<Self> {
        &self.in_graph
    }
}

impl Chained for Saved {
    fn neighbours(&self) -> &Neighbours<Self> {
        &self.in_region
    }
}
