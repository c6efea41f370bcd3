//! Activations. Each has a gradient kernel of its own, so that backward makes no temporary.
//!
//! A gradient kernel takes the output's gradient, and the input or the output. It is linear in the
//! first, so it is its own rule for that; the rule for the second gives the higher derivatives.

use super::elementwise::{INPUT, OUTPUT, map, methods};
use crate::error::named;
use crate::kernels::maps::{NORMAL_PEAK, SOFTPLUS_THRESHOLD, integer_limits};
use crate::meta::Scalar;
use crate::{Backprop, Operation, Result, Saves, Tensor};

/// For the gradient kernel of a function made of straight pieces.
const STRAIGHT: &[Saves] = &[Saves::input(1), Saves::NO_GRADIENT];
/// For the gradient kernel of any other.
const CURVED: &[Saves] = &[Saves::input(1), Saves::input(0).and(Saves::input(1))];

static RELU: Operation =
    map!("relu", Relu, relu, Numbers).with_gradient(OUTPUT, |step| at_output(step, &RELU_GRAD));
pub(super) static RELU_GRAD: Operation = map!("relu_grad", ReluGrad, relu_grad, Floats)
    .with_gradient(STRAIGHT, |step| again(step, &RELU_GRAD));

// Unless the slope is negative, the output is positive just where the input is.
static LEAKY_RELU: Operation = map!("leaky_relu", LeakyRelu, leaky_relu, Floats)
    .with_gradient(OUTPUT, |step| at_output(step, &LEAKY_RELU_GRAD));
static FOLDING_RELU: Operation = map!("leaky_relu", LeakyRelu, leaky_relu, Floats)
    .with_gradient(INPUT, |step| at_input(step, &LEAKY_RELU_GRAD));
static LEAKY_RELU_GRAD: Operation = map!("leaky_relu_grad", LeakyReluGrad, leaky_relu_grad, Floats)
    .with_gradient(STRAIGHT, |step| again(step, &LEAKY_RELU_GRAD));

static ABS: Operation =
    map!("abs", Abs, abs, Numbers).with_gradient(INPUT, |step| at_input(step, &ABS_GRAD));
static ABS_GRAD: Operation = map!("abs_grad", AbsGrad, abs_grad, Floats)
    .with_gradient(STRAIGHT, |step| again(step, &ABS_GRAD));

static CLAMP: Operation =
    map!("clamp", Clamp, clamp, Numbers).with_gradient(INPUT, |step| at_input(step, &CLAMP_GRAD));
static CLAMP_GRAD: Operation = map!("clamp_grad", ClampGrad, clamp_grad, Floats)
    .with_gradient(STRAIGHT, |step| again(step, &CLAMP_GRAD));

static TANH: Operation =
    map!("tanh", Tanh, tanh, Floats).with_gradient(OUTPUT, |step| at_output(step, &TANH_GRAD));
static TANH_GRAD: Operation = map!("tanh_grad", TanhGrad, tanh_grad, Floats)
    .with_gradient(CURVED, |step| {
        curve(step, &TANH_GRAD, |y| y.affine(-2.0, 0.0))
    });

static SIGMOID: Operation = map!("sigmoid", Sigmoid, sigmoid, Floats)
    .with_gradient(OUTPUT, |step| at_output(step, &SIGMOID_GRAD));
static SIGMOID_GRAD: Operation = map!("sigmoid_grad", SigmoidGrad, sigmoid_grad, Floats)
    .with_gradient(CURVED, |step| {
        curve(step, &SIGMOID_GRAD, |y| y.affine(-2.0, 1.0))
    });

static GELU: Operation =
    map!("gelu", Gelu, gelu, Floats).with_gradient(INPUT, |step| at_input(step, &GELU_GRAD));
static GELU_GRAD: Operation =
    map!("gelu_grad", GeluGrad, gelu_grad, Floats).with_gradient(CURVED, |step| {
        curve(step, &GELU_GRAD, |x| {
            let square = x.square()?;
            square
                .affine(-0.5, 0.0)?
                .exp()?
                .mul(square.affine(-NORMAL_PEAK, 2.0 * NORMAL_PEAK)?)
        })
    });

static SILU: Operation =
    map!("silu", Silu, silu, Floats).with_gradient(INPUT, |step| at_input(step, &SILU_GRAD));
static SILU_GRAD: Operation =
    map!("silu_grad", SiluGrad, silu_grad, Floats).with_gradient(CURVED, |step| {
        curve(step, &SILU_GRAD, |x| {
            let gate = x.sigmoid()?;
            gate.affine(-2.0, 1.0)?
                .mul(x)?
                .affine(1.0, 2.0)?
                .zip(&SIGMOID_GRAD, &gate)
        })
    });

