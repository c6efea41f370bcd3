//! The loops that row-wise kernels share.
//!
//! A *panel* is a group of rows that are worked on together, and a *chunk* is up to [`WIDTH`] of
//! its elements, copied into *slots* of the wide type. A panel is either one row, whose chunks run
//! along it, or several neighbouring rows, whose chunks take one element from each. So memory is
//! read in runs whichever axis the rows lie on, a kernel is one loop over slots for both cases,
//! and it is compiled once for each wide type and not for each dtype.

use demitasse_kernels::macros::unrolled;

use super::single_row::Row;
use crate::Result;
use crate::device::{LaneParams, Lanes, Operand, Task};
use crate::kernels::number::{Arithmetic, Number};
use crate::meta::{DType, Element};
use crate::pattern::{Indexes, Joint};
use crate::platform::{REDUCTION_WIDTH, VECTOR_LOOPS};

const OPERANDS: usize = Lanes::OPERANDS;

/// The slots of a chunk. Kernels keep several chunks on the stack.
pub(super) const WIDTH: usize = REDUCTION_WIDTH;

/// An innermost loop shorter than this would leave most slots of its chunks empty.
const SHORT_LOOP: usize = 16;

/// Terms that a slot adds one after another, before sums are added in pairs.
const PAIRWISE_BASE: usize = 16;

/// A chunk's values, or one value for each row of a panel, in every slot that serves that row.
pub(super) type Slots<W> = [W; WIDTH];

/// Cuts each run of the innermost loop of a nest into pieces of [`WIDTH`] elements, or of one.
struct Pieces<'a> {
    runs: Indexes<'a, OPERANDS>,
    joint: &'a Joint<OPERANDS>,
    width: usize,
    count: usize,
    left_in_run: usize,
    /// Each operand's memory index for the current piece, and that piece's length.
    at: [usize; OPERANDS],
    len: usize,
}

impl<'a> Pieces<'a> {
    #[inline(never)]
    fn new(joint: &'a Joint<OPERANDS>, is_wide: bool) -> Self {
        let (runs, run_len) = (joint.rows(), joint.row_len());
        let (width, in_run) = match is_wide {
            true => (WIDTH, run_len.div_ceil(WIDTH)),
            false => (1, run_len),
        };
        Self {
            count: runs.len() * in_run,
            runs,
            joint,
            width,
            left_in_run: 0,
            at: [0; OPERANDS],
            len: 0,
        }
    }

    /// Moves to the first piece, or the next. To be called `count` times.
    #[cfg_attr(small_code, inline(never))]
    fn advance(&mut self) {
        if self.left_in_run == 0 {
            self.at = self.runs.next().unwrap_or(self.at);
            self.left_in_run = self.joint.row_len();
        } else {
            for (at, stride) in self.at.iter_mut().zip(self.joint.row_strides()) {
                *at = at.wrapping_add_signed(stride * self.len as isize);
            }
        }
        self.len = self.left_in_run.min(self.width);
        self.left_in_run -= self.len;
    }
}

/// All the panels of a task.
pub(super) struct Panels<'a> {
    task: &'a Task<'a>,
    loops: &'a Lanes,
    /// Whether a chunk takes one element from each of several rows.
    is_across: bool,
    /// Each operand's stride from slot to slot.
    steps: [isize; OPERANDS],
}

/// Runs a row-wise kernel.
///
/// # Safety
///
/// As for any kernel.
#[inline(never)]
pub(super) unsafe fn with_panels(task: &Task<'_>, kernel: fn(&Panels<'_>) -> Result) -> Result {
    let loops = &Lanes::of(task)?;
    let (outer, inner) = (&loops.outer, &loops.inner);
    let (between, within) = (outer.row_strides(), inner.row_strides());
    let is_across = if outer.row_len().min(inner.row_len()) < SHORT_LOOP {
        outer.row_len() > inner.row_len()
    } else {
        loops.are_interleaved()
    };
    kernel(&Panels {
        task,
        loops,
        is_across,
        steps: if is_across { between } else { within },
    })
}

