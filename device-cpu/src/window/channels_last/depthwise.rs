//! Depthwise convolution and the pools, with the rows shared among threads.

use std::ptr::null;

use demitasse_core::device::Window;

use super::{Layer, Operands};
use crate::microkernel::Shape;
use crate::microkernel::channels_last::{RowArgs, RowKernel};
use crate::nest::divide;
use crate::split::Split;
use crate::stages::Stages;

/// The rough picoseconds of a tap.
const TAP_COST: usize = 30;

/// The rough most results of a job, which stay in the first-level cache for the stages.
const MOST_RESULTS: usize = 4 << 10;
const LEAST_COLUMNS: usize = 16;

impl Layer<'_> {
    /// # Safety
    ///
    /// `to` has room for this method's weights.
    pub(super) unsafe fn pack_depthwise(&self, weight: impl Fn([usize; 4]) -> f32, to: *mut f32) {
        let channels = self.geometry.groups;
        for place in 0..self.taps() * channels {
            let (tap, channel) = divide(place, channels);
            let (down, across) = divide(tap, self.geometry.kernel[1]);
            // SAFETY: the caller promises the room.
            unsafe { to.add(place).write(weight([channel, 0, down, across])) };
        }
    }

    /// Runs the forward pass of a pooling, if both operands lie with their channels last.
    pub(crate) fn pool(&self) -> Option<()> {
        let kernel = match self.window {
            Window::MaxPool => self.kernels.max_pool,
            Window::AvgPool => self.kernels.mean_pool,
            _ => return None,
        };
        let (task, [x, y]) = (self.driver.task, self.dims());
        if self.geometry.groups < self.driver.kernels.lanes / 2 {
            return None;
        }
        let operands = Operands {
            x: self.in_place(&task.inputs()[0], x)?,
            y: self.in_place(task.output(), y)?,
            weights: null(),
            bias: null(),
            zeros: null(),
            stages: Stages::none(self.driver.kernels),
        };
        // SAFETY: these are the task's operands, and a pool reads no weights.
        unsafe { self.depthwise(kernel, &operands) };
        Some(())
    }

    /// # Safety
    ///
    /// The operands that the micro-kernel reads are valid.
    pub(super) unsafe fn depthwise(&self, kernel: RowKernel, operands: &Operands<'_>) {
        let (g, Operands { x, y, .. }) = (&self.geometry, operands);
        let most = (MOST_RESULTS / g.groups).max(LEAST_COLUMNS);
        let columns = Split::within(y.size[1], most, 4);
        let taps = (y.place(g.batch, 0, 0) * g.groups).saturating_mul(self.taps());
        let job = |index| {
            let (rest, part) = divide(index, columns.count());
            let ((sample, row), columns) = (divide(rest, y.size[0]), columns.part(part));
            // SAFETY: the caller's promise, and these positions lie within `y`.
            unsafe {
                kernel(&RowArgs {
                    geometry: g,
                    x: x.at(sample, 0, 0),
                    row,
                    columns: columns.clone(),
                    y: y.at(sample, row, 0),
                    weights: operands.weights,
                    bias: operands.bias,
                });
                let results = y.at(sample, row, columns.start);
                operands
                    .stages
                    .apply(results.into(), Shape::new(columns.len(), g.groups));
            }
        };
        let (workers, jobs) = (
            self.driver.workers(taps, TAP_COST),
            g.batch * y.size[0] * columns.count(),
        );
        // SAFETY: jobs share no element of `y`.
        unsafe { workers.share(jobs, &|_, jobs| jobs.for_each(job)) }
    }
}
