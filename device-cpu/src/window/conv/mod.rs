//! Convolution and its two gradients, as matrix products with a few unfolded windows at a time.

mod forward;
mod input_gradient;
mod unfold;
mod weight_gradient;

use std::ops::Range;

use super::Windows;
use crate::driver::whole_cache_lines;
use crate::matrix::Matrix;
use crate::microkernel::{Rows, Shape};
use crate::nest::divide;
use crate::product::MULTIPLY_ADD_COST;
use crate::product::gemm::DEPTH;
use crate::split::Split;
use crate::tree::FAN_IN;
use crate::vector::{Float, MOST_LANES};
use crate::workers::Workers;

/// The most rows and the rough most elements of an unfolded matrix, for the second-level cache.
const UNFOLDED_ROWS: usize = 192;
const UNFOLDED_ELEMENTS: usize = 40 << 10;

/// The most columns of an unfolded matrix.
const MOST_POSITIONS: usize = 64 * MOST_LANES;

/// The most output channels whose partial sums are kept together.
const FILTERS: usize = 128;

/// The most matrix products that are added one after another. More go through a tree.
const SHORT_SUM: usize = 2 * FAN_IN;

/// The input channels, cut into bundles that are unfolded together. A bundle is several small
/// groups or part of a large one. A large kernel is unfolded a run of taps at a time, for one
/// channel, so that no product is deeper than [`DEPTH`].
#[derive(Clone, Copy)]
struct Bundles {
    groups: Split,
    channels: Split,
    taps: Split,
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

    /// The most rows of an unfolded matrix.
    fn most_rows(self) -> usize {
        self.most_channels() * self.taps.size()
    }
}

/// A stride of an odd number of cache lines, at which rows do not compete for the same sets.
pub(super) fn odd_line_stride<T>(columns: usize) -> usize {
    whole_cache_lines::<T>(columns) | whole_cache_lines::<T>(1)
}

impl<'a, T: Float> Windows<'a, T> {
    fn workers(&self) -> Workers<'a> {
        let g = &self.geometry;
        let unfolded =
            (g.batch * g.groups * self.planes()[1]).saturating_mul(g.input_channels * self.taps());
        // Unfolding an element takes about as long as eight multiply-adds.
        self.driver.workers(
            unfolded.saturating_mul(g.output_channels + 8),
            MULTIPLY_ADD_COST,
        )
    }

    /// Bundles that fit the cache. If there are enough channels, their number is a multiple of
    /// `shared_by`.
    fn bundles(&self, shared_by: usize) -> Bundles {
        let (groups, channels) = (self.geometry.groups, self.geometry.input_channels);
        let most = (UNFOLDED_ROWS / self.taps()).max(1);
        let cut = |len: usize, most: usize, shared_by| {
            Split::into(len, len.div_ceil(most).next_multiple_of(shared_by), 1)
        };
        let (groups, channels) = match most / channels {
            0 => (
                Split::by(groups, 1),
                cut(channels, most, shared_by.div_ceil(groups)),
            ),
            _ if groups == 1 => (Split::by(1, 1), cut(channels, most, shared_by)),
            whole => (cut(groups, whole, shared_by), Split::by(channels, channels)),
        };
        Bundles {
            groups,
            channels,
            taps: Split::within(self.taps(), DEPTH, 1),
        }
    }

    /// The output positions of an image, cut up alike at every thread count.
    fn positions(&self) -> Split {
        let unit = 4 * MOST_LANES;
        let most = (UNFOLDED_ELEMENTS / self.bundles(1).most_rows()).clamp(1, MOST_POSITIONS);
        Split::within(
            self.planes()[1],
            most.next_multiple_of(unit),
            self.driver.kernels.tile_width,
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

    /// Sets `to` to `sum`, plus the addend if there is one.
    unsafe fn store(&self, to: Rows<T>, sum: Matrix, addend: Option<Rows<T>>, shape: Shape) {
        let kernels = self.driver.kernels;
        // SAFETY: the caller promises matrices of this shape.
        unsafe {
            match addend {
                Some(addend) => {
                    let (add, inputs) = (kernels.basic.add.matrix, [addend.into(), sum]);
                    kernels.apply(add, [T::ZERO; 3], to.into(), &inputs, shape)
                }
                None => kernels.copy(to.into(), sum, shape),
            }
        }
    }
}
