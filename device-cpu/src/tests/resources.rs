//! Threads, scratch, the heap and the stack.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier};
use std::thread;

use demitasse_alloc::{Arena, Heap, Meter};
use demitasse_core::{Context, ConvOptions, DType, ErrorKind, Result, Tensor};

use super::allocations::allocations;
use super::scene::{devices, from_values, values, with_context};
use crate::thread_pool::ThreadPool;
use crate::workers::Workers;
use crate::{Cpu, Isa, Pool};

/// A pool that claims two threads, counts its broadcasts, and brings `arrivals` threads to each.
/// They all have one number.
struct Unreliable {
    arrivals: usize,
    broadcasts: AtomicUsize,
}

// SAFETY: it runs nothing but `work`, and `scope` passes panics on.
unsafe impl Pool for Unreliable {
    fn threads(&self) -> usize {
        2
    }

    fn broadcast(&self, _: usize, work: &(dyn Fn(usize) + Sync)) {
        self.broadcasts.fetch_add(1, SeqCst);
        thread::scope(|scope| {
            (0..self.arrivals).for_each(|_| drop(scope.spawn(|| work(usize::MAX))))
        });
    }
}

fn unreliable(arrivals: usize) -> (Cpu, Arc<Unreliable>) {
    let pool = Arc::new(Unreliable {
        arrivals,
        broadcasts: AtomicUsize::new(0),
    });
    (Cpu::with_pool(pool.clone()), pool)
}

fn waves<'c>(ctx: &'c Context<'c>, dtype: DType, dims: &[usize]) -> Result<Tensor<'c>> {
    let values: Vec<_> = (0..dims.iter().product())
        .map(|i: usize| (i as f64).sin())
        .collect();
    from_values(ctx, dtype, &values)?.view(dims)
}

/// A product large enough for threads and for scratch.
fn large_product<'c>(ctx: &'c Context<'c>) -> Vec<f64> {
    let product =
        || waves(ctx, DType::F32, &[14, 260])?.matmul(&waves(ctx, DType::F32, &[260, 300])?);
    values(&product().unwrap())
}

/// Gives a closure that runs forward and backward through most kernels.
fn step<'c>(ctx: &'c Context<'c>, dtype: DType) -> Result<impl Fn() -> Result + 'c> {
    let parameter = |dims| waves(ctx, dtype, dims)?.require_grad();
    let (x, kernel, w, bias) = (
        parameter(&[3, 2, 6, 6])?,
        parameter(&[4, 2, 3, 3])?,
        parameter(&[36, 5])?,
        parameter(&[5])?,
    );
    let labels = ctx.from_slice(&[0, 4, 2], [3])?;
    // Apart from backward, so that its temporaries have left the stack by then.
    let loss = move || {
        let features = x
            .transpose(2, 3)?
            .conv2d(&kernel, None, ConvOptions::new().padding(1))?
            .gelu()?
            .max_pool2d(2, 2)?;
        let logits = features
            .flatten(1, -1)?
            .linear(&w.t()?, Some(&bias))?
            .layer_norm(bias.dims(), Some(&bias), Some(&bias), 1e-3)?;
        logits
            .t()?
            .softplus()?
            .softmax(0)?
            .t()?
            .flip(1)?
            .cross_entropy(&labels)
    };
    Ok(move || loss()?.backward())
}

#[test]
fn thread_counts_and_instruction_sets_are_checked() {
    assert_eq!(
        Cpu::with_threads(0).unwrap_err().to_string(),
        "with_threads: 0 threads: ask for 1 to 1024"
    );
    assert_eq!(
        Cpu::with_threads(usize::MAX).unwrap_err().kind(),
        ErrorKind::Argument
    );
    assert_eq!(Cpu::with_threads(3).unwrap().threads(), 3);
    let missing = if cfg!(target_arch = "aarch64") {
        Isa::Avx2
    } else {
        Isa::Neon
    };
    assert_eq!(
        Cpu::new().using(missing).unwrap_err().kind(),
        ErrorKind::Unsupported
    );
    assert_eq!(Cpu::new().isa(), Isa::available().next());
    assert!(cfg!(not(target_arch = "aarch64")) || Cpu::new().isa() == Some(Isa::Neon));
}

#[test]
fn only_large_operations_wake_the_pool_however_many_threads_come() {
    let expected = with_context(&Cpu::with_threads(1).unwrap(), &Heap, large_product);
    for (cpu, pool) in [0, 1, 5].map(unreliable) {
        with_context(&cpu, &Heap, |ctx| step(ctx, DType::F32)?()).unwrap();
        assert_eq!(pool.broadcasts.load(SeqCst), 0);
        assert_eq!(with_context(&cpu, &Heap, large_product), expected);
        assert_eq!(pool.broadcasts.load(SeqCst) > 0, cpu.isa().is_some());
    }
}

#[test]
fn a_deep_product_with_few_results_is_shared_too() -> Result {
    let (mut cpu, pool) = unreliable(1);
    cpu.least_nanos_per_worker = 0;
    with_context(&cpu, &Heap, |ctx| {
        for [rows, columns, depth] in [[2, 8, 200], [1, 1, 140_000]] {
            let ones = |dims| ctx.with_defaults(DType::BF16, || ctx.ones(dims));
            let (x, weight) = (ones([rows, depth])?, ones([columns, depth])?);
            let before = pool.broadcasts.load(SeqCst);
            x.linear(&weight, None)?;
            let is_shared = pool.broadcasts.load(SeqCst) > before;
            assert_eq!(is_shared, cpu.isa().is_some(), "{rows} by {columns}");
        }
        Ok(())
    })
}

