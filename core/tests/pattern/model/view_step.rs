//! View operations, each defined by where it takes every element from.

use demitasse_core::pattern::Pattern;
use demitasse_core::{ErrorKind, Result};

use super::Source;
use super::slow::{Slow, count, flatten, probes, unflatten};

#[derive(Clone, Debug)]
pub enum ViewStep {
    Slice(isize, usize, usize, usize),
    Select(isize, usize),
    Transpose(isize, isize),
    TransposeR(usize, usize),
    SwapRaxes(usize, usize, bool),
    Permute(Vec<isize>),
    Flip(isize),
    Squeeze(isize),
    SqueezeR(usize),
    SqueezeAll,
    Unsqueeze(isize),
    UnsqueezeR(usize),
    Diagonal(isize, isize),
    View(Vec<usize>),
}

/// An axis of a view: its dim, and how far one step moves along some axes of the parent.
type Axis = (i128, Vec<(usize, i128)>);

impl ViewStep {
    /// A step that usually suits `dims`.
    pub fn draw(source: &mut Source, dims: &[i128]) -> Self {
        let rank = dims.len();
        let spell = |source: &mut Source, axis: usize, rank: usize| {
            let spelt = axis.wrapping_sub(source.pick(&[0, rank]));
            source.or_wild(spelt) as isize
        };
        let (a, b) = (source.below(rank.max(1)), source.below(rank.max(1)));
        let dim = dims.get(a).map_or(1, |&dim| dim as usize);
        let axis = spell(source, a, rank);
        match source.below(18) {
            0..4 => {
                let start = source.index(dim.div_ceil(2));
                let end = dim - source.index((dim - start).div_ceil(2));
                let step = match source.one_in(8) {
                    true => source.magnitude(dim),
                    false => source.pick(&[1, 1, 2, 3]),
                };
                let [start, end, step] = [start, end, step].map(|n| source.or_wild(n));
                Self::Slice(axis, start, end, step)
            }
            4 => {
                let index = source.index(dim + 1);
                Self::Select(axis, source.or_wild(index))
            }
            5 => Self::Transpose(axis, spell(source, b, rank)),
            6 if source.one_in(2) => Self::TransposeR(source.or_wild(a), source.below(7)),
            6 => Self::SwapRaxes(source.or_wild(a), source.below(7), source.one_in(2)),
            7 => {
                let len = if source.one_in(8) {
                    source.below(9)
                } else {
                    rank
                };
                let order = source.order(len).into_iter();
                Self::Permute(order.map(|axis| spell(source, axis, rank)).collect())
            }
            8 => Self::Flip(axis),
            9 => Self::Squeeze(axis),
            10 if source.one_in(2) => Self::SqueezeAll,
            10 => Self::SqueezeR(source.or_wild(a)),
            11 => {
                let place = source.below(rank + 2);
                Self::Unsqueeze(spell(source, place, rank + 1))
            }
            12 => {
                let raxis = source.below(rank + 2);
                Self::UnsqueezeR(source.or_wild(raxis))
            }
            13 => Self::Diagonal(axis, spell(source, b, rank)),
            _ => Self::View(regrouped(source, dims)),
        }
    }

    /// What the library does.
    pub fn apply(&self, parent: &Pattern) -> Result<Pattern> {
        match *self {
            Self::Slice(axis, start, end, step) => parent.slice(axis, start, end, step),
            Self::Select(axis, index) => parent.select(axis, index),
            Self::Transpose(a, b) => parent.transpose(a, b),
            Self::TransposeR(a, b) => parent.transpose_r(a, b),
            Self::SwapRaxes(a, b, may_add_axes) => parent.swap_raxes(a, b, may_add_axes),
            Self::Permute(ref axes) => parent.permute(axes),
            Self::Flip(axis) => parent.flip(axis),
            Self::Squeeze(axis) => parent.squeeze(axis),
            Self::SqueezeR(raxis) => parent.squeeze_r(raxis),
            Self::SqueezeAll => Ok(parent.squeeze_all()),
            Self::Unsqueeze(axis) => parent.unsqueeze(axis),
            Self::UnsqueezeR(raxis) => parent.unsqueeze_r(raxis),
            Self::Diagonal(a, b) => parent.diagonal(a, b),
            Self::View(ref dims) => parent.view(dims),
        }
    }

