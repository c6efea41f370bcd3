//! The loops of a sum of products, from which those of its matrix product are picked.

use super::{Loop, Offsets};
use crate::device::nest::LoopList;
use crate::pattern::MAX_AXES;

/// Loops in [`Loop::order`]. A matrix product has three loops for its two axes.
pub(super) type Loops = LoopList<Loop, { MAX_AXES + 1 }>;

/// A loop of this length is long enough for a matrix product. Beyond it, short strides count more.
const LONG_ENOUGH: usize = 16;

/// How well a loop serves as the rows, the columns or the depth of the matrix product. The weights
/// are indexed by the operands that vary along the loop: 4 for the output, 2 for `a` and 1 for `b`.
pub(super) struct Role([u8; 8]);

impl Role {
    /// A sum over one factor alone is no matrix product, however long it is.
    pub const DEPTH: &Self = &Self([0, 1, 1, LONG_ENOUGH as u8, 0, 0, 0, 0]);
    pub const ROWS: &Self = &Self([0, 0, 0, 0, 0, 0, 1, 0]);
    pub const COLUMNS: &Self = &Self([0, 0, 0, 0, 0, 1, 0, 0]);

    fn score(&self, Loop { len, step }: &Loop) -> usize {
        let bit = |stride: isize| usize::from(stride != 0);
        let varying = 4 * bit(step.output) + 2 * bit(step.a) + bit(step.b);
        usize::from(self.0[varying]) * LONG_ENOUGH.min(*len)
    }
}

impl Loops {
    /// The summed loops, and the kept ones.
    #[inline]
    pub(super) fn split(&self) -> (&[Loop], &[Loop]) {
        let loops = self.as_slice();
        let summed = loops.iter().take_while(|each| each.step.output == 0);
        loops.split_at_checked(summed.count()).unwrap_or_default()
    }

    /// Inserts a loop, unless it runs once.
    #[inline(never)]
    pub(super) fn add(&mut self, new: Loop) {
        if new.len != 1 {
            self.insert(new, Loop::order);
        }
    }

    #[inline(always)]
    pub(super) fn merge_neighbours(&mut self) {
        self.merge(|inner, outer| {
            let continues =
                outer.step == Offsets::default().advanced(inner.len as isize, inner.step);
            if continues {
                inner.len *= outer.len;
            }
            continues
        });
    }

    /// Moves the innermost of the loops that serve best, if any serves, to `taken`.
    #[inline(never)]
    pub(super) fn take_best(&mut self, role: &Role, taken: &mut Loop) {
        let (mut best, mut best_score) = (0, 0);
        for (place, each) in self.as_slice().iter().enumerate() {
            let score = role.score(each);
            if score > best_score {
                (best, best_score, *taken) = (place, score, *each);
            }
        }
        if best_score > 0 {
            self.remove(best);
        }
    }
}
