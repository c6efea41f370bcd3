//! Holding records, and destroying them when the last reference goes.

use core::mem::ManuallyDrop;
use core::ops::Deref;

use super::records::{Node, Record, Region, Saved, TensorRecord, Track, for_each_reference};
use super::tables::{CELL, Doomed, Link};
use super::{AUTOGRAD, Context};
use crate::pattern::Pattern;
use crate::{Error, Result, error};

/// One count on a record, given back when dropped.
pub(crate) struct Held<'c, T> {
    pub(crate) ctx: &'c Context<'c>,
    link: Link<T>,
}

impl<T> Held<'_, T> {
    #[inline(always)]
    pub(crate) fn link(&self) -> Link<T> {
        self.link
    }

    /// Passes the count on to whatever stores the link.
    #[inline(always)]
    pub(crate) fn into_link(self) -> Link<T> {
        ManuallyDrop::new(self).link
    }
}

impl<T: Record> Deref for Held<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.link
    }
}

impl<T> Clone for Held<'_, T> {
    #[inline]
    fn clone(&self) -> Self {
        self.ctx.hold(self.link)
    }
}

impl<T> Drop for Held<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.ctx.release(self.link.erased());
    }
}

impl<'c> Context<'c> {
    /// Stores a record. `record` runs only if there is room, so it may take counts.
    #[inline(always)]
    pub(crate) fn insert<T: Record>(&'c self, record: impl FnOnce() -> T) -> Result<Held<'c, T>> {
        match self.cells.insert(record) {
            Some(link) => Ok(self.adopt(link)),
            None => Err(self.tables_full(T::TAG.cells())),
        }
    }

    /// Stores a copy of a pattern.
    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline)]
    pub(crate) fn keep(&'c self, pattern: &Pattern) -> Result<Held<'c, Pattern>> {
        self.insert(|| *pattern)
    }

    #[cold]
    #[inline(never)]
    pub(super) fn tables_full(&self, cells: usize) -> Error {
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
        self.adopt(link.retained())
    }

    /// Takes over the count of a link that was removed from a record.
    #[inline(always)]
    pub(crate) fn adopt<T>(&'c self, link: Link<T>) -> Held<'c, T> {
        Held { ctx: self, link }
    }

    /// Gives back the count of a link that was removed from a record.
    #[inline]
    pub(crate) fn let_go<T>(&self, link: Option<Link<T>>) {
        if let Some(link) = link {
            self.release(link.erased());
        }
    }

    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline)]
    fn release(&self, link: Link) {
        if link.drop_reference() {
            self.destroy(link);
        }
    }

    #[inline(never)]
    fn destroy(&self, record: Link) {
        // Most tensors go as they came: untracked, and alone with their region in one pair.
        if let Some(tensor) = record.downcast::<TensorRecord>()
            && let (region, pattern) = (tensor.region, tensor.pattern)
            && region.count().get() == 1
            && region.shares_pair_with(tensor)
            && tensor.graphs.get().is_empty()
            && region.owner.get().is_none()
        {
            self.deallocate(&region);
            self.cells.remove_pair(region.erased());
            if pattern.drop_reference() {
                self.cells.remove_pair(pattern.erased());
            }
        } else {
            self.destroy_all_from(record);
        }
    }

    /// Destroys a record, and every other that only it kept.
    #[cfg_attr(not(target_os = "none"), inline(never))]
    fn destroy_all_from(&self, first: Link) {
        let mut doomed = Doomed::new(&self.cells);
        let mut next = Some(first);
        while let Some(record) = next {
            self.unhook(record);
            for_each_reference(record, |link, _| {
                if link.drop_reference() {
                    doomed.push(link);
                }
            });
            self.cells.remove(record);
            next = doomed.pop();
        }
        self.run_callbacks();
    }

    /// Undoes whatever refers to a dying record without counting it.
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
