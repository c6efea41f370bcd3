//! Cutting a task into *strips*: a few neighbouring rows, which stay in the cache from one step of
//! an operation to the next.

use std::mem::MaybeUninit;
use std::ops::Range;

use demitasse_core::Result;
use demitasse_core::device::{LaneParams, Lanes, Task};

use crate::driver::{Driver, whole_cache_lines};
use crate::matrix::Matrix;
use crate::microkernel::{MOST_INPUTS, MapKernel, MicroKernels, ReduceOp, Shape, SumKernel};
use crate::nest::divide;
use crate::reduction_order::ReductionOrder;
use crate::split::Split;
use crate::staging::PIECE_BYTES;
use crate::vector::Float;

/// The most rows of a strip. A number for each fits a staging piece.
pub(super) const STRIP_ROWS: usize = 64;

/// The rough most elements of a strip whose rows are contiguous.
const STRIP_ELEMENTS: usize = 4096;

/// The same for a [tall](Strips::heighten) strip, and the fewest of those that a task is cut into.
const TALL_ELEMENTS: usize = 4 * STRIP_ELEMENTS;
const LEAST_TALL_STRIPS: usize = 16;

/// The most 16-bit floats that are converted at once. A build that is not optimised has less stack to
/// spare.
const CONVERTED_ELEMENTS: usize = if cfg!(optimized) { STRIP_ELEMENTS } else { 128 };

/// The most levels of the tree that sums a row, which are enough for 2^30 elements or more.
const MOST_LEVELS: usize = 6;

/// The bytes of stack for the partial sums of a [wide](Strips::widen) strip.
const WIDE_BYTES: usize = 2 * PIECE_BYTES;

/// A task as strips. How a row rounds does not depend on how they are cut.
pub(super) struct Strips<'a, T> {
    kernels: &'a MicroKernels<T>,
    task: &'a Task<'a>,
    loops: &'a Lanes,
    order: ReductionOrder,
    split: Split,
}

/// Neighbouring rows. Its `unsafe` methods need operands of the right size, which nothing else
/// uses.
pub(super) struct Strip<'a, T> {
    all: &'a Strips<'a, T>,
    /// The iteration of the outer loops, and the range of the innermost one, that give its rows.
    iteration: usize,
    rows: Range<usize>,
    /// Input 0, if it has been [converted](Self::convert_then).
    converted: Option<Matrix>,
}

/// One operand's share of a strip. A row may span several loops: `matrix` has the innermost, and
/// `strides` all of them.
#[derive(Clone, Copy)]
pub(super) struct StripOperand<'a> {
    pub(super) matrix: Matrix,
    strides: &'a [isize],
}

/// A number for each row of a strip.
#[derive(Clone)]
pub(super) struct Statistic<T> {
    pub(super) values: [T; STRIP_ROWS],
    rows: usize,
}

impl<T: Float> Statistic<T> {
    /// As an input that repeats each number along its row.
    pub(super) fn as_input(&self) -> StripOperand<'_> {
        StripOperand {
            matrix: Matrix::new(self.values.as_ptr().cast_mut(), [1, 0]),
            strides: &[],
        }
    }

    #[inline]
    pub(super) fn map(mut self, f: impl Fn(usize, f64) -> f64) -> Self {
        self.update(f);
        self
    }

    /// As [`map`](Self::map), with no copies on the stack of a build that is not optimised.
    #[inline]
    pub(super) fn update(&mut self, f: impl Fn(usize, f64) -> f64) {
        for (row, value) in self.values[..self.rows].iter_mut().enumerate() {
            *value = T::from_f64(f(row, value.into_f64()));
        }
    }

    pub(super) fn all(&self, holds: impl Fn(f64) -> bool) -> bool {
        (0..self.rows).all(|row| holds(self.get(row)))
    }

    pub(super) fn get(&self, row: usize) -> f64 {
        self.values[row].into_f64()
    }
}

/// The distance to an iteration of the loops around the innermost of `dims`.
fn distance(dims: &[usize], strides: &[isize], mut iteration: usize) -> isize {
    let step = |(&dim, &stride): (&usize, &isize)| {
        let index;
        (iteration, index) = divide(iteration, dim);
        index as isize * stride
    };
    dims.iter().zip(strides).rev().skip(1).map(step).sum()
}

