//! The backward traversal. It visits entries from the youngest to the oldest, without recursion.
//!
//! That order makes writes in place cheap. When the pass reaches a write, nothing has yet added to
//! the gradient of the version before it, so that version can take over the same buffer.

use super::Graph;
use super::order::{Heap, Stack};
use crate::capture::Event;
use crate::context::cells::{Counted, Link};
use crate::context::records::{Contents, Edge, Node, OUTPUT, PREVIOUS};
use crate::context::restore::Restore;
use crate::context::tensors::Busy;
use crate::pattern::Pattern;
use crate::{Backprop, Context, Operation, Result, Saves, Tensor, error};

/// The node is in one of the pass's collections.
pub(super) const COLLECTED: u8 = Node::LASTING + 1;
/// The output depends on the node.
const REACHED: u8 = COLLECTED << 1;
/// The node's gradient is a result.
const TARGET: u8 = COLLECTED << 2;
/// The node's gradient leads on to a result.
const ON_THE_WAY: u8 = COLLECTED << 3;
/// A checkpoint has computed the entry's saved values again, for this pass only.
pub(super) const RECOMPUTED: u8 = COLLECTED << 4;
const NEEDED: u8 = TARGET | ON_THE_WAY;

/// Whose gradients a pass is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Goal {
    /// Every live leaf's, added to what it stores.
    Leaves,
    /// Those named by `Pass::want`, stored nowhere.
    Inputs,
}

pub(super) struct Pass<'c> {
    ctx: &'c Context<'c>,
    goal: Goal,
    /// Entries no younger than this cannot lead to a result.
    oldest_target: u64,
    to_explore: Heap,
    to_visit: Stack,
    /// Targets, which keep their gradients until the pass is dropped.
    results: Stack,
    succeeded: bool,
    _only_pass: Restore<'c, bool>,
    _busy: Busy<'c>,
}

/// The edges along which an entry passes its gradient on.
pub(super) fn gradient_edges(entry: &Node) -> impl Iterator<Item = Link<Edge>> + use<> {
    let graph = entry.graph;
    entry
        .edges()
        .filter(move |edge| edge.node.graph == graph && edge.slot != OUTPUT)
}

impl<'c> Pass<'c> {
    pub fn begin(graph: &Graph<'c>, goal: Goal) -> Result<Self> {
        let ctx = graph.ctx;
        if ctx.graphs.in_backward.get() {
            return Err(error!(
                GraphOrder,
                "a gradient rule cannot start a backward pass"
            ));
        }
        if ctx.graphs.overtaken.get().contains(graph.place) {
            return Err(error!(
                GraphOrder,
                "backward in an older graph has closed graph {}: run the younger first",
                graph.name()
            ));
        }
        Ok(Self {
            ctx,
            goal,
            oldest_target: if goal == Goal::Leaves { 0 } else { u64::MAX },
            to_explore: Heap::default(),
            to_visit: Stack::default(),
            results: Stack::default(),
            succeeded: false,
            _only_pass: Restore::set(&ctx.graphs.in_backward, true),
            _busy: ctx.busy(),
        })
    }

    pub fn want(&mut self, node: Link<Node>) {
        self.oldest_target = self.oldest_target.min(node.stamp);
        self.discover(node, TARGET);
    }

    fn discover(&mut self, node: Link<Node>, marks: u8) {
        if !node.has(COLLECTED) {
            self.to_explore.push(node.counted());
        }
        node.mark(COLLECTED | marks);
    }

    /// Finds the entries between `root` and the targets, and anything that would stop the pass.
    pub fn plan(&mut self, root: Link<Node>) -> Result {
        self.discover(root, REACHED);
        let mut oldest_first = Stack::default();
        while let Some(node) = self.to_explore.pop() {
            if node.has(REACHED) && node.stamp > self.oldest_target {
                gradient_edges(&node).for_each(|edge| self.discover(edge.node.link(), REACHED));
            }
            oldest_first.push(node);
        }
        let mut outcome = Ok(());
        while let Some(node) = oldest_first.pop() {
            if outcome.is_ok() && node.has(REACHED) {
                outcome = self.mark_needed(&node);
            }
            self.to_visit.push(node);
        }
        outcome
    }

    /// Marks what the pass needs a node for. All older nodes have their marks.
    fn mark_needed(&self, node: &Node) -> Result {
        if node.has(Node::LEAF) {
            let Some(leaf) = node.leaf.get().filter(|_| self.goal == Goal::Leaves) else {
                return Ok(());
            };
            node.mark(TARGET);
            return leaf
                .gradient
                .get()
                .map_or(Ok(()), |stored| stored.region.check_writable());
        }
        if node.stamp <= self.oldest_target {
            return Ok(());
        }
        let Some(operation) = node.operation() else {
            return Err(error!(
                GraphFreed,
                "an earlier backward freed these operations: use retain_graph, or untrack a reused buffer"
            ));
        };
        let mut reads = Saves::NOTHING;
        for edge in gradient_edges(node).filter(|edge| edge.node.has(NEEDED)) {
            node.mark(ON_THE_WAY);
            if edge.slot != PREVIOUS {
                if operation.rule.is_none() {
                    return Err(error!(
                        Unsupported,
                        "{} has no gradient rule",
                        operation.name()
                    ));
                }
                reads = reads.and(operation.saves_for(edge.slot));
            }
        }
        node.saved()
            .filter(|saved| reads.has(saved.slot))
            .try_for_each(|saved| saved.region.get().check_readable())
    }

