//! Convolution and its two gradients, as matrix products with a few unfolded windows at a time.

use std::ops::Range;

use super::Windows;
use super::unfold::Patch;
use crate::crew::Crew;
use crate::engine::whole_lines;
use crate::leaf::tile::TALL;
use crate::leaf::{Fold, Rows, Shape};
use crate::matrix::Matrix;
use crate::nest::divide;
use crate::product::MULTIPLY_ADD;
use crate::product::block::{Block, DEPTH, Packing};
use crate::split::Split;
use crate::tree::{self, FAN, Tree};
use crate::vector::{Float, MOST_LANES};

/// The most rows and the rough most elements of an unfolded matrix, for the second-level cache.
const UNFOLDED_ROWS: usize = 192;
const UNFOLDED_ELEMENTS: usize = 40 << 10;

/// The most output channels whose weight gradients are summed together.
const FILTERS: usize = 128;

/// The input channels, cut into bundles that are unfolded together. A bundle is several small groups
/// or part of a large one.
#[derive(Clone, Copy)]
struct Bundles {
    groups: Split,
    channels: Split,
}

impl Bundles {
    fn count(self) -> usize {
        self.groups.count() * self.channels.count()
    }

    /// The groups of a bundle, and its channels within each.
    fn part(self, index: usize) -> (Range<usize>, Range<usize>) {
        let (groups, channels) = divide(index, self.channels.count());
        (self.groups.part(groups), self.channels.part(channels))
    }

    fn most_channels(self) -> usize {
        self.groups.size() * self.channels.size()
    }
}

/// A stride of an odd number of cache lines, at which rows do not compete for the same sets.
fn spread<T>(columns: usize) -> usize {
    whole_lines::<T>(columns) | whole_lines::<T>(1)
}

