//! Reading, writing and adding at indexes. All of it is a gather or a scatter, with an index that broadcasts,
//! and those two are each other's gradients.

use super::fallbacks::{self, unless_declined};
use super::fused::is_offered;
use super::operand::{Side, TensorOrScalar};
use crate::context::launch::Routine;
use crate::device::{Index, Kind, Lookup, Params};
use crate::error::named;
use crate::kernels::index::{gather, scatter_add, scatter_max};
use crate::pattern::{MAX_AXES, Pattern};
use crate::{DType, Operation, Result, Saves, Tensor, error};

static GATHER: Operation = Operation::builtin("gather", Kind::Index(Index::Gather), gather)
    .own_dtype(0b10)
    .with_gradient(&[Saves::input(1), Saves::NO_GRADIENT], |step| {
        SCATTER_ADD
            .call(&[step.grad(), &step.input(1)?, step.dest()])
            .params(step.params())
            .add_in_place()
    });

static SCATTER_ADD: Operation =
    Operation::builtin("scatter_add", Kind::Index(Index::ScatterAdd), scatter_add)
        .own_dtype(0b10)
        .in_place(0b100)
        .with_gradient(
            &[Saves::input(1), Saves::NO_GRADIENT, Saves::NOTHING],
            |step| match step.wanted() {
                0 => GATHER
                    .call(&[step.grad(), &step.input(1)?])
                    .params(step.params())
                    .add_into(step.dest(), step.dest().pattern()),
                _ => step.add(step.grad()),
            },
        );

static SCATTER_MAX: Operation =
    Operation::builtin("scatter", Kind::Index(Index::ScatterMax), scatter_max).own_dtype(0b10);

static SCATTER: Operation = Operation::of(Routine::fused("scatter", Kind::Index(Index::Scatter)))
    .own_dtype(0b10)
    .in_place(0b100);

/// An axis of a tensor, as its place among the six padded ones.
#[derive(Clone, Copy)]
struct Slot(usize);

impl Slot {
    /// As in PyTorch, a scalar counts as having one axis.
    fn of(tensor: &Tensor<'_>, axis: isize) -> Result<Self> {
        let raxis = match (tensor.rank(), axis) {
            (0, 0 | -1) => 0,
            _ => tensor.pattern().raxis(axis)?,
        };
        Ok(Self(MAX_AXES - 1 - raxis))
    }

    fn params(self) -> Params {
        Lookup::params(self.0)
    }

    /// The padded dims of `tensor`, with `dim` on this axis.
    fn resized(self, tensor: &Tensor<'_>, dim: usize) -> [usize; MAX_AXES] {
        let mut dims = *tensor.pattern().padded_dims();
        if let Some(old) = dims.get_mut(self.0) {
            *old = dim;
        }
        dims
    }
}

