//! The header that starts every record, and the pointer that leads to one.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ops::Deref;
use core::ptr::NonNull;

/// Bytes in a cell, where a pointer has `pointer_bytes`.
pub(crate) const fn cell_bytes(pointer_bytes: usize) -> usize {
    if pointer_bytes > 4 { 64 } else { 40 }
}

/// How many cells can be used of tables of this size.
pub(super) fn cells_in(bytes: usize) -> usize {
    // `DeadStack` keeps the index of a cell, plus 1, in a `u32`.
    (bytes / CELL).min(u32::MAX as usize - 1) & !1
}

pub(crate) const CELL: usize = cell_bytes(size_of::<usize>());
pub(super) const ALIGN: usize = 8;

/// Tells a record's type, and whether it takes one cell or a pair.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Tag(u8);

impl Tag {
    // Tags of one cell count down from here, and tags of a pair count up.
    pub(super) const FREE_CELL: Self = Self(15);
    pub(super) const FREE_PAIR: Self = Self(16);

    /// The tag of the `nth` type that takes one cell.
    pub const fn one_cell(nth: u8) -> Self {
        Self(Self::FREE_CELL.0 - 1 - nth)
    }

    /// The tag of the `nth` type that takes a pair.
    pub const fn pair(nth: u8) -> Self {
        Self(Self::FREE_PAIR.0 + 1 + nth)
    }

    #[inline(always)]
    pub const fn cells(self) -> usize {
        if self.0 >= Self::FREE_PAIR.0 { 2 } else { 1 }
    }
}

/// A type that cells can hold. No two have the same tag.
pub(crate) trait Record {
    const TAG: Tag;
}

#[repr(C, align(8))]
pub(super) struct Header {
    /// References to the record. Once there are none, `DeadStack` keeps its list here.
    pub count: Cell<u32>,
    tag: Tag,
    /// Whether this is the second cell of its pair.
    pub is_second: bool,
    /// In a debug build, tells this record from earlier ones in the same cell.
    serial: u16,
}

#[repr(C)]
struct Slot<T> {
    header: Header,
    record: T,
}

/// Points at a record, and does not keep it alive. `Link<()>` leads to a record of any type.
///
/// A link is followed only while the code that follows it owns a [`Counted`](super::Counted) of the
/// record, or of one that keeps it. In a debug build the pointer's spare bits hold the record's
/// serial number, so a stale link panics even if another record has taken its cell. Records change
/// only through `Cell`s, so no `&mut` to one ever exists.
pub(crate) struct Link<T = ()>(NonNull<Slot<T>>);

impl<T> Clone for Link<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Link<T> {}

impl<T> PartialEq for Link<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

#[cfg(test)]
std::thread_local! {
    /// How many links this thread has followed: the work done on the tables.
    pub(crate) static FOLLOWED: Cell<u64> = const { Cell::new(0) };
}

impl<T: Record> Deref for Link<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        #[cfg(test)]
        FOLLOWED.set(FOLLOWED.get() + 1);
        // SAFETY: the record is alive, as the type's comment explains, and is a `T`.
        unsafe { &(*self.slot(Some(T::TAG))).record }
    }
}

impl<T> Link<T> {
    /// Starts a record with a count of 1.
    ///
    /// # Safety
    ///
    /// `place` starts as many cells as `T`'s tag asks for, and no reference points into them.
    #[inline(always)]
    pub(super) unsafe fn write(place: NonNull<u8>, is_second: bool, serial: u16, record: T) -> Self
    where
        T: Record,
    {
        const {
            assert!(size_of::<Slot<T>>() <= T::TAG.cells() * CELL && align_of::<Slot<T>>() <= ALIGN)
        };
        let header = Header {
            count: Cell::new(1),
            tag: T::TAG,
            is_second,
            serial,
        };
        // SAFETY: the caller's promise, with the size and alignment asserted above.
        unsafe {
            // One by one, or the header's padding would join the record in an unaligned copy.
            let slot = place.cast::<Slot<T>>().as_ptr();
            (&raw mut (*slot).header).write(header);
            (&raw mut (*slot).record).write(record);
            Self(Link::at(place).0.cast())
        }
    }

    /// The record's first cell. It is not read, so the link may be stale.
    #[inline(always)]
    pub(super) fn place(self) -> NonNull<u8> {
        if !cfg!(debug_assertions) {
            return self.0.cast();
        }
        let marked = self.0.as_ptr().cast::<u8>();
        // SAFETY: this is the cell's address again, which is not null.
        unsafe { NonNull::new_unchecked(marked.with_addr(without_serial(marked.addr()))) }
    }

