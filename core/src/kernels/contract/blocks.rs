//! Cuts the output of a contraction into blocks. One copy of this serves every dtype.

use crate::device::{Contraction, Loop, Offsets};

/// A row of this length repays the work of starting it.
const LONG_ROW: usize = 8;

/// Some elements of the output. Only in a matrix product has it more than one row.
#[derive(Clone, Copy)]
pub(super) struct OutputBlock {
    pub at: Offsets,
    pub width: usize,
    pub height: usize,
}

/// The loops along which the output varies.
pub(super) struct OutputBlocks<'a> {
    /// Innermost first. Blocks span the first two.
    inner: [&'a Loop; 3],
    outer: &'a [Loop],
    /// How many loops there are, without a third that runs once.
    levels: usize,
    width: usize,
    height: usize,
}

impl<'a> OutputBlocks<'a> {
    /// Blocks of at most this size. Those of one row lie along whichever loop suits them best.
    #[inline(never)]
    pub fn of(contraction: &'a Contraction, (height, width): (usize, usize)) -> Self {
        let batch = contraction.batch();
        let (third, outer) = batch.split_first().unwrap_or((&Loop::ONCE, &[]));
        let mut inner = [&contraction.columns, &contraction.rows, third];
        if height == 1 {
            let mut best = 0;
            for place in 1..inner.len() {
                if inner[place].len > 1
                    && (inner[best].len == 1
                        || cost_as_row(inner[place]) < cost_as_row(inner[best]))
                {
                    best = place;
                }
            }
            inner.swap(0, best);
        }
        Self {
            inner,
            outer,
            levels: 2 + batch.len(),
            width,
            height,
        }
    }

    /// The loop along the rows of the blocks.
    pub fn across(&self) -> &'a Loop {
        self.inner[0]
    }

    /// The loop along their columns.
    pub fn down(&self) -> &'a Loop {
        self.inner[1]
    }

    #[inline(never)]
    pub fn for_each(&self, visit: &dyn Fn(&OutputBlock)) {
        self.for_each_within(self.levels, &Offsets::default(), visit);
    }

    /// Visits the blocks of the innermost `levels` loops.
    fn for_each_within(&self, levels: usize, start: &Offsets, visit: &dyn Fn(&OutputBlock)) {
        let [across, down, third] = self.inner;
        if levels > 2 {
            let outermost = self.outer.get(levels.wrapping_sub(4)).unwrap_or(third);
            for iteration in 0..outermost.len as isize {
                self.for_each_within(
                    levels - 1,
                    &start.advanced(iteration, outermost.step),
                    visit,
                );
            }
            return;
        }
        let (mut row, mut column) = (0, 0);
        while row < down.len {
            let block = OutputBlock {
                at: (start.advanced(row as isize, down.step))
                    .advanced(column as isize, across.step),
                width: self.width.min(across.len - column),
                height: self.height.min(down.len - row),
            };
            visit(&block);
            column += block.width;
            if column == across.len {
                (row, column) = (row + block.height, 0);
            }
        }
    }
}

/// The best loop for the rows of blocks is long, and among the long ones has the shortest strides.
fn cost_as_row(each: &Loop) -> (usize, usize) {
    let strides = reach(&each.step).saturating_add(each.step.output.unsigned_abs());
    (LONG_ROW.saturating_sub(each.len), strides)
}

/// How far a step moves in the factors.
pub(super) fn reach(step: &Offsets) -> usize {
    step.a.unsigned_abs().saturating_add(step.b.unsigned_abs())
}
