//! Ready contexts for programs with an operating system.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::Cell;
use core::marker::PhantomData;
use core::ops::Deref;
use core::ptr::NonNull;
use std::boxed::Box;

use demitasse_alloc::{CachedHeap, Heap};
use demitasse_core::{Context, GrowingTables, Result, Storage, error};
use demitasse_cpu::Cpu;

/// Room for a million operations with all that they save.
pub(crate) const DEFAULT_TABLE_BYTES: usize = (128 << 20) * size_of::<usize>();

/// This thread's context, on the CPU device and the heap. As it is `'static`, a struct can own a
/// model that lives in it.
///
/// Its tables grow as they are used, up to a million operations. They and the tensors' memory are
/// given back once the thread has ended and dropped its tensors, those in a `thread_local!` too. The
/// context itself, about a kilobyte, is not. Threads that come and go in great numbers should use
/// [`scope`].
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

    /// Sets the size to which the tables may grow; an operation takes up to a kilobyte.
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
    /// A [`Cpu`] with threads of its own keeps them until the process ends.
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

        let mut tables = tables_on_heap(self.table_bytes);
        let (cpu, heap) = (self.cpu.unwrap_or_default(), CachedHeap::new());
        let scope = Scope {
            ctx: on_host(&mut tables, &cpu, &heap),
            env: PhantomData,
        };
        let _reclaim = ShutDown(&scope.ctx);
        f(&scope)
    }

    fn start(self) -> &'static Context<'static> {
        let (cpu, source) = &*Box::leak(Box::new((
            self.cpu.unwrap_or_default(),
            TableSource::default(),
        )));
        // SAFETY: the source gives blocks of the heap, and knows no context.
        let tables = Box::leak(Box::new(unsafe {
            GrowingTables::new(source, self.table_bytes)
        }));
        let ctx = Box::leak(Box::new(on_host(tables, cpu, &source.data)));
        CURRENT.set(Some(ctx));
        // If the thread is ending already, this drops the closure, and so the reaper, at once.
        let reaper = Reaper {
            ctx,
            data: &source.data,
        };
        let _ = REAPER.try_with(|place| place.set(Some(reaper)));
        ctx
    }
}

pub(crate) fn tables_on_heap(most_bytes: usize) -> GrowingTables {
    // SAFETY: the heap is on the host, and knows no context.
    unsafe { GrowingTables::new(&Heap, most_bytes) }
}

fn on_host<'c>(tables: &'c mut GrowingTables, cpu: &'c Cpu, heap: &'c CachedHeap) -> Context<'c> {
    Context::growing(tables, cpu, heap).expect("the CPU device and the heap are both on the host")
}

/// The heap, for the tables of a thread's context. They come back when the thread is ending and its
/// last tensor has gone, which is the time to empty the cache of that context's `data` too.
#[derive(Default)]
struct TableSource {
    data: CachedHeap,
}

// SAFETY: every block is the heap's, unchanged.
unsafe impl Storage for TableSource {
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        Heap.allocate(layout)
    }

    unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
        self.data.trim();
        // SAFETY: the block is the heap's, with this layout.
        unsafe { Heap.release(block, layout) }
    }
}

std::thread_local! {
    // Apart from the reaper, so that it can be read while the thread ends.
    static CURRENT: Cell<Option<&'static Context<'static>>> = const { Cell::new(None) };
    static REAPER: Cell<Option<Reaper>> = const { Cell::new(None) };
}

/// Tells a thread's context that the thread is ending. Other thread-locals may be dropped after this
/// one, and hold tensors or make new ones, so the context goes on working.
struct Reaper {
    ctx: &'static Context<'static>,
    data: &'static CachedHeap,
}

impl Drop for Reaper {
    fn drop(&mut self) {
        self.data.trim();
        self.ctx.shrink_when_empty();
    }
}
