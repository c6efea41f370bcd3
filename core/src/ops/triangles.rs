//! The triangles and diagonals of matrices.

use crate::error::named;
use crate::{DType, Result, Tensor, error};

impl Tensor<'_> {
    /// A copy of each matrix in the last two axes, with zeros above a diagonal. That is the main one
    /// for 0; positive ones lie above it.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[1, 2, 3, 4], [2, 2])?;
    /// assert_eq!(x.tril(0)?.to_array::<i32, 4>()?, [1, 0, 3, 4]);
    /// assert_eq!(x.triu(1)?.to_array::<i32, 4>()?, [0, 2, 0, 0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn tril(&self, diagonal: isize) -> Result<Self> {
        named(&"tril", || {
            let (columns, boundary) = self.columns_and_diagonal(diagonal)?;
            self.masked_fill(&columns.gt(boundary)?, 0)
        })
    }

    /// As [`tril`](Self::tril), with zeros below the diagonal.
    pub fn triu(&self, diagonal: isize) -> Result<Self> {
        named(&"triu", || {
            let (columns, boundary) = self.columns_and_diagonal(diagonal)?;
            self.masked_fill(&columns.lt(boundary)?, 0)
        })
    }

    /// The number of each column, as a row; and that of the diagonal's column in each row, as a column.
    fn columns_and_diagonal(&self, diagonal: isize) -> Result<(Self, Self)> {
        let &[.., rows, columns] = self.dims() else {
            return Err(error!(Shape, "{} has fewer than 2 axes", self.dims()));
        };
        let (ctx, rows, columns) = (self.context(), rows as i64, columns as i64);
        // All diagonals beyond a corner have the same effect.
        let first = (diagonal as i64).max(-rows).min(columns);
        ctx.with_defaults((DType::I32, self.device()), || {
            let boundary = ctx.arange(first, first.saturating_add(rows), 1)?;
            Ok((ctx.arange(0, columns, 1)?, boundary.unsqueeze(1)?))
        })
    }

    /// As [`diagonal`](Self::diagonal), for the elements whose index on axis `b` is `offset` more than
    /// that on axis `a`. There must be at least one.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[1, 2, 3, 4, 5, 6], [2, 3])?;
    /// assert_eq!(x.diagonal_offset(1, 0, 1)?.to_array::<i32, 2>()?, [2, 6]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn diagonal_offset(&self, offset: isize, a: isize, b: isize) -> Result<Self> {
        named(&"diagonal_offset", || {
            let (axis, start) = (if offset < 0 { a } else { b }, offset.unsigned_abs());
            if start >= self.dim(axis)? {
                return Err(error!(
                    Index,
                    "diagonal {} lies outside {}, and no tensor is empty",
                    offset,
                    self.dims()
                ));
            }
            self.slice(axis, start..)?.diagonal(a, b)
        })
    }
}
