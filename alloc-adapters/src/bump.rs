//! The simplest allocator over a caller's buffer.

use core::alloc::Layout;
use core::cell::Cell;
use core::fmt;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use demitasse_core::{Error, Result, Storage};

use crate::Bank;
use crate::buffer::Buffer;

/// Follows each block, unaligned: twice the top before the block, plus 1 once it is released.
type Footer = u64;
const FOOTER: usize = size_of::<Footer>();

/// An allocator for per-step memory, which only ever takes from the top of its buffer.
///
/// A block's bytes come back when it and every block above it are released. So what is allocated
/// first, such as the parameters, stays at the bottom, and the rest empties by itself at the end of
/// each step. A block that is kept from every step into the next stops that: clear the gradients
/// before the forward pass or after the update, not in between.
///
/// A block takes its size, its padding and 8 bytes. Allocating takes constant time, and so does
/// releasing, averaged over a step.
///
/// ```
/// use demitasse::alloc::Bump;
/// use demitasse::storage::Block;
///
/// let mut bytes = [0; 4096];
/// let bump = Bump::new(&mut bytes);
/// let (lower, upper) = (Block::new(&bump, 100, 1)?, Block::new(&bump, 100, 1)?);
/// drop(lower);
/// assert_eq!(bump.used(), 216);
/// drop(upper);
/// assert_eq!(bump.used(), 0);
/// # Ok::<(), demitasse::Error>(())
/// ```
pub struct Bump<'a> {
    buffer: Buffer<'a>,
    top: Cell<usize>,
    highest_top: Cell<usize>,
    worst_padding: Cell<usize>,
}

impl<'a> Bump<'a> {
    /// A bump arena over `bytes`, on the terms of [`Arena::new`](crate::Arena::new).
    pub const fn new(bytes: &'a mut [u8]) -> Self {
        Self::over(Buffer::new(bytes))
    }

    /// A bump arena over bytes that nobody has initialised.
    pub const fn from_uninit(bytes: &'a mut [MaybeUninit<u8>]) -> Self {
        Self::over(Buffer::from_uninit(bytes))
    }

    const fn over(buffer: Buffer<'a>) -> Self {
        Self {
            buffer,
            top: Cell::new(0),
            highest_top: Cell::new(0),
            worst_padding: Cell::new(0),
        }
    }

    /// The buffer's length.
    pub const fn capacity(&self) -> usize {
        self.buffer.len()
    }

    /// The bytes up to the end of the highest live block.
    pub const fn used(&self) -> usize {
        self.top.get()
    }

    /// The bytes above the highest live block.
    pub const fn free(&self) -> usize {
        self.capacity() - self.used()
    }

    /// The length of a buffer that would have served every block so far, at any address and on any
    /// target.
    pub const fn peak(&self) -> usize {
        self.highest_top
            .get()
            .saturating_add(self.worst_padding.get())
    }

    /// # Safety
    ///
    /// `end` is at least a footer into the buffer, and at most its length.
    unsafe fn footer_before(&self, end: usize) -> NonNull<Footer> {
        // SAFETY: the caller's promise.
        unsafe { self.buffer.at(end - FOOTER).cast() }
    }
}

// SAFETY: a block and its footer lie between the old top and the new, and the top falls only past
// released blocks.
unsafe impl Storage for Bump<'_> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        let (top, free) = (self.top.get(), self.free());
        let padding = self.buffer.padding(top, layout.align());
        let needed = (layout.size() + FOOTER).saturating_add(padding);
        if needed > free {
            return Err(Error::out_of_memory(
                if layout.size() > free {
                    layout.size()
                } else {
                    needed
                },
                Some(free),
            ));
        }
        self.top.set(top + needed);
        self.highest_top.update(|highest| highest.max(top + needed));
        self.worst_padding
            .update(|worst| worst | (layout.align() - 1));
        // SAFETY: `needed` bytes above the old top are free, and end with the footer.
        unsafe {
            self.footer_before(top + needed)
                .write_unaligned(top as Footer * 2);
            Ok(self.buffer.at(top + padding))
        }
    }

    unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: `allocate` wrote a footer after this block, and below every top that is not 0.
        unsafe {
            let footer = self.footer_before(self.buffer.offset_of(block) + layout.size() + FOOTER);
            footer.write_unaligned(footer.read_unaligned() | 1);
            while self.top.get() > 0 {
                let footer = self.footer_before(self.top.get()).read_unaligned();
                if footer & 1 == 0 {
                    break;
                }
                self.top.set((footer / 2) as usize);
            }
        }
    }
}

// SAFETY: every block starts inside the buffer, which never changes.
unsafe impl Bank for Bump<'_> {
    fn holds(&self, address: NonNull<u8>) -> bool {
        self.buffer.contains(address)
    }
}

impl fmt::Debug for Bump<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bump")
            .field("capacity", &self.capacity())
            .field("used", &self.used())
            .field("peak", &self.peak())
            .finish()
    }
}
