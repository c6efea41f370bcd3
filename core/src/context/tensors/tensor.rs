//! The [`Tensor`] handle, and the making of bases and views.

use core::cell::Cell;

use super::context::Context;
use super::observer::{Event, Place};
use super::release::Held;
use crate::context::cells::{Counted, Link, Optional};
use crate::context::records::{GraphSet, Origin, Region, TensorRecord};
use crate::error::in_place;
use crate::meta::{DType, DeviceId, TensorMeta};
use crate::pattern::{Pattern, Rebaser};
use crate::{Error, Result, error};

/// A pattern over a region of memory, with a history if it is tracked.
///
/// A tensor is a handle of two words. Cloning it copies no data, and a write through any handle or
/// view is seen by all. A *base* is a tensor that is no view of another. The memory goes when the
/// last tensor on it, and the last value that the tape saved from it, have gone.
///
/// ```
/// # let ctx = demitasse::context();
/// let x = ctx.from_slice(&[1, 2, 3, 4, 5, 6], [2, 3])?;
/// x.select(1, 0)?.fill(0)?;
/// assert_eq!(x.transpose(0, 1)?.to_array::<i32, 6>()?, [0, 0, 2, 5, 3, 6]);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "Variable", alias = "TensorImpl", alias = "ArrayBody")]
pub struct Tensor<'c>(pub(crate) Held<'c, TensorRecord>);

impl<'c> Tensor<'c> {
    /// The context that it belongs to.
    #[inline]
    pub fn context(&self) -> &'c Context<'c> {
        self.0.ctx
    }

    /// Where its elements lie in its region.
    #[inline]
    #[doc(alias = "GetCode")]
    pub fn pattern(&self) -> &Pattern {
        &self.0.pattern
    }

    /// The type of its elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.0.region.dtype
    }

    /// Where its elements live.
    #[inline]
    pub fn device(&self) -> DeviceId {
        self.0.region.device
    }

    /// Its pattern, dtype and device.
    pub fn meta(&self) -> TensorMeta {
        TensorMeta::new(*self.pattern(), self.dtype(), self.device())
    }

    /// The size of each axis.
    #[inline]
    #[doc(alias = "shape")]
    pub fn dims(&self) -> &[usize] {
        self.pattern().dims()
    }

    /// The step of each axis, in elements.
    pub fn strides(&self) -> &[isize] {
        self.pattern().strides()
    }

    /// The size of one axis, which counts from the right if it is negative.
    #[doc(alias = "Dim", alias = "size")]
    pub fn dim(&self, axis: isize) -> Result<usize> {
        self.pattern().dim(axis)
    }

    /// The step of one axis, which counts from the right if it is negative.
    #[doc(alias = "Stride")]
    pub fn stride(&self, axis: isize) -> Result<isize> {
        self.pattern().stride(axis)
    }

    /// How many axes it has.
    #[inline]
    #[doc(alias = "NumAxes", alias = "ndim")]
    pub fn rank(&self) -> usize {
        self.pattern().rank()
    }

    /// How many elements it has, which is at least one.
    #[inline]
    pub fn numel(&self) -> usize {
        self.pattern().numel()
    }

    /// Whether its elements lie in C order without gaps.
    pub fn is_contiguous(&self) -> bool {
        self.pattern().is_contiguous()
    }

    /// Whether it is a view of another tensor, and no base.
    pub fn is_view(&self) -> bool {
        self.0.base.is_some()
    }

    /// Whether its region has bytes. A new one takes none until an operation needs them.
    pub fn is_allocated(&self) -> bool {
        self.0.region.address.get().is_some()
    }

    /// Whether the two share an element. If the search hits its work limit, the answer is yes.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.region == other.0.region && self.pattern().may_overlap(other.pattern())
    }

    /// Whether the two have the same base: one is a view of the other, or both of a third.
    pub fn same_base(&self, other: &Self) -> bool {
        self.base() == other.base()
    }

    /// A number that stands for its base, to use as a key in a table. Two tensors that are alive have
    /// the same one exactly when they have the [same base](Self::same_base).
    #[doc(hidden)]
    pub fn base_id(&self) -> usize {
        core::ptr::from_ref::<TensorRecord>(&self.base()).addr()
    }

    #[inline]
    pub(crate) fn base(&self) -> Link<TensorRecord> {
        self.0.base.as_ref().map_or(self.0.link(), Counted::link)
    }

    #[inline(always)]
    pub(in crate::context) fn is_in(&self, ctx: &Context<'c>) -> bool {
        core::ptr::eq(self.context(), ctx)
    }

    #[inline(always)]
    pub(in crate::context) fn is_on(&self, ctx: &Context<'c>, device: DeviceId) -> bool {
        self.is_in(ctx) && self.device() == device
    }

    #[inline]
    pub(crate) fn check_in(&self, ctx: &Context<'c>) -> Result {
        self.check_on(ctx, self.device())
    }

    #[inline]
    pub(crate) fn check_on(&self, ctx: &Context<'c>, device: DeviceId) -> Result {
        match self.is_on(ctx, device) {
            true => Ok(()),
            false => Err(self.refusal(ctx, device)),
        }
    }

    /// Why it cannot be an operand on that device.
    #[cold]
    #[inline(never)]
    pub(in crate::context) fn refusal(&self, ctx: &Context<'c>, device: DeviceId) -> Error {
        if !self.is_in(ctx) {
            error!(
                ForeignContext,
                "the operands belong to different contexts: copy one across"
            )
        } else if self.device() != device {
            error!(
                Device,
                "operands are on devices {} and {}: use to_device",
                device.index(),
                self.device().index()
            )
        } else {
            self.0.region.refusal()
        }
    }

    /// Its elements, as an observer is told of them.
    pub(crate) fn place(&self) -> Place<'_, 'c> {
        (self.context().handle(self.0.region.link()), self.pattern())
    }

    /// A view of this tensor's base, with a pattern that is known to lie within the base and to
    /// have a gradient.
    pub(crate) fn view_at(&self, pattern: Link<Pattern>) -> Result<Self> {
        if pattern == self.0.pattern.link() {
            return Ok(self.clone());
        }
        self.context()
            .new_tensor(pattern, self.0.region.link(), Some(self.base()), false)
    }
}

