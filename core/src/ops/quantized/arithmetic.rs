//! Arithmetic on two quantised tensors, which broadcast.

use demitasse_kernels::int8::{Arithmetic, Binary, Quantization};

use super::composed;
use super::kernel::{misfit, slice, too_fine};
use super::nonlinear::OfTwo;
use super::tensor::{QuantizedTensor, check};
use crate::device::{Kind, Levels, LevelsParams};
use crate::error::{in_place, named};
use crate::ops::fallbacks::unless_declined;
use crate::pattern::{Joint, Pattern};
use crate::{Inputs, Operation, Output, Result};

macro_rules! operation {
    ($name:literal, $Member:ident, $kind:expr) => {{
        static OPERATION: Operation = Operation::safe_builtin($name, |inputs, output| {
            kernel(Arithmetic::$Member, inputs, output)
        })
        .of_kind($kind);
        (&OPERATION, Arithmetic::$Member)
    }};
}

fn binary(arithmetic: Arithmetic, it: LevelsParams) -> Result<Binary> {
    Binary::new(arithmetic, [it.input, it.other, it.output]).ok_or_else(too_fine)
}

fn kernel(arithmetic: Arithmetic, inputs: &Inputs<'_>, output: Output<'_>) -> Result {
    let binary = binary(arithmetic, LevelsParams::of(&inputs.params()))?;
    let pattern = |place| Pattern::contiguous(inputs.get::<i8>(place)?.dims());
    let whole = Pattern::contiguous(output.dims())?;
    let joint = Joint::in_order([&whole, &pattern(0)?, &pattern(1)?])?;
    let (a, b) = (slice::<i8>(inputs, 0)?, slice::<i8>(inputs, 1)?);
    // Along a row, a contiguous operand either steps by 1 or is broadcast.
    let [_, a_len, b_len] = (joint.row_strides()).map(|stride| match stride {
        0 => 1,
        _ => joint.row_len(),
    });
    let rows = output.into_slice()?.chunks_exact_mut(joint.row_len());
    for (levels, [_, i, j]) in rows.zip(joint.rows()) {
        (binary.apply(&a[i..][..a_len], &b[j..][..b_len], levels)).map_err(misfit)?;
    }
    Ok(())
}

impl<'c> QuantizedTensor<'c> {
    fn arithmetic(
        &self,
        other: &Self,
        output: Quantization,
        (operation, arithmetic): (&'static Operation, Arithmetic),
        real: OfTwo<'c>,
    ) -> Result<Self> {
        check(&output)?;
        let numbers = LevelsParams {
            other: other.quantization()?,
            ..LevelsParams::new(self.quantization()?, output)
        };
        let pattern = self.levels.pattern().broadcast(other.levels.pattern());
        let inputs = [&self.levels.contiguous()?, &other.levels.contiguous()?];
        let call = operation.call(&inputs).params(numbers.pack());
        let levels = unless_declined(call.output(in_place(&pattern)?.dims()), || {
            composed::binary(&binary(arithmetic, numbers)?, inputs)
        })?;
        match arithmetic {
            Arithmetic::Add | Arithmetic::Sub => {
                Self::result(levels, output, &[self, other], || {
                    real(self.dequantize()?, other.dequantize()?)
                })
            }
            _ => Self::whole(levels, output).following_both([self, other], real),
        }
    }

    /// `self + other`.
    pub fn add(&self, other: &Self, output: Quantization) -> Result<Self> {
        let add = operation!("quantized_add", Add, Kind::Levels(Levels::Add));
        named(&"add", || {
            self.arithmetic(other, output, add, |a, b| a.add(b))
        })
    }

    /// `self − other`.
    pub fn sub(&self, other: &Self, output: Quantization) -> Result<Self> {
        let sub = operation!("quantized_sub", Sub, Kind::Levels(Levels::Sub));
        named(&"sub", || {
            self.arithmetic(other, output, sub, |a, b| a.sub(b))
        })
    }

    /// `self · other`.
    pub fn mul(&self, other: &Self, output: Quantization) -> Result<Self> {
        let mul = operation!("quantized_mul", Mul, Kind::Levels(Levels::Mul));
        named(&"mul", || {
            self.arithmetic(other, output, mul, |a, b| a.mul(b))
        })
    }

    /// `self / other`, or 0 where `other` is 0.
    pub fn div(&self, other: &Self, output: Quantization) -> Result<Self> {
        let div = operation!("quantized_div", Div, Kind::Custom);
        named(&"div", || {
            self.arithmetic(other, output, div, |a, b| {
                let is_zero = b.eq(0)?;
                a.div(b.masked_fill(&is_zero, 1)?)?.masked_fill(&is_zero, 0)
            })
        })
    }

    /// `(self − other)²`.
    pub fn squared_difference(&self, other: &Self, output: Quantization) -> Result<Self> {
        let operation = operation!(
            "quantized_squared_difference",
            SquaredDifference,
            Kind::Custom
        );
        named(&"squared_difference", || {
            self.arithmetic(other, output, operation, |a, b| a.sub(b)?.square())
        })
    }

    /// `self` from 0 up, and `self · slope` below.
    pub fn prelu(&self, slope: &Self, output: Quantization) -> Result<Self> {
        let operation = operation!("quantized_prelu", Prelu, Kind::Custom);
        named(&"prelu", || {
            self.arithmetic(slope, output, operation, |x, slope| {
                x.gt(0)?.where_cond(&x, x.mul(slope)?)
            })
        })
    }
}
