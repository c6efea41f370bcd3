//! Parts of slices, with no path that panics, so that firmware links no panic for them. Callers
//! have checked their sizes; a part that is out of bounds would be empty.

#[inline(always)]
pub(super) fn from<T>(slice: &[T], start: usize) -> &[T] {
    match slice.split_at_checked(start) {
        Some((_, rest)) => rest,
        None => &[],
    }
}

#[inline(always)]
pub(super) fn from_mut<T>(slice: &mut [T], start: usize) -> &mut [T] {
    match slice.split_at_mut_checked(start) {
        Some((_, rest)) => rest,
        None => &mut [],
    }
}

/// At most `len` elements from `start` on.
#[inline(always)]
pub(super) fn part<T>(slice: &[T], start: usize, len: usize) -> &[T] {
    let rest = from(slice, start);
    match rest.split_at_checked(len) {
        Some((part, _)) => part,
        None => rest,
    }
}

/// At most `len` elements from `start` on.
#[inline(always)]
pub(super) fn part_mut<T>(slice: &mut [T], start: usize, len: usize) -> &mut [T] {
    let rest = from_mut(slice, start);
    let len = if len < rest.len() { len } else { rest.len() };
    match rest.split_at_mut_checked(len) {
        Some((part, _)) => part,
        None => &mut [],
    }
}
