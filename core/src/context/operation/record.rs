//! Records a call: one entry for each graph that tracks one of its operands.

use super::call::Call;
use super::definition::Saves;
use crate::Result;
use crate::context::records::{GraphSet, Node, OUTPUT, PREVIOUS, Track};
use crate::context::tensors::{Held, Tensor};

impl<'c> Call<'_, 'c> {
    /// Reserves an entry in each of `graphs`, runs `execute`, and only then makes the entries the
    /// history of `dest`. So a failure at any point leaves the tape as it was.
    #[inline(never)]
    pub(crate) fn record(
        &self,
        dest: &Tensor<'c>,
        mut graphs: GraphSet,
        execute: &dyn Fn() -> Result,
    ) -> Result {
        let ctx = dest.context();
        let _busy = ctx.busy();
        let mut reserved: Option<Held<'c, Track>> = None;
        while let Some(graph) = ctx.graphs.oldest(graphs) {
            graphs = graphs & !GraphSet::only(graph);
            let track =
                dest.new_version(graph, Some(self.operation), &self.params, ctx.next_stamp())?;
            track.next.put(reserved.take().map(Held::into_counted));
            self.fill_in(&track, dest)?;
            reserved = Some(track);
        }
        execute()?;
        while let Some(track) = reserved {
            reserved = track.next.take().map(|older| ctx.adopt(older));
            // If the saved output had been listed earlier, the write would have copied it aside.
            if let Some(output) = track.node.saved().find(|saved| saved.slot == OUTPUT) {
                output.region.get().list(output);
            }
            // A user's kernel may have ended the graph.
            if ctx.graphs.is_current(&track.node) {
                ctx.join(track);
            }
        }
        Ok(())
    }

    /// Gives a new entry its edges and saved values. The entries of older graphs follow `track`.
    fn fill_in(&self, track: &Track, dest: &Tensor<'c>) -> Result {
        let (ctx, entry) = (dest.context(), &*track.node);
        let (graph, older) = (entry.graph, ctx.graphs[entry.graph].older.get());
        let inputs = || (0u8..).zip(self.inputs);
        let has_gradient = |slot| self.operation.saves_for(slot) != Saves::NO_GRADIENT;

        let mut saves = Saves::NOTHING;
        for (slot, input) in inputs() {
            if input.base().graphs.get().contains(graph) {
                saves = saves.and(self.operation.saves_for(slot));
            }
        }
        for (slot, input) in inputs() {
            // Backward in this graph is recorded in the older ones, so a saved value needs its
            // history in those too.
            let histories = if saves.has(slot) {
                older | GraphSet::only(graph)
            } else {
                GraphSet::only(graph)
            };
            let wanted = histories & input.recording_graphs();
            for source in input
                .base()
                .tracks()
                .filter(|source| wanted.contains(source.node.graph) && has_gradient(slot))
            {
                ctx.add_edge(
                    entry,
                    slot,
                    source.node.link(),
                    input.gradient_pattern()?.link(),
                )?;
            }
            if saves.has(slot) {
                ctx.save(entry, slot, input.0.region.link(), input.0.pattern.link())?;
            }
        }
        if saves.has(OUTPUT) {
            ctx.add_saved(entry, OUTPUT, dest.0.region.link(), dest.0.pattern.link())?;
            for older in core::iter::successors(track.next.get(), |older| older.next.get()) {
                ctx.add_edge(entry, OUTPUT, older.node.link(), entry.written.link())?;
            }
        }
        match track.base.track(graph) {
            Some(previous) if entry.written.numel() < entry.whole.numel() => {
                previous.node.mark(Node::SUPERSEDED);
                ctx.add_edge(entry, PREVIOUS, previous.node.link(), entry.whole.link())
            }
            _ => Ok(()),
        }
    }
}
