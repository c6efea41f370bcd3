//! Work along axes.

use demitasse_core::{DType, Tensor};

use crate::error::Result;
use crate::onnx::formula::{Formula, run_on};
use crate::onnx::node::Node;
use crate::operator::{Call, Operator, Role, axis_of};
use crate::ops::{ArgExtreme, CumSum, Reduce, Reduction, Softmax, Unary};

/// The axes became an input in the opset `since`.
fn options(node: &mut Node, reduction: Reduction, since: i64) -> Result<Reduce> {
    node.input_from_attribute("axes", since)?;
    let (keep, none_means_all) = (
        node.flag("keepdims", true)?,
        !node.flag("noop_with_empty_axes", false)?,
    );
    Ok(Reduce {
        reduction,
        keep,
        none_means_all,
    })
}

pub(crate) fn reduce(node: &mut Node, reduction: Reduction) -> Result {
    let reduce = options(node, reduction, 18)?;
    node.apply(reduce)
}

pub(crate) fn sum(node: &mut Node) -> Result {
    let sum = options(node, Reduction::Sum, 13)?;
    node.apply(sum)
}

fn sum_of(node: &mut Node, term: Unary) -> Result {
    let (sum, terms) = (
        options(node, Reduction::Sum, 18)?,
        node.step(term, [node.input(0)?])?,
    );
    node.finish(sum, [Some(terms), node.optional(1)])
}

pub(crate) fn l1(node: &mut Node) -> Result {
    sum_of(node, Unary::Abs)
}

pub(crate) fn sum_square(node: &mut Node) -> Result {
    sum_of(node, Unary::Square)
}

pub(crate) fn l2(node: &mut Node) -> Result {
    let sums = node.step_as(sum_square, node.inputs.clone())?;
    // As in PyTorch, the norm of zeros has a gradient of 0, where a plain root's would be NaN.
    let root = Formula::of_one(|sums| {
        let is_zero = sums.eq(0)?;
        sums.masked_fill(&is_zero, 1)?
            .sqrt()?
            .masked_fill(&is_zero, 0)
    });
    node.finish(root, [sums])
}

pub(crate) fn log_sum(node: &mut Node) -> Result {
    let sum = options(node, Reduction::Sum, 18)?;
    let sums = node.step(sum, node.inputs.clone())?;
    node.finish(Unary::Log, [sums])
}

pub(crate) fn log_sum_exp(node: &mut Node) -> Result {
    let Reduce {
        keep,
        none_means_all,
        ..
    } = options(node, Reduction::Sum, 18)?;
    node.compute(&[Role::Data, Role::Host], move |call| {
        let (x, axes) = (
            call.tensor(0)?,
            call.optional(1, Call::ints)?.unwrap_or_default(),
        );
        if axes.is_empty() && !none_means_all {
            return Ok(x.into());
        }
        Ok(x.logsumexp(places(&axes, &x)?, keep)?.into())
    })
}

/// The axes of `x` that a file names.
pub(super) fn places(axes: &[i64], x: &Tensor<'_>) -> Result<Vec<isize>> {
    axes.iter()
        .map(|&axis| Ok(axis_of(axis, x.rank())? as isize))
        .collect()
}

pub(crate) fn arg_extreme(node: &mut Node, greatest: bool) -> Result {
    let (axis, keep) = (node.int("axis", 0)?, node.flag("keepdims", true)?);
    let last = node.flag("select_last_index", false)?;
    node.apply(ArgExtreme {
        greatest,
        axis,
        keep,
        last,
        dtype: DType::I64,
    })
}

pub(crate) fn cumsum(node: &mut Node) -> Result {
    let (exclusive, reverse) = (node.flag("exclusive", false)?, node.flag("reverse", false)?);
    node.apply(CumSum { exclusive, reverse })
}

fn axis(node: &mut Node) -> Result<i64> {
    node.int("axis", if node.opset < 13 { 1 } else { -1 })
}

/// Applies an operator that works along an axis. Before opset 13, that axis and all after it count as one.
fn along_axis<O: Operator>(node: &mut Node, axis: i64, operator: impl Fn(i64) -> O) -> Result {
    if node.opset >= 13 || axis == -1 {
        return node.apply(operator(axis));
    }
    let along_last = operator(-1);
    node.compute(&[], move |call| {
        let x = call.tensor(0)?;
        let rows = x.flatten(axis_of(axis, x.rank())? as isize, -1)?;
        Ok(run_on(&along_last, &[&rows])?.reshape(x.dims())?.into())
    })
}

pub(crate) fn softmax(node: &mut Node, log: bool) -> Result {
    let axis = axis(node)?;
    softmax_along(node, axis, log)
}

pub(super) fn softmax_along(node: &mut Node, axis: i64, log: bool) -> Result {
    node.apply(Softmax {
        axis,
        beta: 1.0,
        log,
        flattens: node.opset < 13 && axis != -1,
    })
}

pub(crate) fn hardmax(node: &mut Node) -> Result {
    let axis = axis(node)?;
    along_axis(node, axis, |axis| {
        Formula::new(&[], move |call| {
            let x = call.tensor(0)?;
            let axis = axis_of(axis, x.rank())? as isize;
            Ok(x.zeros_like()?
                .scatter(axis, &x.argmax(axis, true)?, 1)?
                .into())
        })
    })
}
