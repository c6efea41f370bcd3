//! The allocator of cells.
//!
//! A record takes one cell or an aligned pair. A freed cell joins its partner if that is free too,
//! so both sizes come and go in constant time. A new tensor and its region share a pair.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use super::chain::{Chain, Chained, Neighbours};
use super::counted::{Counted, Dead, Vacant};
#[cfg(feature = "growing-tables")]
use super::growing::GrowingTables;
use super::link::{ALIGN, CELL, Link, Record, Tag, cells_in};

/// A free cell whose partner is in use.
struct FreeCell(Neighbours<Self>);

impl Record for FreeCell {
    const TAG: Tag = Tag::FREE_CELL;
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
    const TAG: Tag = Tag::FREE_PAIR;
}

/// Hands out the cells of the bytes that a context was given.
pub(crate) struct Cells {
    /// With the capacity, these are all the cells, or the first chunk of tables that grow.
    start: Cell<NonNull<u8>>,
    capacity: Cell<u32>,
    /// Cells from here on have never been touched, so an operating system need not back them.
    peak: Cell<usize>,
    used: Cell<usize>,
    free_cells: Chain<FreeCell>,
    free_pairs: Cell<Option<Link<FreePair>>>,
    #[cfg(feature = "growing-tables")]
    growing: Cell<Option<NonNull<GrowingTables>>>,
    /// The serial number of the next record.
    #[cfg(debug_assertions)]
    serial: Cell<u16>,
}

impl Cells {
    /// The result must not outlive the borrow of `bytes`, nor be used beside it.
    pub fn new(bytes: &mut [MaybeUninit<u8>]) -> Self {
        let padding = bytes.as_ptr().addr().wrapping_neg() % ALIGN;
        let bytes = bytes.get_mut(padding..).unwrap_or_default();
        Self {
            capacity: Cell::new(cells_in(bytes.len()) as u32),
            start: Cell::new(NonNull::from(bytes).cast()),
            peak: Cell::new(0),
            used: Cell::new(0),
            free_cells: Chain::new(),
            free_pairs: Cell::new(None),
            #[cfg(feature = "growing-tables")]
            growing: Cell::new(None),
            #[cfg(debug_assertions)]
            serial: Cell::new(0),
        }
    }

    pub fn capacity(&self) -> usize {
        #[cfg(feature = "growing-tables")]
        if let Some(tables) = self.growing() {
            return tables.limit();
        }
        self.cells_at_start()
    }

    #[inline(always)]
    fn cells_at_start(&self) -> usize {
        self.capacity.get() as usize
    }

    pub fn peak(&self) -> usize {
        self.peak.get()
    }

    pub fn used(&self) -> usize {
        self.used.get()
    }

    /// Forgets every record, and never touches the bytes again.
    pub fn give_up(&self) {
        #[cfg(feature = "growing-tables")]
        self.growing.set(None);
        self.forget_cells();
    }

    fn forget_cells(&self) {
        self.capacity.set(0);
        self.peak.set(0);
        self.used.set(0);
        self.free_cells.clear();
        self.free_pairs.set(None);
    }

    /// Stores a record with a count of 1, unless the tables are full.
    #[inline(always)]
    pub fn insert<T: Record>(&self, record: impl FnOnce() -> T) -> Option<Counted<T>> {
        let (place, is_second) = if T::TAG.cells() == 2 {
            (self.take_pair()?, false)
        } else {
            self.take_cell()?
        };
        self.used.set(self.used.get() + T::TAG.cells());
        // SAFETY: the place was free, and has the cells that the tag asks for.
        Some(Counted(unsafe { self.write(place, is_second, record()) }))
    }

    /// Stores two records in one pair, which spares splitting it. The second is given the count of
    /// the first.
    #[inline(always)]
    pub fn insert_two<T: Record, U: Record>(
        &self,
        first: impl FnOnce() -> T,
        second: impl FnOnce(Counted<T>) -> U,
    ) -> Option<Counted<U>> {
        const { assert!(T::TAG.cells() == 1 && U::TAG.cells() == 1) };
        let pair = self.take_pair()?;
        self.used.set(self.used.get() + 2);
        // SAFETY: both cells were free, and each record takes one.
        unsafe {
            let first = Counted(self.write(pair, false, first()));
            Some(Counted(self.write(pair.add(CELL), true, second(first))))
        }
    }

