//! Sums of products.

use core::arch::asm;
use core::mem::MaybeUninit;

use crate::int8::loops::arm::{holds_rows, in_fours};
use crate::int8::loops::operands::{PIXELS, Patch};
use crate::int8::slices::part;

pub struct Tile {
    /// For every sixteen inputs, those of each pixel, with the zero point still in them.
    /// Only assembly touches it, to which unwritten bytes are just numbers.
    vectors: MaybeUninit<[[[i8; 16]; PIXELS]; Self::DEPTH / 16]>,
    len: usize,
    zero: i8,
}

impl Tile {
    pub const DEPTH: usize = 288;

    #[inline(always)]
    pub fn new(zero: i8) -> Self {
        Self {
            vectors: MaybeUninit::uninit(),
            len: 0,
            zero,
        }
    }

    #[inline(always)]
    pub fn load(&mut self, pixel: usize, inputs: &[i8]) {
        let inputs = part(inputs, 0, Self::DEPTH);
        self.len = inputs.len();
        // SAFETY: it reads `inputs`, and writes them to one pixel's vectors. The tile has room for
        // `DEPTH` inputs.
        unsafe {
            asm!(
                "wlstp.8 lr, {len}, 3f",
                "2:",
                "vldrb.u8 q0, [{from}], #16",
                "vstrb.8 q0, [{to}], #64",
                "letp lr, 2b",
                "3:",
                from = inout(reg) inputs.as_ptr() => _,
                to = inout(reg) self.vectors.as_mut_ptr().cast::<[i8; 16]>().add(pixel % PIXELS) => _,
                len = in(reg) inputs.len(),
                out("lr") _, out("q0") _,
                options(nostack),
            );
        }
    }

    #[inline(never)]
    pub fn accumulate(&self, weights: &[i8], step: usize, sums: &mut [[i32; PIXELS]]) {
        if self.len == 0 || !holds_rows(weights.len(), sums.len(), step, self.len) {
            return;
        }
        let sums = sums.as_mut_ptr_range();
        // SAFETY: for each of `sums`, which is not empty, it reads `len` weights of a filter, which
        // were checked, and as many inputs of each pixel, since `load` keeps `len` within `DEPTH`.
        // It restores r6, r7 and the stack.
        unsafe {
            asm!(
                "push {{r6, r7}}",
                "mov r6, r0",
                "mov r7, r2",
                // One channel: r0, r2, r4 and r8 are its sums, and r10 is the sum of its weights.
                "2:",
                "ldm r5, {{r0, r2, r4, r8}}",
                "mov r10, #0",
                "dlstp.8 lr, r9",
                "3:",
                "vldrb.u8 q0, [r1], #16",
                "vaddva.s8 r10, q0",
                "vldrb.u8 q1, [r3], #16",
                "vmlava.s8 r0, q0, q1",
                "vldrb.u8 q1, [r3], #16",
                "vmlava.s8 r2, q0, q1",
                "vldrb.u8 q1, [r3], #16",
                "vmlava.s8 r4, q0, q1",
                "vldrb.u8 q1, [r3], #16",
                "vmlava.s8 r8, q0, q1",
                "letp lr, 3b",
                "mls r0, r10, r11, r0",
                "mls r2, r10, r11, r2",
                "mls r4, r10, r11, r4",
                "mls r8, r10, r11, r8",
                "stm r5!, {{r0, r2, r4, r8}}",
                "mov r3, r6",
                "add r1, r7",
                "cmp r5, r12",
                "bne 2b",
                "pop {{r6, r7}}",
                inout("r0") self.vectors.as_ptr() => _,
                inout("r1") weights.as_ptr() => _,
                inout("r2") step.wrapping_sub((self.len + 15) & !15) => _,
                inout("r3") self.vectors.as_ptr() => _,
                inout("r5") sums.start => _,
                in("r9") self.len,
                in("r11") self.zero as i32,
                in("r12") sums.end,
                out("r4") _, out("r8") _, out("r10") _, out("lr") _, out("q0") _, out("q1") _,
            );
        }
    }
}

/// Adds to `$sum` the products of the next weights at `$filter` with q0 and with q2.
#[rustfmt::skip]
macro_rules! row_vector {
    ($sum:literal, $filter:literal) => { concat!(
        "vldrb.u8 q1, [", $filter, "], #16\n",
        "vmlava.s8 ", $sum, ", q1, q0\n",
        "vmlava.s8 ", $sum, ", q1, q2",
    ) };
}

