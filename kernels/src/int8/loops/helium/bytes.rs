//! Clipping and moving levels.

use core::arch::asm;

use crate::int8::loops::arm::holds_rows;
use crate::int8::loops::operands::Rows;

pub fn clip(levels: &mut [i8], [least, greatest]: [i8; 2]) {
    // SAFETY: it reads and writes each of `levels`.
    unsafe {
        asm!(
            "vdup.8 q1, {least}",
            "vdup.8 q2, {greatest}",
            "wlstp.8 lr, lr, 3f",
            "2:",
            "vldrb.u8 q0, [{at}]",
            "vmax.s8 q0, q0, q1",
            "vmin.s8 q0, q0, q2",
            "vstrb.8 q0, [{at}], #16",
            "letp lr, 2b",
            "3:",
            at = inout(reg) levels.as_mut_ptr() => _,
            least = in(reg) least as i32,
            greatest = in(reg) greatest as i32,
            inout("lr") levels.len() => _,
            out("q0") _, out("q1") _, out("q2") _,
            options(nostack),
        );
    }
}

#[inline(always)]
pub fn fill(levels: &mut [i8], level: i8) {
    // SAFETY: it writes each of `levels`.
    unsafe {
        asm!(
            "vdup.8 q0, {level}",
            "wlstp.8 lr, lr, 3f",
            "2:",
            "vstrb.8 q0, [{at}], #16",
            "letp lr, 2b",
            "3:",
            at = inout(reg) levels.as_mut_ptr() => _,
            level = in(reg) level as i32,
            inout("lr") levels.len() => _,
            out("q0") _,
            options(nostack),
        );
    }
}

#[inline(always)]
pub fn copy_rows(Rows { count, len, steps }: Rows, source: &[i8], target: &mut [i8]) {
    if len == 0
        || !holds_rows(source.len(), count, steps[0], len)
        || !holds_rows(target.len(), count, steps[1], len)
    {
        return;
    }
    let walked = (len + 15) & !15;
    // SAFETY: it reads and writes the rows that were checked, which are not empty.
    unsafe {
        asm!(
            "2:",
            "dlstp.8 lr, {len}",
            "3:",
            "vldrb.u8 q0, [{from}], #16",
            "vstrb.8 q0, [{to}], #16",
            "letp lr, 3b",
            "add {from}, {from_skip}",
            "add {to}, {to_skip}",
            "subs {count}, #1",
            "bne 2b",
            from = inout(reg) source.as_ptr() => _,
            to = inout(reg) target.as_mut_ptr() => _,
            count = inout(reg) count => _,
            len = in(reg) len,
            from_skip = in(reg) steps[0].wrapping_sub(walked),
            to_skip = in(reg) steps[1].wrapping_sub(walked),
            out("lr") _, out("q0") _,
            options(nostack),
        );
    }
}
