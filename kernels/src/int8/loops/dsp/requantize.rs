//! From sums to levels.

use core::arch::asm;

use crate::int8::loops::arm::holds_rows;
use crate::int8::loops::operands::{PIXELS, Scaling};

// Both macros scale `$sum` to a level. r4 is twice the mantissa, which overflows to 2³² less, and
// `smmlar` adds the sum to make up for that.

/// For a shift to the right: r5 is its bits less one, and r8 twice the zero point plus one.
#[rustfmt::skip]
macro_rules! scale_down {
    ($sum:literal) => { concat!(
        "smmlar ", $sum, ", ", $sum, ", r4, ", $sum, "\n",
        // Ties go away from zero: a negative number loses 1, and then r8's last bit rounds up.
        "add ", $sum, ", ", $sum, ", ", $sum, ", asr #31\n",
        "asr ", $sum, ", r5\n",
        "qadd ", $sum, ", ", $sum, ", r8\n",
        "ssat ", $sum, ", #8, ", $sum, ", asr #1",
    ) };
}

/// For a shift to the left by r5, with the zero point in r8.
#[rustfmt::skip]
macro_rules! scale_up {
    ($sum:literal) => { concat!(
        "lsl ", $sum, ", r5\n",
        "smmlar ", $sum, ", ", $sum, ", r4, ", $sum, "\n",
        "qadd ", $sum, ", ", $sum, ", r8\n",
        "ssat ", $sum, ", #8, ", $sum,
    ) };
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
            "2:",
            "ldr r0, [{sums}], #4",
            "ldrd r4, r5, [{multiplier}]",
            "add {multiplier}, {step}",
            "add r4, r4",
            "mvns r5, r5",
            "bmi 4f",
            scale_down!("r0"),
            "3:",
            "strb r0, [{output}], #1",
            "subs {count}, #1",
            "bne 2b",
            "b 5f",
            "4:",
            // A shift to the left is rare. It halves r8, and then restores it.
            "mvn r5, r5",
            "asr r8, #1",
            scale_up!("r0"),
            "add r8, r8",
            "add r8, #1",
            "b 3b",
            "5:",
            sums = inout(reg) sums.as_ptr() => _,
            count = inout(reg) sums.len() => _,
            multiplier = inout(reg) scaling.multipliers.as_ptr() => _,
            step = in(reg) scaling.step.wrapping_mul(8),
            output = inout(reg) output.as_mut_ptr() => _,
            in("r8") 2 * scaling.zero as i32 + 1,
            out("r0") _, out("r4") _, out("r5") _,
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
    let sums = sums.as_ptr_range();
    // SAFETY: for each of `sums`, which is not empty, it reads a multiplier and writes a level to
    // pixels up to `last`. Both were checked. It restores r6, r7 and the stack.
    unsafe {
        asm!(
            // r6, r7 and lr are the offsets of pixels 1 to 3. The multipliers' step is on the stack,
            // and r1 only keeps that aligned.
            "push {{r0, r1, r6, r7}}",
            "mov r6, r2",
            "mov r7, r3",
            "2:",
            "ldm r9!, {{r0-r3}}",
            "ldrd r4, r5, [r10]",
            "add r4, r4",
            "mvns r5, r5",
            "bmi 4f",
            scale_down!("r0"), scale_down!("r1"), scale_down!("r2"), scale_down!("r3"),
            "3:",
            "strb r3, [r11, lr]",
            "strb r2, [r11, r7]",
            "strb r1, [r11, r6]",
            "strb r0, [r11], #1",
            "ldr r0, [sp]",
            "add r10, r0",
            "cmp r9, r12",
            "bne 2b",
            "b 5f",
            "4:",
            // A shift to the left is rare. It halves r8, and then restores it.
            "mvn r5, r5",
            "asr r8, #1",
            scale_up!("r0"), scale_up!("r1"), scale_up!("r2"), scale_up!("r3"),
            "add r8, r8",
            "add r8, #1",
            "b 3b",
            "5:",
            "pop {{r0, r1, r6, r7}}",
            in("r0") scaling.step.wrapping_mul(8),
            inout("r2") if last < 1 { 0 } else { step } => _,
            inout("r3") if last < 2 { last * step } else { 2 * step } => _,
            in("lr") last * step,
            in("r8") 2 * scaling.zero as i32 + 1,
            inout("r9") sums.start => _,
            inout("r10") scaling.multipliers.as_ptr() => _,
            inout("r11") output.as_mut_ptr() => _,
            in("r12") sums.end,
            out("r1") _, out("r4") _, out("r5") _,
        );
    }
}
