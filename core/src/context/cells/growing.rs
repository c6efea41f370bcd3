//! Tables that take their cells from a heap as they are needed, for the hosted contexts.
//!
//! Records never move, so the tables grow by chunks. Each chunk after the first doubles them.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;

use super::link::{ALIGN, CELL, cells_in};
use crate::Storage;
use crate::platform::FIRST_TABLE_CELLS;

/// Enough for every index that a `u32` holds.
const CHUNKS: usize = (u32::BITS - FIRST_TABLE_CELLS.ilog2()) as usize + 1;

/// The tables of [`Context::growing`](crate::Context::growing). This is for the crate `demitasse`
/// alone, and may change.
pub struct GrowingTables {
    source: &'static dyn Storage,
    /// In cells.
    limit: usize,
    chunks: [Cell<NonNull<u8>>; CHUNKS],
    /// How many of the chunks there are.
    len: Cell<usize>,
    pub(super) shrinks_when_empty: Cell<bool>,
}

impl GrowingTables {
    /// Tables of no bytes yet, that may grow to `most_bytes`.
    ///
    /// # Safety
    ///
    /// `source` gives host memory, and does not call the context of these tables.
    pub unsafe fn new(source: &'static dyn Storage, most_bytes: usize) -> Self {
        Self {
            source,
            limit: cells_in(most_bytes),
            chunks: [const { Cell::new(NonNull::dangling()) }; CHUNKS],
            len: Cell::new(0),
            shrinks_when_empty: Cell::new(false),
        }
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    /// The index of a chunk's first cell, or the limit if that is lower.
    pub(super) fn start_of(&self, chunk: usize) -> usize {
        let start = chunk
            .checked_sub(1)
            .map_or(0, |doublings| (FIRST_TABLE_CELLS as u64) << doublings);
        start.min(self.limit as u64) as usize
    }

    fn layout_of(&self, chunk: usize) -> Option<Layout> {
        let cells = self.start_of(chunk + 1) - self.start_of(chunk);
        Layout::from_size_align(cells * CELL, ALIGN)
            .ok()
            .filter(|_| cells > 0)
    }

    /// The place of the cell after those in use, unless the limit or the source refuses it.
    pub(super) fn reach(&self, index: usize) -> Option<NonNull<u8>> {
        let len = self.len.get();
        if index >= self.start_of(len) {
            let layout = self.layout_of(len)?;
            self.chunks[len].set(self.source.allocate(layout).ok()?);
            self.len.set(len + 1);
        }
        Some(self.place(index))
    }

    /// `index` has been reached.
    pub(super) fn place(&self, index: usize) -> NonNull<u8> {
        let chunk = (index / FIRST_TABLE_CELLS)
            .checked_ilog2()
            .map_or(0, |log| log as usize + 1);
        // SAFETY: the chunk has been allocated, and holds that cell.
        unsafe {
            self.chunks[chunk]
                .get()
                .add((index - self.start_of(chunk)) * CELL)
        }
    }

    /// The later chunks are the larger, so the search mostly ends at once.
    pub(super) fn index_of(&self, place: NonNull<u8>) -> Option<usize> {
        (0..self.len.get()).rev().find_map(|chunk| {
            let offset = place
                .addr()
                .get()
                .wrapping_sub(self.chunks[chunk].get().addr().get());
            let index = self.start_of(chunk) + offset / CELL;
            (index < self.start_of(chunk + 1)).then_some(index)
        })
    }

    /// Gives every chunk back.
    ///
    /// # Safety
    ///
    /// No cell is used again before it has been reached anew.
    pub(super) unsafe fn shrink(&self) {
        for chunk in 0..self.len.replace(0) {
            if let Some(layout) = self.layout_of(chunk) {
                // SAFETY: `reach` got it from the source with this layout.
                unsafe { self.source.release(self.chunks[chunk].get(), layout) };
            }
        }
    }
}

impl Drop for GrowingTables {
    fn drop(&mut self) {
        // SAFETY: the context borrowed the tables, so it is gone.
        unsafe { self.shrink() }
    }
}

impl core::fmt::Debug for GrowingTables {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("GrowingTables").finish_non_exhaustive()
    }
}
