//! Activations that are made of other operations. Most have a rule of their own, so that the tape
//! keeps one tensor for them, and so that their corners have PyTorch's gradients.

use core::f64::consts::{FRAC_2_SQRT_PI, SQRT_2};

use super::activation::RELU_GRAD;
use super::elementwise::{INPUT, OUTPUT};
use super::fused::fused_map;
use crate::device::{Map, Params};
use crate::{Backprop, Forward, Operation, Result, Tensor};

// `(1 + tanh(u)) / 2` is `sigmoid(2u)`, which does not cancel for negative `u`. These are the
// coefficients of `x` and `x³` in `2u`.
const GELU_LINEAR: f64 = SQRT_2 * FRAC_2_SQRT_PI;
const GELU_CUBIC: f64 = 0.044715 * GELU_LINEAR;

/// The kernels of an activation and of its gradient, for a device that fuses it.
type Kernels = [Operation; 2];

const fn kernels(name: &'static str, value: Map, gradient: Map) -> Kernels {
    [fused_map(name, value), fused_map(name, gradient)]
}

static FUSED_GELU_TANH: Kernels = kernels("gelu_tanh", Map::GeluTanh, Map::GeluTanhGrad);
static FUSED_HARDSIGMOID: Kernels = kernels("hardsigmoid", Map::Hardsigmoid, Map::HardsigmoidGrad);
static FUSED_HARDSWISH: Kernels = kernels("hardswish", Map::Hardswish, Map::HardswishGrad);
static FUSED_ELU: Kernels = kernels("elu", Map::Elu, Map::EluGrad);
static RELU6_GRAD: Operation = fused_map("relu6", Map::Relu6Grad);

static GELU_TANH: Operation = Operation::composite("gelu_tanh", |forward| {
    value(forward, &FUSED_GELU_TANH, |x| x.mul(gelu_gate(x)?))
})
.with_gradient(INPUT, |step| {
    gradient(step, &FUSED_GELU_TANH, |x, grad| {
        let gate = gelu_gate(x)?;
        let inner_slope = x.square()?.affine(3.0 * GELU_CUBIC, GELU_LINEAR)?;
        let gate_slope = gate.affine(-1, 1)?.mul(&gate)?.mul(inner_slope)?;
        gate_slope.mul(x)?.add(&gate)?.mul(grad)
    })
});

fn gelu_gate<'c>(x: &Tensor<'c>) -> Result<Tensor<'c>> {
    let factor = x.square()?.affine(GELU_CUBIC, GELU_LINEAR)?;
    factor.mul(x)?.sigmoid()
}

// Unlike `clamp`, it has no gradient at its limits.
static RELU6: Operation = Operation::composite("relu6", |forward| forward.input(0)?.clamp(0, 6))
    .with_gradient(OUTPUT, |step| {
        let y = step.output()?;
        step.add_fused_or(&RELU6_GRAD, &[step.grad(), &y], || {
            let below_six = step.grad().zip(&RELU_GRAD, &y.affine(-1, 6)?)?;
            step.add_map(&RELU_GRAD, &[&below_six, &y])
        })
    });

static HARDSIGMOID: Operation = Operation::composite("hardsigmoid", |forward| {
    value(forward, &FUSED_HARDSIGMOID, ramp)
})
.with_gradient(INPUT, |step| {
    gradient(step, &FUSED_HARDSIGMOID, |x, grad| {
        times_ramp_slope(grad, x)
    })
});

static HARDSWISH: Operation = Operation::composite("hardswish", |forward| {
    value(forward, &FUSED_HARDSWISH, |x| x.mul(ramp(x)?))
})
.with_gradient(INPUT, |step| {
    gradient(step, &FUSED_HARDSWISH, |x, grad| {
        let slope = x.hardsigmoid()?.add(times_ramp_slope(x, x)?)?;
        slope.mul(grad)
    })
});

/// Rises from 0 at -3 to 1 at 3.
fn ramp<'c>(x: &Tensor<'c>) -> Result<Tensor<'c>> {
    x.add(3)?.clamp(0, 6)?.div(6)
}

fn times_ramp_slope<'c>(factor: &Tensor<'c>, x: &Tensor<'c>) -> Result<Tensor<'c>> {
    x.abs()?.lt(3)?.where_cond(factor.div(6)?, 0)
}

