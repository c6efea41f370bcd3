//! A short list of loops that can be kept in order and merged. It serves both the loops of a
//! [`Contraction`](crate::device::Contraction) and those of a [`Nest`](super::Nest).

use core::fmt;
use core::mem::MaybeUninit;

/// Up to `MOST` loops, innermost first. Unlike a `heapless::Vec` it is `Copy`.
#[derive(Clone, Copy)]
pub(in crate::device) struct LoopList<L: Copy, const MOST: usize> {
    /// The first `len` are initialised. Firmware cannot afford to clear the others.
    loops: [MaybeUninit<L>; MOST],
    len: usize,
}

impl<L: Copy, const MOST: usize> LoopList<L, MOST> {
    #[inline(always)]
    pub const fn new() -> Self {
        Self {
            loops: [const { MaybeUninit::uninit() }; MOST],
            len: 0,
        }
    }

    #[inline(always)]
    pub fn as_slice(&self) -> &[L] {
        // SAFETY: `len` counts the initialised loops.
        unsafe { self.loops.get_unchecked(..self.len).assume_init_ref() }
    }

    #[inline(always)]
    pub fn as_mut_slice(&mut self) -> &mut [L] {
        // SAFETY: as above.
        unsafe { self.loops.get_unchecked_mut(..self.len).assume_init_mut() }
    }

    /// Adds an outermost loop. The caller has made sure of the room.
    #[inline(always)]
    pub fn push(&mut self, outer: L) {
        debug_assert!(self.len < MOST);
        if let Some(free) = self.loops.get_mut(self.len) {
            free.write(outer);
            self.len += 1;
        }
    }

    /// As [`push`](Self::push), into a list that is sorted by `key`.
    #[inline(always)]
    pub fn insert<K: PartialOrd>(&mut self, mut new: L, key: impl Fn(&L) -> K) {
        for each in self.as_mut_slice() {
            if key(&new) < key(each) {
                (*each, new) = (new, *each);
            }
        }
        self.push(new);
    }

    #[cfg_attr(small_code, inline(never))]
    pub fn remove(&mut self, mut place: usize) {
        while let Some([this, next, ..]) = self.as_mut_slice().get_mut(place..) {
            *this = *next;
            place += 1;
        }
        self.len = self.len.saturating_sub(1);
    }

    /// Removes each loop that the one inside it can `absorb`. Since axes nest, two loops that can
    /// merge are neighbours in a list that is sorted by stride.
    #[inline(always)]
    pub fn merge(&mut self, absorb: impl Fn(&mut L, &L) -> bool) {
        let mut place = 0;
        while let Some([inner, outer, ..]) = self.as_mut_slice().get_mut(place..) {
            if absorb(inner, outer) {
                self.remove(place + 1);
            } else {
                place += 1;
            }
        }
    }
}

impl<L: Copy + fmt::Debug, const MOST: usize> fmt::Debug for LoopList<L, MOST> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_slice().fmt(f)
    }
}