impl<'a, T: Float> Windows<'a, T> {
    fn crew(&self) -> Crew<'a> {
        let g = &self.geometry;
        let unfolded =
            (g.batch * g.groups * self.planes()[1]).saturating_mul(g.input_channels * self.taps());
        // Unfolding an element takes about as long as eight multiply-adds.
        self.engine
            .crew(unfolded.saturating_mul(g.output_channels + 8), MULTIPLY_ADD)
    }

    /// Bundles that fit the cache. If there are enough channels, their number is a multiple of
    /// `shared_by`.
    fn bundles(&self, shared_by: usize) -> Bundles {
        let (groups, channels) = (self.geometry.groups, self.geometry.input_channels);
        let most = (UNFOLDED_ROWS / self.taps()).max(1);
        let cut = |len: usize, most: usize, shared_by| {
            Split::into(len, len.div_ceil(most).next_multiple_of(shared_by), 1)
        };
        match most / channels {
            0 => Bundles {
                groups: Split::by(groups, 1),
                channels: cut(channels, most, shared_by.div_ceil(groups)),
            },
            _ if groups == 1 => Bundles {
                groups: Split::by(1, 1),
                channels: cut(channels, most, shared_by),
            },
            whole => Bundles {
                groups: cut(groups, whole, shared_by),
                channels: Split::by(channels, channels),
            },
        }
    }

    /// The output positions of an image, cut up alike at every thread count.
    fn positions(&self) -> Split {
        let unit = 4 * MOST_LANES;
        let most = (UNFOLDED_ELEMENTS / (self.bundles(1).most_channels() * self.taps()))
            .clamp(1, 16 * unit);
        Split::within(
            self.planes()[1],
            most.next_multiple_of(unit),
            self.engine.leaves.tile_width,
        )
    }

    /// Where a channel of a group starts in a dense `x` or `dx`.
    fn image(&self, x: *mut T, sample: usize, group: usize, channel: usize) -> *mut T {
        let g = &self.geometry;
        x.wrapping_add(
            ((sample * g.groups + group) * g.input_channels + channel) * self.planes()[0],
        )
    }

    /// A group of a dense `y` or `dy`, with a row for each channel.
    fn features(&self, y: *mut T, sample: usize, group: usize) -> Rows<T> {
        let g = &self.geometry;
        Rows::dense(y, self.planes()[1]).at((sample * g.groups + group) * g.output_channels, 0)
    }

    /// A group of a dense `w` or `dw` from a channel on, with a row for each output channel.
    fn filters(&self, w: *mut T, group: usize, channel: usize) -> Rows<T> {
        let g = &self.geometry;
        Rows::dense(w, g.input_channels * self.taps())
            .at(group * g.output_channels, channel * self.taps())
    }

    /// The addend as a row for each channel, if it is a bias that the products can add themselves.
    fn bias(&self) -> Option<Rows<T>> {
        let bias = self.addend.filter(|bias| bias.dtype() == T::DTYPE)?;
        let [0, stride, 0, 0] = self.geometry.strides(bias) else {
            return None;
        };
        Some(Rows {
            start: bias.address::<T>().wrapping_add(bias.pattern().offset()),
            stride,
            step: 0,
        })
    }

    /// `y = w·unfold(x)`.
    pub(super) unsafe fn conv(&self) -> Option<()> {
        let (g, [x, w], taps) = (&self.geometry, self.inputs, self.taps());
        let (bundles, positions, crew) = (self.bundles(1), self.positions(), self.crew());
        let patches = g.batch * bundles.groups.count() * positions.count();
        let filters = Split::into(g.output_channels, crew.size().div_ceil(patches), 2 * TALL);
        let (jobs, stride) = (patches * filters.count(), spread::<T>(positions.size()));
        let scratch = self.engine.scratch(
            crew.at_most(jobs),
            (bundles.most_channels() * taps).checked_mul(stride)?,
        )?;

        // SAFETY: jobs share no element of the output, and the scratch holds any of their patches.
        unsafe {
            let bias = self.bias();
            let accumulates = bias.is_none() && self.start_from_addend();
            let job = |job, matrix: Rows<T>| {
                let (rest, part) = divide(job, filters.count());
                let (rest, span) = divide(rest, positions.count());
                let (sample, groups) = divide(rest, bundles.groups.count());
                let (groups, span, part) = (
                    bundles.groups.part(groups),
                    positions.part(span),
                    filters.part(part),
                );
                for channels in bundles.channels.parts() {
                    let image = self.image(x, sample, groups.start, channels.start);
                    self.unfold(&Patch {
                        image,
                        channels: groups.len() * channels.len(),
                        positions: span.clone(),
                        matrix,
                    });
                    let rows = channels.len() * taps;
                    for (group, depth) in groups.clone().flat_map(|group| {
                        Split::by(rows, DEPTH)
                            .parts()
                            .map(move |depth| (group, depth))
                    }) {
                        let a = self
                            .filters(w, group, channels.start)
                            .at(part.start, depth.start);
                        let b = matrix.at((group - groups.start) * rows + depth.start, 0);
                        let c = self
                            .features(self.output, sample, group)
                            .at(part.start, span.start);
                        let fresh = !accumulates && channels.start == 0 && depth.start == 0;
                        let mut block = Block::term(
                            a.into(),
                            b.into(),
                            c,
                            Shape::new(part.len(), span.len()),
                            depth.len(),
                            fresh,
                        );
                        if fresh {
                            block.addend = bias.map(|bias| {
                                (T::ONE, bias.at(group * g.output_channels + part.start, 0))
                            });
                        }
                        self.multiply_unfolded(&block);
                    }
                }
            };
            scratch.crew.share(jobs, &|member, jobs| {
                jobs.for_each(|each| job(each, Rows::dense(scratch.of(member), stride)))
            });
        }
        Some(())
    }

    unsafe fn multiply_unfolded(&self, block: &Block<T>) {
        let leaves = self.engine.leaves;
        // SAFETY: the caller promises a block of dense operands, whose addend has a weight of 1.
        unsafe {
            if self.geometry.output_channels > 1 {
                return leaves.lay_tiles(block, leaves.tile_width);
            }
            // Depthwise, a tile would have one row.
            if let Some((_, addend)) = block.addend {
                leaves.copy(block.c.into(), addend.into(), block.shape);
            }
            let weights = Matrix {
                strides: [1, 0],
                ..block.a
            };
            leaves.fold(
                Fold::Dot,
                false,
                block.c.start,
                block.addend.is_none(),
                [block.b, weights],
                Shape::new(block.depth, block.shape.columns),
            );
        }
    }

    /// `dx = fold(wᵀ·dy)`.
    pub(super) unsafe fn conv_input_gradient(&self) -> Option<()> {
        let (g, [dy, w], taps, leaves) =
            (&self.geometry, self.inputs, self.taps(), self.engine.leaves);
        let (positions, crew, depths) = (
            self.positions(),
            self.crew(),
            Split::within(g.output_channels, DEPTH, 1),
        );
        let bundles = self.bundles(crew.size().div_ceil(g.batch));
        let factors = |sample, group, channel, position, filter| {
            let a = Matrix::from(self.filters(w, group, channel).at(filter, 0)).transposed();
            (
                a,
                Matrix::from(self.features(dy, sample, group).at(filter, position)),
            )
        };
        let (jobs, stride, (a, b)) = (
            g.batch * bundles.count(),
            spread::<T>(positions.size()),
            factors(0, 0, 0, 0, 0),
        );
        let packing = Packing::best(
            leaves,
            a,
            b,
            Shape::new(bundles.channels.size() * taps, positions.size()),
            depths.size(),
        );
        let unfolded = (bundles.most_channels() * taps).checked_mul(stride)?;
        let scratch = self.engine.scratch(
            crew.at_most(jobs),
            unfolded.checked_add(packing.elements())?,
        )?;

        // SAFETY: jobs share no channel of the output, and the scratch holds any of their patches.
        unsafe {
            let accumulates = self.start_from_addend();
            let job = |job, scratch: *mut T| {
                let (sample, bundle) = divide(job, bundles.count());
                let ((groups, channels), matrix) =
                    (bundles.part(bundle), Rows::dense(scratch, stride));
                let (image, rows) = (
                    self.image(self.output, sample, groups.start, channels.start),
                    channels.len() * taps,
                );
                if !accumulates {
                    image.write_bytes(0, groups.len() * channels.len() * self.planes()[0]);
                }
                for span in positions.parts() {
                    for (group, depth) in groups
                        .clone()
                        .flat_map(|group| depths.parts().map(move |depth| (group, depth)))
                    {
                        let (a, b) =
                            factors(sample, group, channels.start, span.start, depth.start);
                        let c = matrix.at((group - groups.start) * rows, 0);
                        let block = Block::term(
                            a,
                            b,
                            c,
                            Shape::new(rows, span.len()),
                            depth.len(),
                            depth.start == 0,
                        );
                        leaves.multiply(&block, packing, Some(scratch.add(unfolded)));
                    }
                    self.fold(&Patch {
                        image,
                        channels: groups.len() * channels.len(),
                        positions: span,
                        matrix,
                    });
                }
            };
            scratch.crew.share(jobs, &|member, jobs| {
                jobs.for_each(|each| job(each, scratch.of(member)))
            });
        }
        Some(())
    }

    /// `dwᵀ = Σ unfold(x)·dyᵀ`. Of the two factors, `dy` is the cheaper one to transpose.
    pub(super) unsafe fn conv_weight_gradient(&self) -> Option<()> {
        let (g, [x, dy], taps, leaves) =
            (&self.geometry, self.inputs, self.taps(), self.engine.leaves);
        let crew = self.crew();
        let bundles = self.bundles(crew.size());
        let parts = g
            .output_channels
            .div_ceil(FILTERS)
            .max(crew.size().div_ceil(bundles.count()));
        let filters = Split::into(g.output_channels, parts, leaves.tile_width);
        // A term of the sum is some positions of a large image, or several small ones.
        let positions = Split::within(self.planes()[1], DEPTH, MOST_LANES);
        let samples = Split::within(g.batch, DEPTH / positions.size(), 1);
        let (terms, depth) = (
            samples.count() * positions.count(),
            samples.size() * positions.size(),
        );

        let (jobs, rows, stride) = (
            bundles.count() * filters.count(),
            bundles.most_channels() * taps,
            spread::<T>(depth),
        );
        let (block, packed) = (
            whole_lines::<T>(rows * filters.size()),
            filters.size().next_multiple_of(leaves.tile_width) * depth,
        );
        let (unfolded, sums) = (
            rows.checked_mul(stride)?,
            block.checked_mul(tree::blocks(terms, FAN))?,
        );
        let scratch = self.engine.scratch(
            crew.at_most(jobs),
            unfolded.checked_add(sums)?.checked_add(packed)?,
        )?;

        // SAFETY: jobs share no element of the output, and the scratch has the three parts above.
        unsafe {
            let accumulates = self.start_from_addend();
            let job = |job, scratch: *mut T| {
                let (bundle, part) = divide(job, filters.count());
                let ((groups, channels), part) = (bundles.part(bundle), filters.part(part));
                let (matrix, total, panels) = (
                    Rows::dense(scratch, stride),
                    scratch.add(unfolded),
                    scratch.add(unfolded + sums),
                );
                let shape = Shape::new(channels.len() * taps, part.len());
                let of_group =
                    |rows: Rows<T>, group: usize| rows.at((group - groups.start) * shape.rows, 0);
                let term = |term, sum, fresh: bool| {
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
                            for sample in some.clone() {
                                let operands = [
                                    a.at(0, first(sample)).into(),
                                    Matrix {
                                        strides: [0, 1],
                                        ..gradients(sample)
                                    },
                                ];
                                leaves.fold(
                                    Fold::Dot,
                                    true,
                                    c.start,
                                    fresh && sample == some.start,
                                    operands,
                                    Shape::new(shape.rows, span.len()),
                                );
                            }
                            continue;
                        }
                        let width = leaves.tile_width;
                        for (sample, panel) in some.clone().flat_map(|sample| {
                            Split::by(part.len(), width)
                                .parts()
                                .map(move |panel| (sample, panel))
                        }) {
                            let to = Matrix::dense(panels.add(panel.start * depth), width)
                                .at(first(sample), 0);
                            leaves.copy(
                                to,
                                gradients(sample).at(panel.start, 0).transposed(),
                                Shape::new(span.len(), panel.len()),
                            );
                        }
                        leaves.lay_tiles(
                            &Block::term(
                                a.into(),
                                Matrix::dense(panels, width),
                                c,
                                shape,
                                depth,
                                fresh,
                            ),
                            width * depth,
                        );
                    }
                };
                let merge = |sum, other| {
                    leaves.merge(
                        Fold::Sum,
                        sum,
                        other,
                        groups.len() * shape.rows * shape.columns,
                    )
                };
                Tree {
                    run: FAN,
                    term: &term,
                    merge: &merge,
                    block,
                }
                .sum(0..terms, total);

                for group in groups.clone() {
                    let sum = Matrix::from(of_group(Rows::dense(total, shape.columns), group))
                        .transposed();
                    let dw = self
                        .filters(self.output, group, channels.start)
                        .at(part.start, 0)
                        .into();
                    match accumulates {
                        true => leaves.apply(
                            leaves.blend.add.matrix,
                            [T::ZERO; 3],
                            dw,
                            &[dw, sum],
                            shape.transposed(),
                        ),
                        false => leaves.copy(dw, sum, shape.transposed()),
                    }
                }
            };
            scratch
                .crew
                .run(jobs, &|member, each| job(each, scratch.of(member)));
        }
        Some(())
    }
}
