//! Cutting a length into parts.

use std::ops::Range;

/// A length, cut into parts of one size but for the last.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Split {
    len: usize,
    size: usize,
}

impl Split {
    /// Parts of exactly `size`.
    #[inline]
    pub(crate) fn by(len: usize, size: usize) -> Self {
        Self {
            len,
            size: size.min(len).max(1),
        }
    }

    /// At most `parts` even parts, whose size is a multiple of `unit`.
    #[inline]
    pub(crate) fn into(len: usize, parts: usize, unit: usize) -> Self {
        match parts {
            0 | 1 => Self::by(len, len),
            _ => Self::by(len, len.div_ceil(parts).next_multiple_of(unit)),
        }
    }

    /// The fewest even parts of at most `most`, whose size is a multiple of `unit` as `most` is.
    #[inline]
    pub(crate) fn within(len: usize, most: usize, unit: usize) -> Self {
        if len <= most {
            Self::by(len, len)
        } else {
            Self::into(len, len.div_ceil(most.max(1)), unit)
        }
    }

    #[inline]
    pub(crate) fn size(self) -> usize {
        self.size
    }

    #[inline]
    pub(crate) fn count(self) -> usize {
        if self.size == self.len {
            1
        } else {
            self.len.div_ceil(self.size)
        }
    }

    #[inline]
    pub(crate) fn part(self, index: usize) -> Range<usize> {
        let start = index * self.size;
        start..self.len.min(start + self.size)
    }

    #[inline]
    pub(crate) fn parts(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count()).map(move |index| self.part(index))
    }
}
