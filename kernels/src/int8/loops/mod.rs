//! The innermost loops, for the processor that the crate is built for.
//!
//! `plain` states what each computes. All that leave this module are safe to call: one whose slices
//! are too short for the work leaves it undone.

#[cfg(arm_dsp)]
mod arm;
#[allow(unsafe_code)]
mod depthwise;
#[cfg(all(arm_dsp, not(helium)))]
#[allow(unsafe_code)]
mod dsp;
#[allow(unsafe_code)]
pub(super) mod gradient;
#[cfg(helium)]
#[allow(unsafe_code)]
mod helium;
mod operands;
#[cfg_attr(
    arm_dsp,
    allow(dead_code, reason = "Arm's loops replace most of these")
)]
mod plain;

#[cfg(all(arm_dsp, not(helium)))]
use dsp as chosen;
#[cfg(helium)]
use helium as chosen;
#[cfg(not(arm_dsp))]
use plain as chosen;

pub(super) use chosen::{
    Tile, accumulate_row, clip, copy_rows, fill, requantize_row, requantize_tile,
};
pub(super) use depthwise::depthwise;
pub(super) use operands::{CHANNEL_BLOCK, Filters, PIXELS, Patch, Rows, Scaling, packed_words};

/// Sets the sums of the first filters of a [`PackedDense`](super::PackedDense).
#[inline(always)]
pub(super) fn sum_packed<const LANE: usize>(input: &[i8], words: &[i32], sums: &mut [[i32; 4]]) {
    #[cfg(arm_dsp)]
    if LANE == chosen::PACKED_LANE {
        return chosen::sum_packed(input, words, sums);
    }
    plain::sum_packed::<LANE>(input, words, sums);
}
