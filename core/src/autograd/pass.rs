//! The backward traversal. It visits entries from the youngest to the oldest, without recursion.
//!
//! That order is what makes writes in place cheap: by the time it reaches a write, nothing has asked
//! for the gradient of the version before, which can so take over the same buffer.

use super::Graph;
use super::order::{Heap, Stack};
use crate::context::callbacks::Busy;
use crate::context::graphs::Restore;
use crate::context::records::{Contents, Edge, Node, OUTPUT, PREVIOUS};
use crate::context::tables::Link;
use crate::pattern::Pattern;
use crate::{Backprop, Context, Result, Rule, Saves, Tensor, error};

/// The pass holds the node, and has it in one of its collections.
const HELD: u8 = Node::LEAF << 1;
/// The output depends on the node.
const REACHED: u8 = Node::LEAF << 2;
/// The node's gradient is a result.
const TARGET: u8 = Node::LEAF << 3;
/// The node's gradient leads on to a result.
const ON_THE_WAY: u8 = Node::LEAF << 4;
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

fn mark(node: &Node, mark: u8) {
    node.marks.update(|marks| marks | mark);
}

/// The edges along which an entry passes its gradient on.
fn gradient_edges(entry: &Node) -> impl Iterator<Item = Link<Edge>> + use<> {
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
        if !node.has(HELD) {
            self.to_explore.push(node.retained());
        }
        mark(&node, HELD | marks);
    }

    /// Finds the entries between `root` and the targets, and anything that would stop the pass.
    pub fn plan(&mut self, root: Link<Node>) -> Result {
        self.discover(root, REACHED);
        let mut oldest_first = Stack::default();
        while let Some(node) = self.to_explore.pop() {
            if node.has(REACHED) && node.stamp > self.oldest_target {
                gradient_edges(&node).for_each(|edge| self.discover(edge.node, REACHED));
            }
            oldest_first.push(node);
        }
        let mut verdict = Ok(());
        while let Some(node) = oldest_first.pop() {
            self.to_visit.push(node);
            if verdict.is_ok() && node.has(REACHED) {
                verdict = self.judge(&node);
            }
        }
        verdict
    }

    /// Marks what the pass needs a node for. All older nodes have their marks.
    fn judge(&self, node: &Node) -> Result {
        if node.has(Node::LEAF) {
            let Some(leaf) = node.leaf.get().filter(|_| self.goal == Goal::Leaves) else {
                return Ok(());
            };
            mark(node, TARGET);
            return leaf
                .gradient
                .get()
                .map_or(Ok(()), |stored| stored.region.check_writable());
        }
        if node.stamp <= self.oldest_target {
            return Ok(());
        }
        let Some(operation) = node.operation.get() else {
            return Err(error!(
                GraphFreed,
                "an earlier backward freed these operations: use retain_graph, or untrack a reused buffer"
            ));
        };
        let mut reads = Saves::NOTHING;
        for edge in gradient_edges(node).filter(|edge| edge.node.has(NEEDED)) {
            mark(node, ON_THE_WAY);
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
            if let Some(operation) = node.operation.get().filter(|_| node.has(ON_THE_WAY)) {
                self.pass_through(node, operation.rule)
                    .map_err(|error| error.during_gradient_of(&operation.routine.name))?;
                if !retain {
                    self.ctx.free_entry(&node);
                }
            }
            self.to_visit.pop();
            if node.has(TARGET) {
                self.results.push(node)
            } else {
                self.finish_with(node)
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
                let stored = ctx.stored_gradient(&leaf)?;
                // A rule may read an earlier value of this very gradient while it adds to it.
                ctx.protect_saved(&stored.0.region, stored.pattern())?;
                stored
            }
            None => ctx.new_gradient(node)?,
        };
        node.pending.set(Some(gradient.0.link().retained()));
        Ok(gradient)
    }

    /// Hands an entry's gradient on to the version before it, and to its inputs.
    fn pass_through(&self, entry: Link<Node>, rule: Option<Rule>) -> Result {
        let has_gradient = entry
            .pending
            .get()
            .is_some_and(|pending| pending.region.contents.get() != Contents::Unwritten);
        if !has_gradient {
            return Ok(());
        }
        let whole = self.gradient(&entry)?;
        let mut grad = whole.view_at(entry.written)?;
        for edge in gradient_edges(&entry).filter(|edge| edge.node.has(NEEDED)) {
            // `fill_in` adds this edge last, so it comes first here, before any input adds to it.
            if edge.slot == PREVIOUS {
                grad = grad.copy()?;
                self.pass_to_previous(&entry, &whole, &edge.node)?;
            } else if let Some(rule) = rule {
                let dest = self.gradient(&edge.node)?.view_at(edge.view)?;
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
        rest.view_at(entry.written)?.fill(0.0)?;
        if previous.pending.get().is_some() {
            return self.gradient(previous)?.add_floats(&rest, 1.0);
        }
        previous.pending.set(Some(rest.0.into_link()));
        Ok(())
    }

    #[inline(never)]
    fn finish_with(&self, node: Link<Node>) {
        let pending = node.pending.take();
        let is_stored = self.goal == Goal::Leaves && node.has(Node::LEAF);
        if let Some(stored) = pending.filter(|_| is_stored && !self.succeeded) {
            stored.region.contents.set(Contents::Broken);
        }
        node.marks.update(|marks| marks & Node::LEAF);
        self.ctx.let_go(pending);
        self.ctx.let_go(Some(node));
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
