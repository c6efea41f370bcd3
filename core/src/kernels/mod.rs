//! The portable loops, over raw operands in host memory.
//!
//! A kernel is an `unsafe fn(&Task) -> Result`. Its caller promises that the task is of the
//! kernel's kind, that it keeps what [`Task`](crate::device::Task) documents, and that its
//! operands are in host memory. A kernel that fails has written nothing.

#![allow(unsafe_code)]

/// Runs `$body` for each `$i` below `$count`, which is at least 1. A build optimised for size would
/// test at the top of a `for`, and take two more instructions an iteration.
macro_rules! each {
    ($i:ident < $count:expr => $body:expr) => {{
        let (mut $i, mut left): (isize, usize) = (0, $count);
        loop {
            $body;
            left -= 1;
            if left == 0 {
                break;
            }
            $i += 1;
        }
    }};
}

#[macro_use]
pub(crate) mod number;

pub(crate) mod contract;
pub(crate) mod conv;
pub(crate) mod copy;
pub(crate) mod generate;
pub(crate) mod index;
pub(crate) mod level_elu;
pub(crate) mod maps;
pub(crate) mod pool;
mod pool_spread;
pub(crate) mod real;
pub(crate) mod rows;
pub(crate) mod rowwise;
pub(crate) mod sort;
mod staged;
#[cfg(feature = "quantized")]
pub(crate) mod unclipped;
