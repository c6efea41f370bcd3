//! The general allocator over a caller's buffer.

mod holes;

use core::alloc::Layout;
use core::cell::Cell;
use core::fmt;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use demitasse_core::{Error, Result, Storage, error};

use crate::Bank;
use crate::buffer::Buffer;
use holes::{GRANULE, Hole, Holes, MOST_GRANULES, Root};

/// The bytes set aside to align the first granule. They are set aside at every address, so that
/// what fits never depends on where the linker puts the buffer.
const SLACK: usize = GRANULE - 1;

/// A general allocator over a buffer at any address, which reuses and merges freed blocks.
///
/// A block goes to the lowest place where it fits. That place depends only on the calls so far, and
/// not on the buffer's address or length or on the target, so [`peak`](Self::peak) from one run is
/// the exact size for the next.
///
/// A block takes its size rounded up to 16 bytes, plus its alignment if that is above 16. Allocating
/// and releasing walk a few paths of a tree that is at most `log2(capacity / 16) + 2` deep. At most
/// 64 GiB of a buffer is used.
///
/// ```
/// use demitasse::alloc::Arena;
/// use demitasse::storage::Block;
///
/// let mut bytes = [0; 4096];
/// let arena = Arena::new(&mut bytes);
/// let block = Block::new(&arena, 1000, 4)?;
/// assert_eq!(arena.used(), 1008);
/// drop(block);
/// assert_eq!((arena.used(), arena.peak()), (0, 1023));
/// # Ok::<(), demitasse::Error>(())
/// ```
pub struct Arena<'a> {
    buffer: Buffer<'a>,
    root: Root,
    // These four count granules. Everything from `top` on is free, and no hole ends at `top`.
    capacity: u32,
    top: Cell<u32>,
    highest_top: Cell<u32>,
    used: Cell<u32>,
}

impl<'a> Arena<'a> {
    /// An arena over `bytes`, which it neither reads nor clears.
    ///
    /// The bytes are a `[u8]` again afterwards, so unsafe code must not write uninitialised bytes,
    /// such as a struct's padding, into a block. The arena and a context never do.
    pub const fn new(bytes: &'a mut [u8]) -> Self {
        Self::over(Buffer::new(bytes))
    }

    /// An arena over bytes that nobody has initialised, such as a `.uninit` section or the spare
    /// capacity of a `Vec`.
    pub const fn from_uninit(bytes: &'a mut [MaybeUninit<u8>]) -> Self {
        Self::over(Buffer::from_uninit(bytes))
    }

    const fn over(buffer: Buffer<'a>) -> Self {
        let granules = buffer.len().saturating_sub(SLACK) / GRANULE;
        let capacity = if granules < MOST_GRANULES as usize {
            granules as u32
        } else {
            MOST_GRANULES
        };
        Self {
            buffer,
            root: Root::new(capacity),
            capacity,
            top: Cell::new(0),
            highest_top: Cell::new(0),
            used: Cell::new(0),
        }
    }

    /// The bytes that blocks can take: the buffer's length less 15, rounded down to 16.
    pub const fn capacity(&self) -> usize {
        bytes(self.capacity)
    }

    /// The bytes that live blocks take, padding included.
    pub const fn used(&self) -> usize {
        bytes(self.used.get())
    }

    /// The bytes that no block takes. They may be in several pieces.
    pub const fn free(&self) -> usize {
        self.capacity() - self.used()
    }

    /// The size of the largest free piece.
    pub fn largest_free(&self) -> usize {
        match self.capacity - self.top.get() {
            _ if self.capacity == 0 => 0,
            above_top => bytes(above_top.max(self.holes().largest())),
        }
    }

    /// The length of the shortest buffer that would have served every block so far, at any address
    /// and on any target. It counts padding and fragmentation.
    pub const fn peak(&self) -> usize {
        match self.highest_top.get() {
            0 => 0,
            top => bytes(top) + SLACK,
        }
    }

    /// The offset of the first granule.
    #[inline]
    fn base(&self) -> usize {
        self.buffer.padding(0, GRANULE)
    }

