//! A summary of the values saved on a region, which clears a sweep along one axis in constant time.
//!
//! A range of memory indexes would not do, since the slices `h[:, t]` all interleave. But modulo the
//! stride of the first axis each slice is a short arc of a circle, and the earlier slices together are
//! one arc. A write whose arc misses that one overlaps none of them.

use core::cell::Cell;

use crate::pattern::Pattern;

/// Greater than any memory index, so that its arc is a plain range.
const WHOLE_RANGE: usize = isize::MAX as usize + 1;

/// `len` residues from `start`, wrapping round at `modulus`.
#[derive(Clone, Copy, PartialEq, Debug)]
struct Arc {
    modulus: usize,
    start: usize,
    len: usize,
}

impl Arc {
    fn around(pattern: &Pattern, modulus: usize) -> Self {
        let axes = pattern.dims().iter().zip(pattern.strides());
        let span: usize = axes
            .map(|(dim, stride)| (dim - 1) * residue(stride.unsigned_abs(), modulus))
            .sum();
        Self {
            modulus,
            start: residue(pattern.min_index(), modulus),
            len: (span + 1).min(modulus),
        }
    }

    /// How far round from this arc's start the other's start lies.
    fn distance_to(self, other: Self) -> usize {
        residue(other.start + (self.modulus - self.start), self.modulus)
    }

    fn misses(self, other: Self) -> bool {
        self.distance_to(other) >= self.len && other.distance_to(self) >= other.len
    }

    fn union(self, other: Self) -> Self {
        if self.len == 0 {
            return other;
        }
        let stretched = |from: Self, to: Self| Self {
            len: from
                .len
                .max(from.distance_to(to) + to.len)
                .min(from.modulus),
            ..from
        };
        core::cmp::min_by_key(stretched(self, other), stretched(other, self), |arc| {
            arc.len
        })
    }
}

fn residue(number: usize, modulus: usize) -> usize {
    number.checked_rem(modulus).unwrap_or(0)
}

pub(crate) struct Footprint([Cell<Arc>; 4]);

impl Footprint {
    /// Covers nothing yet. Its moduli are the strides of `write` that step over gaps, since those tell
    /// views like `write` apart.
    pub fn new(write: &Pattern) -> Self {
        let axes = || {
            write
                .dims()
                .iter()
                .zip(write.strides())
                .map(|(&dim, stride)| (dim, stride.unsigned_abs()))
        };
        let follows_gap =
            |&stride: &usize| stride > 1 && axes().all(|(dim, inner)| dim * inner != stride);
        let mut moduli = core::iter::once(WHOLE_RANGE)
            .chain(axes().map(|(_, stride)| stride).filter(follows_gap));
        Self(core::array::from_fn(|_| {
            Cell::new(Arc {
                modulus: moduli.next().unwrap_or(1),
                start: 0,
                len: 0,
            })
        }))
    }

    pub fn include(&self, pattern: &Pattern) {
        for arc in &self.0 {
            arc.update(|arc| arc.union(Arc::around(pattern, arc.modulus)));
        }
    }

    /// Whether `pattern` surely shares no element with anything included.
    pub fn misses(&self, pattern: &Pattern) -> bool {
        self.0
            .iter()
            .map(Cell::get)
            .any(|arc| arc.misses(Arc::around(pattern, arc.modulus)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pattern::Overlap;
    use std::vec::Vec;

    #[test]
    fn the_next_step_of_a_recurrence_misses_along_any_axis_in_either_direction() {
        let buffer = Pattern::new(&[5, 5, 5], &[25, 5, 1], 3).unwrap();
        for axis in 0..3 {
            for buffer in [buffer, buffer.flip(axis).unwrap()] {
                let step = |t| buffer.select(axis, t).unwrap();
                let footprint = Footprint::new(&step(1));
                footprint.include(&step(0));
                for t in 1..5 {
                    assert!(footprint.misses(&step(t)), "axis {axis}, step {t}");
                    footprint.include(&step(t));
                    assert!((0..=t).all(|earlier| !footprint.misses(&step(earlier))));
                }
            }
        }
    }

    #[test]
    fn an_overlap_is_never_missed() {
        let shapes: [(&[usize], &[isize]); 6] = [
            (&[], &[]),
            (&[3], &[1]),
            (&[3], &[-4]),
            (&[2, 2], &[5, 1]),
            (&[2, 2], &[-2, 7]),
            (&[2, 2, 2], &[12, 4, 1]),
        ];
        let at = |offset| {
            shapes
                .iter()
                .filter_map(move |(dims, strides)| Pattern::new(dims, strides, offset).ok())
        };
        let patterns: Vec<_> = (0..11).flat_map(at).collect();
        for (i, write) in patterns.iter().enumerate() {
            for (j, a) in patterns.iter().enumerate() {
                let b = &patterns[(7 * i + 13 * j) % patterns.len()];
                let footprint = Footprint::new(write);
                footprint.include(a);
                footprint.include(b);
                for probe in patterns.iter().filter(|probe| footprint.misses(probe)) {
                    assert_eq!(
                        (probe.overlap(a), probe.overlap(b)),
                        (Overlap::No, Overlap::No)
                    );
                }
            }
        }
    }
}
