//! Cuts a panel into strips of tiles. One copy of this serves every type.

use super::nest::Nest;
use super::runs::Run;
use super::terms::{BLOCK, Block, block};
use crate::float::loops::{Loop, Offsets, for_each, simplify};

/// The side of a full tile: 16 sums and 8 factors fit the registers of a Cortex-M4F.
pub(super) const TILE: usize = 4;

/// A product whose rows are the samples and the positions of two runs, and whose sums go over the
/// depth and the taps of those runs. Nested loops are listed innermost first.
pub(super) struct Panel {
    start: Offsets,
    rows: [Loop; 3],
    /// The columns of tiles, and a loop around those.
    columns: [Loop; 2],
    /// The innermost is empty if no tap has a source.
    pub terms: [Loop; 3],
    /// The same terms, if they make exactly one block.
    pub only_block: Option<Block>,
    /// Every fourth term, if four divides the innermost loop.
    pub quarter_terms: Option<[Loop; 3]>,
}

/// Tiles side by side, which share their rows.
pub(super) struct Strip<'a> {
    /// The first term of each row, in the first column.
    pub rows: [Offsets; TILE],
    /// The rows and the columns of a tile, each 1 or [`TILE`].
    pub height: usize,
    pub width: usize,
    /// How many tiles, at least one.
    pub count: usize,
    /// From one column to the next.
    pub across: &'a Offsets,
}

impl Panel {
    #[inline(never)]
    pub fn new(nest: &Nest, [down, across]: [&Run; 2]) -> Self {
        let mut rows = [across.positions, down.positions, nest.samples];
        let mut terms = [nest.depth, across.taps, down.taps];
        simplify(&mut rows);
        match terms.iter().all(|each| each.len > 0) {
            true => simplify(&mut terms),
            false => terms = [Loop::of(0, [0; 4]), Loop::ONCE, Loop::ONCE],
        }
        let lens = [terms[0].len, terms[1].len, terms[2].len];
        let is_one_block = (1..=BLOCK).contains(&(lens[0] * lens[1] * lens[2]));
        let quarter = Loop {
            len: lens[0] / TILE,
            step: Offsets::ZERO.advanced(TILE, terms[0].step),
        };
        // A group of a depthwise convolution has too few columns for a tile, so tiles span groups.
        let columns = match nest.columns.len < TILE && nest.groups.len >= TILE {
            true => [nest.groups, nest.columns],
            false => [nest.columns, nest.groups],
        };
        Self {
            start: down.start.advanced(1, across.start),
            rows,
            columns,
            only_block: is_one_block.then(|| block(&terms, lens)),
            quarter_terms: lens[0]
                .is_multiple_of(TILE)
                .then_some([quarter, terms[1], terms[2]]),
            terms,
        }
    }

    /// Visits strips that hold each output once. What does not fill a tile comes a row, or a column,
    /// at a time.
    #[inline(never)]
    pub fn for_each_strip(&self, is_tiled: bool, visit: &dyn Fn(&Strip<'_>)) {
        let [line, outer @ ..] = &self.rows;
        let mut left = line.len * outer[0].len * outer[1].len;
        let mut strip = Strip {
            rows: [Offsets::ZERO; TILE],
            height: 0,
            width: 0,
            count: 0,
            across: &self.columns[0].step,
        };
        for_each(outer, self.start, |&(mut at)| {
            repeat!(line.len => {
                strip.rows[strip.height % TILE] = at;
                strip.height += 1;
                if strip.height == TILE || left < TILE || !is_tiled {
                    self.visit_columns(&mut strip, is_tiled, visit);
                    left -= core::mem::take(&mut strip.height);
                }
                at = at.advanced(1, line.step);
            });
        });
    }

    /// Visits every column of the strip's rows, which it moves.
    #[inline(always)]
    fn visit_columns(&self, strip: &mut Strip<'_>, is_tiled: bool, visit: &dyn Fn(&Strip<'_>)) {
        let [columns, outer] = &self.columns;
        let tiles = if is_tiled { columns.len / TILE } else { 0 };
        let rest = columns.len - tiles * TILE;
        for done in 1..=outer.len {
            if tiles > 0 {
                (strip.width, strip.count) = (TILE, tiles);
                visit(strip);
            }
            if rest > 0 {
                (strip.width, strip.count) = (1, rest);
                strip.advance(tiles * TILE, &columns.step);
                visit(strip);
                strip.advance((tiles * TILE).wrapping_neg(), &columns.step);
            }
            if done < outer.len {
                strip.advance(1, &outer.step);
            }
        }
    }
}

impl Strip<'_> {
    #[inline(never)]
    fn advance(&mut self, count: usize, step: &Offsets) {
        if count != 0 {
            let distance = Offsets::ZERO.advanced(count, *step);
            for row in &mut self.rows {
                *row = row.advanced(1, distance);
            }
        }
    }
}