    /// Only for an arena whose capacity is not 0.
    #[inline]
    fn holes(&self) -> Holes<'_> {
        // SAFETY: the buffer has room for the slack and `capacity` granules, and never moves.
        unsafe { Holes::new(self.buffer.at(self.base()), &self.root) }
    }

    /// Takes `size` granules, which is not 0, and gives the first.
    #[inline]
    fn take(&self, size: usize) -> Option<u32> {
        let size = u32::try_from(size)
            .ok()
            .filter(|&size| size <= self.capacity)?;
        let holes = self.holes();
        let mut start = self.top.get();
        if let Some(hole) = holes.first_fit(size) {
            start = hole.end - hole.size;
            holes.remove(hole.end);
            if hole.size > size {
                // SAFETY: this is the part of the hole that the block leaves.
                unsafe {
                    holes.insert(Hole {
                        size: hole.size - size,
                        ..hole
                    })
                };
            }
        } else if size <= self.capacity - start {
            self.top.set(start + size);
            self.highest_top.update(|top| top.max(start + size));
        } else {
            return None;
        }
        self.used.update(|used| used + size);
        Some(start)
    }

    #[cold]
    fn exhausted(&self, layout: Layout) -> Error {
        let (free, padded) = (self.free(), granules(layout).saturating_mul(GRANULE));
        if free >= padded {
            return error!(
                OutOfMemory,
                "out of memory: asked for {} bytes, {} free but fragmented (largest piece {}): enlarge the arena",
                layout.size(),
                free,
                self.largest_free()
            );
        }
        // Where only the padding does not fit, the size alone would make the message absurd.
        Error::out_of_memory(
            if free < layout.size() {
                layout.size()
            } else {
                padded
            },
            Some(free),
        )
    }
}

const fn bytes(granules: u32) -> usize {
    granules as usize * GRANULE
}

/// The granules that a block takes. One aligned beyond a granule always takes room for its worst
/// padding, and for a note of the padding that it got, so that addresses do not affect placement.
#[inline]
fn granules(layout: Layout) -> usize {
    let padding = if layout.align() > GRANULE {
        layout.align() / GRANULE
    } else {
        0
    };
    layout.size().saturating_sub(1) / GRANULE + 1 + padding
}

// SAFETY: a granule is in one block, in one hole or above the top, and moves between them only in
// `take` and `release`. The first granule is aligned, and greater alignments are padded to.
unsafe impl Storage for Arena<'_> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        let Some(start) = self.take(granules(layout)) else {
            return Err(self.exhausted(layout));
        };
        let mut offset = self.base() + bytes(start);
        if layout.align() > GRANULE {
            offset += GRANULE;
            offset += self.buffer.padding(offset, layout.align());
            // SAFETY: between one granule and `align` bytes were skipped, all of them the block's.
            unsafe { self.buffer.at(offset - GRANULE).cast::<u32>().write(start) };
        }
        // SAFETY: the granules taken lie within the buffer.
        Ok(unsafe { self.buffer.at(offset) })
    }

    unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
        let offset = self.buffer.offset_of(block);
        let mut start = (offset / GRANULE) as u32;
        if layout.align() > GRANULE {
            // SAFETY: `allocate` left the note in the granule before the block.
            start = unsafe { self.buffer.at(offset - GRANULE).cast::<u32>().read() };
        }
        let size = granules(layout) as u32;
        self.used.update(|used| used - size);

        let (holes, mut end) = (self.holes(), start + size);
        let (below, above) = holes.around(start);
        if let Some(hole) = below {
            holes.remove(hole.end);
            start -= hole.size;
        }
        if let Some(hole) = above.filter(|hole| hole.end - hole.size == end) {
            holes.remove(hole.end);
            end = hole.end;
        }
        if end == self.top.get() {
            self.top.set(start);
        } else {
            // SAFETY: these are the block that the caller gave up and the holes just removed.
            unsafe {
                holes.insert(Hole {
                    end,
                    size: end - start,
                })
            };
        }
    }
}

// SAFETY: every block starts inside the buffer, which never changes.
unsafe impl Bank for Arena<'_> {
    fn holds(&self, address: NonNull<u8>) -> bool {
        self.buffer.contains(address)
    }
}

impl fmt::Debug for Arena<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Arena")
            .field("capacity", &self.capacity())
            .field("used", &self.used())
            .field("peak", &self.peak())
            .finish()
    }
}
