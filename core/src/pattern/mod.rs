//! Dims, strides and their algebra. There is no data here, so any runtime can use it.
//!
//! A [`Pattern`] says where the elements of an array lie: the element at `index` has the *memory
//! index* `offset + Σ index·stride`. From patterns you can take views, test two for
//! [overlap](Pattern::overlap), loop over several at once with a [`Joint`], and carry a view from
//! one layout to another with a [`Rebaser`]. Nothing allocates or panics.
//!
//! ```
//! use demitasse_core::pattern::{Overlap, Pattern};
//!
//! let matrix = Pattern::contiguous(&[2, 5])?;
//! let even = matrix.slice(1, 0, 5, 2)?;
//! let odd = matrix.slice(1, 1, 5, 2)?;
//! assert_eq!(odd.to_string(), "[2, 2]/[5, 2] at 1");
//! assert_eq!(even.overlap(&odd), Overlap::No);
//! # Ok::<(), demitasse_core::Error>(())
//! ```
//!
//! An *axis* counts from the left, or from the right when negative. A *raxis* counts from the
//! right, from 0. An axis of dim 1 is *trivial*. An axis's *span* is `(dim − 1)·|stride|`.

#![forbid(unsafe_code)]

mod arithmetic;
mod axes;
mod code;
mod compare;
mod construct;
mod indexes;
mod joint;
mod layout;
mod locate;
mod overlap;
mod part;
mod rebase;
mod refusal;
mod reshape;
mod slicing;

use core::fmt;

pub use code::PatternCode;
pub use indexes::Indexes;
pub use joint::Joint;
pub use overlap::Overlap;
pub use rebase::Rebaser;

/// The most axes that a [`Pattern`] can have.
#[doc(alias = "KALDI_TENSOR_MAX_DIM")]
pub const MAX_AXES: usize = 6;

/// Kaldi's name for [`MAX_AXES`].
pub const KALDI_TENSOR_MAX_DIM: usize = MAX_AXES;

/// Dims, signed strides in elements, and an offset.
///
/// Every `Pattern` keeps four rules:
///
/// 1. It has at most [`MAX_AXES`] axes.
/// 2. Every dim is at least 1, and a stride is 0 exactly when its dim is 1.
/// 3. Its axes nest: sorted by `|stride|`, each stride exceeds the summed spans of those before
///    it. So no two indexes share an element.
/// 4. Every memory index lies in `0..=isize::MAX`.
///
/// Two patterns are equal, and hash alike, when their dims, strides and offset are equal.
///
/// ```
/// use demitasse_core::pattern::Pattern;
///
/// let upside_down = Pattern::new(&[2, 3], &[-3, 1], 3)?;
/// assert_eq!(upside_down, Pattern::contiguous(&[2, 3])?.flip(0)?);
/// assert_eq!(upside_down.memory_index(&[1, 2])?, 2);
/// # Ok::<(), demitasse_core::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[doc(alias = "PatternHasher")]
pub struct Pattern {
    // The axes fill the last `rank` *slots* of each array, after padding of dim 1 and stride 0.
    // So most loops run over all the slots, and broadcasting pairs slots of the same number.
    dims: [usize; MAX_AXES],
    strides: [isize; MAX_AXES],
    offset: usize,
    rank: usize,
}

/// The slot of the leftmost of `rank` axes.
#[inline(always)]
const fn first_slot(rank: usize) -> usize {
    MAX_AXES.saturating_sub(rank)
}

/// The last `rank` slots.
#[inline(always)]
const fn unpadded<T>(slots: &[T; MAX_AXES], rank: usize) -> &[T] {
    match slots.split_at_checked(first_slot(rank)) {
        Some((_, axes)) => axes,
        None => &[],
    }
}

impl Pattern {
    /// The number of axes.
    #[inline]
    pub const fn rank(&self) -> usize {
        self.rank
    }

    /// The dim of each axis, from the left.
    #[inline]
    pub const fn dims(&self) -> &[usize] {
        unpadded(&self.dims, self.rank)
    }

    /// The stride of each axis, from the left.
    #[inline]
    pub const fn strides(&self) -> &[isize] {
        unpadded(&self.strides, self.rank)
    }

    /// The memory index of the element whose index is all zeros.
    #[inline]
    pub const fn offset(&self) -> usize {
        self.offset
    }

    /// The dims, after as many 1s as make six.
    #[inline]
    pub const fn padded_dims(&self) -> &[usize; MAX_AXES] {
        &self.dims
    }

    /// The strides, after as many 0s as make six.
    #[inline]
    pub const fn padded_strides(&self) -> &[isize; MAX_AXES] {
        &self.strides
    }

    /// The number of elements: at least 1, and at most `isize::MAX + 1`.
    #[doc(alias = "NumElements", alias = "PatternProperties")]
    #[inline]
    pub fn numel(&self) -> usize {
        let [a, b, c, d, e, f] = self.dims;
        a * b * c * d * e * f
    }

    /// The least memory index.
    #[doc(alias = "ComputeMinAndMaxMindex", alias = "PatternProperties")]
    #[inline]
    pub fn min_index(&self) -> usize {
        let mut index = self.offset;
        for slot in 0..MAX_AXES {
            index = arithmetic::advance(index, self.dims[slot] - 1, self.strides[slot].min(0));
        }
        index
    }

    /// The greatest memory index. A buffer must be longer than this to hold the pattern.
    #[doc(alias = "ComputeMinAndMaxMindex", alias = "PatternProperties")]
    #[inline]
    pub fn max_index(&self) -> usize {
        let mut index = self.offset;
        for slot in 0..MAX_AXES {
            index = arithmetic::advance(index, self.dims[slot] - 1, self.strides[slot].max(0));
        }
        index
    }
}

/// Shows `dims/strides`, then the offset unless it is 0: `[2, 3]/[-3, 1] at 3`.
impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A fresh `write!` keeps the caller's `#` and width away from the lists.
        write!(f, "{:?}/{:?}", self.dims(), self.strides())?;
        match self.offset {
            0 => Ok(()),
            offset => write!(f, " at {offset}"),
        }
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
