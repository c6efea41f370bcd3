//! Turns the values that an entry saved back into tensors, for its gradient rule.

use super::COPY;
use crate::context::records::{Node, OUTPUT};
use crate::context::tables::Link;
use crate::device::Params;
use crate::pattern::Pattern;
use crate::{Backprop, MAX_INPUTS, Result, Tensor, error};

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

    fn unpack(&self, slot: u8) -> Result<Tensor<'c>> {
        let (ctx, entry) = (self.grad.context(), self.node);
        let Some(saved) = entry.saved().find(|saved| saved.slot == slot) else {
            return Err(error!(
                Argument,
                "the rule reads a value that its Saves do not name"
            ));
        };
        let value = ctx.new_base(saved.pattern.get(), saved.region.get())?;
        // If this backward is itself recorded, the value gets the history that it had back then.
        let descend_from = |node: Link<Node>, view: Link<Pattern>| {
            if ctx.graphs.recording.get().contains(node.graph) && ctx.graphs.is_current(&node) {
                let track = value.new_version(node.graph, Some(&COPY), &Params::NONE)?;
                ctx.add_edge(&track.node, 0, node, view)?;
                ctx.join(track);
            }
            Ok(())
        };
        if slot == OUTPUT {
            descend_from(entry, entry.written)?;
        }
        entry
            .edges()
            .filter(|edge| edge.slot == slot)
            .try_for_each(|edge| descend_from(edge.node, edge.view))?;
        Ok(value)
    }
}
