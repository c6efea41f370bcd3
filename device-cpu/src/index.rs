//! Reading and adding at the places that an integer tensor names.

use std::mem::MaybeUninit;

use demitasse_core::DType;
use demitasse_core::device::{Index, Operand};
use demitasse_core::pattern::{Joint, Pattern};

use crate::crew::Crew;
use crate::elementwise::{each_matrix, loops};
use crate::engine::Engine;
use crate::leaf::{LIGHT, Shape, prefetch};
use crate::matrix::Matrix;
use crate::nest::{Nest, Places};
use crate::vector::Float;

/// A type of indexes that is common enough for loops of its own.
trait Place: Copy + Into<i64> {}
impl Place for i32 {}
impl Place for i64 {}

/// The loops over the values, the index and the table, as if every index was 0.
struct Lookup {
    nest: Nest,
    places: Places,
    /// The table's stride on the indexed axis.
    stride: isize,
}

impl Lookup {
    /// `None` if an index is out of range, which the portable kernel then names.
    ///
    /// # Safety
    ///
    /// The operands are those of a task, and the index holds `I`.
    unsafe fn new<I: Place>(
        values: &Operand<'_>,
        index: &Operand<'_>,
        table: &Operand<'_>,
        axis: usize,
    ) -> Option<Self> {
        let (mut dims, strides) = (
            *table.pattern().padded_dims(),
            table.pattern().padded_strides(),
        );
        let dim = std::mem::replace(dims.get_mut(axis)?, 1) as u64;
        let indexes = Joint::new([index.pattern()]).ok()?;
        for [first] in indexes.rows() {
            let (row, [step]) = (
                index.address::<I>().wrapping_add(first),
                indexes.row_strides(),
            );
            // SAFETY: this is an element of the row.
            let place = |at: isize| unsafe { *row.offset(at * step) }.into() as u64;
            if (0..indexes.row_len() as isize).any(|at| place(at) >= dim) {
                return None;
            }
        }
        let first = Pattern::new(&dims, strides, table.pattern().offset()).ok()?;
        let joint =
            Joint::new([values.pattern(), index.pattern(), &first, &Pattern::SCALAR]).ok()?;
        Some(Self {
            nest: Nest::of(&joint),
            places: Places::new(values, &[*index, *table], joint.offsets()),
            stride: strides[axis],
        })
    }

    /// Pairs values with their partners in the table: by `rows` where neighbours share an index,
    /// and otherwise as `elements` of type `E`.
    ///
    /// # Safety
    ///
    /// Both may run on all of the crew's threads at once. The index holds `I`.
    unsafe fn pair<I: Place, E>(
        &self,
        crew: Crew<'_>,
        rows: &dyn Fn(Matrix, Matrix, Shape),
        elements: impl Fn(*mut E, *mut E),
    ) {
        /// The least values that repay a call of a leaf.
        const ROW: usize = 16;
        /// The most bytes of the next partners that are prefetched.
        const AHEAD: usize = 1024;
        let stride = self.stride;
        let visit = |&[values, index, table, _]: &[Matrix; 4], shape: Shape| {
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
                for at in 0..shape.columns as isize {
                    elements(
                        values
                            .start
                            .cast::<E>()
                            .wrapping_offset(at * values.strides[1]),
                        table
                            .start
                            .cast::<E>()
                            .wrapping_offset(at * table.strides[1] + distance(at)),
                    );
                }
            }
        };
        // SAFETY: the caller's promise.
        unsafe { each_matrix(crew, self.nest, self.places, &visit) }
    }
}

impl<T: Float> Engine<'_, T> {
    #[inline(never)]
    pub(crate) fn index(&self, index: Index) -> Option<()> {
        // SAFETY: each kernel gets its own task, and the type of its index.
        unsafe {
            match (index, self.task.inputs()[1].dtype()) {
                (Index::Gather, DType::I32) => self.gather::<i32>(),
                (Index::Gather, DType::I64) => self.gather::<i64>(),
                _ if self.task.output().dtype() != T::DTYPE => None,
                (Index::ScatterAdd, DType::I32) => self.scatter_add::<i32>(),
                (Index::ScatterAdd, DType::I64) => self.scatter_add::<i64>(),
                _ => None,
            }
        }
    }

    unsafe fn gather<I: Place>(&self) -> Option<()> {
        let (values, inputs, axis) = (
            self.task.output(),
            self.task.inputs(),
            self.task.params().word(0),
        );
        let crew = self.crew(values.pattern().numel(), LIGHT);
        // SAFETY: the caller's promise. The indexes are in range, each value is written once, and
        // elements are moved as bits of their own size.
        unsafe {
            let lookup = Lookup::new::<I>(values, &inputs[1], &inputs[0], axis as usize)?;
            let rows = |values, partners, shape| self.leaves.copy(values, partners, shape);
            macro_rules! moving {
                ($bits:ty) => {
                    lookup.pair::<I, MaybeUninit<$bits>>(crew, &rows, |value, partner| {
                        *value = *partner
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

    unsafe fn scatter_add<I: Place>(&self) -> Option<()> {
        let (table, inputs, axis) = (
            self.task.output(),
            self.task.inputs(),
            self.task.params().word(0),
        );
        let (add, mut zero) = (self.leaves.blend.add.matrix, T::ZERO);
        // SAFETY: the caller's promise, with operands of `T`. The indexes are in range, and as values
        // may share a partner, one thread adds them all.
        unsafe {
            let lookup = Lookup::new::<I>(&inputs[0], &inputs[1], table, axis as usize)?;
            if inputs.len() == 2 {
                let (nest, mut places) = loops(table, &[])?;
                places.0[1] = Matrix::new(&raw mut zero, [0, 0]);
                self.copy_nest(nest, places);
            }
            lookup.pair::<I, T>(
                Crew::ALONE,
                &|values, sums, shape| {
                    self.leaves
                        .apply(add, [T::ZERO; 3], sums, &[sums, values], shape)
                },
                |value, sum| *sum = *sum + *value,
            );
        }
        Some(())
    }
}
