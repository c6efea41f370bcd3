//! Laying some windows of an image out as the columns of a matrix, and adding them back.

use std::ops::Range;

use super::Windows;
use crate::leaf::{Rows, Shape};
use crate::matrix::Matrix;
use crate::vector::Float;

/// Some channels of one image, and a matrix with a row for each of their taps and a column for each
/// of some output positions.
pub(super) struct Patch<T> {
    pub(super) image: *mut T,
    pub(super) channels: usize,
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
        for (tap, matrix) in self.each_tap(patch) {
            // SAFETY: runs and gaps lie within the patch.
            unsafe {
                self.each_run(patch, &tap, matrix, &|image, matrix, shape| {
                    self.engine.leaves.copy(matrix, image, shape)
                });
                self.clear_gaps(patch, &tap, matrix);
            }
        }
    }

    /// Adds the matrix to the image, and spoils it.
    ///
    /// # Safety
    ///
    /// The patch is valid.
    pub(super) unsafe fn fold(&self, patch: &Patch<T>) {
        let leaves = self.engine.leaves;
        for (tap, matrix) in self.each_tap(patch) {
            // SAFETY: runs and gaps lie within the patch.
            unsafe {
                if self.rows_join() {
                    self.clear_gaps(patch, &tap, matrix);
                }
                self.each_run(patch, &tap, matrix, &|image, matrix, shape| {
                    leaves.apply(
                        leaves.blend.add.matrix,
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
        let (geometry, taps, matrix) = (&self.geometry, self.taps(), patch.matrix);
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
        let [height, width] = geometry.kernel;
        (0..height)
            .flat_map(move |row| (0..width).map(move |column| (row, column)))
            .map(move |(row, column)| {
                let ((rows, down), (columns, across)) = (place(0, row), place(1, column));
                let matrix = Rows {
                    stride: matrix.stride * taps as isize,
                    ..matrix.at(row * width + column, 0)
                };
                (
                    Tap {
                        inside: [rows, columns],
                        shift: [down, across],
                    },
                    matrix,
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

    /// Visits the parts of the image and of the matrix that correspond, with a row for each channel.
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
