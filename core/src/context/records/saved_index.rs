//! Finds the saved values that a write overlaps, without comparing it with each.
//!
//! The footprint clears a sweep along one axis in constant time. The first write that it cannot
//! clear moves the region's saved values into a search tree, ordered by shape (dims and strides) and
//! then by offset. Between two values of one shape lie only shifted copies of the first, so a single
//! overlap test can rule out the whole subtree, however the values interleave in memory.

use core::cell::Cell;

use super::footprint::Footprint;
use super::saved_tree::Order;
use super::types::{Region, Saved, SavedIndex, SavedTree};
use crate::context::cells::Link;
use crate::pattern::Pattern;
use crate::platform::SAVED_INDEX;

/// Age and address only break ties.
const BY_PLACE: Order = |a, b| {
    let (first, second) = (a.pattern.get(), b.pattern.get());
    let order = (first.padded_dims().cmp(second.padded_dims()))
        .then_with(|| first.padded_strides().cmp(second.padded_strides()))
        .then_with(|| first.offset().cmp(&second.offset()))
        .then_with(|| (a.age.get(), &raw const *a).cmp(&(b.age.get(), &raw const *b)));
    order.is_lt()
};

const BY_AGE: Order = |a, b| a.age.get() < b.age.get();

impl Region {
    #[inline(always)]
    pub fn index(&self) -> Option<Link<SavedIndex>> {
        self.index.get().filter(|_| SAVED_INDEX)
    }

    /// The values on this region that the tape will read, in no set order.
    pub fn saved_values(&self) -> impl Iterator<Item = Link<Saved>> + use<> {
        let in_tree = self.index().map(|index| index.tree.walk(|_, _| false));
        self.saved.iter().chain(in_tree.into_iter().flatten())
    }

    #[inline(always)]
    pub fn has_saved_values(&self) -> bool {
        self.saved.first().is_some() || self.index().is_some_and(|index| index.len.get() > 0)
    }

    #[inline]
    pub fn list(&self, saved: Link<Saved>) {
        self.saved.push(saved);
        if let Some(index) = self.index() {
            index.footprint.include(&saved.pattern.get());
        }
    }

    /// Does nothing to a value that was never listed.
    #[inline]
    pub fn unlist(&self, saved: Link<Saved>) {
        match self.index().filter(|_| saved.is_in_tree.get()) {
            Some(index) => index.remove(saved),
            None => self.saved.remove(saved),
        }
    }
}

impl SavedIndex {
    /// With fewer values on a region than this, a look at each is as quick as an index.
    pub const WORTHWHILE: usize = 8;

    /// An index of the values in a region's list, for writes like `write`.
    pub fn new(region: &Region, write: &Pattern) -> Self {
        let footprint = Footprint::new(write);
        for saved in region.saved.iter() {
            footprint.include(&saved.pattern.get());
        }
        Self {
            footprint,
            tree: SavedTree::default(),
            len: Cell::new(0),
            next_age: Cell::new(0),
        }
    }

    /// Leaves in the region's list just the values that `write` may overlap, and the others in the
    /// tree. If too few would be left there, the list gets them all and the tree is empty.
    ///
    /// The list is youngest first, as it is without an index. So values are copied aside in the same
    /// order on every platform, and a memory plan made on a host holds on firmware.
    pub fn list_overlapping(&self, region: &Region, write: &Pattern) {
        self.move_into_tree(region);
        let (mut found, mut count) = (None, 0);
        for saved in self
            .tree
            .walk(|low, high| misses_all_between(write, low, high))
        {
            if saved.pattern.get().may_overlap(write) {
                saved.next_in_search.set(found.replace(saved));
                count += 1;
            }
        }
        let by_age = SavedTree::default();
        let take_out = |saved| {
            self.remove(saved);
            by_age.insert(saved, BY_AGE);
        };
        if self.len.get() - count < Self::WORTHWHILE {
            core::iter::from_fn(|| self.tree.first()).for_each(take_out);
        } else {
            core::iter::successors(found, |saved| saved.next_in_search.get()).for_each(take_out);
        }
        while let Some(oldest) = by_age.pop_first() {
            region.saved.push(oldest);
        }
    }

    fn move_into_tree(&self, region: &Region) {
        let count = region.saved.iter().count();
        let mut age = self.next_age.get().wrapping_add(count as u32);
        self.next_age.set(age);
        self.len.update(|len| len + count);
        while let Some(youngest) = region.saved.first() {
            region.saved.remove(youngest);
            age = age.wrapping_sub(1);
            youngest.age.set(age);
            youngest.is_in_tree.set(true);
            self.tree.insert(youngest, BY_PLACE);
        }
    }

    fn remove(&self, saved: Link<Saved>) {
        self.tree.remove(saved, BY_PLACE);
        saved.is_in_tree.set(false);
        self.len.update(|len| len - 1);
    }
}

/// Whether `write` surely overlaps no value that comes between two others in the tree.
fn misses_all_between(write: &Pattern, low: &Saved, high: &Saved) -> bool {
    let (low, high) = (low.pattern.get(), high.pattern.get());
    low.same_padded_dims(&high)
        && low.padded_strides() == high.padded_strides()
        && !low.may_overlap_shifted(write, high.offset() - low.offset())
}
