//! Laying some windows of an image out as the columns of a matrix, and adding them back.

use std::ops::Range;

use super::Windows;
use crate::matrix::Matrix;
use crate::microkernel::{Rows, Shape};
use crate::nest::divide;
use crate::vector::Float;

/// Some channels of one image, and a matrix with a row for each of some taps of each channel, and a
/// column for each of some output positions.
pub(super) struct Patch<T> {
    pub(super) image: *mut T,
    pub(super) channels: usize,
    pub(super) taps: Range<usize>,
    pub(super) positions: Range<usize>,
    pub(super) matrix: Rows<T>,
}

/// Where one tap falls inside the image.
struct Tap {
    /// The output rows and columns at which it does.
    inside: [Range<usize>; 2],
    /// Its place in the window of the first position, which may be outside.
    shift: [isize; 2],
}

impl<T: Float> Windows<'_, T> {
    /// Fills the matrix from the image, with zeros for the padding.
    ///
    /// # Safety
    ///
    /// The patch is valid.
    pub(super) unsafe fn unfold(&self, patch: &Patch<T>) {
        let g = &self.geometry;
        let is_one_row = g.kernel[0] == 1 && g.input_size[0] == 1 && g.output_size[0] == 1;
        if is_one_row && g.padding[0] == 0 && patch.positions.len() * 8 < patch.taps.len() {
            // SAFETY: the caller's promise.
            return unsafe { self.unfold_by_windows(patch) };
        }
        for (tap, matrix) in self.each_tap(patch) {
            // SAFETY: runs and gaps lie within the patch.
            unsafe {
                self.each_run(patch, &tap, matrix, &|image, matrix, shape| {
                    self.driver.kernels.copy(matrix, image, shape)
                });
                self.clear_gaps(patch, &tap, matrix);
            }
        }
    }

    /// As [`unfold`](Self::unfold), for a few long windows on an image of one row. It copies a
    /// column at a time, where a row at a time would be a call for every few elements.
    unsafe fn unfold_by_windows(&self, patch: &Patch<T>) {
        let (g, Range { start, end }) = (&self.geometry, patch.taps.clone());
        let (gap, width) = (g.dilation[1], g.input_size[1] as isize);
        let strides = [
            patch.taps.len() as isize * patch.matrix.stride,
            patch.matrix.stride,
        ];
        let image = Matrix::new(patch.image, [width, gap as isize]);
        let mut zero = T::ZERO;
        let zeros = Matrix::new(&raw mut zero, [0, 0]);
        for (column, position) in patch.positions.clone().enumerate() {
            let corner = (position * g.stride[1]) as isize - g.padding[1] as isize;
            let reaching = |place: isize| {
                ((place - corner).max(0) as usize)
                    .div_ceil(gap)
                    .clamp(start, end)
            };
            let (first, last) = (reaching(0), reaching(width));
            let to = Matrix::new(patch.matrix.at(0, column).start, strides);
            for (taps, from) in [
                (start..first, zeros),
                (first..last, image.offset(corner)),
                (last..end, zeros),
            ] {
                if !taps.is_empty() {
                    let (to, shape) = (
                        to.at(0, taps.start - start),
                        Shape::new(patch.channels, taps.len()),
                    );
                    // SAFETY: these taps lie on the image or read the zero, and the matrix has them.
                    unsafe { self.driver.kernels.copy(to, from.at(0, taps.start), shape) };
                }
            }
        }
    }

    /// Adds the matrix to the image, and spoils it.
    ///
    /// # Safety
    ///
    /// The patch is valid.
    pub(super) unsafe fn fold(&self, patch: &Patch<T>) {
        let kernels = self.driver.kernels;
        for (tap, matrix) in self.each_tap(patch) {
            // SAFETY: runs and gaps lie within the patch.
            unsafe {
                if self.rows_join() {
                    self.clear_gaps(patch, &tap, matrix);
                }
                self.each_run(patch, &tap, matrix, &|image, matrix, shape| {
                    kernels.apply(
                        kernels.basic.add.matrix,
                        [T::ZERO; 3],
                        image,
                        &[image, matrix],
                        shape,
                    )
                });
            }
        }
    }

    /// Each tap, with its rows of the matrix: one for each channel.
    fn each_tap(&self, patch: &Patch<T>) -> impl Iterator<Item = (Tap, Rows<T>)> {
        let (geometry, taps, matrix) = (&self.geometry, patch.taps.clone(), patch.matrix);
        let place = move |axis: usize, tap: usize| {
            let shift = (tap * geometry.dilation[axis]) as isize - geometry.padding[axis] as isize;
            let reaching = |place: isize| match geometry.stride[axis] {
                1 => (place.max(0) as usize).min(geometry.output_size[axis]),
                stride => (place.max(0) as usize)
                    .div_ceil(stride)
                    .min(geometry.output_size[axis]),
            };
            (
                reaching(-shift)..reaching(geometry.input_size[axis] as isize - shift),
                shift,
            )
        };
        let stride = matrix.stride * taps.len() as isize;
        taps.enumerate().map(move |(index, tap)| {
            let (row, column) = divide(tap, geometry.kernel[1]);
            let ((rows, down), (columns, across)) = (place(0, row), place(1, column));
            let tap = Tap {
                inside: [rows, columns],
                shift: [down, across],
            };
            (
                tap,
                Rows {
                    stride,
                    ..matrix.at(index, 0)
                },
            )
        })
    }

    /// Whether the image's rows lie as the output's do, so that a tap is one run with holes in it.
    fn rows_join(&self) -> bool {
        self.geometry.stride == [1, 1]
            && self.geometry.input_size[1] == self.geometry.output_size[1]
    }

    /// For each output row, the patch's positions at which the tap is inside the image, if any.
    #[inline]
    fn spans(
        &self,
        patch: &Patch<T>,
        tap: &Tap,
    ) -> impl DoubleEndedIterator<Item = (usize, Range<usize>)> {
        let (width, [rows, columns], Range { start, end }) = (
            self.geometry.output_size[1],
            tap.inside.clone(),
            patch.positions.clone(),
        );
        let rows = rows.start.max(start / width)..rows.end.min(end.div_ceil(width));
        let span = move |row: usize| {
            (
                row,
                start.max(row * width + columns.start)..end.min(row * width + columns.end),
            )
        };
        rows.map(span).filter(|(_, span)| !span.is_empty())
    }

    /// Visits the parts of the image and of the matrix that correspond, with a row for each
    /// channel.
    fn each_run(
        &self,
        patch: &Patch<T>,
        tap: &Tap,
        matrix: Rows<T>,
        visit: &dyn Fn(Matrix, Matrix, Shape),
    ) {
        let geometry = &self.geometry;
        let image = Matrix::new(
            patch.image,
            [self.planes()[0] as isize, geometry.stride[1] as isize],
        );
        let mut spans = self.spans(patch, tap);
        while let Some((row, mut span)) = spans.next() {
            if self.rows_join()
                && let Some((_, last)) = spans.next_back()
            {
                span.end = last.end;
            }
            let corner = [row, span.start - row * geometry.output_size[1]];
            let [y, x] = [0, 1]
                .map(|axis| (corner[axis] * geometry.stride[axis]) as isize + tap.shift[axis]);
            let columns = matrix.at(0, span.start - patch.positions.start);
            visit(
                image.offset(y * geometry.input_size[1] as isize + x),
                columns.into(),
                Shape::new(patch.channels, span.len()),
            );
            if self.rows_join() {
                break;
            }
        }
    }

    /// Zeroes the columns at which the tap lies on the padding.
    unsafe fn clear_gaps(&self, patch: &Patch<T>, tap: &Tap, matrix: Rows<T>) {
        let Range { start, end } = patch.positions;
        let mut cleared = start;
        for span in self
            .spans(patch, tap)
            .map(|(_, span)| span)
            .chain(std::iter::once(end..end))
        {
            let (gap, len) = (matrix.at(0, cleared - start), span.start - cleared);
            // SAFETY: the gap lies within each channel's row.
            unsafe {
                match len {
                    0 => {}
                    1 => (0..patch.channels).for_each(|channel| gap.row(channel).write(T::ZERO)),
                    _ => {
                        (0..patch.channels).for_each(|channel| gap.row(channel).write_bytes(0, len))
                    }
                }
            }
            cleared = span.end;
        }
    }
}
