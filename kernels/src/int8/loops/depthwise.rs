//! A patch of a depthwise convolution. A window has few taps, so a check at each would cost as much
//! as its products: the patch is checked once, and then walked with pointers.

use core::mem::MaybeUninit;
use core::ops::Range;
use core::slice;

use super::chosen;
use super::operands::{CHANNEL_BLOCK, Filters, Patch, Scaling};
use super::plain::{add_product, centred};

static NO_BIAS: [i32; CHANNEL_BLOCK] = [0; _];

/// A loop that sets the sums of some channels of one window, from the bias and the patch's taps.
struct TapLoop {
    /// Takes the patch, the input and its zero point, the weights, the bias, the sums and their
    /// number. That must be a multiple of `at_once`, and neither it, the numbers of taps nor the step
    /// between columns of weights may be 0. Every operand must hold those channels, at each tap.
    sum: unsafe fn(&Patch, *const i8, i8, *const i8, *const i32, *mut i32, usize),
    at_once: usize,
    /// From a channel's input to the next one's: 1, or 0 if all share the first.
    input_step: usize,
}

#[cfg(arm_dsp)]
const OWN_INPUTS: TapLoop = TapLoop {
    sum: chosen::sum_taps,
    at_once: chosen::TAP_CHANNELS,
    input_step: 1,
};
#[cfg(not(arm_dsp))]
const OWN_INPUTS: TapLoop = TapLoop::plain::<4, 1>();

/// Writes the levels of a patch, which saturate. The operands start at its first tap and pixel.
#[inline(never)]
pub fn depthwise(patch: &Patch, filters: &Filters, input: &[i8], output: &mut [i8]) {
    let Patch {
        channels,
        multiplier,
        ..
    } = *patch;
    let Some(inputs) = channels.checked_div(multiplier) else {
        return;
    };
    let holds = |len: usize, reach: usize, width: usize| reach < len && width <= len - reach;
    let Scaling {
        multipliers, step, ..
    } = filters.scaling;
    if inputs * multiplier != channels
        || !holds(
            output.len(),
            reach(patch.pixels, patch.output_steps),
            channels,
        )
        || !holds(multipliers.len(), reach([channels, 1], [step, 0]), 1)
        || (1..channels).contains(&filters.bias.len())
    {
        return;
    }
    let windows = reach(patch.pixels, patch.window_steps)
        .saturating_add(reach(patch.taps, patch.input_steps));
    let has_taps = holds(input.len(), windows, inputs)
        && holds(
            filters.weights.len(),
            reach(patch.taps, patch.weight_steps),
            channels,
        )
        && patch.weight_steps[1] != 0;

    let (taps, at_a_time) = match multiplier {
        _ if !has_taps => (
            &TapLoop {
                sum: copy_bias,
                at_once: 1,
                input_step: 0,
            },
            channels,
        ),
        1 if channels >= OWN_INPUTS.at_once => (&OWN_INPUTS, channels),
        1 => (&const { TapLoop::plain::<1, 1>() }, channels),
        2 | 3 => (&const { TapLoop::plain::<2, 0>() }, multiplier),
        _ => (&const { TapLoop::plain::<4, 0>() }, multiplier),
    };
    let (mut first, mut input) = (0, input.as_ptr());
    while first < channels {
        // SAFETY: every operand that `taps` reads was checked for all channels. `at_a_time` divides
        // them, and is at least `at_once`. A further round comes only with a further input.
        unsafe {
            write_channels(
                taps,
                patch,
                filters,
                first..first + at_a_time,
                input,
                output,
            )
        };
        (first, input) = (first + at_a_time, input.wrapping_add(1));
    }
}

/// The distance from the first to the last of a grid's elements, or `usize::MAX` if it has none.
fn reach(counts: [usize; 2], steps: [usize; 2]) -> usize {
    let along = |count: usize, step| {
        count
            .checked_sub(1)
            .map_or(usize::MAX, |last| last.saturating_mul(step))
    };
    along(counts[0], steps[0]).saturating_add(along(counts[1], steps[1]))
}

