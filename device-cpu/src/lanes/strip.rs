//! Cutting a task into strips of lanes that stay in the cache, and the folds and maps over a strip.

use std::mem::MaybeUninit;
use std::ops::Range;

use demitasse_core::Result;
use demitasse_core::device::{Lanes, Task};

use crate::engine::Engine;
use crate::folder::Folder;
use crate::leaf::{Fold, Leaves, MOST_INPUTS, MapLeaf, Shape, SumLeaf};
use crate::matrix::Matrix;
use crate::nest::divide;
use crate::split::Split;
use crate::vector::Float;

/// The most lanes of a strip, which fit a piece, and the rough most elements of one whose lanes are dense.
pub(super) const STRIP_LANES: usize = 64;
const STRIP_ELEMENTS: usize = 4096;

/// The most blocks of the tree of a lane, which are enough for 2^30 elements or more.
const BLOCKS: usize = 6;

/// A task as strips. How it is cut depends on its patterns alone.
pub(super) struct Strips<'a, T> {
    leaves: &'a Leaves<T>,
    task: &'a Task<'a>,
    lanes: &'a Lanes,
    folder: Folder,
    split: Split,
}

/// Neighbouring lanes. Its `unsafe` methods need parts of the right size, which nothing else uses.
pub(super) struct Strip<'a, T> {
    all: &'a Strips<'a, T>,
    /// The turn of the loops around the strips, and the lanes within it.
    turn: usize,
    lanes: Range<usize>,
}

/// An operand of a strip: a row for each lane, and its strides in the loops of a lane.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    pub(super) matrix: Matrix,
    strides: &'a [isize],
}

/// A number for each lane of a strip.
pub(super) struct Statistic<T> {
    pub(super) values: [T; STRIP_LANES],
    width: usize,
}

impl<T: Float> Statistic<T> {
    /// As an input.
    pub(super) fn part(&self) -> Part<'_> {
        Part {
            matrix: Matrix::new(self.values.as_ptr().cast_mut(), [1, 0]),
            strides: &[],
        }
    }

    #[inline]
    pub(super) fn map(mut self, f: impl Fn(usize, f64) -> f64) -> Self {
        for (lane, value) in self.values[..self.width].iter_mut().enumerate() {
            *value = T::from_f64(f(lane, value.into_f64()));
        }
        self
    }

    pub(super) fn get(&self, lane: usize) -> f64 {
        self.values[lane].into_f64()
    }
}

/// The distance to a turn of the loops around the innermost of `dims`.
fn distance(dims: &[usize], strides: &[isize], mut turn: usize) -> isize {
    let step = |(&dim, &stride): (&usize, &isize)| {
        let index;
        (turn, index) = divide(turn, dim);
        index as isize * stride
    };
    dims.iter().zip(strides).rev().skip(1).map(step).sum()
}

impl<'a, T: Float> Strips<'a, T> {
    pub(super) fn new(engine: &Engine<'a, T>, lanes: &'a Result<Lanes>) -> Option<Self> {
        let lanes = lanes.as_ref().ok()?;
        let Lanes { outer, inner, .. } = lanes;
        let [across, along] = [outer, inner].map(|joint| joint.row_strides()[0].unsigned_abs());
        let by_rows = across == 0 || (along != 0 && along <= across);
        let width = if by_rows {
            (STRIP_ELEMENTS / inner.numel()).clamp(1, STRIP_LANES)
        } else {
            STRIP_LANES
        };
        let folder = Folder::new::<T>(by_rows, inner.row_len(), inner.numel() / inner.row_len());
        let (leaves, task, split) = (
            engine.leaves,
            engine.task,
            Split::by(outer.row_len(), width),
        );
        (folder.blocks() <= BLOCKS).then_some(Self {
            leaves,
            task,
            lanes,
            folder,
            split,
        })
    }

    pub(super) fn count(&self) -> usize {
        self.lanes.outer.numel() / self.lanes.outer.row_len() * self.split.count()
    }

    pub(super) fn get(&self, index: usize) -> Strip<'_, T> {
        let (turn, lanes) = divide(index, self.split.count());
        Strip {
            all: self,
            turn,
            lanes: self.split.part(lanes),
        }
    }
}