impl Panels<'_> {
    /// Whether a panel is one row, with chunks that run along it.
    pub fn is_along(&self) -> bool {
        !self.is_across
    }

    pub fn row_len(&self) -> usize {
        self.loops.inner.numel()
    }

    pub fn scalar<W: Arithmetic>(&self) -> W {
        W::from_scalar(LaneParams::of(self.task.params()).scalar.into())
    }

    #[inline(never)]
    pub fn each(&self, visit: &mut dyn FnMut(&Panel<'_>)) -> Result {
        let mut pieces = Pieces::new(&self.loops.outer, self.is_across);
        for _ in 0..pieces.count {
            pieces.advance();
            visit(&Panel {
                all: self,
                at: pieces.at,
                width: pieces.len,
            });
        }
        Ok(())
    }

    /// As [`each`](Self::each), but first offers rows of f32 to `quick`, one at a time, and visits
    /// only those for which it gives `None`. An input that the task lacks reads there as −0, which
    /// changes no sum.
    #[inline(never)]
    pub fn each_unless(
        &self,
        quick: &dyn Fn(&Row) -> Option<()>,
        visit: &mut dyn FnMut(&Panel<'_>),
    ) -> Result {
        let (inner, inputs) = (&self.loops.inner, self.task.inputs());
        let is_f32 = |operand: &Operand<'_>| operand.dtype() == DType::F32;
        // With a cache and vectors, interleaved rows are better read together.
        let suits = inner.rank() <= 2 && !(VECTOR_LOOPS && self.is_across);
        if !(suits && is_f32(self.task.output()) && inputs.iter().all(is_f32)) {
            return self.each(visit);
        }
        let mut row = Row {
            first: [core::ptr::from_ref(&-0.0_f32).cast_mut(); OPERANDS],
            run_len: inner.row_len(),
            steps: inner.row_strides(),
            runs: inner.numel() / inner.row_len().max(1),
            run_steps: [0; OPERANDS],
        };
        let (mut origins, offsets) = (row.first, inner.offsets());
        for (place, origin) in origins.iter_mut().enumerate() {
            let output = (place == Lanes::OUTPUT).then_some(self.task.output());
            if let Some(operand) = output.or(inputs.get(place)) {
                *origin = operand.address::<f32>().wrapping_add(offsets[place]);
            }
            if let [run_step, _] = *inner.strides(place) {
                row.run_steps[place] = run_step;
            }
        }
        let (outer, between) = (&self.loops.outer, self.loops.outer.row_strides());
        for mut at in outer.rows() {
            for _ in 0..outer.row_len() {
                unrolled!(i < OPERANDS, up to 8 => {
                    row.first[i % OPERANDS] = origins[i % OPERANDS].wrapping_add(at[i % OPERANDS]);
                });
                if quick(&row).is_none() {
                    let (all, width) = (self, 1);
                    visit(&Panel { all, at, width });
                }
                unrolled!(i < OPERANDS, up to 8 => {
                    at[i % OPERANDS] = at[i % OPERANDS].wrapping_add_signed(between[i % OPERANDS]);
                });
            }
        }
        Ok(())
    }

    /// Stores nothing unless `W` is the wide type of the output.
    #[cfg_attr(small_code, inline(never))]
    fn store<W: Arithmetic>(&self, at: usize, slots: &Slots<W>, len: usize) {
        let (output, step) = (self.task.output(), self.steps[Lanes::OUTPUT]);
        let _ = with_any!(output.dtype(), T => {
            if const { <T as Number>::Wide::DTYPE as u8 == W::DTYPE as u8 } {
                // SAFETY: the slots hold `T`'s wide type, and only this module chooses `at` and
                // `len`, which name elements of the output.
                unsafe { copy(slots.as_ptr().cast(), 1, output.address::<T>().add(at), step, len, T::from_wide) }
            }
            Ok(())
        });
    }
}

/// Rows that are worked on together.
pub(super) struct Panel<'a> {
    pub all: &'a Panels<'a>,
    at: [usize; OPERANDS],
    /// How many rows.
    width: usize,
}

