//! The last step for a block: `output = α·value + β·addend`.

use demitasse_kernels::macros::unrolled;

use super::blocks::OutputBlock;
use super::microkernel::product;
use super::{Job, STRIP, is_tuned};
use crate::kernels::number::{Arithmetic, Number};
use crate::platform::VECTOR_LOOPS;

/// The elements that one iteration of [`Job::write_update`] takes.
const GROUP: usize = 8;

impl<T: Number> Job<'_, T> {
    /// Writes a block from its sums.
    ///
    /// # Safety
    ///
    /// The block is one of the job's, and [`sum`](Self::sum) wrote `sums` for it.
    #[inline(never)]
    pub(super) unsafe fn write_sums(&self, block: &OutputBlock, sums: *const T::Wide) {
        let (at, steps) = (&block.at, (self.across.output, self.across.addend));
        // SAFETY: the caller's promise, and every element of a block has a sum.
        each!(row < block.height => unsafe {
            let start = (at.output + row * self.down.output, at.addend + row * self.down.addend);
            let sums = sums.offset(row * STRIP as isize);
            self.write_row(start, steps, block.width, #[inline(always)] |i| sums.offset(i).read());
        });
    }

    /// Writes a block of a job that sums nothing.
    ///
    /// # Safety
    ///
    /// The block is one of the job's.
    #[inline(never)]
    pub(super) unsafe fn write_products(&self, block: &OutputBlock) {
        let (start, len, step) = ((block.at.output, block.at.addend), block.width, self.across);
        let (a, b) = self.factors_at(block);
        let is_dense = const { is_tuned::<T>() }
            && (step.output, step.a) == (1, 1)
            && (self.addend.is_none() || step.addend == 1);
        // SAFETY: the caller's promise. Each case has the strides of the last, as constants.
        unsafe {
            if const { VECTOR_LOOPS } && is_dense && !self.has_b {
                self.write_row(start, (1, 1), len, |i| a.offset(i).read().to_wide());
            } else if const { VECTOR_LOOPS } && is_dense && step.b == 1 {
                self.write_row(start, (1, 1), len, |i| product(a, i, b, i));
            } else if let Some(addend) = self.addend.filter(|_| const { !VECTOR_LOOPS } && is_dense)
                && !self.has_b
                && self.beta == T::Wide::ONE
                && len.is_multiple_of(GROUP)
            {
                self.write_update(
                    self.output.offset(start.0),
                    a,
                    addend.offset(start.1),
                    len / GROUP,
                );
            } else {
                let (steps, a_step, b_step) = ((step.output, step.addend), step.a, step.b);
                self.write_row(
                    start,
                    steps,
                    len,
                    #[inline(always)]
                    |i| product(a, i * a_step, b, i * b_step),
                );
            }
        }
    }

    /// `output = α·a + addend`, as in an optimiser's step, for targets without vectors, where the
    /// iterations of a loop cost as much as its work.
    ///
    /// # Safety
    ///
    /// Each has that many `groups` of elements, and at least one.
    #[inline(always)]
    unsafe fn write_update(&self, output: *mut T, a: *const T, addend: *const T, groups: usize) {
        let alpha = self.alpha;
        each!(group < groups => unrolled!(i < GROUP, up to 8 => {
            let i = group * GROUP as isize + i as isize;
            // SAFETY: the caller's promise.
            unsafe {
                let change = alpha.times(a.offset(i).read().to_wide());
                output.offset(i).write(T::from_wide(change.plus(addend.offset(i).read().to_wide())));
            }
        }));
    }

    /// Each pair is for the output and the addend.
    ///
    /// # Safety
    ///
    /// Both have `len` elements from `start`, these `steps` apart, and `len` is at least 1.
    #[inline(always)]
    unsafe fn write_row(
        &self,
        start: (isize, isize),
        steps: (isize, isize),
        len: usize,
        value: impl Fn(isize) -> T::Wide,
    ) {
        let (output, addend, alpha, beta) = (self.output, self.addend, self.alpha, self.beta);
        // SAFETY: the caller's promise. An addend that is the output is read before it is written.
        each!(i < len => unsafe {
            let mut new = alpha.times(value(i));
            if let Some(addend) = addend {
                new = new.plus(beta.times(addend.offset(start.1 + i * steps.1).read().to_wide()));
            }
            output.offset(start.0 + i * steps.0).write(T::from_wide(new));
        });
    }
}
