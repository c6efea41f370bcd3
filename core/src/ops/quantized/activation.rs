//! Functions of each level.

use demitasse_kernels::int8::{
    HardSwish, InverseSqrt, Multiplier, Quantization, Ramp, Sigmoid, Unary,
};

use super::composed::look_up_levels;
use super::kernel::{misfit, slice, too_fine};
use super::nonlinear::OfOne;
use super::tensor::{QuantizedTensor, check};
use crate::device::LevelsParams;
use crate::error::named;
use crate::kernels::level_elu::Elu;
use crate::ops::fallbacks::unless_declined;
use crate::{DType, Inputs, Operation, Output, Result, Scalar, Tensor, error};

/// An operation, and how its kernel's function is made from its numbers.
struct Function<U> {
    operation: Operation,
    make: fn(LevelsParams) -> Option<U>,
}

fn apply(function: Option<impl Unary>, inputs: &Inputs<'_>, output: Output<'_>) -> Result {
    let function = function.ok_or_else(too_fine)?;
    (function.apply(slice(inputs, 0)?, output.into_slice()?)).map_err(misfit)
}

macro_rules! functions {
    ($(static $NAME:ident: $Unary:ty = $name:literal, $make:expr;)*) => {$(
        static $NAME: Function<$Unary> = Function {
            operation: Operation::safe_builtin($name, |inputs, output| {
                apply(($NAME.make)(LevelsParams::of(&inputs.params())), inputs, output)
            }),
            make: $make,
        };
    )*};
}

functions! {
    static REQUANTIZE: Ramp = "requantize", |it| Ramp::requantize(it.input, it.output);
    static LEAKY_RELU: Ramp = "quantized_leaky_relu",
        |it| Ramp::leaky_relu(it.input, it.output, f32::from_bits(it.extra));
    static LOGISTIC: Sigmoid = "quantized_sigmoid", |it| Some(Sigmoid::logistic(it.input));
    static TANH: Sigmoid = "quantized_tanh", |it| Some(Sigmoid::tanh(it.input));
    static HARD_SWISH: HardSwish = "quantized_hardswish", |it| HardSwish::new(it.input, it.output);
    static RSQRT: InverseSqrt = "quantized_rsqrt",
        |it| InverseSqrt::new(it.input, it.output, libm::sqrtf(it.input.scale));
    static ELU: Elu = "quantized_elu", |it| Some(Elu(it));
}

impl<'c> QuantizedTensor<'c> {
    fn map<U: Unary>(
        &self,
        function: &'static Function<U>,
        (output, extra): (Quantization, f32),
        real: OfOne<'c, f32>,
    ) -> Result<Self> {
        let levels = self.map_levels(function, output, extra)?;
        Self::whole(levels, output).following(self, real, extra)
    }