impl<'c> Tensor<'c> {
    /// The slices of an axis that a vector of integers names, in its order.
    ///
    /// Here and in the methods like it, an index has any integer dtype. One that is negative or past
    /// the end of the axis is an error.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[1, 2, 3, 4, 5, 6], [2, 3])?;
    /// let columns = x.index_select(1, &ctx.from_slice(&[2, 0], [2])?)?;
    /// assert_eq!(columns.to_array::<i32, 4>()?, [3, 1, 6, 4]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn index_select(&self, axis: isize, index: &Self) -> Result<Self> {
        named(&"index_select", || {
            let slot = Slot::of(self, axis)?;
            let spread = index.spread_along(slot)?;
            let rank = self.rank().max(usize::from(index.numel() > 1));
            self.gathered(slot, &spread, &slot.resized(self, index.numel()), rank)
        })
    }

    /// The rows of this `[count, width]` table that `indexes` names. The result has the dims of
    /// `indexes`, and then `width`.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let (table, tokens) = (ctx.zeros([100, 16])?, ctx.from_slice(&[7, 0, 7, 99], [2, 2])?);
    /// assert_eq!(table.embedding(&tokens)?.dims(), [2, 2, 16]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn embedding(&self, indexes: &Self) -> Result<Self> {
        named(&"embedding", || {
            let &[_, width] = self.dims() else {
                return Err(error!(Shape, "the table {} must have 2 axes", self.dims()));
            };
            indexes.check_is_index()?;
            let column = indexes.unsqueeze(-1)?;
            let dims = Slot(MAX_AXES - 1).resized(&column, width);
            self.gathered(Slot(MAX_AXES - 2), &column, &dims, column.rank())
        })
    }

    /// A tensor with the dims of `index`, whose element `[i, j]` is `self[i, index[i, j]]` for axis 1,
    /// and likewise for any axis and rank. On the other axes `index` may be shorter than this tensor.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let scores = ctx.from_slice(&[0.1f32, 0.9, 0.7, 0.3], [2, 2])?;
    /// let labels = ctx.from_slice(&[1, 0], [2, 1])?;
    /// assert_eq!(scores.gather(1, &labels)?.to_array::<f32, 2>()?, [0.9, 0.7]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn gather(&self, axis: isize, index: &Self) -> Result<Self> {
        named(&"gather", || {
            let slot = Slot::of(self, axis)?;
            let table = self.part_under(index, Some(slot))?;
            table.gathered(slot, index, index.pattern().padded_dims(), index.rank())
        })
    }

    /// A copy of this tensor, with each element of `source` put where [`gather`](Self::gather) would
    /// have read it. `source` may be a number, or longer than `index`. Where an index repeats, the
    /// last element along `axis` is kept, and only that one gets a gradient.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let (x, index) = (ctx.from_slice(&[1, 2, 3], [3])?, ctx.from_slice(&[2, 0], [2])?);
    /// assert_eq!(x.scatter(0, &index, &x)?.to_array::<i32, 3>()?, [2, 2, 1]);
    /// assert_eq!(x.scatter(0, &index, 9)?.to_array::<i32, 3>()?, [9, 2, 9]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn scatter(
        &self,
        axis: isize,
        index: &Self,
        source: impl TensorOrScalar<'c>,
    ) -> Result<Self> {
        named(&"scatter", || {
            let parts = || self.scattered(axis, index, source.side());
            match source.side() {
                // A program may be emitted, and has the parts for that.
                Side::Tensor(source)
                    if is_offered(&SCATTER, &[self, source]) && !self.context().is_observed() =>
                {
                    unless_declined(self.overwritten(axis, index, source), parts)
                }
                _ => parts(),
            }
        })
    }

    /// A scatter by the device's own kernel.
    fn overwritten(&self, axis: isize, index: &Self, source: &Self) -> Result<Self> {
        let (slot, whole) = (Slot::of(self, axis)?, self.copy()?);
        let table = whole.part_under(index, Some(slot))?;
        SCATTER
            .call(&[&source.part_under(index, None)?, index, &table])
            .params(slot.params())
            .write(&table)?;
        Ok(whole)
    }

    /// Each element finds its last writer and gathers from it, so no two threads write to one place.
    fn scattered(&self, axis: isize, index: &Self, source: Side<'_, 'c>) -> Result<Self> {
        let slot = Slot::of(self, axis)?;
        let old = self.part_under(index, Some(slot))?;
        let writers = index.last_writers(axis, slot, old.pattern())?;
        let is_written = writers.gt(0)?;
        let new = match source {
            Side::Scalar(value) => old.masked_fill(&is_written, value)?,
            Side::Tensor(source) => {
                let (values, dims) = (source.part_under(index, None)?, old.pattern().padded_dims());
                writers.clamp_assign(1, i32::MAX)?;
                writers.sub_assign(1)?;
                is_written.where_cond(values.gathered(slot, &writers, dims, old.rank())?, &old)?
            }
        };
        if new.dims() == self.dims() {
            return Ok(new);
        }
        let whole = self.copy()?;
        whole.part_under(index, Some(slot))?.assign(&new)?;
        Ok(whole)
    }

    /// For each element of `table`, the last position along the axis at which this index names it,
    /// counted from 1, or 0 if there is none.
    fn last_writers(&self, axis: isize, slot: Slot, table: &Pattern) -> Result<Self> {
        let (ctx, len) = (self.context(), self.dim(axis).unwrap_or(1));
        let (counts, positions) = ctx.with_defaults((DType::I32, self.device()), || {
            let end = (len as i64).saturating_add(1);
            Result::Ok((ctx.arange(1, end, 1)?, ctx.zeros(self.dims())?))
        })?;
        positions.assign(&counts.spread_along(slot)?)?;
        let inputs = [&positions, self];
        let call = SCATTER_MAX.call(&inputs).params(slot.params());
        unless_declined(call.run(&table.to_contiguous()), || {
            fallbacks::scatter_max(&positions, len, (axis, self), table.dims())
        })
    }

    /// A copy of this tensor, with each element of `source` added where [`gather`](Self::gather)
    /// would have read it. Repeated indexes add up. Where `source` is longer than `index`, the rest
    /// of it is ignored.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let (bins, weights) = (ctx.from_slice(&[2, 0, 2], [3])?, ctx.from_slice(&[1.0f32, 2.0, 4.0], [3])?);
    /// let histogram = ctx.zeros([3])?.scatter_add(0, &bins, &weights)?;
    /// assert_eq!(histogram.to_array::<f32, 3>()?, [2.0, 0.0, 5.0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn scatter_add(&self, axis: isize, index: &Self, source: &Self) -> Result<Self> {
        named(&"scatter_add", || {
            let (slot, values) = (Slot::of(self, axis)?, source.part_under(index, None)?);
            let sum = self.copy()?;
            sum.part_under(index, Some(slot))?
                .add_scattered(slot, index, &values)?;
            Ok(sum)
        })
    }

    /// A copy of this tensor, with each slice of `source` added where
    /// [`index_select`](Self::index_select) would have read it. Repeated indexes add up.
    pub fn index_add(&self, axis: isize, index: &Self, source: &Self) -> Result<Self> {
        named(&"index_add", || {
            let slot = Slot::of(self, axis)?;
            let spread = index.spread_along(slot)?;
            if source.rank().max(1) != self.rank().max(1)
                || *source.pattern().padded_dims() != slot.resized(self, index.numel())
            {
                return Err(error!(
                    Shape,
                    "the source {} must be like {}, with {} slices on axis {}",
                    source.dims(),
                    self.dims(),
                    index.numel(),
                    axis
                ));
            }
            let sum = self.copy()?;
            sum.add_scattered(slot, &spread, source)?;
            Ok(sum)
        })
    }

    /// For each of these indexes a vector of `classes` i32s, on a new last axis, with 1 at that
    /// index and 0 elsewhere.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let labels = ctx.from_slice(&[2, 0], [2])?;
    /// assert_eq!(labels.one_hot(3)?.to_array::<i32, 6>()?, [0, 0, 1, 1, 0, 0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn one_hot(&self, classes: usize) -> Result<Self> {
        named(&"one_hot", || {
            self.check_is_index()?;
            let (ctx, column, last) = (self.context(), self.unsqueeze(-1)?, Slot(MAX_AXES - 1));
            let whole = Pattern::contiguous_padded(&last.resized(&column, classes), column.rank())?;
            ctx.with_defaults((DType::I32, self.device()), || {
                let vectors = ctx.zeros(whole.dims())?;
                vectors.add_scattered(last, &column, &ctx.ones(column.dims())?)?;
                Ok(vectors)
            })
        })
    }

    fn gathered(
        &self,
        slot: Slot,
        index: &Self,
        dims: &[usize; MAX_AXES],
        rank: usize,
    ) -> Result<Self> {
        let output = Pattern::contiguous_padded(dims, rank)?;
        GATHER
            .call(&[self, index])
            .params(slot.params())
            .run(&output)
    }

    fn add_scattered(&self, slot: Slot, index: &Self, values: &Self) -> Result {
        SCATTER_ADD
            .call(&[values, index, self])
            .params(slot.params())
            .write(self)
    }

    fn check_is_index(&self) -> Result {
        if !self.dtype().is_integer() {
            return Err(error!(
                DType,
                "indexes must be integers, not {}: cast first",
                self.dtype()
            ));
        }
        Ok(())
    }

    /// This vector of indexes along `slot`, ready to broadcast along the other axes.
    fn spread_along(&self, slot: Slot) -> Result<Self> {
        self.check_is_index()?;
        if self.rank() > 1 {
            return Err(error!(
                Shape,
                "the index {} must have one axis",
                self.dims()
            ));
        }
        let spread = self.pattern().transpose_r(0, MAX_AXES - 1 - slot.0);
        self.view_with(spread, &"index")
    }

    /// The view of this tensor's first elements with the dims of `index`, except on `whole`.
    fn part_under(&self, index: &Self, whole: Option<Slot>) -> Result<Self> {
        index.check_is_index()?;
        let (own, mut dims) = (self.pattern(), *index.pattern().padded_dims());
        if let Some(slot) = whole {
            dims = slot.resized(index, own.padded_dims().get(slot.0).map_or(1, |&dim| dim));
        }
        let is_longer = dims
            .iter()
            .zip(own.padded_dims())
            .any(|(dim, own)| dim > own);
        if is_longer || index.rank().max(1) != self.rank().max(1) {
            return Err(error!(
                Shape,
                "the index {} must have as many axes as {}, and fit within it",
                index.dims(),
                self.dims()
            ));
        }
        if dims == *own.padded_dims() {
            return Ok(self.clone());
        }
        let dims = dims.get(MAX_AXES - own.rank()..).unwrap_or_default();
        self.view_with(Pattern::new(dims, own.strides(), own.offset()), &"index")
    }
}
