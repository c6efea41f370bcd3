//! `dx = fold(wᵀ·dy)`.

use super::unfold::Patch;
use super::{SHORT_SUM, Windows, odd_line_stride};
use crate::driver::whole_cache_lines;
use crate::matrix::Matrix;
use crate::microkernel::{ReduceOp, Rows, Shape};
use crate::nest::divide;
use crate::product::gemm::{DEPTH, Gemm, Packing};
use crate::split::Split;
use crate::tree::{self, Tree};
use crate::vector::Float;

impl<T: Float> Windows<'_, T> {
    pub(in crate::window) unsafe fn conv_input_gradient(&self) -> Option<()> {
        let (g, [dy, w], kernels) = (&self.geometry, self.inputs, self.driver.kernels);
        let (positions, workers) = (self.positions(), self.workers());
        let bundles = self.bundles(workers.count().div_ceil(g.batch));
        // A term of the sum is a run of taps, for the filters of a few products.
        let depths = Split::within(g.output_channels, DEPTH, 1);
        let products = Split::within(depths.count(), SHORT_SUM, 1);
        let terms = bundles.taps.count() * products.count();
        let is_long = products.count() > 1 || self.most_taps_on_an_element() > DEPTH;

        let factors = |sample, group, channel, tap, position, filter| {
            let a = Matrix::from(self.filters(w, group, channel).at(filter, tap));
            let b = self.features(dy, sample, group).at(filter, position);
            (a.transposed(), Matrix::from(b))
        };
        let (jobs, stride) = (
            g.batch * bundles.count(),
            odd_line_stride::<T>(positions.size()),
        );
        let (a, b) = factors(0, 0, 0, 0, 0, 0);
        let largest = Shape::new(
            bundles.channels.size() * bundles.taps.size(),
            positions.size(),
        );
        let packing = Packing::best(kernels, a, b, largest, depths.size());
        let unfolded = bundles.most_rows() * stride;
        let sums_start = unfolded + packing.elements();
        let partial_len = whole_cache_lines::<T>(bundles.most_channels() * self.planes()[0]);
        let levels = if is_long { tree::levels(terms, 1) } else { 0 };
        let elements = partial_len.checked_mul(levels)?.checked_add(sums_start)?;
        let scratch = self.driver.scratch(workers.at_most(jobs), elements)?;

        // SAFETY: jobs share no channel of the output, and the scratch holds any of their patches,
        // its packed factors, and then the partial sums of a long one.
        unsafe {
            let accumulates = self.start_from_addend();
            let job = |job, scratch: *mut T| {
                let (sample, bundle) = divide(job, bundles.count());
                let ((groups, channels), matrix) =
                    (bundles.part(bundle), Rows::dense(scratch, stride));
                let len = groups.len() * channels.len() * self.planes()[0];
                let add_term = |term, image: *mut T, overwrite: bool| {
                    let (taps, some) = divide(term, products.count());
                    let (taps, some) = (bundles.taps.part(taps), products.part(some));
                    let rows = channels.len() * taps.len();
                    if overwrite {
                        image.write_bytes(0, len);
                    }
                    for span in positions.parts() {
                        let shape = Shape::new(rows, span.len());
                        for group in groups.clone() {
                            let c = matrix.at((group - groups.start) * rows, 0);
                            for product in some.clone() {
                                let depth = depths.part(product);
                                let (a, b) = factors(
                                    sample,
                                    group,
                                    channels.start,
                                    taps.start,
                                    span.start,
                                    depth.start,
                                );
                                let gemm =
                                    Gemm::term(a, b, c, shape, depth.len(), product == some.start);
                                kernels.multiply(&gemm, packing, Some(scratch.add(unfolded)));
                            }
                        }
                        self.fold(&Patch {
                            image,
                            channels: groups.len() * channels.len(),
                            taps: taps.clone(),
                            positions: span,
                            matrix,
                        });
                    }
                };
                let dx = self.image(self.output, sample, groups.start, channels.start);
                if !is_long {
                    return (0..terms)
                        .for_each(|term| add_term(term, dx, term == 0 && !accumulates));
                }
                let total = scratch.add(sums_start);
                Tree {
                    // Folding adds tap by tap, so each term starts from zeros of its own.
                    run: 1,
                    term: &add_term,
                    merge: &|sum, other| kernels.merge(ReduceOp::Sum, sum, other, len),
                    stride: partial_len,
                }
                .sum(0..terms, total);
                let dx = Rows::dense(dx, len);
                self.store(
                    dx,
                    Matrix::dense(total, len),
                    accumulates.then_some(dx),
                    Shape::new(1, len),
                );
            };
            scratch.workers.share(jobs, &|worker, jobs| {
                jobs.for_each(|each| job(each, scratch.of(worker)))
            });
        }
        Some(())
    }

    /// A bound on the windows that cover one element of `x`.
    fn most_taps_on_an_element(&self) -> usize {
        let g = &self.geometry;
        let along = |axis: usize| {
            let reach = (g.kernel[axis] - 1) * g.dilation[axis] + 1;
            reach
                .div_ceil(g.stride[axis])
                .min(g.kernel[axis])
                .min(g.output_size[axis])
        };
        along(0) * along(1)
    }
}
