//! Checks every invariant of the tables.

use super::context::Context;
use super::tensor::rebase_to_gradient;
use crate::context::cells::{Link, Record};
use crate::context::records::{
    Contents, GraphSet, Node, Owner, PREVIOUS, Region, Saved, TensorRecord, Track,
    for_each_reference,
};
use crate::{Result, error};

macro_rules! ensure {
    ($condition:expr, $fault:literal) => {
        if !$condition {
            return Err(error!(Inconsistent, $fault));
        }
    };
}

impl Context<'_> {
    /// Checks every invariant of the tables, in time linear in their peak. An error is a bug in
    /// demitasse, or in `unsafe` code around it; tests and fuzzers call this after each step.
    #[doc(alias = "AssertConsistency")]
    pub fn check_consistency(&self) -> Result {
        let checks = [
            Self::check_links,
            Self::check_counts,
            Self::check_totals,
            Self::check_records,
        ];
        checks
            .iter()
            .try_for_each(|check| check(self))
            .map_err(|error| error.during(&"check_consistency"))
    }

    fn all<T: Record>(&self) -> impl Iterator<Item = Link<T>> {
        self.cells.records().filter_map(Link::downcast)
    }

    fn is_live<T: Record>(&self, link: Link<T>) -> bool {
        self.cells.is_live(link.erased(), T::TAG)
    }

    /// In the middle of an operation or of backward, local variables hold counts too.
    fn is_at_rest(&self) -> bool {
        self.busy.get() == 0
    }

    fn check_links(&self) -> Result {
        ensure!(
            self.cells.adds_up(),
            "the free and the used cells do not add up"
        );
        let mut all_live = true;
        for record in self.cells.records() {
            for_each_reference(record, |link, tag| {
                all_live &= self.cells.is_live(link, tag)
            });
        }
        ensure!(all_live, "a record refers to one that is gone");
        Ok(())
    }

    /// Takes every reference inside the tables off the counts, looks at what is left, and puts them
    /// back. That needs no memory.
    fn check_counts(&self) -> Result {
        let shift = |by: u32| {
            for record in self.cells.records() {
                for_each_reference(record, |link, _| link.shift_count(by));
            }
            for base in self
                .all::<TensorRecord>()
                .filter(|base| !base.graphs.get().is_empty())
            {
                base.region
                    .tracked_bases
                    .update(|count| count.wrapping_add(by));
            }
        };
        ensure!(
            self.cells.records().all(|record| record.count() > 0),
            "a record that nothing holds was kept"
        );
        shift(1u32.wrapping_neg());
        let counts_match = self.cells.records().all(|record| {
            let has_handles =
                matches!(record.tag(), TensorRecord::TAG | Owner::TAG) || !self.is_at_rest();
            record.count() <= if has_handles { u32::MAX / 2 } else { 0 }
        });
        let sharers_match = self
            .all::<Region>()
            .all(|region| region.tracked_bases.get() == 0);
        shift(1);
        ensure!(
            counts_match,
            "a count differs from the references to its record"
        );
        ensure!(sharers_match, "a region miscounts its tracked bases");
        Ok(())
    }

    fn check_totals(&self) -> Result {
        let entries = self
            .all::<Node>()
            .filter(|node| node.operation.get().is_some())
            .count();
        ensure!(
            entries == self.entries.get(),
            "the tape miscounts its entries"
        );

        let mut in_graphs = 0;
        for graph in self.graphs.open.get().iter() {
            for track in self.graphs[graph].tracks.iter() {
                ensure!(
                    self.is_live(track) && self.is_live(track.base),
                    "a graph lists a tensor that is gone"
                );
                ensure!(
                    track.base.track(graph) == Some(track),
                    "a graph lists a tensor that is not in it"
                );
                in_graphs += 1;
            }
        }
        let in_regions: usize = self
            .all::<Region>()
            .map(|region| region.saved_values().count())
            .sum();
        if self.is_at_rest() {
            ensure!(
                in_graphs == self.all::<Track>().count(),
                "a tracked tensor is in no open graph"
            );
            ensure!(
                in_regions == self.all::<Saved>().count(),
                "a saved value is not protected from writes"
            );
        }
        Ok(())
    }

    fn check_records(&self) -> Result {
        self.all()
            .try_for_each(|region| self.check_region(region))?;
        self.all()
            .try_for_each(|tensor| self.check_tensor(tensor))?;
        self.all().try_for_each(|node| self.check_node(node))
    }

    fn check_region(&self, region: Link<Region>) -> Result {
        let has_bytes = region.address.get().is_some();
        match region.contents.get() {
            Contents::Written => ensure!(has_bytes, "a written region has no bytes"),
            Contents::Returned => ensure!(!has_bytes, "a region kept memory after its loan"),
            _ => ensure!(
                region.origin.is_allocated(),
                "outside memory is marked as unwritten"
            ),
        }
        for saved in region.saved_values() {
            ensure!(
                self.is_live(saved) && saved.region.get() == region,
                "a region lists a saved value that is not on it"
            );
            let pattern = saved.pattern.get();
            ensure!(
                pattern.max_index() < region.len,
                "a saved value lies outside its region"
            );
            let is_missed = region
                .index()
                .is_some_and(|index| index.footprint.misses(&pattern));
            ensure!(!is_missed, "a footprint misses a saved value");
        }
        let in_tree = region.saved_values().filter(|saved| saved.is_in_tree.get());
        ensure!(
            in_tree.count() == region.index().map_or(0, |index| index.len.get()),
            "an index miscounts its saved values"
        );
        Ok(())
    }

    fn check_tensor(&self, tensor: Link<TensorRecord>) -> Result {
        ensure!(
            tensor.pattern.max_index() < tensor.region.len,
            "a tensor lies outside its region"
        );
        if let Some(base) = &tensor.base {
            ensure!(
                base.base.is_none() && base.region == tensor.region,
                "a view's base is no base of its region"
            );
            ensure!(
                rebase_to_gradient(&base.pattern, &tensor.pattern).is_ok(),
                "a view cannot be rebased"
            );
            ensure!(
                tensor.tracks.get().is_none(),
                "a view has a history of its own"
            );
            return Ok(());
        }
        ensure!(
            tensor.is_dense == tensor.pattern.is_compact_and_justified(),
            "a base is wrong about its gaps"
        );
        let mut graphs = GraphSet::NONE;
        for track in tensor.tracks() {
            let node = &track.node;
            ensure!(
                track.base == tensor && !graphs.contains(node.graph),
                "a track is on the wrong base, or twice"
            );
            ensure!(
                self.graphs.is_current(node),
                "a base is in a graph that has ended"
            );
            ensure!(
                node.dtype == tensor.region.dtype && node.dtype.is_float(),
                "a tracked base has the wrong dtype"
            );
            ensure!(
                *node.whole == tensor.pattern.compacted(),
                "a gradient's pattern does not fit its base"
            );
            ensure!(
                node.leaf.get() == node.has(Node::LEAF).then_some(track),
                "a leaf has lost its base"
            );
            if let Some(gradient) = track.gradient.get() {
                let (own, data) = (&gradient.region, &tensor.region);
                ensure!(node.has(Node::LEAF), "a gradient is stored on no leaf");
                ensure!(
                    gradient.base.is_none() && *gradient.pattern == *node.whole,
                    "a stored gradient has the wrong pattern"
                );
                ensure!(
                    own != data && (own.dtype, own.device) == (data.dtype, data.device),
                    "a stored gradient has the wrong region"
                );
            }
            graphs = graphs | GraphSet::only(node.graph);
        }
        ensure!(
            graphs == tensor.graphs.get(),
            "a base is wrong about its graphs"
        );
        Ok(())
    }

    fn check_node(&self, node: Link<Node>) -> Result {
        ensure!(
            node.leaf
                .get()
                .is_none_or(|track| self.is_live(track) && track.node.link() == node),
            "a leaf's base is gone"
        );
        ensure!(
            node.written.max_index() < node.whole.numel(),
            "an entry wrote outside its base"
        );
        if node.operation.get().is_none() {
            ensure!(
                node.edges.get().is_none() && node.saved.get().is_none(),
                "a leaf or a freed entry keeps something"
            );
        }
        if !self.graphs.in_backward.get() {
            ensure!(
                node.pending.get().is_none() && !node.has(!Node::LASTING),
                "backward left its marks behind"
            );
        }
        for edge in node.edges() {
            ensure!(
                edge.node.stamp < node.stamp,
                "an entry points at a younger one"
            );
            ensure!(
                edge.view.max_index() < edge.node.whole.numel(),
                "an operand lies outside its base's gradient"
            );
            ensure!(
                edge.slot != PREVIOUS || !edge.node.has(Node::LEAF),
                "a write to a leaf was recorded"
            );
        }
        Ok(())
    }
}
