//! Functions of each level, or of each pair.

use demitasse_kernels::int8::{Arithmetic, Binary, Multiplier, Quantization};

use super::finish::{Clip, FixedPoint, Route, by_route, within};
use crate::vector::Vector;
use crate::vector::words::Words;

/// Runs `$body` for each piece of `$len` elements: `$count` of them from `$at`, which is `$most` but for the last.
macro_rules! each_piece {
    ($len:expr, $most:expr, |$at:ident, $count:ident| $body:expr) => {{
        let (len, mut $at) = ($len, 0);
        while $at + $most <= len {
            let $count = $most;
            $body;
            $at += $most;
        }
        if $at < len {
            let $count = len - $at;
            $body;
        }
    }};
}

/// Rows of bytes that follow one another, and where they go.
pub(crate) struct Rows {
    pub from: *const u8,
    pub count: usize,
    pub len: usize,
    pub to: *mut u8,
    pub to_stride: usize,
    /// Whether to move the levels by 128, from signed to unsigned or back.
    pub flips: bool,
}

#[cfg_attr(optimized, inline(always))]
pub(super) unsafe fn copy_rows<W: Words>(it: &Rows) {
    let flip = W::splat(if it.flips { 0x8080_8080_u32 as i32 } else { 0 });
    for row in 0..it.count {
        // SAFETY: the caller's promise.
        unsafe {
            let (from, to) = (it.from.add(row * it.len), it.to.add(row * it.to_stride));
            each_piece!(it.len, 4 * W::LANES, |at, bytes| {
                W::load_part(from.add(at), bytes)
                    .xor(flip)
                    .store_part(to.add(at), bytes)
            });
        }
    }
}

/// A row of a sum, a difference or a product.
pub(crate) struct Pairs<'a> {
    pub binary: &'a Binary,
    pub operands: [*const u8; 2],
    /// Whether each operand is one level, for the whole row.
    pub is_single: [bool; 2],
    pub output: *mut u8,
    pub len: usize,
}

/// The bits that the terms of a sum gain, and the rest of a mantissa's.
const EXTRA_BITS: i32 = Arithmetic::Add.extra_bits() as i32;
const LOW_BITS: i32 = 31 - EXTRA_BITS;

/// `multiplier.apply(steps << EXTRA_BITS)`, for steps of nine bits and a multiplier of at most a half.
#[cfg_attr(optimized, inline(always))]
fn aligned<W: Words>(steps: W, [mantissa, shift]: [i32; 2]) -> W {
    // The term with the coarser scale is halved exactly.
    if shift == 0 {
        return steps.shl(W::splat(EXTRA_BITS - 1));
    }
    // By each part of the mantissa, the product fits 32 bits.
    let low = steps.mul(W::splat(mantissa & ((1 << LOW_BITS) - 1)));
    let carry = low
        .add(W::splat(1 << (LOW_BITS - 1)))
        .shr(W::splat(LOW_BITS));
    let scaled = steps.mul(W::splat(mantissa >> LOW_BITS)).add(carry);
    let bits = (-shift).min(31);
    let nudged = scaled
        .add(W::splat(1 << (bits - 1)))
        .add(scaled.shr(W::splat(31)));
    nudged.shr(W::splat(bits))
}

#[cfg_attr(optimized, inline(always))]
pub(super) unsafe fn combine<W: Words>(it: &Pairs<'_>) {
    let &Pairs {
        binary,
        operands,
        is_single,
        output,
        len,
    } = it;
    let ([of_a, of_b, of_result], arithmetic) = (binary.quantizations, binary.arithmetic);
    let [from_a, from_b, to_result] = binary.multipliers.map(Multiplier::to_words);
    let (multiplier, clip) = (FixedPoint::<W>::splat(to_result), Clip::from(of_result));
    let zeros = [of_a, of_b].map(|it| i32::from(it.zero_point));
    // SAFETY: the caller's promise.
    unsafe {
        macro_rules! steps {
            ($place:literal, $at:expr, $lanes:expr) => {{
                let bytes = match is_single[$place] {
                    true => W::splat(operands[$place].read().into()),
                    false => W::load_first_bytes(operands[$place].add($at), $lanes),
                };
                bytes.signed().sub(W::splat(zeros[$place]))
            }};
        }
        by_route!(to_result[1] < 0, clip, |route| {
            each_piece!(len, W::LANES, |at, lanes| {
                let (a, b) = (steps!(0, at, lanes), steps!(1, at, lanes));
                let exact = match arithmetic {
                    Arithmetic::Add => aligned(a, from_a).add(aligned(b, from_b)),
                    Arithmetic::Sub => aligned(a, from_a).sub(aligned(b, from_b)),
                    _ => a.mul(b),
                };
                let levels = multiplier.levels(exact, clip, route);
                levels.store_first_bytes(output.add(at), lanes)
            })
        });
    }
}

/// Between floats and levels.
#[derive(Clone, Copy)]
pub(crate) enum Conversion {
    /// To levels, with ties away from 0.
    Quantize(Quantization),
    /// To levels as in ONNX, by a scale.
    Round(f32, Clip),
    Dequantize(Quantization),
}

#[cfg_attr(optimized, inline(always))]
pub(super) unsafe fn convert<W: Words>(how: Conversion, from: *const u8, to: *mut u8, len: usize) {
    /// More steps than lie between any two levels.
    const FAR: f32 = 512.0;
    let reals = from.cast::<f32>();
    // SAFETY: the caller's promise.
    unsafe {
        match how {
            Conversion::Quantize(it) => each_piece!(len, W::LANES, |at, lanes| {
                let x = W::Floats::load_some(reals.add(at), (lanes < W::LANES).then_some(lanes));
                let steps = within(x / W::Floats::splat(it.scale), -FAR, FAR);
                let whole = W::truncate(steps);
                let fraction = steps - whole.to_floats();
                let nearest = whole.add(W::truncate(fraction + fraction));
                Clip::from(it)
                    .levels_at(nearest)
                    .store_first_bytes(to.add(at), lanes)
            }),
            Conversion::Round(scale, clip) => each_piece!(len, W::LANES, |at, lanes| {
                let x = W::Floats::load_some(reals.add(at), (lanes < W::LANES).then_some(lanes));
                let levels: W = clip.even_levels_at(x / W::Floats::splat(scale));
                levels.store_first_bytes(to.add(at), lanes)
            }),
            Conversion::Dequantize(it) => each_piece!(len, W::LANES, |at, lanes| {
                let levels = W::load_first_bytes(from.add(at), lanes).signed();
                let steps = levels.sub(W::splat(it.zero_point.into())).to_floats();
                (steps * W::Floats::splat(it.scale)).store_some(
                    to.cast::<f32>().add(at),
                    (lanes < W::LANES).then_some(lanes),
                )
            }),
        }
    }
}
