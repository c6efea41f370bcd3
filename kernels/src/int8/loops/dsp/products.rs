//! Sums of products.

use core::arch::asm;
use core::mem::MaybeUninit;

use super::bytes::copy_rows;
use crate::int8::loops::arm::{holds_rows, in_fours};
use crate::int8::loops::operands::{PIXELS, Patch, Rows};
use crate::int8::slices::{part, part_mut};

/// `-zero` in both halves of a word, for `sxtab16` to add.
#[inline(always)]
fn negated_pair(zero: i8) -> u32 {
    (-(zero as i16) as u16 as u32) * 0x1_0001
}

pub struct Tile {
    /// For every four inputs and each pixel: inputs 0 and 2, and 1 and 3. Zeros fill the last four.
    /// Only assembly touches it, to which unwritten words are just numbers.
    words: MaybeUninit<[[[u32; 2]; PIXELS]; Self::DEPTH / 4]>,
    len: usize,
    zero: i8,
}

/// Adds the products of the next four weights with the tile's four pixels.
macro_rules! tile_word {
    () => {
        "ldr r8, [r11], #4
         ldm r10!, {{r4-r7}}
         sxtb16 r9, r8, ror #8
         sxtb16 r8, r8
         smlad r0, r4, r8, r0
         smlad r1, r6, r8, r1
         smlad r0, r5, r9, r0
         smlad r1, r7, r9, r1
         ldm r10!, {{r4-r7}}
         smlad r2, r4, r8, r2
         smlad r3, r6, r8, r3
         smlad r2, r5, r9, r2
         smlad r3, r7, r9, r3"
    };
}

impl Tile {
    pub const DEPTH: usize = 160;

    #[inline(always)]
    pub fn new(zero: i8) -> Self {
        Self {
            words: MaybeUninit::uninit(),
            len: 0,
            zero,
        }
    }

    #[inline(always)]
    pub fn load(&mut self, pixel: usize, inputs: &[i8]) {
        let inputs = part(inputs, 0, Self::DEPTH);
        self.len = inputs.len();
        // SAFETY: it reads `inputs`, and for every four of them or fewer writes one pixel's pair of
        // words. The tile has room for `DEPTH` inputs.
        unsafe {
            asm!(
                "subs {len}, #4",
                "blo 3f",
                "2:",
                "ldr {even}, [{from}], #4",
                "5:",
                "sxtab16 {odd}, {offset}, {even}, ror #8",
                "sxtab16 {even}, {offset}, {even}",
                "strd {even}, {odd}, [{to}], #32",
                "subs {len}, #4",
                "bhs 2b",
                "3:",
                "adds {len}, #4",
                "ble 6f",
                // The last bytes are shifted into a word of zero points. `len` ends at 0.
                "mov {even}, {zeros}",
                "4:",
                "subs {len}, #1",
                "ldrb {odd}, [{from}, {len}]",
                "orr {even}, {odd}, {even}, lsl #8",
                "bne 4b",
                "b 5b",
                "6:",
                from = inout(reg) inputs.as_ptr() => _,
                to = inout(reg) self.words.as_mut_ptr().cast::<[u32; 2]>().add(pixel % PIXELS) => _,
                len = inout(reg) inputs.len() => _,
                offset = in(reg) negated_pair(self.zero),
                zeros = in(reg) self.zero as u8 as u32 * 0x0101_0101,
                even = out(reg) _,
                odd = out(reg) _,
                options(nostack),
            );
        }
    }

    #[inline(always)]
    pub fn accumulate(&self, weights: &[i8], step: usize, sums: &mut [[i32; PIXELS]]) {
        if !self.accumulate_words(weights, step, sums) {
            self.accumulate_near_end(weights, step, sums);
        }
    }

    /// A filter's last word may reach into the next filter, where it meets the tile's zeros. Those
    /// that would reach past the weights are copied first.
    #[inline(never)]
    fn accumulate_near_end(&self, weights: &[i8], step: usize, sums: &mut [[i32; PIXELS]]) {
        let mut padded = [0; Self::DEPTH];
        for last in (0..sums.len()).rev() {
            let filter = Rows {
                count: 1,
                len: self.len,
                steps: [0; 2],
            };
            copy_rows(filter, part(weights, last * step, self.len), &mut padded);
            self.accumulate_words(&padded, 0, part_mut(sums, last, 1));
            if self.accumulate_words(weights, step, part_mut(sums, 0, last)) {
                return;
            }
        }
    }

