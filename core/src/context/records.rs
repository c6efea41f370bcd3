//! What the tables hold, and which record keeps which alive.
//!
//! ```text
//! view ──▶ base ──▶ Track ──▶ Node ──▶ Edge ──▶ an older Node
//!   │       │         │         └────▶ Saved ─▶ Region
//!   └───────┴▶ Region └▶ stored gradient, a base
//! ```
//!
//! Arrows are counted. Nothing on the tape points at a tensor, and an edge only at an older node,
//! so there is no cycle.

use core::cell::Cell;
use core::ptr::NonNull;

use super::AUTOGRAD;
use super::chain::{Chain, Chained, Neighbours};
use super::footprint::Footprint;
use super::graphs::GraphSet;
use super::operation::Operation;
use super::tables::Link;
use crate::device::Params;
use crate::meta::{DType, DeviceId};
use crate::pattern::Pattern;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tag {
    Tensor,
    Region,
    Owner,
    Track,
    Edge,
    Saved,
    FreeCell,
    FreePair,
    Pattern,
    Node,
    Footprint,
}

impl Tag {
    #[inline(always)]
    pub(super) const fn cells(self) -> usize {
        if self as u8 >= Self::FreePair as u8 {
            2
        } else {
            1
        }
    }
}

pub(crate) trait Record {
    const TAG: Tag;
}

macro_rules! records {
    ($($type:ty => $tag:ident),*) => {
        $(impl Record for $type { const TAG: Tag = Tag::$tag; })*
    };
}
records!(TensorRecord => Tensor, Region => Region, Owner => Owner, Track => Track, Edge => Edge,
    Saved => Saved, Pattern => Pattern, Node => Node, Footprint => Footprint);

/// A counted link that may be absent, or change.
pub(crate) type Optional<T> = Cell<Option<Link<T>>>;

pub(crate) struct TensorRecord {
    pub pattern: Link<Pattern>,
    pub region: Link<Region>,
    /// `None` in a base.
    pub base: Option<Link<TensorRecord>>,
    /// In a base, one for each of `graphs`.
    pub tracks: Optional<Track>,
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

/// Firmware has no flash to spare for [`Origin::Mirror`].
pub(crate) const MIRRORS: bool = !cfg!(target_os = "none");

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
    /// The values on this region that the tape will read.
    pub saved: Chain<Saved>,
    /// Covers all of `saved`, once there are many.
    pub footprint: Optional<Footprint>,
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
}

/// The release callback of outside memory.
pub(crate) struct Owner {
    pub release: unsafe fn(*mut ()),
    pub data: *mut (),
    /// In the context's queue of callbacks that are due.
    pub next: Optional<Owner>,
}

/// A base's membership of one graph.
pub(crate) struct Track {
    pub next: Optional<Track>,
    /// What made the base's present values.
    pub node: Link<Node>,
    /// A leaf's stored gradient. It is kept here, off the tape, because its own history may lead
    /// back to the leaf.
    pub gradient: Optional<TensorRecord>,
    /// Not counted.
    pub base: Link<TensorRecord>,
    pub in_graph: Neighbours<Track>,
}

/// One version of a base in one graph: a leaf, or the entry of the operation that wrote it.
pub(crate) struct Node {
    pub stamp: u64,
    /// The pattern of the base's gradient. `written` and the views of edges to here lie within it.
    pub whole: Link<Pattern>,
    pub written: Link<Pattern>,
    /// `None` in a leaf, and in an entry that backward has freed.
    pub operation: Cell<Option<&'static Operation>>,
    pub params: Params,
    pub edges: Optional<Edge>,
    pub saved: Optional<Saved>,
    /// A leaf's track, for as long as it lives. Not counted.
    pub leaf: Optional<Track>,
    /// During backward, the gradient so far.
    pub pending: Optional<TensorRecord>,
    /// During backward, places in its heap and lists. Not counted.
    pub left: Optional<Node>,
    pub right: Optional<Node>,
    pub marks: Cell<u8>,
    pub graph: u8,
    pub dtype: DType,
    pub device: DeviceId,
}

impl Node {
    /// The one mark that stays between backward passes.
    pub const LEAF: u8 = 1;

    pub fn has(&self, mark: u8) -> bool {
        self.marks.get() & mark != 0
    }

    pub fn edges(&self) -> impl Iterator<Item = Link<Edge>> + use<> {
        core::iter::successors(self.edges.get(), |edge| edge.next)
    }

    pub fn saved(&self) -> impl Iterator<Item = Link<Saved>> + use<> {
        core::iter::successors(self.saved.get(), |saved| saved.next)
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

/// Where an operand of an entry came from. An edge in the entry's own graph carries a gradient.
/// One in an older graph is there as the history of a saved value.
pub(crate) struct Edge {
    pub next: Option<Link<Edge>>,
    pub slot: u8,
    pub node: Link<Node>,
    /// The operand within `node.whole`.
    pub view: Link<Pattern>,
}

/// A value that a gradient rule will read. A write that would change it moves it first.
pub(crate) struct Saved {
    pub next: Option<Link<Saved>>,
    pub slot: u8,
    pub region: Cell<Link<Region>>,
    pub pattern: Cell<Link<Pattern>>,
    pub in_region: Neighbours<Saved>,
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

/// Visits each counted link of a record, with the tag that it should lead to.
#[inline(always)]
pub(super) fn for_each_reference(record: Link, mut visit: impl FnMut(Link, Tag)) {
    fn tagged<T: Record>(link: impl Into<Option<Link<T>>>) -> (Option<Link>, Tag) {
        (link.into().map(Link::erased), T::TAG)
    }
    macro_rules! visit {
        ($($link:expr),*) => {{$(
            if let (Some(link), tag) = tagged($link) {
                visit(link, tag);
            }
        )*}};
    }

    if let Some(tensor) = record.downcast::<TensorRecord>() {
        visit!(
            tensor.pattern,
            tensor.region,
            tensor.base,
            tensor.tracks.get()
        );
    } else if let Some(region) = record.downcast::<Region>() {
        visit!(region.footprint.get(), region.owner.get());
    } else if let Some(owner) = record.downcast::<Owner>() {
        visit!(owner.next.get());
    } else if !AUTOGRAD {
    } else if let Some(track) = record.downcast::<Track>() {
        visit!(track.next.get(), track.node, track.gradient.get());
    } else if let Some(node) = record.downcast::<Node>() {
        visit!(
            node.whole,
            node.written,
            node.edges.get(),
            node.saved.get(),
            node.pending.get()
        );
    } else if let Some(edge) = record.downcast::<Edge>() {
        visit!(edge.next, edge.node, edge.view);
    } else if let Some(saved) = record.downcast::<Saved>() {
        visit!(saved.next, saved.region.get(), saved.pattern.get());
    }
}
