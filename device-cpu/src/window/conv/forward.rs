//! `y = w·unfold(x)`.

use super::unfold::Patch;
use super::{FILTERS, MOST_POSITIONS, SHORT_SUM, Windows, odd_line_stride};
use crate::driver::whole_cache_lines;
use crate::matrix::Matrix;
use crate::microkernel::tile::TALL;
use crate::microkernel::{ReduceOp, Rows, Shape};
use crate::nest::divide;
use crate::product::gemm::Gemm;
use crate::split::Split;
use crate::tree::{self, FAN_IN, Tree};
use crate::vector::Float;

impl<T: Float> Windows<'_, T> {
    pub(in crate::window) unsafe fn conv(&self) -> Option<()> {
        let (g, [x, w], kernels) = (&self.geometry, self.inputs, self.driver.kernels);
        let (bundles, positions, workers) = (self.bundles(1), self.positions(), self.workers());
        // A term of the sum is one unfolded matrix. A bundle of several groups has only one.
        let terms = bundles.channels.count() * bundles.taps.count();
        let is_long = terms > SHORT_SUM;
        let patches = g.batch * bundles.groups.count() * positions.count();
        let mut parts = workers.count().div_ceil(patches);
        if is_long {
            parts = parts.max(g.output_channels.div_ceil(FILTERS));
        }
        let filters = Split::into(g.output_channels, parts, 2 * TALL);
        let (jobs, stride) = (
            patches * filters.count(),
            odd_line_stride::<T>(positions.size()),
        );
        let unfolded = bundles.most_rows() * stride;
        let partial_len = whole_cache_lines::<T>(filters.size() * positions.size());
        let levels = if is_long {
            tree::levels(terms, FAN_IN)
        } else {
            0
        };
        let scratch = self
            .driver
            .scratch(workers.at_most(jobs), unfolded + levels * partial_len)?;

        // SAFETY: jobs share no element of the output, and the scratch holds any of their patches,
        // and then the partial sums of a long one.
        unsafe {
            let bias = self.bias();
            let accumulates = bias.is_none() && self.start_from_addend();
            let job = |job, scratch: *mut T| {
                let (rest, part) = divide(job, filters.count());
                let (rest, span) = divide(rest, positions.count());
                let (sample, groups) = divide(rest, bundles.groups.count());
                let groups = bundles.groups.part(groups);
                let (span, part) = (positions.part(span), filters.part(part));
                let (matrix, shape) = (
                    Rows::dense(scratch, stride),
                    Shape::new(part.len(), span.len()),
                );
                // A group's results, and what they start from.
                let results = |group| {
                    let y = self
                        .features(self.output, sample, group)
                        .at(part.start, span.start);
                    let bias = bias.map(|bias| bias.at(group * g.output_channels + part.start, 0));
                    (y, bias.or(accumulates.then_some(y)))
                };
                let add_term = |term, results: &dyn Fn(usize) -> (Rows<T>, Option<Rows<T>>)| {
                    let (channels, taps) = divide(term, bundles.taps.count());
                    let (channels, taps) =
                        (bundles.channels.part(channels), bundles.taps.part(taps));
                    self.unfold(&Patch {
                        image: self.image(x, sample, groups.start, channels.start),
                        channels: groups.len() * channels.len(),
                        taps: taps.clone(),
                        positions: span.clone(),
                        matrix,
                    });
                    let depth = channels.len() * taps.len();
                    for group in groups.clone() {
                        let (c, addend) = results(group);
                        self.multiply_unfolded(&Gemm {
                            a: self
                                .filters(w, group, channels.start)
                                .at(part.start, taps.start)
                                .into(),
                            b: matrix.at((group - groups.start) * depth, 0).into(),
                            c,
                            shape,
                            depth,
                            alpha: T::ONE,
                            addend: addend.map(|addend| (T::ONE, addend)),
                        });
                    }
                };
                let finish = |group| self.stages.apply(results(group).0.into(), shape);
                if !is_long {
                    add_term(0, &results);
                    let so_far = |group| (results(group).0, Some(results(group).0));
                    (1..terms).for_each(|term| add_term(term, &so_far));
                    return groups.clone().for_each(finish);
                }
                let total = scratch.add(unfolded);
                Tree {
                    run: FAN_IN,
                    term: &|term, sum, overwrite| {
                        let sum = Rows::dense(sum, shape.columns);
                        add_term(term, &|_| (sum, (!overwrite).then_some(sum)))
                    },
                    merge: &|sum, other| {
                        kernels.merge(ReduceOp::Sum, sum, other, shape.rows * shape.columns)
                    },
                    stride: partial_len,
                }
                .sum(0..terms, total);
                let (y, addend) = results(groups.start);
                self.store(y, Matrix::dense(total, shape.columns), addend, shape);
                finish(groups.start);
            };
            scratch.workers.share(jobs, &|worker, jobs| {
                jobs.for_each(|each| job(each, scratch.of(worker)))
            });
        }
        Some(())
    }

    /// The addend as a row for each channel, if it is a bias that the products can add themselves.
    fn bias(&self) -> Option<Rows<T>> {
        let bias = self.addend.filter(|bias| bias.dtype() == T::DTYPE)?;
        let [0, stride, 0, 0] = self.geometry.strides(bias) else {
            return None;
        };
        Some(Rows {
            start: bias.first(),
            stride,
            step: 0,
        })
    }

    unsafe fn multiply_unfolded(&self, gemm: &Gemm<T>) {
        let kernels = self.driver.kernels;
        // SAFETY: the caller promises a product of dense operands, whose addend has a weight of 1.
        // It has at most `MOST_POSITIONS` columns.
        unsafe {
            if self.geometry.output_channels > 1 {
                return kernels.run_tiles(gemm, kernels.tile_width);
            }
            // Depthwise, a tile would have one row. The products are summed apart from the addend,
            // which may be so much greater that each would be lost in it.
            stack_buffer!(apart: T, MOST_POSITIONS * size_of::<f64>());
            let sums = if gemm.addend.is_some() {
                apart
            } else {
                gemm.c.start
            };
            let weights = Matrix {
                strides: [1, 0],
                ..gemm.a
            };
            let shape = Shape::new(gemm.depth, gemm.shape.columns);
            kernels.reduce(ReduceOp::Dot, false, sums, true, [gemm.b, weights], shape);
            if let Some((_, addend)) = gemm.addend {
                self.store(gemm.c, Matrix::dense(sums, 0), Some(addend), gemm.shape);
            }
        }
    }
}
