//! The order in which a long sum is taken. It depends on the number of terms alone, so rounding
//! errors grow with their logarithm, and results are the same on any number of threads.

use std::ops::Range;

use crate::split::Split;

/// The most partial sums that are added one after another.
pub(crate) const FAN_IN: usize = 32;

/// A sum whose terms are arrays of `T`. It needs one array of partial sums for each of its
/// [`levels`].
pub(crate) struct Tree<'a, T> {
    /// The most terms that are added one after another.
    pub(crate) run: usize,
    /// `term(index, sum, overwrite)` adds a term to a partial sum, or sets that to it.
    pub(crate) term: &'a dyn Fn(usize, *mut T, bool),
    /// `merge(sum, part)` adds one partial sum to another.
    pub(crate) merge: &'a dyn Fn(*mut T, *mut T),
    /// The elements from one level's partial sum to the next one's.
    pub(crate) stride: usize,
}

/// The partial sums that a sum of `terms` terms keeps at once, its result included.
pub(crate) fn levels(mut terms: usize, run: usize) -> usize {
    let mut levels = 1;
    while terms > run {
        (terms, levels) = (branches(terms, run).size(), levels + 1);
    }
    levels
}

/// Cuts more than `run` terms into the branches of one node.
pub(crate) fn branches(terms: usize, run: usize) -> Split {
    Split::into(terms, FAN_IN, run)
}

impl<T> Tree<'_, T> {
    /// Puts the sum of `terms` at `sum`, which has room for all the [`levels`].
    pub(crate) fn sum(&self, terms: Range<usize>, sum: *mut T) {
        if terms.len() <= self.run {
            return terms
                .clone()
                .for_each(|index| (self.term)(index, sum, index == terms.start));
        }
        let spare = sum.wrapping_add(self.stride);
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
