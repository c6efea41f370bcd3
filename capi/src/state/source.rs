//! Where a context's data comes from.

use core::alloc::Layout;
use core::ffi::c_void;
use core::ptr::NonNull;

use demitasse::alloc::{Planned, Planner};
use demitasse::{Arena, Error, Result, Storage, error};

pub type Allocate = unsafe extern "C" fn(*mut c_void, usize, usize) -> *mut c_void;
pub type Release = unsafe extern "C" fn(*mut c_void, *mut c_void, usize, usize);

pub enum Source {
    Arena(Arena<'static>),
    Delegate(Delegate),
}

// Programs have sized their buffers for this. With a third variant it would need a tag.
const _: () = assert!(size_of::<Source>() == size_of::<Arena<'_>>());

/// Who is asked for blocks, where there is no arena.
pub enum Delegate {
    Callbacks {
        allocate: Allocate,
        release: Release,
        user: *mut c_void,
    },
    /// The tensors' data is the role's concern, and `source` gives all other blocks.
    Planning { source: &'static Source, role: Role },
}

/// What a context has to do with a plan.
pub enum Role {
    Records(&'static Planner<'static, &'static dyn Storage>),
    Follows(&'static Planned<'static>),
}

impl Source {
    pub fn role(&self) -> Option<&Role> {
        match self {
            Self::Delegate(Delegate::Planning { role, .. }) => Some(role),
            _ => None,
        }
    }

    /// The least size of the memory that would have served so far. Callbacks have none.
    pub fn least_bytes(&self) -> usize {
        match self {
            Self::Arena(arena) => arena.peak(),
            Self::Delegate(Delegate::Callbacks { .. }) => 0,
            Self::Delegate(Delegate::Planning { source, .. }) => source.least_bytes(),
        }
    }
}

// SAFETY: the arena is a storage. The header asks the same of the callbacks, and the context is
// busy while they run, so they cannot use it.
unsafe impl Storage for Source {
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        let (allocate, user) = match *self {
            Self::Arena(ref arena) => return arena.allocate(layout),
            Self::Delegate(Delegate::Planning { source, .. }) => return source.allocate(layout),
            Self::Delegate(Delegate::Callbacks { allocate, user, .. }) => (allocate, user),
        };
        // SAFETY: the caller of `dmt_context_new` vouched for it.
        let block = NonNull::new(unsafe { allocate(user, layout.size(), layout.align()) }.cast());
        let block = block.ok_or_else(|| Error::out_of_memory(layout.size(), None))?;
        if block.addr().get() & (layout.align() - 1) != 0 {
            // SAFETY: it has just been allocated so.
            unsafe { self.release(block, layout) };
            return Err(error!(
                Argument,
                "allocate gave a block that is not aligned to {} bytes",
                layout.align()
            ));
        }
        Ok(block)
    }

    unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe {
            match *self {
                Self::Arena(ref arena) => arena.release(block, layout),
                Self::Delegate(Delegate::Planning { source, .. }) => source.release(block, layout),
                Self::Delegate(Delegate::Callbacks { release, user, .. }) => {
                    release(user, block.as_ptr().cast(), layout.size(), layout.align());
                }
            }
        }
    }
}