impl<'a, T: Float> Strips<'a, T> {
    pub(super) fn new(driver: &Driver<'a, T>, loops: &'a Result<Lanes>) -> Option<Self> {
        let loops = loops.as_ref().ok()?;
        let Lanes { outer, inner, .. } = loops;
        let by_rows = !loops.are_interleaved();
        let rows = if by_rows {
            (STRIP_ELEMENTS / inner.numel()).clamp(1, STRIP_ROWS)
        } else {
            STRIP_ROWS
        };
        let order =
            ReductionOrder::new::<T>(by_rows, inner.row_len(), inner.numel() / inner.row_len());
        let (kernels, task, split) = (
            driver.kernels,
            driver.task,
            Split::by(outer.row_len(), rows),
        );
        (order.levels() <= MOST_LEVELS).then_some(Self {
            kernels,
            task,
            loops,
            order,
            split,
        })
    }

    /// Gives the strips of a large task more rows, for an operation whose steps are so light that
    /// starting them costs more than leaving the first-level cache.
    pub(super) fn heighten(&mut self) {
        let Lanes { outer, inner, .. } = self.loops;
        let elements = TALL_ELEMENTS.min(outer.numel() * inner.numel() / LEAST_TALL_STRIPS);
        // A tall strip of 16-bit floats could not be converted at once.
        if self.order.by_rows && self.task.inputs()[0].dtype() == T::DTYPE {
            let rows = (elements / inner.numel()).clamp(self.split.size(), STRIP_ROWS);
            self.split = Split::by(outer.row_len(), rows);
        }
    }

    /// Makes the strips as wide as a share of each of `workers`, for an operation that reads its
    /// inputs once. They then have too many rows for a [`Statistic`].
    pub(super) fn widen(&mut self, workers: usize) {
        let (len, line) = (self.loops.outer.row_len(), whole_cache_lines::<T>(1));
        let widest = WIDE_BYTES / size_of::<T>() / self.order.levels() / line * line;
        let parts = workers.div_ceil(self.loops.outer.numel() / len);
        let unit = if self.order.by_rows { 1 } else { line };
        self.split = Split::into(len, parts.max(len.div_ceil(widest)), unit);
    }

    pub(super) fn count(&self) -> usize {
        self.loops.outer.numel() / self.loops.outer.row_len() * self.split.count()
    }

    pub(super) fn get(&self, index: usize) -> Strip<'_, T> {
        let (iteration, part) = divide(index, self.split.count());
        Strip {
            all: self,
            iteration,
            rows: self.split.part(part),
            converted: None,
        }
    }
}

