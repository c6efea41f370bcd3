//! What the contexts of threads take from the system, and give back. It has a program of its own, so
//! that it can count what the heap holds.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};
use std::sync::{Barrier, Mutex};
use std::thread;

use demitasse::nn::Linear;
use demitasse::prelude::*;
use demitasse::{Cpu, ErrorKind};

/// Counts the bytes of the threads that ask for it, and refuses them blocks above a size.
struct Counting;

static HELD: AtomicIsize = AtomicIsize::new(0);
/// The tests share the count, so they take turns.
static TURN: Mutex<()> = Mutex::new(());

thread_local! {
    static IS_COUNTED: Cell<bool> = const { Cell::new(false) };
    static LARGEST_BLOCK: Cell<usize> = const { Cell::new(usize::MAX) };
}

// SAFETY: every block is the system's, unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > LARGEST_BLOCK.get() {
            return std::ptr::null_mut();
        }
        if IS_COUNTED.get() {
            HELD.fetch_add(layout.size() as isize, Relaxed);
        }
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if IS_COUNTED.get() {
            HELD.fetch_sub(layout.size() as isize, Relaxed);
        }
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static HEAP: Counting = Counting;

/// A layer of 256 KiB, with its gradients.
fn trained_model() -> Result<Linear<'static>> {
    let ctx = demitasse::context();
    let model = Linear::new(ctx, 256, 256, &mut Rng::new(0))?;
    model.forward(&ctx.ones([1, 256])?)?.sum_all()?.backward()?;
    Ok(model)
}

/// Runs `f` on a thread, which must leave no more behind than the context itself.
fn leaves_nothing(f: fn()) {
    // This starts the shared threads of the CPU device, which stay.
    let (_turn, _cpu) = (TURN.lock(), Cpu::new());
    let before = HELD.load(Relaxed);
    let thread = thread::spawn(move || {
        IS_COUNTED.set(true);
        f();
    });
    thread.join().unwrap();
    let left = HELD.load(Relaxed) - before;
    assert!(left < 2048, "{left} bytes are left");
}

#[test]
fn a_model_in_a_thread_local_goes_with_its_thread() {
    thread_local!(static MODEL: RefCell<Option<Linear<'static>>> = const { RefCell::new(None) });
    // Thread-locals are dropped in an order that depends on their first use, so both are tried.
    leaves_nothing(|| MODEL.with_borrow_mut(|model| *model = Some(trained_model().unwrap())));
    leaves_nothing(|| MODEL.set(Some(trained_model().unwrap())));
}

#[test]
fn what_a_thread_makes_while_it_ends_goes_too() {
    struct Late;
    impl Drop for Late {
        fn drop(&mut self) {
            // Between the two the context is empty.
            drop(trained_model().unwrap());
            drop(trained_model().unwrap());
        }
    }
    thread_local!(static LATE: Late = const { Late });
    leaves_nothing(|| LATE.with(|_| ()));
    leaves_nothing(|| LATE.with(|_| drop(trained_model().unwrap())));
}

#[test]
fn tables_that_the_system_refuses_give_an_error_and_grow_later() -> Result {
    demitasse::scope(|ctx| {
        let x = ctx.ones([])?;
        let mut views = Vec::with_capacity(1 << 16);
        LARGEST_BLOCK.set(1 << 20);
        views.extend(std::iter::from_fn(|| x.detach().ok()));
        let error = x.detach().unwrap_err();
        LARGEST_BLOCK.set(usize::MAX);
        assert_eq!(error.kind(), ErrorKind::TablesFull);
        assert!(
            error.to_string().contains("the system has no memory"),
            "{error}"
        );
        x.detach().map(drop)
    })
}

#[cfg(target_os = "linux")]
#[test]
fn many_threads_have_working_contexts_in_4_gib_of_address_space() {
    const THREADS: usize = 64;
    const MARK: &str = "DEMITASSE_TEST_IS_LIMITED";
    if std::env::var_os(MARK).is_none() {
        let limited = std::process::Command::new("sh")
            .args(["-c", r#"ulimit -v 4194304 && exec "$0" many_threads"#])
            .arg(std::env::current_exe().unwrap())
            // On a machine with many cores, glibc's own arenas would fill the space.
            .envs([
                (MARK, "1"),
                ("MALLOC_ARENA_MAX", "8"),
                ("DEMITASSE_THREADS", "2"),
            ])
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&limited.stdout);
        return assert!(report.contains(" 1 passed"), "{limited:?}");
    }
    let all_have_models = Barrier::new(THREADS);
    let work = || {
        let model = trained_model();
        all_have_models.wait();
        let ctx = demitasse::context();
        assert_eq!(ctx.usage().capacity, (128 << 20) * size_of::<usize>());
        assert_eq!(ctx.ones([1 << 18]).unwrap().get::<f32>([7]), Ok(1.0));
        let bias = model.unwrap().bias.unwrap();
        assert_eq!(bias.grad().unwrap().get::<f32>([0]), Ok(1.0));
    };
    thread::scope(|scope| (0..THREADS).for_each(|_| drop(scope.spawn(work))));
}
