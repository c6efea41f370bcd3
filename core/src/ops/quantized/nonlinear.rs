//! The gradients of operations that need their inputs' values for that.
//!
//! The same operation on floats would keep 32 bits an element for backward. These keep the inputs'
//! levels instead, and backward runs the floats again.

use super::tensor::QuantizedTensor;
use crate::{Result, Tensor};

// Pointers and not closures, so that firmware has one copy of the code for all such operations.
/// A function of the real numbers, and of one setting such as a slope.
pub(super) type OfOne<'c, Setting> = fn(Tensor<'c>, Setting) -> Result<Tensor<'c>>;
pub(super) type OfTwo<'c> = fn(Tensor<'c>, Tensor<'c>) -> Result<Tensor<'c>>;

impl<'c> QuantizedTensor<'c> {
    /// Gives this new tensor the gradient of `real(x, setting)`, except where it is clipped.
    pub(super) fn following<Setting: Copy + 'c>(
        self,
        x: &Self,
        real: OfOne<'c, Setting>,
        setting: Setting,
    ) -> Result<Self> {
        if x.recorded().is_none() {
            return Ok(self);
        }
        let x = &x.contiguous()?;
        self.recomputing([x, &x.detach()], move |[x, _]| {
            real(x.dequantize()?, setting)
        })
    }

    /// As [`following`](Self::following), for `real(a, b)`.
    pub(super) fn following_both(self, [a, b]: [&Self; 2], real: OfTwo<'c>) -> Result<Self> {
        if a.recorded().or(b.recorded()).is_none() {
            return Ok(self);
        }
        self.recomputing([&a.contiguous()?, &b.contiguous()?], move |[a, b]| {
            real(a.dequantize()?, b.dequantize()?)
        })
    }

    /// Strided levels would be copied, and kept, once for each place in which they are passed on.
    fn contiguous(&self) -> Result<Self> {
        Ok(Self {
            levels: self.levels.contiguous()?,
            ..self.clone()
        })
    }

    #[cfg(feature = "autograd")]
    fn recomputing(
        mut self,
        [a, b]: [&Self; 2],
        real: impl Fn([Self; 2]) -> Result<Tensor<'c>> + Copy + 'c,
    ) -> Result<Self> {
        let quantizations = [a.quantization()?, b.quantization()?];
        let run = move |tensors: [&Tensor<'c>; 4]| {
            let reals = real([0, 1].map(|place| Self {
                history: Some(tensors[2 + place].clone()),
                ..Self::whole(tensors[place].clone(), quantizations[place])
            }))?;
            // The result is kept too, so it must be one that takes no bytes.
            super::history::straight(&reals, &reals)
        };
        // Levels stand in for a history that is absent, since they are never tracked.
        let [of_a, of_b] = [a, b].map(|it| it.recorded().unwrap_or(&it.levels));
        let (ctx, inputs) = (a.levels.context(), [&a.levels, &b.levels, of_a, of_b]);
        let source = crate::autograd::recompute::run_twice(ctx, inputs, run, run, |_, _| Ok(true))?;
        self.descend_from(&source)?;
        Ok(self)
    }

    #[cfg(not(feature = "autograd"))]
    fn recomputing(
        self,
        _: [&Self; 2],
        _: impl Fn([Self; 2]) -> Result<Tensor<'c>>,
    ) -> Result<Self> {
        Ok(self)
    }
}
