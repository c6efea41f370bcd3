//! Sorts and merges the loops of a sum of products, and picks those of its matrix product.

use core::fmt;
use core::mem::MaybeUninit;

use super::{Loop, Offsets};
use crate::pattern::MAX_AXES;

/// A matrix product has three loops for its two axes.
const MAX_LOOPS: usize = MAX_AXES + 1;

/// A loop of this length is long enough for a matrix product. Beyond it, short strides count more.
const LONG_ENOUGH: usize = 16;

/// How well a loop serves as a part of the matrix product, by which operands vary along it: 4 for
/// the output, 2 for `a` and 1 for `b`.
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

/// Loops in [`Loop::order`].
#[derive(Clone, Copy)]
pub(super) struct Nest {
    /// The first `len` are initialised. Firmware cannot afford to clear the others.
    loops: [MaybeUninit<Loop>; MAX_LOOPS],
    len: usize,
}

impl Nest {
    #[inline(always)]
    pub const fn new() -> Self {
        Self {
            loops: [const { MaybeUninit::uninit() }; MAX_LOOPS],
            len: 0,
        }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    fn as_slice(&self) -> &[Loop] {
        // SAFETY: `len` counts the initialised loops.
        unsafe { self.loops.get_unchecked(..self.len).assume_init_ref() }
    }

    #[inline(always)]
    pub fn as_mut_slice(&mut self) -> &mut [Loop] {
        // SAFETY: as above.
        unsafe { self.loops.get_unchecked_mut(..self.len).assume_init_mut() }
    }

    /// The summed loops, and the kept ones.
    #[inline]
    pub fn split(&self) -> (&[Loop], &[Loop]) {
        let loops = self.as_slice();
        let summed = loops.iter().take_while(|each| each.step.output == 0);
        loops.split_at_checked(summed.count()).unwrap_or_default()
    }

    /// Leaves out a loop that runs once.
    #[inline(never)]
    pub fn insert(&mut self, mut new: Loop) {
        if new.len == 1 {
            return;
        }
        for each in self.as_mut_slice() {
            if new.order() < each.order() {
                (*each, new) = (new, *each);
            }
        }
        if let Some(free) = self.loops.get_mut(self.len) {
            free.write(new);
            self.len += 1;
        }
    }

    #[inline(never)]
    fn remove(&mut self, mut place: usize) {
        while let Some([this, next, ..]) = self.as_mut_slice().get_mut(place..) {
            *this = *next;
            place += 1;
        }
        self.len = self.len.saturating_sub(1);
    }

    /// Since axes nest, two loops that can merge are neighbours.
    #[inline(always)]
    pub fn merge(&mut self) {
        let mut place = 0;
        while let Some([inner, outer, ..]) = self.as_mut_slice().get_mut(place..) {
            if outer.step == Offsets::default().advanced(inner.len as isize, inner.step) {
                inner.len *= outer.len;
                self.remove(place + 1);
            } else {
                place += 1;
            }
        }
    }

    /// Moves the innermost of the loops that serve best, if any serves, to `taken`.
    #[inline(never)]
    pub fn take_best(&mut self, role: &Role, taken: &mut Loop) {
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

impl fmt::Debug for Nest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_slice().fmt(f)
    }
}
