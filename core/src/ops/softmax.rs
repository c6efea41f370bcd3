//! Softmax, its logarithm, and `logsumexp`.

use super::lanes::{Axes, add_fused, gradient, is_recorded, on_floats};
use crate::device::{Lane, SumParams};
use crate::error::named;
use crate::kernels::rowwise::softmax as kernels;
use crate::primitives::ADD_PRODUCT;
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
    let dot = weighted_total(Axes::of_step(step), y, step.grad(), alpha)?;
    step.add_product(y, step.grad(), alpha)?;
    step.add_product(y, &dot, -1.0)
}

/// Adds to `dest` the gradient of a softmax over the last axis, from its output `y` and that one's gradient.
pub(super) fn add_last_softmax_gradient<'c>(
    dest: &Tensor<'c>,
    y: &Tensor<'c>,
    g: &Tensor<'c>,
) -> Result {
    let (last, inputs) = (Axes(1), [y, g, dest]);
    if !is_recorded(&inputs) {
        return SOFTMAX_GRAD
            .call(&inputs)
            .params(last.params(0.0))
            .add_in_place();
    }
    let dot = weighted_total(last, y, g, 1.0)?;
    dest.add_product(y, g, 1, 1)?;
    dest.add_product(y, &dot, -1, 1)
}

/// `alpha·Σ y·g` over `axes`, which stay with dim 1.
fn weighted_total<'c>(
    axes: Axes,
    y: &Tensor<'c>,
    g: &Tensor<'c>,
    alpha: f64,
) -> Result<Tensor<'c>> {
    ADD_PRODUCT
        .call(&[y, g])
        .params(SumParams::adding(alpha).params())
        .run(&axes.reduced(y))
}

static LOG_SOFTMAX: Operation = on_floats("log_softmax", Lane::LogSoftmax, kernels::log_softmax)
    .with_gradient(&[Saves::OUTPUT], |step| {
        let (y, g) = (step.output()?, step.grad());
        let inputs = [&y, g, step.dest()];
        if !is_recorded(&inputs) {
            return add_fused(step, &LOG_SOFTMAX_GRAD, &inputs);
        }
        if g.is_half_and_may_widen() {
            // The sum of a lane may not fit 16 bits, though each result does.
            let (y, g) = (y.widened()?, g.widened()?);
            let shares = y.exp()?.mul(Axes::of_step(step).sum(&g, true)?)?;
            return step.add_narrowed(&g.sub(shares)?);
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
        // An output that was rounded to 16 bits is too coarse to stand in an exponent.
        let weights = match step.grad().is_half_and_may_widen() {
            true => Axes::of_step(step).map(&SOFTMAX, &[&step.input(0)?], 0.0)?,
            false => step.input(0)?.sub(&step.output()?)?.exp()?,
        };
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