    /// Gives the output its gradient: `seed`, or else 1.
    pub fn seed(&self, root: Link<Node>, output: &Tensor<'c>, seed: Option<&Tensor<'c>>) -> Result {
        if !root.has(NEEDED) {
            return Ok(());
        }
        let dest = self
            .gradient(&root)?
            .view_at(output.gradient_pattern()?.link())?;
        match seed {
            Some(seed) => dest.add_floats(seed, 1.0),
            None if dest.0.region.contents.get() == Contents::Unwritten => dest.fill(1.0),
            None => {
                let one = self.ctx.new_dense(
                    self.ctx.keep(&Pattern::SCALAR)?,
                    root.dtype,
                    root.device,
                )?;
                one.fill(1.0)?;
                dest.add_floats(&one, 1.0)
            }
        }
    }

    pub fn run(&mut self, retain: bool) -> Result {
        while let Some(node) = self.to_visit.top() {
            if let Some(operation) = node.operation().filter(|_| node.has(ON_THE_WAY)) {
                self.pass_through(node, operation)
                    .map_err(|error| error.during_gradient_of(&operation.routine.name))?;
                if !retain {
                    self.ctx.free_entry(&node);
                }
            }
            match self.to_visit.pop() {
                Some(target) if target.has(TARGET) => self.results.push(target),
                Some(other) => self.finish_with(other),
                None => {}
            }
        }
        self.succeeded = true;
        Ok(())
    }

    /// The gradient so far of the whole base that `node` is a version of.
    #[inline(never)]
    fn gradient(&self, node: &Node) -> Result<Tensor<'c>> {
        let ctx = self.ctx;
        if let Some(pending) = node.pending.get() {
            return Ok(Tensor(ctx.hold(pending)));
        }
        let gradient = match node.leaf.get().filter(|_| self.goal == Goal::Leaves) {
            Some(leaf) => {
                ctx.mention(|| Event::AddsGradient(Tensor(ctx.hold(leaf.base)).base_id()));
                let stored = ctx.stored_gradient(&leaf)?;
                // A rule may read an earlier value of this very gradient while it adds to it.
                ctx.protect_saved(&stored.0.region, stored.pattern())?;
                stored
            }
            None => ctx.new_gradient(node)?,
        };
        node.pending.put(gradient.0.link().counted());
        Ok(gradient)
    }

    /// Hands an entry's gradient on to the version before it, and to its inputs.
    fn pass_through(&self, entry: Link<Node>, operation: &Operation) -> Result {
        let has_gradient = entry
            .pending
            .get()
            .is_some_and(|pending| pending.region.contents.get() != Contents::Unwritten);
        if !has_gradient {
            return Ok(());
        }
        let whole = self.gradient(&entry)?;
        let mut grad = whole.view_at(entry.written.link())?;
        let mut edges = gradient_edges(&entry).filter(|edge| edge.node.has(NEEDED));
        let mut next = edges.next();
        while let Some(edge) = next {
            next = edges.next();
            // `fill_in` adds this edge last, so it comes first here, before any input adds to it.
            if edge.slot == PREVIOUS {
                grad = grad.copy()?;
                self.pass_to_previous(&entry, &whole, &edge.node)?;
            } else if let Some(rule) = operation.rule {
                let dest = self.gradient(&edge.node)?.view_at(edge.view.link())?;
                // A joint rule waits for the last input, when all have a gradient to add to.
                if operation.is_joint && next.is_some() {
                    continue;
                }
                rule(&Backprop {
                    node: entry,
                    input: edge.slot,
                    grad: &grad,
                    dest: &dest,
                })?;
            }
        }
        Ok(())
    }

    /// The version before a partial write gets the gradient of all that was not written.
    #[inline(never)]
    fn pass_to_previous(&self, entry: &Node, whole: &Tensor<'c>, previous: &Node) -> Result {
        let mut rest = whole.clone();
        if entry.has(TARGET) {
            rest = self.ctx.new_gradient(entry)?;
            rest.add_floats(whole, 1.0)?;
        }
        rest.view_at(entry.written.link())?.fill(0.0)?;
        if previous.pending.get().is_some() {
            return self.gradient(previous)?.add_floats(&rest, 1.0);
        }
        previous.pending.put(rest.0.into_counted());
        Ok(())
    }

    #[inline(never)]
    fn finish_with(&self, node: Counted<Node>) {
        let node = self.ctx.adopt(node);
        let is_stored = self.goal == Goal::Leaves && node.has(Node::LEAF);
        if let Some(stored) = node.pending.get().filter(|_| is_stored && !self.succeeded) {
            stored.region.contents.set(Contents::Broken);
        }
        if node.has(RECOMPUTED) {
            self.ctx.clear(&node.saved);
        }
        node.marks.update(|marks| marks & Node::LASTING);
        self.ctx.clear(&node.pending);
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        while let Some(node) = self
            .to_explore
            .pop()
            .or_else(|| self.to_visit.pop())
            .or_else(|| self.results.pop())
        {
            self.finish_with(node);
        }
    }
}
