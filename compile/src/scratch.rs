//! The scratch that devices ask for during a replay.

#![allow(unsafe_code)]

use std::alloc::Layout as Request;
use std::cell::Cell;
use std::ptr::NonNull;

use demitasse_core::storage::AddressSpace;
use demitasse_core::{Result, Storage};

use crate::layout::BLOCK_ALIGN;

/// Serves a task's scratch from the end of the work memory. What does not fit there, as after a pass
/// has changed a task, comes from the device's storage.
pub(crate) struct Scratch<'c> {
    storage: &'c dyn Storage,
    start: *mut u8,
    bytes: usize,
    /// Where the last block ends, or would if all had fitted.
    end: Cell<usize>,
    blocks: Cell<usize>,
    peak: Cell<usize>,
}

impl<'c> Scratch<'c> {
    /// How much there should be, if a task has asked for more than there is.
    pub fn wanted(&self) -> Option<usize> {
        Some(self.peak.get()).filter(|&peak| peak > self.bytes)
    }

    /// `start` has the [`BLOCK_ALIGN`], and nothing else uses `bytes` bytes from there.
    pub fn new(storage: &'c dyn Storage, start: *mut u8, bytes: usize) -> Self {
        let [end, blocks, peak] = Default::default();
        Self {
            storage,
            start,
            bytes,
            end,
            blocks,
            peak,
        }
    }
}

// SAFETY: a block is either the storage's, or lies in the bytes that `new` was given. There it starts
// after all earlier blocks, since `end` goes back only when none is live.
unsafe impl Storage for Scratch<'_> {
    fn allocate(&self, request: Request) -> Result<NonNull<u8>> {
        let offset = self.end.get().next_multiple_of(request.align());
        let end = offset.saturating_add(request.size());
        let own = NonNull::new(self.start.wrapping_add(offset));
        let block = match own.filter(|_| end <= self.bytes && request.align() <= BLOCK_ALIGN) {
            Some(block) => block,
            None => self.storage.allocate(request)?,
        };
        self.end.set(end);
        self.blocks.update(|blocks| blocks + 1);
        self.peak.update(|peak| peak.max(end));
        Ok(block)
    }

    unsafe fn release(&self, block: NonNull<u8>, request: Request) {
        if block.addr().get().wrapping_sub(self.start.addr()) >= self.bytes {
            // SAFETY: it is not ours, so `allocate` got it from the storage.
            unsafe { self.storage.release(block, request) }
        }
        self.blocks.update(|blocks| blocks - 1);
        if self.blocks.get() == 0 {
            self.end.set(0);
        }
    }

    fn address_space(&self) -> AddressSpace {
        self.storage.address_space()
    }
}
