//! One loop over the operands of a sum of products.

use crate::device::StridedLoop;
use crate::pattern::Pattern;

/// A signed distance in each operand of a [`Contraction`](super::Contraction), in elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Offsets {
    /// In the output.
    pub output: isize,
    /// In the first factor.
    pub a: isize,
    /// In the second factor, or 0 without one.
    pub b: isize,
    /// In the addend, or 0 without one.
    pub addend: isize,
}

impl Offsets {
    /// These offsets, moved on by `count` times `step`.
    #[inline]
    #[must_use]
    pub const fn advanced(self, count: isize, step: Self) -> Self {
        Self {
            output: self.output.wrapping_add(step.output.wrapping_mul(count)),
            a: self.a.wrapping_add(step.a.wrapping_mul(count)),
            b: self.b.wrapping_add(step.b.wrapping_mul(count)),
            addend: self.addend.wrapping_add(step.addend.wrapping_mul(count)),
        }
    }
}

/// One loop of a [`Contraction`](super::Contraction).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loop {
    /// How many times it runs, which is at least once.
    pub len: usize,
    /// The stride of each operand, 0 where the operand does not vary along it.
    pub step: Offsets,
}

impl Loop {
    /// The loop that runs once.
    pub const ONCE: Self = Self {
        len: 1,
        step: Offsets {
            output: 0,
            a: 0,
            b: 0,
            addend: 0,
        },
    };

    /// The offsets that nested `loops`, innermost first, reach on their iteration `index`.
    #[inline]
    pub fn offsets_at(loops: &[Self], mut index: usize) -> Offsets {
        let mut offsets = Offsets::default();
        for each in loops {
            let len = each.len.max(1);
            offsets = offsets.advanced((index % len) as isize, each.step);
            index /= len;
        }
        offsets
    }

    /// The loop along one of the padded axes of the output, `a`, `b` and the addend.
    #[inline(always)]
    pub(super) fn along(slot: usize, [output, a, b, addend]: &[&Pattern; 4]) -> Self {
        let dim = |pattern: &Pattern| pattern.padded_dims()[slot];
        Self {
            len: dim(output).max(dim(a)).max(dim(b)),
            step: Offsets {
                output: output.padded_strides()[slot],
                a: a.padded_strides()[slot],
                b: b.padded_strides()[slot],
                addend: addend.padded_strides()[slot],
            },
        }
    }

    /// Turns a loop that runs backwards round, and moves `start` to its far end.
    #[inline(never)]
    pub(super) fn turn_forwards(&mut self, start: &mut Offsets) {
        if self.order() < (0, 0, 0) {
            *start = start.advanced((self.len - 1) as isize, self.step);
            self.step = Offsets::default().advanced(-1, self.step);
        }
    }

    /// The key that sorts summed loops first, and within each group those of shorter strides.
    pub(super) fn order(&self) -> (isize, isize, isize) {
        (self.step.output, self.step.a, self.step.b)
    }
}

/// The operands are the output, `a`, `b` and the addend.
impl From<Loop> for StridedLoop<4> {
    #[inline]
    fn from(Loop { len, step }: Loop) -> Self {
        let strides = [step.output, step.a, step.b, step.addend];
        Self { len, strides }
    }
}
