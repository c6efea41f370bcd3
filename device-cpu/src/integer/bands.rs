//! Where a convolution's windows lie.
//!
//! The images are thought of as padded, and stacked into one tall image. A *line* is a row of the output, and
//! a *band* is the padded rows that some lines read. In a band, no window meets an edge.

use std::ops::Range;

use demitasse_kernels::{Axis, Convolution};

/// A band should stay in the second-level cache while panel after panel passes over it.
const BAND_BYTES: usize = 512 << 10;
const MOST_WINDOWS: usize = 4096;

/// So many windows repay the packing of a panel, which each band needs anew.
pub(super) const LEAST_WINDOWS: usize = 64;

/// Padding and dilation can make even one line's band absurd. Offsets within this fit 32 bits.
const MOST_BYTES: usize = 1 << 28;

#[derive(Clone, Copy)]
pub(super) struct Bands {
    pub sizes: Convolution,
    /// The padded rows of one image, and the bytes of each.
    image_rows: usize,
    pub row_bytes: usize,
}

/// Rows of one image that a band holds.
pub(super) struct Part {
    /// The first row's place among the input's, and among the band's.
    pub from: usize,
    pub to: usize,
    pub rows: usize,
}

fn padded(axis: &Axis) -> usize {
    (axis.padding + axis.input).max((axis.output - 1) * axis.stride + axis.reach())
}

impl Bands {
    pub fn new(mut sizes: Convolution) -> Option<Self> {
        if [sizes.height, sizes.width] == [Axis::pointwise(1); 2] {
            (sizes.height, sizes.batch) = (Axis::pointwise(sizes.batch), 1);
        }
        let row_bytes = padded(&sizes.width).checked_mul(sizes.in_channels)?;
        let image_rows = padded(&sizes.height);
        image_rows
            .checked_mul(row_bytes)?
            .checked_mul(sizes.batch)?;
        Some(Self {
            sizes,
            image_rows,
            row_bytes,
        })
    }

    pub fn lines(&self) -> usize {
        self.sizes.batch * self.sizes.height.output
    }

    pub fn windows_a_line(&self) -> usize {
        self.sizes.width.output
    }

    pub fn is_padded(&self) -> bool {
        [self.sizes.height, self.sizes.width]
            .iter()
            .any(|axis| padded(axis) > axis.input)
    }

    /// The most lines that a band should have.
    pub fn most_lines(&self) -> usize {
        let line_bytes = (self.image_rows * self.row_bytes).div_ceil(self.sizes.height.output);
        let fitting = (BAND_BYTES / line_bytes).min(MOST_WINDOWS / self.windows_a_line());
        fitting.max(LEAST_WINDOWS.div_ceil(self.windows_a_line()))
    }

    /// The most bytes in a band of so many lines, unless that is absurd.
    pub fn most_bytes(&self, lines: usize) -> Option<usize> {
        let height = &self.sizes.height;
        let gap = self
            .image_rows
            .saturating_sub(height.output * height.stride);
        let gaps = (lines - 1).div_ceil(height.output) * gap;
        let rows = (lines - 1) * height.stride + gaps + height.reach();
        let bytes = rows.min(self.sizes.batch * self.image_rows) * self.row_bytes;
        (bytes <= MOST_BYTES).then_some(bytes)
    }

    fn first_row(&self, line: usize) -> usize {
        let height = &self.sizes.height;
        line / height.output * self.image_rows + line % height.output * height.stride
    }

    /// The padded rows that some lines read.
    pub fn rows(&self, lines: &Range<usize>) -> Range<usize> {
        self.first_row(lines.start)..self.first_row(lines.end - 1) + self.sizes.height.reach()
    }

    /// Which of those rows are the input's, image by image.
    pub fn parts(&self, rows: Range<usize>) -> impl Iterator<Item = Part> {
        let (height, image_rows) = (self.sizes.height, self.image_rows);
        (rows.start / image_rows..rows.end.div_ceil(image_rows)).filter_map(move |image| {
            let top = image * image_rows + height.padding;
            let (start, end) = (top.max(rows.start), (top + height.input).min(rows.end));
            (start < end).then(|| Part {
                from: image * height.input + start - top,
                to: start - rows.start,
                rows: end - start,
            })
        })
    }

    /// Writes where each window of some lines starts in their band.
    pub fn list_windows(&self, lines: Range<usize>, windows: &mut [u32]) {
        let Convolution {
            height,
            width,
            in_channels,
            ..
        } = self.sizes;
        let step = (width.stride * in_channels) as u32;
        let (mut row, mut place) = (0, lines.start % height.output);
        for line in windows.chunks_exact_mut(width.output).take(lines.len()) {
            let start = (row * self.row_bytes) as u32;
            (0..)
                .zip(line)
                .for_each(|(x, window): (u32, _)| *window = start + x * step);
            (row, place) = (row + height.stride, place + 1);
            if place == height.output {
                (row, place) = (row + self.image_rows - place * height.stride, 0);
            }
        }
    }

    /// How many runs of adjacent levels a window has in one group, and their length.
    pub fn runs(&self) -> [usize; 2] {
        let Convolution {
            height,
            width,
            in_channels,
            groups,
            ..
        } = self.sizes;
        match groups == 1 && width.dilation == 1 {
            true => [height.kernel, width.kernel * in_channels],
            false => [height.kernel * width.kernel, in_channels / groups],
        }
    }

    /// Writes where each quad of those runs lies, from the start of its window.
    pub fn list_taps(&self, taps: &mut [u32]) {
        let Convolution {
            height,
            width,
            in_channels,
            ..
        } = self.sizes;
        let [runs, run_len] = self.runs();
        let (runs_a_row, quads) = (runs / height.kernel, run_len.div_ceil(4));
        for (y, row) in taps.chunks_exact_mut(runs_a_row * quads).enumerate() {
            for (x, run) in row.chunks_exact_mut(quads).enumerate() {
                let start = y * height.dilation * self.row_bytes + x * width.dilation * in_channels;
                (0..)
                    .zip(run)
                    .for_each(|(quad, tap): (u32, _)| *tap = start as u32 + 4 * quad);
            }
        }
    }
}
