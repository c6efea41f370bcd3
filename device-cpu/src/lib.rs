//! The CPU device of demitasse: vector instructions chosen at run time, and threads.
//!
//! [`Cpu`] runs copies, elementwise operations, reductions, matrix products, softmax, norms,
//! convolution, pooling, indexing, random values and layers on 8-bit levels. It leaves the rest to the
//! portable kernels.
//! Its results are bit-identical at every thread count, and it makes no heap allocation after it is
//! built.

#![cfg_attr(
    not(any(
        target_arch = "x86_64",
        all(target_arch = "aarch64", target_endian = "little")
    )),
    allow(
        dead_code,
        unused_macros,
        reason = "no vector type instantiates the micro-kernels"
    )
)]

// Each layer uses only those before it.
mod thread_pool;

#[forbid(unsafe_code)]
mod split;

#[forbid(unsafe_code)]
mod tree;
mod workers;

mod vector;

mod microkernel;

#[forbid(unsafe_code)]
mod isa;
#[forbid(unsafe_code)]
mod matrix;
#[forbid(unsafe_code)]
mod nest;
#[macro_use]
mod staging;

#[forbid(unsafe_code)]
mod driver;
mod stages;

mod elementwise;
mod product;
mod reduce;
mod reduction_order;

mod adam;
mod attention;
mod index;
mod integer;
mod portable;
mod random;
mod rowwise;
mod scalar;
mod window;

mod dispatch;
mod packer;

#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::{Arc, OnceLock};

use demitasse_core::device::{Outcome, Task};
use demitasse_core::{Device, Result, error};

pub use thread_pool::Pool;
pub use vector::Isa;

use integer::IntegerKernels;
use microkernel::{CACHE_LINE, KernelSet, MicroKernels};
use thread_pool::{MOST_THREADS, ThreadPool};

/// The device that uses this processor's vector instructions and cores.
///
/// One `Cpu`, or its clones, can serve any number of contexts on any threads. They share its
/// threads; a context that finds them busy works alone.
///
/// ```
/// use demitasse_cpu::Cpu;
///
/// let cpu = Cpu::with_threads(2)?;
/// println!("{:?} on {} threads", cpu.isa(), cpu.threads());
/// # Ok::<(), demitasse_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Cpu {
    isa: Option<Isa>,
    kernel_set: Option<&'static KernelSet>,
    pair_kernels: Option<&'static MicroKernels<f32>>,
    integer_kernels: Option<&'static IntegerKernels>,
    pool: Arc<dyn Pool>,
    /// [`workers::LEAST_NANOS_PER_WORKER`], which tests lower to divide small operations.
    least_nanos_per_worker: usize,
}

impl Cpu {
    /// A device on the process's shared threads: one for each core, or as many as the environment
    /// variable `DEMITASSE_THREADS` says if it is a positive number. The first call starts them.
    pub fn new() -> Self {
        static SHARED: OnceLock<Arc<dyn Pool>> = OnceLock::new();
        let start = || -> Arc<dyn Pool> {
            let asked = std::env::var("DEMITASSE_THREADS")
                .ok()
                .and_then(|text| text.trim().parse().ok());
            let threads = asked.or_else(|| std::thread::available_parallelism().ok());
            Arc::new(ThreadPool::new(threads.map_or(1, std::num::NonZero::get)))
        };
        Self::with_pool(Arc::clone(SHARED.get_or_init(start)))
    }

    /// A device with threads of its own, which end with its last clone. The count includes the
    /// calling thread, so 1 starts none.
    ///
    /// # Errors
    ///
    /// `Argument` unless `threads` is from 1 to 1024. `Device` if the system refuses to start them.
    pub fn with_threads(threads: usize) -> Result<Self> {
        let fail = |error: demitasse_core::Error| Err(error.during(&"with_threads"));
        if !(1..=MOST_THREADS).contains(&threads) {
            return fail(error!(
                Argument,
                "{} threads: ask for 1 to {}", threads, MOST_THREADS
            ));
        }
        let workers = ThreadPool::new(threads);
        if workers.threads() < threads {
            return fail(error!(
                Device,
                "only {} of {} threads started: ask for fewer",
                workers.threads(),
                threads
            ));
        }
        Ok(Self::with_pool(Arc::new(workers)))
    }

    /// A device that borrows the threads of your own [`Pool`].
    pub fn with_pool(pool: Arc<dyn Pool>) -> Self {
        let isa = Isa::available().next();
        Self {
            isa,
            kernel_set: isa.and_then(Isa::kernel_set),
            pair_kernels: isa.and_then(Isa::pair_kernels),
            integer_kernels: isa.and_then(|isa| IntegerKernels::available(isa).next()),
            pool,
            least_nanos_per_worker: workers::LEAST_NANOS_PER_WORKER,
        }
    }

    /// A device with no vector instructions and one thread. It is slow, but gives the same bits on every
    /// processor. So do the code and the constants of a program that is captured on it and emitted.
    ///
    /// ```
    /// assert_eq!(demitasse_cpu::Cpu::portable().isa(), None);
    /// ```
    pub fn portable() -> Self {
        Self {
            isa: None,
            kernel_set: None,
            pair_kernels: None,
            integer_kernels: None,
            ..Self::with_pool(Arc::new(ThreadPool::new(1)))
        }
    }

    /// Uses these instructions in the place of the fastest, as to get the same bits on different
    /// processors. So it leaves out AVX-512 BF16, which only some have.
    ///
    /// # Errors
    ///
    /// `Unsupported` if the processor lacks them.
    pub fn using(self, isa: Isa) -> Result<Self> {
        match isa.kernel_set() {
            None => Err(error!(
                Unsupported,
                "this processor has no {}: see Isa::available",
                isa.name()
            )
            .during(&"using")),
            kernel_set => Ok(Self {
                isa: Some(isa),
                kernel_set,
                pair_kernels: None,
                integer_kernels: IntegerKernels::available(isa).next(),
                ..self
            }),
        }
    }

    /// The vector instructions in use. On a processor with none of them the portable kernels run.
    pub fn isa(&self) -> Option<Isa> {
        self.isa
    }

    /// The most threads that work on one operation, the caller's included.
    pub fn threads(&self) -> usize {
        self.pool.threads()
    }
}

impl Default for Cpu {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cpu")
            .field("isa", &self.isa)
            .field("threads", &self.threads())
            .finish()
    }
}

#[inline]
fn outcome(done: Option<()>) -> Outcome {
    done.map_or(Outcome::Declined, |()| Outcome::Done)
}

// SAFETY: each kernel walks the task's own patterns, has finished on every thread when it returns,
// and declines only before its first write.
unsafe impl Device for Cpu {
    fn run(&self, task: &Task<'_>) -> Result<Outcome> {
        Ok(outcome(match self.kernel_set {
            Some(kernel_set) => dispatch::run(self, kernel_set, task),
            None => scalar::run(task),
        }))
    }

    #[cfg(feature = "capture")]
    fn packer(&self) -> Option<&dyn demitasse_core::device::Packer> {
        Some(self)
    }

    fn fuses(&self, name: &str) -> bool {
        let mut names = dispatch::FUSED.iter().chain(integer::FUSED.iter());
        name == attention::NAME || names.any(|&it| it == name)
    }

    fn alignment(&self, bytes: usize) -> usize {
        // Vectors that straddle cache lines cost double, but padding a small region wastes more.
        if bytes >= 4 * CACHE_LINE {
            CACHE_LINE
        } else {
            1
        }
    }
}
