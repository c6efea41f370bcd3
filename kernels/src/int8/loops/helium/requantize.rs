//! From sums to levels.

use core::arch::asm;

use crate::int8::loops::arm::holds_rows;
use crate::int8::loops::operands::{PIXELS, Scaling};

/// Adds the zero point to q0, and saturates the low byte of each lane.
macro_rules! to_levels {
    () => {
        "vqadd.s32 q0, q0, {zero}
         vqmovnb.s32 q0, q0
         vqmovnb.s16 q0, q0"
    };
}

#[inline(always)]
pub fn requantize_row(sums: &[i32], scaling: Scaling, output: &mut [i8]) {
    if !scaling.covers(sums.len()) || output.len() < sums.len() {
        return;
    }
    // SAFETY: for each of `sums`, which is not empty, it reads a multiplier and writes a level.
    // Both were checked.
    unsafe {
        asm!(
            // q3 and q4 are the offsets of four mantissas and of their shifts. `vidup` leaves 4 in r0.
            "movs r0, #0",
            "vidup.u32 q3, r0, #1",
            "vmul.i32 q3, q3, {step}",
            "vadd.i32 q4, q3, r0",
            "dlstp.32 lr, lr",
            "2:",
            "vldrw.u32 q0, [{sums}], #16",
            "vldrw.u32 q1, [{multiplier}, q4]",
            // q1 becomes the shift to the right, which is negative, and q2 that to the left.
            "vshr.s32 q2, q1, #31",
            "vbic q2, q1, q2",
            "vsub.i32 q1, q1, q2",
            "vshl.s32 q0, q0, q2",
            "vldrw.u32 q2, [{multiplier}, q3]",
            "vqrdmulh.s32 q0, q0, q2",
            "add {multiplier}, {multiplier}, {step}, lsl #2",
            // `vrshl` rounds ties up, so a negative number first loses 1.
            "vand q2, q0, q1",
            "vshr.s32 q2, q2, #31",
            "vadd.i32 q0, q0, q2",
            "vrshl.s32 q0, q0, q1",
            to_levels!(),
            "vstrb.32 q0, [r1], #4",
            "letp lr, 2b",
            sums = inout(reg) sums.as_ptr() => _,
            multiplier = inout(reg) scaling.multipliers.as_ptr() => _,
            step = in(reg) scaling.step.wrapping_mul(8),
            zero = in(reg) scaling.zero as i32,
            inout("r1") output.as_mut_ptr() => _,
            inout("lr") sums.len() => _,
            out("r0") _, out("q0") _, out("q1") _, out("q2") _, out("q3") _, out("q4") _,
            options(nostack),
        );
    }
}

#[inline(always)]
pub fn requantize_tile(
    sums: &[[i32; PIXELS]],
    scaling: Scaling,
    output: &mut [i8],
    step: usize,
    last: usize,
) {
    let last = last % PIXELS;
    if !scaling.covers(sums.len()) || !holds_rows(output.len(), last + 1, step, sums.len()) {
        return;
    }
    // SAFETY: for each of `sums`, which is not empty, it reads a multiplier and writes a level to
    // pixels up to `last`. Both were checked.
    unsafe {
        asm!(
            // q2 has the offsets of the pixels.
            "vdup.32 q1, r1",
            "movs r0, #0",
            "vidup.u32 q2, r0, #1",
            "vmin.u32 q2, q2, q1",
            "vmul.i32 q2, q2, {pixel_step}",
            "dls lr, lr",
            "2:",
            "ldrd r0, r1, [{multiplier}]",
            "vldrw.u32 q0, [{sums}], #16",
            "add {multiplier}, {step}",
            "cmp r1, #0",
            "bge 4f",
            "vqrdmulh.s32 q0, q0, r0",
            // `vrshl` rounds ties up, so a negative number first loses 1.
            "vshr.s32 q1, q0, #31",
            "vadd.i32 q0, q0, q1",
            "vrshl.s32 q0, r1",
            "3:",
            to_levels!(),
            "vstrb.32 q0, [{output}, q2]",
            "add {output}, #1",
            "le lr, 2b",
            "b 5f",
            "4:",
            "vshl.s32 q0, r1",
            "vqrdmulh.s32 q0, q0, r0",
            "b 3b",
            "5:",
            sums = inout(reg) sums.as_ptr() => _,
            multiplier = inout(reg) scaling.multipliers.as_ptr() => _,
            step = in(reg) scaling.step.wrapping_mul(8),
            zero = in(reg) scaling.zero as i32,
            output = inout(reg) output.as_mut_ptr() => _,
            pixel_step = in(reg) step,
            inout("r1") last => _,
            inout("lr") sums.len() => _,
            out("r0") _, out("q0") _, out("q1") _, out("q2") _,
            options(nostack),
        );
    }
}