    #[cfg(not(debug_assertions))]
    #[inline(always)]
    fn slot(self, _: Option<Tag>) -> *const Slot<T> {
        self.0.as_ptr()
    }

    /// Every debug build runs this all the time, unoptimised, so it makes few calls.
    #[cfg(debug_assertions)]
    fn slot(self, tag: Option<Tag>) -> *const Slot<T> {
        let marked = self.0.as_ptr() as usize;
        let address = without_serial(marked);
        let slot = (self.0.as_ptr() as *const u8).wrapping_sub(marked - address) as *const Slot<T>;
        // SAFETY: the cell is inside the tables, and a header was written to it.
        let (serial, Tag(found)) = unsafe { ((*slot).header.serial, (*slot).header.tag) };
        let is_other_type = matches!(tag, Some(Tag(wanted)) if wanted != found);
        assert!(
            with_serial(address, serial) == marked && !is_other_type,
            "a link outlived its record"
        );
        slot
    }

    #[inline(always)]
    pub(super) fn header(&self) -> &Header {
        // SAFETY: every cell that a link points at starts with an initialised header.
        unsafe { &*self.slot(None).cast() }
    }

    #[inline(always)]
    pub fn tag(self) -> Tag {
        self.header().tag
    }

    #[inline(always)]
    pub fn erased(self) -> Link {
        Link(self.0.cast())
    }

    /// How many references the record has.
    #[inline(always)]
    pub fn count(self) -> u32 {
        self.header().count.get()
    }

    /// Changes the count behind its owners' backs, wrapping round. Only a check of the counts may
    /// do that, and it puts them back.
    pub(in crate::context) fn shift_count(self, by: u32) {
        self.header().count.update(|count| count.wrapping_add(by));
    }

    /// Whether `second` has the other cell of the pair that this record starts.
    #[inline(always)]
    pub fn shares_pair_with<U>(self, second: Link<U>) -> bool {
        second.header().is_second && second.place().addr().get() - CELL == self.place().addr().get()
    }
}

impl Link {
    /// A link to whatever record a cell holds now.
    ///
    /// # Safety
    ///
    /// `place` is a cell that starts with a header.
    #[inline(always)]
    pub(super) unsafe fn at(place: NonNull<u8>) -> Self {
        if !cfg!(debug_assertions) {
            return Self(place.cast());
        }
        let cell = place.as_ptr();
        // SAFETY: the caller's promise. Setting more bits leaves the address other than null.
        unsafe {
            let marked = with_serial(cell.addr(), (*cell.cast::<Header>()).serial);
            Self(NonNull::new_unchecked(cell.with_addr(marked)).cast())
        }
    }

    #[inline(always)]
    pub fn downcast<T: Record>(self) -> Option<Link<T>> {
        self.try_cast().ok()
    }

    #[inline(always)]
    pub(super) fn try_cast<T: Record>(self) -> Result<Link<T>, Self> {
        match self.tag() == T::TAG {
            true => Ok(Link(self.0.cast())),
            false => Err(self),
        }
    }
}

/// Set in an address whose top 16 bits hold a serial number.
const SERIAL_ON_TOP: usize = 1;
const TOP: u32 = usize::BITS - u16::BITS;

/// Puts a serial number into the spare bits of a cell's address. Where the top 16 are not spare, as
/// on 32 bits, alignment leaves room for two bits of it.
#[inline(always)]
const fn with_serial(address: usize, serial: u16) -> usize {
    if usize::BITS == 64 && address >> TOP == 0 {
        address | (serial as usize) << TOP | SERIAL_ON_TOP
    } else {
        address | (serial as usize) << 1 & (ALIGN - 1)
    }
}

#[inline(always)]
const fn without_serial(marked: usize) -> usize {
    let spare_on_top = if marked & SERIAL_ON_TOP != 0 {
        u16::BITS
    } else {
        0
    };
    marked & usize::MAX >> spare_on_top & !(ALIGN - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_serial_number_leaves_any_address_whole() {
        for address in [8, 0x2000_0040, usize::MAX >> 16 & !7, usize::MAX & !7] {
            for serial in [0, 1, 2, 3, 0x8000, u16::MAX] {
                let marked = with_serial(address, serial);
                assert_eq!(without_serial(marked), address);
                assert_ne!(with_serial(address, serial.wrapping_add(1)), marked);
            }
        }
    }
}
