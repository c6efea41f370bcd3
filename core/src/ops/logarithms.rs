//! Logarithms that are made of the natural one.

use core::f64::consts::LN_10;

use super::fused::fused_map;
use crate::device::Map;
use crate::{Operation, Result, Saves, Tensor};

static FUSED: Operation = fused_map("logaddexp", Map::LogAddExp);
static FUSED_GRAD: Operation = fused_map("logaddexp", Map::LogAddExpGrad);

static LOGADDEXP: Operation = Operation::composite("logaddexp", |forward| {
    forward.fused_or(&FUSED, || {
        let first = forward.input(0)?;
        let (a, b) = (first.widened()?, forward.input(1)?.widened_beside(first)?);
        // Equal infinities are no distance apart, though their difference is NaN.
        let distance = a.sub(&b)?.abs()?.masked_fill(&a.eq(&b)?, 0)?;
        let excess = distance.neg()?.exp()?.log1p()?;
        a.maximum(&b)?.add(excess)?.cast(first.dtype())
    })
})
.with_gradient(&[Saves::input(0).and(Saves::input(1))], |step| {
    let (own, other) = (step.input(step.wanted())?, step.input(1 - step.wanted())?);
    step.add_fused_or(&FUSED_GRAD, &[step.grad(), &own, &other], || {
        let share = own.widened()?.sub(other.widened()?)?.sigmoid()?;
        step.add_narrowed(&share.mul(step.grad().widened()?)?)
    })
});

impl Tensor<'_> {
    /// `ln(exp(self) + exp(other))`, broadcast together, without overflow.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[1000.0, f32::NEG_INFINITY], [2])?;
    /// assert_eq!(x.logaddexp(&ctx.zeros([])?)?.to_array::<f32, 2>()?, [1000.0, 0.0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn logaddexp(&self, other: &Self) -> Result<Self> {
        LOGADDEXP.call(&[self, other]).compose()
    }

    /// The logarithm to base 10, for floats. It is `log(x) / ln 10`, so that of a power of ten can
    /// miss the whole number by a rounding.
    pub fn log10(&self) -> Result<Self> {
        self.in_wide(&"log10", |x| x.log()?.div(LN_10))
    }
}
