//! `dwᵀ = Σ unfold(x)·dyᵀ`. Of the two factors, `dy` is the cheaper one to transpose.

use super::unfold::Patch;
use super::{FILTERS, Windows, odd_line_stride};
use crate::driver::whole_cache_lines;
use crate::matrix::Matrix;
use crate::microkernel::{ReduceOp, Rows, Shape};
use crate::nest::divide;
use crate::product::gemm::{DEPTH, Gemm};
use crate::split::Split;
use crate::tree::{self, FAN_IN, Tree};
use crate::vector::{Float, MOST_LANES};

impl<T: Float> Windows<'_, T> {
    pub(in crate::window) unsafe fn conv_weight_gradient(&self) -> Option<()> {
        let (g, [x, dy], kernels) = (&self.geometry, self.inputs, self.driver.kernels);
        let workers = self.workers();
        let bundles = self.bundles(workers.count());
        let parts = g
            .output_channels
            .div_ceil(FILTERS)
            .max(workers.count().div_ceil(bundles.count()));
        let filters = Split::into(g.output_channels, parts, kernels.tile_width);
        // A term of the sum is some positions of a large image, or several small ones.
        let positions = Split::within(self.planes()[1], DEPTH, MOST_LANES);
        let samples = Split::within(g.batch, DEPTH / positions.size(), 1);
        let (terms, depth) = (
            samples.count() * positions.count(),
            samples.size() * positions.size(),
        );

        let (jobs, rows, stride) = (
            bundles.count() * bundles.taps.count() * filters.count(),
            bundles.most_rows(),
            odd_line_stride::<T>(depth),
        );
        let (partial_len, packed) = (
            whole_cache_lines::<T>(rows * filters.size()),
            filters.size().next_multiple_of(kernels.tile_width) * depth,
        );
        let (unfolded, sums) = (
            rows.checked_mul(stride)?,
            partial_len.checked_mul(tree::levels(terms, FAN_IN))?,
        );
        let scratch = self.driver.scratch(
            workers.at_most(jobs),
            unfolded.checked_add(sums)?.checked_add(packed)?,
        )?;

        // SAFETY: jobs share no element of the output, and the scratch has the three parts above.
        unsafe {
            let accumulates = self.start_from_addend();
            let job = |job, scratch: *mut T| {
                let (rest, part) = divide(job, filters.count());
                let (bundle, taps) = divide(rest, bundles.taps.count());
                let taps = bundles.taps.part(taps);
                let ((groups, channels), part) = (bundles.part(bundle), filters.part(part));
                let (matrix, total, panels) = (
                    Rows::dense(scratch, stride),
                    scratch.add(unfolded),
                    scratch.add(unfolded + sums),
                );
                let shape = Shape::new(channels.len() * taps.len(), part.len());
                let of_group =
                    |rows: Rows<T>, group: usize| rows.at((group - groups.start) * shape.rows, 0);
                let term = |term, sum, overwrite: bool| {
                    let (some, span) = divide(term, positions.count());
                    let (some, span) = (samples.part(some), positions.part(span));
                    let (depth, first) = (some.len() * span.len(), |sample: usize| {
                        (sample - some.start) * span.len()
                    });
                    for sample in some.clone() {
                        let (image, matrix) = (
                            self.image(x, sample, groups.start, channels.start),
                            matrix.at(0, first(sample)),
                        );
                        self.unfold(&Patch {
                            image,
                            channels: groups.len() * channels.len(),
                            taps: taps.clone(),
                            positions: span.clone(),
                            matrix,
                        });
                    }
                    for group in groups.clone() {
                        let (a, c) = (
                            of_group(matrix, group),
                            of_group(Rows::dense(sum, shape.columns), group),
                        );
                        let gradients = |sample| {
                            Matrix::from(
                                self.features(dy, sample, group).at(part.start, span.start),
                            )
                        };
                        if g.output_channels == 1 {
                            // One dot product takes all the samples, or they would be added one by one.
                            let mut row = gradients(some.start);
                            if some.len() > 1 {
                                row.strides[0] = (g.groups * self.planes()[1]) as isize;
                                let joined = Matrix::dense(panels, span.len());
                                kernels.copy(joined, row, Shape::new(some.len(), span.len()));
                                row = joined;
                            }
                            row.strides = [0, 1];
                            let shape = Shape::new(shape.rows, depth);
                            kernels.reduce(
                                ReduceOp::Dot,
                                true,
                                c.start,
                                overwrite,
                                [a.into(), row],
                                shape,
                            );
                            continue;
                        }
                        let width = kernels.tile_width;
                        for (sample, panel) in some.clone().flat_map(|sample| {
                            Split::by(part.len(), width)
                                .parts()
                                .map(move |panel| (sample, panel))
                        }) {
                            let to = Matrix::dense(panels.add(panel.start * depth), width)
                                .at(first(sample), 0);
                            kernels.copy(
                                to,
                                gradients(sample).at(panel.start, 0).transposed(),
                                Shape::new(span.len(), panel.len()),
                            );
                        }
                        kernels.run_tiles(
                            &Gemm::term(
                                a.into(),
                                Matrix::dense(panels, width),
                                c,
                                shape,
                                depth,
                                overwrite,
                            ),
                            width * depth,
                        );
                    }
                };
                let merge = |sum, other| {
                    kernels.merge(
                        ReduceOp::Sum,
                        sum,
                        other,
                        groups.len() * shape.rows * shape.columns,
                    )
                };
                Tree {
                    run: FAN_IN,
                    term: &term,
                    merge: &merge,
                    stride: partial_len,
                }
                .sum(0..terms, total);

                for group in groups.clone() {
                    let sum = Matrix::from(of_group(Rows::dense(total, shape.columns), group))
                        .transposed();
                    let dw = self
                        .filters(self.output, group, channels.start)
                        .at(part.start, taps.start);
                    self.store(dw, sum, accumulates.then_some(dw), shape.transposed());
                }
            };
            scratch
                .workers
                .run(jobs, &|worker, each| job(each, scratch.of(worker)));
        }
        Some(())
    }
}