/// Scalar 0 is alpha.
static ELU: Operation = Operation::composite("elu", |forward| {
    let alpha = forward.params().float(0);
    value(forward, &FUSED_ELU, |x| {
        // This is `α·(eˣ − 1)`, in a form that does not cancel near 0.
        let curve = x.mul(0.5)?.tanh()?.mul(x.exp()?.affine(alpha, alpha)?)?;
        x.le(0)?.where_cond(curve, x)
    })
})
.with_gradient(INPUT, |step| {
    gradient(step, &FUSED_ELU, |x, grad| {
        // A large `x` would overflow, and make the next derivative NaN.
        let negatives = x.lt(0)?.where_cond(x, 0)?;
        let curve = negatives.exp()?.mul(step.params().float(0))?;
        x.le(0)?.where_cond(curve, 1)?.mul(grad)
    })
});

/// A composite's result, from a function of its widened input.
fn value<'c>(
    forward: &Forward<'_, 'c>,
    [kernel, _]: &'static Kernels,
    f: impl FnOnce(&Tensor<'c>) -> Result<Tensor<'c>>,
) -> Result<Tensor<'c>> {
    let x = forward.input(0)?;
    forward.fused_or(kernel, || f(&x.widened()?)?.cast(x.dtype()))
}

/// A composite's rule, from a function of its widened input and the gradient of its output.
fn gradient<'c>(
    step: &Backprop<'_, 'c>,
    [_, kernel]: &'static Kernels,
    f: impl FnOnce(&Tensor<'c>, &Tensor<'c>) -> Result<Tensor<'c>>,
) -> Result {
    let (x, grad) = (step.input(0)?, step.grad());
    step.add_fused_or(kernel, &[grad, &x], || {
        step.add_narrowed(&f(&x.widened()?, &grad.widened()?)?)
    })
}

impl Tensor<'_> {
    /// The tanh form of [`gelu`](Self::gelu), as GPT-2 has it:
    /// `x/2·(1 + tanh(√(2/π)·(x + 0.044715·x³)))`, for floats.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// assert!((ctx.ones([])?.gelu_tanh()?.item::<f32>()? - 0.841_192).abs() < 1e-6);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "gelu_new", alias = "approximate")]
    pub fn gelu_tanh(&self) -> Result<Self> {
        GELU_TANH.call(&[self]).compose()
    }

    /// Limits the values to `0..=6`, keeping NaN. The gradient at 0 and at 6 is 0.
    pub fn relu6(&self) -> Result<Self> {
        RELU6.call(&[self]).compose()
    }

    /// `relu6(x + 3) / 6`, for floats.
    pub fn hardsigmoid(&self) -> Result<Self> {
        HARDSIGMOID.call(&[self]).compose()
    }

    /// `x·hardsigmoid(x)`, for floats.
    pub fn hardswish(&self) -> Result<Self> {
        HARDSWISH.call(&[self]).compose()
    }

    /// `x` where it is positive and `alpha·(eˣ − 1)` elsewhere, for floats.
    pub fn elu(&self, alpha: f64) -> Result<Self> {
        let params = Params::NONE.with_float(0, alpha);
        ELU.call(&[self]).params(params).compose()
    }

    /// [`leaky_relu`](Self::leaky_relu) with slopes that can be learned. `weight` holds one slope, or
    /// one for each channel of `[batch, channels, ...]`.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[-4.0f32, -4.0, 4.0, 4.0], [2, 2])?;
    /// let slopes = ctx.from_slice(&[0.25f32, 0.5], [2])?;
    /// assert_eq!(x.prelu(&slopes)?.to_array::<f32, 4>()?, [-1.0, -2.0, 4.0, 4.0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn prelu(&self, weight: &Self) -> Result<Self> {
        self.in_wide(&"prelu", |x| {
            let weight = weight.widened_beside(self)?;
            let slopes = match weight.dims() {
                [] | [1] => weight.view([])?,
                _ => x.per_channel(&weight)?,
            };
            x.mul(x.gt(0)?.where_cond(1, slopes)?)
        })
    }

    /// The gated linear unit: the first half of an axis times the sigmoid of the second, for floats.
    pub fn glu(&self, axis: isize) -> Result<Self> {
        self.in_wide(&"glu", |x| {
            let [values, gates] = x.chunk(axis)?;
            values.mul(gates.sigmoid()?)
        })
    }
}
