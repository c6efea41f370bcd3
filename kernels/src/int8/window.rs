//! Finds the inputs that a filter meets at one pixel of the output.

use core::ops::Range;

use super::loops::{self, Rows, Tile};
use super::slices::{from, from_mut, part, part_mut};
use crate::{Axis, Convolution};

/// Room for the inputs of a [`Span`].
pub(super) type Gathered = [i8; Tile::DEPTH];

/// Consecutive weights of a filter, as many as fit a tile: whole rows of it, or a part of one row.
pub(super) struct Span {
    rows: Range<usize>,
    /// Where it lies in each of those rows.
    columns: Range<usize>,
    /// Where it lies in the filter.
    pub start: usize,
    pub len: usize,
}

/// The windows of one group of a convolution whose sizes have been checked.
pub(super) struct Windows<'a> {
    pub sizes: &'a Convolution,
    /// From the group's first channel on.
    input: &'a [i8],
    zero: i8,
    /// The input channels of the group.
    channels: usize,
    /// The weights of one row of a filter.
    row_len: usize,
    /// The weights of one filter.
    pub depth: usize,
    /// Whether each window is just the input at its own pixel.
    is_pointwise: bool,
    /// Whether the taps of a row lie together in the input.
    is_joined: bool,
    /// The rows and the columns of the input at which a window can start and meet no padding. There
    /// are none unless it is joined.
    corners: [usize; 2],
    /// From a row of taps to the next, in the input. A step that wraps is never taken.
    row_step: usize,
}

impl<'a> Windows<'a> {
    pub fn new(sizes: &'a Convolution, input: &'a [i8], zero: i8, group: usize) -> Self {
        let Convolution {
            height,
            width,
            groups,
            ..
        } = sizes;
        let (channels, is_joined) = (sizes.group_inputs(), *groups == 1 && width.dilation == 1);
        let corners = |axis: &Axis| axis.input.saturating_sub((axis.kernel - 1) * axis.dilation);
        let row = width.input.wrapping_mul(sizes.in_channels);
        Self {
            sizes,
            input: from(input, group * channels),
            zero,
            channels,
            row_len: width.kernel * channels,
            depth: height.kernel * width.kernel * channels,
            is_pointwise: height.is_pointwise() && width.is_pointwise(),
            is_joined,
            corners: [corners(height), if is_joined { corners(width) } else { 0 }],
            row_step: height.dilation.wrapping_mul(row),
        }
    }

    /// The span that begins at `start`: 0, or the end of another.
    #[inline(always)]
    pub fn span(&self, start: usize) -> Span {
        let (row, column) = divide(start, self.row_len);
        let rows = divide(Tile::DEPTH, self.row_len).0.max(1);
        let rows = rows.min(self.sizes.height.kernel - row);
        let width = (self.row_len - column).min(Tile::DEPTH);
        Span {
            rows: row..row + rows,
            columns: column..column + width,
            start,
            len: rows * width,
        }
    }

    /// The inputs that `span` meets at `pixel`, with the zero point for the padding.
    #[inline(always)]
    pub fn inputs<'b>(&'b self, pixel: usize, span: &Span, buffer: &'b mut Gathered) -> &'b [i8] {
        if self.is_pointwise {
            return part(
                self.input,
                pixel * self.sizes.in_channels + span.start,
                span.len,
            );
        }
        let buffer = part_mut(buffer, 0, span.len);
        self.gather(pixel, span, buffer);
        buffer
    }

    /// Most windows meet no padding, and are one copy.
    #[inline(never)]
    fn gather(&self, pixel: usize, span: &Span, buffer: &mut [i8]) {
        let (image, y, x) = self.locate(pixel);
        let (top, left) = (
            self.sizes.height.source(y, 0),
            self.sizes.width.source(x, 0),
        );
        if top >= self.corners[0] || left >= self.corners[1] {
            return self.gather_padded(pixel, span, buffer);
        }
        let within = span.rows.start * self.row_step + span.columns.start;
        let len = span.columns.end - span.columns.start;
        let rows = Rows {
            count: span.rows.end - span.rows.start,
            len,
            steps: [self.row_step, len],
        };
        loops::copy_rows(
            rows,
            from(self.input, self.offset(image, top, left) + within),
            buffer,
        );
    }

    #[inline(never)]
    fn gather_padded(&self, pixel: usize, span: &Span, buffer: &mut [i8]) {
        let Convolution {
            height,
            width,
            in_channels,
            ..
        } = self.sizes;
        let (image, y, x) = self.locate(pixel);
        let taps = width.taps(x);
        let rows = overlap(height.taps(y), &span.rows);
        let columns = overlap(
            taps.start * self.channels..taps.end * self.channels,
            &span.columns,
        );
        let (count, span_width) = (rows.end - rows.start, span.columns.end - span.columns.start);
        let inside = count * (columns.end - columns.start);
        if inside < span.len {
            loops::fill(buffer, self.zero);
            if inside == 0 {
                return;
            }
        }
        let row = self.offset(image, height.source(y, rows.start), 0);
        let mut column = columns.start;
        while column < columns.end {
            let (tap, channel) = divide(column, self.channels);
            let end = if self.is_joined {
                columns.end
            } else {
                columns.end.min(column - channel + self.channels)
            };
            let source = from(
                self.input,
                row + width.source(x, tap) * in_channels + channel,
            );
            let place = (rows.start - span.rows.start) * span_width + (column - span.columns.start);
            let rows = Rows {
                count,
                len: end - column,
                steps: [self.row_step, span_width],
            };
            loops::copy_rows(rows, source, from_mut(buffer, place));
            column = end;
        }
    }

    /// Visits the inputs of each tap that a transposed convolution adds to `pixel`, with the place of
    /// the tap's weights in the filter.
    #[inline(always)]
    pub fn transposed_taps(&self, pixel: usize, mut visit: impl FnMut(usize, &[i8])) {
        let Convolution { height, width, .. } = self.sizes;
        let (image, y, x) = self.locate(pixel);
        for row in 0..height.kernel {
            let Some(y) = height.transposed_source(y, row) else {
                continue;
            };
            for column in 0..width.kernel {
                let Some(x) = width.transposed_source(x, column) else {
                    continue;
                };
                let inputs = part(self.input, self.offset(image, y, x), self.channels);
                visit(row * self.row_len + column * self.channels, inputs);
            }
        }
    }

    /// The image, row and column of a pixel of the output.
    #[inline(always)]
    fn locate(&self, pixel: usize) -> (usize, usize, usize) {
        let (row, x) = divide(pixel, self.sizes.width.output);
        let (image, y) = divide(row, self.sizes.height.output);
        (image, y, x)
    }

    /// Where a pixel of the input starts.
    #[inline(always)]
    fn offset(&self, image: usize, y: usize, x: usize) -> usize {
        let Convolution {
            height,
            width,
            in_channels,
            ..
        } = self.sizes;
        ((image * height.input + y) * width.input + x) * in_channels
    }
}

/// The quotient and the remainder, for a divisor that is not 0.
#[inline(always)]
pub(super) fn divide(value: usize, divisor: usize) -> (usize, usize) {
    let quotient = value / if divisor == 0 { 1 } else { divisor };
    (quotient, value - quotient * divisor)
}

/// Its end is never before its start.
#[inline(always)]
fn overlap(a: Range<usize>, b: &Range<usize>) -> Range<usize> {
    let start = a.start.max(b.start);
    start..a.end.min(b.end).max(start)
}
