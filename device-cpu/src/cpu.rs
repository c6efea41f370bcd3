//! What a device holds, and the ways to make one.

use std::fmt;
use std::sync::{Arc, OnceLock};

use demitasse_core::{Result, error};

use crate::integer::IntegerKernels;
use crate::microkernel::{KernelSet, MicroKernels};
use crate::thread_pool::{MOST_THREADS, Pool, ThreadPool};
use crate::vector::Isa;
use crate::workers;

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
    pub(crate) isa: Option<Isa>,
    pub(crate) kernel_set: Option<&'static KernelSet>,
    pub(crate) pair_kernels: Option<&'static MicroKernels<f32>>,
    pub(crate) integer_kernels: Option<&'static IntegerKernels>,
    pub(crate) pool: Arc<dyn Pool>,
    /// [`workers::LEAST_NANOS_PER_WORKER`], which tests lower to divide small operations.
    pub(crate) least_nanos_per_worker: usize,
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
