//! A right factor that is packed whole, for many products to read.

use super::gemm::{DEPTH, Gemm};
use crate::matrix::Matrix;
use crate::microkernel::{MicroKernels, Shape};
use crate::split::Split;
use crate::vector::Float;

/// Panels as wide as a tile and as deep as the matrix, one after another.
#[derive(Clone, Copy)]
pub(crate) struct Panels<'a, T> {
    kernels: &'a MicroKernels<T>,
    start: *mut T,
    shape: Shape,
}

impl<'a, T: Float> Panels<'a, T> {
    /// Those of a matrix of this shape.
    pub(crate) fn new(kernels: &'a MicroKernels<T>, start: *mut T, shape: Shape) -> Self {
        Self {
            kernels,
            start,
            shape,
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.shape.columns.div_ceil(self.kernels.tile_width)
    }

    /// The elements from one panel to the next.
    pub(crate) fn stride(&self) -> usize {
        self.shape.rows * self.kernels.tile_width
    }

    pub(crate) fn elements(&self) -> usize {
        self.count() * self.stride()
    }

    /// The panel that starts at a column, from a row on.
    pub(crate) fn at(&self, row: usize, column: usize) -> Matrix {
        let panel = self.start.wrapping_add(column * self.shape.rows);
        Matrix::dense(panel, self.kernels.tile_width).at(row, 0)
    }

    /// Writes one panel.
    ///
    /// # Safety
    ///
    /// `from` is valid for the shape, and there is room for the [`elements`](Self::elements).
    pub(crate) unsafe fn pack(&self, from: Matrix, panel: usize) {
        let width = self.kernels.tile_width;
        let columns = Split::by(self.shape.columns, width).part(panel);
        for rows in Split::by(self.shape.rows, DEPTH).parts() {
            let (to, from) = (
                self.at(rows.start, columns.start),
                from.at(rows.start, columns.start),
            );
            let shape = Shape::new(rows.len(), columns.len());
            // SAFETY: the caller's promise, and the block lies within both.
            unsafe {
                self.kernels
                    .pack_panels(to.start.cast(), from, shape, width)
            };
        }
    }

    /// Computes a product whose `b` is these panels or their first rows and columns, a panel at a time.
    ///
    /// # Safety
    ///
    /// The panels have been packed. The other operands are valid, and hold `T`.
    pub(crate) unsafe fn multiply(&self, gemm: &Gemm<T>) {
        for columns in Split::by(gemm.shape.columns, self.kernels.tile_width).parts() {
            let mut part = gemm.part(0, columns.start, Shape::new(gemm.shape.rows, columns.len()));
            for terms in Split::within(gemm.depth, DEPTH, 8).parts() {
                (part.a, part.b) = (
                    gemm.a.at(0, terms.start),
                    self.at(terms.start, columns.start),
                );
                part.depth = terms.len();
                // SAFETY: the caller's promise.
                unsafe { self.kernels.run_tiles(&part, self.stride()) };
                part.addend = Some((T::ONE, part.c));
            }
        }
    }
}
