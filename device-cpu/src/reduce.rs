//! Sums, dot products and extremes over any axes.

use std::ops::Range;

use crate::crew::Crew;
use crate::engine::{Engine, whole_lines};
use crate::folder::Folder;
use crate::leaf::{Fold, LIGHT, Leaves, MapLeaf, Shape};
use crate::matrix::Matrix;
use crate::nest::{Loop, Nest, Places, divide};
use crate::split::Split;
use crate::staging::PIECE_BYTES;
use crate::tree::{self, FAN};
use crate::vector::Float;

/// The places of the operands of `output = α·Σa·b + β·c`.
pub(crate) const OUTPUT: usize = 0;
pub(crate) const A: usize = 1;
pub(crate) const B: usize = 2;
pub(crate) const C: usize = 3;

/// The stack that holds partial results.
const PARTIAL_BYTES: usize = 2 * PIECE_BYTES;

/// The columns of a row that is long enough to be folded into others at full speed.
const WIDE: usize = 256;

/// Loops that fold some operands into the output.
pub(crate) struct Reduction<T> {
    pub(crate) fold: Fold,
    pub(crate) places: Places,
    /// The loops in which the output moves, and the others.
    pub(crate) kept: Nest,
    pub(crate) folded: Nest,
    pub(crate) finish: Finish<T>,
}

/// The elementwise step from results, and perhaps `c`, to the output.
#[derive(Clone, Copy)]
pub(crate) struct Finish<T> {
    pub(crate) leaf: MapLeaf<T>,
    pub(crate) scalars: [T; 3],
    pub(crate) reads_c: bool,
}

impl<T: Float> Finish<T> {
    /// The step that leaves results as they are.
    pub(crate) fn copying(leaves: &Leaves<T>) -> Self {
        Self {
            leaf: leaves.blend.copy.matrix,
            scalars: [T::ZERO; 3],
            reads_c: false,
        }
    }

    /// # Safety
    ///
    /// As for [`Leaves::apply`].
    pub(crate) unsafe fn write(
        &self,
        leaves: &Leaves<T>,
        output: Matrix,
        results: Matrix,
        c: Matrix,
        shape: Shape,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            leaves.apply(
                self.leaf,
                self.scalars,
                output,
                &[results, c][..1 + usize::from(self.reads_c)],
                shape,
            )
        }
    }
}

/// A reduction, less the loop along its strips and the innermost folded one.
struct Plan<'a, T> {
    leaves: &'a Leaves<T>,
    reduction: &'a Reduction<T>,
    strip: Loop,
    depth: Loop,
    folder: Folder,
}

impl<T: Float> Engine<'_, T> {
    /// # Safety
    ///
    /// The loops stay within the operands, and only `c` shares elements with the output, in place.
    pub(crate) unsafe fn reduce(&self, reduction: &mut Reduction<T>) {
        // SAFETY: the caller's promise.
        unsafe {
            match (reduction.kept.loops(), reduction.folded.loops()) {
                (&[columns], &[rows])
                    if reduction.fold != Fold::Dot
                        && columns.len <= WIDE / 4
                        && rows.len >= 2 * WIDE
                        && rows.steps[A] == columns.len as isize * columns.steps[A] =>
                {
                    self.reduce_narrow(reduction, rows, columns)
                }
                _ => self.reduce_as_it_is(reduction),
            }
        }
    }

    /// Folds the columns of many short rows that lie end to end: first as fewer long rows, which
    /// leaves a few short ones, and then those with any that did not fill a long one.
    #[inline(never)]
    unsafe fn reduce_narrow(&self, reduction: &mut Reduction<T>, rows: Loop, columns: Loop) {
        stack_buffer!(few: T, 2 * WIDE * size_of::<f64>());
        let (joined, a) = (
            WIDE / columns.len,
            reduction.places.matrix(A, &rows, &columns),
        );
        let (long, rest, few) = (
            rows.len / joined,
            rows.len % joined,
            Matrix::dense(few, columns.len),
        );
        let nest = |len, output, a| {
            let mut nest = Nest::EMPTY;
            nest.push(Loop {
                len,
                steps: [output, a, 0, 0],
            });
            nest
        };
        // SAFETY: the long rows and the rest make up `a`, and each leaves at most `WIDE` elements.
        unsafe {
            self.reduce_as_it_is(&mut Reduction {
                fold: reduction.fold,
                places: Places([few, a, few, few]),
                kept: nest(joined * columns.len, 1, columns.steps[A]),
                folded: nest(long, 0, joined as isize * rows.steps[A]),
                finish: Finish::copying(self.leaves),
            });
            if rest > 0 {
                self.leaves.copy(
                    few.at(joined, 0),
                    a.at(long * joined, 0),
                    Shape::new(rest, columns.len),
                );
            }
            let mut columns = columns;
            (columns.steps[A], reduction.places.0[A], reduction.kept) = (1, few, Nest::EMPTY);
            reduction.kept.push(columns);
            reduction.folded = nest(joined + rest, 0, columns.len as isize);
            self.reduce_as_it_is(reduction)
        }
    }

    #[inline(never)]
    unsafe fn reduce_as_it_is(&self, reduction: &mut Reduction<T>) {
        let crew = self.crew(
            reduction
                .kept
                .turns()
                .saturating_mul(reduction.folded.turns()),
            LIGHT / 3,
        );
        let plan = Plan::new(self.leaves, reduction);
        let (kept, places) = (&plan.reduction.kept, plan.reduction.places);
        let (line, room) = (whole_lines::<T>(1), PARTIAL_BYTES / size_of::<T>());

        // SAFETY: the caller's promise. Jobs share no results, and partial ones fit their buffer.
        unsafe {
            if crew.size() > 1
                && kept.turns() == 1
                && plan.folder.terms() > plan.folder.run
                && plan.strip.len <= room / FAN
            {
                // Too few results to share, so each thread takes some branches of their tree.
                return plan.share_branches(crew);
            }
            let widest = room / plan.folder.blocks() / line * line;
            let parts = plan
                .strip
                .len
                .div_ceil(widest)
                .max(crew.size().div_ceil(kept.turns()));
            let strips = Split::into(
                plan.strip.len,
                parts,
                if plan.folder.by_rows { 1 } else { line },
            );
            let count = strips.count();
            crew.share(kept.turns() * count, &|_, units| {
                stack_buffer!(partial: T, PARTIAL_BYTES);
                for unit in units {
                    let (turn, strip) = divide(unit, count);
                    let (places, strip) = (places.at(kept, turn), strips.part(strip));
                    plan.fold(places, strip.clone(), 0..plan.folder.terms(), partial);
                    plan.finish(places, strip, partial);
                }
            })
        }
    }
}