    fn map_levels<U: Unary>(
        &self,
        function: &'static Function<U>,
        output: Quantization,
        extra: f32,
    ) -> Result<Tensor<'c>> {
        check(&output)?;
        let numbers = LevelsParams::new(self.quantization()?, output).with_extra(extra.to_bits());
        let outcome = (function.operation.call(&[&self.levels.contiguous()?]))
            .params(numbers.pack())
            .output(self.dims());
        unless_declined(outcome, || {
            let function = (function.make)(numbers).ok_or_else(too_fine)?;
            look_up_levels(&self.levels, DType::I8, &|it| function.level(it).into())
        })
    }

    /// A result that stands for the same numbers wherever it is not clipped, so that its gradient
    /// needs no floats.
    fn clipped(&self, levels: Tensor<'c>, output: Quantization) -> Result<Self> {
        let mut result = Self::whole(levels, output);
        if let Some(history) = self.recorded() {
            result.descend_from(history)?;
        }
        Ok(result)
    }

    /// The nearest levels of another quantisation, found in fixed point.
    pub fn requantize(&self, output: Quantization) -> Result<Self> {
        named(&"requantize", || {
            self.clipped(self.map_levels(&REQUANTIZE, output, 0.0)?, output)
        })
    }

    /// `max(x, 0)`. After a layer, a [clip](Quantization::relu) of its output costs less.
    pub fn relu(&self, output: Quantization) -> Result<Self> {
        named(&"relu", || {
            check(&output)?;
            let output = output.relu();
            self.clipped(self.map_levels(&LEAKY_RELU, output, 0.0)?, output)
        })
    }

    /// `x` from 0 up, and `slope · x` below.
    pub fn leaky_relu(&self, slope: f32, output: Quantization) -> Result<Self> {
        named(&"leaky_relu", || match slope.is_finite() {
            true => self.map(&LEAKY_RELU, (output, slope), |x, slope| {
                x.leaky_relu(slope.into())
            }),
            false => Err(error!(Argument, "the slope must be finite")),
        })
    }

    /// `|x|`.
    pub fn abs(&self, output: Quantization) -> Result<Self> {
        named(&"abs", || {
            self.map(&LEAKY_RELU, (output, -1.0), |x, _| x.abs())
        })
    }

    /// `1 / (1 + e⁻ˣ)`, in [`Quantization::PROBABILITY`].
    #[doc(alias = "logistic")]
    pub fn sigmoid(&self) -> Result<Self> {
        let output = (Quantization::PROBABILITY, 0.0);
        named(&"sigmoid", || {
            self.map(&LOGISTIC, output, |x, _| x.sigmoid())
        })
    }

    /// `tanh x`, in [`Quantization::UNIT`].
    pub fn tanh(&self) -> Result<Self> {
        let output = (Quantization::UNIT, 0.0);
        named(&"tanh", || self.map(&TANH, output, |x, _| x.tanh()))
    }

    /// `x · relu6(x + 3) / 6`. The input's scale must be less than 128 times the output's.
    pub fn hardswish(&self, output: Quantization) -> Result<Self> {
        named(&"hardswish", || {
            self.map(&HARD_SWISH, (output, 0.0), |x, _| x.hardswish())
        })
    }

    /// `x` from 0 up, and `eˣ − 1` below.
    pub fn elu(&self, output: Quantization) -> Result<Self> {
        named(&"elu", || self.map(&ELU, (output, 0.0), |x, _| x.elu(1.0)))
    }

    /// `1 / √x`. From 0 down it gives the greatest level.
    pub fn rsqrt(&self, output: Quantization) -> Result<Self> {
        named(&"rsqrt", || {
            // The least positive level keeps the gradient of what is clipped from being 0 · ∞.
            let least = self.quantization()?.scale / 2.0;
            self.map(&RSQRT, (output, least), |x, least| {
                x.clamp_min(least)?.powf(-0.5)
            })
        })
    }

    /// Keeps the levels from that of `min` to that of `max`, at the same scale.
    #[doc(alias = "relu6")]
    pub fn clamp(&self, min: f32, max: f32) -> Result<Self> {
        named(&"clamp", || {
            if min.is_nan() || max.is_nan() {
                return Err(error!(Argument, "a limit is NaN"));
            }
            let mut output = self.quantization()?;
            output.clip = [i8::MIN, i8::MAX];
            output = output.clamp(min, max);
            check(&output)?;
            let [min, max] = output.clip.map(i32::from);
            self.clipped(self.levels.clamp(min, max)?, output)
        })
    }

    /// What TFLite Micro compares in place of these levels: 256 times the real numbers, rounded in
    /// fixed point to i32. Use [`Tensor::lt`] and its like on those of two tensors.
    pub fn comparison_keys(&self) -> Result<Tensor<'c>> {
        named(&"comparison_keys", || {
            let input = self.quantization()?;
            // Beyond this scale, 255 steps would overflow.
            let multiplier = Multiplier::new(input.scale.into()).filter(|_| input.scale < 16384.0);
            let multiplier =
                multiplier.ok_or_else(|| error!(Argument, "the scale must be below 16384"))?;
            let key = |level| Scalar::from(multiplier.apply(input.steps(level) << 8));
            look_up_levels(&self.levels, DType::I32, &key)
        })
    }
}
