//! Whether two patterns share an element.
//!
//! Walk up from the least memory index of one pattern, and down from the greatest of the other.
//! They meet if some numbers of steps along all their axes add up to the distance between those
//! two indexes. That is a bounded knapsack problem: hard in general, but easy when the strides have
//! the structure that views give them.

use super::arithmetic::{div, div_rem, gcd, rem};
use super::{MAX_AXES, Pattern};
use crate::platform::SAVED_INDEX;

/// The search gives up after about this many divisions, on any machine.
const WORK_LIMIT: usize = 60_000;

/// Whether two patterns share a memory index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Overlap {
    /// They share none.
    No,
    /// They share at least one.
    Yes,
    /// The search reached its work limit. Treat this as `Yes`.
    Unknown,
}

impl Pattern {
    /// Whether the two patterns share a memory index. `Yes` and `No` are exact.
    ///
    /// ```
    /// use demitasse_core::pattern::{Overlap, Pattern};
    ///
    /// let matrix = Pattern::contiguous(&[100, 100])?;
    /// let (left, right) = (matrix.slice(1, 0, 50, 1)?, matrix.slice(1, 50, 100, 1)?);
    /// assert_eq!(left.overlap(&right), Overlap::No);
    /// assert_eq!(matrix.diagonal(0, 1)?.overlap(&right), Overlap::Yes);
    /// # Ok::<(), demitasse_core::Error>(())
    /// ```
    #[doc(alias = "PatternsOverlap")]
    pub fn overlap(&self, other: &Self) -> Overlap {
        self.overlap_shifted(other, 0)
    }

    /// Whether it may overlap `other` at its own offset, or at any up to `shift` greater. Its indexes
    /// still fit an `isize` at the greatest.
    pub(crate) fn may_overlap_shifted(&self, other: &Self, shift: usize) -> bool {
        self.max_index() + shift >= other.min_index()
            && self.overlap_shifted(other, shift) != Overlap::No
    }

    #[inline]
    fn overlap_shifted(&self, other: &Self, shift: usize) -> Overlap {
        let Some(distance) = other.max_index().checked_sub(self.min_index()) else {
            return Overlap::No;
        };
        let mut terms = Terms::default();
        if shift > 0 {
            terms.insert(Term {
                stride: 1,
                span: shift,
            });
        }
        for pattern in [self, other] {
            for slot in (0..MAX_AXES).rev() {
                let stride = pattern.strides[slot].unsigned_abs();
                if stride != 0 {
                    let span = (pattern.dims[slot] - 1) * stride;
                    terms.insert(Term { stride, span });
                }
            }
        }
        let mut search = Search { work: 0 };
        if search.reaches(terms.merged(), distance) {
            Overlap::Yes
        } else if search.is_spent() {
            Overlap::Unknown
        } else {
            Overlap::No
        }
    }

    /// Whether [`Self::overlap`] is anything but `No`.
    #[inline]
    pub fn may_overlap(&self, other: &Self) -> bool {
        self.overlap(other) != Overlap::No
    }
}

/// The multiples of `stride` from 0 to `span`. The spans of two patterns add up within a `usize`.
#[derive(Clone, Copy, Default)]
struct Term {
    stride: usize,
    span: usize,
}

impl Term {
    /// The least term that holds every sum of the two.
    #[inline]
    fn hull(self, other: Self, work: &mut usize) -> Self {
        Self {
            stride: gcd(self.stride, other.stride, work),
            span: self.span + other.span,
        }
    }
}

/// The axes of two patterns, and a shift, which only the index of saved values asks for.
const MAX_TERMS: usize = 2 * MAX_AXES + SAVED_INDEX as usize;

/// Terms by rising stride.
#[derive(Default)]
struct Terms {
    terms: [Term; MAX_TERMS],
    len: usize,
}

impl Terms {
    #[inline]
    fn insert(&mut self, mut new: Term) {
        for term in self.terms.iter_mut().take(self.len) {
            if new.stride < term.stride {
                (*term, new) = (new, *term);
            }
        }
        if let Some(end) = self.terms.get_mut(self.len) {
            *end = new;
            self.len += 1;
        }
    }

