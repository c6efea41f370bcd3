//! Filters, packed in the order in which the micro-kernel reads them.

use std::ops::Range;

use super::Layer;
use crate::microkernel::channels_last::{FilterArgs, HEIGHTS, Taps};
use crate::microkernel::{CACHE_LINE, Rows};
use crate::split::Split;

/// The rough most products that are summed in a register. Their weights stay in the second-level
/// cache while the windows pass.
const BLOCK_DEPTH: usize = 576;

/// Each group's filters are cut into *panels*, as wide as a tile or less. A panel has a *term* for
/// each product that it takes part in. A term is cut into *blocks* of channels, and a block has whole
/// vectors of filters for each tap and channel.
#[derive(Clone, Copy)]
pub(super) struct Panels {
    groups: usize,
    filters: Split,
    terms: usize,
    channels: Split,
    taps: usize,
    /// The filters of a group, and the elements of one's term.
    per_group: usize,
    depth: usize,
    lanes: usize,
}

/// Some filters of one group.
pub(super) struct Panel {
    pub group: usize,
    /// Among those of all groups.
    pub filters: Range<usize>,
    /// Their number, with the zeros that fill the last vector.
    width: usize,
    offset: usize,
}

/// Windows of `x`, to which a panel is applied.
pub(super) struct Windows<'a> {
    /// The first channel of the panel's group.
    pub x: *const f32,
    /// Where each window starts.
    pub corners: &'a [usize],
    /// The rows and columns of taps, and the elements between them.
    pub kernel: [usize; 2],
    pub gaps: [usize; 2],
}

impl Panels {
    /// The number of panels, in all groups.
    pub fn count(&self) -> usize {
        self.groups * self.filters.count()
    }

    /// The most filters of a panel.
    pub fn most_filters(&self) -> usize {
        self.filters.size()
    }

    /// The elements of the pack.
    pub fn len(&self) -> usize {
        self.offset(self.groups, 0)
    }

    fn offset(&self, group: usize, filter: usize) -> usize {
        (group * self.per_group.next_multiple_of(self.lanes) + filter) * self.terms * self.depth
    }

    pub fn panel(&self, index: usize) -> Panel {
        let (group, part) = (index / self.filters.count(), index % self.filters.count());
        let (own, before) = (self.filters.part(part), group * self.per_group);
        Panel {
            group,
            filters: before + own.start..before + own.end,
            width: own.len().next_multiple_of(self.lanes),
            offset: self.offset(group, own.start),
        }
    }

    /// Writes a pack. `values(filter, channel, tap)` gives an element of each term.
    ///
    /// # Safety
    ///
    /// `to` has room for the pack, which has that many terms.
    pub unsafe fn pack<const TERMS: usize>(
        &self,
        to: *mut f32,
        values: impl Fn(usize, usize, usize) -> [f32; TERMS],
    ) {
        for panel in (0..self.count()).map(|index| self.panel(index)) {
            let mut place = panel.offset;
            for block in self.channels.parts() {
                for (tap, channel) in
                    (0..self.taps).flat_map(|tap| block.clone().map(move |it| (tap, it)))
                {
                    for filter in panel.filters.start..panel.filters.start + panel.width {
                        let terms = match panel.filters.contains(&filter) {
                            true => values(filter, channel, tap),
                            false => [0.0; TERMS],
                        };
                        for (term, value) in terms.into_iter().enumerate() {
                            // SAFETY: this is within the panel.
                            unsafe { to.add(place + term * self.depth * panel.width).write(value) };
                        }
                        place += 1;
                    }
                }
            }
        }
    }
}

impl Layer<'_> {
    pub(super) fn panels(&self, terms: usize, taps: usize) -> Panels {
        let (g, kernels) = (&self.geometry, self.driver.kernels);
        Panels {
            groups: g.groups,
            filters: Split::within(g.output_channels, kernels.tile_width, kernels.lanes),
            terms,
            channels: Split::within(g.input_channels, BLOCK_DEPTH / taps, 1),
            taps,
            per_group: g.output_channels,
            depth: g.input_channels * taps,
            lanes: kernels.lanes,
        }
    }

    /// Sets `y`, with a row for each window, to their products with a term of a panel, plus the bias.
    ///
    /// # Safety
    ///
    /// `weights` is the pack of `panels`, the windows have its taps, and all operands are valid.
    pub(super) unsafe fn multiply(
        &self,
        (panels, weights): (&Panels, *const f32),
        (panel, term): (&Panel, usize),
        windows: &Windows<'_>,
        y: Rows<f32>,
        bias: Option<*const f32>,
    ) {
        // Tiles are as even as can be: the first are one row taller than the rest.
        let count = windows.corners.len();
        let tiles = count.div_ceil(*HEIGHTS.end());
        let (height, taller) = match count / tiles {
            height if HEIGHTS.contains(&height) => (height, count % tiles),
            _ => (*HEIGHTS.start(), 0),
        };
        let row_bytes = panel.width * size_of::<f32>();
        let mut args = FilterArgs {
            x: windows.x,
            corners: windows.corners,
            taps: Taps {
                counts: windows.kernel,
                strides: windows.gaps,
                run: 0,
            },
            panel: weights.wrapping_add(panel.offset + term * panels.depth * panel.width),
            width: panel.filters.len(),
            y,
            addend: bias.map(|bias| Rows::dense(bias.cast_mut(), 0)),
            ahead: std::ptr::null(),
            pace: row_bytes.div_ceil(tiles).min(2 * CACHE_LINE),
        };
        for block in panels.channels.parts() {
            let ([down, across], run) = (windows.kernel, block.len());
            (args.taps.counts, args.taps.run) = match windows.gaps[1] == run {
                true => ([down, 1], across * run),
                false => ([down, across], run),
            };
            let next = args.panel.wrapping_add(args.taps.depth() * panel.width);
            args.ahead = next.cast();
            let border = taller * (height + 1);
            for (rows, height) in [(0..border, height + 1), (border..count, height)] {
                if rows.is_empty() {
                    continue;
                }
                let kernels = &self.kernels.filters[height - HEIGHTS.start()];
                // SAFETY: the caller's promise, and the micro-kernel is the one for the panel's width.
                unsafe {
                    kernels[panel.width / panels.lanes - 1](&FilterArgs {
                        x: windows.x.add(block.start),
                        corners: &windows.corners[rows.clone()],
                        y: y.at(rows.start, 0),
                        addend: args.addend.map(|addend| addend.at(rows.start, 0)),
                        ..args
                    })
                };
                args.ahead = args
                    .ahead
                    .wrapping_add(taller * args.taps.depth() * args.pace);
            }
            (args.panel, args.addend) = (next, Some(y));
        }
    }
}