    /// Does nothing, and returns false, unless `weights` holds every filter in whole words.
    #[inline(never)]
    fn accumulate_words(&self, weights: &[i8], step: usize, sums: &mut [[i32; PIXELS]]) -> bool {
        let words = (self.len + 3) >> 2;
        if !holds_rows(weights.len(), sums.len(), step, 4 * words) {
            return false;
        }
        let sums = sums.as_mut_ptr_range();
        // SAFETY: for each of `sums`, which is not empty, it reads `words` words of a filter, which
        // were checked, and as many entries of the tile, since `load` keeps `len` within `DEPTH`.
        // It restores r6, r7 and the stack.
        unsafe {
            asm!(
                // From sp up: the tile, its words, the gap between filters, and the end of the sums.
                "push {{r0-r3, r6, r7}}",
                // One channel: r0 to r3 are its sums, r10 walks the tile, and r12 counts words.
                "2:",
                "ldm lr, {{r0-r3}}",
                "ldrd r10, r12, [sp]",
                "subs r12, #4",
                "blo 4f",
                "3:",
                tile_word!(), tile_word!(), tile_word!(), tile_word!(),
                "subs r12, #4",
                "bhs 3b",
                "4:",
                "adds r12, #4",
                "beq 6f",
                "5:",
                tile_word!(),
                "subs r12, #1",
                "bne 5b",
                "6:",
                "stm lr!, {{r0-r3}}",
                "ldrd r4, r5, [sp, #8]",
                "add r11, r4",
                "cmp lr, r5",
                "bne 2b",
                "pop {{r0-r3, r6, r7}}",
                in("r0") self.words.as_ptr(),
                in("r1") words,
                in("r2") step.wrapping_sub(4 * words),
                in("r3") sums.end,
                inout("r11") weights.as_ptr() => _,
                inout("lr") sums.start => _,
                out("r4") _, out("r5") _, out("r8") _, out("r9") _, out("r10") _, out("r12") _,
            );
        }
        true
    }
}

/// Adds to `$sum` the products of the weights in r6 with the inputs in r4 and r5.
#[rustfmt::skip]
macro_rules! row_word {
    ($sum:literal) => { concat!(
        "sxtb16 r7, r6, ror #8\n",
        "sxtb16 r6, r6\n",
        "smlad ", $sum, ", r4, r6, ", $sum, "\n",
        "smlad ", $sum, ", r5, r7, ", $sum,
    ) };
}

#[inline(never)]
pub fn accumulate_row(input: &[i8], zero: i8, weights: &[i8], step: usize, sums: &mut [i32]) {
    if !holds_rows(weights.len(), sums.len(), step, input.len()) {
        return;
    }
    let offset = negated_pair(zero);
    in_fours(
        weights,
        step,
        sums,
        #[inline(always)]
        |[first, third], step, [a, b, c, d]| {
            // SAFETY: it reads `input`, and as many weights of four filters, each of which belongs to
            // one of the sums that were checked. It restores r6, r7 and the stack.
            unsafe {
                asm!(
                    "push {{r6, r7}}",
                    "subs lr, #4",
                    "blo 3f",
                    "2:",
                    "ldr r4, [r8], #4",
                    "ldr r6, [r9, r11]",
                    "sxtab16 r5, r12, r4, ror #8",
                    "sxtab16 r4, r12, r4",
                    row_word!("r1"),
                    "ldr r6, [r9], #4",
                    row_word!("r0"),
                    "ldr r6, [r10, r11]",
                    row_word!("r3"),
                    "ldr r6, [r10], #4",
                    row_word!("r2"),
                    "subs lr, #4",
                    "bhs 2b",
                    "3:",
                    "adds lr, #4",
                    "beq 5f",
                    "4:",
                    "ldrsb r4, [r8], #1",
                    "ldrsb r6, [r9, r11]",
                    "ldrsb r7, [r9], #1",
                    "add r4, r12",
                    "smlabb r1, r4, r6, r1",
                    "smlabb r0, r4, r7, r0",
                    "ldrsb r6, [r10, r11]",
                    "ldrsb r7, [r10], #1",
                    "smlabb r3, r4, r6, r3",
                    "smlabb r2, r4, r7, r2",
                    "subs lr, #1",
                    "bne 4b",
                    "5:",
                    "pop {{r6, r7}}",
                    inout("r0") *a, inout("r1") *b, inout("r2") *c, inout("r3") *d,
                    inout("r8") input.as_ptr() => _,
                    inout("r9") first => _,
                    inout("r10") third => _,
                    in("r11") step,
                    in("r12") offset,
                    inout("lr") input.len() => _,
                    out("r4") _, out("r5") _,
                );
            }
        },
    );
}

