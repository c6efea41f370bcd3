//! What the operations along whole axes share: their axes, and their fused gradients.

use crate::context::Accepts;
use crate::device::{Kind, Lane, LaneParams, Params, Task};
use crate::error::named;
use crate::pattern::{MAX_AXES, Pattern};
use crate::{Backprop, Call, DType, Operation, Result, Tensor, error};

type Kernel = unsafe fn(&Task<'_>) -> Result;

/// An operation on any dtype.
pub(super) const fn on_any(name: &'static str, lane: Lane, kernel: Kernel) -> Operation {
    Operation::builtin(name, Kind::Lane(lane), kernel)
}

/// An operation on floats.
pub(super) const fn on_floats(name: &'static str, lane: Lane, kernel: Kernel) -> Operation {
    on_any(name, lane, kernel).accepts(Accepts::Floats)
}

/// A gradient kernel that adds its result to input `addend`.
pub(super) const fn gradient(
    name: &'static str,
    lane: Lane,
    kernel: Kernel,
    addend: u8,
) -> Operation {
    on_floats(name, lane, kernel).in_place(1 << addend)
}

/// `1 / count`, with no arithmetic on doubles in a build that has none.
pub(super) fn reciprocal(count: usize) -> f64 {
    match DType::F64.is_built() {
        true => 1.0 / count as f64,
        false => (1.0 / count as f32).into(),
    }
}

/// The axes that lanes run along, one bit a raxis.
#[derive(Clone, Copy)]
pub(super) struct Axes(pub u32);

impl Axes {
    pub const ALL: Self = Self((1 << MAX_AXES) - 1);

    /// As in PyTorch, a scalar counts as having one axis.
    pub fn one(x: &Tensor<'_>, axis: isize) -> Result<Self> {
        if x.rank() == 0 && matches!(axis, -1 | 0) {
            return Ok(Self(1));
        }
        Ok(Self(1 << x.pattern().raxis(axis)?))
    }

    /// As in PyTorch, an empty list means every axis.
    pub fn of(x: &Tensor<'_>, axes: &[isize]) -> Result<Self> {
        let mut all = 0;
        for &axis in axes {
            let Self(one) = Self::one(x, axis)?;
            if all & one != 0 {
                return Err(error!(Axis, "{} names an axis of {} twice", axes, x.dims()));
            }
            all |= one;
        }
        Ok(if all == 0 { Self::ALL } else { Self(all) })
    }

    /// The axes of the operation that `step` differentiates.
    pub fn of_step(step: &Backprop<'_, '_>) -> Self {
        Self(LaneParams::of(&step.params()).raxes)
    }

    /// These axes, with `scalar` as the member's scalar.
    pub const fn params(self, scalar: f64) -> Params {
        let raxes = self.0;
        LaneParams { raxes, scalar }.params()
    }

    /// How many elements a lane of `x` has.
    pub fn lane_len(self, x: &Tensor<'_>) -> usize {
        x.pattern().part(self.0, true).numel()
    }

    /// One element for each lane of `x`, in C order.
    pub fn reduced(self, x: &Tensor<'_>) -> Pattern {
        x.pattern().part(self.0, false).to_contiguous()
    }

    /// Runs a reduction of `x`, and drops these axes unless told to `keep` them. Its gradient rule
    /// always sees an output that broadcasts to `x`.
    #[inline(never)]
    pub fn reduce<'c>(self, call: &Call<'_, 'c>, x: &Tensor<'c>, keep: bool) -> Result<Tensor<'c>> {
        let kept = self.reduced(x);
        let (mut dims, mut rank) = ([1; MAX_AXES], 0);
        let mut free = dims.iter_mut().rev();
        for (raxis, &dim) in kept.dims().iter().rev().enumerate() {
            if (keep || self.0 >> raxis & 1 == 0)
                && let Some(slot) = free.next()
            {
                (*slot, rank) = (dim, rank + 1);
            }
        }
        let dropped = Pattern::contiguous_padded(&dims, rank)?;
        if dropped.same_padded_dims(&kept) {
            return call.run(&dropped);
        }
        let pattern = x.context().keep(&dropped)?;
        call.run(&kept)?.view_at(pattern.link())
    }

    /// Runs an operation on `x` and perhaps others, whose output has the dims of `x`.
    #[inline(never)]
    pub fn map<'c>(
        self,
        operation: &'static Operation,
        inputs: &[&Tensor<'c>],
        number: f64,
    ) -> Result<Tensor<'c>> {
        let x = inputs.first().map_or(&Pattern::SCALAR, |x| x.pattern());
        operation
            .call(inputs)
            .params(self.params(number))
            .run(&x.to_contiguous())
    }
}

impl Tensor<'_> {
    /// Runs a reduction of this tensor alone, with `number` as scalar 0, into a result of `dtype`.
    pub(super) fn reduce_over(
        &self,
        operation: &'static Operation,
        axes: &[isize],
        keep: bool,
        number: f64,
        dtype: DType,
    ) -> Result<Self> {
        named(&operation.routine.name, || {
            let (axes, inputs) = (Axes::of(self, axes)?, [self]);
            let call = operation.call(&inputs).params(axes.params(number));
            axes.reduce(&call.dtype(dtype), self, keep)
        })
    }
}

/// The scalar of the operation that `step` differentiates.
pub(super) fn scalar_of(step: &Backprop<'_, '_>) -> f64 {
    LaneParams::of(&step.params()).scalar
}

/// Whether an operation on these would be recorded. A rule then needs differentiable operations,
/// and cannot use a gradient kernel that has no rule of its own.
pub(super) fn is_recorded(tensors: &[&Tensor<'_>]) -> bool {
    tensors
        .iter()
        .any(|tensor| !tensor.recording_graphs().is_empty())
}

/// Adds the wanted gradient straight to its destination, with which `inputs` ends.
pub(super) fn add_fused<'c>(
    step: &Backprop<'_, 'c>,
    operation: &'static Operation,
    inputs: &[&Tensor<'c>],
) -> Result {
    operation.call(inputs).params(step.params()).add_in_place()
}
