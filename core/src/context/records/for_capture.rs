//! Fields that only the feature `capture` needs, and that take no bytes without it.

use core::cell::Cell;
use core::ptr::NonNull;

/// Leads to a context's observer, whose trait is defined in a later part.
#[derive(Default)]
pub(crate) struct ObserverSlot(#[cfg(feature = "capture")] Cell<Option<NonNull<()>>>);

#[cfg(feature = "capture")]
impl ObserverSlot {
    #[inline(always)]
    pub fn get(&self) -> Option<NonNull<()>> {
        self.0.get()
    }

    /// Sets it until the guard is dropped.
    #[inline(always)]
    pub fn set(&self, observer: Option<NonNull<()>>) -> impl Sized {
        crate::context::restore::Restore::set(&self.0, observer)
    }
}

#[cfg(not(feature = "capture"))]
impl ObserverSlot {
    #[inline(always)]
    pub fn get(&self) -> Option<NonNull<()>> {
        None
    }

    #[inline(always)]
    pub fn set(&self, _: Option<NonNull<()>>) -> impl Sized {}
}

/// Counts the writes to a region. A 32-bit target's cell has no room for it.
#[derive(Default)]
pub(crate) struct Version(
    [Cell<u32>; cfg!(all(feature = "capture", target_pointer_width = "64")) as usize],
);

impl Version {
    /// A count that has got here stays, and tells nothing.
    const UNKNOWN: u32 = u32::MAX;

    pub fn get(&self) -> Option<u32> {
        (self.0.first().map(Cell::get)).filter(|&count| count != Self::UNKNOWN)
    }

    /// For a region that can from now on be written unseen.
    #[inline(always)]
    pub fn forget(&self) {
        if let Some(count) = self.0.first() {
            count.set(Self::UNKNOWN);
        }
    }

    #[inline(always)]
    pub fn advance(&self) {
        if let Some(count) = self.0.first() {
            count.update(|count| count.saturating_add(1));
        }
    }
}
