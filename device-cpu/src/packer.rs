//! Packs the frozen weights of a captured program, for the kernels that gain by it.

use demitasse_core::device::{Kind, Outcome, Packer, Packing, StageOffer, Task};
use demitasse_core::{DType, Result};

use crate::driver::Driver;
use crate::integer::Integers;
use crate::vector::Float;
use crate::window::Layer;
use crate::{Cpu, dispatch};

// SAFETY: a kernel with a pack reads that in the place of the inputs that it was made from.
unsafe impl Packer for Cpu {
    fn plan(&self, task: &Task<'_>, frozen: u8) -> Option<Packing> {
        if let Some(integers) = Integers::of(self, task, None) {
            return integers.plan(frozen);
        }
        let kernel_set = self.kernel_set?;
        match task.output().dtype() {
            DType::F64 => Driver::new(self, &kernel_set.double, task).plan(frozen),
            _ => Driver::new(self, &kernel_set.single, task).plan(frozen),
        }
    }

    unsafe fn pack(&self, task: &Task<'_>, _: Packing, to: *mut u8) {
        let Some(kernel_set) = self.kernel_set else {
            return;
        };
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(integers) = Integers::of(self, task, None) {
                return integers.pack(to);
            }
            match task.output().dtype() {
                DType::F64 => Driver::new(self, &kernel_set.double, task).pack(to),
                _ => Driver::new(self, &kernel_set.single, task).pack(to),
            }
        }
    }

    unsafe fn run(
        &self,
        task: &Task<'_>,
        packed: Option<*const u8>,
        stages: Option<StageOffer<'_>>,
    ) -> Result<Outcome> {
        let done = (self.kernel_set)
            .and_then(|kernel_set| dispatch::run_any(self, kernel_set, task, packed, stages));
        Ok(dispatch::outcome(done))
    }
}

impl<T: Float> Driver<'_, T> {
    fn plan(&self, frozen: u8) -> Option<Packing> {
        match self.task.kind() {
            Kind::MatMul => self.plan_panels(frozen),
            _ => Layer::of(self)?.plan(frozen),
        }
    }

    /// # Safety
    ///
    /// As for [`Packer::pack`].
    unsafe fn pack(&self, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.task.kind() {
                Kind::MatMul => self.pack_panels(to),
                _ => Layer::of(self).expect("it has a plan").pack(to),
            }
        }
    }
}
