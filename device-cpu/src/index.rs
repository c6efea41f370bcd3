//! Reading and adding at the places that an integer tensor names.

use std::mem::MaybeUninit;

use demitasse_core::DType;
use demitasse_core::device::{Index, Lookup};

use crate::driver::Driver;
use crate::elementwise::{each_matrix, loops};
use crate::matrix::Matrix;
use crate::microkernel::{MEMORY_BOUND_COST, Shape, prefetch};
use crate::nest::{Nest, Places};
use crate::vector::Float;
use crate::workers::Workers;

/// A type of indexes that is common enough for loops of its own.
trait Place: Copy + Into<i64> {}
impl Place for i32 {}
impl Place for i64 {}

/// The loops over the values, the index and the table, as if every index was 0.
struct Pairs {
    nest: Nest,
    places: Places,
    /// The table's dim and stride on the indexed axis.
    dim: usize,
    stride: isize,
}

impl Pairs {
    /// `None` if an index is out of range, which the portable kernel then names.
    ///
    /// # Safety
    ///
    /// The lookup is of a task on host memory.
    unsafe fn of(lookup: &Lookup<'_>) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { lookup.check_indexes() }.ok()?;
        let joint = lookup.loops().ok()?;
        let [values, index, table] = joint.offsets();
        let others = [*lookup.index, *lookup.table];
        Some(Self {
            nest: Nest::of(&joint),
            places: Places::new(lookup.values, &others, [values, index, table, 0]),
            dim: lookup.dim,
            stride: lookup.stride,
        })
    }

    /// Pairs values with their partners in the table: a row at a time by `rows` where neighbours share
    /// an index, and otherwise as `elements` of type `E`.
    ///
    /// # Safety
    ///
    /// Both may run on all of the workers at once. The index holds `I`.
    unsafe fn visit<I: Place, E>(
        &self,
        workers: Workers<'_>,
        rows: &dyn Fn(Matrix, Matrix, Shape),
        elements: impl Fn(*mut E, *mut E),
    ) {
        /// The fewest values that are worth a call of a micro-kernel.
        const ROW: usize = 16;
        /// The most bytes of the next partners that are prefetched.
        const AHEAD: usize = 1024;
        let visit = |&[values, index, table, _]: &[Matrix; 4], shape: Shape| {
            // As locals, these are not loaded again after every store.
            let Self { dim, stride, .. } = *self;
            for row in 0..shape.rows {
                let [values, index, table] = [values, index, table].map(|each| each.at(row, 0));
                let distance = |at: isize| {
                    // SAFETY: this is an element of the index's row.
                    let place = unsafe { *index.start.cast::<I>().offset(at * index.strides[1]) };
                    place.into() as isize * stride
                };
                if index.strides[1] == 0 && table.strides[1] != 0 && shape.columns >= ROW {
                    if row + 1 < shape.rows {
                        // SAFETY: this is the first element of the index's next row.
                        let next = unsafe { *index.at(1, 0).start.cast::<I>() }.into() as isize;
                        let bytes = AHEAD.min(shape.columns * size_of::<E>());
                        prefetch(table.at(1, 0).offset(next * stride).start, bytes, 0);
                    }
                    rows(
                        values,
                        table.offset(distance(0)),
                        Shape::new(1, shape.columns),
                    );
                    continue;
                }
                let [values_step, index_step, table_step] =
                    [values, index, table].map(|it| it.strides[1]);
                let (values, table_row) = (values.start.cast::<E>(), table.start.cast::<E>());
                if [values_step, index_step, table_step, stride] == [1, 1, 0, 1] {
                    // Each row of values has its own row of the table, which the processor could not
                    // prefetch in the order of the indexes.
                    let bytes = dim.min(shape.columns) * size_of::<E>();
                    prefetch(table.at(1, 0).start, bytes.min(4 * AHEAD), 0);
                    for at in 0..shape.columns {
                        // SAFETY: this is an element of the index's row.
                        let place: i64 = unsafe { *index.start.cast::<I>().add(at) }.into();
                        elements(
                            values.wrapping_add(at),
                            table_row.wrapping_offset(place as isize),
                        );
                    }
                    continue;
                }
                for at in 0..shape.columns as isize {
                    elements(
                        values.wrapping_offset(at * values_step),
                        table_row.wrapping_offset(at * table_step + distance(at)),
                    );
                }
            }
        };
        // SAFETY: the caller's promise.
        unsafe { each_matrix(workers, self.nest, self.places, &visit) }
    }
}

