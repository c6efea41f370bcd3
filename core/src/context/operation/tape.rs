//! Edits the tape: the versions of a base, their edges and their saved values.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::NonNull;

use super::definition::Operation;
use crate::context::AUTOGRAD;
use crate::context::cells::{Link, Neighbours, Optional, Replaceable};
use crate::context::records::{
    Edge, GraphSet, Node, OperationPtr, Region, Saved, TensorRecord, Track,
};
use crate::context::tensors::{Context, Held, Tensor, rebase_to_gradient};
use crate::device::Params;
use crate::error::in_place;
use crate::pattern::Pattern;
use crate::{Result, error};

impl Node {
    /// The operation that wrote this version, unless it is a leaf or backward has freed it.
    #[inline(always)]
    pub(crate) fn operation(&self) -> Option<&'static Operation> {
        let OperationPtr(address) = self.operation.get()?;
        // SAFETY: only `new_version` makes an `OperationPtr`, from such a reference.
        Some(unsafe { address.cast().as_ref() })
    }
}

impl<'c> Tensor<'c> {
    /// The graphs that an operation on this tensor is recorded in just now.
    #[inline]
    pub(crate) fn recording_graphs(&self) -> GraphSet {
        if AUTOGRAD {
            self.base().graphs.get() & self.context().graphs.recording.get()
        } else {
            GraphSet::NONE
        }
    }

    /// Where this tensor's elements lie in the gradient of its base.
    #[inline(never)]
    pub(crate) fn gradient_pattern(&self) -> Result<Held<'c, Pattern>> {
        let (ctx, base) = (self.context(), self.base());
        if base.is_dense {
            return Ok(ctx.hold(self.0.pattern.link()));
        }
        ctx.keep(in_place(&rebase_to_gradient(
            &base.pattern,
            self.pattern(),
        ))?)
    }

    pub(super) fn check_recorded_write(&self, graphs: GraphSet) -> Result {
        let base = self.base();
        if base
            .tracks()
            .any(|track| graphs.contains(track.node.graph) && track.node.has(Node::LEAF))
        {
            return Err(error!(
                ForbiddenWrite,
                "a write to a leaf cannot be recorded: use no_grad, or a copy"
            ));
        }
        if base.region.tracked_bases.get() > u32::from(!base.graphs.get().is_empty()) {
            return Err(error!(
                ForbiddenWrite,
                "another tracked tensor shares this memory: use no_grad, or a copy"
            ));
        }
        Ok(())
    }

    /// A new version of this tensor's base, in a track that has yet to join it. Without an
    /// operation it is a leaf.
    #[inline(never)]
    pub(crate) fn new_version(
        &self,
        graph: u8,
        operation: Option<&'static Operation>,
        params: &Params,
        stamp: u64,
    ) -> Result<Held<'c, Track>> {
        let (ctx, base) = (self.context(), self.base());
        let written = self.gradient_pattern()?;
        let whole = match self.is_view() {
            true => Tensor(ctx.hold(base)).gradient_pattern()?,
            false => written.clone(),
        };
        let node = ctx.insert(|| Node {
            stamp,
            whole: whole.link().counted(),
            written: written.link().counted(),
            operation: Cell::new(operation.map(|it| OperationPtr(NonNull::from(it).cast()))),
            params: *params,
            edges: Optional::none(),
            saved: Optional::none(),
            leaf: Cell::new(None),
            pending: Optional::none(),
            left: Optional::none(),
            right: Optional::none(),
            marks: Cell::new(if operation.is_none() { Node::LEAF } else { 0 }),
            graph,
            dtype: self.dtype(),
            device: self.device(),
        })?;
        ctx.entries
            .update(|count| count + usize::from(operation.is_some()));
        ctx.insert(|| Track {
            next: Optional::none(),
            node: node.link().counted(),
            gradient: Optional::none(),
            base,
            in_graph: Neighbours::new(),
        })
    }
}

impl<'c> Context<'c> {
    /// Attaches a track to its base, in place of any earlier one in the same graph.
    #[inline(never)]
    pub(crate) fn join(&'c self, track: Held<'c, Track>) {
        let _busy = self.busy();
        let (base, graph) = (track.base, track.node.graph);
        self.leave(base, graph);
        if base.graphs.get().is_empty() {
            base.region.tracked_bases.update(|count| count + 1);
        }
        let graphs = base.graphs.get() | GraphSet::only(graph);
        base.graphs.set(graphs);
        graphs.iter().for_each(|graph| {
            self.graphs[graph]
                .connected
                .update(|others| others | graphs)
        });
        self.graphs[graph].tracks.push(track.link());
        track.next.put(base.tracks.take());
        base.tracks.put(track.into_counted());
    }

    /// Takes a base out of a graph, if it is in it. That may free the base.
    #[inline(never)]
    pub(crate) fn leave(&self, base: Link<TensorRecord>, graph: u8) {
        let Some(track) = base.track(graph) else {
            return;
        };
        let earlier = base.tracks().find(|it| it.next.get() == Some(track));
        let field = earlier.as_ref().map_or(&base.tracks, |it| &it.next);
        let removed = field.take();
        field.put(track.next.take());
        base.graphs.update(|graphs| graphs & !GraphSet::only(graph));
        if base.graphs.get().is_empty() {
            base.region.tracked_bases.update(|count| count - 1);
        }
        if let Some(removed) = removed {
            self.release(removed);
        }
    }

    #[inline(never)]
    pub(crate) fn add_edge(
        &'c self,
        entry: &Node,
        slot: u8,
        node: Link<Node>,
        view: Link<Pattern>,
    ) -> Result {
        let edge = self.insert(|| Edge {
            next: entry.edges.take(),
            slot,
            node: node.counted(),
            view: view.counted(),
        })?;
        entry.edges.put(edge.into_counted());
        Ok(())
    }

    #[inline(never)]
    pub(super) fn add_saved(
        &'c self,
        entry: &Node,
        slot: u8,
        region: Link<Region>,
        pattern: Link<Pattern>,
    ) -> Result<Link<Saved>> {
        let saved = self.insert(|| Saved {
            next: entry.saved.take(),
            slot,
            region: Replaceable::new(region.counted()),
            pattern: Replaceable::new(pattern.counted()),
            in_region: Neighbours::new(),
            is_in_tree: Cell::new(false),
            age: Cell::new(0),
            next_in_search: Cell::new(None),
        })?;
        let link = saved.link();
        entry.saved.put(saved.into_counted());
        Ok(link)
    }

    /// Has an entry keep the elements at `pattern` in `region`, safe from later writes.
    pub(crate) fn save(
        &'c self,
        entry: &Node,
        slot: u8,
        region: Link<Region>,
        pattern: Link<Pattern>,
    ) -> Result {
        self.add_saved(entry, slot, region, pattern)
            .map(|saved| region.list(saved))
    }

    /// Releases an entry's edges and saved values. The node stays, so that backward can refuse it.
    pub(crate) fn free_entry(&self, entry: &Node) {
        if entry.operation.take().is_some() {
            self.entries.update(|count| count - 1);
            self.clear(&entry.edges);
            self.clear(&entry.saved);
        }
    }
}
