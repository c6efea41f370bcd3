//! Sums and moments of one row of f32, read where it lies. Moments nearly always take one pass.
//!
//! This is the quick way for ordinary values. A row that it declines goes to the panels of
//! [`moments`](super::moments), which rescale.

use demitasse_kernels::macros::unrolled;

use crate::device::Lanes;
use crate::kernels::real::Real;

/// The elements that are summed one after another.
const BLOCK: usize = 64;

/// One value for each operand of [`Lanes`].
type Each<T> = [T; Lanes::OPERANDS];

/// Equally spaced runs of equally spaced elements, in each operand. Whoever makes one promises that
/// they are f32, that those of the output can be written, and that no count is 0.
pub(super) struct Row {
    pub first: Each<*mut f32>,
    pub run_len: usize,
    pub steps: Each<isize>,
    pub runs: usize,
    pub run_steps: Each<isize>,
}

/// A mean in two parts, so that deviations from it stay exact, and the sum of their squares.
#[derive(Clone, Copy)]
pub(super) struct Moments {
    estimate: f32,
    rest: f32,
    squares: f32,
    count: f32,
}

impl Row {
    /// The moments of input 0, unless its squares overflow, or underflow and matter beside `eps`.
    #[inline(never)]
    pub fn moments(&self, eps: f32) -> Option<Moments> {
        let count = (self.run_len * self.runs) as f32;
        let mut estimate = self.mean_of_four();
        // Each miss gives a much better estimate.
        for _ in 0..3 {
            let [sum, squares] = self.sums(
                #[inline(always)]
                |[x]| [x - estimate, (x - estimate) * (x - estimate)],
            )?;
            let rest = sum / count;
            let is_tiny = squares + eps < 1.0 / f32::RESCALE;
            if is_tiny && !self.is_all(estimate) {
                return None;
            }
            // Then the subtraction loses one bit at most.
            if sum * rest <= 0.5 * squares {
                return Some(Moments {
                    estimate,
                    rest,
                    squares: squares - sum * rest,
                    count,
                });
            }
            estimate += rest;
        }
        None
    }

    /// The mean of four elements that are spread over the row. It is exact if they are equal.
    #[inline(always)]
    fn mean_of_four(&self) -> f32 {
        let (mut element, mut sum) = (self.first[0], 0.0);
        let thirds = |len: usize| ((len - 1) / 3) as isize;
        let gap = thirds(self.run_len) * self.steps[0] + thirds(self.runs) * self.run_steps[0];
        // SAFETY: the row's promise. Three gaps reach no further than its last element.
        unsafe {
            let first = element.read();
            unrolled!(_i < 3 => {
                element = element.offset(gap);
                sum += element.read() - first;
            });
            first + 0.25 * sum
        }
    }

    /// Where a run starts in each of the first `N` inputs.
    #[inline(always)]
    fn cursor<const N: usize>(&self, run: isize) -> Cursor<N> {
        let (mut elements, mut steps) = const { ([core::ptr::null(); N], [0; N]) };
        unrolled!(i < N, up to 8 => {
            let operand = i % Lanes::OPERANDS;
            elements[i] = self.first[operand].wrapping_offset(run * self.run_steps[operand]).cast_const();
            steps[i] = self.steps[operand];
        });
        Cursor { elements, steps }
    }

