//! The order in which a long sum is taken. It depends on the number of terms alone, so rounding
//! errors grow with their logarithm, and results are the same on any number of threads.

use std::ops::Range;

use crate::split::Split;

/// The most partial sums that are added one after another.
pub(crate) const FAN: usize = 32;

/// A sum of terms that are each a block of `T`.
pub(crate) struct Tree<'a, T> {
    /// The most terms that are added one after another.
    pub(crate) run: usize,
    /// `term(index, sum, fresh)` adds a term to a block, or if `fresh` sets the block to it.
    pub(crate) term: &'a dyn Fn(usize, *mut T, bool),
    /// `merge(sum, part)` adds one block to another.
    pub(crate) merge: &'a dyn Fn(*mut T, *mut T),
    /// The elements from one block to the next.
    pub(crate) block: usize,
}

/// The blocks that a sum of `terms` terms needs, its result included.
pub(crate) fn blocks(mut terms: usize, run: usize) -> usize {
    let mut blocks = 1;
    while terms > run {
        (terms, blocks) = (branches(terms, run).size(), blocks + 1);
    }
    blocks
}

/// The partial sums of more than `run` terms.
pub(crate) fn branches(terms: usize, run: usize) -> Split {
    Split::into(terms, FAN, run)
}

impl<T> Tree<'_, T> {
    /// Leaves the sum of `terms` in the first of the [`blocks`] at `sum`.
    pub(crate) fn sum(&self, terms: Range<usize>, sum: *mut T) {
        if terms.len() <= self.run {
            return terms
                .clone()
                .for_each(|index| (self.term)(index, sum, index == terms.start));
        }
        let spare = sum.wrapping_add(self.block);
        for branch in branches(terms.len(), self.run).parts() {
            self.sum(
                terms.start + branch.start..terms.start + branch.end,
                if branch.start == 0 { sum } else { spare },
            );
            if branch.start > 0 {
                (self.merge)(sum, spare);
            }
        }
    }
}
