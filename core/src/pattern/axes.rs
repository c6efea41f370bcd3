//! Naming axes, and the views that add, drop or reorder them.

use core::hint::select_unpredictable;

use super::refusal::{Operation, refuse};
use super::{MAX_AXES, Pattern, first_slot};
use crate::{Error, Result, error};

/// The slot of `$axis` among `$rank` axes, or else returns the error from the function it is in.
/// With `or_scalar`, a scalar counts as having one axis, as in PyTorch.
// A macro, so that the caller is seen to index within bounds and links no panic.
macro_rules! slot {
    ($operation:expr, $axis:expr, $rank:expr) => {
        slot!($operation, $axis, $rank, among $rank)
    };
    ($operation:expr, $axis:expr, $rank:expr, or_scalar) => {
        slot!($operation, $axis, $rank, among $rank.max(1))
    };
    ($operation:expr, $axis:expr, $rank:expr, among $slots:expr) => {
        match $crate::pattern::axes::slot_or_beyond($axis, $slots) {
            slot @ 0..MAX_AXES => slot,
            _ => {
                return Err($crate::pattern::axes::no_such_axis(
                    &$operation,
                    $axis,
                    $rank,
                ))
            }
        }
    };
}
pub(super) use slot;

#[inline]
pub(super) fn slot_or_beyond(axis: isize, rank: usize) -> usize {
    let origin = if axis < 0 { MAX_AXES } else { first_slot(rank) };
    let slot = origin.wrapping_add_signed(axis);
    if slot < first_slot(rank) {
        MAX_AXES
    } else {
        slot
    }
}

#[cold]
#[inline(never)]
pub(super) fn no_such_axis(operation: Operation, axis: isize, rank: usize) -> Error {
    error!(Axis, "axis {} is out of range for rank {}", axis, rank).during(operation)
}

/// The negative axis that names `raxis`, which must be below `limit`.
fn axis_of_raxis(raxis: usize, limit: usize, operation: Operation) -> Result<isize> {
    if raxis < limit {
        Ok(-1 - raxis as isize)
    } else {
        Err(error!(Axis, "raxis {} is not below {}", raxis, limit).during(operation))
    }
}

impl Pattern {
    /// `axis` counted from the left. The error, here and for every axis argument, is `Axis`.
    #[inline]
    pub fn axis(&self, axis: isize) -> Result<usize> {
        Ok(slot!("axis", axis, self.rank) - first_slot(self.rank))
    }

    /// `axis` counted from the right, so that −1 gives 0.
    #[doc(alias = "EaxisToRaxis")]
    #[inline]
    pub fn raxis(&self, axis: isize) -> Result<usize> {
        Ok(MAX_AXES - 1 - slot!("raxis", axis, self.rank))
    }

    /// The dim of `axis`.
    #[inline]
    pub fn dim(&self, axis: isize) -> Result<usize> {
        Ok(self.dims[slot!("dim", axis, self.rank)])
    }

    /// The stride of `axis`.
    #[inline]
    pub fn stride(&self, axis: isize) -> Result<isize> {
        Ok(self.strides[slot!("stride", axis, self.rank)])
    }

    /// Swaps two axes, which may be the same one. A scalar takes 0 and −1, and stays as it is.
    ///
    /// ```
    /// # use demitasse_core::pattern::Pattern;
    /// let columns = Pattern::contiguous(&[2, 3])?.transpose(0, -1)?;
    /// assert_eq!(columns.to_string(), "[3, 2]/[1, 3]");
    /// # Ok::<(), demitasse_core::Error>(())
    /// ```
    #[doc(alias = "Transpose")]
    #[inline]
    pub fn transpose(&self, a: isize, b: isize) -> Result<Self> {
        let i = slot!("transpose", a, self.rank, or_scalar);
        let j = slot!("transpose", b, self.rank, or_scalar);
        let view = self.with_axis(i, self.dims[j], self.strides[j], self.offset);
        Ok(view.with_axis(j, self.dims[i], self.strides[i], self.offset))
    }

