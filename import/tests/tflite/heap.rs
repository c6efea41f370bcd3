//! The tests' allocator. The system grants gigabytes that nothing touches, so only this can tell
//! whether a file was refused before they were taken.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

struct Watching;

thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Watching {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static HEAP: Watching = Watching;

/// Runs `load`, and checks that it asked for no block of over 256 MiB.
#[track_caller]
pub fn frugally<T>(load: impl FnOnce() -> T) -> T {
    LARGEST.set(0);
    let result = load();
    assert!(LARGEST.get() <= 1 << 28, "{} bytes", LARGEST.get());
    result
}
