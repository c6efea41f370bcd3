//! 3×3 convolution by Winograd's F(2×2, 3×3), with 16 multiplications for a *tile* of four results.
//!
//! Larger tiles would save more, but in them a result depends on inputs outside its window, which
//! only cancel. Here a NaN or a huge value harms just the results that it would anyway.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::image::Image;
use super::panels::{Panel, Panels, Windows};
use super::{Layer, MODERATE, Operands};
use crate::microkernel::channels_last::{TERMS, TileInputs, TileOutputs};
use crate::microkernel::{MEMORY_BOUND_COST, Rows, Shape};
use crate::nest::divide;
use crate::product::MULTIPLY_ADD_COST;
use crate::split::Split;
use crate::window::conv::odd_line_stride;

/// The most tiles that are transformed together. Their terms stay in the second-level cache.
const MOST_TILES: usize = 32;

/// With fewer channels the transforms cost more than they save, and with fewer tiles in an image
/// the larger weights do. With more channels the scratch would leave the cache.
const CHANNELS: Range<usize> = 16..1025;
const LEAST_TILES: usize = 12;

/// A rectangle of tiles of one sample.
struct Patch {
    sample: usize,
    rows: Range<usize>,
    columns: Range<usize>,
}

impl Patch {
    /// The first row and column in `y` of each tile.
    fn corners(&self) -> impl Iterator<Item = [usize; 2]> {
        let of_row = |row| {
            self.columns
                .clone()
                .map(move |column| [2 * row, 2 * column])
        };
        self.rows.clone().flat_map(of_row)
    }
}

/// In a worker's scratch, a matrix for each term, with a row for each tile.
#[derive(Clone, Copy)]
struct Terms {
    start: *mut f32,
    pitch: usize,
    term_stride: usize,
}

impl Terms {
    fn new(tiles: usize, channels: usize) -> Self {
        let pitch = odd_line_stride::<f32>(channels);
        Self {
            start: std::ptr::null_mut(),
            pitch,
            term_stride: odd_line_stride::<f32>(tiles * pitch),
        }
    }

    fn len(self) -> usize {
        TERMS * self.term_stride
    }

    fn at(self, start: *mut f32) -> Self {
        Self { start, ..self }
    }

    fn term(self, term: usize) -> Rows<f32> {
        Rows::dense(self.start.wrapping_add(term * self.term_stride), self.pitch)
    }

    fn tile(self, tile: usize) -> Rows<f32> {
        Rows::dense(self.start.wrapping_add(tile * self.pitch), self.term_stride)
    }
}

