//! The loops in Helium, the vector extension of the Cortex-M55. `plain` says what each computes.
//!
//! A loop from `wlstp` or `dlstp` to `letp` turns off the lanes past its count, and those touch no
//! memory. Loads and stores of bytes take any address.

mod bytes;
mod packed;
mod products;
mod requantize;

pub use bytes::{clip, copy_rows, fill};
pub use packed::{PACKED_LANE, sum_packed};
pub use products::{TAP_CHANNELS, Tile, accumulate_row, sum_taps};
pub use requantize::{requantize_row, requantize_tile};
