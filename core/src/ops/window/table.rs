//! What resizing and adaptive pooling share. They work an axis at a time, by tables of indexes and
//! weights that the host computes.

use crate::meta::{DType, Element, Scalar};
use crate::platform::TABLE_ELEMENTS;
use crate::storage::AddressSpace;
use crate::{Result, Tensor};

/// The last axes in an order that keeps the tensors on the way small: those that shrink, and then
/// the others from the last, since outer axes copy whole rows. Each is its place among the `N`.
pub(super) fn shrinking_first<const N: usize>(
    from: [usize; N],
    to: [usize; N],
) -> impl Iterator<Item = usize> {
    let shrinks = move |&axis: &usize| to[axis] < from[axis];
    let others = (0..N).rev().filter(move |axis| !shrinks(axis));
    (0..N).filter(shrinks).chain(others)
}

impl Tensor<'_> {
    /// A vector of `len` entries on this tensor's device.
    pub(in crate::ops) fn table(
        &self,
        dtype: DType,
        len: usize,
        entry: &dyn Fn(usize) -> Scalar,
    ) -> Result<Self> {
        let ctx = self.context();
        let table = ctx.with_defaults((dtype, self.device()), || ctx.zeros([len]))?;
        match ctx.address_space(self.device())? {
            // A dry run keeps no values, and must not take time for each.
            AddressSpace::Nowhere => table.fill(0)?,
            _ => with_any!(dtype, T => write_entries::<T>(&table, entry))?,
        }
        Ok(table)
    }

    /// The slices `place(0)` to `place(len - 1)` of an axis.
    pub(in crate::ops) fn pick(
        &self,
        axis: isize,
        len: usize,
        place: &dyn Fn(usize) -> usize,
    ) -> Result<Self> {
        let dtype = match i32::try_from(self.dim(axis)?) {
            Ok(_) => DType::I32,
            Err(_) => DType::I64,
        };
        let indexes = self.table(dtype, len, &|at| Scalar::Int(place(at) as i64))?;
        self.index_select(axis, &indexes)
    }

    /// A view whose last axis lies on the negative `axis`, and which broadcasts along those after it.
    pub(super) fn ending_on(&self, axis: isize) -> Result<Self> {
        let pattern = (axis..-1).try_fold(*self.pattern(), |pattern, _| pattern.unsqueeze(-1));
        self.view_with(pattern, &"unsqueeze")
    }
}

fn write_entries<T: Element>(table: &Tensor<'_>, entry: &dyn Fn(usize) -> Scalar) -> Result {
    let mut buffer = [T::default(); TABLE_ELEMENTS];
    for start in (0..table.numel()).step_by(TABLE_ELEMENTS) {
        let part = &mut buffer[..TABLE_ELEMENTS.min(table.numel() - start)];
        for (at, value) in (start..).zip(part.iter_mut()) {
            *value = T::from_scalar(entry(at));
        }
        table.narrow(0, start, part.len())?.copy_from_slice(part)?;
    }
    Ok(())
}
