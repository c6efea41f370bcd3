//! Every sum of products, however it is spelt, as one matrix product inside a few loops.

mod loops;
mod roles;

use core::mem::{replace, swap};
use core::ptr::{null, null_mut};

pub use loops::{Loop, Offsets};

use super::{Kind, Nest, Operand, SumParams, Task};
use crate::meta::DType;
use crate::pattern::{MAX_AXES, Pattern};
use roles::{Loops, Role};

/// The slots of a matrix's axes among padded dims.
const ROW: usize = MAX_AXES - 2;
const COLUMN: usize = MAX_AXES - 1;

/// A task of [`Kind::AddTo`], [`Kind::AddProduct`] or [`Kind::MatMul`], reduced to
///
/// ```text
/// for each iteration of batch, i in rows, j in columns:
///     output[i, j] = α · Σ(each iteration of sums, k in depth) a[i, k]·b[k, j]  +  β·addend[i, j]
/// ```
///
/// Loops are merged wherever the strides allow, so a batch that is really more rows or more depth
/// is no batch. The form does not depend on the spelling:
///
/// - The output's strides are positive. Those of the others may be negative or 0.
/// - `b` does not vary along `rows`, nor `a` along `columns`, nor the output and the addend along
///   `depth` and `sums`.
/// - The factors change places as needed, so that `columns` has a shorter stride in the output than
///   `rows`. A matrix times a vector has one column, a dot product also one row, and an outer
///   product a depth of 1. An elementwise product is all batch.
/// - [`Kind::AddTo`] has no `b`, which counts as 1, and so one column.
///
/// [`SumParams`] gives `α` and `β`. The addend may be the very elements of the output.
///
/// ```
/// use demitasse::device::{Device, Outcome, SumParams, Task};
/// use demitasse::{DType, Result};
///
/// /// Runs plain f32 matrix products, and leaves all else to the portable kernels.
/// struct Gemm;
///
/// // SAFETY: it writes every element of the output, and stays within the loops that it is given.
/// unsafe impl Device for Gemm {
///     fn run(&self, task: &Task) -> Result<Outcome> {
///         let is_f32 = task.output().dtype() == DType::F32;
///         let Some(c) = task.contraction().filter(|c| is_f32 && c.sums().is_empty()) else {
///             return Ok(Outcome::Declined);
///         };
///         let (Some(b), None) = (c.b::<f32>(), c.addend::<f32>()) else {
///             return Ok(Outcome::Declined);
///         };
///         let (a, output, alpha) = (c.a::<f32>(), c.output::<f32>(), SumParams::of(task.params()).alpha::<f32>());
///         for start in c.batches() {
///             for i in 0..c.rows.len as isize {
///                 for j in 0..c.columns.len as isize {
///                     let at = start.advanced(i, c.rows.step).advanced(j, c.columns.step);
///                     let terms = (0..c.depth.len as isize).map(|k| at.advanced(k, c.depth.step));
///                     // SAFETY: every offset comes from the contraction's loops.
///                     unsafe {
///                         let sum: f32 = terms.map(|k| *a.offset(k.a) * *b.offset(k.b)).sum();
///                         output.offset(at.output).write(alpha * sum);
///                     }
///                 }
///             }
///         }
///         Ok(Outcome::Done)
///     }
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Contraction {
    /// The rows of `a` and of the output.
    pub rows: Loop,
    /// The columns of `b` and of the output.
    pub columns: Loop,
    /// The loop that the matrix product sums over.
    pub depth: Loop,
    /// The other loops, in [`Loop::order`].
    others: Loops,
    output: *mut u8,
    a: *const u8,
    /// Null if there is none, like the addend.
    b: *const u8,
    addend: *const u8,
}

impl Contraction {
    /// The other loops along which the output varies, innermost first. None has a length of 1.
    #[inline]
    pub fn batch(&self) -> &[Loop] {
        self.others.split().1
    }

    /// The other loops that are summed over, innermost first. None has a length of 1.
    #[inline]
    pub fn sums(&self) -> &[Loop] {
        self.others.split().0
    }

