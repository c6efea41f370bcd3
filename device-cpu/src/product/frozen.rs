//! A frozen right factor, packed once into panels of its whole depth.

use demitasse_core::device::Packing;

use super::Product;
use super::panels::Panels;
use crate::driver::Driver;
use crate::matrix::Matrix;
use crate::microkernel::{MEMORY_BOUND_COST, Shape};
use crate::reduce::{B, OUTPUT};
use crate::vector::Float;

/// The place of the right factor among a task's inputs, as a bit.
const RIGHT: u8 = 0b10;

/// So few rows wait for memory, wherever the matrix lies.
const MOST_UNPACKED_ROWS: usize = 8;

impl<T: Float> Driver<'_, T> {
    /// The pack of a matrix product whose right factor is one frozen matrix.
    pub(crate) fn plan_panels(&self, frozen: u8) -> Option<Packing> {
        let (rest, loops) = self.matrix_product()?;
        let product = Product::new(self.kernels, &rest, loops);
        // A contraction may swap its factors, and only the right one can be read when the pack is made.
        // It alone moves along the output's last axis, so it is `b` if the columns run along that.
        let is_b = self.task.output().pattern().strides().last() == Some(&1)
            && product.columns.strides[OUTPUT] == 1
            && product.columns.strides[B] != 0;
        let mut others = rest.kept.iter().chain(rest.reduced.iter());
        let (b, shape) = product.right_factor();
        let is_packed = frozen & RIGHT != 0
            && is_b
            && others.all(|each| each.strides[B] == 0)
            && b.dtype == T::DTYPE
            && product.thin().is_none_or(|thin| thin.rows() > MOST_UNPACKED_ROWS)
            && self.task.inputs()[1].pattern().numel() == shape.rows * shape.columns
            // Padding a narrower one to a panel would multiply its size.
            && 2 * shape.columns > self.kernels.tile_width.min(2 * self.kernels.lanes);
        is_packed.then(|| Packing {
            inputs: RIGHT,
            bytes: product.panels_at(std::ptr::null_mut()).elements() * size_of::<T>(),
            // The other operands decide which way the loops run.
            layout: usize::from(b.strides[0] < 0) | usize::from(b.strides[1] < 0) << 1,
        })
    }

    /// # Safety
    ///
    /// The right factor can be read, and `to` has room for the [plan](Self::plan_panels).
    pub(crate) unsafe fn pack_panels(&self, to: *mut u8) {
        let (rest, loops) = self.matrix_product().expect("nothing else has a plan");
        let product = Product::new(self.kernels, &rest, loops);
        let (panels, (b, _)) = (product.panels_at(to), product.right_factor());
        let workers = self.workers(panels.elements(), MEMORY_BOUND_COST);
        // SAFETY: the caller's promise, and the panels share no element.
        unsafe { workers.run(panels.count(), &|_, panel| panels.pack(b, panel)) }
    }
}

impl<'a, T: Float> Product<'a, T> {
    fn right_factor(&self) -> (Matrix, Shape) {
        let matrix = self.rest.places.matrix(B, &self.depth, &self.columns);
        (matrix, Shape::new(self.depth.len, self.columns.len))
    }

    pub(super) fn panels_at(&self, start: *mut u8) -> Panels<'a, T> {
        Panels::new(self.kernels, start.cast(), self.right_factor().1)
    }
}
