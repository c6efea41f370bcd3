//! Matrix products, in batches and summed over further loops.

pub(crate) mod block;

use std::ops::Range;

use block::{Block, DEPTH, PACKED_B_BYTES, Packing, STACK_BYTES};

use crate::crew::Crew;
use crate::engine::{Engine, whole_lines};
use crate::leaf::tile::TALL;
use crate::leaf::{Fold, Leaves, Rows, Shape};
use crate::matrix::Matrix;
use crate::nest::{Loop, Places, divide};
use crate::reduce::{A, B, C, OUTPUT, Reduction};
use crate::split::Split;
use crate::tree::{self, FAN, Tree};
use crate::vector::Float;

/// The rough picoseconds of a multiply-add.
pub(crate) const MULTIPLY_ADD: usize = 25;

/// The most rows of a job, and the rough elements of a narrow one that sums in scratch.
const JOB_ROWS: usize = 256 * TALL;
const BUFFERED_ELEMENTS: usize = 4096;

/// A dot-product [`Reduction`], less three loops that make matrices of its operands.
pub(crate) struct Product<'a, T> {
    leaves: &'a Leaves<T>,
    rest: &'a Reduction<T>,
    /// The loops that only `a` and only `b` share with the output, and one that they share.
    rows: Loop,
    columns: Loop,
    depth: Loop,
    /// The operands on the left and on the right.
    sides: [usize; 2],
    chunks: Split,
}

impl<'a, T: Float> Product<'a, T> {
    pub(crate) fn new(
        leaves: &'a Leaves<T>,
        rest: &'a Reduction<T>,
        [rows, columns, depth]: [Loop; 3],
    ) -> Self {
        Self {
            leaves,
            rest,
            rows,
            columns,
            depth,
            sides: [A, B],
            chunks: Split::within(depth.len, DEPTH, 8),
        }
    }

    /// The transposed product, if that is faster. A few rows do not repay the turning of a large
    /// transposed `b`, as when a small batch meets a wide layer.
    fn transposed(&self) -> Option<Self> {
        let large = self.columns.len * self.depth.len * size_of::<T>() > 8 * STACK_BYTES;
        let thin = self.rows.len <= self.leaves.tile_width.min(self.columns.len / 4);
        (large && thin && self.depth.steps[B] == 1).then_some(Self {
            rows: self.columns,
            columns: self.rows,
            sides: [B, A],
            ..*self
        })
    }

    /// The blocks that are summed for each element.
    fn terms(&self) -> usize {
        self.rest.folded.turns() * self.chunks.count()
    }

    /// The factors of a term for the output from `corner` on, and their depth.
    #[inline]
    fn factors(
        &self,
        places: Places,
        term: usize,
        corner: (usize, usize),
    ) -> (Matrix, Matrix, usize) {
        let (turn, chunk) = divide(term, self.chunks.count());
        let (places, chunk) = (places.at(&self.rest.folded, turn), self.chunks.part(chunk));
        let a = places
            .matrix(self.sides[0], &self.rows, &self.depth)
            .at(corner.0, chunk.start);
        let b = places
            .matrix(self.sides[1], &self.depth, &self.columns)
            .at(chunk.start, corner.1);
        (a, b, chunk.len())
    }

    /// The output and `c`, from `corner` on.
    #[inline]
    fn results(&self, places: Places, corner: (usize, usize)) -> [Matrix; 2] {
        [OUTPUT, C].map(|i| {
            places
                .matrix(i, &self.rows, &self.columns)
                .at(corner.0, corner.1)
        })
    }

    /// Whether the sum can build up in the output itself.
    fn sums_in_place(&self) -> bool {
        let shape = Shape::new(self.rows.len, self.columns.len);
        let [output, c] = self.results(self.rest.places, (0, 0));
        let reads_c = !self.rest.finish.reads_c || c.as_rows::<T>(shape).is_some();
        reads_c && output.as_dense::<T>(shape).is_some() && self.terms() <= 2 * FAN
    }

    /// Cuts the output into jobs that suit the caches, and are enough for the crew.
    fn jobs(&self, crew: Crew<'_>, most_rows: usize) -> [Split; 2] {
        let width = self.leaves.tile_width;
        let most_columns = PACKED_B_BYTES / size_of::<T>() / DEPTH;
        let mut down = self.rows.len.div_ceil(most_rows);
        let mut across = self.columns.len.div_ceil(most_columns);
        let balanced = |jobs: usize| jobs.is_multiple_of(crew.size()) || jobs >= 4 * crew.size();
        while !balanced(self.rest.kept.turns() * down * across) {
            // Each cut across the rows packs `b` once more, so cuts the other way come first.
            let (rows, columns) = (self.rows.len / down, self.columns.len / across);
            if columns >= 8 * width || (columns >= 2 * width && columns >= rows) || rows < 2 * TALL
            {
                across += 1;
            } else {
                down += 1;
            }
        }
        [
            Split::into(self.rows.len, down, TALL),
            Split::into(self.columns.len, across, width),
        ]
    }

