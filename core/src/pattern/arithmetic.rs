//! Word-sized arithmetic that has no path to a panic.

/// The greatest memory index that a pattern may have.
pub(super) const LAST_INDEX: usize = isize::MAX as usize;

/// The most elements that a pattern can have.
pub(super) const MOST_ELEMENTS: usize = LAST_INDEX + 1;

/// `index + steps·stride`, which is exact whenever the true result fits.
#[inline(always)]
pub(super) const fn advance(index: usize, steps: usize, stride: isize) -> usize {
    index.wrapping_add(steps.wrapping_mul(stride as usize))
}

/// `stride·factor`, which is exact whenever the true result fits.
///
/// Two axes of a valid pattern merge exactly when `outer == times(inner, inner_dim)`: a product
/// that matched only by wrapping would make their spans add up to more than `isize::MAX`.
#[inline(always)]
pub(super) const fn times(stride: isize, factor: usize) -> isize {
    stride.wrapping_mul(factor as isize)
}

/// The quotient and remainder. Dividing by 0 takes nothing away: it gives `(0, number)`.
#[inline(always)]
pub(super) const fn div_rem(number: usize, divisor: usize) -> (usize, usize) {
    match divisor {
        0 => (0, number),
        _ => (number / divisor, number % divisor),
    }
}

/// The quotient of [`div_rem`].
#[inline(always)]
pub(super) const fn div(number: usize, divisor: usize) -> usize {
    div_rem(number, divisor).0
}

/// The remainder of [`div_rem`].
#[inline(always)]
pub(super) const fn rem(number: usize, divisor: usize) -> usize {
    div_rem(number, divisor).1
}

/// The greatest common divisor, adding to `divisions` the number that it took.
#[inline]
pub(super) fn gcd(mut a: usize, mut b: usize, divisions: &mut usize) -> usize {
    while a > 1 && b != 0 {
        (a, b) = (b, a % b);
        *divisions += 1;
    }
    if a == 0 { b } else { a }
}