impl<'a, T: Float> Strip<'a, T> {
    pub(super) fn kernels(&self) -> &'a MicroKernels<T> {
        self.all.kernels
    }

    /// Whether the elements of a row lie closer together than the rows do.
    pub(super) fn by_rows(&self) -> bool {
        self.all.order.by_rows
    }

    pub(super) fn rows(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn row_len(&self) -> usize {
        self.all.loops.inner.numel()
    }

    /// The length of a row, for taking its mean.
    pub(super) fn divisor(&self) -> f64 {
        self.row_len() as f64
    }

    /// The rows of the whole task.
    pub(super) fn total_rows(&self) -> usize {
        self.all.loops.outer.numel()
    }

    pub(super) fn scalar(&self) -> f64 {
        LaneParams::of(self.all.task.params()).scalar
    }

    /// Runs a kernel. If input 0 has 16-bit floats and is small enough, it is first converted once for
    /// all of the kernel's steps.
    #[inline]
    pub(super) unsafe fn convert_then(self, kernel: unsafe fn(&Self)) {
        #[inline(never)]
        unsafe fn converting<'a, T: Float>(strip: Strip<'a, T>, kernel: unsafe fn(&Strip<'a, T>)) {
            stack_buffer!(buffer: T, CONVERTED_ELEMENTS * size_of::<f32>());
            let shape = Shape::new(strip.rows(), strip.row_len());
            // SAFETY: the caller's promise. 16-bit floats are computed in f32, so the strip fits.
            unsafe {
                let converted = Some(
                    strip
                        .kernels()
                        .stage(strip.input(0).matrix, shape, buffer)
                        .into(),
                );
                kernel(&Strip { converted, ..strip })
            }
        }
        let fits = self.by_rows()
            && self.all.order.iterations == 1
            && self.rows() * self.row_len() <= CONVERTED_ELEMENTS;
        let is_narrow = self.all.task.inputs()[0].dtype() != T::DTYPE;
        // SAFETY: the caller's promise.
        unsafe {
            if fits && is_narrow {
                converting(self, kernel)
            } else {
                kernel(&self)
            }
        }
    }

    /// The converted copy of input 0, which a kernel may overwrite.
    pub(super) fn converted(&self) -> Option<StripOperand<'a>> {
        self.converted.map(|matrix| StripOperand {
            matrix,
            strides: &[],
        })
    }

    pub(super) fn input(&self, place: usize) -> StripOperand<'a> {
        if let Some(converted) = self.converted().filter(|_| place == 0) {
            return converted;
        }
        let (task, Lanes { outer, inner, .. }) = (self.all.task, self.all.loops);
        let Some(operand) = task
            .inputs()
            .get(place)
            .or((place == Lanes::OUTPUT).then_some(task.output()))
        else {
            // An absent addend is −0, since adding +0 would turn a result of −0 into +0.
            return StripOperand {
                matrix: Matrix::new(std::ptr::from_ref(T::MINUS_ZERO).cast_mut(), [0, 0]),
                strides: &[],
            };
        };
        let first = Matrix::of(
            operand,
            outer.offsets()[place].wrapping_add(inner.offsets()[place]),
        );
        let matrix = Matrix {
            strides: [outer.row_strides()[place], inner.row_strides()[place]],
            ..first
        };
        let matrix = matrix
            .offset(distance(outer.dims(), outer.strides(place), self.iteration))
            .at(self.rows.start, 0);
        StripOperand {
            matrix,
            strides: inner.strides(place),
        }
    }

    pub(super) fn output(&self) -> StripOperand<'a> {
        self.input(Lanes::OUTPUT)
    }

    #[inline]
    fn at(&self, operand: &StripOperand<'_>, iteration: usize) -> Matrix {
        if iteration == 0 {
            operand.matrix
        } else {
            operand.matrix.offset(distance(
                self.all.loops.inner.dims(),
                operand.strides,
                iteration,
            ))
        }
    }

    fn statistic(&self) -> Statistic<T> {
        Statistic {
            values: [T::ZERO; STRIP_ROWS],
            rows: self.rows(),
        }
    }

    /// The first element of each row.
    pub(super) unsafe fn firsts(&self, operand: StripOperand<'_>) -> Statistic<T> {
        let mut firsts = self.statistic();
        // SAFETY: the operand has each row of the strip.
        unsafe {
            self.kernels().copy(
                Matrix::dense(firsts.values.as_mut_ptr(), 1),
                operand.matrix,
                Shape::new(self.rows(), 1),
            )
        };
        firsts
    }

    /// Writes the output of a reduction, by a micro-kernel that takes these inputs of one element a
    /// row.
    pub(super) unsafe fn write(&self, kernel: MapKernel<T>, inputs: [StripOperand<'_>; 2]) {
        let inputs = inputs.map(|input| input.matrix.transposed());
        // SAFETY: the caller's promise.
        unsafe {
            self.kernels().apply(
                kernel,
                [T::ZERO; 3],
                self.output().matrix.transposed(),
                &inputs,
                Shape::new(1, self.rows()),
            )
        }
    }

    /// Writes an output with the dims of the task, by a micro-kernel that takes these inputs.
    pub(super) unsafe fn map(&self, kernel: MapKernel<T>, inputs: &[StripOperand<'_>]) {
        // SAFETY: the caller's promise.
        unsafe { self.map_into(self.output(), kernel, inputs) }
    }

    /// As [`map`](Self::map), into another operand of those dims.
    pub(super) unsafe fn map_into(
        &self,
        output: StripOperand<'_>,
        kernel: MapKernel<T>,
        inputs: &[StripOperand<'_>],
    ) {
        let (inner, order) = (&self.all.loops.inner, &self.all.order);
        let mut matrices = [output.matrix; MOST_INPUTS];
        for iteration in 0..order.iterations {
            for (matrix, input) in matrices.iter_mut().zip(inputs) {
                *matrix = order.orient(self.at(input, iteration));
            }
            let (output, shape) = (
                order.orient(self.at(&output, iteration)),
                order.shape(self.rows(), inner.row_len()),
            );
            // SAFETY: the caller's promise.
            unsafe {
                self.kernels().apply(
                    kernel,
                    [T::ZERO; 3],
                    output,
                    &matrices[..inputs.len()],
                    shape,
                )
            };
        }
    }

    /// Reduces each row of one operand, or of two for a dot product.
    pub(super) unsafe fn reduce(
        &self,
        op: ReduceOp,
        operands: &[StripOperand<'_>],
    ) -> Statistic<T> {
        let (kernels, by_rows) = (self.kernels(), self.by_rows());
        // SAFETY: the caller's promise.
        let [results] = self.statistics(
            op,
            operands,
            &|matrices, shape, results, overwrite| unsafe {
                let factors = [matrices[0], matrices[matrices.len() - 1]];
                kernels.reduce(op, by_rows, results, overwrite, factors, shape)
            },
        );
        results
    }

    /// Sums, over each row, what a micro-kernel makes of these inputs.
    pub(super) unsafe fn sum(
        &self,
        kernel: &SumKernel<T>,
        inputs: &[StripOperand<'_>],
    ) -> Statistic<T> {
        // SAFETY: the caller's promise.
        let [sums] = unsafe { self.sums(kernel, inputs) };
        sums
    }

    /// As [`sum`](Self::sum), for several at once.
    pub(super) unsafe fn sums<const N: usize>(
        &self,
        kernel: &SumKernel<T, N>,
        inputs: &[StripOperand<'_>],
    ) -> [Statistic<T>; N] {
        let (kernels, by_rows) = (self.kernels(), self.by_rows());
        // SAFETY: the caller's promise.
        self.statistics(
            ReduceOp::Sum,
            inputs,
            &|matrices, shape, results, overwrite| unsafe {
                kernels.sum(kernel, by_rows, results, overwrite, matrices, shape)
            },
        )
    }

    /// Writes the output of a reduction: a [`sum`](Self::sum), plus `addend`. The strip may be wide.
    #[inline(never)]
    pub(super) unsafe fn write_sum(
        &self,
        kernel: &SumKernel<T>,
        inputs: &[StripOperand<'_>],
        addend: StripOperand<'_>,
    ) {
        stack_buffer!(partial: T, WIDE_BYTES);
        let (kernels, by_rows) = (self.kernels(), self.by_rows());
        // SAFETY: the caller's promise, and no strip is too wide for the buffer.
        unsafe {
            self.reduce_into(
                partial,
                self.rows(),
                ReduceOp::Sum,
                inputs,
                &|matrices, shape, results, overwrite| {
                    kernels.sum(kernel, by_rows, results, overwrite, matrices, shape)
                },
            );
            let matrix = Matrix::new(partial, [1, 0]);
            self.write(
                kernels.basic.add.matrix,
                [
                    StripOperand {
                        matrix,
                        strides: &[],
                    },
                    addend,
                ],
            );
        }
    }

    #[inline]
    fn statistics<const N: usize>(
        &self,
        op: ReduceOp,
        operands: &[StripOperand<'_>],
        term: Term<'_, T>,
    ) -> [Statistic<T>; N] {
        assert!(self.rows() <= STRIP_ROWS);
        let mut partial = MaybeUninit::<[[[T; STRIP_ROWS]; N]; MOST_LEVELS]>::uninit();
        let partial = partial.as_mut_ptr().cast::<T>();
        // SAFETY: the buffer has the tree's levels, and the first then holds `N` runs of results.
        unsafe {
            self.reduce_into(partial, N * self.rows(), op, operands, term);
            std::array::from_fn(|place| {
                let mut statistic = self.statistic();
                partial
                    .add(place * self.rows())
                    .copy_to_nonoverlapping(statistic.values.as_mut_ptr(), self.rows());
                statistic
            })
        }
    }

    /// # Safety
    ///
    /// `term` gives `width` results, and `partial` is as [`ReductionOrder::run`] asks.
    #[inline(never)]
    unsafe fn reduce_into(
        &self,
        partial: *mut T,
        width: usize,
        op: ReduceOp,
        operands: &[StripOperand<'_>],
        term: Term<'_, T>,
    ) {
        let order = &self.all.order;
        let term = |iteration, chunk: Range<usize>, results, overwrite| {
            let mut matrices = [operands[0].matrix; MOST_INPUTS];
            for (matrix, operand) in matrices.iter_mut().zip(operands) {
                *matrix = order.orient(self.at(operand, iteration).at(0, chunk.start));
            }
            let shape = order.shape(self.rows(), chunk.len());
            term(&matrices[..operands.len()], shape, results, overwrite);
        };
        // SAFETY: the caller's promise.
        unsafe { order.run(self.kernels(), op, width, 0..order.terms(), partial, &term) }
    }
}

/// Reduces some matrices of a shape into a run of results, or if told to, overwrites those.
type Term<'a, T> = &'a dyn Fn(&[Matrix], Shape, *mut T, bool);