    /// # Safety
    ///
    /// As for [`Engine::reduce`].
    pub(crate) unsafe fn run(&self, engine: &Engine<'_, T>) -> Option<()> {
        // SAFETY: the caller's promise. A product that declines has written nothing.
        unsafe {
            self.transposed()
                .and_then(|other| other.run_as_it_is(engine))
                .or_else(|| self.run_as_it_is(engine))
        }
    }

    unsafe fn run_as_it_is(&self, engine: &Engine<'_, T>) -> Option<()> {
        let batches = self.rest.kept.turns();
        let outputs = batches * self.rows.len * self.columns.len;
        let crew = engine.crew(
            outputs.saturating_mul(self.depth.len * self.rest.folded.turns()),
            MULTIPLY_ADD,
        );
        let in_place = self.sums_in_place();
        let buffered_rows = (BUFFERED_ELEMENTS / self.columns.len).clamp(16 * TALL, JOB_ROWS);
        let [rows, columns] = self.jobs(crew, if in_place { JOB_ROWS } else { buffered_rows });
        let (down, across) = (rows.count(), columns.count());
        let crew = crew.at_most(batches * down * across);

        let (a, b, depth) = self.factors(self.rest.places, 0, (0, 0));
        let packing = Packing::best(
            self.leaves,
            a,
            b,
            Shape::new(rows.size(), columns.size()),
            depth,
        );
        let sums = if in_place {
            0
        } else {
            tree::blocks(self.terms(), FAN) * rows.size() * whole_lines::<T>(columns.size())
        };
        let small = packing.a == 0 && packing.b * size_of::<T>() <= 4 * STACK_BYTES;
        let scratch = match in_place {
            true if small => None,
            // This is slower without scratch, but gives the same result.
            true => engine.scratch(crew, packing.elements()),
            false => Some(engine.scratch(crew, sums + packing.elements())?),
        };

        // SAFETY: the caller's promise. Jobs share no element of the output, and each member has
        // scratch of its own.
        unsafe {
            scratch.as_ref().map_or(crew, |scratch| scratch.crew).share(
                batches * down * across,
                &|member, jobs| {
                    let scratch = scratch.as_ref().map(|scratch| scratch.of(member));
                    for job in jobs {
                        let (rest, column) = divide(job, across);
                        let (turn, row) = divide(rest, down);
                        let (places, part) = (
                            self.rest.places.at(&self.rest.kept, turn),
                            [rows.part(row), columns.part(column)],
                        );
                        match scratch {
                            Some(scratch) if !in_place => self.sum_in_scratch(
                                places,
                                part,
                                packing,
                                scratch,
                                scratch.add(sums),
                            ),
                            _ => self.sum_in_place(places, part, packing, scratch),
                        }
                    }
                },
            );
        }
        Some(())
    }

    unsafe fn sum_in_place(
        &self,
        places: Places,
        [rows, columns]: [Range<usize>; 2],
        packing: Packing,
        scratch: Option<*mut T>,
    ) {
        let (corner, shape) = (
            (rows.start, columns.start),
            Shape::new(rows.len(), columns.len()),
        );
        let [output, c] = self.results(places, corner).map(|matrix| Rows {
            start: matrix.start.cast(),
            stride: matrix.strides[0],
            step: matrix.strides[1] as usize,
        });
        let [alpha, beta, _] = self.rest.finish.scalars;
        let mut addend = self.rest.finish.reads_c.then_some((beta, c));
        for term in 0..self.terms() {
            let (a, b, depth) = self.factors(places, term, corner);
            // SAFETY: the caller's promise.
            unsafe {
                self.leaves.multiply(
                    &Block {
                        a,
                        b,
                        c: output,
                        shape,
                        depth,
                        alpha,
                        addend,
                    },
                    packing,
                    scratch,
                )
            };
            addend = Some((T::ONE, output));
        }
    }

    unsafe fn sum_in_scratch(
        &self,
        places: Places,
        [rows, columns]: [Range<usize>; 2],
        packing: Packing,
        sums: *mut T,
        packs: *mut T,
    ) {
        let (corner, shape) = (
            (rows.start, columns.start),
            Shape::new(rows.len(), columns.len()),
        );
        let block = shape.rows * shape.columns;
        // SAFETY: the caller's promise, which covers the blocks of the tree.
        unsafe {
            let term = |term, sum, fresh| {
                let (a, b, depth) = self.factors(places, term, corner);
                self.leaves.multiply(
                    &Block::term(a, b, Rows::dense(sum, shape.columns), shape, depth, fresh),
                    packing,
                    Some(packs),
                );
            };
            let merge = |sum, part| self.leaves.merge(Fold::Sum, sum, part, block);
            Tree {
                run: FAN,
                term: &term,
                merge: &merge,
                block,
            }
            .sum(0..self.terms(), sums);
            let [output, c] = self.results(places, corner);
            self.rest.finish.write(
                self.leaves,
                output,
                Matrix::dense(sums, shape.columns),
                c,
                shape,
            );
        }
    }
}
