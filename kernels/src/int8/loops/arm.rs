//! Where the loops in assembly may read and write. These count in 64 bits, so that no product of
//! 32-bit sizes overflows.

use super::operands::Scaling;

/// Whether `count` is at least 1, and `len` elements hold as many rows of `width`, `step` apart.
#[inline(always)]
pub fn holds_rows(len: usize, count: usize, step: usize, width: usize) -> bool {
    count != 0 && (count - 1) as u64 * step as u64 + width as u64 <= len as u64
}

impl Scaling<'_> {
    /// Whether there is at least one channel, and a multiplier for each.
    #[inline(always)]
    pub fn covers(&self, channels: usize) -> bool {
        holds_rows(self.multipliers.len(), channels, self.step, 1)
    }
}

/// Hands `accumulate` the filters of `sums` four at a time: where the first and the third start, the
/// step from each of these to the next, and their sums. Where fewer are left, some come twice.
#[inline(always)]
pub fn in_fours(
    weights: &[i8],
    mut step: usize,
    sums: &mut [i32],
    mut accumulate: impl FnMut([*const i8; 2], usize, &mut [i32; 4]),
) {
    let (mut first, (fours, rest)) = (weights.as_ptr(), sums.as_chunks_mut());
    for four in fours {
        let third = first.wrapping_add(2 * step);
        accumulate([first, third], step, four);
        first = third.wrapping_add(2 * step);
    }
    let (mut four, mut third) = ([0; 4], first);
    match *rest {
        [a] => (four[0], step) = (a, 0),
        [a, b] => four = [a, b, 0, 0],
        [a, b, c] => (four, third) = ([a, b, 0, c], first.wrapping_add(step)),
        _ => return,
    }
    accumulate([first, third], step, &mut four);
    match rest {
        [a] => *a = four[0],
        [a, b] => [*a, *b, _, _] = four,
        [a, b, c] => [*a, *b, _, *c] = four,
        _ => {}
    }
}
