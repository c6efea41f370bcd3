//! The numbers and the loops of [`Kind::ArgSort`].

use crate::device::{Kind, Params, Task};
use crate::pattern::{Joint, MAX_AXES};

const DESCENDING_WORD: usize = 0;

/// A task of [`Kind::ArgSort`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Sorting {
    /// The first element of each lane, in the input and in the output.
    pub lanes: Joint<2>,
    /// The elements of a lane of the input. Every position among them fits i32.
    pub len: usize,
    /// The input's stride along a lane.
    pub stride: isize,
    /// The positions that a lane of the output holds, from 1 to `len`. Their stride is 1.
    pub count: usize,
    /// Whether the greatest element comes first.
    pub is_descending: bool,
}

impl Sorting {
    /// The sorting of a task, or `None` unless it is a [`Kind::ArgSort`].
    pub fn of(task: &Task<'_>) -> Option<Self> {
        const LAST: usize = MAX_AXES - 1;
        let (Kind::ArgSort, [input]) = (task.kind(), task.inputs()) else {
            return None;
        };
        let (input, output) = (input.pattern(), task.output().pattern());
        let firsts = [input, output].map(|pattern| pattern.first_along(LAST));
        Some(Self {
            lanes: Joint::of_checked(firsts.each_ref()).ok()?,
            len: input.padded_dims()[LAST],
            stride: input.padded_strides()[LAST],
            count: output.padded_dims()[LAST],
            is_descending: task.params().word(DESCENDING_WORD) != 0,
        })
    }

    #[inline]
    pub(crate) const fn params(is_descending: bool) -> Params {
        Params::NONE.with_word(DESCENDING_WORD, is_descending as u32)
    }
}
