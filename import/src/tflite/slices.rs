//! TensorFlow's ways to name a slice.

use super::lowering::Lowering;
use crate::error::Result;
use crate::operator::{Call, Operator, Outputs, Role, axis_of};
use crate::ops::{Span, data_then_options, slice};

pub(super) fn strided_slice(op: &mut Lowering<'_, '_>) -> Result {
    let options = op.options(32)?;
    let mask = |field| options.get(field).map(Mask);
    let masks = StridedSlice {
        from_start: mask(0)?,
        to_end: mask(1)?,
        ellipsis: mask(2)?,
        new_axis: mask(3)?,
        shrinks: mask(4)?,
        ends_are_offsets: options.get(5)?,
    };
    op.direct(masks, 4)
}

/// A bit for each item of an index expression.
#[derive(Clone, Copy, Debug)]
struct Mask(i32);

impl Mask {
    fn has(self, item: usize) -> bool {
        item < 32 && self.0 >> item & 1 == 1
    }
}

/// `[x, starts, ends, steps]`: a Python index expression, such as `x[1, ..., None, :-1]`. Each of its
/// items has a place in the three lists, and a bit in each mask.
#[derive(Debug)]
struct StridedSlice {
    from_start: Mask,
    to_end: Mask,
    ellipsis: Mask,
    new_axis: Mask,
    /// The item is one index, whose axis goes.
    shrinks: Mask,
    ends_are_offsets: bool,
}

impl StridedSlice {
    fn span(&self, item: usize, dim: usize, [start, end, step]: [i64; 3]) -> Result<Span> {
        let (first, last) = if step < 0 {
            (i64::MAX, i64::MIN)
        } else {
            (0, i64::MAX)
        };
        let start = if self.from_start.has(item) {
            first
        } else {
            start
        };
        let begun = Span::new(dim, start, last, step)?;
        if self.shrinks.has(item) {
            let is_inside =
                self.from_start.has(item) || (-(dim as i64)..dim as i64).contains(&start);
            ensure!(
                is_inside && dim > 0,
                Index,
                "the index {start} is outside a dim of {dim}"
            );
            return Ok(Span {
                len: 1,
                step: 1,
                ..begun
            });
        }
        match (self.to_end.has(item), self.ends_are_offsets) {
            (true, _) => Ok(begun),
            (_, true) => Span::new(dim, start, end.saturating_add(begun.first as i64), step),
            (_, false) => Span::new(dim, start, end, step),
        }
    }
}

impl Operator for StridedSlice {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let (before, starts, ends, steps) =
            (call.dims(0)?, call.ints(1)?, call.ints(2)?, call.ints(3)?);
        let items = starts.len();
        ensure!(
            [ends.len(), steps.len()] == [items; 2],
            Shape,
            "a slice needs as many ends and steps as starts"
        );
        ensure!(
            self.ellipsis.0.count_ones() <= 1,
            Argument,
            "a slice may have only one ellipsis"
        );
        let indexed = (0..items)
            .filter(|&item| !self.ellipsis.has(item) && !self.new_axis.has(item))
            .count();
        ensure!(
            indexed <= before.len(),
            Shape,
            "{before:?} has too few axes for {indexed} indexes"
        );

        let (mut spans, mut dims) = (Vec::new(), Vec::new());
        let take_whole = |spans: &mut Vec<_>, dims: &mut Vec<_>, count: usize| {
            let whole = &before[spans.len()..][..count];
            spans.extend(whole.iter().copied().map(Span::whole));
            dims.extend(whole);
        };
        for item in 0..items {
            if self.ellipsis.has(item) {
                take_whole(&mut spans, &mut dims, before.len() - indexed);
            } else if self.new_axis.has(item) {
                dims.push(1);
            } else {
                let span = self.span(
                    item,
                    before[spans.len()],
                    [starts[item], ends[item], steps[item]],
                )?;
                dims.extend((!self.shrinks.has(item)).then_some(span.len));
                spans.push(span);
            }
        }
        let left = before.len() - spans.len();
        take_whole(&mut spans, &mut dims, left);
        Ok(slice(call, &spans, dims)?.into())
    }

    fn role(&self, input: usize) -> Role {
        data_then_options(input)
    }
}

/// `[x, starts, sizes]`. A size of -1 takes the rest of its axis.
#[derive(Debug)]
pub(super) struct SliceBySize;

impl Operator for SliceBySize {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let (dims, starts, sizes) = (call.dims(0)?, call.ints(1)?, call.ints(2)?);
        let span = |axis: usize| {
            let first = usize::try_from(*starts.get(axis)?).ok()?;
            let rest = dims.get(axis)?.checked_sub(first)?;
            let len = match *sizes.get(axis)? {
                -1 => rest,
                size => usize::try_from(size).ok().filter(|&len| len <= rest)?,
            };
            Some(Span {
                first,
                len,
                step: 1,
            })
        };
        let spans: Option<Vec<_>> = (0..dims.len().max(starts.len()).max(sizes.len()))
            .map(span)
            .collect();
        let spans = spans
            .ok_or_else(|| fault!(Shape, "{dims:?} has no slice of {sizes:?} from {starts:?}"))?;
        Ok(slice(call, &spans, spans.iter().map(|span| span.len).collect())?.into())
    }

    fn role(&self, input: usize) -> Role {
        data_then_options(input)
    }
}

/// `[x, axes]`.
#[derive(Debug)]
pub(super) struct Reverse;

impl Operator for Reverse {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let dims = call.dims(0)?;
        let mut spans: Vec<_> = dims.iter().copied().map(Span::whole).collect();
        for axis in call.ints(1)? {
            let axis = axis_of(axis, dims.len())?;
            spans[axis] = Span::new(dims[axis], i64::MAX, i64::MIN, -1)?;
        }
        Ok(slice(call, &spans, dims.to_vec())?.into())
    }

    fn role(&self, input: usize) -> Role {
        data_then_options(input)
    }
}
