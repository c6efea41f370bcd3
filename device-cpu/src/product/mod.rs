//! Matrix products, in batches and summed over further loops.

mod frozen;
pub(crate) mod gemm;
pub(crate) mod narrow;
mod pairs;
pub(crate) mod panels;
mod thin;

use std::ops::Range;

use demitasse_core::DType;
use gemm::{DEPTH, Gemm, PACKED_B_BYTES, Packing, STACK_BYTES};
use panels::Panels;

use crate::driver::{Driver, whole_cache_lines};
use crate::matrix::Matrix;
use crate::microkernel::tile::TALL;
use crate::microkernel::{MicroKernels, ReduceOp, Rows, Shape};
use crate::nest::{Loop, Places, divide};
use crate::reduce::{A, B, C, OUTPUT, Reduction};
use crate::split::Split;
use crate::tree::{self, FAN_IN, Tree};
use crate::vector::Float;
use crate::workers::Workers;

/// The rough picoseconds of a multiply-add.
pub(crate) const MULTIPLY_ADD_COST: usize = 25;

/// The most rows of a job, and the rough elements of a narrow one that sums in scratch.
const JOB_ROWS: usize = 256 * TALL;
const BUFFERED_ELEMENTS: usize = 4096;

/// The rows of a wide job that sums in scratch, and of one that has more room.
const BUFFERED_ROWS: usize = 16 * TALL;
const TALL_BUFFERED_ROWS: usize = 64 * TALL;

/// The least depth at which multiplying pairs repays making them.
const LEAST_PAIRED_DEPTH: usize = 16;

/// A matrix product: three loops that make matrices of the operands, and in `rest` the other loops,
/// which are batches or further sums.
#[derive(Clone, Copy)]
pub(crate) struct Product<'a, T> {
    kernels: &'a MicroKernels<T>,
    rest: &'a Reduction<T>,
    /// The loops that only `a` and only `b` share with the output, and one that they share.
    rows: Loop,
    columns: Loop,
    depth: Loop,
    /// The operands on the left and on the right.
    sides: [usize; 2],
    chunks: Split,
    /// The right factor, if it was [packed ahead](frozen).
    panels: Option<Panels<'a, T>>,
    /// The kernels that take its terms in [pairs], if it uses those.
    pair_kernels: Option<&'a MicroKernels<f32>>,
}

impl<'a, T: Float> Product<'a, T> {
    pub(crate) fn new(
        kernels: &'a MicroKernels<T>,
        rest: &'a Reduction<T>,
        [rows, columns, depth]: [Loop; 3],
    ) -> Self {
        Self {
            kernels,
            rest,
            rows,
            columns,
            depth,
            sides: [A, B],
            chunks: Split::within(depth.len, DEPTH, 8),
            panels: None,
            pair_kernels: None,
        }
    }

    /// Packing a large transposed `b` costs more than a product with a few rows does, as when a small
    /// batch meets a wide layer.
    fn is_faster_transposed(&self) -> bool {
        let large = self.columns.len * self.depth.len * size_of::<T>() > 8 * STACK_BYTES;
        let thin = self.rows.len <= self.kernels.tile_width.min(self.columns.len / 4);
        large && thin && self.depth.strides[B] == 1
    }

    fn transposed(&self) -> Self {
        Self {
            rows: self.columns,
            columns: self.rows,
            sides: [B, A],
            ..*self
        }
    }

    /// The products of limited depth that are summed for each element.
    fn terms(&self) -> usize {
        self.rest.reduced.iterations() * self.chunks.count()
    }

    /// The factors of a term for the output from `corner` on, and their depth.
    #[inline]
    fn factors(
        &self,
        places: Places,
        term: usize,
        corner: (usize, usize),
    ) -> (Matrix, Matrix, usize) {
        let (iteration, chunk) = divide(term, self.chunks.count());
        let (places, chunk) = (
            places.at(&self.rest.reduced, iteration),
            self.chunks.part(chunk),
        );
        let a = places
            .matrix(self.sides[0], &self.rows, &self.depth)
            .at(corner.0, chunk.start);
        let b = match self.panels {
            Some(panels) => panels.at(chunk.start, corner.1),
            None => places
                .matrix(self.sides[1], &self.depth, &self.columns)
                .at(chunk.start, corner.1),
        };
        (a, b, chunk.len())
    }

    /// The output and `c`, from `corner` on.
    #[inline]
    fn results(&self, places: Places, corner: (usize, usize)) -> [Matrix; 2] {
        [OUTPUT, C].map(|i| {
            places
                .matrix(i, &self.rows, &self.columns)
                .at(corner.0, corner.1)
        })
    }

    /// Whether the sum can build up in the output itself.
    fn sums_in_place(&self) -> bool {
        let shape = Shape::new(self.rows.len, self.columns.len);
        let [output, c] = self.results(self.rest.places, (0, 0));
        let reads_c = !self.rest.finish.reads_c || c.as_rows::<T>(shape).is_some();
        let reads_a = self.rest.places.0[self.sides[0]].dtype == T::DTYPE;
        reads_a && reads_c && output.as_dense::<T>(shape).is_some() && self.terms() <= 2 * FAN_IN
    }

