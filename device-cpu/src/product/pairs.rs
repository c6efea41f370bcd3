//! One thread's product of bf16 matrices, for tiles that multiply [pairs](crate::microkernel) of terms.

use super::gemm::{Gemm, PACKED_ROWS, Packing};
use crate::matrix::Matrix;
use crate::microkernel::{MicroKernels, Shape};
use crate::split::Split;

impl Packing {
    /// The room that [`MicroKernels::multiply_pairs`] needs, for products of up to this size.
    pub(super) fn of_pairs(kernels: &MicroKernels<f32>, columns: usize, depth: usize) -> Self {
        Self {
            a: PACKED_ROWS * depth.div_ceil(2),
            b: columns.next_multiple_of(kernels.tile_width) * depth.div_ceil(2),
            panel_stride: None,
        }
    }
}

impl MicroKernels<f32> {
    /// # Safety
    ///
    /// These are the kernels for pairs. The operands are valid, and `a` and `b` hold bf16. `scratch` has
    /// room for `packing`, which was made for them.
    pub(super) unsafe fn multiply_pairs(
        &self,
        gemm: &Gemm<f32>,
        packing: Packing,
        scratch: *mut f32,
    ) {
        let (Gemm { shape, depth, .. }, width) = (*gemm, self.tile_width);
        let pairs = depth.div_ceil(2);
        // SAFETY: the caller's promise. The panels and then a strip of rows fit the scratch.
        unsafe {
            for columns in Split::by(shape.columns, width).parts() {
                let panel = Matrix::dense(scratch.add(columns.start * pairs), width);
                self.pair_up(
                    panel,
                    gemm.b.at(0, columns.start),
                    Shape::new(depth, columns.len()),
                );
            }
            for rows in Split::by(shape.rows, PACKED_ROWS).parts() {
                let mut strip = gemm.part(rows.start, 0, Shape::new(rows.len(), shape.columns));
                let terms = strip.a.transposed();
                let a = as_pairs(terms)
                    .filter(|_| depth % 2 == 0)
                    .unwrap_or_else(|| {
                        let copy = Matrix::dense(scratch.add(packing.b), PACKED_ROWS);
                        self.pair_up(copy, terms, Shape::new(depth, rows.len()));
                        copy
                    });
                (strip.a, strip.b) = (a.transposed(), Matrix::dense(scratch, width));
                strip.depth = pairs;
                self.run_tiles(&strip, width * pairs);
            }
        }
    }

    /// Joins each two rows of `from`, which has `shape`, into a dense row of pairs. An odd last row
    /// is joined with zeros.
    unsafe fn pair_up(&self, to: Matrix, from: Matrix, shape: Shape) {
        static ZERO: u16 = 0;
        let mut done = 0;
        // SAFETY: the caller promises both matrices.
        unsafe {
            if let Some(pairs) = as_pairs(from).filter(|_| shape.rows > 1) {
                done = shape.rows / 2;
                self.copy(to, pairs, Shape::new(done, shape.columns));
            }
            for pair in done..shape.rows.div_ceil(2) {
                let row = |row| (from.at(row, 0).start.cast_const().cast(), from.strides[1]);
                let high = match 2 * pair + 1 < shape.rows {
                    true => row(2 * pair + 1),
                    false => (&raw const ZERO, 0),
                };
                interleave(
                    to.at(pair, 0).start.cast(),
                    row(2 * pair),
                    high,
                    shape.columns,
                );
            }
        }
    }
}

/// A matrix with a row for each term as one of pairs, if its elements already lie so.
fn as_pairs(terms: Matrix) -> Option<Matrix> {
    let (start, [down, across]) = (terms.start.cast::<f32>(), terms.strides);
    let is_paired = down == 1 && across % 2 == 0 && start.is_aligned();
    is_paired.then(|| Matrix::new(start, [1, across / 2]))
}

/// Writes `len` pairs, from two runs with their steps.
unsafe fn interleave(
    to: *mut u32,
    low: (*const u16, isize),
    high: (*const u16, isize),
    len: usize,
) {
    let join = |steps: [isize; 2]| {
        for at in 0..len as isize {
            // SAFETY: the caller promises the three runs.
            unsafe {
                let halves = [*low.0.offset(at * steps[0]), *high.0.offset(at * steps[1])];
                *to.offset(at) = u32::from(halves[0]) | u32::from(halves[1]) << 16;
            }
        }
    };
    match [low.1, high.1] {
        // Knowing the steps lets the compiler use vectors.
        [1, 1] => join([1, 1]),
        steps => join(steps),
    }
}
