//! A search tree of saved values, threaded through their records so that it takes no cells.
//!
//! It is a treap: in order from left to right, and a heap by pseudo-random priorities, which keep its
//! depth logarithmic whatever the order of insertion. Nothing here recurses.

use core::cell::Cell;

use super::types::{Saved, SavedTree};
use crate::context::cells::Link;

/// Whether the first value comes before the second.
pub(super) type Order = fn(&Saved, &Saved) -> bool;

/// Where a subtree hangs.
#[derive(Clone, Copy)]
enum Branch {
    Root,
    Before(Link<Saved>),
    After(Link<Saved>),
}

/// Scrambles the age, with the finaliser of MurmurHash3.
fn priority(saved: &Saved) -> u32 {
    let mut bits = saved.age.get();
    bits = (bits ^ bits >> 16).wrapping_mul(0x85eb_ca6b);
    bits = (bits ^ bits >> 13).wrapping_mul(0xc2b2_ae35);
    bits ^ bits >> 16
}

impl SavedTree {
    fn at<'a>(&'a self, branch: &'a Branch) -> &'a Cell<Option<Link<Saved>>> {
        match branch {
            Branch::Root => &self.root,
            Branch::Before(parent) => &parent.in_region.before,
            Branch::After(parent) => &parent.in_region.after,
        }
    }

    /// Follows the way to `saved`, and stops at its end or at the first value for which `stops` holds.
    fn descend(&self, saved: &Saved, order: Order, stops: impl Fn(Link<Saved>) -> bool) -> Branch {
        let mut branch = Branch::Root;
        while let Some(other) = self.at(&branch).get().filter(|&other| !stops(other)) {
            branch = match order(saved, &other) {
                true => Branch::Before(other),
                false => Branch::After(other),
            };
        }
        branch
    }

    /// `saved` is in no tree and no list.
    pub(super) fn insert(&self, saved: Link<Saved>, order: Order) {
        let own = priority(&saved);
        let branch = self.descend(&saved, order, |other| priority(&other) < own);
        // The subtree that `saved` displaces is split into its two children.
        let mut rest = self.at(&branch).replace(Some(saved));
        let (mut lesser, mut greater) = (Branch::Before(saved), Branch::After(saved));
        while let Some(other) = rest {
            let (side, next) = match order(&saved, &other) {
                true => (&mut greater, Branch::Before(other)),
                false => (&mut lesser, Branch::After(other)),
            };
            self.at(side).set(Some(other));
            *side = next;
            rest = self.at(&next).take();
        }
    }

    /// `saved` is in the tree, and `order` has no ties.
    pub(super) fn remove(&self, saved: Link<Saved>, order: Order) {
        let removed = self.remove_at(self.descend(&saved, order, |other| other == saved));
        debug_assert!(removed == Some(saved));
    }

    pub(super) fn first(&self) -> Option<Link<Saved>> {
        core::iter::successors(self.root.get(), |saved| saved.in_region.before.get()).last()
    }

    pub(super) fn pop_first(&self) -> Option<Link<Saved>> {
        let first = self.first()?;
        self.remove_at(self.descend(&first, |_, _| true, |other| other == first))
    }

    /// Takes out the value on a branch, and merges its children in its place.
    fn remove_at(&self, mut branch: Branch) -> Option<Link<Saved>> {
        let removed = self.at(&branch).get()?;
        let mut lesser = removed.in_region.before.take();
        let mut greater = removed.in_region.after.take();
        while let (Some(low), Some(high)) = (lesser, greater) {
            let (top, next, side) = match priority(&low) >= priority(&high) {
                true => (low, Branch::After(low), &mut lesser),
                false => (high, Branch::Before(high), &mut greater),
            };
            self.at(&branch).set(Some(top));
            branch = next;
            *side = self.at(&branch).take();
        }
        self.at(&branch).set(lesser.or(greater));
        Some(removed)
    }

    /// The values in order, leaving out a subtree where `skips` holds for the values on either side
    /// of it. The tree must not change meanwhile. Once a value is yielded, its `next_in_search` is
    /// the caller's to use.
    pub(super) fn walk<F: Fn(&Saved, &Saved) -> bool>(
        &self,
        skips: F,
    ) -> impl Iterator<Item = Link<Saved>> + use<F> {
        let mut subtree = self.root.get();
        // The ancestors that have yet to be yielded, nearest first.
        let mut ancestors = None::<Link<Saved>>;
        let mut yielded = None::<Link<Saved>>;
        core::iter::from_fn(move || {
            while let Some(top) = subtree
                && !(yielded.zip(ancestors)).is_some_and(|(low, high)| skips(&low, &high))
            {
                top.next_in_search.set(ancestors.replace(top));
                subtree = top.in_region.before.get();
            }
            let next = ancestors?;
            (ancestors, subtree) = (next.next_in_search.get(), next.in_region.after.get());
            yielded = Some(next);
            yielded
        })
    }
}
