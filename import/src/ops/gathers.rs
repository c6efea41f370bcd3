//! Looking elements up by index. A negative index counts from the end.

use demitasse_core::{DType, Tensor};

use super::shapes::data_then_options;
use crate::error::Result;
use crate::limits;
use crate::operator::{Call, Operator, Outputs, Role, axis_of};

/// Indexes into `dim` places, with the negative ones counted from the end.
pub(crate) fn wrapped<'c>(index: &Tensor<'c>, dim: usize) -> Result<Tensor<'c>> {
    ensure!(
        index.dtype().is_integer(),
        DType,
        "indexes must be integers, not {}",
        index.dtype()
    );
    let index = index.cast(index.dtype().wide())?;
    Ok(index.lt(0)?.where_cond(index.add(dim)?, &index)?)
}

/// Whether each index is each of `count` classes, along a new `axis`. An index may be of none.
pub(crate) fn is_hot<'c>(index: &Tensor<'c>, count: usize, axis: i64) -> Result<Tensor<'c>> {
    let (ctx, axis) = (index.context(), axis_of(axis, index.rank() + 1)?);
    limits::numel(&[index.numel(), count])?;
    let mut dims = vec![1; index.rank() + 1];
    dims[axis] = count;
    let classes = ctx.with_defaults(index.dtype(), || ctx.arange(0, count, 1))?;
    Ok(index.unsqueeze(axis as isize)?.eq(classes.reshape(dims)?)?)
}

fn product(dims: &[usize]) -> usize {
    dims.iter().product()
}

fn check_batch(dims: &[usize], index: &[usize], batch_dims: usize) -> Result {
    let shared = dims
        .get(..batch_dims)
        .filter(|&it| Some(it) == index.get(..batch_dims));
    ensure!(
        shared.is_some(),
        Shape,
        "{dims:?} and the indexes {index:?} must share {batch_dims} dims"
    );
    Ok(())
}

/// `[x, indexes]`. The indexes' axes take the place of `axis`, but for the first `batch_dims`, which
/// they share with `x`.
#[derive(Debug)]
pub(crate) struct Gather {
    pub axis: i64,
    pub batch_dims: usize,
}

impl Operator for Gather {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let (table, index, shared) = (call.dims(0)?, call.dims(1)?, self.batch_dims);
        let axis = axis_of(self.axis, table.len())?;
        check_batch(&table[..axis], index, shared)?;
        let dims = [&table[..axis], &index[shared..], &table[axis + 1..]].concat();
        if limits::numel(&dims)? == 0 {
            return Ok(call.empty(dims)?.into());
        }
        if call.host(1).is_some() && product(index) == 1 {
            let (at, dim) = (call.int(1)?, table[axis] as i64);
            ensure!(
                (-dim..dim).contains(&at),
                Index,
                "the index {at} is outside a dim of {dim}"
            );
            let at = at.rem_euclid(dim) as usize;
            let taken = call.take(axis, |x| x.narrow(axis as isize, at, 1))?;
            return Ok(taken.reshape(&dims)?.into());
        }
        let count = product(&index[shared..]);
        let index = wrapped(&call.tensor(1)?, table[axis])?;
        let taken = if shared == 0 {
            let index = index.reshape([count])?;
            call.take(axis, |x| x.index_select(axis as isize, &index))?
        } else {
            let [batch, outer, inner] =
                [&table[..shared], &table[shared..axis], &table[axis + 1..]].map(product);
            let index = index
                .reshape([batch, 1, count, 1])?
                .broadcast_to([batch, outer, count, inner])?;
            call.rearrange(|x| {
                x.reshape([batch, outer, table[axis], inner])?
                    .gather(2, &index)
            })?
        };
        Ok(taken.reshape(&dims)?.into())
    }

    fn role(&self, input: usize) -> Role {
        data_then_options(input)
    }
}

/// `[x, indexes]`. The last axis of the indexes holds a place on each of some axes of `x`: those after
/// the first `batch_dims`, which the two share.
#[derive(Debug)]
pub(crate) struct GatherNd {
    pub batch_dims: usize,
}

impl Operator for GatherNd {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let (table, index, shared) = (call.dims(0)?, call.tensor(1)?, self.batch_dims);
        let Some((&depth, places)) = index.dims().split_last() else {
            return Err(fault!(Shape, "the indexes need an axis"));
        };
        check_batch(table, places, shared)?;
        ensure!(
            shared + depth <= table.len(),
            Shape,
            "{table:?} has too few axes for {:?}",
            index.dims()
        );
        let (looked_up, slice) = table.split_at(shared + depth);
        let dims = [places, slice].concat();
        limits::numel(&dims)?;

        let (ctx, batch) = (call.ctx, product(&table[..shared]));
        let steps = |len: usize, stride| {
            ctx.with_defaults(DType::I32, || ctx.arange(0, len, 1)?.mul(stride))
        };
        let mut rows = steps(batch, product(&looked_up[shared..]))?.reshape([batch, 1])?;
        let index = index.reshape([product(places), depth])?;
        for axis in shared..looked_up.len() {
            // A look-up, where a product would let an index stray into the next row unseen.
            let index = wrapped(&index.select(1, axis - shared)?, table[axis])?;
            let offsets =
                steps(table[axis], product(&looked_up[axis + 1..]))?.index_select(0, &index)?;
            rows = rows.add(offsets.reshape([batch, product(places) / batch])?)?;
        }
        let rows = rows.reshape([product(places)])?;
        let result = call.rearrange(|x| {
            x.reshape([product(looked_up), product(slice)])?
                .index_select(0, &rows)?
                .reshape(&dims)
        });
        Ok(result?.into())
    }
}
