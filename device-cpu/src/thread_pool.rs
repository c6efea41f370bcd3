//! Threads to share large operations with: the [`Pool`] trait, and the pool that comes built in.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Threads that a [`Cpu`](crate::Cpu) may borrow. Implement it to use a pool of your own.
///
/// The device divides the work itself, so results do not depend on how many threads turn up.
///
/// ```
/// use demitasse_cpu::{Cpu, Pool};
///
/// struct Scoped;
///
/// // SAFETY: it runs nothing but `work`, and `scope` passes panics on.
/// unsafe impl Pool for Scoped {
///     fn threads(&self) -> usize {
///         2
///     }
///
///     fn broadcast(&self, _wanted: usize, work: &(dyn Fn(usize) + Sync)) {
///         std::thread::scope(|scope| {
///             scope.spawn(|| work(1));
///             work(0);
///         });
///     }
/// }
///
/// assert_eq!(Cpu::with_pool(std::sync::Arc::new(Scoped)).threads(), 2);
/// ```
///
/// # Safety
///
/// [`broadcast`](Self::broadcast) is called in the middle of an operation, so it must not use the
/// calling thread's contexts or their tensors. A work-stealing pool must therefore not run other
/// jobs on that thread while it waits. If a call of `work` panics, `broadcast` must not return.
pub unsafe trait Pool: Send + Sync {
    /// The most threads that [`broadcast`](Self::broadcast) uses, the caller's included.
    fn threads(&self) -> usize;

    /// Calls `work` on any number of threads at once, and returns when every call has. Whatever
    /// they leave undone, the caller does afterwards. There is work for `wanted` threads, the
    /// caller's included, and calls beyond that return at once.
    ///
    /// The argument numbers the thread, from 0. It is only a hint: a thread that keeps its number
    /// is given the same part of the data each time.
    fn broadcast(&self, wanted: usize, work: &(dyn Fn(usize) + Sync));
}

/// How long a thread spins, waiting for work, before it sleeps. Waking a sleeper takes about as
/// long.
const SPIN_TIME: Duration = Duration::from_micros(100);

/// How often an idle worker yields, in case the thread that it waits for is on the same core.
const YIELD_INTERVAL: Duration = Duration::from_micros(10);

/// The parts of [`Shared::state`]: the workers inside the work, whether more may enter, and above
/// those the number of the broadcast.
const INSIDE: usize = OPEN - 1;
const OPEN: usize = 1 << 15;
const ROUND: usize = OPEN << 1;

/// The most threads of the built-in pool.
pub(crate) const MOST_THREADS: usize = 1024;

/// The built-in pool. The caller works too, and never waits for a worker that has not begun.
pub(crate) struct ThreadPool {
    shared: Arc<Shared>,
    handles: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    state: AtomicUsize,
    /// The address of a `&dyn Fn(usize)`, valid while the round is open or a worker is inside.
    work: AtomicPtr<()>,
    /// Held for the length of a broadcast. A second caller meanwhile works alone.
    taken: AtomicBool,
    panicked: AtomicBool,
    stopping: AtomicBool,
}

impl ThreadPool {
    /// Starts `threads − 1` workers, or as many of them as the system allows.
    pub(crate) fn new(threads: usize) -> Self {
        let shared = Arc::<Shared>::default();
        let (started, starts) = mpsc::channel::<()>();
        let spawn = |number| {
            let (shared, started) = (Arc::clone(&shared), started.clone());
            let serve = move || {
                drop(started);
                shared.serve(number);
            };
            thread::Builder::new()
                .name("demitasse".into())
                .spawn(serve)
                .ok()
        };
        let handles = (1..threads.min(MOST_THREADS)).map_while(spawn).collect();
        // A thread allocates as it starts, which must not happen in the middle of someone's step.
        drop(started);
        // Blocking would make std allocate a handle for the caller's thread, which a C program's
        // main thread never frees.
        while starts.try_recv() == Err(mpsc::TryRecvError::Empty) {
            thread::yield_now();
        }
        Self { shared, handles }
    }

    fn wake(&self, workers: usize) {
        self.handles
            .iter()
            .take(workers)
            .for_each(|handle| handle.thread().unpark());
    }
}

// SAFETY: the caller runs nothing but `work`, and panics if any call did.
unsafe impl Pool for ThreadPool {
    fn threads(&self) -> usize {
        self.handles.len() + 1
    }

    fn broadcast(&self, wanted: usize, work: &(dyn Fn(usize) + Sync)) {
        let shared = &*self.shared;
        if shared.taken.swap(true, Acquire) {
            return work(0);
        }
        shared
            .work
            .store((&raw const work).cast_mut().cast(), Relaxed);
        shared.state.fetch_add(ROUND | OPEN, SeqCst);
        self.wake(wanted.saturating_sub(1));
        shared.attempt(work, 0);

        shared.state.fetch_and(!OPEN, SeqCst);
        let all_left = || shared.state.load(Acquire) & INSIDE == 0;
        while !watch(SPIN_TIME, all_left) {
            thread::yield_now();
        }
        let panicked = shared.panicked.swap(false, Relaxed);
        shared.taken.store(false, Release);
        assert!(!panicked, "a kernel panicked");
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        self.shared.stopping.store(true, SeqCst);
        self.wake(MOST_THREADS);
        for handle in self.handles.drain(..) {
            // A worker catches the panics of its work, so there is nothing to report.
            let _ = handle.join();
        }
    }
}

impl Shared {
    /// A worker's life: joining each round once, and sleeping when none comes.
    fn serve(&self, number: usize) {
        let mut served = 0;
        'life: while !self.stopping.load(SeqCst) {
            let idle = Instant::now();
            while !watch(YIELD_INTERVAL, || {
                self.state.load(Relaxed) / ROUND != served
            }) {
                if idle.elapsed() > SPIN_TIME {
                    thread::park();
                    continue 'life;
                }
                thread::yield_now();
            }
            let entry = self.state.fetch_update(Acquire, Relaxed, |state| {
                (state & OPEN != 0).then_some(state + 1)
            });
            served = entry.unwrap_or_else(|state| state) / ROUND;
            if entry.is_ok() {
                // SAFETY: `broadcast` stored this before it opened the round, and does not return
                // while this worker is counted as inside.
                let work = unsafe { *self.work.load(Relaxed).cast::<&(dyn Fn(usize) + Sync)>() };
                self.attempt(work, number);
                self.state.fetch_sub(1, Release);
            }
        }
    }

    /// Holds a panic back until the round is over, because the work borrows the caller's stack.
    fn attempt(&self, work: &(dyn Fn(usize) + Sync), number: usize) {
        if catch_unwind(AssertUnwindSafe(|| work(number))).is_err() {
            self.panicked.store(true, Relaxed);
        }
    }
}

/// Spins until `happened`, or gives up after about `limit`.
fn watch(limit: Duration, happened: impl Fn() -> bool) -> bool {
    let mut since = None;
    loop {
        for _ in 0..64 {
            if happened() {
                return true;
            }
            std::hint::spin_loop();
        }
        if since.get_or_insert_with(Instant::now).elapsed() > limit {
            return false;
        }
    }
}
