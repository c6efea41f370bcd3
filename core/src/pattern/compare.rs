//! Comparing the dims and strides of patterns, and NumPy's broadcasting.

use super::{MAX_AXES, Pattern};
use crate::{Error, Result, error};

/// Whether two sets of slots are equal. `==` on arrays this long would call `memcmp`.
#[inline(always)]
fn same_slots<T: PartialEq>(a: &[T; MAX_AXES], b: &[T; MAX_AXES]) -> bool {
    (0..MAX_AXES).all(|slot| a[slot] == b[slot])
}

/// Broadcasts `dims` with `other` in place, and says whether they fit each other.
#[inline]
pub(super) fn widen(dims: &mut [usize; MAX_AXES], other: &[usize; MAX_AXES]) -> bool {
    for slot in 0..MAX_AXES {
        if dims[slot] == 1 {
            dims[slot] = other[slot];
        } else if other[slot] != 1 && other[slot] != dims[slot] {
            return false;
        }
    }
    true
}

#[cold]
#[inline(never)]
pub(super) fn do_not_broadcast(a: &Pattern, b: &Pattern) -> Error {
    error!(Shape, "dims {} and {} do not broadcast", a.dims(), b.dims())
}

impl Pattern {
    /// Whether the ranks and dims are equal.
    #[doc(alias = "SameDims")]
    #[inline]
    pub fn same_dims(&self, other: &Self) -> bool {
        self.rank == other.rank && self.same_padded_dims(other)
    }

    /// Whether the dims are equal but for leading 1s.
    #[doc(alias = "SamePaddedDims")]
    #[inline]
    pub fn same_padded_dims(&self, other: &Self) -> bool {
        same_slots(&self.dims, &other.dims)
    }

    /// Whether all of `patterns` have equal dims but for leading 1s.
    #[doc(alias = "SamePaddedDims")]
    pub fn all_same_padded_dims(patterns: &[&Self]) -> bool {
        patterns.is_sorted_by(|a, b| a.same_padded_dims(b))
    }

    /// Whether the ranks and strides are equal.
    #[doc(alias = "SameStrides")]
    #[inline]
    pub fn same_strides(&self, other: &Self) -> bool {
        self.rank == other.rank && same_slots(&self.strides, &other.strides)
    }

    /// Whether every index reaches the same element in both, leading 1s aside.
    #[inline]
    pub(crate) fn coincides(&self, other: &Self) -> bool {
        let same = |slot: usize| {
            self.dims[slot] == other.dims[slot] && self.strides[slot] == other.strides[slot]
        };
        self.offset == other.offset && (0..MAX_AXES).rev().all(same)
    }

    /// Whether `other` broadcasts to this pattern: each of its padded dims is the same, or 1.
    #[inline]
    pub fn dims_geq(&self, other: &Self) -> bool {
        (0..MAX_AXES).all(|slot| other.dims[slot] == 1 || other.dims[slot] == self.dims[slot])
    }

    /// Whether each padded dim is at least that of `other`, as `[3]` is against `[2]`.
    #[doc(alias = "DimsGeq")]
    #[inline]
    pub fn dims_at_least(&self, other: &Self) -> bool {
        (0..MAX_AXES).all(|slot| self.dims[slot] >= other.dims[slot])
    }

    /// Whether `patterns` broadcast together: counting from the right, dims are equal or 1.
    #[doc(alias = "Broadcastable", alias = "IsValidPatternTuple")]
    pub fn broadcastable(patterns: &[&Self]) -> bool {
        let mut dims = [1; MAX_AXES];
        patterns.iter().all(|next| widen(&mut dims, &next.dims))
    }

    /// Whether `patterns` broadcast with `target`, and `target` is nowhere smaller than they are.
    #[doc(alias = "Broadcastable")]
    pub fn broadcastable_to(patterns: &[&Self], target: &Self) -> bool {
        patterns.iter().all(|pattern| target.dims_geq(pattern))
    }

    /// The contiguous pattern of the dims that the two broadcast to.
    ///
    /// # Errors
    ///
    /// `Shape` if they do not broadcast. `Overflow` if the result has too many elements.
    ///
    /// ```
    /// # use demitasse_core::pattern::Pattern;
    /// let (column, row) = (Pattern::contiguous(&[4, 1])?, Pattern::contiguous(&[3])?);
    /// assert_eq!(column.broadcast(&row)?.to_string(), "[4, 3]/[3, 1]");
    /// # Ok::<(), demitasse_core::Error>(())
    /// ```
    #[inline]
    pub fn broadcast(&self, other: &Self) -> Result<Self> {
        let mut dims = self.dims;
        if !widen(&mut dims, &other.dims) {
            return Err(do_not_broadcast(self, other));
        }
        Self::contiguous_padded(&dims, self.rank.max(other.rank))
    }
}
