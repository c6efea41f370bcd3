//! Ready contexts for programs with an operating system.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::marker::PhantomData;
use core::mem::{ManuallyDrop, MaybeUninit};
use core::ops::Deref;
use std::boxed::Box;
use std::vec::Vec;

use demitasse_alloc::CachedHeap;
use demitasse_core::{Context, Result, error};
use demitasse_cpu::Cpu;

/// Room for a million operations with all that they save.
pub(crate) const DEFAULT_TABLE_BYTES: usize = (128 << 20) * size_of::<usize>();

/// This thread's context, on the CPU device and the heap. As it is `'static`, a struct can own a
/// model that lives in it.
///
/// Its tables hold a million operations, and cost memory only as they are used. They are given back
/// when the thread ends with no tensor left; the context itself, a few kilobytes, is not. Threads
/// that come and go in great numbers should use [`scope`].
///
/// ```
/// struct Filter {
///     taps: demitasse::Tensor<'static>,
/// }
///
/// let filter = Filter { taps: demitasse::context().zeros([16])? };
/// # Ok::<(), demitasse::Error>(())
/// ```
pub fn context() -> &'static Context<'static> {
    CURRENT.get().unwrap_or_else(|| Hosted::new().start())
}

/// Runs `f` with a context on the CPU device and the heap, and then reclaims all of it, even tensors
/// that were forgotten. Data from outside the closure can be [borrowed](Context::borrow).
///
/// ```
/// let samples = vec![1.0f32, 2.0, 3.0];
/// let last = demitasse::scope(|ctx| ctx.borrow(&samples, [3])?.get::<f32>([2]))?;
/// assert_eq!(last, 3.0);
/// # Ok::<(), demitasse::Error>(())
/// ```
///
/// No tensor can leave:
///
/// ```compile_fail
/// let escaped = demitasse::scope(|ctx| ctx.zeros([3]));
/// ```
pub fn scope<'env, R>(f: impl for<'c> FnOnce(&'c Scope<'c, 'env>) -> R) -> R {
    Hosted::new().scope(f)
}

/// The context of a [`scope`], which it dereferences to. `'env` is what the closure borrows.
#[derive(Debug)]
pub struct Scope<'c, 'env: 'c> {
    ctx: Context<'c>,
    env: PhantomData<&'env mut &'env ()>,
}

impl<'c> Deref for Scope<'c, '_> {
    type Target = Context<'c>;

    fn deref(&self) -> &Context<'c> {
        &self.ctx
    }
}

/// The settings of a hosted context.
///
/// ```
/// let small = demitasse::Hosted::new().table_bytes(1 << 16);
/// assert_eq!(small.scope(|ctx| ctx.usage().capacity), 1 << 16);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Hosted {
    table_bytes: usize,
    cpu: Option<Cpu>,
}

impl Default for Hosted {
    fn default() -> Self {
        Self::new()
    }
}

impl Hosted {
    /// The settings that [`context`] and [`scope`] use.
    pub const fn new() -> Self {
        Self {
            table_bytes: DEFAULT_TABLE_BYTES,
            cpu: None,
        }
    }

    /// Sets the size of the tables; an operation takes up to a kilobyte. They are halved until the
    /// system grants the address space.
    pub fn table_bytes(mut self, bytes: usize) -> Self {
        self.table_bytes = bytes;
        self
    }

    /// Sets the device, and so the threads.
    pub fn cpu(mut self, cpu: Cpu) -> Self {
        self.cpu = Some(cpu);
        self
    }

    /// Makes this thread's [`context`] with these settings. It fails if the thread has one already.
    pub fn install(self) -> Result<&'static Context<'static>> {
        match CURRENT.get() {
            None => Ok(self.start()),
            Some(_) => {
                Err(error!(Argument, "this thread has its context already").during(&"install"))
            }
        }
    }

    /// As [`scope`], with these settings.
    pub fn scope<'env, R>(self, f: impl for<'c> FnOnce(&'c Scope<'c, 'env>) -> R) -> R {
        struct ShutDown<'c>(&'c Context<'c>);

        impl Drop for ShutDown<'_> {
            fn drop(&mut self) {
                // SAFETY: the closure is over, and nothing that names `'c` can have left it.
                unsafe { self.0.shut_down() }
            }
        }

        let (mut tables, cpu, heap) = (
            reserve(self.table_bytes),
            self.cpu.unwrap_or_default(),
            CachedHeap::new(),
        );
        let scope = Scope {
            ctx: on_host(tables.spare_capacity_mut(), &cpu, &heap),
            env: PhantomData,
        };
        let _reclaim = ShutDown(&scope.ctx);
        f(&scope)
    }

    fn start(self) -> &'static Context<'static> {
        let mut tables = ManuallyDrop::new(reserve(self.table_bytes));
        let (address, capacity) = (tables.as_mut_ptr(), tables.capacity());
        // SAFETY: the vector's bytes are reached through this slice alone, until `Reaper` has shut
        // the context down.
        let bytes = unsafe { core::slice::from_raw_parts_mut(address.cast(), capacity) };
        let (cpu, heap) = Box::leak(Box::new((self.cpu.unwrap_or_default(), CachedHeap::new())));
        let ctx = Box::leak(Box::new(on_host(bytes, cpu, heap)));
        CURRENT.set(Some(ctx));
        // This fails only while the thread is ending, and the tables then stay.
        let _ = REAPER.try_with(|reaper| reaper.set(Some(Reaper { ctx, heap, tables })));
        ctx
    }
}

/// Address space that the system backs with memory only where it is touched.
pub(crate) fn reserve(mut bytes: usize) -> Vec<u8> {
    let mut tables = Vec::new();
    while tables.try_reserve_exact(bytes).is_err() {
        bytes /= 2;
    }
    tables
}

fn on_host<'c>(
    tables: &'c mut [MaybeUninit<u8>],
    cpu: &'c Cpu,
    heap: &'c CachedHeap,
) -> Context<'c> {
    Context::new(tables, cpu, heap).expect("the CPU device and the heap are both on the host")
}

std::thread_local! {
    // Apart from the reaper, so that it can be read while the thread ends.
    static CURRENT: Cell<Option<&'static Context<'static>>> = const { Cell::new(None) };
    static REAPER: Cell<Option<Reaper>> = const { Cell::new(None) };
}

/// Gives back what it can of a thread's context when the thread ends.
struct Reaper {
    ctx: &'static Context<'static>,
    heap: &'static CachedHeap,
    tables: ManuallyDrop<Vec<u8>>,
}

impl Drop for Reaper {
    fn drop(&mut self) {
        self.heap.trim();
        // Another thread-local may still hold tensors, and be dropped after this one.
        if self.ctx.usage().used == 0 {
            CURRENT.set(None);
            // SAFETY: no tensor exists, and after the shut-down the context never touches its tables.
            unsafe {
                self.ctx.shut_down();
                ManuallyDrop::drop(&mut self.tables);
            }
        }
    }
}
