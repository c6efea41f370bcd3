//! The caller's bookkeeping bytes, cut into cells that hold counted records.
//!
//! A record takes one cell or an aligned pair. A freed cell joins its partner if that is free too,
//! so both sizes come and go in constant time. A new tensor and its region share a pair.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use super::chain::{Chain, Chained, Neighbours};
use super::records::{Record, Tag};

/// Bytes in a cell, where a pointer has `pointer_bytes`.
pub(super) const fn cell_bytes(pointer_bytes: usize) -> usize {
    if pointer_bytes > 4 { 64 } else { 40 }
}

pub(super) const CELL: usize = cell_bytes(size_of::<usize>());
const ALIGN: usize = 8;

/// `BYTES` of bookkeeping for a [`Context`](super::Context): its tensors, regions and tape.
///
/// It can be a `static` or a local. [`Context::usage`](super::Context::usage) tells how many bytes
/// a program needs.
#[repr(C, align(8))]
pub struct Tables<const BYTES: usize>([MaybeUninit<u8>; BYTES]);

impl<const BYTES: usize> Tables<BYTES> {
    /// Tables that nothing uses yet. Making them writes no memory.
    pub const fn new() -> Self {
        Self([MaybeUninit::uninit(); BYTES])
    }
}

impl<const BYTES: usize> Default for Tables<BYTES> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const BYTES: usize> Deref for Tables<BYTES> {
    type Target = [MaybeUninit<u8>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<const BYTES: usize> DerefMut for Tables<BYTES> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

#[repr(C, align(8))]
struct Header {
    /// References to the record. Once there are none, the place of the next record to destroy.
    count: Cell<u32>,
    tag: Tag,
    is_second: bool,
}

#[repr(C)]
struct Slot<T> {
    header: Header,
    record: T,
}

/// Points at a record. `Link<()>` is a link to a record of any type.
///
/// A link is followed only while its record is alive: while the code that follows it holds a count
/// on the record, or on one that keeps it. Debug builds check the tag each time. Records change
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

impl<T: Record> Deref for Link<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        debug_assert!(self.tag() == T::TAG, "a link outlived its record");
        // SAFETY: the record is alive, as the type's comment explains, and is a `T`.
        unsafe { &self.0.as_ref().record }
    }
}

impl<T> Link<T> {
    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: every cell that a link points at starts with an initialised header.
        unsafe { self.0.cast().as_ref() }
    }

    #[inline(always)]
    pub(super) fn tag(self) -> Tag {
        self.header().tag
    }

    #[inline(always)]
    pub(super) fn erased(self) -> Link {
        Link(self.0.cast())
    }

    pub(super) fn count(&self) -> &Cell<u32> {
        &self.header().count
    }

    /// Adds a reference. A count that reaches its limit stays there, and the record stays for good.
    #[inline(always)]
    pub(crate) fn retained(self) -> Self {
        self.count().set(self.count().get().saturating_add(1));
        self
    }

    /// Takes a reference away, and tells whether it was the last, after which the count means nothing.
    #[inline(always)]
    pub(super) fn drop_reference(self) -> bool {
        let count = self.count().get();
        if (2..u32::MAX).contains(&count) {
            self.count().set(count - 1);
        }
        count == 1
    }

    /// Whether `second` has the other cell of the pair that this record starts.
    #[inline(always)]
    pub(super) fn shares_pair_with<U>(self, second: Link<U>) -> bool {
        second.header().is_second && second.0.addr().get() - CELL == self.0.addr().get()
    }
}

impl Link {
    #[inline(always)]
    pub(super) fn downcast<T: Record>(self) -> Option<Link<T>> {
        (self.tag() == T::TAG).then_some(Link(self.0.cast()))
    }
}

/// A free cell whose partner is in use.
struct FreeCell(Neighbours<Self>);

impl Record for FreeCell {
    const TAG: Tag = Tag::FreeCell;
}

impl Chained for FreeCell {
    fn neighbours(&self) -> &Neighbours<Self> {
        &self.0
    }
}

struct FreePair {
    next: Option<Link<Self>>,
}

impl Record for FreePair {
    const TAG: Tag = Tag::FreePair;
}

