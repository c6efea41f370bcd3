//! Attention as one kernel. A thread packs a head's keys and values once, and takes a block of queries
//! at a time through both products and the softmax, while their scores stay in its cache.

use std::ops::Range;

use demitasse_core::DType;
use demitasse_core::device::{AttentionParams, Operand, Task};
use demitasse_core::pattern::MAX_AXES;

use crate::driver::{Driver, whole_cache_lines};
use crate::matrix::Matrix;
use crate::microkernel::tile::TALL;
use crate::microkernel::{MicroKernels, Rows, Shape};
use crate::nest::divide;
use crate::product::MULTIPLY_ADD_COST;
use crate::product::gemm::{DEPTH, Gemm};
use crate::product::panels::Panels;
use crate::split::Split;
use crate::tree::FAN_IN;
use crate::vector::Float;

/// The composite that this runs.
pub(crate) const NAME: &str = "scaled_dot_product_attention";

/// The queries of a block, and the fewest that repay packing the keys and the values.
const BLOCK: usize = 8 * TALL;
const LEAST_QUERIES: usize = 2 * TALL;

/// A longer sum needs a tree, which the composite's products have.
const MOST_TERMS: usize = 2 * FAN_IN * DEPTH;

const BATCH_AXES: usize = MAX_AXES - 2;

/// A task whose operands have been checked.
struct Attention<'a, T> {
    kernels: &'a MicroKernels<T>,
    params: AttentionParams,
    output: Operand<'a>,
    query: &'a Operand<'a>,
    key: &'a Operand<'a>,
    value: &'a Operand<'a>,
    masks: &'a [Operand<'a>],
    /// The queries by the keys.
    scores: Shape,
    /// That of a query or a key, and that of a value.
    widths: [usize; 2],
}

/// One thread's scratch.
struct Room<'a, T> {
    keys: Panels<'a, T>,
    values: Panels<'a, T>,
    scores: Rows<T>,
    /// A block's queries, and later its results.
    rows: *mut T,
    elements: usize,
}

fn shape_of(operand: &Operand<'_>) -> Shape {
    let [.., rows, columns] = *operand.pattern().padded_dims();
    Shape::new(rows, columns)
}

impl<T: Float> Driver<'_, T> {
    #[inline(never)]
    pub(crate) fn attention(&self) -> Option<()> {
        let attention = Attention::of(self.kernels, self.task)?;
        let Attention { scores, widths, .. } = attention;
        let heads: usize = attention.batch_dims().iter().product();
        let blocks = Split::by(scores.rows, BLOCK);
        let workers = self.workers(
            (heads * scores.rows).saturating_mul(scores.columns * (widths[0] + widths[1])),
            MULTIPLY_ADD_COST,
        );
        let jobs = heads * blocks.count();
        let elements = attention.room(std::ptr::null_mut()).elements;
        let scratch = self.scratch(workers.at_most(jobs), elements)?;
        // SAFETY: the operands fit one another. Jobs share no output, and each worker has its own room.
        unsafe {
            scratch.workers.share(jobs, &|worker, jobs| {
                let room = attention.room(scratch.of(worker));
                for job in jobs.clone() {
                    let (head, block) = divide(job, blocks.count());
                    if job == jobs.start || block == 0 {
                        attention.pack(head, &room);
                    }
                    attention.attend(head, blocks.part(block), &room);
                }
            });
        }
        Some(())
    }
}

