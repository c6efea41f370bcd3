//! Products of a few rows with a large matrix, as of a token with a layer's weight. Packing that would
//! take longer than the product, so it is streamed through the [thin kernels](crate::microkernel::thin).

use super::gemm::DEPTH;
use super::{MULTIPLY_ADD_COST, Product};
use crate::driver::{Driver, whole_cache_lines};
use crate::microkernel::thin::{ThinArgs, ThinKernel};
use crate::microkernel::{MEMORY_BOUND_COST, Shape};
use crate::split::Split;
use crate::tree;
use crate::vector::Float;

/// The most rows for which streaming beats packing.
const MOST_ROWS: usize = 24;

/// The least elements of the large matrix, if it needs no converting, and if it does.
const LEAST_ELEMENTS: usize = 32 << 10;
const LEAST_NARROW_ELEMENTS: usize = 1 << 10;

/// The most bytes of a job's results, which stay in the first-level cache.
const RESULT_BYTES: usize = 16 << 10;

/// The columns whose dot products are taken together.
const DOT_COLUMNS: usize = 4;

/// A product with its few rows on the left, and the kernel for the matrix on its right.
pub(super) struct Thin<'a, T> {
    product: Product<'a, T>,
    kernel: ThinKernel<T>,
    /// The elements from one dense run of that matrix to the next.
    stride: isize,
    /// A job's columns are a multiple of this.
    unit: usize,
}

impl<'a, T: Float> Product<'a, T> {
    pub(super) fn thin(&self) -> Option<Thin<'a, T>> {
        let elements = self.rows.len.max(self.columns.len) * self.depth.len;
        if self.rows.len.min(self.columns.len) > MOST_ROWS || elements < LEAST_NARROW_ELEMENTS {
            return None;
        }
        let mut product = match self.rows.len > self.columns.len {
            true => self.transposed(),
            false => *self,
        };
        let (_, b, _) = product.factors(self.rest.places, 0, (0, 0));
        let (kernels, lanes) = ((self.kernels.thin)(b.dtype)?, self.kernels.lanes);
        if b.dtype == T::DTYPE && elements < LEAST_ELEMENTS {
            return None;
        }
        let width = self.kernels.tile_width;
        // In either kernel, a lane adds up no more products in a row than one of a tile does.
        let (kernel, stride, unit, most_depth) = match b.strides {
            // Each result ends with a sum across lanes, which a short dot product does not repay.
            [1, stride] if self.depth.len >= 64.min(8 * lanes) * product.rows.len.div_ceil(4) => {
                (kernels.dots, stride, DOT_COLUMNS, DEPTH * lanes)
            }
            [stride, 1] if product.columns.len >= 4 * width => {
                (kernels.bands, stride, width, DEPTH)
            }
            _ => return None,
        };
        product.chunks = Split::within(self.depth.len, most_depth, 2 * lanes);
        Some(Thin {
            product,
            kernel,
            stride,
            unit,
        })
    }
}

impl<T: Float> Thin<'_, T> {
    pub(super) fn rows(&self) -> usize {
        self.product.rows.len
    }

    /// # Safety
    ///
    /// As for [`Product::run`].
    pub(super) unsafe fn run(&self, driver: &Driver<'_, T>) -> Option<()> {
        let Self { product, .. } = self;
        let (kernels, rest, rows) = (product.kernels, product.rest, product.rows.len);
        let workers = driver.workers(
            product.multiply_adds() / rows,
            (rows * MULTIPLY_ADD_COST).max(MEMORY_BOUND_COST / 3),
        );
        let most_columns = RESULT_BYTES / size_of::<T>() / rows;
        let across = (product.columns.len.div_ceil(most_columns))
            .next_multiple_of(workers.count().div_ceil(rest.kept.iterations()));
        let parts = [
            Split::by(rows, rows),
            Split::into(product.columns.len, across, self.unit),
        ];
        let workers = workers.at_most(rest.kept.iterations() * parts[1].count());
        let sums =
            whole_cache_lines::<T>(tree::levels(product.terms(), 1) * rows * parts[1].size());
        let (a, _, depth) = product.factors(rest.places, 0, (0, 0));
        let staged = match a.as_dense::<T>(Shape::new(rows, depth)) {
            Some(_) => 0,
            None => rows * depth,
        };
        let scratch = driver.scratch(workers, sums + staged)?;

        // SAFETY: the caller's promise. Each worker has room for its sums, and then for any chunk of `a`
        // that must be staged: none is deeper than the first, and if that is dense then all are.
        unsafe {
            product.each_job(driver, scratch.workers, parts, &|worker, places, part| {
                let start = scratch.of(worker);
                product.sum_in_scratch(places, part, 1, start, &|gemm| {
                    let strip = Shape::new(rows, gemm.depth);
                    let a = gemm.a.as_dense(strip);
                    (self.kernel)(&ThinArgs {
                        a: a.unwrap_or_else(|| kernels.stage(gemm.a, strip, start.add(sums))),
                        b: gemm.b.start,
                        b_stride: self.stride,
                        c: gemm.c,
                        shape: gemm.shape,
                        depth: gemm.depth,
                    })
                })
            });
        }
        Some(())
    }
}
