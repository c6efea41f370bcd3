//! Elementwise operations: cutting the operands into matrices, and sharing those among threads.

use demitasse_core::device::{MapParams, Operand};
use demitasse_core::pattern::{Joint, Pattern};

use crate::driver::Driver;
use crate::matrix::Matrix;
use crate::microkernel::halves::{HalfKernel, LINE};
use crate::microkernel::{MEMORY_BOUND_COST, MapKernel, Rows, Shape};
use crate::nest::{Nest, OPERANDS, Places, divide};
use crate::split::Split;
use crate::staging::TRANSPOSE_SIDE;
use crate::vector::Float;
use crate::workers::{RANGES_PER_WORKER, Workers};

/// A thread takes a multiple of this many elements at a time.
const UNIT: usize = 4096;

/// The elements from which a row makes good use of the cache lines that it touches.
const LONG_ROW: usize = 32;

/// The loops of an elementwise task, with its first elements.
pub(crate) fn loops(output: &Operand<'_>, inputs: &[Operand<'_>]) -> Option<(Nest, Places)> {
    let mut patterns = [&Pattern::SCALAR; OPERANDS];
    for (pattern, operand) in patterns.iter_mut().zip([output].into_iter().chain(inputs)) {
        *pattern = operand.pattern();
    }
    let joint = Joint::new(patterns).ok()?;
    Some((
        Nest::of(&joint),
        Places::new(output, inputs, joint.offsets()),
    ))
}

impl<T: Float> Driver<'_, T> {
    /// Runs a micro-kernel on the task's inputs. Scalar 0 stands for any further ones that it
    /// takes.
    pub(crate) fn map(&self, kernel: MapKernel<T>, cost: usize) -> Option<()> {
        let (nest, places) = loops(self.task.output(), self.task.inputs())?;
        // SAFETY: these are the task's own loops.
        unsafe { self.map_with(kernel, cost, self.scalars(), nest, places) };
        Some(())
    }

    /// As [`map`](Self::map), for integers of the size of `T`, which travel as its bits.
    #[inline(never)]
    pub(crate) fn map_integers(&self, kernel: MapKernel<T>) -> Option<()> {
        let (nest, mut places) = loops(self.task.output(), self.task.inputs())?;
        for place in places
            .0
            .iter_mut()
            .filter(|it| it.dtype == T::INTEGER_DTYPE)
        {
            place.dtype = T::DTYPE;
        }
        let scalars = MapParams::of(self.task.params()).scalars().map(T::carrying);
        // SAFETY: these are the task's own loops, and staging moves the bits of `T` unchanged.
        unsafe { self.map_with(kernel, MEMORY_BOUND_COST, scalars, nest, places) };
        Some(())
    }

    /// As [`map`](Self::map), for two tensors of 16-bit floats. What the `direct` kernel cannot take is
    /// staged for the other.
    #[inline(never)]
    pub(crate) fn map_halves(&self, direct: HalfKernel, staged: MapKernel<T>) -> Option<()> {
        let (nest, places) = loops(self.task.output(), self.task.inputs())?;
        let workers = self.workers(nest.iterations(), MEMORY_BOUND_COST);
        // SAFETY: these are the task's own loops, and the two parts make up each matrix.
        unsafe {
            each_matrix(workers, nest, places, &|&[to, a, b, _], shape| {
                let are_dense = [to, a, b].iter().all(|it| it.strides[1] == 1);
                let done = if are_dense {
                    shape.columns / LINE * LINE
                } else {
                    0
                };
                let rows = [to, a, b].map(|it| Rows {
                    start: it.start.cast(),
                    stride: it.strides[0],
                    step: 1,
                });
                direct(to.dtype, rows, Shape::new(shape.rows, done));
                if done < shape.columns {
                    let ([to, a, b], rest) = (
                        [to, a, b].map(|it| it.at(0, done)),
                        Shape::new(shape.rows, shape.columns - done),
                    );
                    self.kernels.apply(staged, [T::ZERO; 3], to, &[a, b], rest);
                }
            })
        }
        Some(())
    }

    #[inline]
    unsafe fn map_with(
        &self,
        kernel: MapKernel<T>,
        cost: usize,
        scalars: [T; 3],
        nest: Nest,
        mut places: Places,
    ) {
        let mut first = scalars[0];
        places.0[1 + self.task.inputs().len()..].fill(Matrix::new(&raw mut first, [0, 0]));
        // SAFETY: the caller promises the task's own loops, in which the scalar does not move.
        unsafe { self.map_nest(kernel, cost, scalars, nest, places, OPERANDS - 1) }
    }

    /// Runs a micro-kernel over some loops. `cost` is the rough picoseconds of an element.
    ///
    /// # Safety
    ///
    /// The loops stay within the operands, which are as `MicroKernels::apply` asks.
    pub(crate) unsafe fn map_nest(
        &self,
        kernel: MapKernel<T>,
        cost: usize,
        scalars: [T; 3],
        nest: Nest,
        places: Places,
        inputs: usize,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            each_matrix(
                self.workers(nest.iterations(), cost),
                nest,
                places,
                &|[output, rest @ ..], shape| {
                    self.kernels
                        .apply(kernel, scalars, *output, &rest[..inputs], shape)
                },
            )
        }
    }

    /// Copies the elements of place 1 to place 0.
    ///
    /// # Safety
    ///
    /// The loops stay within the operands, which are as `MicroKernels::copy` asks.
    pub(crate) unsafe fn copy_nest(&self, nest: Nest, places: Places) {
        // SAFETY: the caller's promise.
        unsafe {
            each_matrix(
                self.workers(nest.iterations(), MEMORY_BOUND_COST),
                nest,
                places,
                &|&[to, from, ..], shape| self.kernels.copy(to, from, shape),
            )
        }
    }
}

