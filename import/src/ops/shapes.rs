//! Operators that read or change dims.

use demitasse_core::Scalar;

use super::slices::Span;
use crate::array::{Array, float};
use crate::error::Result;
use crate::limits;
use crate::operator::{Call, Operator, Outputs, Role, axis_of};

/// The role of each input after the first is to be an option.
pub(crate) fn data_then_options(input: usize) -> Role {
    if input == 0 { Role::Data } else { Role::Host }
}

/// `[x]`, to its dims from axis `start` up to `end`, as i64. Both are clamped as in a slice.
#[derive(Debug)]
pub(crate) struct Shape {
    pub start: i64,
    pub end: i64,
}

impl Shape {
    pub const WHOLE: Self = Self {
        start: 0,
        end: i64::MAX,
    };
}

impl Operator for Shape {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let dims = call.dims(0)?;
        let Span { first, len, .. } = Span::new(dims.len(), self.start, self.end, 1)?;
        Ok(Array::vector(dims[first..][..len].iter().map(|&dim| dim as i64)).into())
    }

    fn role(&self, _: usize) -> Role {
        Role::Dims
    }
}

/// `[x, dims]`. One dim may be -1, for whatever is left.
#[derive(Debug)]
pub(crate) struct Reshape {
    /// Whether a 0 stands for the input's dim on that axis.
    pub zero_copies: bool,
}

impl Operator for Reshape {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let (before, asked) = (call.dims(0)?, call.ints(1)?);
        let misfit = || fault!(Shape, "{before:?} cannot be reshaped to {asked:?}");
        let inferred = asked.iter().position(|&dim| dim == -1);
        let known = asked.iter().enumerate().map(|(axis, &dim)| match dim {
            0 if self.zero_copies => before.get(axis).copied(),
            _ if inferred == Some(axis) => Some(1),
            _ => usize::try_from(dim).ok(),
        });
        let mut dims: Vec<_> = known.collect::<Option<_>>().ok_or_else(misfit)?;
        if let Some(axis) = inferred {
            let rest = before
                .iter()
                .product::<usize>()
                .checked_div(limits::numel(&dims)?);
            dims[axis] = rest.ok_or_else(misfit)?;
        }
        Ok(call.reshape(&dims)?.into())
    }

    fn role(&self, input: usize) -> Role {
        data_then_options(input)
    }
}

/// `[x, axes?]`. With no axes, all those of dim 1 go.
#[derive(Debug)]
pub(crate) struct Squeeze;

impl Operator for Squeeze {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let (dims, axes) = (
            call.dims(0)?,
            call.optional(1, Call::ints)?.unwrap_or_default(),
        );
        let mut goes: Vec<_> = dims
            .iter()
            .map(|&dim| dim == 1 && axes.is_empty())
            .collect();
        for &axis in &axes {
            let place = axis_of(axis, dims.len())?;
            ensure!(
                dims[place] == 1,
                Shape,
                "axis {axis} of {dims:?} cannot be squeezed"
            );
            goes[place] = true;
        }
        let kept = dims.iter().zip(goes).filter(|(_, goes)| !goes);
        Ok(call
            .reshape(&kept.map(|(&dim, _)| dim).collect::<Vec<_>>())?
            .into())
    }

    fn role(&self, input: usize) -> Role {
        data_then_options(input)
    }
}

/// `[x, axes]`, which are the places of the new axes in the result.
#[derive(Debug)]
pub(crate) struct Unsqueeze;

impl Operator for Unsqueeze {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let (before, axes) = (call.dims(0)?, call.ints(1)?);
        let mut dims = vec![None; before.len() + axes.len()];
        for &axis in &axes {
            let place = axis_of(axis, dims.len())?;
            ensure!(
                dims[place].replace(1).is_none(),
                Axis,
                "axis {axis} is named twice"
            );
        }
        let mut before = before.iter().copied();
        let dims: Vec<_> = dims
            .into_iter()
            .filter_map(|dim| dim.or_else(|| before.next()))
            .collect();
        Ok(call.reshape(&dims)?.into())
    }

    fn role(&self, input: usize) -> Role {
        data_then_options(input)
    }
}

/// `[x, order?]`. With no order, the axes are reversed.
#[derive(Debug)]
pub(crate) struct Transpose;

impl Operator for Transpose {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let rank = call.dims(0)?.len();
        let order = call
            .optional(1, Call::ints)?
            .unwrap_or_else(|| (0..rank as i64).rev().collect());
        let order = order
            .into_iter()
            .map(|axis| Ok(axis_of(axis, rank)? as isize));
        let order = order.collect::<Result<Vec<_>>>()?;
        Ok(call.rearrange(|x| x.permute(&order))?.into())
    }

    fn role(&self, input: usize) -> Role {
        data_then_options(input)
    }
}

/// The dims that two others broadcast to.
pub(crate) fn broadcast(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let mut dims = vec![1; a.len().saturating_sub(b.len())];
    dims.extend(b);
    for (dim, &own) in dims.iter_mut().rev().zip(a.iter().rev()) {
        ensure!(
            *dim == own || *dim == 1 || own == 1,
            Shape,
            "{a:?} and {b:?} do not broadcast"
        );
        *dim = if own == 1 { *dim } else { own };
    }
    Ok(dims)
}

/// `[x, dims]`, broadcast together. Of a scalar, it fills a tensor.
#[derive(Debug)]
pub(crate) struct Expand;

impl Operator for Expand {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let (before, asked) = (call.dims(0)?, limits::dims(&call.ints(1)?)?);
        let dims = broadcast(before, &asked)?;
        let result = match limits::numel(&dims)? {
            0 => call.empty(dims),
            numel if numel == before.iter().product() => call.reshape(&dims),
            _ => call.rearrange(|x| x.broadcast_to(&dims)),
        };
        Ok(result?.into())
    }

    fn role(&self, input: usize) -> Role {
        data_then_options(input)
    }
}

/// `[x, counts]`, with a count for each axis.
#[derive(Debug)]
pub(crate) struct Tile;

impl Operator for Tile {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let (before, counts) = (call.dims(0)?, limits::dims(&call.ints(1)?)?);
        ensure!(
            counts.len() == before.len(),
            Shape,
            "{before:?} cannot be tiled by {counts:?}"
        );
        let dims: Vec<_> = before
            .iter()
            .zip(&counts)
            .map(|(dim, &count)| dim.saturating_mul(count))
            .collect();
        let result = match limits::numel(&dims)? {
            0 => call.empty(dims),
            _ => call.rearrange(|x| x.repeat(&counts)),
        };
        Ok(result?.into())
    }

    fn role(&self, input: usize) -> Role {
        data_then_options(input)
    }
}

/// `[start, end, step]`.
#[derive(Debug)]
pub(crate) struct Range;

impl Operator for Range {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let [start, end, step] = [call.scalar(0)?, call.scalar(1)?, call.scalar(2)?];
        let len = match (start, end) {
            (Scalar::Int(start), Scalar::Int(end)) => (i128::from(end) - i128::from(start)) as f64,
            _ => float(end) - float(start),
        } / float(step);
        ensure!(
            len.is_finite(),
            Argument,
            "the range has a step of 0, or no end"
        );
        if limits::numel(&[len.ceil() as usize])? == 0 {
            return Ok(call.empty(vec![0])?.into());
        }
        let range = call
            .ctx
            .with_defaults(call.dtype(0)?, || call.ctx.arange(start, end, step));
        Ok(range?.into())
    }

    fn role(&self, _: usize) -> Role {
        Role::Host
    }
}
