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
mod cpu;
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

use demitasse_core::device::{Outcome, Task};
use demitasse_core::{Device, Result};

pub use cpu::Cpu;
pub use thread_pool::Pool;
pub use vector::Isa;

use microkernel::CACHE_LINE;

// SAFETY: each kernel walks the task's own patterns, has finished on every thread when it returns,
// and declines only before its first write.
unsafe impl Device for Cpu {
    fn run(&self, task: &Task<'_>) -> Result<Outcome> {
        Ok(dispatch::outcome(match self.kernel_set {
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