    /// Where each matrix product of the [`batch`](Self::batch) starts. There is at least one.
    #[inline]
    pub fn batches(&self) -> impl ExactSizeIterator<Item = Offsets> + '_ {
        let batch = self.batch();
        let count = batch.iter().map(|each| each.len).product();
        (0..count).map(|index| Loop::offsets_at(batch, index))
    }

    /// The [`batch`](Self::batch) and the [`sums`](Self::sums) as nests, whose operands are the
    /// output, `a`, `b` and the addend. `with_matrix` puts the columns and the rows inside the
    /// first and the depth inside the second, for a kernel that does no matrix product.
    #[inline]
    pub fn nests(&self, with_matrix: bool) -> [Nest<4>; 2] {
        let [mut kept, mut summed] = [Nest::EMPTY; 2];
        if with_matrix {
            kept.push(self.columns.into());
            kept.push(self.rows.into());
            summed.push(self.depth.into());
        }
        let (sums, batch) = self.others.split();
        batch.iter().for_each(|&each| kept.push(each.into()));
        sums.iter().for_each(|&each| summed.push(each.into()));
        [kept, summed]
    }

    /// The address from which [`Offsets::output`] counts.
    #[inline]
    pub const fn output<T>(&self) -> *mut T {
        self.output.cast()
    }

    /// The address from which [`Offsets::a`] counts.
    #[inline]
    pub const fn a<T>(&self) -> *const T {
        self.a.cast()
    }

    /// The address from which [`Offsets::b`] counts, if there is a second factor.
    #[inline]
    pub fn b<T>(&self) -> Option<*const T> {
        (!self.b.is_null()).then_some(self.b.cast())
    }

    /// The address from which [`Offsets::addend`] counts, if there is an addend.
    #[inline]
    pub fn addend<T>(&self) -> Option<*const T> {
        (!self.addend.is_null()).then_some(self.addend.cast())
    }

    /// A blank one, to [`fill`](Self::fill) in place: returning it by value costs firmware a copy.
    #[inline(always)]
    pub(crate) const fn empty() -> Self {
        Self {
            rows: Loop::ONCE,
            columns: Loop::ONCE,
            depth: Loop::ONCE,
            others: Loops::new(),
            output: null_mut(),
            a: null(),
            b: null(),
            addend: null(),
        }
    }

    /// Makes an empty one describe `task`, and says whether the task is of a kind that has one.
    #[inline(always)]
    pub(crate) fn fill(&mut self, task: &Task<'_>) -> bool {
        let (a, b, rest) = match (task.kind, task.inputs) {
            (Kind::AddTo, [a, rest @ ..]) => (a, &ABSENT, rest),
            (Kind::AddProduct | Kind::MatMul, [a, b, rest @ ..]) => (a, b, rest),
            _ => return false,
        };
        let (output, addend) = (&task.output, rest.first().unwrap_or(&ABSENT));
        let patterns = [output.pattern(), a.pattern(), b.pattern(), addend.pattern()];
        let rank = patterns.iter().fold(2, |rank, it| it.rank().max(rank));
        let (mut start, mut slots) = (Offsets::default(), MAX_AXES);
        if task.kind == Kind::MatMul {
            slots = ROW;
            self.set_matrices(&patterns, SumParams::of(task.params).transposes());
            for each in [&mut self.depth, &mut self.columns, &mut self.rows] {
                each.turn_forwards(&mut start);
                // With a batch these may merge with its loops, or give way to better ones.
                if rank > 2 {
                    self.others.add(replace(each, Loop::ONCE));
                }
            }
        }
        for slot in (MAX_AXES.saturating_sub(rank)..slots).rev() {
            let mut new = Loop::along(slot, &patterns);
            new.turn_forwards(&mut start);
            self.others.add(new);
        }
        if !self.others.as_slice().is_empty() {
            self.others.merge_neighbours();
            self.others.take_best(Role::DEPTH, &mut self.depth);
            self.others.take_best(Role::ROWS, &mut self.rows);
            self.others.take_best(Role::COLUMNS, &mut self.columns);
        }

        let size = output.dtype().size() as isize;
        let address = |operand: &Operand, index: isize| {
            let index = index + operand.pattern().offset() as isize;
            operand.address::<u8>().wrapping_offset(index * size)
        };
        (self.output, self.a) = (address(output, start.output), address(a, start.a));
        (self.b, self.addend) = (address(b, start.b), address(addend, start.addend));

        if self.rows.step.output < self.columns.step.output {
            self.swap_factors();
        }
        true
    }

    /// The three loops over the last two axes of a matrix product.
    #[inline(always)]
    fn set_matrices(&mut self, [output, a, b, addend]: &[&Pattern; 4], transposes: [bool; 2]) {
        // A transposed factor has its rows on the last axis, and its columns on the one before.
        let (a_turn, b_turn) = (usize::from(transposes[0]), usize::from(transposes[1]));
        let (a_row, a_column) = (ROW + a_turn, COLUMN - a_turn);
        let (b_row, b_column) = (ROW + b_turn, COLUMN - b_turn);
        let [rows, columns, depth] = [&mut self.rows, &mut self.columns, &mut self.depth];

        rows.len = output.padded_dims()[ROW].max(a.padded_dims()[a_row]);
        rows.step.output = output.padded_strides()[ROW];
        rows.step.a = a.padded_strides()[a_row];
        rows.step.addend = addend.padded_strides()[ROW];

        columns.len = output.padded_dims()[COLUMN].max(b.padded_dims()[b_column]);
        columns.step.output = output.padded_strides()[COLUMN];
        columns.step.b = b.padded_strides()[b_column];
        columns.step.addend = addend.padded_strides()[COLUMN];

        depth.len = a.padded_dims()[a_column].max(b.padded_dims()[b_row]);
        depth.step.a = a.padded_strides()[a_column];
        depth.step.b = b.padded_strides()[b_row];
    }

    fn swap_factors(&mut self) {
        swap(&mut self.a, &mut self.b);
        (self.rows, self.columns) = (self.columns, self.rows);
        let swap_steps = |each: &mut Loop| swap(&mut each.step.a, &mut each.step.b);
        swap_steps(&mut self.rows);
        swap_steps(&mut self.columns);
        swap_steps(&mut self.depth);
        self.others.as_mut_slice().iter_mut().for_each(swap_steps);
    }
}

/// Stands for a missing operand. No loop moves from its null address.
const ABSENT: Operand = Operand::new(null_mut(), &Pattern::SCALAR, DType::F32);

impl Task<'_> {
    /// The loops of a task of [`Kind::AddTo`], [`Kind::AddProduct`] or [`Kind::MatMul`].
    pub fn contraction(&self) -> Option<Contraction> {
        let mut contraction = Contraction::empty();
        contraction.fill(self).then_some(contraction)
    }
}
