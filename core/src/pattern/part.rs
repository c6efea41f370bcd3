//! Dividing a pattern's axes between two patterns.

use super::Pattern;
use super::arithmetic::times;

impl Pattern {
    /// The pattern with only the raxes whose bits are set in `raxes`, or with only the others. The
    /// rest become trivial. An element's memory indexes in the two parts add up to its own.
    pub(crate) fn part(&self, raxes: u32, chosen: bool) -> Self {
        let mut part = *self;
        // The least offset that keeps the chosen part's memory indexes from being negative.
        let mut start = 0;
        let axes = part.dims.iter_mut().zip(&mut part.strides).rev();
        for (raxis, (dim, stride)) in axes.enumerate() {
            let is_chosen = raxes >> raxis & 1 != 0;
            if is_chosen && *stride < 0 {
                start += times(*stride, *dim - 1).unsigned_abs();
            }
            if is_chosen != chosen {
                (*dim, *stride) = (1, 0);
            }
        }
        part.offset = if chosen { start } else { self.offset - start };
        part
    }

    /// The elements at position 0 of one of the six padded axes, which becomes trivial.
    pub(crate) fn first_along(&self, slot: usize) -> Self {
        let mut first = *self;
        if let Some((dim, stride)) = first.dims.get_mut(slot).zip(first.strides.get_mut(slot)) {
            (*dim, *stride) = (1, 0);
        }
        first
    }
}
