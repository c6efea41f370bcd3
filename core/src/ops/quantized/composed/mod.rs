//! The kernels' results from ordinary operations, for a device with memory of its own that has no
//! quantised kernels. Each function mirrors the one of its name in `demitasse_kernels::int8`.

mod elementwise;
mod fixed_point;
mod lstm;
mod sums;

pub(super) use elementwise::{binary, keep_unclipped, look_up_levels, mark_unclipped};
pub(super) use fixed_point::{factor, narrow_steps, scaled_levels};
pub(super) use lstm::{gate_part, hidden, saturate, update_cell};
pub(super) use sums::{average_pool, l2_normalize, log_softmax, reduce, softmax};