impl Panel<'_> {
    /// The chunk with the start of each row, which is also the longest. An input that has one
    /// element for each row is read from it.
    #[inline(never)]
    pub fn first(&self) -> Chunk<'_> {
        self.next(&mut self.pieces(), 0)
    }

    #[inline(never)]
    pub fn each(&self, visit: &mut dyn FnMut(&Chunk<'_>)) {
        let (mut pieces, mut position) = (self.pieces(), 0);
        for _ in 0..pieces.count {
            visit(&self.next(&mut pieces, position));
            position += pieces.len;
        }
    }

    /// Each row's sum of `term(slot, elements of the first N inputs)`.
    #[inline]
    pub fn sum<W: Arithmetic, const N: usize>(
        &self,
        term: impl Fn(usize, [W; N]) -> W,
    ) -> Slots<W> {
        let mut inputs = [[W::ZERO; WIDTH]; N];
        self.sum_chunks(&mut |chunk, sums| {
            chunk.load_all(&mut inputs);
            for i in chunk.slots() {
                sums[i] = sums[i].plus(term(i, column(&inputs, i)));
            }
        })
    }

    #[inline(never)]
    fn sum_chunks<W: Arithmetic>(
        &self,
        add: &mut dyn FnMut(&Chunk<'_>, &mut Slots<W>),
    ) -> Slots<W> {
        let mut pieces = self.pieces();
        let mut sums = pairwise(pieces.count, &mut |sums| {
            add(&self.next(&mut pieces, 0), sums)
        });
        self.combine_slots(&mut sums, W::plus);
        sums
    }

    /// Reduces each row of input 0 with `choose`, which gives one of its two arguments. Elements
    /// come in any order, and some come twice.
    #[inline]
    pub fn choose<W: Arithmetic>(&self, choose: impl Fn(W, W) -> W) -> Slots<W> {
        let (mut chosen, mut x) = (self.first().get(0), [W::ZERO; WIDTH]);
        self.each(&mut |chunk| {
            chunk.load(0, &mut x);
            for i in chunk.slots() {
                chosen[i] = choose(chosen[i], x[i]);
            }
        });
        self.combine_slots(&mut chosen, choose);
        chosen
    }

    /// Sets each element of the output to `f(slot, elements of the first N inputs)`, plus
    /// input `addend` if the task has it.
    #[inline]
    pub fn map<W: Arithmetic, const N: usize>(
        &self,
        addend: usize,
        f: impl Fn(usize, [W; N]) -> W,
    ) {
        let (mut inputs, mut results) = ([[W::ZERO; WIDTH]; N], [W::ZERO; WIDTH]);
        self.each(&mut |chunk| {
            chunk.load_all(&mut inputs);
            for i in chunk.slots() {
                results[i] = f(i, column(&inputs, i));
            }
            chunk.store(&mut results, addend);
        });
    }

    /// Sets each row's one element of the output to `f(slot)`, plus input `addend` if the task
    /// has it.
    #[inline]
    pub fn reduce<W: Arithmetic>(&self, addend: usize, f: impl Fn(usize) -> W) {
        let mut chunk = self.first();
        chunk.len = self.width;
        chunk.store(&mut self.per_row(f), addend);
    }

    /// `f(slot)`, worked out once for each row.
    #[inline]
    pub fn per_row<W: Arithmetic>(&self, f: impl Fn(usize) -> W) -> Slots<W> {
        let mut values = [f(0); WIDTH];
        for (i, value) in values.iter_mut().enumerate().take(self.width).skip(1) {
            *value = f(i);
        }
        values
    }

    /// Where all slots served one row, combines them and gives each the result.
    #[inline]
    fn combine_slots<W: Arithmetic>(&self, slots: &mut Slots<W>, combine: impl Fn(W, W) -> W) {
        if !self.all.is_across {
            merge(slots, self.all.loops.inner.row_len(), combine);
            *slots = [slots[0]; WIDTH];
        }
    }

    fn pieces(&self) -> Pieces<'_> {
        Pieces::new(&self.all.loops.inner, !self.all.is_across)
    }

    #[cfg_attr(small_code, inline(never))]
    fn next(&self, pieces: &mut Pieces<'_>, position: usize) -> Chunk<'_> {
        pieces.advance();
        let mut at = self.at;
        for (at, within) in at.iter_mut().zip(pieces.at) {
            *at += within;
        }
        Chunk {
            all: self.all,
            at,
            len: pieces.len.max(self.width),
            position,
        }
    }
}

/// The `addend` of a kernel that has none.
pub(super) const NO_ADDEND: usize = usize::MAX;

/// Some elements of a panel, one in each slot.
pub(super) struct Chunk<'a> {
    all: &'a Panels<'a>,
    at: [usize; OPERANDS],
    len: usize,
    position: usize,
}