    /// The `M` sums of `terms(elements of the first N inputs)`, if all are finite. Blocks join
    /// compensated totals.
    #[inline(always)]
    pub fn sums<const N: usize, const M: usize>(
        &self,
        terms: impl Fn([f32; N]) -> [f32; M],
    ) -> Option<[f32; M]> {
        let (mut totals, mut excess) = const { ([0.0_f32; M], [0.0; M]) };
        each!(run < self.runs => {
            let (mut cursor, mut left) = (self.cursor(run), self.run_len);
            while left > 0 {
                let (len, mut sums) = (left.min(BLOCK), const { [0.0; M] });
                repeat_by_fours(len, #[inline(always)] || {
                    // SAFETY: the row's promise, and this runs once for each element of a run.
                    let terms = terms(unsafe { cursor.read_next() });
                    unrolled!(i < M => sums[i] += terms[i]);
                });
                // Unlike `add_compensated`, this may turn infinity into NaN: both are declined.
                unrolled!(i < M => {
                    let (total, term) = (totals[i], sums[i] - excess[i]);
                    totals[i] = total + term;
                    excess[i] = (totals[i] - total) - term;
                });
                left -= len;
            }
        });
        unrolled!(i < M => totals[i].is_finite().then_some(())?);
        Some(totals)
    }

    #[inline(never)]
    fn is_all(&self, value: f32) -> bool {
        let mut is_all = true;
        each!(run < self.runs => each!(i < self.run_len => {
            // SAFETY: the row's promise.
            is_all &= unsafe { self.first[0].offset(run * self.run_steps[0] + i * self.steps[0]).read() } == value;
        }));
        is_all
    }

    /// Sets the row's one element of the output.
    #[inline(always)]
    pub fn reduce(&self, value: f32) {
        // SAFETY: the row's promise.
        unsafe { self.first[Lanes::OUTPUT].write(value) }
    }

    /// An input's value, if it has one element for the whole row.
    #[inline(always)]
    pub fn constant(&self, input: usize) -> Option<f32> {
        let is_constant = self.steps[input] == 0 && self.run_steps[input] == 0;
        // SAFETY: the row's promise.
        is_constant.then(|| unsafe { self.first[..Lanes::OUTPUT][input].read() })
    }

    /// Sets each element of the output to `f` of those of the first `N` inputs.
    #[inline(always)]
    pub fn map<const N: usize>(&self, f: impl Fn([f32; N]) -> f32) {
        let step = self.steps[Lanes::OUTPUT];
        each!(run < self.runs => {
            let mut cursor = self.cursor(run);
            let mut output = self.first[Lanes::OUTPUT].wrapping_offset(run * self.run_steps[Lanes::OUTPUT]);
            repeat_by_fours(self.run_len, #[inline(always)] || {
                // SAFETY: the row's promise. An input that is in place is read before it is written.
                unsafe { output.write(f(cursor.read_next())) };
                output = output.wrapping_offset(step);
            });
        });
    }
}

/// Runs `body` this many times. A build optimised for size unrolls no loop by itself.
#[inline(always)]
fn repeat_by_fours(count: usize, mut body: impl FnMut()) {
    if count >= 4 {
        each!(_group < count / 4 => unrolled!(_i < 4 => body()));
    }
    if !count.is_multiple_of(4) {
        each!(_i < count % 4 => body());
    }
}

/// How far a walk along a run has got in `N` inputs.
struct Cursor<const N: usize> {
    elements: [*const f32; N],
    steps: [isize; N],
}

impl<const N: usize> Cursor<N> {
    /// # Safety
    ///
    /// The run has an element left.
    #[inline(always)]
    unsafe fn read_next(&mut self) -> [f32; N] {
        let mut values = const { [0.0; N] };
        unrolled!(i < N, up to 8 => {
            // SAFETY: the caller's promise.
            values[i] = unsafe { self.elements[i].read() };
            self.elements[i] = self.elements[i].wrapping_offset(self.steps[i]);
        });
        values
    }
}

impl Moments {
    #[inline(always)]
    pub fn mean(&self) -> f32 {
        self.estimate + self.rest
    }

    #[inline(always)]
    pub fn deviation(&self, x: f32) -> f32 {
        (x - self.estimate) - self.rest
    }

    #[inline(always)]
    pub fn variance(&self, correction: f32) -> f32 {
        let freedom = self.count - correction;
        self.squares / if freedom > 0.0 { freedom } else { 0.0 }
    }

    #[inline(always)]
    pub fn inverse_std(&self, eps: f32) -> f32 {
        1.0 / Real::sqrt(self.squares / self.count + eps)
    }
}