impl<T: Float> Driver<'_, T> {
    #[inline(never)]
    pub(crate) fn index(&self, index: Index) -> Option<()> {
        let lookup = &Lookup::of(self.task)?;
        // SAFETY: each kernel gets its own task, and the type of its index.
        unsafe {
            match (index, lookup.index.dtype()) {
                (Index::Gather, DType::I32) => self.transfer::<i32, true>(lookup),
                (Index::Gather, DType::I64) => self.transfer::<i64, true>(lookup),
                // Of values with one index the last must win, but the loops run in the order of memory.
                (Index::Scatter, _)
                    if lookup.values.pattern().padded_strides()[lookup.axis] < 0 =>
                {
                    None
                }
                (Index::Scatter, DType::I32) => self.transfer::<i32, false>(lookup),
                (Index::Scatter, DType::I64) => self.transfer::<i64, false>(lookup),
                _ if self.task.output().dtype() != T::DTYPE => None,
                (Index::ScatterAdd, DType::I32) => self.scatter_add::<i32>(lookup),
                (Index::ScatterAdd, DType::I64) => self.scatter_add::<i64>(lookup),
                _ => None,
            }
        }
    }

    /// Copies each partner to its value, or if it is no gather, each value to its partner.
    unsafe fn transfer<I: Place, const GATHER: bool>(&self, lookup: &Lookup<'_>) -> Option<()> {
        let values = lookup.values;
        let workers = match GATHER {
            true => self.workers(values.pattern().numel(), MEMORY_BOUND_COST),
            false => Workers::ALONE,
        };
        // SAFETY: the caller's promise. The indexes are in range, no two threads write one element,
        // and elements are moved as bits of their own size.
        unsafe {
            let pairs = Pairs::of(lookup)?;
            let rows = |values: Matrix, partners: Matrix, shape: Shape| {
                let (to, from) = if GATHER {
                    (values, partners)
                } else {
                    (partners, values)
                };
                match [to.strides[1], from.strides[1]] {
                    [1, 1] => to
                        .start
                        .copy_from_nonoverlapping(from.start, shape.columns * to.dtype.size()),
                    _ => self.kernels.copy(to, from, shape),
                }
            };
            macro_rules! moving {
                ($bits:ty) => {
                    pairs.visit::<I, MaybeUninit<$bits>>(workers, &rows, |value, partner| {
                        match GATHER {
                            true => *value = *partner,
                            false => *partner = *value,
                        }
                    })
                };
            }
            match values.dtype().size() {
                1 => moving!(u8),
                2 => moving!(u16),
                4 => moving!(u32),
                _ => moving!(u64),
            }
        }
        Some(())
    }

    unsafe fn scatter_add<I: Place>(&self, lookup: &Lookup<'_>) -> Option<()> {
        let (add, mut zero) = (self.kernels.basic.add.matrix, T::ZERO);
        // SAFETY: the caller's promise, with operands of `T`. The indexes are in range, and as
        // values may share a partner, one thread adds them all.
        unsafe {
            let pairs = Pairs::of(lookup)?;
            if !lookup.has_addend {
                let (nest, mut places) = loops(lookup.table, &[])?;
                places.0[1] = Matrix::new(&raw mut zero, [0, 0]);
                self.copy_nest(nest, places);
            }
            pairs.visit::<I, T>(
                Workers::ALONE,
                &|values, sums, shape| {
                    self.kernels
                        .apply(add, [T::ZERO; 3], sums, &[sums, values], shape)
                },
                |value, sum| *sum = *sum + *value,
            );
        }
        Some(())
    }
}
