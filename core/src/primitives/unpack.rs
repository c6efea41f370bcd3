//! Turns what an entry keeps back into tensors, for its gradient rule.

use super::COPY;
use crate::context::cells::Link;
use crate::context::records::{Node, OUTPUT};
use crate::device::Params;
use crate::pattern::Pattern;
use crate::{Backprop, Error, MAX_INPUTS, Result, Tensor, error};

impl<'c> Backprop<'_, 'c> {
    /// An input as it was when the operation ran, to be read only. The operation's
    /// [`Saves`](crate::Saves) must name it.
    pub fn input(&self, place: usize) -> Result<Tensor<'c>> {
        self.unpack(place.min(MAX_INPUTS) as u8)
    }

    /// The output as the operation made it, to be read only. The operation's
    /// [`Saves`](crate::Saves) must name it.
    pub fn output(&self) -> Result<Tensor<'c>> {
        self.unpack(OUTPUT)
    }

    /// For a [joint rule](crate::Operation::with_joint_gradient): the gradients so far of the first
    /// `N` inputs, or `None` where an input needs none. The rule adds to each, and never replaces
    /// it: two inputs may be one tensor.
    pub fn dests<const N: usize>(&self) -> Result<[Option<Tensor<'c>>; N]> {
        let (ctx, entry) = (self.grad.context(), self.node);
        if !entry.operation().is_some_and(|it| it.is_joint) {
            return Err(error!(
                Argument,
                "this rule runs for one input at a time: use with_joint_gradient"
            ));
        }
        let mut dests = [const { None }; N];
        for (place, dest) in (0..MAX_INPUTS as u8).zip(&mut dests) {
            // The pass has given a gradient to each input that needs one, and to no other.
            if let Some(edge) = entry
                .edges()
                .find(|edge| edge.slot == place && edge.node.graph == entry.graph)
                && let Some(whole) = edge.node.pending.get()
            {
                *dest = Some(Tensor(ctx.hold(whole)).view_at(edge.view.link())?);
            }
        }
        Ok(dests)
    }

    fn not_saved(&self, slot: u8) -> Error {
        let is_named = (self.node.operation()).is_some_and(|it| it.saves_for(self.input).has(slot));
        match is_named && self.node.saved.get().is_none() {
            true => error!(
                GraphFreed,
                "a checkpoint dropped its values: use only the result"
            ),
            false => error!(
                Argument,
                "the rule reads a value that its Saves do not name"
            ),
        }
    }

    pub(super) fn unpack(&self, slot: u8) -> Result<Tensor<'c>> {
        let (ctx, entry) = (self.grad.context(), self.node);
        let Some(saved) = entry.saved().find(|saved| saved.slot == slot) else {
            return Err(self.not_saved(slot));
        };
        let value = ctx.new_base(saved.pattern.get(), saved.region.get())?;
        // If this backward is itself recorded, the value gets the history that it had back then.
        let descend_from = |node: Link<Node>, view: Link<Pattern>| {
            if ctx.graphs.recording.get().contains(node.graph) && ctx.graphs.is_current(&node) {
                let may_wait = || !ctx.follows_v1_plan(value.device());
                let stamp = match waits_for_later_writes(node, &view) && may_wait() {
                    true => node.stamp + 1,
                    false => ctx.next_stamp(),
                };
                let track = value.new_version(node.graph, Some(&COPY), &Params::NONE, stamp)?;
                ctx.add_edge(&track.node, 0, node, view)?;
                ctx.join(track);
            }
            Ok(())
        };
        if slot == OUTPUT {
            descend_from(entry, entry.written.link())?;
        }
        entry
            .edges()
            .filter(|edge| edge.slot == slot)
            .try_for_each(|edge| descend_from(edge.node.link(), edge.view.link()))?;
        Ok(value)
    }
}

/// Whether the entry that ties an unpacked value to its `view` of `version` is dated just after that
/// version, and not now.
///
/// The next backward pass then reaches it only after the later writes to the base, when `version` has
/// taken over their gradient buffer. Dated now, it would make `version` allocate a buffer of its own,
/// and a recurrence would need a whole buffer for each step. The price is that the value's own gradient
/// is kept until then, so it waits only if one for each reader would be no larger than that buffer.
fn waits_for_later_writes(version: Link<Node>, view: &Pattern) -> bool {
    let readers = version.count() as usize;
    version.has(Node::SUPERSEDED) && view.numel().saturating_mul(readers) <= version.whole.numel()
}
