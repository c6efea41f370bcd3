//! The products of taps with the padding. They are zero, unless a tap is infinite or NaN, so panels
//! leave them out, and they are added afterwards in that rare case.

use super::nest::Nest;
use super::operands::Operands;
use super::runs::{Run, Slide};
use crate::float::element::{Element, Widen};
use crate::float::fpu::in_register;
use crate::float::loops::{Loop, Offsets, for_each, simplify};

/// Whether there is padding, and a tap whose product with it is not zero.
///
/// # Safety
///
/// The nest is that of the operands.
pub(super) unsafe fn is_spoiled<T: Element, W: Widen<T::Sum>>(
    nest: &Nest,
    operands: &Operands<T, W>,
) -> bool {
    let mut sum = T::ZERO;
    for_each_line_of_taps(nest, &mut |start, line| {
        let (mut tap, step) = (operands.b.first.wrapping_offset(start), line.step.b);
        let mut products = T::ZERO;
        macro_rules! add_next {
            () => {{
                // SAFETY: the caller's promise, and the line lies in `b`.
                let value = unsafe { tap.read() }.widen();
                products = T::add(products, T::multiply(value, T::ZERO));
                tap = in_register(tap.wrapping_offset(step));
            }};
        }
        if line.len >= 4 {
            repeat!(line.len / 4 => unrolled!(_i < 4 => add_next!()));
        }
        (0..line.len % 4).for_each(|_| add_next!());
        sum = T::add(sum, products);
    });
    sum != T::ZERO
}

/// Visits all of `b`, if there is padding.
#[inline(never)]
fn for_each_line_of_taps(nest: &Nest, visit: &mut dyn FnMut(isize, &Loop)) {
    let [height, width] = &nest.slides;
    let in_b = |len, step: &Offsets| Loop::of(len, [0, step.b, 0, 0]);
    let mut loops = [
        in_b(width.taps, &width.strides),
        in_b(height.taps, &height.strides),
        in_b(nest.depth.len, &nest.depth.step),
        in_b(nest.columns.len, &nest.columns.step),
        in_b(nest.groups.len, &nest.groups.step),
    ];
    if nest.slides.iter().any(Slide::is_padded) && loops.iter().all(|each| each.len > 0) {
        simplify(&mut loops);
        let [line, outer @ ..] = &loops;
        for_each(outer, Offsets::ZERO, |at| visit(at.b, line));
    }
}

/// Adds to a panel's outputs the products of its taps that lie on the padding.
///
/// # Safety
///
/// The nest is that of the operands, and the panel of these runs has been written.
#[cold]
pub(super) unsafe fn add_products<T: Element, W: Widen<T::Sum>>(
    nest: &Nest,
    runs: [&Run; 2],
    operands: &Operands<T, W>,
) {
    let product = |tap| {
        // SAFETY: the caller's promise, and the offsets are of a tap and of an output of the panel.
        let value = unsafe { operands.b.first.offset(tap).read() };
        T::multiply(value.widen(), T::ZERO)
    };
    for_each_spoiled(
        nest,
        runs,
        &|tap| product(tap) != T::ZERO,
        &|tap, output| {
            // SAFETY: as above.
            unsafe {
                let output = operands.output.first.offset(output);
                output.write(T::narrow(T::add(output.read().widen(), product(tap))));
            }
        },
    );
}

/// Visits each output of a panel that has a tap on the padding which `spoils` it, with one such tap.
#[inline(never)]
fn for_each_spoiled(
    nest: &Nest,
    [down, across]: [&Run; 2],
    spoils: &dyn Fn(isize) -> bool,
    visit: &dyn Fn(isize, isize),
) {
    let rows = [across.positions, down.positions, nest.samples, Loop::ONCE];
    let columns = [nest.columns, nest.groups, Loop::ONCE, Loop::ONCE];
    for_each(&columns, down.start.advanced(1, across.start), |column| {
        let mut spoiler = None;
        for u in down.padded_taps.clone() {
            for v in across.padded_taps.clone() {
                if (u as usize) < down.taps.len && (v as usize) < across.taps.len {
                    continue;
                }
                let first = column.b + u * down.taps.step.b + v * across.taps.step.b;
                let mut taps = (0..nest.depth.len as isize).map(|k| first + k * nest.depth.step.b);
                spoiler = spoiler.or_else(|| taps.find(|&tap| spoils(tap)));
            }
        }
        if let Some(tap) = spoiler {
            for_each(&rows, *column, |at| visit(tap, at.output));
        }
    });
}
