//! Sums, dot products and extremes over any axes.

use std::ops::Range;

use crate::driver::{Driver, whole_cache_lines};
use crate::matrix::Matrix;
use crate::microkernel::{MEMORY_BOUND_COST, MapKernel, MicroKernels, ReduceOp, Shape};
use crate::nest::{Loop, Nest, Places, divide};
use crate::reduction_order::ReductionOrder;
use crate::split::Split;
use crate::staging::PIECE_BYTES;
use crate::tree::{self, FAN_IN};
use crate::vector::Float;
use crate::workers::Workers;

/// The places of the operands of `output = α·Σa·b + β·c`.
pub(crate) const OUTPUT: usize = 0;
pub(crate) const A: usize = 1;
pub(crate) const B: usize = 2;
pub(crate) const C: usize = 3;

/// The bytes of stack for partial results.
const PARTIAL_BYTES: usize = 2 * PIECE_BYTES;

/// The length from which rows are added to one another at full speed.
const WIDE: usize = 256;

/// Loops that reduce some operands into the output.
pub(crate) struct Reduction<T> {
    pub(crate) op: ReduceOp,
    pub(crate) places: Places,
    /// The loops in which the output moves.
    pub(crate) kept: Nest,
    /// The loops that are reduced over.
    pub(crate) reduced: Nest,
    pub(crate) finish: Finish<T>,
}

/// The elementwise step from results, and perhaps `c`, to the output.
#[derive(Clone, Copy)]
pub(crate) struct Finish<T> {
    pub(crate) kernel: MapKernel<T>,
    pub(crate) scalars: [T; 3],
    pub(crate) reads_c: bool,
}

impl<T: Float> Finish<T> {
    /// The step that leaves results as they are.
    pub(crate) fn copying(kernels: &MicroKernels<T>) -> Self {
        Self {
            kernel: kernels.basic.copy.matrix,
            scalars: [T::ZERO; 3],
            reads_c: false,
        }
    }

    /// # Safety
    ///
    /// As for [`MicroKernels::apply`].
    pub(crate) unsafe fn write(
        &self,
        kernels: &MicroKernels<T>,
        output: Matrix,
        results: Matrix,
        c: Matrix,
        shape: Shape,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            kernels.apply(
                self.kernel,
                self.scalars,
                output,
                &[results, c][..1 + usize::from(self.reads_c)],
                shape,
            )
        }
    }
}

/// A reduction, with the two loops taken out of it that a micro-kernel runs: `strip`, across some
/// neighbouring results, and `depth`, the innermost of those that are reduced over.
struct Plan<'a, T> {
    kernels: &'a MicroKernels<T>,
    reduction: &'a Reduction<T>,
    strip: Loop,
    depth: Loop,
    order: ReductionOrder,
}

impl<T: Float> Driver<'_, T> {
    /// # Safety
    ///
    /// The loops stay within the operands, and only `c` shares elements with the output, in place.
    pub(crate) unsafe fn reduce(&self, reduction: &mut Reduction<T>) {
        // SAFETY: the caller's promise.
        unsafe {
            match (&*reduction.kept, &*reduction.reduced) {
                (&[columns], &[rows])
                    if reduction.op != ReduceOp::Dot
                        && columns.len <= WIDE / 4
                        && rows.len >= 2 * WIDE
                        && rows.strides[A] == columns.len as isize * columns.strides[A] =>
                {
                    self.reduce_narrow(reduction, rows, columns)
                }
                _ => self.reduce_in_strips(reduction),
            }
        }
    }

    /// Reduces the columns of many short rows that lie end to end: first as fewer long rows, which
    /// leaves a few short rows of partial results, and then those with the rows that were left
    /// over.
    #[inline(never)]
    unsafe fn reduce_narrow(&self, reduction: &mut Reduction<T>, rows: Loop, columns: Loop) {
        stack_buffer!(few: T, 2 * WIDE * size_of::<f64>());
        let (joined, a) = (
            WIDE / columns.len,
            reduction.places.matrix(A, &rows, &columns),
        );
        let (long, rest, few) = (
            rows.len / joined,
            rows.len % joined,
            Matrix::dense(few, columns.len),
        );
        let nest = |len, output, a| Nest::from(Loop::new(len).with(OUTPUT, output).with(A, a));
        // SAFETY: the long rows and the rest make up `a`, and each leaves at most `WIDE` elements.
        unsafe {
            self.reduce_in_strips(&mut Reduction {
                op: reduction.op,
                places: Places([few, a, few, few]),
                kept: nest(joined * columns.len, 1, columns.strides[A]),
                reduced: nest(long, 0, joined as isize * rows.strides[A]),
                finish: Finish::copying(self.kernels),
            });
            if rest > 0 {
                self.kernels.copy(
                    few.at(joined, 0),
                    a.at(long * joined, 0),
                    Shape::new(rest, columns.len),
                );
            }
            reduction.places.0[A] = few;
            reduction.kept = columns.with(A, 1).into();
            reduction.reduced = nest(joined + rest, 0, columns.len as isize);
            self.reduce_in_strips(reduction)
        }
    }

    #[inline(never)]
    unsafe fn reduce_in_strips(&self, reduction: &mut Reduction<T>) {
        let workers = self.workers(
            reduction
                .kept
                .iterations()
                .saturating_mul(reduction.reduced.iterations()),
            MEMORY_BOUND_COST / 3,
        );
        let plan = Plan::new(self.kernels, reduction);
        let (kept, places) = (&plan.reduction.kept, plan.reduction.places);
        let (line, room) = (whole_cache_lines::<T>(1), PARTIAL_BYTES / size_of::<T>());

        // SAFETY: the caller's promise. Jobs share no results, and partial ones fit their buffer.
        unsafe {
            if workers.count() > 1
                && kept.iterations() == 1
                && plan.order.terms() > plan.order.run
                && plan.strip.len <= room / FAN_IN
            {
                // Too few results to share, so each thread takes some branches of their tree.
                return plan.share_branches(workers);
            }
            let widest = room / plan.order.levels() / line * line;
            let parts = plan
                .strip
                .len
                .div_ceil(widest)
                .max(workers.count().div_ceil(kept.iterations()));
            let strips = Split::into(
                plan.strip.len,
                parts,
                if plan.order.by_rows { 1 } else { line },
            );
            let count = strips.count();
            workers.share(kept.iterations() * count, &|_, units| {
                stack_buffer!(partial: T, PARTIAL_BYTES);
                for unit in units {
                    let (iteration, strip) = divide(unit, count);
                    let (places, strip) = (places.at(kept, iteration), strips.part(strip));
                    plan.reduce(places, strip.clone(), 0..plan.order.terms(), partial);
                    plan.finish(places, strip, partial);
                }
            })
        }
    }
}

