//! `x` and `y` with their channels last: where they lie, or in a copy.

use demitasse_core::device::Operand;
use demitasse_core::pattern::Pattern;

use super::Layer;
use super::image::Image;
use crate::driver::Scratch;
use crate::matrix::Matrix;
use crate::microkernel::Rows;
use crate::workers::Workers;

/// The most times larger that padding may make a copy than `x` and `y` together.
const MOST_GROWTH: usize = 8;

/// An image, and the scratch that it lies in if it is a copy.
type Held<'a> = (Image, Option<Scratch<'a, f32>>);

impl<'a> Layer<'a> {
    /// An operand where it lies, if its channels are last and its positions evenly apart.
    pub(super) fn in_place(
        &self,
        operand: &Operand<'_>,
        [_, channels, height, width]: [usize; 4],
    ) -> Option<Image> {
        let [sample, channel, row, column] = self.geometry.strides(operand);
        let mut strides = [column, row, sample].into_iter();
        let pitch = strides.find(|&it| it != 0).unwrap_or(channels as isize);
        let is_even = |stride: isize, positions: usize| {
            stride == 0 || pitch.checked_mul(positions as isize) == Some(stride)
        };
        let fits = matches!(channel, 0 | 1)
            && pitch > 0
            && is_even(row, width)
            && is_even(sample, height * width);
        fits.then(|| Image {
            positions: Rows::dense(operand.first(), pitch as usize),
            size: [height, width],
        })
    }

    /// The four dims of `x` and of `y`.
    pub(super) fn dims(&self) -> [[usize; 4]; 2] {
        let (g, [inputs, outputs]) = (&self.geometry, self.channels());
        [(inputs, g.input_size), (outputs, g.output_size)]
            .map(|(channels, [height, width])| [g.batch, channels, height, width])
    }

    /// The size of `x` with the padding that the windows reach, unless that is mostly padding.
    pub(super) fn padded_size(&self) -> Option<[usize; 2]> {
        let g = &self.geometry;
        let size = [0, 1].map(|axis| {
            let last_tap = (g.output_size[axis] - 1) * g.stride[axis]
                + (g.kernel[axis] - 1) * g.dilation[axis];
            (last_tap + 1).max(g.padding[axis] + g.input_size[axis])
        });
        let area = |[height, width]: [usize; 2]| height.saturating_mul(width);
        (area(size) / MOST_GROWTH <= area(g.input_size) + area(g.output_size)).then_some(size)
    }

    /// `x`, and around it zeros as far as the windows reach if it `is_padded`.
    pub(super) fn input(&self, is_padded: bool) -> Option<Held<'a>> {
        let (g, x, [dims, _]) = (&self.geometry, &self.driver.task.inputs()[0], self.dims());
        let (size, [top, left]) = match is_padded {
            true => (self.padded_size()?, g.padding),
            false => (g.input_size, [0; 2]),
        };
        if let Some(image) = self.in_place(x, dims).filter(|_| size == g.input_size) {
            return Some((image, None));
        }
        let (image, scratch) = self.new_image(dims[1], size)?;
        // SAFETY: the copy has room for `x` at that corner, and the zeros lie between its rows.
        unsafe {
            let mut end = 0;
            let mut clear_until = |place: usize, then_skip: usize| {
                let (gap, len) = (image.positions.row(end), (place - end) * image.pitch());
                gap.write_bytes(0, len);
                end = place + then_skip;
            };
            for sample in 0..g.batch {
                for row in top..top + g.input_size[0] {
                    clear_until(image.place(sample, row, left), g.input_size[1]);
                }
            }
            clear_until(image.place(g.batch, 0, 0), 0);
            let [operand, copy] = self.sides(x, dims, image, image.place(0, top, left));
            self.driver.copy_between(copy, operand);
        }
        Some((image, Some(scratch)))
    }

    /// Where to write `y`. If that is a copy, [`copy_out`](Self::copy_out) must follow.
    pub(super) fn output(&self) -> Option<Held<'a>> {
        let [_, dims] = self.dims();
        if let Some(image) = self.in_place(self.driver.task.output(), dims) {
            return Some((image, None));
        }
        let (image, scratch) = self.new_image(dims[1], self.geometry.output_size)?;
        Some((image, Some(scratch)))
    }

    /// # Safety
    ///
    /// `y` is the copy from [`output`](Self::output), and has been written.
    pub(super) unsafe fn copy_out(&self, y: Image) {
        let [operand, copy] = self.sides(self.driver.task.output(), self.dims()[1], y, 0);
        // SAFETY: the caller's promise.
        unsafe { self.driver.copy_between(operand, copy) }
    }

    fn new_image(&self, channels: usize, size: [usize; 2]) -> Option<(Image, Scratch<'a, f32>)> {
        let len = (self.geometry.batch * channels).checked_mul(size[0] * size[1])?;
        let scratch = self.driver.scratch(Workers::ALONE, len)?;
        let positions = Rows::dense(scratch.of(0), channels);
        Some((Image { positions, size }, scratch))
    }

    /// The elements of an operand, and the same in a copy, where they start at the position `corner`.
    fn sides(
        &self,
        operand: &Operand<'_>,
        dims: [usize; 4],
        copy: Image,
        corner: usize,
    ) -> [(Pattern, Matrix); 2] {
        let ([height, width], pitch) = (copy.size, copy.pitch());
        let strides = [height * width * pitch, 1, width * pitch, pitch].map(|it| it as isize);
        let offset = operand.pattern().offset();
        [
            (
                self.geometry.strides(operand),
                offset,
                Matrix::of(operand, 0),
            ),
            (strides, corner * pitch, copy.positions.into()),
        ]
        .map(|(strides, offset, start)| {
            let pattern = Pattern::new(&dims, &strides, offset);
            (pattern.expect("its elements lie apart"), start)
        })
    }
}