#[test]
fn contexts_on_several_threads_share_one_device() {
    let cpu = Cpu::with_threads(3).unwrap();
    let (expected, start) = (with_context(&cpu, &Heap, large_product), Barrier::new(3));
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                start.wait();
                assert_eq!(with_context(&cpu, &Heap, large_product), expected);
            });
        }
    });
}

#[test]
fn every_worker_joins_every_round_that_waits_for_it() {
    let (pool, all) = (ThreadPool::new(4), Barrier::new(4));
    for round in 0..50 {
        // Now and then they have time to fall asleep.
        thread::sleep(std::time::Duration::from_millis(u64::from(round % 10 == 0)));
        let calls = AtomicUsize::new(0);
        pool.broadcast(4, &|number| {
            all.wait();
            calls.fetch_add(1 << number, SeqCst);
        });
        assert_eq!(calls.into_inner(), 0b1111);
    }
}

#[test]
fn a_panic_on_any_thread_reaches_the_caller_after_all_have_left() {
    let (pool, all) = (ThreadPool::new(3), Barrier::new(3));
    for failing in 0..4 {
        let finished = AtomicUsize::new(0);
        let round = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            pool.broadcast(3, &|number| {
                all.wait();
                assert_ne!(number, failing);
                thread::sleep(std::time::Duration::from_millis(2));
                finished.fetch_add(1, SeqCst);
            })
        }));
        let expected = if failing < 3 { (false, 2) } else { (true, 3) };
        assert_eq!((round.is_ok(), finished.into_inner()), expected);
    }
}

#[test]
fn each_job_runs_once_and_a_member_runs_one_at_a_time() {
    let pool = ThreadPool::new(20);
    for (size, jobs) in [(2, 2), (3, 4), (7, 9), (20, 17), (20, 160)] {
        let counters = |len| -> Vec<_> { (0..len).map(|_| AtomicUsize::new(0)).collect() };
        let (runs, busy) = (counters(jobs), counters(size));
        // SAFETY: the jobs share only atomics.
        unsafe {
            Workers::new(&pool, size).run(jobs, &|worker, job| {
                assert_eq!(busy[worker].swap(1, SeqCst), 0);
                thread::yield_now();
                runs[job].fetch_add(1, SeqCst);
                busy[worker].store(0, SeqCst);
            })
        };
        assert!(runs.iter().all(|runs| runs.load(SeqCst) == 1));
    }
}

#[test]
fn a_product_without_room_for_scratch_has_the_same_bits() {
    let (cpu, meter) = (Cpu::with_threads(1).unwrap(), Meter::new(Heap));
    let product = |starved: bool| {
        with_context(&cpu, &meter, |ctx| -> Result<_> {
            let (a, b, c) = (
                waves(ctx, DType::F32, &[260, 40])?.t()?,
                waves(ctx, DType::F32, &[260, 150])?,
                ctx.zeros([40, 150, 1])?,
            );
            c.prepare_write()?;
            if starved {
                meter.fail_from(1);
            }
            c.add_product(&a.unsqueeze(1)?, &b.t()?, 1.0, 0.0)?;
            Ok(values(&c))
        })
    };
    assert_eq!(product(false).unwrap(), product(true).unwrap());
    assert_eq!(meter.injected_failures() > 0, cpu.isa().is_some());
}

#[test]
fn a_small_product_takes_no_scratch() {
    let meter = Meter::new(Heap);
    with_context(&Cpu::new(), &meter, |ctx| -> Result {
        let (x, w) = (
            waves(ctx, DType::F32, &[32, 64])?,
            waves(ctx, DType::F32, &[128, 64])?,
        );
        let before = meter.allocations();
        x.linear(&w, None)?.t()?.matmul(&x)?;
        assert_eq!(meter.allocations(), before + 2);
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_threaded_step_makes_no_heap_allocation() {
    let (cpu, mut bytes) = (
        Cpu {
            least_nanos_per_worker: 0,
            ..Cpu::with_threads(2).unwrap()
        },
        vec![0; 1 << 20],
    );
    with_context(&cpu, &Arena::new(&mut bytes), |ctx| -> Result {
        let step = step(ctx, DType::F32)?;
        let before = allocations();
        step()?;
        assert_eq!(allocations(), before);
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_step_fits_a_64_kib_stack() {
    let pool = Cpu::with_threads(2).unwrap().pool;
    for (cpu, dtype) in devices()
        .iter()
        .flat_map(|cpu| [DType::F32, DType::F64, DType::F16].map(|dtype| (cpu, dtype)))
    {
        let cpu = Cpu {
            least_nanos_per_worker: 0,
            pool: pool.clone(),
            ..*cpu
        };
        let run = move || with_context(&cpu, &Heap, |ctx| step(ctx, dtype)?());
        thread::Builder::new()
            .stack_size(64 << 10)
            .spawn(run)
            .unwrap()
            .join()
            .unwrap()
            .unwrap();
    }
}