    /// Cuts the output into jobs that suit the caches, and are enough for the workers.
    fn jobs(&self, workers: Workers<'_>, most_rows: usize) -> [Split; 2] {
        let width = self.kernels.tile_width;
        let most_columns = PACKED_B_BYTES / size_of::<T>() / DEPTH;
        let mut down = self.rows.len.div_ceil(most_rows);
        let mut across = self.columns.len.div_ceil(most_columns);
        let balanced =
            |jobs: usize| jobs.is_multiple_of(workers.count()) || jobs >= 4 * workers.count();
        while !balanced(self.rest.kept.iterations() * down * across) {
            // Each cut across the rows packs `b` once more, so cuts the other way come first.
            let (rows, columns) = (self.rows.len / down, self.columns.len / across);
            if columns >= 8 * width || (columns >= 2 * width && columns >= rows) || rows < 2 * TALL
            {
                across += 1;
            } else {
                down += 1;
            }
        }
        [
            Split::into(self.rows.len, down, TALL),
            Split::into(self.columns.len, across, width),
        ]
    }

    fn multiply_adds(&self) -> usize {
        let outputs = self.rest.kept.iterations() * self.rows.len * self.columns.len;
        outputs.saturating_mul(self.depth.len * self.rest.reduced.iterations())
    }

    /// Takes the fastest way that has room for its scratch.
    ///
    /// # Safety
    ///
    /// As for [`Driver::reduce`].
    pub(crate) unsafe fn run(&self, driver: &Driver<'_, T>) -> Option<()> {
        // SAFETY: the caller's promise. A way that declines has written nothing.
        unsafe {
            if let Some(packed) = driver.packed {
                let panels = Some(self.panels_at(packed.cast_mut()));
                return Self { panels, ..*self }.run_in_tiles(driver, BUFFERED_ROWS);
            }
            (self.run_thin(driver))
                .or_else(|| self.run_narrow(driver))
                .or_else(|| {
                    let other = self.is_faster_transposed().then(|| self.transposed())?;
                    other.run_in_tiles(driver, BUFFERED_ROWS)
                })
                .or_else(|| self.run_in_tiles(driver, BUFFERED_ROWS))
        }
    }

    /// As [`run`](Self::run), if one side is [thin].
    #[inline]
    pub(crate) unsafe fn run_thin(&self, driver: &Driver<'_, T>) -> Option<()> {
        let thin = self.thin().filter(|_| !driver.task.follows_v1_plan())?;
        // SAFETY: the caller's promise.
        unsafe { thin.run(driver) }
    }

    /// As [`run`](Self::run), if the output has 16 bits. Packing `b` is then much of the work, so jobs are tall.
    #[inline]
    unsafe fn run_narrow(&self, driver: &Driver<'_, T>) -> Option<()> {
        let dtype = self.rest.places.0[OUTPUT].dtype;
        if dtype == T::DTYPE || driver.task.follows_v1_plan() {
            return None;
        }
        let mut product = *self;
        if dtype == DType::BF16 && self.depth.len >= LEAST_PAIRED_DEPTH {
            product.pair_kernels = driver.cpu.pair_kernels;
        }
        if product.pair_kernels.is_some() {
            product.chunks = Split::within(self.depth.len, 2 * DEPTH, 8);
        }
        // SAFETY: the caller's promise.
        [TALL_BUFFERED_ROWS, BUFFERED_ROWS]
            .into_iter()
            .find_map(|rows| unsafe { product.run_in_tiles(driver, rows) })
    }

    /// `buffered_rows` are those of a job that sums in scratch, unless it is narrow.
    unsafe fn run_in_tiles(&self, driver: &Driver<'_, T>, buffered_rows: usize) -> Option<()> {
        let workers = driver.workers(self.multiply_adds(), MULTIPLY_ADD_COST);
        let in_place = self.sums_in_place();
        let buffered_rows = (BUFFERED_ELEMENTS / self.columns.len).clamp(buffered_rows, JOB_ROWS);
        let [rows, columns] = self.jobs(workers, if in_place { JOB_ROWS } else { buffered_rows });
        let workers = workers.at_most(self.rest.kept.iterations() * rows.count() * columns.count());

        let packing = self.packing(Shape::new(rows.size(), columns.size()));
        let sums = if in_place {
            0
        } else {
            tree::levels(self.terms(), FAN_IN)
                * rows.size()
                * whole_cache_lines::<T>(columns.size())
        };
        let small = packing.a == 0 && packing.b * size_of::<T>() <= 4 * STACK_BYTES;
        let scratch = match in_place {
            true if small => None,
            // This is slower without scratch, but gives the same result.
            true => driver.scratch(workers, packing.elements()),
            false => Some(driver.scratch(workers, sums + packing.elements())?),
        };
        let workers = scratch.as_ref().map_or(workers, |scratch| scratch.workers);

        // SAFETY: the caller's promise, and each worker has scratch of its own.
        unsafe {
            self.each_job(driver, workers, [rows, columns], &|worker, places, part| {
                match scratch.as_ref().map(|scratch| scratch.of(worker)) {
                    Some(scratch) if !in_place => {
                        let multiply = |gemm: &Gemm<T>| match self.pair_kernels {
                            // A product of bf16 is computed in f32, so these casts change no type.
                            Some(kernels) => kernels.multiply_pairs(
                                &*std::ptr::from_ref(gemm).cast(),
                                packing,
                                scratch.add(sums).cast(),
                            ),
                            None => self
                                .kernels
                                .multiply(gemm, packing, Some(scratch.add(sums))),
                        };
                        self.sum_in_scratch(places, part, FAN_IN, scratch, &multiply)
                    }
                    scratch => self.sum_in_place(places, part, packing, scratch),
                }
            });
        }
        Some(())
    }

