//! The views that pick or reverse elements along axes.
//!
//! None needs to check nesting again: no span grows, and a stride that changes still exceeds the
//! spans inside it.

use super::arithmetic::{advance, div, times};
use super::axes::slot;
use super::refusal::refuse;
use super::{MAX_AXES, Pattern};
use crate::Result;

impl Pattern {
    /// Keeps the indexes `start`, `start + step`, ... below `end` along `axis`.
    ///
    /// # Errors
    ///
    /// `Argument` if `step` is 0. `Index` unless `start < end <= dim`: the range is never clipped.
    ///
    /// ```
    /// # use demitasse_core::pattern::Pattern;
    /// let every_other_column = Pattern::contiguous(&[2, 5])?.slice(1, 0, 5, 2)?;
    /// assert_eq!(every_other_column.to_string(), "[2, 3]/[5, 2]");
    /// # Ok::<(), demitasse_core::Error>(())
    /// ```
    #[doc(alias = "Slice")]
    #[inline]
    pub fn slice(&self, axis: isize, start: usize, end: usize, step: usize) -> Result<Self> {
        let slot = slot!("slice", axis, self.rank);
        let (dim, stride) = (self.dims[slot], self.strides[slot]);
        if step == 0 {
            refuse!("slice", Argument, "the step is 0, and must be positive");
        }
        if start >= end || end > dim {
            refuse!(
                "slice",
                Index,
                "{}..{} is empty or outside dim {}",
                start,
                end,
                dim
            );
        }
        let steps = div(end - start - 1, step);
        let offset = advance(self.offset, start, stride);
        let stride = if steps == 0 { 0 } else { times(stride, step) };
        Ok(self.with_axis(slot, steps + 1, stride, offset))
    }

    /// Keeps one `index` along `axis`, and drops the axis. An index out of range is `Index`.
    ///
    /// ```
    /// # use demitasse_core::pattern::Pattern;
    /// let column = Pattern::contiguous(&[2, 5])?.select(1, 3)?;
    /// assert_eq!(column.to_string(), "[2]/[5] at 3");
    /// # Ok::<(), demitasse_core::Error>(())
    /// ```
    #[doc(alias = "Select")]
    #[inline]
    pub fn select(&self, axis: isize, index: usize) -> Result<Self> {
        let slot = slot!("select", axis, self.rank);
        let dim = self.dims[slot];
        if index >= dim {
            refuse!("select", Index, "index {} is outside dim {}", index, dim);
        }
        Ok(self.without_slot(slot, advance(self.offset, index, self.strides[slot])))
    }

    /// Reverses `axis`. A scalar takes 0 and −1, and stays as it is.
    ///
    /// ```
    /// # use demitasse_core::pattern::Pattern;
    /// assert_eq!(Pattern::contiguous(&[9])?.flip(0)?.to_string(), "[9]/[-1] at 8");
    /// # Ok::<(), demitasse_core::Error>(())
    /// ```
    #[inline]
    pub fn flip(&self, axis: isize) -> Result<Self> {
        let slot = slot!("flip", axis, self.rank, or_scalar);
        let (dim, stride) = (self.dims[slot], self.strides[slot]);
        Ok(self.with_axis(slot, dim, -stride, advance(self.offset, dim - 1, stride)))
    }

    /// Keeps the elements whose indexes agree on two different axes.
    ///
    /// As in NumPy, both axes go, and a new last axis has the smaller of their dims.
    ///
    /// ```
    /// # use demitasse_core::pattern::Pattern;
    /// assert_eq!(Pattern::contiguous(&[3, 4])?.diagonal(0, 1)?.to_string(), "[3]/[5]");
    /// # Ok::<(), demitasse_core::Error>(())
    /// ```
    #[inline]
    pub fn diagonal(&self, a: isize, b: isize) -> Result<Self> {
        let i = slot!("diagonal", a, self.rank);
        let j = slot!("diagonal", b, self.rank);
        if i == j {
            refuse!("diagonal", Axis, "{} and {} are the same axis", a, b);
        }
        let dim = self.dims[i].min(self.dims[j]);
        let stride = match dim {
            1 => 0,
            _ => self.strides[i] + self.strides[j],
        };
        let rest = self.without_slot(i.min(j), self.offset);
        let rest = rest.without_slot(i.max(j), self.offset);
        Ok(rest.with_slot(MAX_AXES - 1, dim, stride))
    }
}
