//! Dense layers and convolutions, as products of windows by panels of weights.
//!
//! A job is one [band](super::bands) by one panel. Its worker copies the band with its padding, unless it has
//! done so for the job before, and packs the panel, unless a program has. Tiles then read the windows where
//! they lie in the band, so nothing is unfolded.

use std::mem::MaybeUninit;
use std::slice;

use demitasse_core::DType;
use demitasse_core::device::Task;

use super::Integers;
use super::bands::{Bands, LEAST_WINDOWS};
use super::microkernel::{Channels, Finishing, IntegerKernels, MOST_VECTORS, Rows, Tiles};
use super::numbers::Numbers;
use super::panels::Panels;
use crate::driver::whole_cache_lines;
use crate::split::Split;
use crate::vector::MOST_LANES;

/// The windows whose sums by a full panel wait to be finished. Every height of tile divides it.
const BLOCK: usize = 24;

/// The last quad of a run, or the last vector of a depthwise layer, may reach this far past a band.
const SLACK: usize = MOST_LANES;

/// Rough picoseconds for a vector: of one step of a product, and of finishing.
const STEP_COST: usize = 200;
const FINISH_COST: usize = 1500;

#[repr(C, align(64))]
struct Sums([i32; BLOCK * MOST_VECTORS * MOST_LANES]);

/// What the jobs of a task share.
struct Layer<'a> {
    task: &'a Task<'a>,
    kernels: &'a IntegerKernels,
    bands: Bands,
    lines: Split,
    panels: Panels,
    packed: Option<*const i32>,
    numbers: Numbers<'a>,
    /// Whether a band's levels are moved by 128, since the tiles take the other sort of byte.
    flips: bool,
    /// The zero point of a band's levels.
    input_zero: i32,
    /// Whether the input serves as its own bands.
    is_in_place: bool,
    needs_window_sums: bool,
}

/// What one worker keeps from job to job, with the parts of its scratch.
struct Worker {
    /// The band that it holds, and the group whose window sums it has for that.
    held: Option<usize>,
    summed: Option<usize>,
    levels: *const u8,
    panel: *mut i32,
    taps: *mut u32,
    windows: *mut u32,
    window_sums: *mut i32,
    band: *mut u8,
}

impl Integers<'_> {
    pub(super) fn layer(&self) -> Option<()> {
        let Self { driver, kernels } = *self;
        let (task, (bands, panels)) = (driver.task, Panels::of(driver.task, kernels)?);
        let (windows, is_depthwise) = (
            bands.lines() * bands.windows_a_line(),
            panels.is_depthwise(),
        );
        let vectors = panels.groups * panels.weights.columns.div_ceil(kernels.lanes);
        let workers = driver.workers(windows * vectors, panels.steps * STEP_COST + FINISH_COST);
        // Workers take bands of their own if those are large enough, and otherwise share their panels.
        let shares = workers.count().min(windows / LEAST_WINDOWS).max(1);
        let band_count = bands
            .lines()
            .div_ceil(bands.most_lines())
            .next_multiple_of(shares);
        let lines = Split::into(bands.lines(), band_count, 1);

        // SAFETY: `Panels::of` has checked the kind.
        let numbers = unsafe { Numbers::of(task) };
        let is_unsigned = task.inputs()[0].dtype() == DType::U8;
        let flips = is_unsigned != (is_depthwise || kernels.has_unsigned_levels);
        let layer = Layer {
            task,
            kernels,
            bands,
            lines,
            packed: driver.packed.map(<*const u8>::cast),
            flips,
            input_zero: match (flips, is_unsigned) {
                (false, _) => numbers.input_zero,
                (true, false) => numbers.input_zero + 128,
                (true, true) => numbers.input_zero - 128,
            },
            is_in_place: !flips && !bands.is_padded() && bands.runs()[1].is_multiple_of(4),
            needs_window_sums: !is_depthwise && numbers.has_weight_zeros(),
            panels,
            numbers,
        };

        let (band_bytes, windows) = (
            bands.most_bytes(lines.size())?,
            lines.size() * bands.windows_a_line(),
        );
        let parts = [
            size_of::<Worker>().div_ceil(4),
            layer.panels.words,
            layer.panels.steps,
            windows,
            windows,
            if layer.is_in_place {
                0
            } else {
                (band_bytes + SLACK).div_ceil(4)
            },
        ]
        .map(whole_cache_lines::<i32>);
        let count = layer.panels.count();
        let scratch = driver.scratch(workers.at_most(lines.count() * count), parts.iter().sum())?;
        // SAFETY: each worker has scratch for those parts, and each job writes outputs of its own.
        unsafe {
            for worker in 0..scratch.workers.count() {
                let at = |part: usize| scratch.of(worker).add(parts[..part].iter().sum());
                at(0).cast::<Worker>().write(Worker {
                    held: None,
                    summed: None,
                    levels: at(5).cast(),
                    panel: at(1).cast(),
                    taps: at(2).cast(),
                    windows: at(3).cast(),
                    window_sums: at(4).cast(),
                    band: at(5).cast(),
                });
            }
            scratch
                .workers
                .share(lines.count() * count, &|worker, jobs| {
                    let worker = &mut *scratch.of(worker).cast::<Worker>();
                    let mut channels = layer.numbers.blank();
                    jobs.for_each(|job| layer.run(worker, job / count, job % count, &mut channels));
                });
        }
        Some(())
    }
}

