//! Runs kernels on raw operands, with no tensors.

#![allow(unsafe_code)]

use super::Kernel;
use crate::context::launch::Backend;
use crate::device::{Device, Direction, Geometry, Operand, Params, Task, Window};
use crate::pattern::Pattern;
use crate::storage::{AddressSpace, Storage};
use crate::{Context, DType, DeviceId, Result};

/// One of a context's devices, with its storage.
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations)]
pub struct Launcher<'c>(Backend<'c>);

/// The elements of `pattern`, with memory index 0 at `address`.
#[inline]
pub const fn operand(address: *mut u8, pattern: &Pattern, dtype: DType) -> Operand<'_> {
    Operand::new(address, pattern, dtype)
}

/// A task as a device would be handed it.
///
/// # Safety
///
/// Either the operands keep what [`Task`] documents, or nothing runs the task or follows its addresses.
pub unsafe fn task<'a>(
    kernel: &Kernel,
    params: &'a Params,
    inputs: &'a [Operand<'a>],
    output: Operand<'a>,
    storage: &'a dyn Storage,
) -> Task<'a> {
    Task {
        name: kernel.name(),
        kind: kernel.kind(),
        params,
        inputs,
        output,
        storage,
        portable: kernel.routine.portable(),
    }
}

impl<'c> Launcher<'c> {
    /// That of one device.
    pub fn of(ctx: &Context<'c>, device: DeviceId) -> Result<Self> {
        ctx.backend(device).copied().map(Self)
    }

    /// What runs the tasks.
    pub fn device(&self) -> &'c dyn Device {
        self.0.device
    }

    /// Where its memory comes from.
    pub fn storage(&self) -> &'c dyn Storage {
        self.0.storage
    }

    /// Runs a kernel, with scratch from `storage`. If it [wants zeros](Kernel::wants_zeros), its
    /// output is zeroed first.
    ///
    /// # Safety
    ///
    /// The operands keep what [`Task`] documents for the kernel's kind, and they and `storage` are in
    /// the device's address space. Nothing else uses the output or writes the inputs meanwhile.
    #[inline]
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        params: &Params,
        inputs: &[Operand<'_>],
        output: Operand<'_>,
        storage: &dyn Storage,
    ) -> Result {
        // Elsewhere no safe kernel runs, and a device does not read its output.
        if kernel.wants_zeros() && self.0.space == AddressSpace::Host {
            assert!(output.pattern().is_contiguous() && output.pattern().offset() == 0);
            let bytes = output.pattern().numel() * output.dtype().size();
            // SAFETY: those are the output's elements, in host memory.
            unsafe { output.address::<u8>().write_bytes(0, bytes) };
        }
        // SAFETY: the caller's promise, and the zeros above.
        unsafe { Backend { storage, ..self.0 }.launch(&kernel.routine, params, inputs, output) }
    }

    /// Copies bytes to the device.
    ///
    /// # Safety
    ///
    /// `to` can be written for that many bytes, in the device's address space.
    pub unsafe fn upload(&self, bytes: &[u8], to: *mut u8) -> Result {
        // SAFETY: the caller's promise.
        unsafe { (self.0).transfer(Direction::ToDevice, bytes.as_ptr(), to, bytes.len()) }
    }

    /// Copies bytes from the device.
    ///
    /// # Safety
    ///
    /// `from` has that many initialised bytes, in the device's address space.
    pub unsafe fn download(&self, from: *const u8, bytes: &mut [u8]) -> Result {
        // SAFETY: the caller's promise.
        unsafe { (self.0).transfer(Direction::ToHost, from, bytes.as_mut_ptr(), bytes.len()) }
    }
}

/// The geometry of a window's task, or of one of another kind that has the first two inputs, the output
/// and the params of this `window`.
pub fn geometry(task: &Task<'_>, window: Window) -> Option<Geometry> {
    Geometry::of_padded(task).or_else(|| Geometry::read(task, window, task.params()))
}
