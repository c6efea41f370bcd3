//! Holding records, and destroying them when the last reference goes.

#![allow(unsafe_code)]

use core::mem::ManuallyDrop;
use core::ops::Deref;

use super::context::Context;
use crate::context::AUTOGRAD;
use crate::context::cells::{CELL, Counted, Dead, DeadStack, Link, Optional, Record};
use crate::context::records::{Node, Region, Saved, TensorRecord, Track, dismantle};
use crate::pattern::Pattern;
use crate::platform::SAVED_INDEX;
use crate::{Error, Result, error};

/// One count on a record, given back when dropped.
pub(crate) struct Held<'c, T> {
    pub(crate) ctx: &'c Context<'c>,
    counted: ManuallyDrop<Counted<T>>,
}

impl<T> Held<'_, T> {
    #[inline(always)]
    pub(crate) fn link(&self) -> Link<T> {
        self.counted.link()
    }

    /// Gives up the count, for a record to store.
    #[inline(always)]
    pub(crate) fn into_counted(self) -> Counted<T> {
        // SAFETY: `self` is not dropped, so the count is taken once.
        unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).counted) }
    }
}

impl<T: Record> Deref for Held<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.counted
    }
}

impl<T> Clone for Held<'_, T> {
    #[inline]
    fn clone(&self) -> Self {
        self.ctx.hold(self.link())
    }
}

impl<T> Drop for Held<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let counted = unsafe { ManuallyDrop::take(&mut self.counted) };
        self.ctx.release(counted);
    }
}

impl<'c> Context<'c> {
    /// Stores a record. `record` runs only if there is room, so it may take counts.
    #[inline(always)]
    pub(crate) fn insert<T: Record>(&'c self, record: impl FnOnce() -> T) -> Result<Held<'c, T>> {
        match self.cells.insert(record) {
            Some(counted) => Ok(self.adopt(counted)),
            None => Err(self.tables_full(T::TAG.cells())),
        }
    }

    /// Stores a copy of a pattern.
    #[cfg_attr(small_code, inline(never))]
    #[cfg_attr(not(small_code), inline)]
    pub(crate) fn keep(&'c self, pattern: &Pattern) -> Result<Held<'c, Pattern>> {
        self.insert(|| *pattern)
    }

    #[cold]
    #[inline(never)]
    pub(super) fn tables_full(&self, cells: usize) -> Error {
        #[cfg(feature = "growing-tables")]
        if self.cells.peak() < self.cells.capacity() {
            return error!(
                TablesFull,
                "the system has no memory for tables beyond {} bytes ({} recorded operations): free some, or use no_grad",
                self.cells.peak() * CELL,
                self.entries.get()
            );
        }
        error!(
            TablesFull,
            "tables are full ({} bytes, {} recorded operations): enlarge them, or use no_grad; asked for {} more bytes",
            self.cells.capacity() * CELL,
            self.entries.get(),
            cells * CELL
        )
    }

    /// Takes a new count on a record.
    #[inline(always)]
    pub(crate) fn hold<T>(&'c self, link: Link<T>) -> Held<'c, T> {
        self.adopt(link.counted())
    }

    /// Takes over a count, as one that was taken out of a record.
    #[inline(always)]
    pub(crate) fn adopt<T>(&'c self, counted: Counted<T>) -> Held<'c, T> {
        Held {
            ctx: self,
            counted: ManuallyDrop::new(counted),
        }
    }

    /// Gives back a count, and destroys the record if it was the last.
    #[inline(always)]
    pub(crate) fn release<T>(&self, counted: Counted<T>) {
        self.release_erased(counted.erased());
    }

    /// Empties a field of a record, and gives back its count.
    #[inline]
    pub(crate) fn clear<T>(&self, field: &Optional<T>) {
        if let Some(counted) = field.take() {
            self.release(counted);
        }
    }

    #[cfg_attr(small_code, inline(never))]
    #[cfg_attr(not(small_code), inline)]
    fn release_erased(&self, counted: Counted) {
        if let Some(dead) = counted.release() {
            self.destroy(dead);
        }
    }

    #[inline(never)]
    fn destroy(&self, dead: Dead) {
        let other = match dead.downcast::<TensorRecord>() {
            Ok(tensor) if is_alone_with_region(tensor.link()) => {
                self.deallocate(&tensor.link().region);
                let (tensor, vacant) = tensor.take();
                self.cells.remove_two(tensor.region, vacant);
                return self.cells.discard(tensor.pattern);
            }
            Ok(tensor) => tensor.erased(),
            Err(other) => other,
        };
        self.destroy_all_from(other);
    }

    /// Destroys a record, and every other that only it kept.
    #[cfg_attr(not(small_code), inline(never))]
    fn destroy_all_from(&self, first: Dead) {
        let mut waiting = DeadStack::new(&self.cells);
        let mut next = Some(first);
        while let Some(record) = next {
            self.unhook(record.link());
            self.cells.remove(dismantle(record, |counted| {
                if let Some(dead) = counted.release() {
                    waiting.push(dead);
                }
            }));
            next = waiting.pop();
        }
        self.run_callbacks();
    }

    pub(super) fn unlist_saved(&self, saved: Link<Saved>) {
        let region = saved.region.get();
        region.unlist(saved);
        if !region.has_saved_values() {
            self.drop_index(&region);
        }
    }

    /// The index's tree is empty.
    pub(super) fn drop_index(&self, region: &Region) {
        if SAVED_INDEX && let Some(index) = region.index.take() {
            self.cells.discard(index);
        }
    }

    /// Takes a dying record out of the lists and totals that know of it without holding a count.
    #[inline(always)]
    fn unhook(&self, record: Link) {
        if let Some(region) = record.downcast::<Region>() {
            self.release_memory(&region);
        } else if !AUTOGRAD {
        } else if let Some(tensor) = record.downcast::<TensorRecord>() {
            if !tensor.graphs.get().is_empty() {
                tensor.region.tracked_bases.update(|count| count - 1);
            }
        } else if let Some(track) = record.downcast::<Track>() {
            self.graphs[track.node.graph].tracks.remove(track);
            track.node.leaf.set(None);
        } else if let Some(node) = record.downcast::<Node>() {
            self.entries
                .update(|count| count - usize::from(node.operation.get().is_some()));
        } else if let Some(saved) = record.downcast::<Saved>() {
            self.unlist_saved(saved);
        }
    }
}

/// Whether a tensor is still as an operation made it: untracked, and the only user of a region that
/// shares its pair of cells. Most die so, and are freed in one step.
#[inline(always)]
fn is_alone_with_region(tensor: Link<TensorRecord>) -> bool {
    let region = tensor.region.link();
    region.count() == 1
        && region.shares_pair_with(tensor)
        && tensor.graphs.get().is_empty()
        && region.owner.get().is_none()
}
