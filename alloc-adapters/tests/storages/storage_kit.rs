use std::alloc::{Layout, System};
use std::cell::Cell;
use std::ptr::NonNull;

use demitasse_alloc::kit::check_storage;
use demitasse_alloc::*;
use demitasse_core::storage::AddressSpace;
use demitasse_core::{ErrorKind, Result, Storage, error};

#[test]
fn our_own_storages_pass() -> Result {
    let (mut bytes, mut more) = (vec![0; 10_001], vec![0; 3000]);
    check_storage(&Arena::new(&mut bytes[1..]), 9984)?;
    check_storage(&Bump::new(&mut bytes[1..]), 9992)?;
    check_storage(
        &Shared::new(Meter::new(Guarded::new(Arena::new(&mut bytes)))),
        9000,
    )?;
    check_storage(
        &Banks::new(Bump::new(&mut more), Arena::new(&mut bytes))?,
        9984,
    )?;
    check_storage(&CachedHeap::over(&Arena::new(&mut bytes)), 8192)?;
    check_storage(&Planner::new(&mut more, Heap), 1000)?;
    check_storage(&CachedHeap::new(), 1 << 20)?;
    // SAFETY: neither allocator uses a context.
    unsafe {
        check_storage(&FromGlobalAlloc::new(&System), 1000)?;
        check_storage(&FromAllocator::new(allocator_api2::alloc::Global), 1000)?;
    }
    check_storage(&DryRun::new(), 1 << 30)
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    IgnoresAlignment,
    RoundsSizesDown,
    ReleasesAtOnce,
    ScribblesOnTheLastBlock,
    LeaksOddBlocks,
    TruncatesSizes,
    WrongKind,
    Moves,
}

/// An arena with one fault. All its blocks are inside the buffer, which has room to spare at its end.
struct Faulty<'a> {
    arena: Arena<'a>,
    fault: Fault,
    last: Cell<Option<NonNull<u8>>>,
}

impl Faulty<'_> {
    fn distort(&self, layout: Layout) -> Layout {
        let (size, align) = match self.fault {
            Fault::IgnoresAlignment => (layout.size(), 1),
            Fault::RoundsSizesDown => (layout.size() / 4 * 4, layout.align()),
            Fault::TruncatesSizes => (layout.size() & 0xffff, layout.align()),
            _ => (layout.size(), layout.align()),
        };
        Layout::from_size_align(size, align).unwrap()
    }
}

// SAFETY: it is not, on purpose. Only the kit uses it.
unsafe impl Storage for Faulty<'_> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        let block = match self.arena.allocate(self.distort(layout)) {
            Err(_) if self.fault == Fault::WrongKind => return Err(error!(Device, "no")),
            block => block?,
        };
        match (self.fault, self.last.replace(Some(block))) {
            // SAFETY: the block has just come from the arena.
            (Fault::ReleasesAtOnce, _) => unsafe { self.arena.release(block, layout) },
            // SAFETY: that block is live, and has a byte.
            (Fault::ScribblesOnTheLastBlock, Some(last)) => unsafe { last.write(0) },
            _ => {}
        }
        Ok(block)
    }

    unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
        self.last.update(|last| last.filter(|&last| last != block));
        if self.fault != Fault::ReleasesAtOnce
            && !(self.fault == Fault::LeaksOddBlocks && layout.size() % 32 == 1)
        {
            // SAFETY: `allocate` got the block with this layout.
            unsafe { self.arena.release(block, self.distort(layout)) }
        }
    }

    fn address_space(&self) -> AddressSpace {
        if self.fault == Fault::Moves && self.arena.used() > 0 {
            AddressSpace::Nowhere
        } else {
            AddressSpace::Host
        }
    }
}

#[test]
fn each_fault_is_found_and_named() {
    for (fault, words) in [
        (Fault::IgnoresAlignment, "is not aligned to"),
        (Fault::RoundsSizesDown, "live"),
        (Fault::ReleasesAtOnce, "overlaps a live one"),
        (Fault::ScribblesOnTheLastBlock, "byte 0 of a live block"),
        (Fault::LeaksOddBlocks, "memory is lost or in pieces"),
        (Fault::TruncatesSizes, "an impossible block"),
        (Fault::WrongKind, "not of kind OutOfMemory"),
        (Fault::Moves, "the address space changed"),
    ] {
        let mut bytes = vec![0; 80_000];
        let faulty = Faulty {
            arena: Arena::new(&mut bytes[..70_000]),
            fault,
            last: Cell::new(None),
        };
        let error = check_storage(
            &faulty,
            if fault == Fault::TruncatesSizes {
                60_000
            } else {
                69_984
            },
        )
        .unwrap_err();
        assert!(
            error.kind() == ErrorKind::Inconsistent && error.to_string().contains(words),
            "{words}: {error}"
        );
    }
}

#[test]
fn a_size_that_never_fitted_is_the_callers_mistake() {
    let mut bytes = [0; 100];
    for largest in [0, 1000, usize::MAX] {
        assert_eq!(
            check_storage(&Arena::new(&mut bytes), largest)
                .unwrap_err()
                .kind(),
            ErrorKind::Argument
        );
    }
}
