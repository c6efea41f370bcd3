//! The CUDA device of demitasse. [`Cuda`] is both the [`Device`](demitasse_core::Device) and its [`Storage`].
//!
//! ```no_run
//! use demitasse::{Context, Tables};
//! use demitasse_cuda::Cuda;
//!
//! let (mut tables, gpu) = (Tables::<65536>::new(), Cuda::new(0)?);
//! let ctx = Context::new(&mut tables, &gpu, &gpu)?;
//! let x = ctx.from_slice(&[1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
//! assert_eq!(x.matmul(&x)?.sum_all()?.item::<f32>()?, 54.0);
//! # Ok::<(), demitasse::Error>(())
//! ```
//!
//! Building needs no CUDA toolkit. Running needs NVIDIA's driver, NVRTC and cuBLAS. `docs/cuda.md`
//! in the repository says what has and has not run on real hardware.

#[forbid(unsafe_code)]
mod args;
mod device;
mod faults;
mod graphs;
#[forbid(unsafe_code)]
mod kernel;
mod launch;
mod nvidia;
mod plan;
#[cfg(feature = "seam")]
#[doc(hidden)]
pub mod seam;
#[cfg(not(feature = "seam"))]
mod seam;

use std::alloc::Layout;
use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};

use demitasse_core::storage::AddressSpace;
use demitasse_core::{Error, Result, Storage, error};

use faults::Faults;
use graphs::GraphTable;
use kernel::Kernel;
use seam::{ALIGNMENT, Driver, Function, Limits};

/// One stream on one GPU, with its memory.
///
/// Operations are queued, and only reading a result waits for them. So an index or a label that is
/// out of range, which touches no memory, is reported by the next read or
/// [`synchronize`](demitasse_core::Context::synchronize).
///
/// It belongs to one thread. Other threads open their own, on the same GPU or on another. Every call
/// leaves the thread's current CUDA context as it found it.
pub struct Cuda {
    driver: Box<dyn Driver>,
    functions: RefCell<HashMap<Kernel, Function>>,
    graphs: RefCell<GraphTable>,
    faults: Faults,
    limits: Limits,
    space: AddressSpace,
    allows_tf32: bool,
}

impl Cuda {
    /// Opens a GPU, counted from 0. The error names what is missing: the driver, a library or the GPU.
    pub fn new(ordinal: usize) -> Result<Self> {
        nvidia::Gpu::open(ordinal, true)
            .and_then(|gpu| Self::on(Box::new(gpu)))
            .map_err(|error| error.during(&"Cuda::new"))
    }

    /// A device over a test double.
    #[cfg(feature = "seam")]
    #[doc(hidden)]
    pub fn with_driver(driver: Box<dyn Driver>) -> Result<Self> {
        Self::on(driver)
    }

    /// Opens a GPU as if it had no memory pools.
    #[cfg(feature = "seam")]
    #[doc(hidden)]
    pub fn without_pool(ordinal: usize) -> Result<Self> {
        Self::on(Box::new(nvidia::Gpu::open(ordinal, false)?))
    }

    /// Gives cuBLAS even the smallest products.
    #[cfg(feature = "seam")]
    #[doc(hidden)]
    #[must_use]
    pub fn without_own_products(mut self) -> Self {
        self.limits.small_product = 0;
        self
    }

    fn on(driver: Box<dyn Driver>) -> Result<Self> {
        // Memory is ordered by its stream, so two streams on one GPU must not be paired either. The
        // numbers start far from those that users give to devices of their own.
        static NEXT_SPACE: AtomicU32 = AtomicU32::new(0xC0DA_0000);
        let next = |space: u32| space.checked_add(1);
        let space = NEXT_SPACE
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, next)
            .map_err(|_| error!(Overflow, "this process has opened too many devices"))?;
        Ok(Self {
            faults: Faults::new(&*driver)?,
            limits: driver.limits(),
            driver,
            functions: RefCell::default(),
            graphs: RefCell::default(),
            space: AddressSpace::Device(space),
            allows_tf32: false,
        })
    }

    /// Lets f32 matrix products and convolutions round their factors to TF32, which has 10 bits of
    /// fraction, and use the tensor cores. It is off at first.
    #[must_use]
    pub fn allow_tf32(mut self, is_allowed: bool) -> Self {
        self.allows_tf32 = is_allowed;
        self
    }

    /// The GPU's name, as its driver gives it.
    pub fn name(&self) -> &str {
        self.driver.name()
    }

    /// Waits for queued work, and gives the pool's unused memory back to the system.
    #[doc(alias = "empty_cache")]
    pub fn trim(&self) -> Result {
        self.driver.trim()
    }

    fn function(&self, kernel: Kernel) -> Result<Function> {
        let mut functions = self.functions.borrow_mut();
        if let Some(&function) = functions.get(&kernel) {
            return Ok(function);
        }
        let function = self.driver.load(&kernel)?;
        functions.insert(kernel, function);
        Ok(function)
    }
}

impl fmt::Debug for Cuda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cuda")
            .field("name", &self.name())
            .field("allows_tf32", &self.allows_tf32)
            .finish_non_exhaustive()
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        self.graphs.get_mut().clear(&*self.driver);
        // SAFETY: the record is of this driver, and no kernel is launched after this.
        unsafe { self.faults.release(&*self.driver) }
    }
}

// SAFETY: the driver gives disjoint blocks with the `ALIGNMENT`, and a greater one is refused.
unsafe impl Storage for Cuda {
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        if layout.align() > ALIGNMENT {
            return Err(error!(
                OutOfMemory,
                "the GPU aligns blocks to {} bytes, not {}",
                ALIGNMENT,
                layout.align()
            ));
        }
        let address = self.driver.allocate(layout.size().max(1))?;
        NonNull::new(std::ptr::without_provenance_mut(address as usize))
            .ok_or_else(|| Error::out_of_memory(layout.size(), None))
    }

    unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
        let (address, bytes) = (block.addr().get() as u64, layout.size().max(1));
        // SAFETY: the caller's promise.
        unsafe { self.driver.release(address, bytes) }
    }

    fn address_space(&self) -> AddressSpace {
        self.space
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_gpu_or_driver_is_an_error() {
        let error = Cuda::new(usize::MAX).unwrap_err();
        assert_eq!(error.kind(), demitasse_core::ErrorKind::Device);
        assert_eq!(error.operation(), Some("Cuda::new"));
    }
}
