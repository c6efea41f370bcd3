//! Cuts a layer or its gradient into [bands](Band), which keeps pieces short and lets the result
//! overwrite the operand that it is made from.

use std::ops::Range;

use demitasse_kernels::{Axis, Convolution};

use super::step::{Argument, Lowering, Overwrite};
use crate::emit::support::bands::{Band, cut_axis};

/// What suits the bands of one kind of loop.
struct Cut {
    /// The multiply-adds of a piece, unless one row has more.
    products: usize,
    /// A result that overwrites its operand needs room for a band beside it. More bands than this
    /// would save little more, and each has a cost of its own.
    overwriting_bands: usize,
    /// The pixels that the loop computes at once.
    tile: usize,
}

const LAYER: Cut = Cut {
    products: 1 << 19,
    overwriting_bands: 8,
    tile: 4,
};

/// Floats take twice the instructions of levels, and four times the memory.
const GRADIENT: Cut = Cut {
    products: 1 << 18,
    overwriting_bands: 32,
    tile: 5,
};

/// A pointwise convolution as one row of pixels, which can be cut anywhere. Others stay as they are.
pub(super) fn in_one_row(mut sizes: Convolution) -> Convolution {
    let is_pointwise = |axis: Axis| axis == Axis::pointwise(axis.input);
    if is_pointwise(sizes.height) && is_pointwise(sizes.width) {
        sizes.width = Axis::pointwise(sizes.batch * sizes.height.input * sizes.width.input);
        (sizes.batch, sizes.height) = (1, Axis::pointwise(1));
    }
    sizes
}

impl Cut {
    /// The rows of a band, where an image has `len` rows and takes these multiply-adds.
    fn rows(&self, len: usize, products: usize, overwrites: bool) -> usize {
        let least = if overwrites {
            self.overwriting_bands
        } else {
            1
        };
        len.div_ceil(products.div_ceil(self.products).max(least))
    }
}

impl Lowering<'_> {
    /// Cuts a layer, and gives the rows of the output in a band. `None` if it is best left whole.
    pub fn cut_output(&mut self, sizes: &Convolution, overwrites: bool) -> Option<usize> {
        let (len, across, products) = {
            let mut sizes = *sizes;
            let (axis, [_, across]) = cut_axis(&mut sizes);
            (axis.output, across, self.products(&sizes))
        };
        let wanted = LAYER.rows(len, products, overwrites);
        let rows = (wanted..).find(|rows| (rows * across).is_multiple_of(LAYER.tile))?;
        let is_short = products.saturating_mul(sizes.batch) <= LAYER.products;
        if rows >= len && (is_short || sizes.batch == 1) {
            return None;
        }
        let band = |number| Band::of_output(sizes, rows, number);
        let bands = (0..sizes.batch * len.div_ceil(rows)).map(band);
        self.set_pieces(bands.map(|it| [it.input, it.output]), overwrites);
        Some(rows)
    }

    /// Cuts the gradient of a layer's input, and gives the rows of the input in a band.
    pub fn cut_input(&mut self, sizes: &Convolution, overwrites: bool) -> usize {
        let mut copy = *sizes;
        let (&mut axis, [across, _]) = cut_axis(&mut copy);
        let wanted = GRADIENT.rows(axis.input, self.products(sizes), overwrites);
        // A band takes whole strides, and as many of them as about fill a tile.
        let pixels = across.div_ceil(if across > 1 { sizes.width.stride } else { 1 });
        let rows = wanted.next_multiple_of(axis.stride * (GRADIENT.tile / pixels).max(1));
        let band = |number| Band::of_input(sizes, rows, number);
        let bands = (0..sizes.batch * axis.input.div_ceil(rows)).map(band);
        self.set_pieces(bands.map(|it| [it.output, it.input]), overwrites);
        rows
    }

    /// The multiply-adds of one image.
    fn products(&self, sizes: &Convolution) -> usize {
        (sizes.height.output * sizes.width.output).saturating_mul(self.pattern(1).numel())
    }

    /// Makes a piece of each band, given the elements that it reads of input 0 and those that it writes.
    fn set_pieces(&mut self, bands: impl Iterator<Item = [Range<usize>; 2]>, overwrites: bool) {
        let [inputs, outputs] = [0, self.output()].map(|it| self.pattern(it).numel());
        let (mut pieces, mut leads) = (0, [0; 2]);
        for [read, written] in bands {
            let behind = (outputs - written.start).saturating_sub(inputs - read.end);
            leads[0] = written.end.saturating_sub(read.start).max(leads[0]);
            leads[1] = behind.max(leads[1]);
            pieces += 1;
        }
        self.step.pieces = pieces;
        self.parameter("band", "usize", Argument::Piece);
        if overwrites && pieces > 1 {
            let leads = leads.map(|lead| lead * self.dtype(0).size());
            self.step.overwrites.push(Overwrite { input: 0, leads });
        }
    }
}
