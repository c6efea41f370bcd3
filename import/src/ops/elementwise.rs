//! Functions of each element. Those of several inputs broadcast.

use demitasse_core::Tensor;
use demitasse_core::quantized::{Quantization, QuantizedTensor};

use crate::error::Result;
use crate::operator::{Call, Operator, Outputs, Role};

/// `[x]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unary {
    Abs,
    Ceil,
    Clamp(f32, f32),
    Cos,
    /// With this factor below 0.
    Elu(f32),
    Exp,
    Floor,
    Gelu,
    GeluTanh,
    HardSwish,
    /// With this slope below 0.
    LeakyRelu(f32),
    Log,
    Neg,
    Not,
    Relu,
    /// With ties to even.
    Round,
    Rsqrt,
    Sigmoid,
    Sign,
    Sin,
    Sqrt,
    Square,
    Tanh,
}

impl Unary {
    pub fn on_reals<'c>(self, x: &Tensor<'c>) -> demitasse_core::Result<Tensor<'c>> {
        match self {
            Self::Abs => x.abs(),
            Self::Ceil => x.ceil(),
            // Its gradient at the limits is that of the frameworks' own ReLU6.
            Self::Clamp(0.0, 6.0) => x.relu6(),
            Self::Clamp(min, max) => x.clamp(min, max),
            Self::Cos => x.cos(),
            Self::Elu(alpha) => x.elu(alpha.into()),
            Self::Exp => x.exp(),
            Self::Floor => x.floor(),
            Self::Gelu => x.gelu(),
            Self::GeluTanh => x.gelu_tanh(),
            Self::HardSwish => x.hardswish(),
            Self::LeakyRelu(slope) => x.leaky_relu(slope.into()),
            Self::Log => x.log(),
            Self::Neg => x.neg(),
            Self::Not => x.logical_not(),
            Self::Relu => x.relu(),
            Self::Round => x.round(),
            Self::Rsqrt => x.rsqrt(),
            Self::Sigmoid => x.sigmoid(),
            Self::Sign => x.sign(),
            Self::Sin => x.sin(),
            Self::Sqrt => x.sqrt(),
            Self::Square => x.square(),
            Self::Tanh => x.tanh(),
        }
    }

    fn on_levels<'c>(
        self,
        x: &QuantizedTensor<'c>,
        to: Quantization,
    ) -> Result<QuantizedTensor<'c>> {
        Ok(match self {
            Self::Abs => x.abs(to),
            Self::Clamp(min, max) => x.clamp(min, max),
            Self::Elu(1.0) => x.elu(to),
            Self::HardSwish => x.hardswish(to),
            Self::LeakyRelu(slope) => x.leaky_relu(slope, to),
            Self::Relu => x.relu(to),
            Self::Rsqrt => x.rsqrt(to),
            Self::Sigmoid => x.sigmoid(),
            Self::Tanh => x.tanh(),
            // TFLite Micro lacks these, and LiteRT looks up the nearest level.
            Self::Exp | Self::Gelu | Self::GeluTanh | Self::Log | Self::Sqrt => {
                self.on_reals(&x.dequantize()?)?.quantize(to)
            }
            _ => return Err(fault!(DType, "this operator on int8")),
        }?)
    }
}

impl Operator for Unary {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        Ok(match call.quantization {
            Some(to) => self.on_levels(&call.quantized(0)?, to)?.into(),
            None => self.on_reals(&call.tensor(0)?)?.into(),
        })
    }
}

/// `[a, b]`, of one dtype.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Binary {
    Add,
    And,
    /// Of integers, it truncates.
    Div,
    FloorDiv,
    /// With the sign of the divisor.
    FloorMod,
    Maximum,
    Minimum,
    Mul,
    Or,
    /// The exponent is cast to the base's dtype.
    Pow,
    /// `a` from 0 up, and `a·b` below.
    Prelu,
    SquaredDifference,
    Sub,
}

impl Binary {
    fn on_reals<'c>(self, a: &Tensor<'c>, b: &Tensor<'c>) -> demitasse_core::Result<Tensor<'c>> {
        match self {
            Self::Add => a.add(b),
            Self::And => a.logical_and(b),
            Self::Div => a.div(b),
            Self::FloorDiv => a.floor_divide(b),
            Self::FloorMod => a.remainder(b),
            Self::Maximum => a.maximum(b),
            Self::Minimum => a.minimum(b),
            Self::Mul => a.mul(b),
            Self::Or => a.logical_or(b),
            Self::Pow => a.pow(b.cast(a.dtype())?),
            Self::Prelu => a.gt(0)?.where_cond(a, a.mul(b)?),
            Self::SquaredDifference => a.sub(b)?.square(),
            Self::Sub => a.sub(b),
        }
    }

    fn on_levels<'c>(self, call: &Call<'_, 'c>, to: Quantization) -> Result<QuantizedTensor<'c>> {
        if let Self::Maximum | Self::Minimum = self {
            let (a, b) = (call.levels(0, to)?, call.levels(1, to)?);
            return Ok(a.choose(&b, |a, b| self.on_reals(a, b))?);
        }
        let (a, b) = (call.quantized(0)?, &call.quantized(1)?);
        Ok(match self {
            Self::Add => a.add(b, to),
            Self::Div => a.div(b, to),
            Self::Mul => a.mul(b, to),
            Self::Prelu => a.prelu(b, to),
            Self::SquaredDifference => a.squared_difference(b, to),
            Self::Sub => a.sub(b, to),
            _ => return Err(fault!(DType, "this operator on int8")),
        }?)
    }
}

impl Operator for Binary {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        if let Some(to) = call.quantization {
            return Ok(self.on_levels(call, to)?.into());
        }
        let a = call.tensor(0)?;
        let has_number = call
            .host(1)
            .is_some_and(|b| b.numel() == 1 && b.dims().len() <= a.rank());
        Ok(match self {
            // A known exponent, such as 2, has a faster kernel.
            Self::Pow if has_number && a.dtype().is_float() => a.pow(call.scalar(1)?)?.into(),
            _ => self.on_reals(&a, &call.tensor(1)?)?.into(),
        })
    }

    fn role(&self, input: usize) -> Role {
        match (self, input) {
            (Self::Add, _) => Role::Bias,
            (Self::Pow, 1) => Role::Host,
            _ => Role::Data,
        }
    }
}

/// `[a, b]`, to bool.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Compare {
    Equal,
    Greater,
    GreaterEqual,
    Less,
    LessEqual,
    NotEqual,
}

impl Operator for Compare {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let key = |input| match call.input(input)?.encoding.quantization() {
            Some(_) => Ok(call.quantized(input)?.comparison_keys()?),
            None => call.tensor(input),
        };
        let (a, b) = (key(0)?, key(1)?);
        let result = match self {
            Self::Equal => a.eq(b),
            Self::Greater => a.gt(b),
            Self::GreaterEqual => a.ge(b),
            Self::Less => a.lt(b),
            Self::LessEqual => a.le(b),
            Self::NotEqual => a.ne(b),
        };
        Ok(result?.into())
    }
}

/// `[condition, where true, where false]`.
#[derive(Debug)]
pub(crate) struct Select;

impl Operator for Select {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let condition = call.tensor(0)?;
        Ok(match call.quantization {
            Some(to) => {
                let (a, b) = (call.levels(1, to)?, call.levels(2, to)?);
                a.choose(&b, |a, b| condition.where_cond(a, b))?.into()
            }
            None => condition
                .where_cond(call.tensor(1)?, call.tensor(2)?)?
                .into(),
        })
    }
}
