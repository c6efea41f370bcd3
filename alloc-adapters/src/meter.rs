//! Counts what passes through a storage, and makes it fail on request.

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;

use demitasse_core::storage::AddressSpace;
use demitasse_core::{Result, Storage, error};

use crate::Bank;

/// A storage that counts another's bytes and blocks, and can make a chosen allocation fail.
///
/// It counts the bytes asked for, without the other storage's padding.
///
/// ```
/// use demitasse::alloc::{Arena, Meter};
/// use demitasse::storage::Block;
///
/// let mut bytes = [0; 4096];
/// let meter = Meter::new(Arena::new(&mut bytes));
/// meter.fail_nth(2);
/// let first = Block::new(&meter, 100, 4)?;
/// assert!(Block::new(&meter, 100, 4).is_err());
/// assert!(meter.check_leaks().is_err());
/// drop(first);
/// meter.check_leaks()?;
/// assert_eq!((meter.peak(), meter.allocations()), (100, 1));
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct Meter<S> {
    inner: S,
    live_bytes: Cell<usize>,
    live_blocks: Cell<usize>,
    peak: Cell<usize>,
    allocations: Cell<usize>,
    injected_failures: Cell<usize>,
    /// Which allocation from now fails, counted from 1, or 0 for none.
    countdown: Cell<usize>,
    keeps_failing: Cell<bool>,
}

impl<S> Meter<S> {
    /// Starts counting from zero.
    pub const fn new(inner: S) -> Self {
        Self {
            inner,
            live_bytes: Cell::new(0),
            live_blocks: Cell::new(0),
            peak: Cell::new(0),
            allocations: Cell::new(0),
            injected_failures: Cell::new(0),
            countdown: Cell::new(0),
            keeps_failing: Cell::new(false),
        }
    }

    /// The storage that it measures.
    pub const fn inner(&self) -> &S {
        &self.inner
    }

    /// The bytes of the blocks not yet released.
    pub const fn live_bytes(&self) -> usize {
        self.live_bytes.get()
    }

    /// The number of blocks not yet released.
    pub const fn live_blocks(&self) -> usize {
        self.live_blocks.get()
    }

    /// The most bytes that were live at once.
    pub const fn peak(&self) -> usize {
        self.peak.get()
    }

    /// Starts the peak again from the bytes that are live now.
    pub fn reset_peak(&self) {
        self.peak.set(self.live_bytes());
    }

    /// The number of allocations that succeeded.
    pub const fn allocations(&self) -> usize {
        self.allocations.get()
    }

    /// Fails if any block is live, saying how many and how large.
    pub fn check_leaks(&self) -> Result {
        match self.live_blocks() {
            0 => Ok(()),
            blocks => Err(error!(
                Inconsistent,
                "leak: {} bytes in {} blocks were never released",
                self.live_bytes(),
                blocks
            )),
        }
    }

    /// Makes the `n`th allocation from now fail, and no other. The next is number 1, and 0 is none.
    pub fn fail_nth(&self, n: usize) {
        self.countdown.set(n);
        self.keeps_failing.set(false);
    }

    /// Makes the `n`th allocation from now fail, and every one after it.
    pub fn fail_from(&self, n: usize) {
        self.countdown.set(n);
        self.keeps_failing.set(true);
    }

    /// Cancels [`fail_nth`](Self::fail_nth) and [`fail_from`](Self::fail_from).
    pub fn stop_failing(&self) {
        self.countdown.set(0);
    }

    /// The number of allocations that it made fail.
    pub const fn injected_failures(&self) -> usize {
        self.injected_failures.get()
    }
}

// SAFETY: every block is the inner storage's, unchanged.
unsafe impl<S: Storage> Storage for Meter<S> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        if self
            .countdown
            .replace(self.countdown.get().saturating_sub(1))
            == 1
        {
            self.countdown.set(self.keeps_failing.get().into());
            self.injected_failures
                .update(|count| count.saturating_add(1));
            return Err(error!(
                OutOfMemory,
                "out of memory: asked for {} bytes, and the meter was set to fail",
                layout.size()
            ));
        }
        let block = self.inner.allocate(layout)?;
        // Wrapping, because a storage with no memory behind it can give out any amount.
        self.live_bytes
            .update(|bytes| bytes.wrapping_add(layout.size()));
        self.live_blocks.update(|count| count.wrapping_add(1));
        self.peak.update(|peak| peak.max(self.live_bytes()));
        self.allocations.update(|count| count.saturating_add(1));
        Ok(block)
    }

    unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
        self.live_bytes
            .update(|bytes| bytes.wrapping_sub(layout.size()));
        self.live_blocks.update(|count| count.wrapping_sub(1));
        // SAFETY: the block is the inner storage's, with this layout.
        unsafe { self.inner.release(block, layout) }
    }

    fn address_space(&self) -> AddressSpace {
        self.inner.address_space()
    }

    fn follows_v1_plan(&self) -> bool {
        self.inner.follows_v1_plan()
    }
}

// SAFETY: the blocks are the inner storage's.
unsafe impl<S: Bank> Bank for Meter<S> {
    fn holds(&self, address: NonNull<u8>) -> bool {
        self.inner.holds(address)
    }
}