/// Writes `channels` of each pixel of a patch. `input` starts at the input of the first of them.
///
/// # Safety
///
/// The channels are at least `taps.at_once`. The output and the scaling hold them, and at each pixel
/// the other operands are as `taps.sum` needs.
#[inline(always)]
unsafe fn write_channels(
    taps: &TapLoop,
    patch: &Patch,
    filters: &Filters,
    channels: Range<usize>,
    input: *const i8,
    output: &mut [i8],
) {
    let mut sums = MaybeUninit::<[i32; CHANNEL_BLOCK]>::uninit();
    let (sums, mut done) = (sums.as_mut_ptr().cast::<i32>(), channels.start);
    while done < channels.end {
        // The last few channels are joined by some that are done already.
        let first = done.min(channels.end - taps.at_once);
        // `at_once` is a power of two.
        let count = (channels.end - first).min(CHANNEL_BLOCK) & !(taps.at_once - 1);
        let bias = match filters.bias {
            [] => NO_BIAS.as_ptr(),
            bias => bias.as_ptr().wrapping_add(first),
        };
        let (weights, scaling) = (
            filters.weights.as_ptr().wrapping_add(first),
            filters.scaling.from(first),
        );
        let input = input.wrapping_add((first - channels.start) * taps.input_step);
        for y in 0..patch.pixels[0] {
            let mut window = input.wrapping_add(y.wrapping_mul(patch.window_steps[0]));
            let mut levels = output
                .as_mut_ptr()
                .wrapping_add(first + y * patch.output_steps[0]);
            for _ in 0..patch.pixels[1] {
                // SAFETY: the `count` channels from `first` on are among those that the caller
                // vouches for. They fit `sums`, which the first call fills.
                unsafe {
                    (taps.sum)(
                        patch,
                        window,
                        filters.input_zero,
                        weights,
                        bias,
                        sums,
                        count,
                    );
                    let (sums, levels) = (
                        slice::from_raw_parts(sums, count),
                        slice::from_raw_parts_mut(levels, count),
                    );
                    chosen::requantize_row(sums, scaling, levels);
                }
                window = window.wrapping_add(patch.window_steps[1]);
                levels = levels.wrapping_add(patch.output_steps[1]);
            }
        }
        done = first + count;
    }
}

/// For windows that lie wholly in the padding. It touches only the bias and the sums.
unsafe fn copy_bias(
    _: &Patch,
    _: *const i8,
    _: i8,
    _: *const i8,
    bias: *const i32,
    sums: *mut i32,
    count: usize,
) {
    // SAFETY: both hold `count` words, as `TapLoop::sum` demands, and the sums are a local array.
    unsafe { sums.copy_from_nonoverlapping(bias, count) }
}

impl TapLoop {
    /// In plain Rust, for 1, 2 or 4 channels at once.
    const fn plain<const AT_ONCE: usize, const INPUT_STEP: usize>() -> Self {
        Self {
            sum: sum_taps::<AT_ONCE, INPUT_STEP>,
            at_once: AT_ONCE,
            input_step: INPUT_STEP,
        }
    }
}

unsafe fn sum_taps<const AT_ONCE: usize, const INPUT_STEP: usize>(
    patch: &Patch,
    input: *const i8,
    zero: i8,
    weights: *const i8,
    bias: *const i32,
    sums: *mut i32,
    count: usize,
) {
    let mut first = 0;
    while first < count {
        // SAFETY: these channels are among those for which `TapLoop::sum` demands every operand.
        unsafe {
            let (input, weights) = (input.add(first * INPUT_STEP), weights.add(first));
            let mut held = bias.add(first).cast::<[i32; AT_ONCE]>().read();
            for row in 0..patch.taps[0] {
                let mut input = input.add(row * patch.input_steps[0]);
                let mut weights = weights.add(row * patch.weight_steps[0]);
                let mut left = patch.taps[1];
                loop {
                    // Written out, since a build for size would not unroll a loop.
                    macro_rules! channels {
                        ($($at:literal)*) => {$(
                            if $at < AT_ONCE {
                                let x = centred(*input.add($at * INPUT_STEP), zero);
                                add_product(&mut held[$at % AT_ONCE], x, (*weights.add($at)).into());
                            }
                        )*};
                    }
                    channels!(0 1 2 3);
                    input = input.wrapping_add(patch.input_steps[1]);
                    weights = weights.wrapping_add(patch.weight_steps[1]);
                    left -= 1;
                    if left == 0 {
                        break;
                    }
                }
            }
            sums.add(first).cast::<[i32; AT_ONCE]>().write(held);
        }
        first += AT_ONCE;
    }
}
