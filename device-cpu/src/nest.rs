//! Where the operands lie at an iteration of a nest, and the matrices that its loops make of them.

use demitasse_core::device::{self, Operand, StridedLoop};

use crate::matrix::Matrix;

/// The output, then the inputs.
pub(crate) const OPERANDS: usize = 4;

pub(crate) type Loop = StridedLoop<OPERANDS>;
pub(crate) type Nest = device::Nest<OPERANDS>;

/// The address and dtype of each operand at some iteration of a nest.
#[derive(Clone, Copy)]
pub(crate) struct Places(pub(crate) [Matrix; OPERANDS]);

impl Places {
    /// The operands at these memory indexes. Those left out repeat the output.
    #[inline]
    pub(crate) fn new(
        output: &Operand<'_>,
        inputs: &[Operand<'_>],
        indexes: [usize; OPERANDS],
    ) -> Self {
        let place = |i: usize| inputs.get(i.wrapping_sub(1)).unwrap_or(output);
        Self(std::array::from_fn(|i| Matrix::of(place(i), indexes[i])))
    }

    /// Moves on to an iteration of `nest`.
    #[inline]
    pub(crate) fn at(mut self, nest: &Nest, iteration: usize) -> Self {
        for (place, offset) in self.0.iter_mut().zip(nest.offsets_at(iteration)) {
            *place = place.offset(offset);
        }
        self
    }

    /// The matrix that two loops make of an operand.
    #[inline]
    pub(crate) fn matrix(&self, operand: usize, rows: &Loop, columns: &Loop) -> Matrix {
        Matrix {
            strides: [rows.strides[operand], columns.strides[operand]],
            ..self.0[operand]
        }
    }
}

/// Quotient and remainder, without dividing in the common cases.
#[inline]
pub(crate) fn divide(number: usize, by: usize) -> (usize, usize) {
    match by {
        _ if number < by => (0, number),
        1 => (number, 0),
        _ => (number / by, number % by),
    }
}