    /// # Safety
    ///
    /// As for [`Link::write`].
    #[inline(always)]
    unsafe fn write<T: Record>(&self, place: NonNull<u8>, is_second: bool, record: T) -> Link<T> {
        #[cfg(debug_assertions)]
        let serial = self.serial.replace(self.serial.get().wrapping_add(1));
        #[cfg(not(debug_assertions))]
        let serial = 0;
        // SAFETY: the caller's promise.
        unsafe { Link::write(place, is_second, serial, record) }
    }

    #[cfg_attr(small_code, inline(never))]
    #[cfg_attr(not(small_code), inline)]
    fn take_pair(&self) -> Option<NonNull<u8>> {
        if let Some(pair) = self.free_pairs.get() {
            self.free_pairs.set(pair.next);
            return Some(pair.place());
        }
        let index = self.peak.get();
        #[cfg(feature = "growing-tables")]
        if index >= self.cells_at_start() {
            return self.take_grown_pair();
        }
        (index < self.cells_at_start()).then(|| {
            self.peak.set(index + 2);
            self.place(index)
        })
    }

    #[cfg_attr(small_code, inline(never))]
    fn take_cell(&self) -> Option<(NonNull<u8>, bool)> {
        if let Some(cell) = self.free_cells.first() {
            self.free_cells.remove(cell);
            return Some((cell.place(), cell.header().is_second));
        }
        let pair = self.take_pair()?;
        // SAFETY: the second cell of a free pair is inside the tables, and unused.
        self.free_cells
            .push(unsafe { self.write(pair.add(CELL), true, FreeCell(Neighbours::new())) });
        Some((pair, false))
    }

    /// Frees the cells of a record.
    #[inline]
    pub fn remove(&self, Vacant(link): Vacant) {
        let place = link.place();
        if link.tag().cells() == 2 {
            return self.free_pair(place);
        }
        let is_second = link.header().is_second;
        // SAFETY: the two cells of a pair are neighbours inside the tables, and each has a header.
        let partner = unsafe {
            Link::at(match is_second {
                true => place.sub(CELL),
                false => place.add(CELL),
            })
        };
        if let Some(free_partner) = partner.downcast::<FreeCell>() {
            self.free_cells.remove(free_partner);
            self.used.set(self.used.get() + 1);
            self.free_pair(if is_second { partner.place() } else { place });
        } else {
            self.used.set(self.used.get() - 1);
            // SAFETY: the record in this cell is gone.
            self.free_cells
                .push(unsafe { self.write(place, is_second, FreeCell(Neighbours::new())) });
        }
    }

    /// Gives back a count on a record that owns none itself, and frees it if that was the last.
    #[inline(always)]
    pub fn discard<T: Record>(&self, counted: Counted<T>) {
        match counted.release() {
            Some(dead) if T::TAG.cells() == 2 => self.free_pair(dead.0.place()),
            Some(dead) => self.remove(dead.vacate()),
            None => {}
        }
    }

    /// Undoes [`insert_two`](Self::insert_two) in one step. `first` is its record's only count, and
    /// that record owns none.
    #[inline(always)]
    pub fn remove_two<T>(&self, first: Counted<T>, Vacant(second): Vacant) {
        let first = first.forget();
        debug_assert!(first.count() == 1 && first.shares_pair_with(second));
        self.free_pair(first.place());
    }

    /// Nothing refers to either cell of the pair any more.
    #[inline]
    fn free_pair(&self, place: NonNull<u8>) {
        let next = self.free_pairs.get();
        self.used.set(self.used.get() - 2);
        // SAFETY: both cells are unused.
        unsafe {
            // A new header lets a debug build catch a link to a record in the second cell.
            if cfg!(debug_assertions) {
                self.write(place.add(CELL), true, FreeCell(Neighbours::new()));
            }
            self.free_pairs
                .set(Some(self.write(place, false, FreePair { next })));
        }
        #[cfg(feature = "growing-tables")]
        if self.used.get() == 0 {
            self.shrink_if_asked();
        }
    }

    /// `index` is below the peak.
    #[inline(always)]
    fn place(&self, index: usize) -> NonNull<u8> {
        #[cfg(feature = "growing-tables")]
        if index >= self.cells_at_start()
            && let Some(tables) = self.growing()
        {
            return tables.place(index);
        }
        // SAFETY: the cell is inside the tables.
        unsafe { self.start.get().add(index * CELL) }
    }