    /// Lets each term absorb the multiples of its stride that leave no hole in their sums.
    #[inline]
    fn merged(&mut self) -> &[Term] {
        let mut kept = 0;
        for i in 0..self.len.min(MAX_TERMS) {
            let term = self.terms[i];
            let absorbs = |small: &&mut Term| {
                term.stride - small.stride <= small.span && rem(term.stride, small.stride) == 0
            };
            if let Some(small) = self.terms.iter_mut().take(kept).find(absorbs) {
                small.span += term.span;
            } else if let Some(end) = self.terms.get_mut(kept) {
                *end = term;
                kept += 1;
            }
        }
        self.terms.get(..kept).unwrap_or_default()
    }
}

/// A way to split a sum: the terms from `at` up are *high*, and the others *low*.
#[derive(Clone, Copy, Default)]
struct Cut {
    at: usize,
    /// The hull of the high terms.
    high: Term,
    /// A necessary test of the low terms' share: `share % sieve.stride <= sieve.span`. The default
    /// passes everything.
    sieve: Term,
}

impl Cut {
    /// The least and greatest share of `target` that the spans leave to the low terms.
    #[inline]
    fn low_shares(&self, total_span: usize, target: usize) -> (usize, usize) {
        let least = target.saturating_sub(self.high.span);
        (least, target.min(total_span - self.high.span))
    }
}

struct Search {
    work: usize,
}

impl Search {
    #[inline]
    fn is_spent(&self) -> bool {
        self.work > WORK_LIMIT
    }

    /// Whether one value from each term adds up to `target`. `false` is exact unless spent.
    ///
    /// Each level of recursion has fewer terms, so there are at most thirteen.
    fn reaches(&mut self, terms: &[Term], target: usize) -> bool {
        self.work += 1 + terms.len();
        let total_span = terms.iter().map(|term| term.span).sum();
        match terms {
            _ if target > total_span => return false,
            [] => return true,
            [only] => return rem(target, only.stride) == 0,
            _ => {}
        }
        let Some(cut) = self.best_cut(terms, total_span, target) else {
            return false;
        };
        let Some((low, high)) = terms.split_at_checked(cut.at) else {
            return false;
        };
        let (least, most) = cut.low_shares(total_span, target);
        // The high terms' share is a multiple of their stride, so the low share falls by that much.
        let stride = cut.high.stride;
        let residue = rem(target, stride);
        let mut ceiling = most
            .checked_sub(residue)
            .map(|room| most - rem(room, stride));
        while let Some(share) = ceiling.and_then(|top| self.sift(top, stride, cut.sieve))
            && share >= least
            && !self.is_spent()
        {
            // With one term on each side, the sieve and the spans have settled it.
            if terms.len() == 2 || self.reaches(low, share) && self.reaches(high, target - share) {
                return true;
            }
            ceiling = share.checked_sub(stride);
        }
        false
    }

