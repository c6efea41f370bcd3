//! Cuts one spatial axis into runs of positions that use the same taps.

use core::ops::Range;

use crate::float::loops::{Loop, Offsets};

/// How the taps of `b` pair the *positions* of the output with the *sources* in `a`.
pub(super) struct Slide {
    pub positions: usize,
    pub taps: usize,
    pub sources: usize,
    /// A source is `position·step + tap·gap − padding`.
    pub step: usize,
    pub gap: usize,
    pub padding: usize,
    /// Whether positions and sources change places in that formula.
    pub is_transposed: bool,
    pub strides: Offsets,
}

/// Evenly spaced positions, whose taps that have a source are the same.
pub(super) struct Run {
    /// From the axis's start to the first position, its first such tap, and that tap's source.
    pub start: Offsets,
    pub positions: Loop,
    /// Its length may be 0.
    pub taps: Loop,
    /// The taps that lie on `a` or its padding, counted from the first that lies on `a`. A transposed
    /// slide has no padding, and no use for this.
    pub padded_taps: Range<isize>,
}

/// Evenly spaced taps.
#[derive(Clone, Copy)]
struct Taps {
    first: usize,
    spacing: usize,
    count: usize,
}

// The promise of `convolve` bounds each sum and product here by a position on the padded axis.
impl Slide {
    /// Whether a tap of some position has no source, and so multiplies a zero.
    pub fn is_padded(&self) -> bool {
        let (last, last_tap) = (self.positions.max(1) - 1, self.taps.max(1) - 1);
        !self.is_transposed
            && (self.padding > 0 || last * self.step + last_tap * self.gap >= self.sources)
    }

    /// The distance between positions that can use the same taps.
    #[inline(always)]
    fn period(&self) -> usize {
        if self.is_transposed { self.step } else { 1 }
    }

    /// The taps of a position that would have a source if `a` had no ends. Transposed, the others fall
    /// between two sources.
    #[inline(always)]
    fn aligned_taps(&self, position: usize) -> Taps {
        let mut aligned = (0..self.taps).filter(|tap| {
            let distance = (position + self.padding).abs_diff(tap * self.gap);
            distance.is_multiple_of(self.period())
        });
        let (first, spacing, count) = match (aligned.next(), aligned.next()) {
            (Some(first), Some(second)) => {
                let spacing = (second - first).max(1);
                (first, spacing, (self.taps - first).div_ceil(spacing))
            }
            (Some(only), None) => (only, 1, 1),
            (None, _) => (0, 1, 0),
        };
        Taps {
            first,
            spacing,
            count,
        }
    }

    /// Which of a position's aligned taps have a source: the first, and how many.
    #[inline(never)]
    fn taps_with_source(&self, position: usize, aligned: &Taps) -> (usize, usize) {
        // For those, `tap·gap` is one of the `len` numbers just below `end`.
        let (len, end) = if self.is_transposed {
            let last = self.sources.checked_sub(1);
            let len = last.map_or(0, |last| last * self.step + 1);
            (len, position + self.padding + 1)
        } else {
            let end = (self.sources + self.padding).saturating_sub(position * self.step);
            (self.sources, end)
        };
        let (origin, gap) = (aligned.first * self.gap, aligned.spacing * self.gap);
        let count_below = |limit: usize| {
            let distance = limit.saturating_sub(origin);
            distance.div_ceil(gap.max(1)).min(aligned.count)
        };
        let skipped = count_below(end.saturating_sub(len));
        match count_below(end) - skipped {
            0 => (0, 0),
            count => (aligned.first + skipped * aligned.spacing, count),
        }
    }

    /// Visits runs that hold each position once.
    #[inline(never)]
    pub fn for_each_run(&self, visit: &dyn Fn(&Run)) {
        let period = self.period();
        for mut position in 0..period.min(self.positions) {
            let aligned = self.aligned_taps(position);
            let mut next = self.taps_with_source(position, &aligned);
            while position < self.positions {
                let (start, taps, mut len) = (position, next, 0);
                while position < self.positions && next == taps {
                    (position, len) = (position.saturating_add(period), len + 1);
                    if position < self.positions {
                        next = self.taps_with_source(position, &aligned);
                    }
                }
                let (first, count) = taps;
                let taps = Taps {
                    first,
                    count,
                    ..aligned
                };
                visit(&self.run(start, len, taps));
            }
        }
    }

    /// The run of `len` positions from `position`. If it has no taps, its offsets in `a` mean nothing.
    #[inline(always)]
    fn run(&self, position: usize, len: usize, taps: Taps) -> Run {
        let (reach, gap) = (taps.first * self.gap, taps.spacing * self.gap);
        // The first source, and how it moves with the position and with the tap.
        let (source, per_position, per_tap) = if self.is_transposed {
            let step = self.step.max(1);
            let source = (position + self.padding - reach) / step;
            (source, 1, (gap / step).wrapping_neg())
        } else {
            let source = (position * self.step + reach).wrapping_sub(self.padding);
            (source, self.step, gap)
        };
        let moved = |source: usize, tap: usize, position: usize| Offsets {
            a: self.strides.a.wrapping_mul(source as isize),
            b: self.strides.b.wrapping_mul(tap as isize),
            output: self.strides.output.wrapping_mul(position as isize),
            addend: self.strides.addend.wrapping_mul(position as isize),
        };
        Run {
            start: moved(source, taps.first, position),
            positions: Loop {
                len,
                step: moved(per_position, 0, self.period()),
            },
            taps: Loop {
                len: taps.count,
                step: moved(per_tap, taps.spacing, 0),
            },
            padded_taps: -(taps.first as isize)..(self.taps - taps.first) as isize,
        }
    }
}
