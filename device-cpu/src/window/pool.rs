//! Pooling, with the planes shared among threads.

use demitasse_core::device::Geometry;

use super::Windows;
use crate::microkernel::{PoolArgs, PoolKernel};
use crate::vector::Float;

/// The rough picoseconds of a tap.
const TAP_COST: usize = 400;

/// Whether the micro-kernels can take a pooling. They sum a window in one run, and name a tap by
/// its distance from the first, in the stored bits of a float's mantissa.
pub(super) fn suits(geometry: &Geometry) -> bool {
    let [height, width] = geometry.kernel;
    let rows = (height - 1) * geometry.dilation[0] + 1;
    height * width <= 256 && rows.saturating_mul(geometry.input_size[1]) <= 1 << f32::MANTISSA_BITS
}

impl<T: Float> Windows<'_, T> {
    pub(super) unsafe fn max_pool(&self) -> Option<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.pool(
                self.driver.kernels.pool.max,
                self.inputs[0],
                self.output,
                None,
                false,
            )
        }
    }

    pub(super) unsafe fn avg_pool(&self) -> Option<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.pool(
                self.driver.kernels.pool.mean,
                self.inputs[0],
                self.output,
                None,
                false,
            )
        }
    }

    pub(super) unsafe fn max_pool_gradient(&self) -> Option<()> {
        let [dy, x] = self.inputs;
        // SAFETY: the caller's promise.
        unsafe {
            self.pool(
                self.driver.kernels.pool.max_gradient,
                x,
                dy,
                Some(self.output),
                !self.start_from_addend(),
            )
        }
    }

    pub(super) unsafe fn avg_pool_gradient(&self) -> Option<()> {
        let (kernel, dx) = (self.driver.kernels.pool.mean_gradient, self.output);
        // SAFETY: the caller's promise. The micro-kernel reads no `x`.
        unsafe {
            self.pool(
                kernel,
                dx,
                self.inputs[0],
                Some(dx),
                !self.start_from_addend(),
            )
        }
    }

    unsafe fn pool(
        &self,
        kernel: PoolKernel<T>,
        x: *mut T,
        y: *mut T,
        dx: Option<*mut T>,
        clears: bool,
    ) -> Option<()> {
        let (planes, [input, output]) = (self.geometry.batch * self.geometry.groups, self.planes());
        let workers = self
            .driver
            .workers((planes * output).saturating_mul(self.taps()), TAP_COST);
        // SAFETY: the operands are dense, and each plane belongs to one job.
        unsafe {
            workers.share(planes, &|_, some| {
                for plane in some {
                    let dx = dx.map_or(std::ptr::null_mut(), |dx| dx.add(plane * input));
                    if clears {
                        dx.write_bytes(0, input);
                    }
                    let (x, readable, y) = (
                        x.add(plane * input),
                        (planes - plane) * input,
                        y.add(plane * output),
                    );
                    kernel(&PoolArgs {
                        geometry: &self.geometry,
                        x,
                        readable,
                        y,
                        dx,
                    });
                }
            });
        }
        Some(())
    }
}
