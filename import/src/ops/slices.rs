//! Slices, which are views.

use crate::error::Result;
use crate::operator::{Call, Operator, Outputs, Role, axis_of};
use crate::value::Value;

/// Evenly spaced places on one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub first: usize,
    pub len: usize,
    pub step: i64,
}

impl Span {
    /// What Python's `start:end:step` takes from `dim` places.
    pub fn new(dim: usize, start: i64, end: i64, step: i64) -> Result<Self> {
        ensure!(step != 0, Argument, "a slice's step must not be 0");
        let (dim, backward) = (dim as i64, i64::from(step < 0));
        let place = |at: i64| (if at < 0 { at + dim } else { at }).clamp(-backward, dim - backward);
        let distance = (place(end) - place(start)) * step.signum();
        let len = (distance.max(0) as u64).div_ceil(step.unsigned_abs()) as usize;
        let step = if len > 1 { step } else { 1 };
        Ok(Self {
            first: place(start).max(0) as usize,
            len,
            step,
        })
    }

    pub fn whole(dim: usize) -> Self {
        Self {
            first: 0,
            len: dim,
            step: 1,
        }
    }
}

/// The first input's elements in a span of each axis, with the dims `dims`. Those are the spans'
/// lengths, but for axes of dim 1.
pub(crate) fn slice<'c>(
    call: &Call<'_, 'c>,
    spans: &[Span],
    dims: Vec<usize>,
) -> Result<Value<'c>> {
    if dims.contains(&0) {
        return call.empty(dims);
    }
    call.rearrange(|x| {
        let mut x = x.clone();
        for (
            axis,
            &Span {
                mut first,
                len,
                step,
            },
        ) in (0..).zip(spans)
        {
            let (dim, stride) = (x.dim(axis)?, step.unsigned_abs() as usize);
            if step < 0 {
                (x, first) = (x.flip(axis)?, dim - 1 - first);
            }
            if len < dim {
                x = x.slice_step(axis, first..=first + (len - 1) * stride, stride)?;
            }
        }
        x.reshape(&dims)
    })
}

/// `[x, starts, ends, axes?, steps?]`, as in ONNX.
#[derive(Debug)]
pub(crate) struct Slice;

impl Operator for Slice {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let (dims, starts, ends) = (call.dims(0)?, call.ints(1)?, call.ints(2)?);
        let axes = call
            .optional(3, Call::ints)?
            .unwrap_or_else(|| (0..starts.len() as i64).collect());
        let steps = call
            .optional(4, Call::ints)?
            .unwrap_or_else(|| vec![1; starts.len()]);
        ensure!(
            [&ends, &axes, &steps]
                .iter()
                .all(|list| list.len() == starts.len()),
            Shape,
            "a slice needs as many ends, axes and steps as starts"
        );
        let mut spans = vec![None; dims.len()];
        for (at, &axis) in axes.iter().enumerate() {
            let place = axis_of(axis, dims.len())?;
            // Unlike Python's, a backward slice from before the first place takes that place.
            let start = starts[at].max(-(dims[place] as i64));
            let span = Span::new(dims[place], start, ends[at], steps[at])?;
            ensure!(
                spans[place].replace(span).is_none(),
                Axis,
                "axis {axis} is named twice"
            );
        }
        let spans: Vec<_> = spans
            .iter()
            .zip(dims)
            .map(|(span, &dim)| span.unwrap_or(Span::whole(dim)))
            .collect();
        Ok(slice(call, &spans, spans.iter().map(|span| span.len).collect())?.into())
    }

    fn role(&self, input: usize) -> Role {
        if input == 0 { Role::Data } else { Role::Host }
    }
}