    /// What jobs of up to this shape pack.
    #[inline]
    fn packing(&self, shape: Shape) -> Packing {
        let (a, b, depth) = self.factors(self.rest.places, 0, (0, 0));
        if let Some(kernels) = self.pair_kernels {
            return Packing::of_pairs(kernels, shape.columns, depth);
        }
        let best = Packing::best(self.kernels, a, b, shape, depth);
        match self.panels {
            Some(panels) => Packing {
                b: 0,
                panel_stride: Some(panels.stride()),
                ..best
            },
            None => best,
        }
    }

    /// Calls `job(worker, places, [rows, columns])` for each part of each output matrix, and then takes
    /// that part through the task's [stages](crate::stages). So the task can no longer be declined.
    ///
    /// # Safety
    ///
    /// As for [`Workers::run`].
    #[inline]
    unsafe fn each_job(
        &self,
        driver: &Driver<'_, T>,
        workers: Workers<'_>,
        [rows, columns]: [Split; 2],
        job: &impl Fn(usize, Places, [Range<usize>; 2]),
    ) {
        let (kept, down, across) = (&self.rest.kept, rows.count(), columns.count());
        let stages = driver.take_stages();
        // SAFETY: the caller's promise.
        unsafe {
            workers.share(kept.iterations() * down * across, &|worker, jobs| {
                for number in jobs {
                    let (rest, column) = divide(number, across);
                    let (iteration, row) = divide(rest, down);
                    let places = self.rest.places.at(kept, iteration);
                    let (rows, columns) = (rows.part(row), columns.part(column));
                    let [output, _] = self.results(places, (rows.start, columns.start));
                    let shape = Shape::new(rows.len(), columns.len());
                    job(worker, places, [rows, columns]);
                    stages.apply(output, shape);
                }
            })
        }
    }

    unsafe fn sum_in_place(
        &self,
        places: Places,
        [rows, columns]: [Range<usize>; 2],
        packing: Packing,
        scratch: Option<*mut T>,
    ) {
        let (corner, shape) = (
            (rows.start, columns.start),
            Shape::new(rows.len(), columns.len()),
        );
        let [output, c] = self.results(places, corner).map(|matrix| Rows {
            start: matrix.start.cast(),
            stride: matrix.strides[0],
            step: matrix.strides[1] as usize,
        });
        let [alpha, beta, _] = self.rest.finish.scalars;
        let mut addend = self.rest.finish.reads_c.then_some((beta, c));
        for term in 0..self.terms() {
            let (a, b, depth) = self.factors(places, term, corner);
            // SAFETY: the caller's promise.
            unsafe {
                self.kernels.multiply(
                    &Gemm {
                        a,
                        b,
                        c: output,
                        shape,
                        depth,
                        alpha,
                        addend,
                    },
                    packing,
                    scratch,
                )
            };
            addend = Some((T::ONE, output));
        }
    }

    /// Adds up terms at `sums`, `run` of them in a row, and writes the output.
    unsafe fn sum_in_scratch(
        &self,
        places: Places,
        [rows, columns]: [Range<usize>; 2],
        run: usize,
        sums: *mut T,
        multiply: &dyn Fn(&Gemm<T>),
    ) {
        let (corner, shape) = (
            (rows.start, columns.start),
            Shape::new(rows.len(), columns.len()),
        );
        let partial_len = shape.rows * shape.columns;
        // SAFETY: the caller's promise, which covers the levels of the tree.
        unsafe {
            let term = |term, sum, overwrite| {
                let (a, b, depth) = self.factors(places, term, corner);
                let sum = Rows::dense(sum, shape.columns);
                multiply(&Gemm::term(a, b, sum, shape, depth, overwrite));
            };
            let merge = |sum, part| self.kernels.merge(ReduceOp::Sum, sum, part, partial_len);
            Tree {
                run,
                term: &term,
                merge: &merge,
                stride: partial_len,
            }
            .sum(0..self.terms(), sums);
            let [output, c] = self.results(places, corner);
            self.rest.finish.write(
                self.kernels,
                output,
                Matrix::dense(sums, shape.columns),
                c,
                shape,
            );
        }
    }
}
