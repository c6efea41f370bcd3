//! The matrices that micro-kernels take.

use crate::vector::Vector;

/// The size of a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
}

impl Shape {
    #[inline]
    pub(crate) fn new(rows: usize, columns: usize) -> Self {
        Self { rows, columns }
    }

    #[inline]
    pub(crate) fn transposed(self) -> Self {
        Self::new(self.columns, self.rows)
    }

    /// As one row.
    #[inline]
    pub(crate) fn joined(self) -> Self {
        Self::new(1, self.rows * self.columns)
    }
}

/// A matrix as micro-kernels take it. Each row is dense, or for an input may be one repeated
/// element.
#[derive(Clone, Copy)]
pub(crate) struct Rows<T> {
    pub(crate) start: *mut T,
    pub(crate) stride: isize,
    /// 1 along a dense row, and 0 along a repeated element.
    pub(crate) step: usize,
}

impl<T> Rows<T> {
    /// Stands for an operand that a micro-kernel does not have.
    pub(crate) const NONE: Self = Self {
        start: std::ptr::null_mut(),
        stride: 0,
        step: 0,
    };

    #[cfg_attr(optimized, inline(always))]
    pub(crate) fn dense(start: *mut T, stride: usize) -> Self {
        Self {
            start,
            stride: stride as isize,
            step: 1,
        }
    }

    /// The part from an element on.
    #[cfg_attr(optimized, inline(always))]
    pub(crate) fn at(self, row: usize, column: usize) -> Self {
        let start = self
            .start
            .wrapping_offset(row as isize * self.stride)
            .wrapping_add(column * self.step);
        Self { start, ..self }
    }

    /// The start of a row of an operand that is known to be dense.
    #[cfg_attr(optimized, inline(always))]
    pub(crate) fn row(self, row: usize) -> *mut T {
        self.start.wrapping_offset(row as isize * self.stride)
    }

    #[cfg_attr(optimized, inline(always))]
    pub(super) unsafe fn load<V: Vector<Scalar = T>>(
        self,
        row: usize,
        column: usize,
        lanes: Option<usize>,
    ) -> V
    where
        T: Copy,
    {
        // SAFETY: the caller promises that these elements exist.
        unsafe {
            if self.step == 0 {
                V::splat(*self.row(row))
            } else {
                V::load_some(self.row(row).add(column), lanes)
            }
        }
    }
}
