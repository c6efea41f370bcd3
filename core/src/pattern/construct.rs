//! Constructors, which check the rules that [`Pattern`] lists.

use super::arithmetic::{LAST_INDEX, MOST_ELEMENTS, times};
use super::refusal::refuse;
use super::{MAX_AXES, Pattern, first_slot, unpadded};
use crate::error::{Message, Value};
use crate::{Error, ErrorKind, Result, error};

impl Pattern {
    /// No axes, and one element at memory index 0.
    pub const SCALAR: Self = Self {
        dims: [1; MAX_AXES],
        strides: [0; MAX_AXES],
        offset: 0,
        rank: 0,
    };

    /// The `len` memory indexes from `start`. There is at least one, and they lie within a region.
    #[inline(always)]
    pub(crate) fn range(start: usize, len: usize) -> Self {
        Self {
            dims: [1, 1, 1, 1, 1, len],
            strides: [0, 0, 0, 0, 0, isize::from(len > 1)],
            offset: start,
            rank: 1,
        }
    }

    /// A pattern from raw numbers. The stride given for an axis of dim 1 is ignored.
    ///
    /// # Errors
    ///
    /// The first [rule](Pattern) that fails: `TooManyAxes`, `EmptyAxis`, `AxesDoNotNest` or
    /// `Overflow`. `Shape` if the two lists differ in length.
    ///
    /// ```
    /// use demitasse_core::{ErrorKind, pattern::Pattern};
    ///
    /// assert_eq!(Pattern::new(&[1, 3], &[99, 2], 0)?.strides(), [0, 2]);
    /// let windows = Pattern::new(&[4, 3], &[1, 1], 0);
    /// assert_eq!(windows.unwrap_err().kind(), ErrorKind::AxesDoNotNest);
    /// # Ok::<(), demitasse_core::Error>(())
    /// ```
    #[doc(alias = "Check", alias = "Pattern::Check")]
    pub fn new(dims: &[usize], strides: &[isize], offset: usize) -> Result<Self> {
        if dims.len() != strides.len() {
            return Err(error!(
                Shape,
                "dims {} and strides {} differ in length", dims, strides
            ));
        }
        if dims.len() > MAX_AXES {
            return Err(no_pattern_has(dims));
        }
        let mut pattern = Self {
            dims: pad(dims),
            offset,
            rank: dims.len(),
            ..Self::SCALAR
        };
        for slot in 0..MAX_AXES {
            let given = strides.get(slot.wrapping_sub(first_slot(dims.len())));
            match (pattern.dims[slot], given) {
                (0, _) => return Err(no_pattern_has(dims)),
                (2.., Some(&stride)) => pattern.strides[slot] = stride,
                _ => {}
            }
        }
        if !pattern.axes_nest() {
            return Err(error!(
                AxesDoNotNest,
                "the axes of {}/{} do not nest: each |stride| must exceed the span of the smaller ones",
                dims,
                strides
            ));
        }
        if !pattern.indexes_fit() {
            return Err(error!(
                Overflow,
                "{}/{} at {} has a memory index below 0 or above isize::MAX", dims, strides, offset
            ));
        }
        Ok(pattern)
    }

    /// The pattern of `dims` in C order, with no gaps, from memory index 0.
    ///
    /// # Errors
    ///
    /// `TooManyAxes`, `EmptyAxis` or `Overflow`.
    ///
    /// ```
    /// use demitasse_core::pattern::Pattern;
    ///
    /// const IMAGE: Pattern = match Pattern::contiguous(&[3, 8, 8]) {
    ///     Ok(pattern) => pattern,
    ///     Err(_) => panic!("this would stop the build"),
    /// };
    /// assert_eq!(IMAGE.strides(), [64, 8, 1]);
    /// ```
    #[inline]
    pub const fn contiguous(dims: &[usize]) -> Result<Self> {
        if dims.len() > MAX_AXES {
            return Err(no_pattern_has(dims));
        }
        Self::contiguous_padded(&pad(dims), dims.len())
    }

    /// The [contiguous](Self::contiguous) pattern of `dims` over a slice of `len` elements.
    ///
    /// # Errors
    ///
    /// As for `contiguous`, and `Shape` unless the dims fill the slice exactly.
    ///
    /// ```
    /// use demitasse_core::pattern::Pattern;
    ///
    /// assert_eq!(Pattern::for_slice(&[2, 3], 6), Pattern::contiguous(&[2, 3]));
    /// let error = Pattern::for_slice(&[2, 3], 7).unwrap_err();
    /// assert_eq!(error.to_string(), "[2, 3] needs 6 elements, not 7");
    /// ```
    pub fn for_slice(dims: &[usize], len: usize) -> Result<Self> {
        let mut result = Self::contiguous(dims);
        if let Ok(pattern) = &result
            && pattern.numel() != len
        {
            result = Err(error!(
                Shape,
                "{} needs {} elements, not {}",
                dims,
                pattern.numel(),
                len
            ));
        }
        result
    }

