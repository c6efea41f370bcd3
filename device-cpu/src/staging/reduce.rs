//! Reductions of matrices of any strides and dtype.

use super::{PIECE_BYTES, each_piece, with_rows};
use crate::matrix::Matrix;
use crate::microkernel::{
    MicroKernels, ReduceArgs, ReduceKernel, ReduceOp, Rows, Shape, SumArgs, SumKernel,
};
use crate::vector::Float;

impl<T: Float> MicroKernels<T> {
    /// Reduces each row, or else each column, of any matrices into a run of results.
    ///
    /// # Safety
    ///
    /// All are valid, the second matrix only for a dot product.
    #[inline]
    pub(crate) unsafe fn reduce(
        &self,
        op: ReduceOp,
        by_rows: bool,
        results: *mut T,
        overwrite: bool,
        [mut a, mut b]: [Matrix; 2],
        shape: Shape,
    ) {
        match op {
            ReduceOp::Dot if a.strides[1] == 0 => (a, b) = (b, a),
            ReduceOp::Dot => {}
            _ => b = Rows::<T>::NONE.into(),
        }
        let kernel = if by_rows {
            (self.reduce_rows)(op)
        } else {
            (self.reduce_columns)(op)
        };
        // SAFETY: the caller's promise.
        unsafe {
            match a.as_dense(shape).zip(b.as_rows(shape)) {
                Some((a, b)) => kernel(&ReduceArgs {
                    results,
                    overwrite,
                    a,
                    b,
                    shape,
                }),
                None => self.reduce_staged(kernel, by_rows, results, overwrite, [a, b], shape),
            }
        }
    }

    #[inline(never)]
    unsafe fn reduce_staged(
        &self,
        kernel: ReduceKernel<T>,
        by_rows: bool,
        results: *mut T,
        overwrite: bool,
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
                let (first, is_first) = place_of_piece(by_rows, row, column);
                kernel(&ReduceArgs {
                    results: results.add(first),
                    overwrite: overwrite && is_first,
                    a,
                    b,
                    shape,
                });
            },
        );
    }

    /// As [`reduce`](Self::reduce), for the sums of what a micro-kernel makes of these inputs. Its
    /// `N` runs of results follow one another.
    ///
    /// # Safety
    ///
    /// All are valid, and the micro-kernel has these inputs.
    pub(crate) unsafe fn sum<const N: usize>(
        &self,
        kernel: &SumKernel<T, N>,
        by_rows: bool,
        results: *mut T,
        overwrite: bool,
        inputs: &[Matrix],
        shape: Shape,
    ) {
        let spacing = if by_rows { shape.rows } else { shape.columns };
        // SAFETY: the caller's promise, and a piece has its part of the results.
        unsafe {
            let whole = SumArgs {
                results,
                spacing,
                overwrite,
                by_rows,
                inputs: &[],
                shape,
            };
            if with_rows(inputs, shape, |inputs| {
                self.run_sums(kernel, &SumArgs { inputs, ..whole })
            }) {
                return;
            }
            self.each_staged(inputs, shape, false, &|row, column, shape, inputs, _| {
                let (first, is_first) = place_of_piece(by_rows, row, column);
                kernel.0(&SumArgs {
                    results: results.add(first),
                    overwrite: overwrite && is_first,
                    inputs,
                    shape,
                    ..whole
                })
            });
        }
    }

    /// Combines a run of partial results into another.
    ///
    /// # Safety
    ///
    /// Both runs are valid.
    pub(crate) unsafe fn merge(&self, op: ReduceOp, results: *mut T, part: *mut T, len: usize) {
        let args = ReduceArgs {
            results,
            overwrite: false,
            a: Rows::dense(part, 0),
            b: Rows::NONE,
            shape: Shape::new(1, len),
        };
        // SAFETY: the caller's promise.
        unsafe { (self.reduce_columns)(op.of_partials())(&args) }
    }
}

/// The index of a piece's first result, and whether it is the first piece to reach its results.
#[inline]
fn place_of_piece(by_rows: bool, row: usize, column: usize) -> (usize, bool) {
    match by_rows {
        true => (row, column == 0),
        false => (column, row == 0),
    }
}
