//! A device that computes nothing, with a storage that holds nothing.

use core::alloc::Layout;
use core::cell::Cell;
use core::fmt;
use core::num::NonZero;
use core::ptr::NonNull;

use demitasse_core::device::{Outcome, Task};
use demitasse_core::storage::AddressSpace;
use demitasse_core::{Device, Error, Portable, Result, Storage};

/// Both a device and a storage, on which a program runs at once and takes no data memory. Every
/// value read from it is zero. [`Planner`](super::Planner) has an example.
///
/// It sees every block but a device's kernel scratch. The portable kernels take none, so for them
/// it is exact. To plan for a device that does, record a real run on that device.
pub struct DryRun<'a> {
    device: &'a dyn Device,
    blocks: Cell<usize>,
}

impl<'a> DryRun<'a> {
    /// Stands in for the portable kernels.
    pub const fn new() -> Self {
        Self::like(&Portable)
    }

    /// Stands in for a device that takes no scratch, by asking for the alignments that it likes.
    pub const fn like(device: &'a dyn Device) -> Self {
        Self {
            device,
            blocks: Cell::new(0),
        }
    }
}

impl Default for DryRun<'_> {
    fn default() -> Self {
        Self::new()
    }
}

// SAFETY: nobody follows an address that is nowhere, so there is nothing to write.
unsafe impl Device for DryRun<'_> {
    fn run(&self, _: &Task<'_>) -> Result<Outcome> {
        Ok(Outcome::Done)
    }

    fn fuses(&self, name: &str) -> bool {
        self.device.fuses(name)
    }

    fn address_space(&self) -> AddressSpace {
        AddressSpace::Nowhere
    }

    fn alignment(&self, bytes: usize) -> usize {
        self.device.alignment(bytes)
    }
}

// SAFETY: nobody follows an address that is nowhere. Blocks of one layout have different addresses.
unsafe impl Storage for DryRun<'_> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        let number = self.blocks.get().checked_add(1);
        let address = number.and_then(|number| NonZero::new(number.checked_mul(layout.align())?));
        let address = address.ok_or_else(|| Error::out_of_memory(layout.size(), None))?;
        self.blocks.update(|blocks| blocks + 1);
        Ok(NonNull::without_provenance(address))
    }

    unsafe fn release(&self, _: NonNull<u8>, _: Layout) {}

    fn address_space(&self) -> AddressSpace {
        AddressSpace::Nowhere
    }
}

impl fmt::Debug for DryRun<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DryRun").finish_non_exhaustive()
    }
}
