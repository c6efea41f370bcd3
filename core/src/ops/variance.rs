//! Variance and standard deviation.

use super::lanes::{Axes, on_floats, scalar_of};
use crate::device::Lane;
use crate::kernels::rowwise::moments;
use crate::{Backprop, Operation, Result, Saves, Tensor};

pub(super) static VAR: Operation = on_floats("var", Lane::Var, moments::var)
    .with_gradient(&[Saves::input(0)], |step| {
        add_deviations(step, &deviations(step)?, step.grad(), 2.0)
    });

static STD: Operation = on_floats("std", Lane::Std, moments::std)
    .with_gradient(&[Saves::input(0).and(Saves::OUTPUT)], std_rule);

fn std_rule(step: &Backprop<'_, '_>) -> Result {
    let std = step.output()?;
    // A constant lane gets no gradient, as in PyTorch.
    if !std.is_half_and_may_widen() {
        let weight = step.grad().div(&std)?.masked_fill(&std.eq(0)?, 0)?;
        return add_deviations(step, &deviations(step)?, &weight, 1.0);
    }
    // The gradient over `std` can leave the range of 16 bits. The deviations over it cannot.
    let scale = std.recip()?.masked_fill(&std.eq(0)?, 0)?;
    let standardized = deviations(step)?;
    standardized.mul_assign(&scale)?;
    add_deviations(step, &standardized, step.grad(), 1.0)
}

fn deviations<'c>(step: &Backprop<'_, 'c>) -> Result<Tensor<'c>> {
    Axes::of_step(step).centred(&step.input(0)?)
}

/// Adds `factor·weight·deviations / (n − correction)`.
fn add_deviations<'c>(
    step: &Backprop<'_, 'c>,
    deviations: &Tensor<'c>,
    weight: &Tensor<'c>,
    factor: f64,
) -> Result {
    let freedom = Axes::of_step(step).lane_len(deviations) as f64 - scalar_of(step);
    if freedom > 0.0 {
        step.add_product(deviations, weight, factor / freedom)
    } else {
        // PyTorch's slopes here are NaN at the mean, and +∞ on both sides of it.
        step.add_product(&deviations.abs()?, weight, f64::INFINITY)
    }
}

impl Axes {
    /// `x` less the mean of its lane. The second step takes away the first mean's rounding error,
    /// unless that mean was infinite.
    pub(super) fn centred<'c>(self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        let rough = x.sub(&self.mean(x, true)?)?;
        let rest = self.mean(&rough, true)?;
        rough.sub(&rest.masked_fill(&rest.isnan()?, 0)?)
    }
}

impl Tensor<'_> {
    /// The variance over `axes`, which stay with dim 1 if `keep` is set. The squared deviations are
    /// divided by their number less `correction`: 1, PyTorch's default, for a sample, and 0 for a
    /// whole population.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[1e7f32, 1e7 + 1.0], [2])?;
    /// assert_eq!(x.var([0], false, 1)?.item::<f32>()?, 0.5);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn var(&self, axes: impl AsRef<[isize]>, keep: bool, correction: usize) -> Result<Self> {
        self.reduce_over(&VAR, axes.as_ref(), keep, correction as f64, self.dtype())
    }

    /// The square root of [`var`](Self::var).
    pub fn std(&self, axes: impl AsRef<[isize]>, keep: bool, correction: usize) -> Result<Self> {
        self.reduce_over(&STD, axes.as_ref(), keep, correction as f64, self.dtype())
    }
}