/// Shows what the tensor is. `Display` shows its values.
impl core::fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Tensor")
            .field("pattern", self.pattern())
            .field("dtype", &self.dtype())
            .field("device", &self.device().index())
            .field("tracked", &!self.base().graphs.get().is_empty())
            .finish()
    }
}

/// Where a view's elements lie in the gradient of its base, which has no gaps. A view for which no
/// pattern says that may not be made.
pub(crate) fn rebase_to_gradient(base: &Pattern, view: &Pattern) -> Result<Pattern> {
    in_place(&Rebaser::new(base, &base.compacted()))?.rebase(view)
}

impl<'c> Context<'c> {
    pub(crate) fn new_region(
        &'c self,
        len: usize,
        dtype: DType,
        device: DeviceId,
        origin: Origin,
    ) -> Result<Held<'c, Region>> {
        self.check_new_region(len, dtype, device)?;
        let region = self.insert(|| Region::new(len, dtype, device, origin));
        region.inspect(|region| self.mention(|| Event::Made(region.id())))
    }

    /// The record of an untracked tensor.
    #[inline(always)]
    fn tensor_record(
        &self,
        pattern: Counted<Pattern>,
        region: Counted<Region>,
        base: Option<Counted<TensorRecord>>,
        is_dense: bool,
    ) -> TensorRecord {
        TensorRecord {
            pattern,
            region,
            base,
            tracks: Optional::none(),
            listed_after: Optional::none(),
            graphs: Cell::new(GraphSet::NONE),
            is_dense,
            stamp: self.next_stamp(),
        }
    }

    #[inline]
    fn new_tensor(
        &'c self,
        pattern: Link<Pattern>,
        region: Link<Region>,
        base: Option<Link<TensorRecord>>,
        is_dense: bool,
    ) -> Result<Tensor<'c>> {
        let record = || {
            let base = base.map(Link::counted);
            self.tensor_record(pattern.counted(), region.counted(), base, is_dense)
        };
        self.insert(record).map(Tensor)
    }

    /// A base on a region that exists.
    pub(crate) fn new_base(
        &'c self,
        pattern: Link<Pattern>,
        region: Link<Region>,
    ) -> Result<Tensor<'c>> {
        if pattern.max_index() >= region.len {
            return Err(error!(
                Index,
                "the pattern reaches index {} of {} elements",
                pattern.max_index(),
                region.len
            ));
        }
        self.new_tensor(pattern, region, None, pattern.is_compact_and_justified())
    }

    /// A base on a new, lazy region, with a pattern that has no gaps and starts at index 0.
    #[cfg_attr(small_code, inline(never))]
    #[cfg_attr(not(any(small_code, debug_assertions)), inline(always))]
    pub(crate) fn new_dense(
        &'c self,
        pattern: Held<'c, Pattern>,
        dtype: DType,
        device: DeviceId,
    ) -> Result<Tensor<'c>> {
        debug_assert!(pattern.is_compact_and_justified());
        let len = pattern.numel();
        self.check_new_region(len, dtype, device)?;
        let tensor = self.cells.insert_two(
            || Region::new(len, dtype, device, Origin::Storage),
            |region| self.tensor_record(pattern.into_counted(), region, None, true),
        );
        match tensor {
            Some(tensor) => {
                self.mention(|| Event::Made(tensor.region.id()));
                Ok(Tensor(self.adopt(tensor)))
            }
            None => Err(self.tables_full(2)),
        }
    }
}
