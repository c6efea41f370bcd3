//! Sums of one row with packed filters.

use core::arch::asm;

use crate::int8::loops::arm::holds_rows;
use crate::int8::loops::operands::packed_words;

pub const PACKED_LANE: usize = 16;

#[inline(never)]
pub fn sum_packed(input: &[i8], words: &[i32], sums: &mut [[i32; 4]]) {
    let step = packed_words(input.len(), PACKED_LANE);
    if input.is_empty() || !holds_rows(words.len(), sums.len(), step, step) {
        return;
    }
    let sums = sums.as_mut_ptr_range();
    // SAFETY: for each four of `sums`, which is not empty, it reads `input` and `step` of `words`,
    // which were checked.
    unsafe {
        asm!(
            // Four filters: r0, r2, r4 and r8 are their sums, and r3 walks the input.
            "2:",
            "ldm r1!, {{r0, r2, r4, r8}}",
            "mov r3, r9",
            "dlstp.8 lr, r10",
            "3:",
            "vldrb.u8 q0, [r3], #16",
            "vldrb.u8 q1, [r1], #16",
            "vmlava.s8 r0, q0, q1",
            "vldrb.u8 q1, [r1], #16",
            "vmlava.s8 r2, q0, q1",
            "vldrb.u8 q1, [r1], #16",
            "vmlava.s8 r4, q0, q1",
            "vldrb.u8 q1, [r1], #16",
            "vmlava.s8 r8, q0, q1",
            "letp lr, 3b",
            "stm r5!, {{r0, r2, r4, r8}}",
            "cmp r5, r12",
            "bne 2b",
            inout("r1") words.as_ptr() => _,
            inout("r5") sums.start => _,
            in("r9") input.as_ptr(),
            in("r10") input.len(),
            in("r12") sums.end,
            out("r0") _, out("r2") _, out("r3") _, out("r4") _, out("r8") _, out("lr") _,
            out("q0") _, out("q1") _,
            options(nostack),
        );
    }
}
