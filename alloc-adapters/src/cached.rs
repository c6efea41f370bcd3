//! A heap that keeps freed blocks for the next step.

use core::alloc::Layout;
use core::cell::RefCell;
use core::fmt;
use core::ptr::NonNull;
use std::vec::Vec;

use demitasse_core::storage::AddressSpace;
use demitasse_core::{Error, Result, Storage};

use crate::Heap;

/// The least size and alignment of a block: a cache line.
const LINE: usize = 64;
/// Each doubling of size has `1 << STEP_BITS` classes, so a block is at most a quarter too large.
const STEP_BITS: u32 = 2;
/// No fewer than the classes of size.
const SIZES: usize = (usize::BITS as usize) << STEP_BITS;
const DEFAULT_SPARE: usize = 256 << 20;

/// The heap, with freed blocks kept for reuse, so that a steady training step never calls the
/// system allocator and takes no page faults.
///
/// It holds at most twice the peak of its live blocks plus a [spare](Self::with_spare) amount. Past
/// that, and before it reports that memory is out, it gives the unused blocks back. Dropping it
/// gives back everything, even blocks that were never released.
///
/// ```
/// use demitasse::alloc::CachedHeap;
/// use demitasse::storage::Block;
///
/// let heap = CachedHeap::new();
/// let first = Block::new(&heap, 1 << 20, 4)?.address();
/// assert_eq!(Block::new(&heap, 1 << 20, 4)?.address(), first);
/// heap.trim();
/// assert_eq!(heap.held(), 0);
/// # Ok::<(), demitasse::Error>(())
/// ```
pub struct CachedHeap<S: Storage = Heap> {
    source: S,
    spare: usize,
    cache: RefCell<Cache>,
}

struct Cache {
    /// By `Class::place`.
    bins: Vec<Bin>,
    held: usize,
    unused: usize,
    peak_live: usize,
}

/// The blocks of one class. `unused` has room for them all, so releasing never allocates.
#[derive(Default)]
struct Bin {
    layout: Option<Layout>,
    all: Vec<NonNull<u8>>,
    unused: Vec<NonNull<u8>>,
}

/// Layouts that can share a block.
#[derive(Clone, Copy)]
struct Class {
    /// Each alignment has [`SIZES`] places.
    place: usize,
    size: usize,
}

impl Class {
    #[inline]
    fn of(layout: Layout) -> Self {
        // The same answer as below, without the logarithm, which some processors find slow.
        let place = layout.size().wrapping_sub(1) / LINE;
        if place < 2 << STEP_BITS && layout.align() <= LINE {
            let size = (place + 1) * LINE;
            return Self { place, size };
        }
        let lines_below = layout.size().saturating_sub(1) / LINE;
        let shift = (lines_below | 1 << STEP_BITS).ilog2() - STEP_BITS;
        let steps = lines_below >> shift;
        let alignment = (layout.align().max(LINE) / LINE).trailing_zeros() as usize;
        Self {
            place: alignment * SIZES + ((shift as usize) << STEP_BITS) + steps,
            size: ((steps + 1) << shift) * LINE,
        }
    }
}

impl Cache {
    #[inline]
    fn bin(&mut self, class: Class) -> Option<&mut Bin> {
        self.bins.get_mut(class.place)
    }

    /// The bin of a class, with room for one more block.
    fn roomy_bin(&mut self, class: Class) -> Option<&mut Bin> {
        let bin = grown_to(&mut self.bins, class.place)?;
        bin.all.try_reserve(1).ok()?;
        bin.unused.try_reserve(bin.all.len() + 1).ok()?;
        Some(bin)
    }

    fn flush(&mut self, source: &impl Storage) {
        for Bin {
            layout,
            all,
            unused,
        } in &mut self.bins
        {
            let Some(layout) = *layout else { continue };
            unused.sort_unstable();
            all.retain(|block| unused.binary_search(block).is_err());
            while let Some(block) = unused.pop() {
                self.held -= layout.size();
                self.unused -= layout.size();
                // SAFETY: the source gave the block with the bin's layout, and nobody uses it.
                unsafe { source.release(block, layout) };
            }
        }
    }
}

/// The item at `index`, after growing the list to have one. A full heap gives `None`, not an abort.
fn grown_to<T: Default>(list: &mut Vec<T>, index: usize) -> Option<&mut T> {
    if list.len() <= index {
        list.try_reserve(index + 1 - list.len()).ok()?;
        list.resize_with(index + 1, T::default);
    }
    list.get_mut(index)
}

