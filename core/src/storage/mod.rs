//! Where element data comes from: an allocator that the user supplies.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;

use crate::{Error, Result, error};

/// Who can follow an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AddressSpace {
    /// Ordinary memory, which the portable kernels can read.
    Host,
    /// Memory that only a device with the same number can read.
    Device(u32),
    /// Addresses that nobody follows, for a dry run that computes nothing.
    Nowhere,
}

/// An allocator of blocks for tensor data and kernel scratch.
///
/// The crate `demitasse-alloc` has ready ones. Your own needs two methods:
///
/// ```
/// use core::{alloc::Layout, ptr::NonNull};
/// use demitasse::{Error, Result, Storage};
///
/// struct System;
///
/// // SAFETY: the global allocator gives out disjoint blocks of the layout asked for.
/// unsafe impl Storage for System {
///     fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
///         // SAFETY: the size is not zero.
///         let block = (layout.size() > 0).then(|| unsafe { std::alloc::alloc(layout) });
///         block.and_then(NonNull::new).ok_or(Error::out_of_memory(layout.size(), None))
///     }
///
///     unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
///         // SAFETY: the caller passes a block of ours, with its layout.
///         unsafe { std::alloc::dealloc(block.as_ptr(), layout) }
///     }
/// }
/// ```
///
/// # Safety
///
/// - A block from `allocate` fits the layout in [`address_space`](Self::address_space), and
///   nothing else uses it until it is released or the storage is moved or dropped. It may hold any
///   bytes.
/// - `address_space` always gives the same answer.
/// - No method uses a context that this storage serves, or any of its tensors.
pub unsafe trait Storage {
    /// Finds a block, or fails with [`Error::out_of_memory`]. A context never asks for 0 bytes.
    ///
    /// Whoever gets the block writes only initialised bytes to it, so it may be part of a `[u8]`.
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>>;

    /// Takes a block back.
    ///
    /// # Safety
    ///
    /// `block` came from this storage's `allocate` with this `layout`, and is not used again.
    unsafe fn release(&self, block: NonNull<u8>, layout: Layout);

    /// Where the blocks are. Only a device of the same address space can be paired with it.
    fn address_space(&self) -> AddressSpace {
        AddressSpace::Host
    }

    /// Whether the blocks come from a memory plan of format 1. Operations then ask for the blocks
    /// that demitasse 0.1 asked for, in its order. A storage that wraps another passes this on.
    fn follows_v1_plan(&self) -> bool {
        false
    }
}

// SAFETY: every call goes to the one storage behind the reference.
unsafe impl<S: Storage + ?Sized> Storage for &S {
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        S::allocate(self, layout)
    }

    unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise holds for the storage that made the block.
        unsafe { S::release(self, block, layout) }
    }

    fn address_space(&self) -> AddressSpace {
        S::address_space(self)
    }

    fn follows_v1_plan(&self) -> bool {
        S::follows_v1_plan(self)
    }
}

impl Error {
    /// The error of a storage that cannot find `asked` bytes, and has `free` bytes if it knows.
    #[cold]
    pub fn out_of_memory(asked: usize, free: Option<usize>) -> Self {
        match free {
            Some(free) => error!(
                OutOfMemory,
                "out of memory: asked for {} bytes, {} free: enlarge the arena", asked, free
            ),
            None => error!(OutOfMemory, "out of memory: asked for {} bytes", asked),
        }
    }
}

/// A block of a [`Storage`] that goes back when dropped.
pub struct Block<'a> {
    storage: &'a dyn Storage,
    address: NonNull<u8>,
    layout: Layout,
}

impl<'a> Block<'a> {
    /// Allocates at least one byte. `align` is a power of two.
    pub fn new(storage: &'a dyn Storage, bytes: usize, align: usize) -> Result<Self> {
        let layout = Layout::from_size_align(bytes.max(1), align)
            .map_err(|_| Error::out_of_memory(bytes, None))?;
        let address = storage.allocate(layout)?;
        Ok(Self {
            storage,
            address,
            layout,
        })
    }

    /// The first byte, in the storage's address space. The bytes start out uninitialised.
    pub fn address(&self) -> *mut u8 {
        self.address.as_ptr()
    }
}

impl Drop for Block<'_> {
    fn drop(&mut self) {
        // SAFETY: `new` got the block from this storage with this layout.
        unsafe { self.storage.release(self.address, self.layout) }
    }
}
