//! The order in which a strip of results is folded.

use std::ops::Range;

use crate::engine::whole_lines;
use crate::leaf::{Fold, Leaves, Shape};
use crate::matrix::Matrix;
use crate::nest::divide;
use crate::split::Split;
use crate::tree::{self, FAN, Tree};
use crate::vector::Float;

/// The pieces of a row that are folded in one run, by several vectors side by side.
const ROW_PIECES: usize = 4;

/// The order in which a strip of neighbouring results is folded: as a [`Tree`] whose terms are
/// matrices, each a chunk of the innermost folded loop at one turn of the others.
#[derive(Clone, Copy)]
pub(crate) struct Folder {
    pub(crate) by_rows: bool,
    pub(crate) turns: usize,
    chunks: Split,
    pub(crate) run: usize,
}

/// `term(turn, chunk, results, fresh)` folds one matrix into the results, or overwrites them.
pub(crate) type Term<'a, T> = &'a dyn Fn(usize, Range<usize>, *mut T, bool);

impl Folder {
    /// `by_rows` says whether the elements that fold together are neighbours, or else those of a strip.
    pub(crate) fn new<T: Float>(by_rows: bool, depth: usize, turns: usize) -> Self {
        let chunks = Split::by(
            depth,
            if by_rows {
                ROW_PIECES * Leaves::<T>::PIECE
            } else {
                FAN
            },
        );
        Self {
            by_rows,
            turns,
            chunks,
            run: if by_rows { FAN } else { FAN / chunks.size() },
        }
    }

    pub(crate) fn terms(&self) -> usize {
        self.turns * self.chunks.count()
    }

    pub(crate) fn blocks(&self) -> usize {
        tree::blocks(self.terms(), self.run)
    }

    /// Turns a matrix with a row for each result so that its rows follow the memory.
    #[inline]
    pub(crate) fn orient(&self, matrix: Matrix) -> Matrix {
        if self.by_rows {
            matrix
        } else {
            matrix.transposed()
        }
    }

    #[inline]
    pub(crate) fn shape(&self, results: usize, depth: usize) -> Shape {
        if self.by_rows {
            Shape::new(results, depth)
        } else {
            Shape::new(depth, results)
        }
    }

    /// Folds some terms into the start of `partial`.
    ///
    /// # Safety
    ///
    /// `partial` has the tree's blocks, each of `width` elements in whole lines.
    pub(crate) unsafe fn run<T: Float>(
        &self,
        leaves: &Leaves<T>,
        fold: Fold,
        width: usize,
        terms: Range<usize>,
        partial: *mut T,
        term: Term<'_, T>,
    ) {
        let count = self.chunks.count();
        let term = |index, results, fresh| {
            let (turn, chunk) = divide(index, count);
            term(turn, self.chunks.part(chunk), results, fresh)
        };
        // SAFETY: both are blocks of the tree.
        let merge = |sum, part| unsafe { leaves.merge(fold, sum, part, width) };
        Tree {
            run: self.run,
            term: &term,
            merge: &merge,
            block: whole_lines::<T>(width),
        }
        .sum(terms, partial);
    }
}
