//! Makes stray reads and writes show in tests.

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;

use demitasse_core::storage::AddressSpace;
use demitasse_core::{Error, Result, Storage, error};

/// NaN in every float type.
const POISON: u8 = 0xff;
/// Also NaN in every float type, but no byte of it is poison, so stray copies of poison show.
const FENCE: [u8; 2] = 0x7ff5_u16.to_ne_bytes();
/// The guard bytes on each side of a block: the widest vector register.
const GUARD: usize = 64;

/// A storage for tests that surrounds another's blocks with guard bytes, and fills them with NaN.
///
/// New and released blocks hold `0xFF` in every byte, and the 64 bytes on each side read as NaN too,
/// so a read of anything unwritten spoils the result. The guards are checked when the block is
/// released, and [`check`](Self::check) reports what was found. It needs host memory.
///
/// ```
/// use demitasse::alloc::{Arena, Guarded};
/// use demitasse::storage::Block;
///
/// let mut bytes = [0; 4096];
/// let guarded = Guarded::new(Arena::new(&mut bytes));
/// let block = Block::new(&guarded, 8, 4)?;
/// // SAFETY: the byte after the block is a guard, inside the arena.
/// unsafe { block.address().add(8).write(0) };
/// drop(block);
/// assert_eq!(guarded.check().unwrap_err().to_string(), "stray write at offset 8 of a block of 8 bytes");
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct Guarded<S> {
    inner: S,
    first_damage: Cell<Option<Error>>,
}

impl<S> Guarded<S> {
    /// Guards the blocks of `inner`.
    pub const fn new(inner: S) -> Self {
        Self {
            inner,
            first_damage: Cell::new(None),
        }
    }

    /// The storage that it guards.
    pub const fn inner(&self) -> &S {
        &self.inner
    }

    /// Fails if a block was released with a damaged guard, and describes the first.
    pub fn check(&self) -> Result {
        self.first_damage.get().map_or(Ok(()), Err)
    }
}

/// The layout of a block with its guards, and the block's offset in it.
fn with_guards(layout: Layout) -> Option<(Layout, usize)> {
    let front = layout.align().max(GUARD);
    let size = layout.size().checked_add(front + GUARD)?;
    Some((Layout::from_size_align(size, layout.align()).ok()?, front))
}

/// The offsets from a block of its guard bytes, each with its value.
fn guards(layout: Layout) -> impl Iterator<Item = (isize, u8)> {
    let (size, guard) = (layout.size() as isize, GUARD as isize);
    (size..size + guard)
        .chain((-guard..0).rev())
        .map(|offset| (offset, FENCE[(offset & 1) as usize]))
}

// SAFETY: a block is the aligned middle of one of the inner storage's.
unsafe impl<S: Storage> Storage for Guarded<S> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        if self.inner.address_space() != AddressSpace::Host {
            return Err(error!(
                Unsupported,
                "guard bytes need a storage of host memory"
            ));
        }
        let (whole, front) =
            with_guards(layout).ok_or_else(|| Error::out_of_memory(layout.size(), None))?;
        let start = self.inner.allocate(whole)?;
        // SAFETY: the block and both guards lie within `whole`, which is ours and on the host.
        unsafe {
            let block = start.add(front);
            block.write_bytes(POISON, layout.size());
            guards(layout).for_each(|(offset, byte)| block.offset(offset).write(byte));
            Ok(block)
        }
    }

    unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
        let Some((whole, front)) = with_guards(layout) else {
            return;
        };
        // SAFETY: `allocate` wrote the guards, which lie within `whole`.
        let damage =
            guards(layout).find(|&(offset, byte)| unsafe { block.offset(offset).read() } != byte);
        if let (Some((offset, _)), None) = (damage, self.first_damage.get()) {
            let error = error!(
                Inconsistent,
                "stray write at offset {} of a block of {} bytes",
                offset,
                layout.size()
            );
            self.first_damage.set(Some(error));
        }
        // SAFETY: the caller gives the block up, and `whole` starts `front` bytes before it.
        unsafe {
            block.write_bytes(POISON, layout.size());
            self.inner.release(block.sub(front), whole);
        }
    }

    fn address_space(&self) -> AddressSpace {
        self.inner.address_space()
    }

    fn follows_v1_plan(&self) -> bool {
        self.inner.follows_v1_plan()
    }
}