/// These methods are sound for a task that is being run, and a worker whose scratch was sized for it.
impl Layer<'_> {
    unsafe fn run(&self, worker: &mut Worker, band: usize, panel: usize, channels: &mut Channels) {
        let (kernels, sizes, lines) = (self.kernels, &self.bands.sizes, self.lines.part(band));
        let (group, outputs) = self.panels.outputs(panel);
        let (multiply, first_channel) = match self.panels.is_depthwise() {
            true => (kernels.multiply_depthwise, outputs.start),
            false => (kernels.multiply, group * (sizes.in_channels / sizes.groups)),
        };
        let (count, vectors) = (
            lines.len() * sizes.width.output,
            outputs.len().div_ceil(kernels.lanes),
        );
        let (size, mut sums) = (
            self.task.output().dtype().size(),
            MaybeUninit::<Sums>::uninit(),
        );
        let stride = sizes.out_channels * size;
        self.numbers.read(&outputs, channels);
        // SAFETY: see above. The band holds every tap of its windows, and the sums have room for a block.
        unsafe {
            if worker.held != Some(band) {
                self.take_band(worker, band);
            }
            let windows = slice::from_raw_parts(worker.windows, count);
            let [runs, run_len] = self.bands.runs();
            let mut tiles = Tiles {
                levels: worker.levels.add(first_channel),
                windows,
                taps: slice::from_raw_parts(worker.taps, self.panels.steps),
                panel: worker.panel,
                vectors,
                channels,
                input_zero: self.input_zero,
                depth: (runs * run_len) as i32,
                sums: sums.as_mut_ptr().cast(),
            };
            if self.needs_window_sums && worker.summed.replace(group) != Some(group) {
                self.sum_windows(worker, &tiles);
            }
            match self.packed {
                Some(packed) => tiles.panel = packed.add(panel * self.panels.words),
                None => (kernels.pack)(&self.panels.weights(&outputs), channels, worker.panel),
            }
            let output = self
                .task
                .output()
                .first::<u8>()
                .add(lines.start * sizes.width.output * stride + outputs.start * size);
            for block in Split::by(count, BLOCK * (MOST_VECTORS / vectors)).parts() {
                tiles.windows = &windows[block.clone()];
                multiply(&tiles);
                (kernels.finish)(&Finishing {
                    sums: tiles.sums,
                    windows: block.len(),
                    columns: outputs.len(),
                    channels,
                    window_sums: (self.needs_window_sums)
                        .then(|| worker.window_sums.add(block.start).cast_const()),
                    scaling: self.numbers.scaling,
                    output: output.add(block.start * stride),
                    stride,
                });
            }
        }
    }

    /// Copies a band with its padding, and lists its windows and their taps.
    unsafe fn take_band(&self, worker: &mut Worker, band: usize) {
        let (bands, lines) = (&self.bands, self.lines.part(band));
        let (rows, input) = (bands.rows(&lines), self.task.inputs()[0].first::<u8>());
        // SAFETY: see above. The lists are zeroed before they are lent.
        unsafe {
            let list = |start: *mut u32, len| {
                start.write_bytes(0, len);
                slice::from_raw_parts_mut(start, len)
            };
            if worker.held.is_none() {
                bands.list_taps(list(worker.taps, self.panels.steps));
            }
            bands.list_windows(
                lines.clone(),
                list(worker.windows, lines.len() * bands.windows_a_line()),
            );
            (worker.held, worker.summed) = (Some(band), None);
            if self.is_in_place {
                worker.levels = input.add(rows.start * bands.row_bytes);
                return;
            }
            let (bytes, width) = (rows.len() * bands.row_bytes, &bands.sizes.width);
            let filled = if bands.is_padded() { 0 } else { bytes };
            (worker.band.add(filled)).write_bytes(self.input_zero as u8, bytes + SLACK - filled);
            let [len, margin] = [width.input, width.padding].map(|it| it * bands.sizes.in_channels);
            for part in bands.parts(rows) {
                let merged = if len == bands.row_bytes { part.rows } else { 1 };
                (self.kernels.copy_rows)(&Rows {
                    from: input.add(part.from * len),
                    count: part.rows / merged,
                    len: len * merged,
                    to: worker.band.add(part.to * bands.row_bytes + margin),
                    to_stride: bands.row_bytes,
                    flips: self.flips,
                });
            }
        }
    }

    /// Sums the levels of each of the windows, as their product by a panel of ones.
    unsafe fn sum_windows(&self, worker: &Worker, tiles: &Tiles<'_>) {
        let (lanes, run_len) = (self.kernels.lanes, self.bands.runs()[1]);
        let quads = (0..run_len).step_by(4).cycle().take(self.panels.steps);
        let ones = quads.map(|start| 0x0101_0101 >> (8 * (start + 4).saturating_sub(run_len)));
        // SAFETY: see above. A panel has at least one vector.
        unsafe {
            for (row, quad) in [0].into_iter().chain(ones).enumerate() {
                (0..lanes).for_each(|lane| worker.panel.add(row * lanes + lane).write(quad));
            }
            for block in Split::by(tiles.windows.len(), BLOCK).parts() {
                (self.kernels.multiply)(&Tiles {
                    windows: &tiles.windows[block.clone()],
                    vectors: 1,
                    channels: &Channels::NONE,
                    ..*tiles
                });
                for (row, window) in block.enumerate() {
                    worker
                        .window_sums
                        .add(window)
                        .write(tiles.sums.add(row * lanes).read());
                }
            }
        }
    }
}
