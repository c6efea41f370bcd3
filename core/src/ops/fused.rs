//! Offering a composite's work as one task of a [fused kind](Kind::is_fused). Where the device does not
//! take it, or it would have to be differentiated, the composite's parts run.

use super::fallbacks::unless_declined;
use super::lanes::is_recorded;
use crate::context::Accepts;
use crate::context::launch::Routine;
use crate::device::{Kind, Map};
use crate::platform::DEVICE_SHORTCUTS;
use crate::{Backprop, Forward, Operation, Result, Tensor};

/// The kernel of the elementwise composite of this name, or that of its gradient.
pub(super) const fn fused_map(name: &'static str, member: Map) -> Operation {
    Operation::of(Routine::fused(name, Kind::Map(member)))
        .accepts(Accepts::Floats)
        .in_place(u8::MAX)
}

/// Whether to offer `kernel` for a call that involves these tensors.
#[inline(always)]
pub(super) fn is_offered(kernel: &Operation, tensors: &[&Tensor<'_>]) -> bool {
    let fuses = |tensor: &&Tensor<'_>| {
        let backend = tensor.context().backend_of(&tensor.0.region);
        backend.device.fuses(kernel.name())
    };
    DEVICE_SHORTCUTS && tensors.first().is_some_and(fuses) && !is_recorded(tensors)
}

impl<'c> Forward<'_, 'c> {
    /// The result of an elementwise composite, from its inputs and scalars.
    #[inline(always)]
    pub(super) fn fused_or(
        &self,
        kernel: &'static Operation,
        parts: impl FnOnce() -> Result<Tensor<'c>>,
    ) -> Result<Tensor<'c>> {
        if !is_offered(kernel, self.inputs) {
            return parts();
        }
        unless_declined(
            kernel.call(self.inputs).params(self.params).broadcast(),
            parts,
        )
    }
}

impl<'c> Backprop<'_, 'c> {
    /// Adds the gradient of an elementwise composite, as [`add_map`](Self::add_map) does.
    #[inline(always)]
    pub(super) fn add_fused_or(
        &self,
        kernel: &'static Operation,
        inputs: &[&Tensor<'c>],
        parts: impl FnOnce() -> Result,
    ) -> Result {
        if !is_offered(kernel, inputs) || is_recorded(&[self.dest()]) {
            return parts();
        }
        unless_declined(self.add_map(kernel, inputs), parts)
    }
}
