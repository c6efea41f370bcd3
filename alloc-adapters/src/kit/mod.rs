//! Checks to run against your own [`Storage`](demitasse_core::Storage) or
//! [`Device`](demitasse_core::Device).
//!
//! They need no `std` and no heap, so they can run on the target itself. Each gives an error that
//! describes the first fault it finds. They are the same on every run.

#[forbid(unsafe_code)]
mod cases;
mod device;
mod storage;

pub use device::{Coverage, WORK_BYTES, check_device};
pub use storage::check_storage;

/// Repeatable numbers with no pattern that matters.
struct Noise(u32);

impl Noise {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (self.0 >> 8) as usize % bound.max(1)
    }
}
