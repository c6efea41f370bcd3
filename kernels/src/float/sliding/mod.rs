//! Convolution and both of its gradients, as one sum of products.
//!
//! Each of the three slides *taps* of a factor `b` over a factor `a`. Positions of the output that
//! use the same taps form a plain matrix product on strided operands, a *panel*, which is summed a
//! tile at a time. Nothing is copied.

#![allow(unsafe_code)]

mod nest;
mod operands;
mod padding;
mod panel;
mod runs;
mod strip;
mod terms;
mod tile;

use self::nest::Nest;
pub use self::operands::{Operands, Pass, Strided};
use self::panel::Panel;
use super::element::{Element, Widen};
use crate::Convolution;

/// Runs one pass of a convolution. Long sums are added in blocks of 128 terms, and those in blocks.
///
/// # Safety
///
/// - No kernel size, stride, dilation or number of channels is 0, and the groups divide the channels.
/// - On each axis, `input + padding` and `(output − 1)·stride + (kernel − 1)·dilation` fit an `isize`.
/// - Each operand has every element that the sizes and its strides give it.
/// - No element of the output is another of its own, or one of `a` or `b`. The addend is apart from
///   the output, or is the same elements.
/// - [`Element::as_sums`] is true to its word.
pub unsafe fn convolve<T: Element, W: Widen<T::Sum>>(
    pass: Pass,
    sizes: &Convolution,
    operands: &Operands<T, W>,
) {
    let Operands { a, b, output, .. } = operands;
    let addend = operands.addend.map_or([0; 4], |addend| addend.strides);
    let nest = Nest::new(pass, sizes, [a.strides, b.strides, output.strides, addend]);
    // SAFETY: the caller's promise, and the nest follows the sizes.
    let spoils_padding = unsafe { padding::is_spoiled(&nest, operands) };
    nest.for_each_panel(&|runs| {
        let panel = Panel::new(&nest, runs);
        // SAFETY: as above. A run holds only taps that lie on `a`, and each position of the output
        // is in one panel.
        unsafe {
            panel.for_each_strip(T::TILED, &|strip| strip::multiply(operands, &panel, strip));
            if spoils_padding {
                padding::add_products(&nest, runs, operands);
            }
        }
    });
}