/// `sum_taps` takes channels in multiples of this.
pub const TAP_CHANNELS: usize = 4;

/// Sets `channels` sums of one window of a depthwise convolution.
///
/// # Safety
///
/// As for `TapLoop::sum`, with a multiple of [`TAP_CHANNELS`].
pub unsafe fn sum_taps(
    patch: &Patch,
    mut input: *const i8,
    zero: i8,
    mut weights: *const i8,
    bias: *const i32,
    sums: *mut i32,
    channels: usize,
) {
    let ([rows, columns], step) = (patch.taps, patch.weight_steps[1]);
    // One offset walks a row of both operands. Where dilation parts them, each column is a pass.
    let is_dilated = patch.input_steps[1] != step;
    let (mut passes, last) = if is_dilated {
        (columns, 0)
    } else {
        (1, (columns - 1) * step)
    };
    let mut start = bias;
    loop {
        // SAFETY: it reads `channels` inputs and weights at taps of the patch, and as many words from
        // `start`, which is the bias or the sums, and writes as many sums, as the caller allows. It
        // restores r6, r7 and the stack.
        unsafe {
            asm!(
                // From sp up: 0 and 4, the steps between rows of inputs and of weights; 8, the offset
                // of the last column; 12, the rows; 16 and 20, where the next sums come from and go;
                // 24, r6 and r7; 32, the end of the sums.
                "push {{r0-r9}}",
                "ldm sp, {{r0, r1, r8, r9}}",
                // Four channels: r0 to r3 are their sums, r8 is the offset, and r9 counts rows.
                "2:",
                "ldm r4!, {{r0-r3}}",
                "strd r4, r5, [sp, #16]",
                "3:",
                "ldr r4, [r12, r8]",
                "ldr r6, [lr, r8]",
                "sxtab16 r5, r10, r4, ror #8",
                "sxtab16 r4, r10, r4",
                "sxtb16 r7, r6, ror #8",
                "sxtb16 r6, r6",
                "smlabb r0, r4, r6, r0",
                "smlabb r1, r5, r7, r1",
                "smlatt r2, r4, r6, r2",
                "smlatt r3, r5, r7, r3",
                "subs r8, r11",
                "bhs 3b",
                "ldm sp, {{r6, r7, r8}}",
                "add r12, r6",
                "add lr, r7",
                "subs r9, #1",
                "bne 3b",
                // Back to the first row, at the next four channels.
                "ldrd r9, r4, [sp, #12]",
                "mls r12, r6, r9, r12",
                "mls lr, r7, r9, lr",
                "add r12, #4",
                "add lr, #4",
                "ldr r5, [sp, #20]",
                "ldr r6, [sp, #32]",
                "stm r5!, {{r0-r3}}",
                "cmp r5, r6",
                "bne 2b",
                "ldrd r6, r7, [sp, #24]",
                "add sp, #40",
                inout("r0") patch.input_steps[0] => _,
                inout("r1") patch.weight_steps[0] => _,
                inout("r2") last => _,
                inout("r3") rows => _,
                inout("r4") start => _,
                inout("r5") sums => _,
                inout("r8") sums.add(channels) => _,
                out("r9") _,
                in("r10") negated_pair(zero),
                in("r11") step,
                inout("r12") input => _,
                inout("lr") weights => _,
            );
        }
        passes -= 1;
        if passes == 0 {
            return;
        }
        (input, weights, start) = (
            input.wrapping_add(patch.input_steps[1]),
            weights.wrapping_add(step),
            sums,
        );
    }
}
