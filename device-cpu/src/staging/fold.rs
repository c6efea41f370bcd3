//! Folding leaves on any matrices.

use super::{PIECE_BYTES, each_piece, with_rows};
use crate::leaf::{Fold, FoldLeaf, Folding, Leaves, Rows, Shape, SumLeaf, Summing};
use crate::matrix::Matrix;
use crate::vector::Float;

impl<T: Float> Leaves<T> {
    /// Folds each row, or else each column, of any matrices into a run of results.
    ///
    /// # Safety
    ///
    /// All are valid, the second matrix only for a dot product.
    #[inline]
    pub(crate) unsafe fn fold(
        &self,
        fold: Fold,
        by_rows: bool,
        results: *mut T,
        fresh: bool,
        [mut a, mut b]: [Matrix; 2],
        shape: Shape,
    ) {
        match fold {
            Fold::Dot if a.strides[1] == 0 => (a, b) = (b, a),
            Fold::Dot => {}
            _ => b = Rows::<T>::NONE.into(),
        }
        let leaf = if by_rows {
            (self.fold_rows)(fold)
        } else {
            (self.fold_columns)(fold)
        };
        // SAFETY: the caller's promise.
        unsafe {
            match a.as_dense(shape).zip(b.as_rows(shape)) {
                Some((a, b)) => leaf(&Folding {
                    results,
                    fresh,
                    a,
                    b,
                    shape,
                }),
                None => self.fold_staged(leaf, by_rows, results, fresh, [a, b], shape),
            }
        }
    }

    #[inline(never)]
    unsafe fn fold_staged(
        &self,
        leaf: FoldLeaf<T>,
        by_rows: bool,
        results: *mut T,
        fresh: bool,
        [a, b]: [Matrix; 2],
        shape: Shape,
    ) {
        stack_buffer!(buffers: T, 2 * PIECE_BYTES);
        // Where a row is cut must not depend on the rows beside it, which vary with the threads.
        let transposed = !by_rows && (a.is_transposed() || b.is_transposed());
        // SAFETY: the caller's promise, and a buffer holds a piece.
        each_piece(
            shape,
            Self::PIECE,
            transposed,
            &mut |row, column, shape| unsafe {
                let (a, b) = (a.at(row, column), b.at(row, column));
                let a = a
                    .as_dense(shape)
                    .unwrap_or_else(|| self.stage(a, shape, buffers));
                let b = b
                    .as_rows(shape)
                    .unwrap_or_else(|| self.stage(b, shape, buffers.add(Self::PIECE)));
                let (first, opens_lanes) = place_of_piece(by_rows, row, column);
                leaf(&Folding {
                    results: results.add(first),
                    fresh: fresh && opens_lanes,
                    a,
                    b,
                    shape,
                });
            },
        );
    }

    /// As [`fold`](Self::fold), for the sums of what a leaf makes of these inputs.
    ///
    /// # Safety
    ///
    /// All are valid, and the leaf has these inputs.
    pub(crate) unsafe fn sum(
        &self,
        leaf: SumLeaf<T>,
        by_rows: bool,
        results: *mut T,
        fresh: bool,
        inputs: &[Matrix],
        shape: Shape,
    ) {
        // SAFETY: the caller's promise, and a piece has its part of the results.
        unsafe {
            let piece = |row, column, shape, inputs: &[Rows<T>], _| {
                let (first, opens_lanes) = place_of_piece(by_rows, row, column);
                leaf(&Summing {
                    results: results.add(first),
                    fresh: fresh && opens_lanes,
                    by_rows,
                    inputs,
                    shape,
                })
            };
            if !with_rows(inputs, shape, |inputs| piece(0, 0, shape, inputs, results)) {
                self.each_staged(inputs, shape, false, &piece);
            }
        }
    }

    /// Combines a run of partial results into another.
    ///
    /// # Safety
    ///
    /// Both runs are valid.
    pub(crate) unsafe fn merge(&self, fold: Fold, results: *mut T, part: *mut T, len: usize) {
        let folding = Folding {
            results,
            fresh: false,
            a: Rows::dense(part, 0),
            b: Rows::NONE,
            shape: Shape::new(1, len),
        };
        // SAFETY: the caller's promise.
        unsafe { (self.fold_columns)(fold.of_parts())(&folding) }
    }
}

/// A piece's first result, and whether no earlier piece has folded into its results.
#[inline]
fn place_of_piece(by_rows: bool, row: usize, column: usize) -> (usize, bool) {
    match by_rows {
        true => (row, column == 0),
        false => (column, row == 0),
    }
}