impl Layer<'_> {
    fn tiles(&self) -> [usize; 2] {
        self.geometry.output_size.map(|len| len.div_ceil(2))
    }

    pub(super) fn suits_winograd(&self) -> bool {
        let (g, [down, across]) = (&self.geometry, self.tiles());
        [g.kernel, g.stride, g.dilation] == [[3; 2], [1; 2], [1; 2]]
            && g.groups == 1
            && CHANNELS.contains(&g.input_channels)
            && g.output_channels >= CHANNELS.start
            && down * across >= LEAST_TILES
            && !g.output_size.contains(&1)
    }

    pub(super) fn winograd_panels(&self) -> Panels {
        self.panels(TERMS, 1)
    }

    /// # Safety
    ///
    /// `to` has room for this method's weights.
    pub(super) unsafe fn pack_winograd(&self, weight: impl Fn([usize; 4]) -> f32, to: *mut f32) {
        let spread = |[a, b, c]: [f64; 3]| [a, (a + b + c) / 2.0, (a - b + c) / 2.0, c];
        let terms = |filter, channel, _| -> [f32; TERMS] {
            let taps = |row| [0, 1, 2].map(|column| weight([filter, channel, row, column]).into());
            let rows = [0, 1, 2].map(|row| spread(taps(row)));
            let columns = [0, 1, 2, 3].map(|column| spread(rows.map(|row| row[column])));
            std::array::from_fn(|term| columns[term % 4][term / 4] as f32)
        };
        // SAFETY: the caller promises the room.
        unsafe { self.winograd_panels().pack(to, terms) }
    }

    /// # Safety
    ///
    /// The operands are valid.
    pub(super) unsafe fn winograd(&self, operands: &Operands<'_>) -> Option<()> {
        let (g, [down, across], panels) = (&self.geometry, self.tiles(), self.winograd_panels());
        let columns = Split::within(across, MOST_TILES, 1);
        let rows = Split::within(down, MOST_TILES / columns.size(), 1);
        let jobs = g.batch * rows.count() * columns.count() * panels.count();
        let tiles = rows.size() * columns.size();
        let [inputs, products] =
            [g.input_channels, panels.most_filters()].map(|it| Terms::new(tiles, it));
        let work =
            (g.batch * down * across * g.output_channels).saturating_mul(TERMS * g.input_channels);
        let workers = self.driver.workers(work, MULTIPLY_ADD_COST).at_most(jobs);
        // After the terms, a worker notes the patch whose inputs it has.
        let len = inputs.len() + products.len();
        let scratch = self
            .driver
            .scratch(workers, len + size_of::<usize>() / size_of::<f32>())?;
        let noted = |worker| scratch.of(worker).wrapping_add(len).cast::<usize>();

        // SAFETY: the caller's promise. Jobs share no element of `y`, and each worker has room for
        // the terms of any patch.
        unsafe {
            if !self.is_moderate(&operands.x) {
                return None;
            }
            (0..scratch.workers.count()).for_each(|worker| noted(worker).write(usize::MAX));
            scratch.workers.run(jobs, &|worker, job| {
                let (index, panel) = divide(job, panels.count());
                let (rest, column) = divide(index, columns.count());
                let (sample, row) = divide(rest, rows.count());
                let patch = Patch {
                    sample,
                    rows: rows.part(row),
                    columns: columns.part(column),
                };
                let inputs = inputs.at(scratch.of(worker));
                let products = products.at(inputs.start.add(inputs.len()));
                if noted(worker).replace(index) != index {
                    self.transform_inputs(operands, &patch, inputs);
                }
                let corners: [_; MOST_TILES] = std::array::from_fn(|tile| tile * inputs.pitch);
                let (pack, panel) = ((&panels, operands.weights), panels.panel(panel));
                for term in 0..TERMS {
                    let windows = Windows {
                        x: inputs.term(term).start,
                        corners: &corners[..patch.rows.len() * patch.columns.len()],
                        kernel: [1; 2],
                        gaps: [0; 2],
                    };
                    self.multiply(pack, (&panel, term), &windows, products.term(term), None);
                }
                self.transform_outputs(operands, &patch, &panel, products);
            });
        }
        Some(())
    }

    /// Whether no element is above [`MODERATE`].
    ///
    /// # Safety
    ///
    /// `x` can be read.
    unsafe fn is_moderate(&self, x: &Image) -> bool {
        let (positions, [channels, _]) = (x.place(self.geometry.batch, 0, 0), self.channels());
        let workers = self.driver.workers(positions * channels, MEMORY_BOUND_COST);
        let is_moderate = AtomicBool::new(true);
        // SAFETY: the caller promises `x`, which is only read.
        unsafe {
            workers.share(positions, &|_, some| {
                let shape = Shape::new(some.len(), channels);
                if (self.kernels.exceeds)(x.positions.at(some.start, 0), shape, MODERATE) {
                    is_moderate.store(false, Relaxed);
                }
            });
        }
        is_moderate.into_inner()
    }

    /// # Safety
    ///
    /// The operands are valid, and `terms` has room for the patch.
    unsafe fn transform_inputs(&self, operands: &Operands<'_>, patch: &Patch, terms: Terms) {
        let (g, x) = (&self.geometry, &operands.x);
        let (sample, pitch) = (x.at(patch.sample, 0, 0).start.cast_const(), x.pitch());
        for (tile, corner) in patch.corners().enumerate() {
            // A place in the padding before `x` wraps around, and so lies after it.
            let on_x = |axis: usize, tap: usize| {
                Some((corner[axis] + tap).wrapping_sub(g.padding[axis]))
                    .filter(|&it| it < x.size[axis])
            };
            let mut positions = [[operands.zeros; 4]; 4];
            for (down, positions) in positions.iter_mut().enumerate() {
                let Some(row) = on_x(0, down) else { continue };
                let row = sample.wrapping_add(row * x.size[1] * pitch);
                for (across, position) in positions.iter_mut().enumerate() {
                    if let Some(column) = on_x(1, across) {
                        *position = row.wrapping_add(column * pitch);
                    }
                }
            }
            let tile = TileInputs {
                x: positions,
                channels: g.input_channels,
                terms: terms.tile(tile),
            };
            // SAFETY: each position is one of `x`, or as many zeros. The caller promises the terms.
            unsafe { (self.kernels.transform_inputs)(&tile) };
        }
    }

    /// Writes a panel's channels of a patch of `y`, and takes them through the stages.
    ///
    /// # Safety
    ///
    /// `terms` holds the patch's products, and no other thread uses that part of `y`.
    unsafe fn transform_outputs(
        &self,
        operands: &Operands<'_>,
        patch: &Patch,
        panel: &Panel,
        terms: Terms,
    ) {
        let (y, first, channels) = (&operands.y, panel.filters.start, panel.filters.len());
        let at = |row, column| y.at(patch.sample, row, column).at(0, first);
        // SAFETY: the caller promises the terms, and only positions within `y` are written.
        unsafe {
            for (tile, [top, left]) in patch.corners().enumerate() {
                let position = |row, column| match row < y.size[0] && column < y.size[1] {
                    true => at(row, column).start,
                    false => std::ptr::null_mut(),
                };
                (self.kernels.transform_outputs)(&TileOutputs {
                    terms: terms.tile(tile),
                    channels,
                    bias: operands.bias.add(first),
                    y: [top, top + 1].map(|row| [position(row, left), position(row, left + 1)]),
                });
            }
            let (left, right) = (
                2 * patch.columns.start,
                y.size[1].min(2 * patch.columns.end),
            );
            for row in 2 * patch.rows.start..y.size[0].min(2 * patch.rows.end) {
                let shape = Shape::new(right - left, channels);
                operands.stages.apply(at(row, left).into(), shape);
            }
        }
    }
}
