//! Giving outside memory back to its owners, at moments when their callbacks may use the context.

#![allow(unsafe_code)]

use super::context::Context;
use crate::context::cells::Link;
use crate::context::records::{Contents, Region};

/// Marks an operation or a backward pass as under way. Until the last guard is dropped, some records
/// are not yet linked into the tables, so release callbacks wait.
pub(crate) struct Busy<'c>(&'c Context<'c>);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.busy.set(self.0.busy.get() - 1);
        self.0.run_callbacks();
    }
}

impl<'c> Context<'c> {
    pub(crate) fn busy(&'c self) -> Busy<'c> {
        self.busy.set(self.busy.get() + 1);
        Busy(self)
    }

    /// Makes every later use of outside memory an error.
    pub(super) fn end_loan(&self, region: &Region) {
        region.contents.set(Contents::Returned);
        self.release_memory(region);
    }

    /// Returns a region's block to its storage, or queues its owner's callback.
    #[inline]
    pub(super) fn release_memory(&self, region: &Region) {
        self.deallocate(region);
        if let Some(owner) = region.owner.take() {
            owner.next.put(self.callbacks.take());
            self.callbacks.put(owner);
        }
    }

    #[inline]
    pub(super) fn run_callbacks(&self) {
        if self.callbacks.get().is_some() {
            self.call_back();
        }
    }

    /// Empties the queue, unless that must wait. A callback never starts inside another: it would
    /// interrupt that one's operations, and a chain of them would recurse.
    #[cold]
    fn call_back(&self) {
        /// Runs the rest of the queue if a callback panics.
        struct InCallback<'a, 'c>(&'a Context<'c>);

        impl Drop for InCallback<'_, '_> {
            fn drop(&mut self) {
                self.0.in_callback.set(false);
                self.0.run_callbacks();
            }
        }

        if self.busy.get() > 0 || self.in_callback.replace(true) {
            return;
        }
        let _guard = InCallback(self);
        while let Some(owner) = self.callbacks.take() {
            let (release, data) = (owner.release, owner.data);
            self.callbacks.put(owner.next.take());
            self.cells.discard(owner);
            // SAFETY: `Memory::on_release` promised that this call is sound once, and the region
            // that used the memory is gone or returned.
            unsafe { release(data) }
        }
    }

    /// Releases every region, even of tensors that were forgotten, and gives up the tables. After
    /// it the tables' bytes may be freed, and every operation fails for want of room.
    ///
    /// # Safety
    ///
    /// No tensor that exists now is used or dropped from now on, except by a release
    /// callback, and no operation or callback is under way. Tensors that a callback makes do not outlive it.
    pub unsafe fn shut_down(&self) {
        // A callback may drop or make tensors, so the walk repeats until it finds no owner.
        let regions = || self.cells.records().filter_map(Link::downcast::<Region>);
        while self.cells.used() > 0 && regions().any(|region| region.owner.get().is_some()) {
            for region in regions().filter(|region| region.owner.get().is_some()) {
                self.end_loan(&region);
                self.run_callbacks();
            }
        }
        if self.cells.used() > 0 {
            regions().for_each(|region| self.deallocate(&region));
        }
        self.cells.give_up();
        self.entries.set(0);
        self.graphs.forget_tracks();
    }
}
