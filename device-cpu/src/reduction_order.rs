//! The order in which a reduction meets its elements, which fixes how it rounds.

use std::ops::Range;

use crate::driver::whole_cache_lines;
use crate::matrix::Matrix;
use crate::microkernel::{MicroKernels, ReduceOp, Shape};
use crate::nest::divide;
use crate::split::Split;
use crate::tree::{self, FAN_IN, Tree};
use crate::vector::Float;

/// The longest part of a row that one call of a micro-kernel reduces, in staging pieces.
const ROW_PIECES: usize = 4;

/// How some neighbouring results are reduced. The innermost reduced loop is cut into chunks. One
/// chunk, at one iteration of the other reduced loops, is a matrix that a micro-kernel reduces, and
/// those matrices are the terms of a [`Tree`].
#[derive(Clone, Copy)]
pub(crate) struct ReductionOrder {
    /// Whether a row of such a matrix gives one result. Otherwise a column does.
    pub(crate) by_rows: bool,
    /// The iterations of the other reduced loops.
    pub(crate) iterations: usize,
    chunks: Split,
    /// The most terms that are combined one after another.
    pub(crate) run: usize,
}

/// `term(iteration, chunk, results, overwrite)` reduces one matrix into the results.
pub(crate) type Term<'a, T> = &'a dyn Fn(usize, Range<usize>, *mut T, bool);

impl ReductionOrder {
    /// `by_rows` suits elements of one result that are neighbours in memory. `depth` is the length
    /// of the innermost reduced loop.
    pub(crate) fn new<T: Float>(by_rows: bool, depth: usize, iterations: usize) -> Self {
        let chunks = Split::by(
            depth,
            if by_rows {
                ROW_PIECES * MicroKernels::<T>::PIECE
            } else {
                FAN_IN
            },
        );
        Self {
            by_rows,
            iterations,
            chunks,
            run: if by_rows {
                FAN_IN
            } else {
                FAN_IN / chunks.size()
            },
        }
    }

    pub(crate) fn terms(&self) -> usize {
        self.iterations * self.chunks.count()
    }

    pub(crate) fn levels(&self) -> usize {
        tree::levels(self.terms(), self.run)
    }

    /// Transposes a matrix with a row for each result, if its rows then follow the memory.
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

    /// Reduces some terms into the start of `partial`.
    ///
    /// # Safety
    ///
    /// `partial` has the tree's levels, each of `width` elements in whole cache lines.
    pub(crate) unsafe fn run<T: Float>(
        &self,
        kernels: &MicroKernels<T>,
        op: ReduceOp,
        width: usize,
        terms: Range<usize>,
        partial: *mut T,
        term: Term<'_, T>,
    ) {
        let count = self.chunks.count();
        let term = |index, results, overwrite| {
            let (iteration, chunk) = divide(index, count);
            term(iteration, self.chunks.part(chunk), results, overwrite)
        };
        // SAFETY: both are partial sums of the tree.
        let merge = |sum, part| unsafe { kernels.merge(op, sum, part, width) };
        Tree {
            run: self.run,
            term: &term,
            merge: &merge,
            stride: whole_cache_lines::<T>(width),
        }
        .sum(terms, partial);
    }
}