    /// Swaps two raxes below [`MAX_AXES`], first adding trivial axes on the left to reach them.
    pub fn transpose_r(&self, a: usize, b: usize) -> Result<Self> {
        let axis = |raxis| axis_of_raxis(raxis, MAX_AXES, &"transpose_r");
        let axes = (axis(a)?, axis(b)?);
        let rank = self.rank.max(a.max(b) + 1);
        Self { rank, ..*self }.transpose(axes.0, axes.1)
    }

    /// Swaps two raxes. They must be below the rank unless `may_add_axes` is set, and then the
    /// rank grows only as far as a non-trivial axis has moved.
    ///
    /// ```
    /// # use demitasse_core::pattern::Pattern;
    /// let column = Pattern::contiguous(&[3, 1])?;
    /// assert_eq!(column.swap_raxes(1, 3, true)?.dims(), [3, 1, 1, 1]);
    /// assert_eq!(column.swap_raxes(0, 3, true)?.dims(), [3, 1]);
    /// assert!(column.swap_raxes(0, 3, false).is_err());
    /// # Ok::<(), demitasse_core::Error>(())
    /// ```
    #[doc(alias = "TransposeR")]
    pub fn swap_raxes(&self, a: usize, b: usize, may_add_axes: bool) -> Result<Self> {
        let limit = match may_add_axes {
            true => MAX_AXES,
            false => self.rank.max(1),
        };
        axis_of_raxis(a.max(b), limit, &"swap_raxes")?;
        let swapped = self.transpose_r(a, b)?;
        let leading_ones = swapped.dims.iter().take_while(|&&dim| dim == 1).count();
        let rank = self.rank.max(MAX_AXES - leading_ones);
        Ok(Self { rank, ..swapped })
    }

    /// Reorders the axes: axis `i` of the result is `axes[i]`, and `axes` names each axis once.
    ///
    /// ```
    /// # use demitasse_core::pattern::Pattern;
    /// let channels_last = Pattern::contiguous(&[3, 4, 5])?.permute(&[1, 2, 0])?;
    /// assert_eq!(channels_last.to_string(), "[4, 5, 3]/[5, 1, 20]");
    /// # Ok::<(), demitasse_core::Error>(())
    /// ```
    #[inline]
    pub fn permute(&self, axes: &[isize]) -> Result<Self> {
        let mut view = Self {
            offset: self.offset,
            rank: self.rank,
            ..Self::SCALAR
        };
        let (mut unread, mut named) = (axes.iter(), 0usize);
        for to in (0..MAX_AXES).rev() {
            let Some(&axis) = unread.next_back() else {
                break;
            };
            let from = slot!("permute", axis, self.rank);
            named |= 1 << (MAX_AXES - 1 - from);
            (view.dims[to], view.strides[to]) = (self.dims[from], self.strides[from]);
        }
        if axes.len() != self.rank || named + 1 != 1 << self.rank {
            refuse!(
                "permute",
                Axis,
                "{} must name each of {} axes once",
                axes,
                self.rank
            );
        }
        Ok(view)
    }

    /// Drops `axis`. Its dim must be 1, or the error is `Shape`. A scalar takes 0 and −1, and
    /// stays as it is.
    #[doc(alias = "Squeeze")]
    #[inline]
    pub fn squeeze(&self, axis: isize) -> Result<Self> {
        let slot = slot!("squeeze", axis, self.rank, or_scalar);
        if self.dims[slot] != 1 {
            refuse!(
                "squeeze",
                Shape,
                "axis {} of {} is not of dim 1",
                axis,
                self.dims()
            );
        }
        Ok(self.without_slot(slot, self.offset))
    }

    /// [`Self::squeeze`] by raxis.
    #[doc(alias = "SqueezeR")]
    pub fn squeeze_r(&self, raxis: usize) -> Result<Self> {
        self.squeeze(axis_of_raxis(raxis, self.rank.max(1), &"squeeze_r")?)
    }

    /// Drops every axis of dim 1.
    #[doc(alias = "RemoveTrivialAxes")]
    #[must_use]
    pub fn squeeze_all(&self) -> Self {
        let mut view = *self;
        // Dropping a slot moves only those on its left, which have been seen already.
        for slot in first_slot(self.rank)..MAX_AXES {
            if self.dims[slot] == 1 {
                view = view.without_slot(slot, self.offset);
            }
        }
        view
    }

