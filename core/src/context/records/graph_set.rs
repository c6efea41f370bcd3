//! A set of graphs, in one byte.

use core::ops::{BitAnd, BitOr, Not};

use crate::context::AUTOGRAD;

/// Graphs, by their places in `Graphs`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct GraphSet(u8);

impl GraphSet {
    pub const NONE: Self = Self(0);

    pub const fn only(graph: u8) -> Self {
        Self(1 << (graph % 8))
    }

    pub const fn is_empty(self) -> bool {
        !AUTOGRAD || self.0 == 0
    }

    pub const fn contains(self, graph: u8) -> bool {
        self.0 & Self::only(graph).0 != 0
    }

    pub fn iter(self) -> impl Iterator<Item = u8> {
        let rest = |bits: u8| Some(bits).filter(|&bits| bits != 0);
        core::iter::successors(rest(self.0), move |bits| rest(bits & (bits - 1)))
            .map(|bits| bits.trailing_zeros() as u8)
    }
}

impl BitOr for GraphSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for GraphSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Not for GraphSet {
    type Output = Self;

    fn not(self) -> Self {
        Self(!self.0)
    }
}
