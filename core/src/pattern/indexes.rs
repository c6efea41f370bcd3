//! Walking through a [`Joint`].

use core::iter::FusedIterator;

use super::arithmetic::{advance, div, div_rem};
use super::joint::{Loops, Walk};
use super::{Joint, MAX_AXES};

/// The memory indexes of a [`Joint`]'s elements, or of the starts of its rows.
///
/// `nth` and `skip` take no longer for a long way than a short one, so threads can share the work.
///
/// ```
/// use demitasse_core::pattern::{Joint, Pattern};
///
/// let joint = Joint::new([&Pattern::new(&[1000, 3], &[4, 1], 0)?])?;
/// assert!(joint.rows().skip(500).take(2).eq([[2000], [2004]]));
/// # Ok::<(), demitasse_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "an iterator does nothing until it is consumed"]
pub struct Indexes<'a, const N: usize> {
    joint: &'a Joint<N>,
    /// The slot of the innermost loop that is walked. One pass of that loop is a *run*.
    slot: usize,
    /// The next item, if any is left in this run.
    next: [usize; N],
    left_in_run: usize,
    /// The position of the item after this run.
    resume_at: usize,
    len: usize,
}

impl<const N: usize> Joint<N> {
    /// Each pattern's memory index at the start of every row.
    #[inline]
    pub fn rows(&self) -> Indexes<'_, N> {
        Indexes::new(self, MAX_AXES - 2, div(self.numel(), self.row_len()))
    }

    /// Each pattern's memory index for every element.
    ///
    /// ```
    /// # use demitasse_core::pattern::{Joint, Pattern};
    /// let columns = Pattern::contiguous(&[2, 2])?.transpose(0, 1)?;
    /// assert!(Joint::in_order([&columns])?.indexes().eq([[0], [2], [1], [3]]));
    /// assert!(Joint::new([&columns])?.indexes().eq([[0], [1], [2], [3]]));
    /// # Ok::<(), demitasse_core::Error>(())
    /// ```
    #[inline]
    pub fn indexes(&self) -> Indexes<'_, N> {
        Indexes::new(self, MAX_AXES - 1, self.numel())
    }
}

impl<'a, const N: usize> Indexes<'a, N> {
    #[inline(always)]
    fn new(joint: &'a Joint<N>, slot: usize, len: usize) -> Self {
        let first_run = joint.loops.dims[slot];
        Self {
            joint,
            slot,
            next: joint.offsets(),
            left_in_run: first_run,
            resume_at: first_run,
            len,
        }
    }
}

/// Finds the item at `position` among the loops up to `slot`, and says how many its run has left.
#[inline(never)]
fn seek(loops: &Loops, walks: &[Walk], slot: usize, position: usize, item: &mut [usize]) -> usize {
    let mut left_in_run = 0;
    for (walk, at) in walks.iter().zip(&mut *item) {
        *at = walk.offset;
    }
    let (mut outer, mut rest) = (slot, position);
    while let Some(&dim) = loops.dims.get(outer) {
        let steps;
        (rest, steps) = div_rem(rest, dim);
        if outer == slot {
            left_in_run = dim - steps;
        }
        for (walk, at) in walks.iter().zip(&mut *item) {
            *at = advance(*at, steps, walk.strides[outer]);
        }
        if rest == 0 {
            break;
        }
        outer = outer.wrapping_sub(1);
    }
    left_in_run
}

impl<const N: usize> Iterator for Indexes<'_, N> {
    type Item = [usize; N];

    #[inline]
    fn next(&mut self) -> Option<[usize; N]> {
        let Joint { loops, walks } = self.joint;
        if self.left_in_run == 0 {
            if self.resume_at == self.len {
                return None;
            }
            // Seeking into a local lets the iterator itself stay in registers.
            let mut found = [0; N];
            self.left_in_run = seek(loops, walks, self.slot, self.resume_at, &mut found);
            self.resume_at += self.left_in_run;
            self.next = found;
        }
        self.left_in_run -= 1;
        let item = self.next;
        let slot = self.slot.min(MAX_AXES - 1);
        for (at, walk) in self.next.iter_mut().zip(walks) {
            *at = advance(*at, 1, walk.strides[slot]);
        }
        Some(item)
    }

    #[inline]
    fn nth(&mut self, n: usize) -> Option<[usize; N]> {
        self.resume_at = self.len - self.len().saturating_sub(n);
        self.left_in_run = 0;
        self.next()
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len(), Some(self.len()))
    }
}

impl<const N: usize> ExactSizeIterator for Indexes<'_, N> {
    #[inline]
    fn len(&self) -> usize {
        self.len - self.resume_at + self.left_in_run
    }
}

impl<const N: usize> FusedIterator for Indexes<'_, N> {}
