//! The check of a user's storage.

use core::alloc::Layout;
use core::ptr::NonNull;

use demitasse_core::storage::AddressSpace;
use demitasse_core::{ErrorKind, Result, Storage, error};

use super::Noise;

const SLOTS: usize = 24;
const ROUNDS: usize = 8;
const CALLS_A_ROUND: usize = 200;
/// Alignments go up to `1 << MOST_ALIGN_BITS`, which CUDA likes.
const MOST_ALIGN_BITS: usize = 8;

/// Plays allocations and releases of many sizes and alignments against an empty storage.
///
/// `largest` is the size of a block that it can give when empty; choose one near its capacity. The
/// storage may refuse any other block. The check finds:
///
/// - blocks that are misaligned, or overlap (so also blocks that are too short);
/// - on host memory, a live block whose bytes change;
/// - memory that is lost or stays in pieces, so that `largest` no longer fits when all is released;
/// - an impossible size that is granted, or a refusal that is not of kind `OutOfMemory`;
/// - an address space that changes.
///
/// After a fault it releases nothing more.
///
/// ```
/// use demitasse::alloc::{Arena, kit};
///
/// let mut bytes = [0; 8192];
/// kit::check_storage(&Arena::new(&mut bytes), 8000)?;
/// # Ok::<(), demitasse::Error>(())
/// ```
pub fn check_storage(storage: &dyn Storage, largest: usize) -> Result {
    let mut trial = Trial {
        storage,
        space: storage.address_space(),
        live: [None; SLOTS],
    };
    trial
        .run(largest)
        .map_err(|error| error.during(&"check_storage"))
}

struct Trial<'a> {
    storage: &'a dyn Storage,
    space: AddressSpace,
    live: [Option<(NonNull<u8>, Layout)>; SLOTS],
}

impl Trial<'_> {
    fn run(&mut self, largest: usize) -> Result {
        if largest == 0 || !self.allocate(0, largest, 1)? {
            return Err(error!(
                Argument,
                "the empty storage has no block of {} bytes: name a size that it has", largest
            ));
        }
        self.release(0)?;
        let mut noise = Noise(1);
        for round in 0..ROUNDS {
            // Some rounds run out of memory, and others make many small blocks.
            let most = (largest >> round).clamp(1, 1 << 16);
            for _ in 0..CALLS_A_ROUND {
                let slot = noise.below(SLOTS);
                if self.live[slot].is_some() {
                    self.release(slot)?;
                } else {
                    let size = 1 + (noise.below(most) >> noise.below(4));
                    self.allocate(slot, size, 1 << noise.below(MOST_ALIGN_BITS + 1))?;
                }
            }
            (0..SLOTS).try_for_each(|slot| self.release(slot))?;
            self.check_impossible_sizes()?;
            if !self.allocate(0, largest, 1)? {
                return Err(error!(
                    Inconsistent,
                    "all is released, but {} bytes no longer fit: memory is lost or in pieces",
                    largest
                ));
            }
            self.release(0)?;
        }
        Ok(())
    }

    fn check_impossible_sizes(&self) -> Result {
        if self.space == AddressSpace::Nowhere {
            return Ok(());
        }
        // The second is small in its low 32 bits, in case the storage keeps only those.
        for size in [
            isize::MAX as usize,
            (isize::MAX as u64 & !0xffff_fff0) as usize,
        ] {
            if size > isize::MAX as usize / 2 && self.request(size, 1)?.is_some() {
                return Err(error!(
                    Inconsistent,
                    "an impossible block of {} bytes was granted", size
                ));
            }
        }
        Ok(())
    }

    /// A block, or `None` for a proper refusal.
    fn request(&self, size: usize, align: usize) -> Result<Option<(NonNull<u8>, Layout)>> {
        let Ok(layout) = Layout::from_size_align(size, align) else {
            return Ok(None);
        };
        let answer = self.storage.allocate(layout);
        if self.storage.address_space() != self.space {
            return Err(error!(Inconsistent, "the address space changed"));
        }
        match answer {
            Ok(block) => Ok(Some((block, layout))),
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(None),
            Err(_) => Err(error!(
                Inconsistent,
                "the refusal of {} bytes is not of kind OutOfMemory", size
            )),
        }
    }

    /// Fills an empty slot, and tells whether the storage had room.
    fn allocate(&mut self, slot: usize, size: usize, align: usize) -> Result<bool> {
        let Some((block, layout)) = self.request(size, align)? else {
            return Ok(false);
        };
        let start = block.addr().get();
        if start % align != 0 {
            return Err(error!(
                Inconsistent,
                "a block of {} bytes is not aligned to {}", size, align
            ));
        }
        for (other, other_layout) in self
            .live
            .iter()
            .flatten()
            .filter(|_| self.space != AddressSpace::Nowhere)
        {
            let other = other.addr().get();
            if start.wrapping_sub(other) < other_layout.size() || other.wrapping_sub(start) < size {
                return Err(error!(
                    Inconsistent,
                    "a block of {} bytes overlaps a live one of {}",
                    size,
                    other_layout.size()
                ));
            }
        }
        for offset in self.marked_offsets(size) {
            // SAFETY: the storage promises `size` bytes of host memory.
            unsafe { block.add(offset).write_volatile(mark(slot, offset)) };
        }
        self.live[slot] = Some((block, layout));
        Ok(true)
    }

    fn release(&mut self, slot: usize) -> Result {
        let Some((block, layout)) = self.live[slot].take() else {
            return Ok(());
        };
        // SAFETY: `allocate` wrote these bytes.
        let changed =
            |&offset: &usize| unsafe { block.add(offset).read_volatile() } != mark(slot, offset);
        if let Some(offset) = self.marked_offsets(layout.size()).find(changed) {
            return Err(error!(
                Inconsistent,
                "byte {} of a live block of {} bytes changed",
                offset,
                layout.size()
            ));
        }
        // SAFETY: the block came from this storage with this layout, and has left its slot.
        unsafe { self.storage.release(block, layout) };
        Ok(())
    }

    /// Every byte near a block's ends, where an allocator keeps its notes, and some in between.
    fn marked_offsets(&self, size: usize) -> impl Iterator<Item = usize> + use<> {
        const END: usize = 256;
        let size = if self.space == AddressSpace::Host {
            size
        } else {
            0
        };
        let middle = size.min(END)..size.saturating_sub(END).max(size.min(END));
        (0..middle.start)
            .chain(middle.clone().step_by((size / END) | 1))
            .chain(middle.end..size)
    }
}

/// Never 0, which is what an allocator is likeliest to write.
fn mark(slot: usize, offset: usize) -> u8 {
    (offset as u8).wrapping_mul(7).wrapping_add(slot as u8 * 8) | 1
}