impl<'a, T: Float> Attention<'a, T> {
    /// Anyone can give an operation this name, so nothing about the task is taken on trust.
    fn of(kernels: &'a MicroKernels<T>, task: &Task<'a>) -> Option<Self> {
        let ([query, key, value, masks @ ..], output) = (task.inputs(), task.output()) else {
            return None;
        };
        let (params, dtype) = (AttentionParams::of(task.params()), output.dtype());
        let [queries, keys, values, results] = [query, key, value, output].map(shape_of);
        let scores = Shape::new(queries.rows, keys.rows);
        let broadcasts = |operand: &Operand<'_>| {
            let dims = (operand.pattern().padded_dims().iter()).zip(output.pattern().padded_dims());
            (dims.take(BATCH_AXES)).all(|(&dim, &all)| dim == 1 || dim == all)
        };
        let is_mask = |mask: &Operand<'_>| {
            let Shape { rows, columns } = shape_of(mask);
            [1, scores.rows].contains(&rows)
                && [1, scores.columns].contains(&columns)
                && [DType::Bool, DType::F32, dtype].contains(&mask.dtype())
        };
        let fits = params.has_value
            && params.inputs == task.inputs().len()
            && [query, key, value].iter().all(|it| it.dtype() == dtype)
            && task.inputs().iter().all(broadcasts)
            && masks.iter().all(is_mask)
            && (queries.columns, keys.rows) == (keys.columns, values.rows)
            && results == Shape::new(queries.rows, values.columns);
        let suits = queries.rows >= LEAST_QUERIES && keys.rows.max(keys.columns) <= MOST_TERMS;
        (fits && suits).then_some(Self {
            kernels,
            params,
            output: *output,
            query,
            key,
            value,
            masks,
            scores,
            widths: [keys.columns, values.columns],
        })
    }

    fn batch_dims(&self) -> &[usize] {
        &self.output.pattern().padded_dims()[..BATCH_AXES]
    }

    /// An operand's matrix for a head, which counts through all the batch axes.
    fn matrix(&self, operand: &Operand<'_>, mut head: usize) -> Matrix {
        let &[ref batch @ .., down, across] = operand.pattern().padded_strides();
        let mut start = Matrix::first(operand);
        for (&dim, &stride) in self.batch_dims().iter().zip(batch).rev() {
            (start, head) = (start.offset((head % dim) as isize * stride), head / dim);
        }
        Matrix {
            strides: [down, across],
            ..start
        }
    }

    fn room(&self, start: *mut T) -> Room<'a, T> {
        let (keys, [width, value_width]) = (self.scores.columns, self.widths);
        let panels = |offset, shape| Panels::new(self.kernels, start.wrapping_add(offset), shape);
        let turned_keys = panels(0, Shape::new(width, keys));
        let values = panels(turned_keys.elements(), Shape::new(keys, value_width));
        // Rows that are an odd number of cache lines apart do not compete for the same sets.
        let stride = whole_cache_lines::<T>(keys) | whole_cache_lines::<T>(1);
        let (scores, block) = (
            turned_keys.elements() + values.elements(),
            BLOCK.min(self.scores.rows),
        );
        Room {
            keys: turned_keys,
            values,
            scores: Rows::dense(start.wrapping_add(scores), stride),
            rows: start.wrapping_add(scores + block * stride),
            elements: scores + block * (stride + width.max(value_width)),
        }
    }

    /// # Safety
    ///
    /// For this and those below: the room is the caller's alone.
    unsafe fn pack(&self, head: usize, room: &Room<'_, T>) {
        let keys = self.matrix(self.key, head).transposed();
        for (panels, from) in [
            (room.keys, keys),
            (room.values, self.matrix(self.value, head)),
        ] {
            // SAFETY: the room was made for these matrices.
            (0..panels.count()).for_each(|panel| unsafe { panels.pack(from, panel) });
        }
    }

    /// Writes the results of some queries, once their head has been packed.
    unsafe fn attend(&self, head: usize, queries: Range<usize>, room: &Room<'_, T>) {
        let (kernels, [width, value_width]) = (self.kernels, self.widths);
        let keys = self.keys_seen(queries.end - 1).max(1);
        let (scores, results) = (
            Shape::new(queries.len(), keys),
            Shape::new(queries.len(), value_width),
        );
        let rows = |operand| self.matrix(operand, head).at(queries.start, 0);
        // Where there are masks the scores are added to them. A query that sees no key gives zeros.
        let mut is_blind = [false; BLOCK];
        let hidden = T::from_f64(f64::NEG_INFINITY);
        let has_bias = !self.masks.is_empty() || self.keys_seen(queries.start) < keys;
        // SAFETY: the caller's promise, and the block fits the room.
        unsafe {
            for (row, query) in queries.clone().enumerate().filter(|_| has_bias) {
                let bias = self.write_bias(head, query, room.scores.row(row), keys);
                is_blind[row] = bias.iter().all(|&it| it == hidden);
            }
            let staged = kernels.stage(
                rows(self.query),
                Shape::new(queries.len(), width),
                room.rows,
            );
            room.keys.multiply(&Gemm {
                alpha: T::from_f64(self.params.settings.scale),
                ..Gemm::term(
                    staged.into(),
                    room.keys.at(0, 0),
                    room.scores,
                    scores,
                    width,
                    !has_bias,
                )
            });
            (kernels.softmax)(room.scores, scores);
            for row in (0..queries.len()).filter(|&row| is_blind[row]) {
                room.scores.row(row).write_bytes(0, keys);
            }
            let mixed = Rows::dense(room.rows, value_width);
            let values = room.values.at(0, 0);
            (room.values).multiply(&Gemm::term(
                room.scores.into(),
                values,
                mixed,
                results,
                keys,
                true,
            ));
            kernels.copy(rows(&self.output), mixed.into(), results);
        }
    }

    /// How many of the first keys a causal mask leaves to a query.
    fn keys_seen(&self, query: usize) -> usize {
        let Shape { rows, columns } = self.scores;
        let seen = |lead| (query + 1).saturating_add_signed(lead).min(columns);
        (self.params.settings.lead(rows, columns)).map_or(columns, seen)
    }

    /// Writes all the masks of a query as one row to add to its scores, for the first `keys`.
    unsafe fn write_bias(&self, head: usize, query: usize, to: *mut T, keys: usize) -> &[T] {
        let hidden = T::from_f64(f64::NEG_INFINITY);
        // SAFETY: the caller promises room for the row, and each mask broadcasts to the scores.
        unsafe {
            to.write_bytes(0, keys);
            let row = || std::slice::from_raw_parts_mut(to, keys);
            row()[self.keys_seen(query)..].fill(hidden);
            for mask in self.masks {
                let mask = self.matrix(mask, head).at(query, 0);
                if mask.dtype != DType::Bool {
                    let (add, bias) = (self.kernels.basic.add.matrix, Matrix::dense(to, keys));
                    (self.kernels).apply(
                        add,
                        [T::ZERO; 3],
                        bias,
                        &[bias, mask],
                        Shape::new(1, keys),
                    );
                    continue;
                }
                let hide = |step: isize| {
                    for (key, bias) in (0..).zip(row()) {
                        let hides = (*mask.start.offset(key * step) != 0)
                            == self.params.settings.true_hides;
                        *bias = if hides { hidden } else { *bias };
                    }
                };
                match mask.strides[1] {
                    // Knowing the step lets the compiler use vectors.
                    1 => hide(1),
                    step => hide(step),
                }
            }
            row()
        }
    }
}
