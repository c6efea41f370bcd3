//! Clipping and moving levels.

use core::arch::asm;

use crate::int8::loops::arm::holds_rows;
use crate::int8::loops::operands::Rows;
use crate::int8::loops::plain;

pub fn clip(levels: &mut [i8], limits: [i8; 2]) {
    let (words, rest) = levels.as_chunks_mut::<4>();
    plain::clip(rest, limits);
    // SAFETY: it reads and writes each of `words`.
    unsafe {
        asm!(
            "b 3f",
            "2:",
            "ldr {word}, [{at}]",
            "ssub8 {unused}, {word}, {least}",
            "sel {word}, {word}, {least}",
            "ssub8 {unused}, {word}, {greatest}",
            "sel {word}, {greatest}, {word}",
            "str {word}, [{at}], #4",
            "3:",
            "subs {count}, #1",
            "bhs 2b",
            at = inout(reg) words.as_mut_ptr() => _,
            count = inout(reg) words.len() => _,
            least = in(reg) limits[0] as u8 as u32 * 0x0101_0101,
            greatest = in(reg) limits[1] as u8 as u32 * 0x0101_0101,
            word = out(reg) _,
            unused = out(reg) _,
            options(nostack),
        );
    }
}

/// Rows are short, and `memcpy` would spend longer on aligning them.
#[inline(always)]
pub fn copy_rows(Rows { count, len, steps }: Rows, source: &[i8], target: &mut [i8]) {
    if len == 0
        || !holds_rows(source.len(), count, steps[0], len)
        || !holds_rows(target.len(), count, steps[1], len)
    {
        return;
    }
    // SAFETY: it reads and writes the rows that were checked, which are not empty.
    unsafe {
        asm!(
            // A row is copied from its end: the odd bytes, and then the words.
            "2:",
            "mov {at}, {len}",
            "tst {at}, #3",
            "beq 4f",
            "3:",
            "subs {at}, #1",
            "ldrb {held}, [{from}, {at}]",
            "strb {held}, [{to}, {at}]",
            "beq 5f",
            "tst {at}, #3",
            "bne 3b",
            "4:",
            "subs {at}, #4",
            "ldr {held}, [{from}, {at}]",
            "str {held}, [{to}, {at}]",
            "bne 4b",
            "5:",
            "add {from}, {from_step}",
            "add {to}, {to_step}",
            "subs {count}, #1",
            "bne 2b",
            from = inout(reg) source.as_ptr() => _,
            to = inout(reg) target.as_mut_ptr() => _,
            count = inout(reg) count => _,
            len = in(reg) len,
            from_step = in(reg) steps[0],
            to_step = in(reg) steps[1],
            at = out(reg) _,
            held = out(reg) _,
            options(nostack),
        );
    }
}
