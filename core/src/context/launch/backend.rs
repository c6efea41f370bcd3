//! A device paired with its storage.

#![allow(unsafe_code)]

use super::routine::{Kernel, Routine};
use super::user_kernel;
use crate::device::{Device, Direction, Operand, Outcome, Params, Task};
use crate::storage::{AddressSpace, Storage};
use crate::{Result, error};

#[derive(Clone, Copy)]
pub(crate) struct Backend<'c> {
    pub device: &'c dyn Device,
    pub storage: &'c dyn Storage,
    pub space: AddressSpace,
}

impl<'c> Backend<'c> {
    pub(crate) fn new(device: &'c dyn Device, storage: &'c dyn Storage) -> Result<Self> {
        let space = device.address_space();
        if space != storage.address_space() {
            return Err(error!(
                Device,
                "the device cannot read this storage: give it one of its own address space"
            ));
        }
        Ok(Self {
            device,
            storage,
            space,
        })
    }

    /// Offers a task to the device, and runs the portable kernel if it declines.
    ///
    /// # Safety
    ///
    /// The operands keep what [`Task`] documents for the routine's kind, in this address space. For
    /// a user's kernel, the output is zeroed, contiguous from index 0 and out of reach of any
    /// handle, and the inputs are locked.
    #[inline]
    pub(crate) unsafe fn launch(
        &self,
        routine: &Routine,
        params: &Params,
        inputs: &[Operand<'_>],
        output: Operand<'_>,
    ) -> Result {
        let task = Task {
            name: routine.name,
            kind: routine.kind,
            params,
            inputs,
            output,
            storage: self.storage,
            portable: routine.portable(),
        };
        let is_host = self.space == AddressSpace::Host;
        match (self.device.run(&task)?, routine.kernel) {
            (Outcome::Done, _) => Ok(()),
            // SAFETY: the caller's promise, on host memory.
            (_, Kernel::Builtin(kernel)) if is_host => unsafe { kernel(&task) },
            // SAFETY: as above.
            (_, Kernel::User(kernel)) if is_host => unsafe { user_kernel::run(kernel, &task) },
            _ => Err(error!(
                Unsupported,
                "the device does not run this on {}: use to_device",
                output.dtype()
            )),
        }
    }

    /// Copies bytes between the host and this address space.
    ///
    /// # Safety
    ///
    /// Both addresses are valid for `bytes` bytes, each on its own side, and do not overlap.
    pub(crate) unsafe fn transfer(
        &self,
        direction: Direction,
        from: *const u8,
        to: *mut u8,
        bytes: usize,
    ) -> Result {
        // SAFETY: the caller's promise. A dry run follows only the host's address.
        unsafe {
            match (self.space, direction) {
                (AddressSpace::Host, _) => to.copy_from_nonoverlapping(from, bytes),
                (AddressSpace::Device(_), _) => self.device.transfer(direction, from, to, bytes)?,
                (AddressSpace::Nowhere, Direction::ToHost) => to.write_bytes(0, bytes),
                (AddressSpace::Nowhere, Direction::ToDevice) => {}
            }
        }
        Ok(())
    }
}
