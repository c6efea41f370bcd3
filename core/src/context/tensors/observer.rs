//! Tells a capture what a context does. Without the feature `capture`, none of this is linked.
//!
//! A replay runs what was reported with no further checks. So only this crate can report an event or hide
//! one, and it runs no code of the user's while it hides them.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::Cell;
use core::ops::Range;
use core::ptr::NonNull;

use super::context::Context;
use super::release::Held;
use crate::context::cells::Link;
use crate::context::launch::{Backend, Launchable, Routine};
use crate::context::records::Region;
use crate::device::{Operand, Params};
use crate::meta::DType;
use crate::pattern::Pattern;
use crate::storage::{AddressSpace, Storage};
use crate::{Error, Result};

/// Keeps a region alive, whatever becomes of the tensors on it.
#[derive(Clone)]
pub struct RegionHandle<'c>(pub(crate) Held<'c, Region>);

/// Some elements of a region.
pub type Place<'a, 'c> = (RegionHandle<'c>, &'a Pattern);

/// Something that a context does. A number that stands for a region is its [`RegionHandle::id`].
#[allow(missing_docs, missing_debug_implementations)]
pub enum Event<'a, 'c> {
    /// A new region, which has no bytes yet.
    Made(usize),
    /// A region's bytes have gone.
    Released(usize),
    /// A region of `len` elements has got its bytes, and those at `pattern` are zeros.
    Zeroed {
        region: usize,
        dtype: DType,
        len: usize,
        pattern: Pattern,
    },
    /// A kernel or the host is about to write to a region.
    Writes(RegionHandle<'c>),
    /// A kernel has run, and taken that many bytes of scratch.
    Ran {
        kernel: Launchable,
        params: &'a Params,
        inputs: &'a [Place<'a, 'c>],
        output: Place<'a, 'c>,
        scratch: usize,
    },
    /// The host has written these elements.
    Uploaded(RegionHandle<'c>, Range<usize>),
    /// The host is about to read from a region.
    Reads(RegionHandle<'c>),
    /// The step would have failed with this error, had this bool been true.
    Checked(Place<'a, 'c>, Error),
    /// If the step fails, it gives its model's buffers their old values again.
    UndoesOnError,
    /// Backward adds to the stored gradient of the tensor with this `base_id`.
    AddsGradient(usize),
    /// Something asks whether the tensor with this `base_id` has a gradient.
    AsksGradient(usize),
    /// The scalars of the next computation come from these formulas.
    Varies([Option<usize>; 3]),
    /// The step does something that no replay could.
    Refuses(Error),
}

/// A number that may change from replay to replay. Operands are the places of other formulas.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Formula {
    Constant(f64),
    /// The value of one of the program's variables.
    Variable(usize),
    Neg(usize),
    Sqrt(usize),
    Sub(usize, usize),
    Mul(usize, usize),
    Div(usize, usize),
    /// A base to a whole exponent, by squaring.
    Power(usize, usize),
    /// The 64 bits that a generator gives after `draw` others. It alone is no `f64`.
    Key {
        variable: usize,
        draw: u64,
    },
}

/// Where a number comes from. An optimiser is known by the address of its learning rate.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Source {
    Formula(Formula),
    Rate {
        optimizer: usize,
    },
    /// The steps of the parameter in `slot` with the present one. It has had `own` more than most.
    Steps {
        optimizer: usize,
        slot: usize,
        own: i32,
    },
}

/// Records a step. It is told nothing of what it does itself.
pub trait Observer<'c> {
    /// Takes note. An error ends the operation, if that is one which can still fail.
    fn notice(&self, event: Event<'_, 'c>) -> Result;

    /// The place of a number among the program's formulas.
    fn formula(&self, source: Source) -> usize;

    /// Stands in for a number that only a replay will know.
    fn unknown(&self) -> f64;
}

impl Region {
    /// No other live region has the same.
    pub(crate) fn id(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }
}

impl<'c> Context<'c> {
    /// Whether a step is being captured.
    #[doc(hidden)]
    #[inline(always)]
    pub fn is_observed(&self) -> bool {
        self.observer.get().is_some()
    }