impl<'a, T: Float> Plan<'a, T> {
    fn new(kernels: &'a MicroKernels<T>, reduction: &'a mut Reduction<T>) -> Self {
        let jump = |each: &Loop| {
            each.strides[A]
                .unsigned_abs()
                .max(each.strides[B].unsigned_abs())
        };
        let strip = reduction.kept.take(|each| jump(each).wrapping_sub(1));
        let depth = reduction.reduced.take(jump);
        let by_rows = strip.len == 1 || jump(&strip) == 0 || jump(&depth) <= jump(&strip);
        let order = ReductionOrder::new::<T>(by_rows, depth.len, reduction.reduced.iterations());
        Self {
            kernels,
            reduction,
            strip,
            depth,
            order,
        }
    }

    #[inline(never)]
    unsafe fn share_branches(&self, workers: Workers<'_>) {
        stack_buffer!(results: T, PARTIAL_BYTES);
        let (places, width) = (self.reduction.places, self.strip.len);
        let branches = tree::branches(self.order.terms(), self.order.run);
        // SAFETY: as in `reduce_in_strips`. There are at most `FAN_IN` branches, and a tree has
        // fewer levels than half of that.
        unsafe {
            workers.run(branches.count(), &|_, branch| {
                stack_buffer!(partial: T, PARTIAL_BYTES / 2);
                self.reduce(places, 0..width, branches.part(branch), partial);
                partial.copy_to_nonoverlapping(results.add(branch * width), width);
            });
            for branch in 1..branches.count() {
                self.kernels.merge(
                    self.reduction.op,
                    results,
                    results.add(branch * width),
                    width,
                );
            }
            self.finish(places, 0..width, results);
        }
    }

    /// Reduces some terms of a strip into the start of `partial`.
    unsafe fn reduce(
        &self,
        places: Places,
        strip: Range<usize>,
        terms: Range<usize>,
        partial: *mut T,
    ) {
        let (kernels, op, order) = (self.kernels, self.reduction.op, &self.order);
        // SAFETY: the caller's promise.
        unsafe {
            order.run(
                kernels,
                op,
                strip.len(),
                terms,
                partial,
                &|iteration, chunk, results, overwrite| {
                    let places = places.at(&self.reduction.reduced, iteration);
                    let operand = |i| {
                        order.orient(
                            places
                                .matrix(i, &self.strip, &self.depth)
                                .at(strip.start, chunk.start),
                        )
                    };
                    kernels.reduce(
                        op,
                        order.by_rows,
                        results,
                        overwrite,
                        [operand(A), operand(B)],
                        order.shape(strip.len(), chunk.len()),
                    )
                },
            )
        }
    }

    unsafe fn finish(&self, places: Places, strip: Range<usize>, results: *mut T) {
        let [output, c] = [OUTPUT, C].map(|i| {
            places
                .matrix(i, &Loop::ONCE, &self.strip)
                .at(0, strip.start)
        });
        // SAFETY: the caller's promise.
        unsafe {
            self.reduction.finish.write(
                self.kernels,
                output,
                Matrix::dense(results, 0),
                c,
                Shape::new(1, strip.len()),
            )
        }
    }
}
