//! Two storages, tried in order.

use core::alloc::Layout;
use core::ptr::NonNull;

use demitasse_core::storage::AddressSpace;
use demitasse_core::{Result, Storage, error};

/// A storage that knows its blocks by their addresses, so that it can come first in [`Banks`].
///
/// # Safety
///
/// `holds` is true for every block that `allocate` gives. Its answer for an address does not change
/// until the storage is moved or dropped.
pub unsafe trait Bank: Storage {
    /// Whether an address lies in this storage's memory.
    fn holds(&self, address: NonNull<u8>) -> bool;
}

// SAFETY: the answer is that of the storage behind the reference.
unsafe impl<S: Bank + ?Sized> Bank for &S {
    fn holds(&self, address: NonNull<u8>) -> bool {
        S::holds(self, address)
    }
}

/// Two storages in order, such as fast RAM and then external RAM. A block that the first refuses
/// comes from the second, whose error is reported if it refuses too. Nest them for more banks.
///
/// ```
/// use demitasse::alloc::{Arena, Banks};
/// use demitasse::storage::Block;
///
/// let (mut fast, mut slow) = ([0; 1024], [0; 8192]);
/// let banks = Banks::new(Arena::new(&mut fast), Arena::new(&mut slow))?;
/// let _blocks = (Block::new(&banks, 800, 4)?, Block::new(&banks, 1600, 4)?);
/// assert_eq!((banks.first().used(), banks.second().used()), (800, 1600));
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Debug)]
pub struct Banks<A, B> {
    first: A,
    second: B,
}

impl<A: Bank, B: Storage> Banks<A, B> {
    /// Fails if the two have different address spaces.
    pub fn new(first: A, second: B) -> Result<Self> {
        if first.address_space() != second.address_space() {
            let error = error!(Device, "the two banks have different address spaces");
            return Err(error.during(&"Banks::new"));
        }
        Ok(Self { first, second })
    }

    /// The bank that is tried first.
    pub const fn first(&self) -> &A {
        &self.first
    }

    /// The bank that takes the rest.
    pub const fn second(&self) -> &B {
        &self.second
    }
}

// SAFETY: a block is one bank's, and goes back to the first exactly when the first holds its address,
// which `allocate` makes sure is never so for a block of the second.
unsafe impl<A: Bank, B: Storage> Storage for Banks<A, B> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        if let Ok(block) = self.first.allocate(layout) {
            return Ok(block);
        }
        let block = self.second.allocate(layout)?;
        if self.first.holds(block) {
            // SAFETY: the second bank has just given the block.
            unsafe { self.second.release(block, layout) };
            return Err(error!(
                Argument,
                "the second bank lies inside the first: give each its own memory"
            ));
        }
        Ok(block)
    }

    unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the address tells which bank gave the block.
        unsafe {
            if self.first.holds(block) {
                self.first.release(block, layout)
            } else {
                self.second.release(block, layout)
            }
        }
    }

    fn address_space(&self) -> AddressSpace {
        self.first.address_space()
    }

    fn follows_v1_plan(&self) -> bool {
        self.first.follows_v1_plan() || self.second.follows_v1_plan()
    }
}

// SAFETY: every block is held by one of the two.
unsafe impl<A: Bank, B: Bank> Bank for Banks<A, B> {
    fn holds(&self, address: NonNull<u8>) -> bool {
        self.first.holds(address) || self.second.holds(address)
    }
}