#[inline(never)]
pub fn accumulate_row(input: &[i8], zero: i8, weights: &[i8], step: usize, sums: &mut [i32]) {
    if !holds_rows(weights.len(), sums.len(), step, input.len()) {
        return;
    }
    // `x - zero` is two bytes that each multiply the weight: `x` and `-zero`. But 128 is no byte, so
    // a negative zero point takes `!x` and `zero + 1`, whose sum is `zero - x`.
    let (flip, addend, sign) = if zero < 0 {
        (-1, zero as i32 + 1, -1)
    } else {
        (0, -(zero as i32), 1)
    };
    in_fours(
        weights,
        step,
        sums,
        #[inline(always)]
        |[first, third], step, sums| {
            let mut held = [0_i32; 4];
            // SAFETY: it reads `input`, and as many weights of four filters, each of which belongs to
            // one of the sums that were checked.
            unsafe {
                asm!(
                    "vdup.8 q2, r0",
                    "vdup.8 q3, r2",
                    "movs r0, #0",
                    "movs r2, #0",
                    "wlstp.8 lr, lr, 3f",
                    "2:",
                    "vldrb.u8 q0, [r1], #16",
                    "veor q0, q0, q3",
                    row_vector!("r0", "r3"),
                    row_vector!("r2", "r5"),
                    row_vector!("r4", "r9"),
                    row_vector!("r8", "r10"),
                    "letp lr, 2b",
                    "3:",
                    inout("r0") addend => held[0],
                    inout("r2") flip => held[1],
                    inout("r4") held[2],
                    inout("r8") held[3],
                    inout("r1") input.as_ptr() => _,
                    inout("r3") first => _,
                    inout("r5") first.wrapping_add(step) => _,
                    inout("r9") third => _,
                    inout("r10") third.wrapping_add(step) => _,
                    inout("lr") input.len() => _,
                    out("q0") _, out("q1") _, out("q2") _, out("q3") _,
                    options(nostack, readonly),
                );
            }
            sums[0] = sums[0].wrapping_add(held[0].wrapping_mul(sign));
            sums[1] = sums[1].wrapping_add(held[1].wrapping_mul(sign));
            sums[2] = sums[2].wrapping_add(held[2].wrapping_mul(sign));
            sums[3] = sums[3].wrapping_add(held[3].wrapping_mul(sign));
        },
    );
}

/// `sum_taps` takes channels in multiples of this.
pub const TAP_CHANNELS: usize = 8;

/// Sets `channels` sums of one window of a depthwise convolution.
///
/// # Safety
///
/// As for `TapLoop::sum`, with a multiple of [`TAP_CHANNELS`].
pub unsafe fn sum_taps(
    patch: &Patch,
    input: *const i8,
    zero: i8,
    weights: *const i8,
    bias: *const i32,
    sums: *mut i32,
    channels: usize,
) {
    let [rows, columns] = patch.taps;
    let to_next_row = |[row, column]: [usize; 2]| row.wrapping_sub(column.wrapping_mul(columns));
    // SAFETY: it reads `channels` inputs and weights at each tap, and as many words of the bias, and
    // writes as many sums, as the caller allows. It restores r6, r7 and the stack.
    unsafe {
        asm!(
            // From sp up: the inputs and the weights of the next eight channels, and the rows.
            "push {{r0-r3, r6, r7}}",
            "vdup.16 q4, lr",
            // Eight channels: q0 has the sums of the even ones, and q1 those of the odd ones.
            "2:",
            "vld20.32 {{q0, q1}}, [r4]",
            "vld21.32 {{q0, q1}}, [r4]!",
            "ldm sp, {{r0-r2}}",
            "add r6, r0, #8",
            "add r7, r1, #8",
            "strd r6, r7, [sp]",
            "3:",
            "dls lr, r12",
            "4:",
            "vldrb.s16 q2, [r0]",
            "vsub.i16 q2, q2, q4",
            "vldrb.s16 q3, [r1]",
            "vmullb.s16 q5, q2, q3",
            "vadd.i32 q0, q0, q5",
            "add r0, r8",
            "vmullt.s16 q5, q2, q3",
            "add r1, r9",
            "vadd.i32 q1, q1, q5",
            "le lr, 4b",
            "add r0, r10",
            "add r1, r11",
            "subs r2, #1",
            "bne 3b",
            "vst20.32 {{q0, q1}}, [r5]",
            "vst21.32 {{q0, q1}}, [r5]!",
            "cmp r5, r3",
            "bne 2b",
            "pop {{r0-r3, r6, r7}}",
            inout("r0") input => _,
            inout("r1") weights => _,
            in("r2") rows,
            in("r3") sums.add(channels),
            inout("r4") bias => _,
            inout("r5") sums => _,
            in("r8") patch.input_steps[1],
            in("r9") patch.weight_steps[1],
            in("r10") to_next_row(patch.input_steps),
            in("r11") to_next_row(patch.weight_steps),
            in("r12") columns,
            inout("lr") zero as i32 => _,
            out("q0") _, out("q1") _, out("q2") _, out("q3") _, out("q4") _, out("q5") _,
        );
    }
}