impl Chunk<'_> {
    #[inline(always)]
    pub fn slots(&self) -> core::ops::Range<usize> {
        0..self.len.min(WIDTH)
    }

    /// The first slot that serves the same row as `slot`.
    #[inline(always)]
    pub fn row(&self, slot: usize) -> usize {
        if self.all.is_across { slot } else { 0 }
    }

    /// How far along its row the element in `slot` is.
    #[inline(always)]
    pub fn position(&self, slot: usize) -> usize {
        self.position + slot - self.row(slot)
    }

    /// As [`load`](Self::load), into new slots.
    #[inline]
    pub fn get<W: Arithmetic>(&self, input: usize) -> Slots<W> {
        let mut slots = [W::ZERO; WIDTH];
        self.load(input, &mut slots);
        slots
    }

    /// Loads nothing unless the task has that input, and `W` is its wide type.
    #[inline(never)]
    pub fn load<W: Arithmetic>(&self, input: usize, slots: &mut Slots<W>) {
        let Some(operand) = self
            .all
            .task
            .inputs()
            .get(input)
            .filter(|_| input < Lanes::OUTPUT)
        else {
            return;
        };
        let (at, step) = (self.at[input], self.all.steps[input]);
        let _ = with_any!(operand.dtype(), T => {
            if const { <T as Number>::Wide::DTYPE as u8 == W::DTYPE as u8 } {
                // SAFETY: the slots hold `T`'s wide type, and the chunk's elements are the input's.
                unsafe { copy(operand.address::<T>().add(at), step, slots.as_mut_ptr().cast(), 1, self.len, T::to_wide) }
            }
            Ok(())
        });
    }

    #[inline(always)]
    fn load_all<W: Arithmetic>(&self, inputs: &mut [Slots<W>]) {
        for (input, slots) in inputs.iter_mut().enumerate() {
            self.load(input, slots);
        }
    }

    /// Adds input `addend` to `results` if the task has it, and writes them to the output.
    #[inline(never)]
    pub fn store<W: Arithmetic>(&self, results: &mut Slots<W>, addend: usize) {
        if addend < self.all.task.inputs().len() {
            add(results, &self.get(addend), self.len);
        }
        self.all.store(self.at[Lanes::OUTPUT], results, self.len);
    }
}

/// # Safety
///
/// Each side has `len` elements at its step, which can be read or written.
#[inline(always)]
unsafe fn copy<A, B>(
    from: *const A,
    from_step: isize,
    to: *mut B,
    to_step: isize,
    len: usize,
    convert: impl Fn(A) -> B,
) {
    // SAFETY: the caller's promise.
    let one = |i, j| unsafe { to.offset(j).write(convert(from.offset(i).read())) };
    // A loop of its own lets the compiler use vectors, where the target has any.
    if VECTOR_LOOPS && from_step == 1 && to_step == 1 {
        (0..len as isize).for_each(|i| one(i, i));
    } else {
        (0..len as isize).for_each(|i| one(i * from_step, i * to_step));
    }
}

#[inline(always)]
fn column<W: Arithmetic, const N: usize>(inputs: &[Slots<W>; N], slot: usize) -> [W; N] {
    let mut column = [W::ZERO; N];
    for (element, input) in column.iter_mut().zip(inputs) {
        *element = input[slot];
    }
    column
}

#[inline(never)]
fn add<W: Arithmetic>(sums: &mut Slots<W>, terms: &Slots<W>, len: usize) {
    for i in 0..len.min(WIDTH) {
        sums[i] = sums[i].plus(terms[i]);
    }
}

/// Combines the first `len` slots in pairs, into slot 0.
#[inline]
fn merge<W: Copy>(slots: &mut Slots<W>, len: usize, combine: impl Fn(W, W) -> W) {
    let mut len = len.min(WIDTH);
    while len > 1 {
        let kept = len.div_ceil(2);
        if let Some((low, high)) = slots.split_at_mut_checked(kept) {
            for (low, &mut high) in low.iter_mut().zip(high).take(len - kept) {
                *low = combine(*low, high);
            }
        }
        len = kept;
    }
}

/// Each slot's sum over `count` calls of `add_next`. The depth is logarithmic.
fn pairwise<W: Arithmetic>(count: usize, add_next: &mut dyn FnMut(&mut Slots<W>)) -> Slots<W> {
    if count > PAIRWISE_BASE {
        let mut sums = pairwise(count / 2, add_next);
        add(&mut sums, &pairwise(count - count / 2, add_next), WIDTH);
        return sums;
    }
    let mut sums = [W::ZERO; WIDTH];
    (0..count).for_each(|_| add_next(&mut sums));
    sums
}