    /// Adds an axis of dim 1, which is `axis` of the result. A seventh axis is `TooManyAxes`.
    ///
    /// ```
    /// # use demitasse_core::pattern::Pattern;
    /// let vector = Pattern::contiguous(&[3])?;
    /// assert_eq!(vector.unsqueeze(0)?.dims(), [1, 3]);
    /// assert_eq!(vector.unsqueeze(-1)?.dims(), [3, 1]);
    /// # Ok::<(), demitasse_core::Error>(())
    /// ```
    #[doc(alias = "Unsqueeze")]
    #[inline]
    pub fn unsqueeze(&self, axis: isize) -> Result<Self> {
        if self.rank >= MAX_AXES {
            refuse!(
                "unsqueeze",
                TooManyAxes,
                "{} has 6 axes already",
                self.dims()
            );
        }
        let slot = slot!("unsqueeze", axis, self.rank + 1);
        Ok(self.with_slot(slot, 1, 0))
    }

    /// [`Self::unsqueeze`] by raxis of the result.
    #[doc(alias = "UnsqueezeR")]
    pub fn unsqueeze_r(&self, raxis: usize) -> Result<Self> {
        self.unsqueeze(axis_of_raxis(raxis, self.rank + 1, &"unsqueeze_r")?)
    }

    /// Orders the axes by signed stride, greatest on the left.
    #[doc(alias = "SortAxes")]
    #[must_use]
    pub fn sort_axes(&self) -> Self {
        let mut sorted = *self;
        for _ in 1..self.rank {
            for slot in first_slot(self.rank)..MAX_AXES - 1 {
                if sorted.strides[slot] < sorted.strides[slot + 1] {
                    sorted.dims.swap(slot, slot + 1);
                    sorted.strides.swap(slot, slot + 1);
                }
            }
        }
        sorted
    }

    /// The raxis of least `|stride|`, or `None` with no axes. Trivial axes count, and of several
    /// the lowest raxis wins.
    #[doc(alias = "RaxisWithSmallestAbsStride")]
    pub fn raxis_with_smallest_stride(&self) -> Option<usize> {
        let by_raxis = self.strides().iter().rev().enumerate();
        let smallest = by_raxis.min_by_key(|(_, stride)| stride.unsigned_abs());
        smallest.map(|(raxis, _)| raxis)
    }

    // These three choose each slot's value in turn, where they could copy and then overwrite. A
    // processor stalls when it moves a whole pattern straight after a write to one word of it.

    /// Replaces the axis in `slot`, and the offset.
    #[inline]
    pub(super) fn with_axis(&self, slot: usize, dim: usize, stride: isize, offset: usize) -> Self {
        let mut view = Self { offset, ..*self };
        for to in 0..MAX_AXES {
            view.dims[to] = select_unpredictable(to == slot, dim, self.dims[to]);
            view.strides[to] = select_unpredictable(to == slot, stride, self.strides[to]);
        }
        view
    }

    /// Drops the axis in `slot`, and replaces the offset.
    #[inline]
    pub(super) fn without_slot(&self, slot: usize, offset: usize) -> Self {
        let mut view = Self {
            offset,
            rank: self.rank.saturating_sub(1),
            ..*self
        };
        let mut on_left = (1, 0);
        for to in 0..MAX_AXES {
            view.dims[to] = select_unpredictable(to <= slot, on_left.0, self.dims[to]);
            view.strides[to] = select_unpredictable(to <= slot, on_left.1, self.strides[to]);
            on_left = (self.dims[to], self.strides[to]);
        }
        view
    }

    /// Puts a new axis in `slot`. There must be room for it.
    #[inline]
    pub(super) fn with_slot(&self, slot: usize, dim: usize, stride: isize) -> Self {
        let mut view = Self {
            rank: self.rank + 1,
            ..*self
        };
        let mut displaced = (dim, stride);
        for to in (0..MAX_AXES).rev() {
            if to <= slot {
                (view.dims[to], view.strides[to]) = displaced;
                displaced = (self.dims[to], self.strides[to]);
            }
        }
        view
    }
}
