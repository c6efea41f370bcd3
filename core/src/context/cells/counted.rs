//! The types that own reference counts.
//!
//! A count is a [`Counted`], which cannot be copied, so it cannot be given back twice. The last one
//! becomes a [`Dead`], which hands out the counts in the record's fields and becomes a [`Vacant`].
//! Only that can go back to the allocator.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::mem::ManuallyDrop;
use core::ops::Deref;

use super::link::{Link, Record};

/// One count on a record: it lives at least until this is [released](Self::release).
///
/// It is one word, for the fields of records, and so cannot reach the allocator when dropped. That
/// would leak the record, and panics in a debug build. Local variables use `Held` instead.
#[must_use = "a count must be stored or released"]
pub(crate) struct Counted<T = ()>(pub(super) Link<T>);

#[cfg(debug_assertions)]
impl<T> Drop for Counted<T> {
    fn drop(&mut self) {
        panic!("a count was dropped without being released");
    }
}

impl<T> Link<T> {
    /// Takes a new count. A count that reaches its limit stays there, and the record stays for good.
    #[inline(always)]
    pub fn counted(self) -> Counted<T> {
        let count = &self.header().count;
        count.set(count.get().saturating_add(1));
        Counted(self)
    }
}

impl<T> Counted<T> {
    #[inline(always)]
    pub fn link(&self) -> Link<T> {
        self.0
    }

    #[inline(always)]
    pub(super) fn forget(self) -> Link<T> {
        ManuallyDrop::new(self).0
    }

    #[inline(always)]
    pub fn erased(self) -> Counted {
        Counted(self.forget().erased())
    }

    /// Gives the count back. If it was the last, the caller must destroy the record.
    #[inline(always)]
    pub fn release(self) -> Option<Dead<T>> {
        let link = self.forget();
        let count = link.count();
        if 1 < count && count < u32::MAX {
            link.header().count.set(count - 1);
        }
        if count == 1 { Some(Dead(link)) } else { None }
    }
}

impl<T: Record> Deref for Counted<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> PartialEq for Counted<T> {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

/// A count that may be absent, and can be changed through `&self`.
pub(crate) struct Optional<T>(Cell<Option<Counted<T>>>);

impl<T> Optional<T> {
    #[inline(always)]
    pub const fn none() -> Self {
        Self(Cell::new(None))
    }

    #[inline(always)]
    pub fn get(&self) -> Option<Link<T>> {
        // SAFETY: nothing can change the cell while the reference lives.
        Some(unsafe { &*self.0.as_ptr() }.as_ref()?.0)
    }

    #[inline(always)]
    #[must_use = "a count must be stored or released"]
    pub fn take(&self) -> Option<Counted<T>> {
        self.0.take()
    }

    /// Stores a count where there is none.
    #[inline(always)]
    pub fn put(&self, counted: impl Into<Option<Counted<T>>>) {
        self.0.set(counted.into());
    }

    #[inline(always)]
    pub fn into_inner(self) -> Option<Counted<T>> {
        self.0.into_inner()
    }
}

/// A count that can be exchanged for another through `&self`.
pub(crate) struct Replaceable<T>(Cell<Counted<T>>);

impl<T> Replaceable<T> {
    #[inline(always)]
    pub const fn new(counted: Counted<T>) -> Self {
        Self(Cell::new(counted))
    }

    #[inline(always)]
    pub fn get(&self) -> Link<T> {
        // SAFETY: nothing can change the cell while it is read.
        unsafe { (*self.0.as_ptr()).0 }
    }

    #[inline(always)]
    pub fn replace(&self, counted: Counted<T>) -> Counted<T> {
        self.0.replace(counted)
    }

    #[inline(always)]
    pub fn into_inner(self) -> Counted<T> {
        self.0.into_inner()
    }
}

/// A record whose last count has gone. It can still be read.
#[must_use = "a dead record must be destroyed"]
pub(crate) struct Dead<T = ()>(pub(super) Link<T>);

impl<T> Dead<T> {
    #[inline(always)]
    pub fn link(&self) -> Link<T> {
        self.0
    }

    #[inline(always)]
    pub fn erased(self) -> Dead {
        Dead(self.0.erased())
    }

    /// Gives up a record that owns no counts.
    #[inline(always)]
    pub fn vacate(self) -> Vacant {
        Vacant(self.0.erased())
    }

    /// Moves the record out of its cells, with the counts that it owns.
    #[inline(always)]
    pub fn take(self) -> (T, Vacant)
    where
        T: Record,
    {
        // SAFETY: there is one `Dead` for a record and this consumes it, so it is moved out once.
        let record = unsafe { core::ptr::read::<T>(&*self.0) };
        (record, self.vacate())
    }
}

impl Dead {
    #[inline(always)]
    pub fn downcast<T: Record>(self) -> Result<Dead<T>, Self> {
        self.0.try_cast().map(Dead).map_err(Dead)
    }
}

/// The cells of a record that has been destroyed.
#[must_use = "the cells must go back to the allocator"]
pub(crate) struct Vacant(pub(super) Link);