    /// [`Self::contiguous`] of the last `rank` of `padded_dims`. The dims before them are ignored.
    #[inline]
    pub(crate) const fn contiguous_padded(
        padded_dims: &[usize; MAX_AXES],
        rank: usize,
    ) -> Result<Self> {
        // Filled where it lies, which saves a copy.
        let mut result = Ok(Self::SCALAR);
        let (mut numel, mut slot) = (1usize, MAX_AXES);
        if let Ok(pattern) = &mut result {
            pattern.rank = MAX_AXES - first_slot(rank);
            while slot > first_slot(rank) {
                slot -= 1;
                let dim = padded_dims[slot];
                pattern.dims[slot] = dim;
                pattern.strides[slot] = if dim == 1 { 0 } else { numel as isize };
                numel = numel.saturating_mul(dim);
            }
        }
        if !matches!(numel, 1..=MOST_ELEMENTS) {
            result = Err(no_pattern_has(unpadded(padded_dims, rank)));
        }
        result
    }

    /// Multiplies the strides and the offset by `factor`, as from elements to bytes.
    ///
    /// # Errors
    ///
    /// `Argument` if `factor` is 0. `Overflow` if a memory index would pass `isize::MAX`.
    #[doc(alias = "ScaleStridesAndOffset")]
    pub fn scaled(&self, factor: usize) -> Result<Self> {
        let last = self.max_index();
        if factor == 0 {
            refuse!("scaled", Argument, "the factor is 0, and must be positive");
        }
        if last.saturating_mul(factor) > LAST_INDEX {
            refuse!(
                "scaled",
                Overflow,
                "memory index {} times {} is above isize::MAX",
                last,
                factor
            );
        }
        Ok(Self {
            strides: self.strides.map(|stride| times(stride, factor)),
            offset: self.offset * factor,
            ..*self
        })
    }

    /// For any strides. Comparing every pair takes less code than sorting, and no longer.
    pub(super) fn axes_nest(&self) -> bool {
        for outer in 0..MAX_AXES {
            if self.dims[outer] == 1 {
                continue;
            }
            let stride = self.strides[outer].unsigned_abs();
            let mut inside = 0usize;
            for inner in 0..MAX_AXES {
                if inner != outer && self.strides[inner].unsigned_abs() <= stride {
                    inside = inside.saturating_add(self.saturating_span(inner));
                }
            }
            if stride <= inside {
                return false;
            }
        }
        true
    }

    /// Whether every memory index lies in `0..=isize::MAX`, for any strides and offset.
    fn indexes_fit(&self) -> bool {
        let (mut below, mut last) = (0usize, self.offset);
        for slot in 0..MAX_AXES {
            let side = if self.strides[slot] < 0 {
                &mut below
            } else {
                &mut last
            };
            *side = side.saturating_add(self.saturating_span(slot));
        }
        below <= self.offset && last <= LAST_INDEX
    }

    #[inline(always)]
    fn saturating_span(&self, slot: usize) -> usize {
        (self.dims[slot] - 1).saturating_mul(self.strides[slot].unsigned_abs())
    }
}

/// `dims`, of which there are at most six, in their slots.
#[inline]
const fn pad(dims: &[usize]) -> [usize; MAX_AXES] {
    let mut padded = [1; MAX_AXES];
    let mut slot = 0;
    while slot < MAX_AXES {
        let axis = slot.wrapping_sub(first_slot(dims.len()));
        if axis < dims.len() {
            padded[slot] = dims[axis];
        }
        slot += 1;
    }
    padded
}

/// Says which rule `dims` break, given that they break one whatever the strides.
#[cold]
#[inline(never)]
pub(super) const fn no_pattern_has(dims: &[usize]) -> Error {
    const TOO_MANY: Message = Message::new(ErrorKind::TooManyAxes, "dims {} have more than 6 axes");
    const EMPTY: Message = Message::new(ErrorKind::EmptyAxis, "dims {} must all be at least 1");
    const HUGE: Message = Message::new(
        ErrorKind::Overflow,
        "dims {} need a memory index above isize::MAX",
    );
    let mut rest = dims;
    while let [1..=usize::MAX, others @ ..] = rest {
        rest = others;
    }
    let message = match (dims.len(), rest) {
        (0..=MAX_AXES, []) => &HUGE,
        (0..=MAX_AXES, _) => &EMPTY,
        _ => &TOO_MANY,
    };
    Error::new(message, &[Value::Dims(dims)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padded_dims_that_disagree_with_the_rank_still_give_a_valid_pattern() {
        let dims = [1, 1, 1, 9, 2, 3];
        assert_eq!(
            Pattern::contiguous_padded(&dims, 2),
            Pattern::contiguous(&[2, 3])
        );
        assert_eq!(
            Pattern::contiguous_padded(&dims, 7),
            Pattern::contiguous(&dims)
        );
    }
}