/// The allocator of cells.
pub(super) struct Cells {
    start: NonNull<u8>,
    capacity: Cell<usize>,
    /// Cells from here on have never been touched, so an operating system need not back them.
    peak: Cell<usize>,
    used: Cell<usize>,
    free_cells: Chain<FreeCell>,
    free_pairs: Cell<Option<Link<FreePair>>>,
}

impl Cells {
    /// The result must not outlive the borrow of `bytes`, nor be used beside it.
    pub(super) fn new(bytes: &mut [MaybeUninit<u8>]) -> Self {
        let padding = bytes.as_ptr().addr().wrapping_neg() % ALIGN;
        let bytes = bytes.get_mut(padding..).unwrap_or_default();
        Self {
            // A place, counted from 1, must fit a header's count.
            capacity: Cell::new((bytes.len() / CELL).min(u32::MAX as usize - 1) & !1),
            start: NonNull::from(bytes).cast(),
            peak: Cell::new(0),
            used: Cell::new(0),
            free_cells: Chain::new(),
            free_pairs: Cell::new(None),
        }
    }

    pub(super) fn capacity(&self) -> usize {
        self.capacity.get()
    }

    pub(super) fn peak(&self) -> usize {
        self.peak.get()
    }

    pub(super) fn used(&self) -> usize {
        self.used.get()
    }

    /// Forgets every record, and never touches the bytes again.
    pub(super) fn give_up(&self) {
        [&self.capacity, &self.peak, &self.used]
            .iter()
            .for_each(|count| count.set(0));
        self.free_cells.clear();
        self.free_pairs.set(None);
    }

    /// Stores a record with a count of 1, unless the tables are full.
    #[inline(always)]
    pub(super) fn insert<T: Record>(&self, record: impl FnOnce() -> T) -> Option<Link<T>> {
        let (place, is_second) = if T::TAG.cells() == 2 {
            (self.take_pair()?, false)
        } else {
            self.take_cell()?
        };
        self.used.set(self.used.get() + T::TAG.cells());
        // SAFETY: the place was free, and has the cells that the tag asks for.
        Some(unsafe { Self::write(place, is_second, record()) })
    }

    /// Stores two records in one pair, which spares splitting it. The second is made from a link to
    /// the first, and takes over its count.
    #[inline(always)]
    pub(super) fn insert_two<T: Record, U: Record>(
        &self,
        first: impl FnOnce() -> T,
        second: impl FnOnce(Link<T>) -> U,
    ) -> Option<Link<U>> {
        const { assert!(T::TAG.cells() == 1 && U::TAG.cells() == 1) };
        let pair = self.take_pair()?;
        self.used.set(self.used.get() + 2);
        // SAFETY: both cells were free, and each record takes one.
        unsafe {
            let first = Self::write(pair, false, first());
            Some(Self::write(pair.add(CELL), true, second(first)))
        }
    }

