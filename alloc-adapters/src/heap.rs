//! Other people's allocators as storages.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::NonNull;

use demitasse_core::{Error, Result, Storage};

/// A `GlobalAlloc` must not be asked for 0 bytes.
#[inline]
fn not_empty(layout: Layout) -> Option<Layout> {
    Layout::from_size_align(layout.size().max(1), layout.align()).ok()
}

/// Any [`GlobalAlloc`], borrowed, whether or not it is the program's global allocator.
///
/// ```
/// use demitasse::alloc::FromGlobalAlloc;
/// use demitasse::storage::Block;
///
/// static HEAP: std::alloc::System = std::alloc::System;
/// // SAFETY: the system's allocator uses no context.
/// let storage = unsafe { FromGlobalAlloc::new(&HEAP) };
/// let block = Block::new(&storage, 1000, 64)?;
/// assert_eq!(block.address().addr() % 64, 0);
/// # Ok::<(), demitasse::Error>(())
/// ```
///
/// Safe code cannot vouch for an allocator:
///
/// ```compile_fail,E0133
/// demitasse::alloc::FromGlobalAlloc::new(&std::alloc::System);
/// ```
#[derive(Debug)]
pub struct FromGlobalAlloc<'a, A: ?Sized>(&'a A);

impl<'a, A: ?Sized> FromGlobalAlloc<'a, A> {
    /// Takes every block from `allocator`.
    ///
    /// # Safety
    ///
    /// Its methods never use a context that this storage serves, or any of its tensors, not even by
    /// dropping one. They run in the middle of that context's operations.
    pub const unsafe fn new(allocator: &'a A) -> Self {
        Self(allocator)
    }
}

// SAFETY: a `GlobalAlloc` gives out disjoint blocks of the layout asked for, and the caller of `new`
// promised that it leaves the context alone.
unsafe impl<A: GlobalAlloc + ?Sized> Storage for FromGlobalAlloc<'_, A> {
    #[inline]
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        not_empty(layout)
            // SAFETY: the size is not 0.
            .and_then(|layout| NonNull::new(unsafe { self.0.alloc(layout) }))
            .ok_or_else(|| Error::out_of_memory(layout.size(), None))
    }

    #[inline]
    unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
        if let Some(layout) = not_empty(layout) {
            // SAFETY: `allocate` got the block with this layout.
            unsafe { self.0.dealloc(block.as_ptr(), layout) }
        }
    }
}

/// Any allocator of the crate `allocator-api2`, or a reference to one.
///
/// ```
/// use demitasse::alloc::{FromAllocator, kit};
///
/// // SAFETY: this allocator uses no context.
/// let storage = unsafe { FromAllocator::new(allocator_api2::alloc::Global) };
/// kit::check_storage(&storage, 1000)?;
/// # Ok::<(), demitasse::Error>(())
/// ```
///
/// Safe code cannot vouch for an allocator:
///
/// ```compile_fail,E0133
/// demitasse::alloc::FromAllocator::new(allocator_api2::alloc::Global);
/// ```
#[cfg(feature = "allocator-api2")]
#[derive(Debug)]
pub struct FromAllocator<A>(A);

#[cfg(feature = "allocator-api2")]
impl<A> FromAllocator<A> {
    /// Takes every block from `allocator`.
    ///
    /// # Safety
    ///
    /// As for [`FromGlobalAlloc::new`].
    pub const unsafe fn new(allocator: A) -> Self {
        Self(allocator)
    }
}

// SAFETY: an `Allocator` gives out disjoint blocks of the layout asked for, which last as it does,
// and the caller of `new` promised that it leaves the context alone.
#[cfg(feature = "allocator-api2")]
unsafe impl<A: allocator_api2::alloc::Allocator> Storage for FromAllocator<A> {
    #[inline]
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        let block = self.0.allocate(layout).map(NonNull::cast);
        block.map_err(|_| Error::out_of_memory(layout.size(), None))
    }

    #[inline]
    unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: `allocate` got the block with this layout.
        unsafe { self.0.deallocate(block, layout) }
    }
}

/// The program's heap, asked afresh for every block. [`CachedHeap`](crate::CachedHeap) is faster.
///
/// A `#[global_allocator]` of your own must not use a context or a tensor, since it runs in the
/// middle of their operations.
#[cfg(feature = "std")]
#[derive(Clone, Copy, Debug, Default)]
pub struct Heap;

/// Whichever allocator is the `#[global_allocator]`.
#[cfg(feature = "std")]
struct Registered;

// SAFETY: both calls go to the global allocator.
#[cfg(feature = "std")]
unsafe impl GlobalAlloc for Registered {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        unsafe { std::alloc::alloc(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the contracts are the same.
        unsafe { std::alloc::dealloc(block, layout) }
    }
}

// SAFETY: both calls go to one storage, over an allocator that uses no context.
#[cfg(feature = "std")]
unsafe impl Storage for Heap {
    #[inline]
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        FromGlobalAlloc(&Registered).allocate(layout)
    }

    #[inline]
    unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the block came from that storage.
        unsafe { FromGlobalAlloc(&Registered).release(block, layout) }
    }
}
