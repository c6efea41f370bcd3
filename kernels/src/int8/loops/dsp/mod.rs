//! The loops in the DSP instructions of the Cortex-M4, M7 and M33. `plain` says what each computes.
//!
//! `sxtb16` widens bytes 0 and 2 of a word to its halves, or after a rotation bytes 1 and 3, and
//! `smlad` adds the products of two pairs of halves. `ldr` and `str` take any address; `ldm`, `ldrd`
//! and their stores meet only words that Rust has aligned. The compiler lends out neither r6 nor r7,
//! so a loop that needs them keeps them on the stack.

mod bytes;
mod packed;
mod products;
mod requantize;

pub use super::plain::fill;
pub use bytes::{clip, copy_rows};
pub use packed::{PACKED_LANE, sum_packed};
pub use products::{TAP_CHANNELS, Tile, accumulate_row, sum_taps};
pub use requantize::{requantize_row, requantize_tile};