impl<'a, T: Float> Strip<'a, T> {
    pub(super) fn leaves(&self) -> &'a Leaves<T> {
        self.all.leaves
    }

    /// Whether the elements of a lane lie closer together than the lanes do.
    pub(super) fn by_rows(&self) -> bool {
        self.all.folder.by_rows
    }

    pub(super) fn width(&self) -> usize {
        self.lanes.len()
    }

    /// The elements of a lane, and the lanes of the whole task.
    pub(super) fn sizes(&self) -> (f64, f64) {
        (
            self.all.lanes.inner.numel() as f64,
            self.all.lanes.outer.numel() as f64,
        )
    }

    pub(super) fn scalar(&self) -> f64 {
        self.all.task.params().float(0)
    }

    pub(super) fn input(&self, place: usize) -> Part<'a> {
        let (task, Lanes { outer, inner, .. }) = (self.all.task, self.all.lanes);
        let Some(operand) = task
            .inputs()
            .get(place)
            .or((place == Lanes::OUTPUT).then_some(task.output()))
        else {
            // An absent addend is the zero that changes nothing, not even a sign.
            return Part {
                matrix: Matrix::new(std::ptr::from_ref(T::MINUS_ZERO).cast_mut(), [0, 0]),
                strides: &[],
            };
        };
        let first = Matrix::of(
            operand,
            outer.offsets()[place].wrapping_add(inner.offsets()[place]),
        );
        let matrix = Matrix {
            strides: [outer.row_strides()[place], inner.row_strides()[place]],
            ..first
        };
        let matrix = matrix
            .offset(distance(outer.dims(), outer.strides(place), self.turn))
            .at(self.lanes.start, 0);
        Part {
            matrix,
            strides: inner.strides(place),
        }
    }

    pub(super) fn output(&self) -> Part<'a> {
        self.input(Lanes::OUTPUT)
    }

    #[inline]
    fn at(&self, part: &Part<'_>, turn: usize) -> Matrix {
        if turn == 0 {
            part.matrix
        } else {
            part.matrix
                .offset(distance(self.all.lanes.inner.dims(), part.strides, turn))
        }
    }

    fn statistic(&self) -> Statistic<T> {
        Statistic {
            values: [T::ZERO; STRIP_LANES],
            width: self.width(),
        }
    }

    /// The first element of each lane.
    pub(super) unsafe fn firsts(&self, part: Part<'_>) -> Statistic<T> {
        let mut firsts = self.statistic();
        // SAFETY: the part has a row for each lane.
        unsafe {
            self.leaves().copy(
                Matrix::dense(firsts.values.as_mut_ptr(), 1),
                part.matrix,
                Shape::new(self.width(), 1),
            )
        };
        firsts
    }

    /// Writes the output of a reduction, by a leaf that takes these inputs of one element a lane.
    pub(super) unsafe fn write(&self, leaf: MapLeaf<T>, inputs: [Part<'_>; 2]) {
        let inputs = inputs.map(|input| input.matrix.transposed());
        // SAFETY: the caller's promise.
        unsafe {
            self.leaves().apply(
                leaf,
                [T::ZERO; 3],
                self.output().matrix.transposed(),
                &inputs,
                Shape::new(1, self.width()),
            )
        }
    }

    /// Writes an output with the dims of the task, by a leaf that takes these inputs.
    pub(super) unsafe fn map(&self, leaf: MapLeaf<T>, inputs: &[Part<'_>]) {
        let (inner, folder, output) = (&self.all.lanes.inner, &self.all.folder, self.output());
        let mut matrices = [output.matrix; MOST_INPUTS];
        for turn in 0..folder.turns {
            for (matrix, input) in matrices.iter_mut().zip(inputs) {
                *matrix = folder.orient(self.at(input, turn));
            }
            let (output, shape) = (
                folder.orient(self.at(&output, turn)),
                folder.shape(self.width(), inner.row_len()),
            );
            // SAFETY: the caller's promise.
            unsafe {
                self.leaves()
                    .apply(leaf, [T::ZERO; 3], output, &matrices[..inputs.len()], shape)
            };
        }
    }

    /// Folds each lane of one part, or for a dot product of two.
    pub(super) unsafe fn fold(&self, fold: Fold, parts: &[Part<'_>]) -> Statistic<T> {
        let (leaves, by_rows) = (self.leaves(), self.all.folder.by_rows);
        // SAFETY: the caller's promise.
        self.fold_with(fold, parts, &|matrices, shape, results, fresh| unsafe {
            leaves.fold(
                fold,
                by_rows,
                results,
                fresh,
                [matrices[0], matrices[matrices.len() - 1]],
                shape,
            )
        })
    }

    /// Sums, over each lane, what a leaf makes of these inputs.
    pub(super) unsafe fn sum(&self, leaf: SumLeaf<T>, inputs: &[Part<'_>]) -> Statistic<T> {
        let (leaves, by_rows) = (self.leaves(), self.all.folder.by_rows);
        // SAFETY: the caller's promise.
        self.fold_with(
            Fold::Sum,
            inputs,
            &|matrices, shape, results, fresh| unsafe {
                leaves.sum(leaf, by_rows, results, fresh, matrices, shape)
            },
        )
    }

    #[inline(never)]
    fn fold_with(&self, fold: Fold, parts: &[Part<'_>], term: Term<'_, T>) -> Statistic<T> {
        let mut partial = MaybeUninit::<[[T; STRIP_LANES]; BLOCKS]>::uninit();
        let partial = partial.as_mut_ptr().cast::<T>();
        let (folder, mut statistic) = (&self.all.folder, self.statistic());
        // SAFETY: the buffer has the tree's blocks, and the first then holds a result for each lane.
        unsafe {
            folder.run(
                self.leaves(),
                fold,
                self.width(),
                0..folder.terms(),
                partial,
                &|turn, chunk, results, fresh| {
                    let mut matrices = [parts[0].matrix; MOST_INPUTS];
                    for (matrix, part) in matrices.iter_mut().zip(parts) {
                        *matrix = folder.orient(self.at(part, turn).at(0, chunk.start));
                    }
                    term(
                        &matrices[..parts.len()],
                        folder.shape(self.width(), chunk.len()),
                        results,
                        fresh,
                    );
                },
            );
            partial.copy_to_nonoverlapping(statistic.values.as_mut_ptr(), self.width());
        }
        statistic
    }
}

/// Folds some matrices of a shape into a run of results, or if told to, overwrites those.
type Term<'a, T> = &'a dyn Fn(&[Matrix], Shape, *mut T, bool);