    /// Runs `f`, and tells `observer` what it does.
    ///
    /// # Safety
    ///
    /// The context [has no observer](Self::is_observed), which would miss what `f` does. And `observer`
    /// is called in the middle of operations, so it runs none itself and ends no loan. It reads a region
    /// only if that was `Uploaded`, or is older than this call and has been written.
    #[doc(hidden)]
    pub unsafe fn observed<R>(&self, observer: &dyn Observer<'c>, f: impl FnOnce() -> R) -> R {
        let _restore = self.observer.set(Some(NonNull::from(&observer).cast()));
        f()
    }

    /// Tells a capture that if the step fails, it gives its model's buffers their old values again.
    #[doc(hidden)]
    #[inline(always)]
    pub fn undoes_on_error(&self) {
        self.mention(|| Event::UndoesOnError);
    }

    /// Runs `f`, and leaves it out of any capture. No region that it makes or writes may outlive it.
    #[inline(always)]
    pub(crate) fn unobserved<R>(&self, f: impl FnOnce() -> R) -> R {
        let _restore = self.observer.set(None);
        f()
    }

    #[inline(always)]
    pub(crate) fn ask_observer<R>(&self, f: impl FnOnce(&dyn Observer<'c>) -> R) -> Option<R> {
        // SAFETY: `observed` set the pointer, and clears it before that reference goes.
        let observer = unsafe { self.observer.get()?.cast::<&dyn Observer<'c>>().read() };
        Some(self.unobserved(|| f(observer)))
    }

    /// Tells the observer, if there is one.
    #[inline(always)]
    pub(crate) fn notice<'a>(&self, event: impl FnOnce() -> Event<'a, 'c>) -> Result
    where
        'c: 'a,
    {
        if !self.is_observed() {
            return Ok(());
        }
        // Making the event may run the user's code, which must not be hidden.
        let event = event();
        (self.ask_observer(|observer| observer.notice(event))).unwrap_or(Ok(()))
    }

    /// As [`notice`](Self::notice), where nothing can fail. The observer keeps its own errors.
    #[inline(always)]
    pub(crate) fn mention<'a>(&self, event: impl FnOnce() -> Event<'a, 'c>)
    where
        'c: 'a,
    {
        self.notice(event).ok();
    }

    pub(crate) fn handle(&'c self, region: Link<Region>) -> RegionHandle<'c> {
        RegionHandle(self.hold(region))
    }

    /// [`Backend::launch`], for the observer to see.
    ///
    /// # Safety
    ///
    /// As for that, with `operands` as the elements of `inputs`.
    #[cold]
    pub(crate) unsafe fn launch_observed(
        &'c self,
        kernel: Launchable,
        params: &Params,
        (inputs, operands): (&[Place<'_, 'c>], &[Operand<'_>]),
        output: Place<'_, 'c>,
    ) -> Result {
        self.notice(|| Event::Writes(output.0.clone()))?;
        let (region, routine): (&Region, &Routine) = (&output.0.0, &kernel.routine);
        let backend = self.backend_of(region);
        let storage = &Measured {
            storage: backend.storage,
            live: Cell::new(0),
            peak: Cell::new(0),
        };
        // SAFETY: the caller's promise.
        unsafe {
            Backend {
                storage,
                ..*backend
            }
            .launch(routine, params, operands, region.operand(output.1))?
        };
        self.notice(|| Event::Ran {
            kernel,
            params,
            inputs,
            output,
            scratch: storage.peak.get(),
        })
    }
}

/// Finds how much scratch a task takes at once, with room to align each block.
struct Measured<'a> {
    storage: &'a dyn Storage,
    live: Cell<usize>,
    peak: Cell<usize>,
}

// SAFETY: every call goes to the one storage.
unsafe impl Storage for Measured<'_> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        let block = self.storage.allocate(layout)?;
        self.live.update(|live| live + layout.pad_to_align().size());
        self.peak.update(|peak| peak.max(self.live.get()));
        Ok(block)
    }

    unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
        self.live.update(|live| live - layout.pad_to_align().size());
        // SAFETY: the caller's promise holds for the storage that made the block.
        unsafe { self.storage.release(block, layout) }
    }

    fn address_space(&self) -> AddressSpace {
        self.storage.address_space()
    }
}
