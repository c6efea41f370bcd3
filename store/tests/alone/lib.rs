//! The journal with no other code, as `store/check` builds it.

#![no_std]

#[allow(unused)]
#[path = "../../src/journal/mod.rs"]
mod journal;

use core::ops::Range;

use journal::{Flash, FlashError, Store};

/// Its sizes are unknown, so no check can be optimised away for them.
pub struct Driver {
    pub sizes: [usize; 3],
    pub read: fn(u32, &mut [u8]) -> bool,
    pub write: fn(u32, &[u8]) -> bool,
    pub erase: fn(u32) -> bool,
}

impl Flash for &Driver {
    fn word_size(&self) -> usize {
        self.sizes[0]
    }

    fn sector_size(&self) -> usize {
        self.sizes[1]
    }

    fn end(&self) -> usize {
        self.sizes[2]
    }

    fn read_words(&mut self, address: u32, bytes: &mut [u8]) -> Result<(), FlashError> {
        (self.read)(address, bytes).then_some(()).ok_or(FlashError)
    }

    fn write_words(&mut self, address: u32, bytes: &[u8]) -> Result<(), FlashError> {
        (self.write)(address, bytes).then_some(()).ok_or(FlashError)
    }

    fn erase_sector(&mut self, address: u32) -> Result<(), FlashError> {
        (self.erase)(address).then_some(()).ok_or(FlashError)
    }
}

#[inline(never)]
pub fn load_and_save(
    flash: &Driver,
    partition: Range<u32>,
    model: &[u8],
    state: &mut [u8],
) -> bool {
    Store::new(flash, partition, model).is_ok_and(|mut store| {
        store.load_bytes(&mut [state]).is_ok() && store.save_bytes(&[state]).is_ok()
    })
}