static SOFTPLUS: Operation = map!("softplus", Softplus, softplus, Floats)
    .with_gradient(INPUT, |step| at_input(step, &SOFTPLUS_GRAD));
static SOFTPLUS_GRAD: Operation = map!("softplus_grad", SoftplusGrad, softplus_grad, Floats)
    .with_gradient(CURVED, |step| {
        curve(step, &SOFTPLUS_GRAD, |x| {
            let is_curved = x.lt(SOFTPLUS_THRESHOLD)?.cast(x.dtype())?;
            is_curved.zip(&SIGMOID_GRAD, &x.sigmoid()?)
        })
    });

fn at_input(step: &Backprop<'_, '_>, gradient: &'static Operation) -> Result {
    step.add_map(gradient, &[step.grad(), &step.input(0)?])
}

fn at_output(step: &Backprop<'_, '_>, gradient: &'static Operation) -> Result {
    step.add_map(gradient, &[step.grad(), &step.output()?])
}

/// The rule of a gradient kernel for its first input.
fn again(step: &Backprop<'_, '_>, gradient: &'static Operation) -> Result {
    step.add_map(gradient, &[step.grad(), &step.input(1)?])
}

/// The rule of a gradient kernel `g·slope(v)`, given the derivative of `slope`.
fn curve<'c>(
    step: &Backprop<'_, 'c>,
    gradient: &'static Operation,
    derivative: fn(&Tensor<'c>) -> Result<Tensor<'c>>,
) -> Result {
    match step.wanted() {
        0 => again(step, gradient),
        _ => step.add_product(
            &step.grad().mul(step.input(0)?)?,
            &derivative(&step.input(1)?)?,
            1.0,
        ),
    }
}

impl Tensor<'_> {
    methods! {
        /// `max(x, 0)`, keeping NaN. The gradient at 0 is 0.
        ///
        /// ```
        /// # let ctx = demitasse::context();
        /// let x = ctx.from_slice(&[-1.0f32, 0.0, 2.0], [3])?;
        /// assert_eq!(x.relu()?.to_array::<f32, 3>()?, [0.0, 0.0, 2.0]);
        /// # Ok::<(), demitasse::Error>(())
        /// ```
        relu => RELU;
        /// `|x|`. The gradient at 0 is 0, and the least signed integer stays as it is.
        abs => ABS;
        /// The hyperbolic tangent, for floats.
        tanh => TANH;
        /// `1 / (1 + e⁻ˣ)`, for floats.
        sigmoid => SIGMOID;
        /// `x·Φ(x)`, for floats, with the exact normal distribution function `Φ`.
        gelu => GELU;
        /// `x·sigmoid(x)`, for floats.
        #[doc(alias = "swish")]
        silu => SILU;
        /// `log(1 + eˣ)`, for floats. Above 20 it is `x`.
        softplus => SOFTPLUS;
    }

    /// `x` where it is positive and `x·slope` elsewhere, for floats.
    pub fn leaky_relu(&self, slope: f64) -> Result<Self> {
        let operation = if slope.is_sign_negative() {
            &FOLDING_RELU
        } else {
            &LEAKY_RELU
        };
        self.map_with(operation, &[slope.into()])
    }

    /// Limits the values to `min..=max`, keeping NaN. If `min` is the greater, all become `max`.
    /// The gradient flows where the value was within the limits.
    #[doc(alias = "clip")]
    pub fn clamp(&self, min: impl Into<Scalar>, max: impl Into<Scalar>) -> Result<Self> {
        self.map_with(&CLAMP, &self.limits(min.into(), max.into())?)
    }

    /// [`clamp`](Self::clamp) in place.
    #[doc(alias = "clamp_")]
    pub fn clamp_assign(&self, min: impl Into<Scalar>, max: impl Into<Scalar>) -> Result {
        named(&"clamp_assign", || {
            let params = self.params_for(&CLAMP, &self.limits(min.into(), max.into())?)?;
            CLAMP.call(&[self]).params(params).write(self)
        })
    }

    /// [`clamp`](Self::clamp) with no upper limit.
    pub fn clamp_min(&self, min: impl Into<Scalar>) -> Result<Self> {
        self.clamp(min, self.extremes()[1])
    }

    /// [`clamp`](Self::clamp) with no lower limit.
    pub fn clamp_max(&self, max: impl Into<Scalar>) -> Result<Self> {
        self.clamp(self.extremes()[0], max)
    }

    fn limits(&self, min: Scalar, max: Scalar) -> Result<[Scalar; 2]> {
        Ok([self.as_element(&CLAMP, min)?, self.as_element(&CLAMP, max)?])
    }

    fn extremes(&self) -> [Scalar; 2] {
        match self.dtype() {
            float if float.is_float() => [f64::NEG_INFINITY, f64::INFINITY].map(Scalar::Float),
            other => integer_limits(other).map(Scalar::Int),
        }
    }
}
