//! Softmax, its logarithm, and `logsumexp`.

use super::lanes::{Axes, add_fused, gradient, is_recorded, on_floats};
use crate::device::Lane;
use crate::error::named;
use crate::kernels::lane::softmax as kernels;
use crate::primitives::{ADD_PRODUCT, Weights};
use crate::{Backprop, Operation, Result, Saves, Tensor};

static SOFTMAX: Operation =
    on_floats("softmax", Lane::Softmax, kernels::softmax).with_gradient(&[Saves::OUTPUT], |step| {
        let y = step.output()?;
        match [&y, step.grad(), step.dest()] {
            inputs if is_recorded(&inputs) => add_softmax_gradient(step, &y, 1.0),
            inputs => add_fused(step, &SOFTMAX_GRAD, &inputs),
        }
    });

static SOFTMAX_GRAD: Operation = gradient("softmax", Lane::SoftmaxGrad, kernels::softmax_grad, 2);

/// Adds `alpha·y·(g − Σ g·y)`, using nothing but `add_product`.
pub(super) fn add_softmax_gradient<'c>(
    step: &Backprop<'_, 'c>,
    y: &Tensor<'c>,
    alpha: f64,
) -> Result {
    let (inputs, weights) = ([y, step.grad()], Weights::adding(alpha));
    let dot = ADD_PRODUCT
        .call(&inputs)
        .params(weights.0)
        .run(&Axes::of_step(step).reduced(y))?;
    step.add_product(y, step.grad(), alpha)?;
    step.add_product(y, &dot, -1.0)
}

static LOG_SOFTMAX: Operation = on_floats("log_softmax", Lane::LogSoftmax, kernels::log_softmax)
    .with_gradient(&[Saves::OUTPUT], |step| {
        let (y, g) = (step.output()?, step.grad());
        let inputs = [&y, g, step.dest()];
        if !is_recorded(&inputs) {
            return add_fused(step, &LOG_SOFTMAX_GRAD, &inputs);
        }
        step.add(g)?;
        step.add_product(&y.exp()?, &Axes::of_step(step).sum(g, true)?, -1.0)
    });

static LOG_SOFTMAX_GRAD: Operation = gradient(
    "log_softmax",
    Lane::LogSoftmaxGrad,
    kernels::log_softmax_grad,
    2,
);

static LOGSUMEXP: Operation = on_floats("logsumexp", Lane::LogSumExp, kernels::logsumexp)
    .with_gradient(&[Saves::input(0).and(Saves::OUTPUT)], |step| {
        let weights = step.input(0)?.sub(&step.output()?)?.exp()?;
        step.add_product(&weights, step.grad(), 1.0)
    });

impl Tensor<'_> {
    /// `exp(x) / Σ exp(x)` along an axis. Large values do not overflow, and −∞ gives 0.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let scores = ctx.from_slice(&[1000.0, f32::NEG_INFINITY, 1000.0], [3])?;
    /// assert_eq!(scores.softmax(-1)?.to_array::<f32, 3>()?, [0.5, 0.0, 0.5]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn softmax(&self, axis: isize) -> Result<Self> {
        named(&"softmax", || {
            Axes::one(self, axis)?.map(&SOFTMAX, &[self], 0.0)
        })
    }

    /// The logarithm of [`softmax`](Self::softmax), which stays exact where that rounds to 0.
    pub fn log_softmax(&self, axis: isize) -> Result<Self> {
        named(&"log_softmax", || {
            Axes::one(self, axis)?.map(&LOG_SOFTMAX, &[self], 0.0)
        })
    }

    /// `ln Σ exp(x)` over `axes`, without overflow. They stay with dim 1 if `keep` is set.
    pub fn logsumexp(&self, axes: impl AsRef<[isize]>, keep: bool) -> Result<Self> {
        self.reduce_over(&LOGSUMEXP, axes.as_ref(), keep, 0.0, self.dtype())
    }
}