    /// # Safety
    ///
    /// `place` starts as many cells as `T`'s tag asks for, and no reference points into them.
    #[inline(always)]
    unsafe fn write<T: Record>(place: NonNull<u8>, is_second: bool, record: T) -> Link<T> {
        const {
            assert!(size_of::<Slot<T>>() <= T::TAG.cells() * CELL && align_of::<Slot<T>>() <= ALIGN)
        };
        let header = Header {
            count: Cell::new(1),
            tag: T::TAG,
            is_second,
        };
        // SAFETY: the caller's promise, with the size and alignment asserted above.
        unsafe {
            // One by one, or the header's padding would join the record in an unaligned copy.
            let slot = place.cast::<Slot<T>>().as_ptr();
            (&raw mut (*slot).header).write(header);
            (&raw mut (*slot).record).write(record);
        }
        Link(place.cast())
    }

    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline)]
    fn take_pair(&self) -> Option<NonNull<u8>> {
        if let Some(pair) = self.free_pairs.get() {
            self.free_pairs.set(pair.next);
            return Some(pair.0.cast());
        }
        let index = self.peak.get();
        (index < self.capacity.get()).then(|| {
            self.peak.set(index + 2);
            self.cell(index).0.cast()
        })
    }

    #[cfg_attr(target_os = "none", inline(never))]
    fn take_cell(&self) -> Option<(NonNull<u8>, bool)> {
        if let Some(cell) = self.free_cells.first() {
            self.free_cells.remove(cell);
            return Some((cell.0.cast(), cell.header().is_second));
        }
        let pair = self.take_pair()?;
        // SAFETY: the second cell of a free pair is inside the tables, and unused.
        self.free_cells
            .push(unsafe { Self::write(pair.add(CELL), true, FreeCell(Neighbours::new())) });
        Some((pair, false))
    }

    /// Frees the cells of a record that nothing refers to any more.
    #[inline]
    pub(super) fn remove(&self, link: Link) {
        if link.tag().cells() == 2 {
            return self.remove_pair(link);
        }
        let (place, is_second) = (link.0.cast::<u8>(), link.header().is_second);
        // SAFETY: the two cells of a pair are neighbours inside the tables.
        let partner: Link = Link(unsafe {
            match is_second {
                true => place.sub(CELL).cast(),
                false => place.add(CELL).cast(),
            }
        });
        if let Some(free_partner) = partner.downcast::<FreeCell>() {
            self.free_cells.remove(free_partner);
            self.used.set(self.used.get() + 1);
            self.remove_pair(if is_second { partner } else { link });
        } else {
            self.used.set(self.used.get() - 1);
            // SAFETY: the record in this cell is dead.
            self.free_cells
                .push(unsafe { Self::write(place, is_second, FreeCell(Neighbours::new())) });
        }
    }

    /// Frees both cells of the pair that `first` starts. Nothing refers to either any more.
    #[inline]
    pub(super) fn remove_pair(&self, first: Link) {
        let (place, next) = (first.0.cast::<u8>(), self.free_pairs.get());
        self.used.set(self.used.get() - 2);
        // SAFETY: both cells are dead.
        unsafe {
            // Retagging lets a debug build catch a link to a record in the second cell.
            if cfg!(debug_assertions) {
                Self::write(place.add(CELL), true, FreeCell(Neighbours::new()));
            }
            self.free_pairs
                .set(Some(Self::write(place, false, FreePair { next })));
        }
    }

    #[inline(always)]
    fn cell(&self, index: usize) -> Link {
        // SAFETY: every caller passes an index below the capacity.
        Link(unsafe { self.start.add(index * CELL) }.cast())
    }

    fn index_of(&self, link: Link) -> usize {
        link.0.addr().get().wrapping_sub(self.start.addr().get()) / CELL
    }

    /// The live record that starts at a cell, if one does.
    pub(super) fn record_at(&self, index: usize) -> Option<Link> {
        let has_header = index < self.peak()
            && (index.is_multiple_of(2) || self.cell(index - 1).tag().cells() == 1);
        let link = has_header.then(|| self.cell(index))?;
        (!matches!(link.tag(), Tag::FreeCell | Tag::FreePair)).then_some(link)
    }

    /// Every live record. The tables may change between two steps.
    pub(super) fn records(&self) -> impl Iterator<Item = Link> {
        (0..self.peak()).filter_map(|index| self.record_at(index))
    }

    pub(super) fn is_live(&self, link: Link, tag: Tag) -> bool {
        self.record_at(self.index_of(link)) == Some(link) && link.tag() == tag
    }

    /// Whether the free lists and the live records account for every touched cell.
    pub(super) fn adds_up(&self) -> bool {
        let pairs = core::iter::successors(self.free_pairs.get(), |pair| pair.next);
        let limit = self.peak() + 1;
        let free = 2 * pairs.take(limit).count() + self.free_cells.iter().take(limit).count();
        let live: usize = self.records().map(|link| link.tag().cells()).sum();
        live == self.used() && live + free == self.peak()
    }
}

/// Records whose count is 0, stacked through those counts so that destroying them needs no memory
/// and no recursion.
pub(super) struct Doomed<'a> {
    cells: &'a Cells,
    top: u32,
}

impl<'a> Doomed<'a> {
    pub(super) fn new(cells: &'a Cells) -> Self {
        Self { cells, top: 0 }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, link: Link) {
        link.count().set(self.top);
        self.top = self.cells.index_of(link) as u32 + 1;
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<Link> {
        let link = self.cells.cell(self.top.checked_sub(1)? as usize);
        self.top = link.count().get();
        Some(link)
    }
}