    /// What it should do.
    pub fn expect(&self, source: &mut Source, parent: &Slow) -> Result<Slow, ErrorKind> {
        let (dims, rank) = (&parent.dims, parent.dims.len());
        let mut axes: Vec<Axis> = (0..rank).map(|a| (dims[a], vec![(a, 1)])).collect();
        let mut origin = vec![0; rank];
        let trivial = || (1, vec![]);
        match *self {
            Self::Transpose(-1 | 0, -1 | 0)
            | Self::Flip(-1 | 0)
            | Self::Squeeze(-1 | 0)
            | Self::SqueezeR(0)
            | Self::SwapRaxes(0, 0, _)
                if rank == 0 => {}
            Self::Slice(axis, start, end, step) => {
                let a = from_left(axis, rank)?;
                let [start, end, step] = [start, end, step].map(|n| n as i128);
                require(step > 0, ErrorKind::Argument)?;
                require(start < end && end <= dims[a], ErrorKind::Index)?;
                axes[a] = ((end - start + step - 1) / step, vec![(a, step)]);
                origin[a] = start;
            }
            Self::Select(axis, index) => {
                let a = from_left(axis, rank)?;
                origin[a] = index as i128;
                require(origin[a] < axes.remove(a).0, ErrorKind::Index)?;
            }
            Self::Transpose(a, b) => axes.swap(from_left(a, rank)?, from_left(b, rank)?),
            Self::TransposeR(a, b) => {
                require(a < 6 && b < 6, ErrorKind::Axis)?;
                axes.reverse();
                axes.resize_with(rank.max(a + 1).max(b + 1), trivial);
                axes.swap(a, b);
                axes.reverse();
            }
            Self::SwapRaxes(a, b, may_add_axes) => {
                let limit = if may_add_axes { 6 } else { rank };
                require(a < limit && b < limit, ErrorKind::Axis)?;
                axes.reverse();
                axes.resize_with(6, trivial);
                axes.swap(a, b);
                while axes.len() > rank && axes.pop_if(|axis| axis.0 == 1).is_some() {}
                axes.reverse();
            }
            Self::Permute(ref order) => {
                let order = order.iter().map(|&axis| from_left(axis, rank));
                let order = order.collect::<Result<Vec<_>, _>>()?;
                let is_whole = order.len() == rank && (0..rank).all(|a| order.contains(&a));
                require(is_whole, ErrorKind::Axis)?;
                axes = order.iter().map(|&a| axes[a].clone()).collect();
            }
            Self::Flip(axis) => {
                let a = from_left(axis, rank)?;
                (axes[a].1, origin[a]) = (vec![(a, -1)], dims[a] - 1);
            }
            Self::Squeeze(axis) => {
                require(axes.remove(from_left(axis, rank)?).0 == 1, ErrorKind::Shape)?;
            }
            Self::SqueezeR(raxis) => {
                require(raxis < rank, ErrorKind::Axis)?;
                require(axes.remove(rank - 1 - raxis).0 == 1, ErrorKind::Shape)?;
            }
            Self::SqueezeAll => axes.retain(|axis| axis.0 > 1),
            Self::Unsqueeze(axis) => {
                require(rank < 6, ErrorKind::TooManyAxes)?;
                axes.insert(from_left(axis, rank + 1)?, trivial());
            }
            Self::UnsqueezeR(raxis) => {
                require(raxis <= rank, ErrorKind::Axis)?;
                require(rank < 6, ErrorKind::TooManyAxes)?;
                axes.insert(rank - raxis, trivial());
            }
            Self::Diagonal(a, b) => {
                let (a, b) = (from_left(a, rank)?, from_left(b, rank)?);
                require(a != b, ErrorKind::Axis)?;
                axes.retain(|axis| axis.1[0].0 != a && axis.1[0].0 != b);
                axes.push((dims[a].min(dims[b]), vec![(a, 1), (b, 1)]));
            }
            Self::View(ref dims) => return reshaped(source, parent, dims),
        }
        let dims: Vec<_> = axes.iter().map(|axis| axis.0).collect();
        Ok(Slow::through(&dims, |index| {
            let mut in_parent = origin.clone();
            for (i, (_, moves)) in index.iter().zip(&axes) {
                moves.iter().for_each(|&(a, step)| in_parent[a] += i * step);
            }
            parent.at(&in_parent)
        }))
    }
}

