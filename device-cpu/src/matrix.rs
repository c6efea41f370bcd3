//! Matrices of any strides and dtype.

use demitasse_core::DType;
use demitasse_core::device::Operand;

use crate::microkernel::{Rows, Shape};
use crate::vector::Float;

/// Where the elements of a matrix are. Its shape travels beside it.
#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    pub(crate) start: *mut u8,
    /// From row to row, and along a row, in elements.
    pub(crate) strides: [isize; 2],
    pub(crate) dtype: DType,
}

impl Matrix {
    /// One element of an operand, by its memory index.
    #[inline]
    pub(crate) fn of(operand: &Operand<'_>, index: usize) -> Self {
        Self {
            start: operand.address(),
            strides: [0, 0],
            dtype: operand.dtype(),
        }
        .offset(index as isize)
    }

    /// The element of an operand whose indexes are all 0.
    #[inline]
    pub(crate) fn first(operand: &Operand<'_>) -> Self {
        Self {
            start: operand.first(),
            strides: [0, 0],
            dtype: operand.dtype(),
        }
    }

    #[inline]
    pub(crate) fn new<T: Float>(start: *mut T, strides: [isize; 2]) -> Self {
        Self {
            start: start.cast(),
            strides,
            dtype: T::DTYPE,
        }
    }

    #[inline]
    pub(crate) fn dense<T: Float>(start: *mut T, stride: usize) -> Self {
        Self::new(start, [stride as isize, 1])
    }

    #[inline]
    pub(crate) fn offset(self, elements: isize) -> Self {
        Self {
            start: self
                .start
                .wrapping_offset(elements * self.dtype.size() as isize),
            ..self
        }
    }

    /// The part from an element on.
    #[inline]
    pub(crate) fn at(self, row: usize, column: usize) -> Self {
        self.offset(row as isize * self.strides[0] + column as isize * self.strides[1])
    }

    #[inline]
    pub(crate) fn transposed(self) -> Self {
        Self {
            strides: [self.strides[1], self.strides[0]],
            ..self
        }
    }

    /// Whether its columns lie closer together than its rows.
    #[inline]
    pub(crate) fn is_transposed(self) -> bool {
        self.strides[0] != 0 && self.strides[0].unsigned_abs() < self.strides[1].unsigned_abs()
    }

    /// The matrix as it is, if a micro-kernel can read it.
    #[inline]
    pub(crate) fn as_rows<T: Float>(self, shape: Shape) -> Option<Rows<T>> {
        let step = if shape.columns == 1 {
            1
        } else {
            self.strides[1] as usize
        };
        (self.dtype == T::DTYPE && step <= 1).then_some(Rows {
            start: self.start.cast(),
            stride: self.strides[0],
            step,
        })
    }

    /// The matrix as it is, if a micro-kernel can write it.
    #[inline]
    pub(crate) fn as_dense<T: Float>(self, shape: Shape) -> Option<Rows<T>> {
        self.as_rows(shape).filter(|rows| rows.step == 1)
    }
}

impl<T: Float> From<Rows<T>> for Matrix {
    #[inline]
    fn from(rows: Rows<T>) -> Self {
        Self::new(rows.start, [rows.stride, rows.step as isize])
    }
}
