//! Reading and writing at indexes. A negative index counts from the end.

use demitasse_core::DType;

use crate::array::float;
use crate::error::Result;
use crate::limits;
use crate::onnx::formula::run_on;
use crate::onnx::node::Node;
use crate::operator::{Role, axis_of};
use crate::ops::{Gather, GatherNd, is_hot, wrapped};

pub(crate) fn gather(node: &mut Node) -> Result {
    let axis = node.int("axis", 0)?;
    node.apply(Gather {
        axis,
        batch_dims: 0,
    })
}

pub(crate) fn gather_elements(node: &mut Node) -> Result {
    let axis = node.int("axis", 0)?;
    node.compute(&[], move |call| {
        let x = call.tensor(0)?;
        let axis = axis_of(axis, x.rank())?;
        Ok(
            x.gather(axis as isize, &wrapped(&call.tensor(1)?, x.dims()[axis])?)?
                .into(),
        )
    })
}

pub(crate) fn gather_nd(node: &mut Node) -> Result {
    let batch_dims = node.int("batch_dims", 0)?;
    ensure!(
        (0..=i64::from(u8::MAX)).contains(&batch_dims),
        Format,
        "batch_dims is {batch_dims}"
    );
    node.apply(GatherNd {
        batch_dims: batch_dims as usize,
    })
}

/// Whether updates are added to the elements, and do not replace them.
fn adds(node: &mut Node) -> Result<bool> {
    node.choice("reduction", &[("none", false), ("add", true)])
}

pub(crate) fn scatter_elements(node: &mut Node) -> Result {
    let (axis, adds) = (node.int("axis", 0)?, adds(node)?);
    node.compute(&[], move |call| {
        let x = call.tensor(0)?;
        if call.is_empty(1)? {
            return Ok(x.into());
        }
        let axis = axis_of(axis, x.rank())?;
        let (index, updates) = (wrapped(&call.tensor(1)?, x.dims()[axis])?, call.tensor(2)?);
        let result = match adds {
            true => x.scatter_add(axis as isize, &index, &updates),
            false => x.scatter(axis as isize, &index, &updates),
        };
        Ok(result?.into())
    })
}

pub(crate) fn scatter_nd(node: &mut Node) -> Result {
    let adds = adds(node)?;
    node.compute(&[], move |call| {
        let x = call.tensor(0)?;
        if call.is_empty(1)? {
            return Ok(x.into());
        }
        let (index, updates) = (call.tensor(1)?, call.tensor(2)?);
        let misfit = || {
            fault!(
                Shape,
                "{:?} cannot take {:?} at the indexes {:?}",
                x.dims(),
                updates.dims(),
                index.dims()
            )
        };
        let (&depth, places) = index.dims().split_last().ok_or_else(misfit)?;
        let (looked_up, slice) = x.dims().split_at_checked(depth).ok_or_else(misfit)?;
        if updates.dims() != [places, slice].concat() {
            return Err(misfit());
        }
        // Taken as a matrix, `x` gets a new row for each index.
        let [rows, count, width] =
            [looked_up, places, slice].map(|dims| dims.iter().product::<usize>());
        let numbers = call
            .ctx
            .with_defaults(DType::I32, || call.ctx.arange(0, rows, 1))?;
        let chosen = run_on(
            &GatherNd { batch_dims: 0 },
            &[&numbers.reshape(looked_up)?, &index],
        )?;
        let (matrix, updates) = (x.reshape([rows, width])?, updates.reshape([count, width])?);
        let result = match adds {
            true => matrix.index_add(0, &chosen.reshape([count])?, &updates),
            false => matrix.scatter(
                0,
                &chosen.reshape([count, 1])?.broadcast_to([count, width])?,
                &updates,
            ),
        };
        Ok(result?.reshape(x.dims())?.into())
    })
}

/// An index outside the classes gives a row that is all off.
pub(crate) fn one_hot(node: &mut Node) -> Result {
    let axis = node.int("axis", -1)?;
    node.compute(&[Role::Data, Role::Host, Role::Statistic], move |call| {
        let (depth, values) = (
            float(call.scalar(1)?) as usize,
            call.tensor(2)?.reshape([2])?,
        );
        let index = wrapped(&call.tensor(0)?.cast(DType::I64)?, depth)?;
        Ok(is_hot(&index, depth, axis)?
            .where_cond(values.select(0, 1)?, values.select(0, 0)?)?
            .into())
    })
}

pub(crate) fn top_k(node: &mut Node) -> Result {
    let (axis, largest) = (node.int("axis", -1)?, node.flag("largest", true)?);
    // Results that need not be sorted may be in any order, so sorted ones serve.
    node.flag("sorted", true)?;
    node.compute(&[Role::Data, Role::Host], move |call| {
        let (x, k) = (call.tensor(0)?, limits::dims(&[call.int(1)?])?[0]);
        let (values, places) = x.topk(k, axis_of(axis, x.rank())? as isize, largest)?;
        Ok([values, places.cast(DType::I64)?].into_iter().collect())
    })
}