fn require(condition: bool, otherwise: ErrorKind) -> Result<(), ErrorKind> {
    condition.then_some(()).ok_or(otherwise)
}

/// `axis` counted from the left.
pub fn from_left(axis: isize, rank: usize) -> Result<usize, ErrorKind> {
    let is_named = |&a: &usize| axis == a as isize || axis == a as isize - rank as isize;
    (0..rank).find(is_named).ok_or(ErrorKind::Axis)
}

/// Tries the only strides that could work on every element. When there are too many to list, it is
/// enough to try where either set of dims starts a new row.
fn reshaped(source: &mut Source, parent: &Slow, dims: &[usize]) -> Result<Slow, ErrorKind> {
    let dims: Vec<_> = dims.iter().map(|&dim| dim as i128).collect();
    require(dims.len() <= 6, ErrorKind::TooManyAxes)?;
    require(count(&dims) == parent.numel(), ErrorKind::Shape)?;
    let in_parent = |index: &[i128]| parent.at(&unflatten(&parent.dims, flatten(&dims, index)));
    let view = Slow::through(&dims, in_parent);
    for probed in [&parent.dims, &dims] {
        for index in probes(source, probed) {
            let index = unflatten(&dims, flatten(probed, &index));
            require(view.at(&index) == in_parent(&index), ErrorKind::NoView)?;
        }
    }
    Ok(view)
}

/// Other dims, usually for as many elements: the factors of `dims`, grouped anew.
fn regrouped(source: &mut Source, dims: &[i128]) -> Vec<usize> {
    let mut factors = vec![];
    for &dim in dims {
        let mut rest = dim as usize;
        for factor in source.pick(&[[2, 3, 2, 5, 7], [5, 3, 3, 2, 2], [4, 256, 3, 2, 11]]) {
            if rest.is_multiple_of(factor) {
                factors.push(factor);
                rest /= factor;
            }
        }
        factors.push(rest);
    }
    if source.one_in(4) {
        factors = source
            .order(factors.len())
            .iter()
            .map(|&i| factors[i])
            .collect();
    }
    let most_axes = source.pick(&[6, 6, 6, 7]);
    let mut regrouped: Vec<usize> = vec![];
    for factor in factors {
        let is_full = regrouped.len() == most_axes;
        match regrouped.last_mut() {
            Some(last) if is_full || !source.one_in(2) => *last *= factor,
            _ => regrouped.push(factor),
        }
    }
    if source.one_in(16) {
        regrouped.push(source.word());
    }
    regrouped
}

/// The end of a short chain of views of `base`, and the steps that made it.
pub fn chain(source: &mut Source, base: &Slow) -> (Slow, Vec<ViewStep>) {
    let (mut view, mut steps) = (base.clone(), vec![]);
    for _ in 0..1 + source.below(5) {
        let step = ViewStep::draw(source, &view.dims);
        if let Ok(next) = step.apply(&view.real()) {
            view = Slow::of(&next);
            steps.push(step);
        }
    }
    (view, steps)
}
