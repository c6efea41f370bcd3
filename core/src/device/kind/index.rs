//! The members of [`Kind::Index`], and the [`Lookup`] that they share.

use crate::device::{Kind, Operand, Params, Task};
use crate::pattern::{Joint, MAX_AXES, Pattern};
use crate::{Error, Result, error};

members! {
    /// Which operation a [`Kind::Index`] is.
    ///
    /// The members pair each element of some *values* with an element of a *table*. Think of every
    /// operand as having six axes, its [padded dims](crate::pattern::Pattern::padded_dims); a [`Lookup`]
    /// says which of the six is *indexed*. The partner of `values[i]` is `table[i]`, with `index[i]` in
    /// place of `i` on the indexed axis.
    ///
    /// - `index` has any integer dtype, and broadcasts to the values. The table and the values share a
    ///   dtype, which may be any.
    /// - The table broadcasts to the values on every axis but the indexed one, where it has any dim.
    /// - The indexes have **not** been checked. If one is negative, or not below the table's dim on the
    ///   indexed axis, the task writes nothing and fails with [`Index::out_of_range`]. A device that
    ///   queues its work may instead skip that element, and fail the next read or `synchronize`.
    ///
    /// So `gather` has an index as large as the values, `index_select` one that broadcasts along all
    /// other axes, and an embedding has values `[B, T, D]`, an index `[B, T, 1]` and a table `[V, D]`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    #[non_exhaustive]
    pub enum Index {
        /// Inputs `table` and `index`; the output is the values, each a copy of its partner.
        Gather,
        /// Inputs `values`, `index` and perhaps `c`; the output is the table. It starts as `c` or as
        /// zeros, and every value is added to its partner, in any order. Adding bools is their *or*.
        /// f16 and bf16 should be summed in f32, but may be rounded more than once.
        ///
        /// `c` is the output itself, in place.
        ScatterAdd,
        /// Inputs `values`, which are i32, and `index`; the output is the table. Each of its elements
        /// is the greatest of 0 and the values whose partner it is.
        ScatterMax,
        /// As [`ScatterAdd`](Self::ScatterAdd) with its `c`, but each value replaces its partner, and
        /// the last along the indexed axis stays. It is [fused](Kind::is_fused).
        Scatter,
    }
}

impl Index {
    /// The error for an `index` that an axis of `dim` elements does not have.
    #[cold]
    pub fn out_of_range(index: i64, dim: usize) -> Error {
        match isize::try_from(index) {
            Ok(index) => error!(Index, "index {} is outside 0..{}", index, dim),
            Err(_) => error!(Index, "an index of over 32 bits is outside 0..{}", dim),
        }
    }
}

/// The operands of an [`Index`] task by their roles, which are the same for every member.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Lookup<'a> {
    /// What a gather writes, and a scatter reads.
    pub values: &'a Operand<'a>,
    /// The place of each value's partner on the indexed axis.
    pub index: &'a Operand<'a>,
    /// What a gather reads, and a scatter writes.
    pub table: &'a Operand<'a>,
    /// Whether a scatter starts from what the table holds, and not from zeros.
    pub has_addend: bool,
    /// The indexed axis, as its place among the six padded dims.
    pub axis: usize,
    /// The table's dim on that axis, below which every index must be.
    pub dim: usize,
    /// The table's stride on that axis.
    pub stride: isize,
}

impl<'a> Lookup<'a> {
    /// The lookup of a task, or `None` unless it is a [`Kind::Index`].
    #[inline]
    pub fn of(task: &'a Task<'a>) -> Option<Self> {
        let (Kind::Index(member), [first, index, addend @ ..]) = (task.kind(), task.inputs())
        else {
            return None;
        };
        let (values, table) = match member {
            Index::Gather => (task.output(), first),
            Index::ScatterAdd | Index::ScatterMax | Index::Scatter => (first, task.output()),
        };
        let axis = (task.params().word(0) as usize).min(MAX_AXES - 1);
        Some(Self {
            values,
            index,
            table,
            has_addend: !addend.is_empty(),
            axis,
            dim: table.pattern().padded_dims()[axis],
            stride: table.pattern().padded_strides()[axis],
        })
    }

    /// The loops over the values, the index, and the partners as if every index were 0. They follow
    /// the memory of the values.
    #[inline]
    pub fn loops(&self) -> Result<Joint<3>> {
        let partners = self.table.pattern().first_along(self.axis);
        Joint::of_checked([self.values.pattern(), self.index.pattern(), &partners])
    }

    /// The same loops as two nests: from group to group, and within a group of values that could
    /// share a partner. An element's memory index is the sum of its memory indexes in the two.
    ///
    /// `table` is the table's pattern, or that of a stand-in with its dims.
    pub fn groups(&self, table: &Pattern) -> Result<[Joint<3>; 2]> {
        let partners = table.first_along(self.axis);
        let dims = partners.padded_dims().iter();
        let shared_raxes = dims.fold(0, |raxes, &dim| raxes << 1 | u32::from(dim == 1));
        let loops = |is_inner| {
            let part = |pattern: &Pattern| pattern.part(shared_raxes, is_inner);
            let (values, index) = (self.values.pattern(), self.index.pattern());
            Joint::of_checked([&part(values), &part(index), &part(&partners)])
        };
        Ok([loops(false)?, loops(true)?])
    }

    /// The params for an indexed axis, given as its place among the six padded dims.
    #[inline]
    pub(crate) const fn params(axis: usize) -> Params {
        Params::NONE.with_word(0, axis as u32)
    }
}
