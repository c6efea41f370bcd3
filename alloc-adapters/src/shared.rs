//! One storage for several threads, tasks or interrupt handlers.

use core::alloc::Layout;
use core::fmt;
use core::ptr::NonNull;

use demitasse_core::storage::AddressSpace;
use demitasse_core::{Result, Storage};

use crate::Bank;

/// How a [`Shared`] storage keeps its users apart.
///
/// # Safety
///
/// - While one thread or interrupt handler is inside `f`, no other gets inside `f` under the same
///   lock, and each sees the writes of those before it.
/// - `with` itself never uses a context that the storage serves, or any of its tensors. It runs in
///   the middle of that context's operations.
pub unsafe trait Lock {
    /// The lock, held by nobody.
    const UNLOCKED: Self;

    /// Runs `f` with the lock held.
    fn with<R>(&self, f: impl FnOnce() -> R) -> R;
}

/// A spin lock, for threads and cores. An interrupt handler that took it from the code it
/// interrupted would wait for ever: use [`CriticalSection`] there.
///
/// It exists on targets that can compare and swap.
#[cfg(target_has_atomic = "8")]
#[derive(Debug)]
pub struct Spin(spin::mutex::SpinMutex<()>);

// SAFETY: the guard is held for the whole call.
#[cfg(target_has_atomic = "8")]
unsafe impl Lock for Spin {
    const UNLOCKED: Self = Self(spin::mutex::SpinMutex::new(()));

    fn with<R>(&self, f: impl FnOnce() -> R) -> R {
        let _guard = self.0.lock();
        f()
    }
}

/// The program's `critical-section`, for storage that interrupt handlers use. Some crate must
/// provide it, such as `cortex-m` with its feature `critical-section-single-core`.
#[derive(Debug)]
#[non_exhaustive]
pub struct CriticalSection;

// SAFETY: that is what a critical section promises, and its provider uses no context.
unsafe impl Lock for CriticalSection {
    const UNLOCKED: Self = Self;

    fn with<R>(&self, f: impl FnOnce() -> R) -> R {
        critical_section::with(|_| f())
    }
}

#[cfg(target_has_atomic = "8")]
type DefaultLock = Spin;
#[cfg(not(target_has_atomic = "8"))]
type DefaultLock = CriticalSection;

/// A storage behind a lock, so that the contexts of several threads or tasks can share it.
///
/// The lock is a spin lock, or a [`CriticalSection`] on a target that cannot compare and swap, such
/// as the Cortex-M0. It is held for one allocation or release at a time.
///
/// ```
/// use demitasse::alloc::{Arena, Shared};
/// use demitasse::storage::Block;
///
/// let mut bytes = [0; 4096];
/// let shared = Shared::new(Arena::new(&mut bytes));
/// std::thread::scope(|scope| {
///     for _ in 0..2 {
///         scope.spawn(|| assert!(Block::new(&shared, 1000, 4).is_ok()));
///     }
/// });
/// assert_eq!(shared.with(|arena| arena.used()), 0);
/// ```
pub struct Shared<S, L = DefaultLock> {
    inner: S,
    lock: L,
}

// SAFETY: `inner` is reached only inside the lock, so by one thread at a time, as if it were sent.
unsafe impl<S: Send, L: Lock + Sync> Sync for Shared<S, L> {}

impl<S> Shared<S> {
    /// Shares `inner` through the default lock.
    pub const fn new(inner: S) -> Self {
        Self::with_lock(inner)
    }
}

impl<S, L: Lock> Shared<S, L> {
    /// Shares `inner` through the lock that the type names:
    /// `Shared::<_, CriticalSection>::with_lock(arena)`.
    pub const fn with_lock(inner: S) -> Self {
        Self {
            inner,
            lock: L::UNLOCKED,
        }
    }

    /// Lends the storage to `f` with the lock held, to read its figures. Under a spin lock, using
    /// this `Shared` again inside `f` would wait for ever.
    pub fn with<R>(&self, f: impl FnOnce(&S) -> R) -> R {
        self.lock.with(|| f(&self.inner))
    }
}

// SAFETY: every call goes to the inner storage, and a `Lock` leaves the context alone.
unsafe impl<S: Storage, L: Lock> Storage for Shared<S, L> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        self.with(|inner| inner.allocate(layout))
    }

    unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the block is the inner storage's, with this layout.
        self.with(|inner| unsafe { inner.release(block, layout) });
    }

    fn address_space(&self) -> AddressSpace {
        self.with(S::address_space)
    }

    fn follows_v1_plan(&self) -> bool {
        self.with(S::follows_v1_plan)
    }
}

// SAFETY: the blocks are the inner storage's.
unsafe impl<S: Bank, L: Lock> Bank for Shared<S, L> {
    fn holds(&self, address: NonNull<u8>) -> bool {
        self.with(|inner| inner.holds(address))
    }
}

impl<S, L> fmt::Debug for Shared<S, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shared").finish_non_exhaustive()
    }
}
