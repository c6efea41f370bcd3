//! A doubly linked list threaded through records. It holds no counts: a record leaves when it dies.

use core::cell::Cell;

use super::link::{Link, Record};

pub(crate) struct Neighbours<T> {
    pub before: Cell<Option<Link<T>>>,
    pub after: Cell<Option<Link<T>>>,
}

impl<T> Neighbours<T> {
    pub(crate) const fn new() -> Self {
        Self {
            before: Cell::new(None),
            after: Cell::new(None),
        }
    }
}

pub(crate) trait Chained: Record + Sized {
    fn neighbours(&self) -> &Neighbours<Self>;
}

pub(crate) struct Chain<T>(Cell<Option<Link<T>>>);

impl<T: Chained> Chain<T> {
    pub(crate) const fn new() -> Self {
        Self(Cell::new(None))
    }

    #[inline]
    pub(crate) fn first(&self) -> Option<Link<T>> {
        self.0.get()
    }

    pub(crate) fn clear(&self) {
        self.0.set(None);
    }

    /// Newest first. The record just yielded may be removed.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Link<T>> + use<T> {
        core::iter::successors(self.first(), |link| link.neighbours().after.get())
    }

    #[inline]
    pub(crate) fn push(&self, link: Link<T>) {
        let after = self.0.replace(Some(link));
        link.neighbours().after.set(after);
        if let Some(after) = after {
            after.neighbours().before.set(Some(link));
        }
    }

    /// Does nothing to a record that was never pushed.
    #[inline]
    pub(crate) fn remove(&self, link: Link<T>) {
        let (before, after) = (
            link.neighbours().before.take(),
            link.neighbours().after.take(),
        );
        match before {
            Some(before) => before.neighbours().after.set(after),
            None if self.first() == Some(link) => self.0.set(after),
            None => {}
        }
        if let Some(after) = after {
            after.neighbours().before.set(before);
        }
    }
}