/// Visits matrices that cover the loops. Their rows follow the output's memory.
///
/// # Safety
///
/// `visit` may run on all of the workers at once.
pub(crate) unsafe fn each_matrix(
    workers: Workers<'_>,
    mut nest: Nest,
    places: Places,
    visit: &dyn Fn(&[Matrix; OPERANDS], Shape),
) {
    let unit = match workers.count() {
        1 => usize::MAX,
        size => nest
            .iterations()
            .div_ceil(RANGES_PER_WORKER * size)
            .next_multiple_of(UNIT),
    };
    let along = nest.take(|each| each.strides[0].unsigned_abs());
    // An input that jumps along the rows is best read down the loop where it jumps least.
    let jumping = (1..OPERANDS).find(|&i| along.strides[i].unsigned_abs() > 1);
    let down = nest.take(|each| match jumping {
        Some(i) => each.strides[i].unsigned_abs().wrapping_sub(1),
        // Rows of whole cache lines may lie anywhere, so they are taken where there are many.
        None if along.len >= LONG_ROW => UNIT.saturating_sub(along.len * each.len),
        None => 0,
    });

    let least_rows = if jumping.is_some() { TRANSPOSE_SIDE } else { 1 };
    let columns = Split::by(along.len, unit);
    let rows = Split::by(
        down.len,
        if workers.count() == 1 {
            unit
        } else {
            (unit / columns.size()).max(1).next_multiple_of(least_rows)
        },
    );
    let (across, high) = (columns.count(), rows.count());
    // SAFETY: the caller's promise. Units share no element of the output.
    unsafe {
        workers.share(nest.iterations() * high * across, &|_, units| {
            for unit in units {
                let (rest, column) = divide(unit, across);
                let (iteration, row) = divide(rest, high);
                let (places, rows, columns) = (
                    places.at(&nest, iteration),
                    rows.part(row),
                    columns.part(column),
                );
                let matrices = std::array::from_fn(|i| {
                    places
                        .matrix(i, &down, &along)
                        .at(rows.start, columns.start)
                });
                visit(&matrices, Shape::new(rows.len(), columns.len()));
            }
        })
    }
}