    /// The cell at `index` starts with a header.
    #[inline(always)]
    fn cell(&self, index: usize) -> Link {
        // SAFETY: every caller passes such an index.
        unsafe { Link::at(self.place(index)) }
    }

    fn index_of(&self, link: Link) -> usize {
        let address = link.place().addr().get();
        let index = address.wrapping_sub(self.start.get().addr().get()) / CELL;
        #[cfg(feature = "growing-tables")]
        if index >= self.cells_at_start() {
            return self.grown_index_of(link).unwrap_or(usize::MAX);
        }
        index
    }

    /// The live record that starts at a cell, if one does.
    pub fn record_at(&self, index: usize) -> Option<Link> {
        let has_header = index < self.peak()
            && (index.is_multiple_of(2) || self.cell(index - 1).tag().cells() == 1);
        let link = has_header.then(|| self.cell(index))?;
        (!matches!(link.tag(), Tag::FREE_CELL | Tag::FREE_PAIR)).then_some(link)
    }

    /// Every live record. The tables may change between two steps.
    pub fn records(&self) -> impl Iterator<Item = Link> {
        (0..self.peak()).filter_map(|index| self.record_at(index))
    }

    pub fn is_live(&self, link: Link, tag: Tag) -> bool {
        self.record_at(self.index_of(link)) == Some(link) && link.tag() == tag
    }

    /// Whether the free lists and the live records account for every touched cell.
    pub fn adds_up(&self) -> bool {
        let pairs = core::iter::successors(self.free_pairs.get(), |pair| pair.next);
        let limit = self.peak() + 1;
        let free = 2 * pairs.take(limit).count() + self.free_cells.iter().take(limit).count();
        let live: usize = self.records().map(|link| link.tag().cells()).sum();
        live == self.used() && live + free == self.peak()
    }
}

#[cfg(feature = "growing-tables")]
impl Cells {
    /// `self` has no cells, and must not outlive the borrow of `tables`.
    pub fn grow_in(&self, tables: &mut GrowingTables) {
        self.growing.set(Some(tables.into()));
    }

    /// From now on, tables that grow give their memory back whenever they hold no record.
    pub fn shrink_when_empty(&self) {
        if let Some(tables) = self.growing() {
            tables.shrinks_when_empty.set(true);
        }
        if self.used.get() == 0 {
            self.shrink_if_asked();
        }
    }

    #[inline(always)]
    fn growing(&self) -> Option<&GrowingTables> {
        // SAFETY: they are borrowed for as long as `self` lasts.
        self.growing.get().map(|tables| unsafe { tables.as_ref() })
    }

    #[cold]
    fn take_grown_pair(&self) -> Option<NonNull<u8>> {
        let (tables, index) = (self.growing()?, self.peak.get());
        let place = tables.reach(index)?;
        if index == 0 {
            self.start.set(place);
            self.capacity.set(tables.start_of(1) as u32);
        }
        self.peak.set(index + 2);
        Some(place)
    }

    #[inline(never)]
    fn grown_index_of(&self, link: Link) -> Option<usize> {
        self.growing()?.index_of(link.place())
    }

    /// No cell is in use.
    #[inline(never)]
    fn shrink_if_asked(&self) {
        if let Some(tables) = self.growing().filter(|it| it.shrinks_when_empty.get()) {
            self.forget_cells();
            // SAFETY: there is no record, and the free cells are forgotten.
            unsafe { tables.shrink() };
        }
    }
}

/// Records that wait to be destroyed. The list runs through their counts, which they no longer need,
/// so destroying a long chain takes no memory and no recursion.
pub(crate) struct DeadStack<'a> {
    cells: &'a Cells,
    /// The index of a cell plus 1, or 0 if there is none.
    top: u32,
}

impl<'a> DeadStack<'a> {
    pub fn new(cells: &'a Cells) -> Self {
        Self { cells, top: 0 }
    }

    #[inline(always)]
    pub fn push(&mut self, Dead(link): Dead) {
        link.header().count.set(self.top);
        self.top = self.cells.index_of(link) as u32 + 1;
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<Dead> {
        let link = self.cells.cell(self.top.checked_sub(1)? as usize);
        self.top = link.count();
        Some(Dead(link))
    }
}
