//! What lives in the caller's buffer.

mod build;
pub mod config;
mod exports;
mod handles;
#[forbid(unsafe_code)]
mod lookup;
pub mod planning;
mod source;
mod stored;
#[cfg(feature = "autograd")]
mod trainer;

use core::cell::Cell;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use demitasse::alloc::Meter;
use demitasse::{Context, Result, error};

use crate::boundary::status::{DMT_BAD_CONTEXT, DMT_BUSY, DMT_NULL_POINTER, Failures, Status};
use exports::Exports;
use handles::Handles;

pub use build::Refusal;
pub use config::Config;
pub use handles::Object;
pub use source::{Allocate, Delegate, Release, Role, Source};
pub use stored::{Stored, TensorList};
#[cfg(feature = "autograd")]
pub use trainer::{Trainer, new_trainer};

/// A `dmt_context`. Its references point further into the same buffer.
#[repr(C)]
pub struct State {
    /// First, and made from its own address, so that a dead or moved context is told by one word.
    seal: AtomicUsize,
    is_busy: AtomicBool,
    pub tensors: &'static Context<'static>,
    pub storage: &'static Meter<Source>,
    #[cfg(feature = "autograd")]
    pub default_graph: crate::Graph,
    #[cfg(not(target_os = "none"))]
    cpu: Option<core::ptr::NonNull<demitasse::Cpu>>,
    pub handles: Handles,
    pub exports: Exports,
    pub failures: Failures,
    pub no_grad_depth: Cell<usize>,
    /// The bytes of the buffer before the tables.
    pub fixed_bytes: usize,
}

fn seal_for(state: *const State) -> usize {
    state.addr() ^ 0x5eed_c0ff
}

impl State {
    /// Frees everything, unless a consumer still has an export.
    ///
    /// # Safety
    ///
    /// Nothing from the state is in use, and the call that runs this does no more with it.
    pub unsafe fn destroy(&self) -> Result {
        self.exports.sweep_all();
        if self.exports.len() > 0 {
            return Err(error!(
                Borrowed,
                "{} DLPack exports are in use: have their deleters called first",
                self.exports.len()
            ));
        }
        // SAFETY: the handles held the last tensors, and the context was the device's last user.
        unsafe {
            self.handles.remove_from_scope(0);
            self.tensors.shut_down();
            #[cfg(not(target_os = "none"))]
            if let Some(cpu) = self.cpu {
                cpu.drop_in_place();
            }
        }
        self.failures.forget_details();
        self.seal.store(0, Ordering::Relaxed);
        Ok(())
    }
}

/// The sole use of a live context. It keeps out other threads, and callbacks that call back in.
pub struct Entered(&'static State);

impl Entered {
    /// # Safety
    ///
    /// `ctx` is null or readable.
    pub unsafe fn new(ctx: *const State) -> Result<Self, Status> {
        if ctx.is_null() {
            return Err(DMT_NULL_POINTER);
        }
        // SAFETY: the first word is readable and aligned.
        let seal = || unsafe { &*ctx.cast::<AtomicUsize>() }.load(Ordering::Relaxed);
        if !ctx.is_aligned() || seal() != seal_for(ctx) {
            return Err(DMT_BAD_CONTEXT);
        }
        // SAFETY: only `build` writes that seal, and `destroy` clears it.
        Self::try_enter(unsafe { &*ctx })
    }

    /// The state was live a moment ago, but another thread may have destroyed it since.
    fn try_enter(state: &'static State) -> Result<Self, Status> {
        if !claim(&state.is_busy) {
            return Err(DMT_BUSY);
        }
        let entered = Self(state);
        match state.seal.load(Ordering::Relaxed) == seal_for(state) {
            true => Ok(entered),
            false => Err(DMT_BAD_CONTEXT),
        }
    }

    pub fn state(&self) -> &'static State {
        self.0
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        self.0.is_busy.store(false, Ordering::Release);
    }
}

#[cfg(target_has_atomic = "8")]
fn claim(flag: &AtomicBool) -> bool {
    !flag.swap(true, Ordering::Acquire)
}

/// With no atomic swap, this still stops callbacks and interrupts, which finish before we go on.
#[cfg(not(target_has_atomic = "8"))]
fn claim(flag: &AtomicBool) -> bool {
    let was_set = flag.load(Ordering::Acquire);
    flag.store(true, Ordering::Relaxed);
    core::sync::atomic::compiler_fence(Ordering::SeqCst);
    !was_set
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::boundary::enter;
    use crate::boundary::status::{DMT_INTERNAL, DMT_OK};

    fn context() -> *mut State {
        let (buffer, memory) = std::vec![0u8; 8448].leak().split_at_mut(8192);
        let config = Config {
            handles: 4,
            memory: memory.as_mut_ptr().cast(),
            memory_bytes: memory.len(),
            // SAFETY: every field is a number, a pointer or an optional function.
            ..unsafe { core::mem::zeroed() }
        };
        // SAFETY: both buffers are leaked.
        unsafe { State::build((buffer.as_mut_ptr().cast(), buffer.len()), &config) }.unwrap()
    }

    #[test]
    fn a_panic_becomes_a_status_and_the_context_goes_on() {
        let ctx = context();
        let mut fine = |state: &'static State| state.tensors.ones([2]).map(drop);
        // SAFETY: the context is live.
        unsafe {
            assert_eq!(enter(ctx, &"bug", &mut |_| panic!()), DMT_INTERNAL);
            assert_eq!(enter(ctx, &"fine", &mut fine), DMT_OK);
        }
    }

    #[test]
    fn a_call_that_loses_the_race_with_destroy_is_refused() {
        // SAFETY: the context is live, and nothing from it is in use.
        let seen_alive = unsafe {
            let state = &*context();
            state.destroy().unwrap();
            state
        };
        assert_eq!(Entered::try_enter(seen_alive).err(), Some(DMT_BAD_CONTEXT));
    }
}