impl<'a, T: Float> Plan<'a, T> {
    fn new(leaves: &'a Leaves<T>, reduction: &'a mut Reduction<T>) -> Self {
        let jump = |each: &Loop| {
            each.steps[A]
                .unsigned_abs()
                .max(each.steps[B].unsigned_abs())
        };
        let strip = reduction.kept.take(|each| jump(each).wrapping_sub(1));
        let depth = reduction.folded.take(jump);
        let by_rows = strip.len == 1 || jump(&strip) == 0 || jump(&depth) <= jump(&strip);
        let folder = Folder::new::<T>(by_rows, depth.len, reduction.folded.turns());
        Self {
            leaves,
            reduction,
            strip,
            depth,
            folder,
        }
    }

    #[inline(never)]
    unsafe fn share_branches(&self, crew: Crew<'_>) {
        stack_buffer!(results: T, PARTIAL_BYTES);
        let (places, width) = (self.reduction.places, self.strip.len);
        let branches = tree::branches(self.folder.terms(), self.folder.run);
        // SAFETY: as in `reduce_as_it_is`. There are at most `FAN` branches, and a tree has fewer blocks
        // than half of that.
        unsafe {
            crew.run(branches.count(), &|_, branch| {
                stack_buffer!(partial: T, PARTIAL_BYTES / 2);
                self.fold(places, 0..width, branches.part(branch), partial);
                partial.copy_to_nonoverlapping(results.add(branch * width), width);
            });
            for branch in 1..branches.count() {
                self.leaves.merge(
                    self.reduction.fold,
                    results,
                    results.add(branch * width),
                    width,
                );
            }
            self.finish(places, 0..width, results);
        }
    }

    /// Folds some terms of a strip into the start of `partial`.
    unsafe fn fold(
        &self,
        places: Places,
        strip: Range<usize>,
        terms: Range<usize>,
        partial: *mut T,
    ) {
        let (leaves, fold, folder) = (self.leaves, self.reduction.fold, &self.folder);
        // SAFETY: the caller's promise.
        unsafe {
            folder.run(
                leaves,
                fold,
                strip.len(),
                terms,
                partial,
                &|turn, chunk, results, fresh| {
                    let places = places.at(&self.reduction.folded, turn);
                    let operand = |i| {
                        folder.orient(
                            places
                                .matrix(i, &self.strip, &self.depth)
                                .at(strip.start, chunk.start),
                        )
                    };
                    leaves.fold(
                        fold,
                        folder.by_rows,
                        results,
                        fresh,
                        [operand(A), operand(B)],
                        folder.shape(strip.len(), chunk.len()),
                    )
                },
            )
        }
    }

    unsafe fn finish(&self, places: Places, strip: Range<usize>, results: *mut T) {
        let [output, c] = [OUTPUT, C].map(|i| {
            places
                .matrix(i, &Loop::ONCE, &self.strip)
                .at(0, strip.start)
        });
        // SAFETY: the caller's promise.
        unsafe {
            self.reduction.finish.write(
                self.leaves,
                output,
                Matrix::dense(results, 0),
                c,
                Shape::new(1, strip.len()),
            )
        }
    }
}