impl CachedHeap {
    /// An empty cache over the program's heap.
    pub const fn new() -> Self {
        Self::empty(Heap)
    }
}

impl Default for CachedHeap {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a, S: Storage + ?Sized> CachedHeap<&'a S> {
    /// An empty cache over another storage. It never touches a block's bytes, so they may be a
    /// device's.
    pub const fn over(source: &'a S) -> Self {
        Self::empty(source)
    }
}

impl<S: Storage> CachedHeap<S> {
    /// The source is the heap or a reference: any other's blocks might end when the cache moves.
    const fn empty(source: S) -> Self {
        let cache = Cache {
            bins: Vec::new(),
            held: 0,
            unused: 0,
            peak_live: 0,
        };
        Self {
            source,
            spare: DEFAULT_SPARE,
            cache: RefCell::new(cache),
        }
    }

    /// Sets the bytes that it may hold beyond twice its peak, in place of 256 MiB.
    #[must_use]
    pub const fn with_spare(mut self, bytes: usize) -> Self {
        self.spare = bytes;
        self
    }

    /// The bytes that it has from its source, in use or not.
    pub fn held(&self) -> usize {
        self.cache.borrow().held
    }

    /// The bytes that it keeps for reuse.
    pub fn cached(&self) -> usize {
        self.cache.borrow().unused
    }

    /// Gives the unused blocks back, and forgets the peak.
    pub fn trim(&self) {
        let mut cache = self.cache.borrow_mut();
        cache.flush(&self.source);
        cache.peak_live = cache.held;
        if cache.held == 0 {
            cache.bins = Vec::new();
        }
    }

    #[cold]
    fn fetch(&self, asked: Layout) -> Result<NonNull<u8>> {
        let mut cache = self.cache.borrow_mut();
        let class = Class::of(asked);
        let peak_live = cache
            .peak_live
            .max((cache.held - cache.unused).saturating_add(class.size));
        if cache.held.saturating_add(class.size)
            > peak_live.saturating_mul(2).saturating_add(self.spare)
        {
            cache.flush(&self.source);
        }
        let mut block = self.add_block(&mut cache, class);
        if block.is_err() && cache.unused > 0 {
            cache.flush(&self.source);
            block = self.add_block(&mut cache, class);
        }
        if block.is_ok() {
            cache.peak_live = peak_live;
        }
        block
    }

    fn add_block(&self, cache: &mut Cache, class: Class) -> Result<NonNull<u8>> {
        let layout = Layout::from_size_align(class.size, LINE << (class.place / SIZES)).ok();
        let (Some(layout), Some(bin)) = (layout, cache.roomy_bin(class)) else {
            return Err(Error::out_of_memory(class.size, None));
        };
        let block = self.source.allocate(layout)?;
        bin.layout = Some(layout);
        bin.all.push(block);
        cache.held += class.size;
        Ok(block)
    }
}

// SAFETY: a block comes from the source with a layout that covers its whole class, and is given out
// again only after its release.
unsafe impl<S: Storage> Storage for CachedHeap<S> {
    #[inline]
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        let class = Class::of(layout);
        let mut cache = self.cache.borrow_mut();
        if let Some(block) = cache.bin(class).and_then(|bin| bin.unused.pop()) {
            cache.unused -= class.size;
            return Ok(block);
        }
        drop(cache);
        self.fetch(layout)
    }

    #[inline]
    unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
        let class = Class::of(layout);
        let mut cache = self.cache.borrow_mut();
        // Always true, but the test spares `push` its way to grow.
        if let Some(bin) = cache.bin(class)
            && bin.unused.len() != bin.unused.capacity()
        {
            bin.unused.push(block);
            cache.unused += class.size;
        }
    }

    fn address_space(&self) -> AddressSpace {
        self.source.address_space()
    }

    fn follows_v1_plan(&self) -> bool {
        self.source.follows_v1_plan()
    }
}

impl<S: Storage> Drop for CachedHeap<S> {
    fn drop(&mut self) {
        for bin in &self.cache.get_mut().bins {
            let Some(layout) = bin.layout else { continue };
            for &block in &bin.all {
                // SAFETY: the source gave the block with this layout, and it ends with its storage.
                unsafe { self.source.release(block, layout) };
            }
        }
    }
}

// SAFETY: the pointers are blocks that it owns, which go wherever their source goes.
unsafe impl<S: Storage + Send> Send for CachedHeap<S> {}

impl<S: Storage> fmt::Debug for CachedHeap<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CachedHeap")
            .field("held", &self.held())
            .field("cached", &self.cached())
            .finish()
    }
}
