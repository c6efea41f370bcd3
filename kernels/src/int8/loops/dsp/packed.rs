//! Sums of one row with packed filters.

use core::arch::asm;

use crate::int8::loops::arm::holds_rows;
use crate::int8::loops::operands::packed_words;

pub const PACKED_LANE: usize = 4;

/// Adds to `$sum` the products of the weights in `$word` with the inputs in r8 and r9.
#[rustfmt::skip]
macro_rules! filter_word {
    ($sum:literal, $word:literal) => { concat!(
        "sxtb16 r10, ", $word, ", ror #8\n",
        "sxtb16 ", $word, ", ", $word, "\n",
        "smlad ", $sum, ", r9, r10, ", $sum, "\n",
        "smlad ", $sum, ", r8, ", $word, ", ", $sum, "\n",
    ) };
}

/// Adds the products of the four inputs that `$load` puts in r8 with the next word of each filter.
#[rustfmt::skip]
macro_rules! input_word {
    () => { input_word!("ldr r8, [r12], #4\n") };
    ($load:literal) => { concat!(
        $load,
        "ldm r11!, {{r4-r7}}\n",
        "sxtb16 r9, r8, ror #8\n",
        "sxtb16 r8, r8\n",
        filter_word!("r0", "r4"), filter_word!("r1", "r5"),
        filter_word!("r2", "r6"), filter_word!("r3", "r7"),
    ) };
}

#[inline(never)]
pub fn sum_packed(input: &[i8], words: &[i32], sums: &mut [[i32; 4]]) {
    let step = packed_words(input.len(), PACKED_LANE);
    if !holds_rows(words.len(), sums.len(), step, step) {
        return;
    }
    let (whole, rest) = input.as_chunks::<4>();
    let last = (rest.iter().rev()).fold(0, |word, &level| word << 8 | level as u8 as u32);
    let sums = sums.as_mut_ptr_range();
    // SAFETY: for each four of `sums`, which is not empty, it reads the whole words of `input` and
    // `step` of `words`, which were checked. It restores r6, r7 and the stack.
    unsafe {
        asm!(
            // From sp up: the input, its whole words, the bytes after those and their number, where
            // the next sums go, and their end.
            "push {{r0-r7}}",
            // Four filters: r0 to r3 are their sums, r12 walks the input, and lr counts its words.
            "2:",
            "ldm r11!, {{r0-r3}}",
            "ldrd r12, lr, [sp]",
            "subs lr, #4",
            "blo 4f",
            "3:",
            input_word!(), input_word!(), input_word!(), input_word!(),
            "subs lr, #4",
            "bhs 3b",
            "4:",
            "adds lr, #4",
            "beq 6f",
            "5:",
            input_word!(),
            "subs lr, #1",
            "bne 5b",
            "6:",
            "ldr r4, [sp, #12]",
            "cbz r4, 7f",
            input_word!("ldr r8, [sp, #8]\n"),
            "7:",
            "ldrd r4, r5, [sp, #16]",
            "stm r4!, {{r0-r3}}",
            "str r4, [sp, #16]",
            "cmp r4, r5",
            "bne 2b",
            "pop {{r0-r7}}",
            in("r0") whole.as_ptr(),
            in("r1") whole.len(),
            in("r2") last,
            in("r3") rest.len(),
            inout("r4") sums.start => _,
            in("r5") sums.end,
            inout("r11") words.as_ptr() => _,
            out("r8") _, out("r9") _, out("r10") _, out("r12") _, out("lr") _,
        );
    }
}