    /// The cut that seems to leave the fewest shares to try, or `None` if `target` is no multiple
    /// of the terms' common divisor.
    #[inline]
    fn best_cut(&mut self, terms: &[Term], total_span: usize, target: usize) -> Option<Cut> {
        let mut cut = Cut::default();
        if let [low, high] = terms {
            (cut.at, cut.high, cut.sieve.stride) = (1, *high, low.stride);
            return Some(cut);
        }
        // Between the rows and the columns of a matrix, the high strides alone leave no real choice.
        for (at, &term) in terms.iter().enumerate().rev() {
            (cut.at, cut.high) = (at, cut.high.hull(term, &mut self.work));
            let (least, most) = cut.low_shares(total_span, target);
            if at > 0 && (most - least) / 2 < cut.high.stride {
                return Some(cut);
            }
        }
        let common = cut.high.stride;
        if rem(target, common) != 0 {
            return None;
        }
        let (mut best, mut fewest) = (cut, usize::MAX);
        let (mut low, mut high) = (terms, Term::default());
        while let [below @ .., top] = low
            && !below.is_empty()
        {
            (low, high) = (below, high.hull(*top, &mut self.work));
            (cut.at, cut.high) = (low.len(), high);
            let (least, most) = cut.low_shares(total_span, target);
            let shares = div(most - least, high.stride);
            // The greater low terms give a multiple of their common divisor, and the lesser ones
            // can add no more than their spans to it.
            (cut.sieve.stride, cut.sieve.span) = (0, total_span - high.span);
            for term in low.iter().rev() {
                cut.sieve.stride = gcd(cut.sieve.stride, term.stride, &mut self.work);
                cut.sieve.span -= term.span;
                let thinning = div(cut.sieve.stride, cut.sieve.span + common);
                let sifted = div(shares, thinning.max(1));
                self.work += 2;
                if sifted < fewest {
                    (best, fewest) = (cut, sifted);
                }
                if cut.sieve.stride == common {
                    break;
                }
            }
        }
        Some(best)
    }

    /// The first of `top`, `top − stride`, ... down to 0 that passes `sieve`.
    ///
    /// Only a remainder lower than all before it can be the first to pass, and the quickest moves
    /// that lower a remainder come from Euclid's algorithm. So this takes logarithmic time.
    #[inline]
    fn sift(&mut self, top: usize, stride: usize, sieve: Term) -> Option<usize> {
        if sieve.stride <= sieve.span + 1 {
            return Some(top);
        }
        let (mut steps, mut remainder) = (0, rem(top, sieve.stride));
        // `fall_steps` steps lower a remainder by `fall`, and `rise_steps` raise it by `rise`.
        let (mut fall, mut fall_steps) = (rem(stride, sieve.stride), 1);
        let (mut rise, mut rise_steps) = (sieve.stride, 0);
        self.work += 2;
        while remainder > sieve.span {
            self.work += 3;
            if fall == 0 {
                return None;
            } else if fall <= remainder {
                let moves = div(remainder, fall).min(div(remainder - sieve.span - 1, fall) + 1);
                remainder -= moves * fall;
                steps += moves * fall_steps;
            } else {
                let moves;
                (moves, rise) = div_rem(rise, fall);
                if rise == 0 {
                    return None;
                }
                rise_steps += moves * fall_steps;
                let moves = div(fall, rise).min(div(fall - remainder - 1, rise) + 1);
                fall -= moves * rise;
                fall_steps += moves * rise_steps;
            }
        }
        top.checked_sub(steps.checked_mul(stride)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shifted_pattern_overlaps_just_if_it_does_at_one_of_its_offsets() {
        let shapes: [(&[usize], &[isize]); 5] = [
            (&[], &[]),
            (&[3], &[-7]),
            (&[2, 2], &[9, 1]),
            (&[2, 3], &[-2, 11]),
            (&[2, 2, 2], &[24, 6, 1]),
        ];
        let at = |(dims, strides), offset| Pattern::new(dims, strides, offset).unwrap();
        for (moving, fixed) in shapes.iter().flat_map(|&a| shapes.map(|b| (a, at(b, 40)))) {
            for (start, shift) in (14..70).flat_map(|start| (0..8).map(move |by| (start, by))) {
                let expected = (0..=shift).any(|by| at(moving, start + by).may_overlap(&fixed));
                assert_eq!(
                    at(moving, start).may_overlap_shifted(&fixed, shift),
                    expected
                );
            }
        }
    }

    #[test]
    fn sifting_finds_the_first_share_that_passes() {
        let sieves = (1..24).flat_map(|stride| (0..stride).map(move |span| Term { stride, span }));
        for sieve in sieves {
            for stride in 1..30 {
                for top in (0..8).chain(700..724) {
                    let mut shares = (0..=top).rev().step_by(stride);
                    let expected = shares.find(|share| share % sieve.stride <= sieve.span);
                    assert_eq!(Search { work: 0 }.sift(top, stride, sieve), expected);
                }
            }
        }
    }
}
