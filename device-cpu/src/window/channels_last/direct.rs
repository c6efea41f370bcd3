//! Convolution as it is defined, on windows that are read where they lie.

use super::panels::{Panels, Windows};
use super::{Layer, Operands};
use crate::microkernel::Shape;
use crate::microkernel::channels_last::HEIGHTS;
use crate::nest::divide;
use crate::product::MULTIPLY_ADD_COST;
use crate::split::Split;
use crate::workers::RANGES_PER_WORKER;

/// The most positions of a job.
const MOST_POSITIONS: usize = 96;

/// The rough most results of a job, which stay in the first-level cache for the stages.
const MOST_RESULTS: usize = 6 << 10;

impl Layer<'_> {
    pub(super) fn direct_panels(&self) -> Panels {
        self.panels(1, self.taps())
    }

    /// # Safety
    ///
    /// `to` has room for this method's weights.
    pub(super) unsafe fn pack_direct(&self, weight: impl Fn([usize; 4]) -> f32, to: *mut f32) {
        let value = |filter, channel, tap| {
            let (down, across) = divide(tap, self.geometry.kernel[1]);
            [weight([filter, channel, down, across])]
        };
        // SAFETY: the caller promises the room.
        unsafe { self.direct_panels().pack(to, value) }
    }

    /// # Safety
    ///
    /// The operands are valid, and `x` has its padding.
    pub(super) unsafe fn direct(&self, operands: &Operands<'_>) {
        let (g, Operands { x, y, .. }, panels) = (&self.geometry, operands, self.direct_panels());
        let (positions, [_, filters]) = (y.place(g.batch, 0, 0), self.channels());
        let work = (positions * filters).saturating_mul(g.input_channels * self.taps());
        let workers = self.driver.workers(work, MULTIPLY_ADD_COST);

        // The larger of `x` and the weights is read once, and the threads divide it.
        let has_more_weights = g.output_channels > positions;
        let widest = if has_more_weights {
            panels.most_filters()
        } else {
            filters
        };
        let most = (MOST_RESULTS / widest).clamp(MOST_POSITIONS / 2, MOST_POSITIONS);
        let spans = Split::within(positions, most - most % HEIGHTS.end(), *HEIGHTS.end());
        let parts = match has_more_weights {
            true => panels.count(),
            false => (RANGES_PER_WORKER * (workers.count() - 1)).div_ceil(spans.count()),
        };
        let parts = Split::into(panels.count(), parts, 1);
        let job = |index| {
            let (span, part) = match has_more_weights {
                true => (index % spans.count(), index / spans.count()),
                false => divide(index, parts.count()),
            };
            let (span, part) = (spans.part(span), parts.part(part));
            let mut corners = [0; MOST_POSITIONS];
            let corners = &mut corners[..span.len()];
            self.find_corners(operands, span.start, corners);
            let results = y.positions.at(span.start, 0);
            let first = panels.panel(part.start).filters.start;
            let mut end = first;
            // SAFETY: the caller's promise. These are windows of `x`, and their rows of `y`.
            unsafe {
                for panel in part.map(|index| panels.panel(index)) {
                    let windows = Windows {
                        x: x.positions.start.add(panel.group * g.input_channels),
                        corners,
                        kernel: g.kernel,
                        gaps: [g.dilation[0].wrapping_mul(x.size[1]), g.dilation[1]]
                            .map(|positions| positions.wrapping_mul(x.pitch())),
                    };
                    let (pack, filter) = ((&panels, operands.weights), panel.filters.start);
                    let bias = Some(operands.bias.add(filter));
                    self.multiply(pack, (&panel, 0), &windows, results.at(0, filter), bias);
                    end = panel.filters.end;
                }
                let shape = Shape::new(span.len(), end - first);
                operands.stages.apply(results.at(0, first).into(), shape);
            }
        };
        // SAFETY: jobs share no element of `y`.
        unsafe { workers.share(spans.count() * parts.count(), &|_, jobs| jobs.for_each(job)) }
    }

    /// Where the windows start in `x`, from the position `first` of `y` on.
    fn find_corners(
        &self,
        Operands { x, y, .. }: &Operands<'_>,
        first: usize,
        corners: &mut [usize],
    ) {
        let (rest, mut column) = divide(first, y.size[1]);
        let ((mut sample, mut row), [down, across]) =
            (divide(rest, y.size[0]), self.geometry.stride);
        for corner in corners {
            *corner = x.place(sample, row * down, column * across) * x.pitch();
            column += 1;
            if column == y.size[1] {
                (row, column) = (row + 1, 0);
            }
            if row == y.size[0] {
                (sample, row) = (sample + 1, 0);
            }
        }
    }
}
