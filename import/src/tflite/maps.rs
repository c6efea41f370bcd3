//! Operators that work on each element, or along some axes.

use demitasse_core::quantized::QuantizedTensor;
use demitasse_core::{DType, Tensor};

use super::lowering::Lowering;
use crate::error::Result;
use crate::operator::{Call, Operator, Outputs};
use crate::ops::{
    ArgExtreme, Binary, CumSum, Reduce, Reduction, Requantize, Select, Softmax, Unary, Unsqueeze,
};

/// `ADD` and its like, whose options are of the type `options` and start with an activation.
pub(super) fn arithmetic(op: &mut Lowering<'_, '_>, binary: Binary, options: u8) -> Result {
    let (activation, inputs) = (op.options(options)?.get(0)?, op.inputs(2)?);
    op.activated(binary, inputs, activation)
}

pub(super) fn add_n(op: &mut Lowering<'_, '_>) -> Result {
    let terms = op.inputs(op.operator.inputs.len().max(2))?;
    if op.is_quantized() {
        return op.last(AddLevels, terms);
    }
    let (first, middle, last) = (terms[0], &terms[1..terms.len() - 1], terms[terms.len() - 1]);
    let sum = middle
        .iter()
        .try_fold(first, |sum, &term| op.b.step(Binary::Add, [sum, term]))?;
    op.last(Binary::Add, [sum, last])
}

/// `[terms...]`, of one scale and zero point. TFLite Micro's sum has one more term, whose level is 0.
#[derive(Debug)]
struct AddLevels;

impl Operator for AddLevels {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let (first, count) = (call.quantized(0)?, call.inputs.len());
        let (from, to) = (
            first.quantization()?,
            call.quantization.expect("the result is levels"),
        );
        let term = |input| Ok(call.quantized(input)?.rearrange(|x| x.unsqueeze(0))?);
        let terms = QuantizedTensor::concat(&(0..count).map(term).collect::<Result<Vec<_>>>()?, 0)?;
        let zeros = (count + 1) as f64 * f64::from(from.zero_point);
        let sum = terms
            .levels()
            .cast(DType::F64)?
            .sum([0], false)?
            .sub(zeros)?;
        let steps = rescaled(&sum, f64::from(from.scale) / f64::from(to.scale))?;
        // This is 0, and carries the gradient.
        let real = terms.dequantize()?.sum([0], false)?;
        let straight = real.sub(real.detach()?)?;
        Ok(steps
            .cast(DType::F32)?
            .mul(to.scale)?
            .add(straight)?
            .quantize(to)?
            .into())
    }
}

/// Whole numbers times a factor, as TFLite Micro's sums round: the factor has 31 bits, and the product
/// is rounded to 19 more bits than `x` has, and then to a whole number with ties away from 0.
fn rescaled<'c>(x: &Tensor<'c>, factor: f64) -> demitasse_core::Result<Tensor<'c>> {
    let power = (factor.log2().floor() + 1.0).exp2();
    let (unit, headroom) = (f64::from(1u32 << 31), f64::from(1 << 19));
    let mantissa = (factor / power * unit).round() / unit;
    let product = x
        .mul(mantissa * headroom)?
        .add(0.5)?
        .floor()?
        .mul(power / headroom)?;
    product.abs()?.add(0.5)?.floor()?.mul(product.sign()?)
}

/// Unlike `RELU6`, these rescale their levels.
pub(super) fn bounded_relu(op: &mut Lowering<'_, '_>, limits: (f32, f32)) -> Result {
    let inputs = op.inputs(1)?;
    op.clamped(Requantize, inputs, limits)
}

pub(super) fn leaky_relu(op: &mut Lowering<'_, '_>) -> Result {
    op.direct(Unary::LeakyRelu(op.options(75)?.get(0)?), 1)
}

pub(super) fn gelu(op: &mut Lowering<'_, '_>) -> Result {
    let is_approximate = op.options(116)?.get(0)?;
    op.direct(
        if is_approximate {
            Unary::GeluTanh
        } else {
            Unary::Gelu
        },
        1,
    )
}

pub(super) fn quantize(op: &mut Lowering<'_, '_>) -> Result {
    op.refuse_if(
        !op.is_quantized(),
        "a result that is neither int8 nor uint8",
    );
    let x = op.tensor(0)?;
    op.refuse_if(
        !x.is_quantized() && x.dtype != "float32",
        "an input that is neither float32 nor levels",
    );
    op.direct(Requantize, 1)
}

pub(super) fn dequantize(op: &mut Lowering<'_, '_>) -> Result {
    op.refuse_if(!op.tensor(0)?.is_narrow(), "an input with no scale");
    op.direct(Requantize, 1)
}

/// The first `SELECT` lets a vector choose along the first axis.
pub(super) fn select(op: &mut Lowering<'_, '_>) -> Result {
    let (mut inputs, rank) = (op.inputs(3)?, op.tensor(1)?.shape.len() as i64);
    if op.tensor(0)?.shape.len() == 1 && rank > 1 {
        let axes = op.b.ints(1..rank)?;
        inputs[0] = op.b.step(Unsqueeze, [inputs[0], axes])?;
    }
    op.last(Select, inputs)
}

pub(super) fn reduce(op: &mut Lowering<'_, '_>, reduction: Reduction) -> Result {
    let keep = op.options(27)?.get(0)?;
    op.direct(
        Reduce {
            reduction,
            keep,
            none_means_all: false,
        },
        2,
    )
}

/// Its options only repeat the result's dtype.
pub(super) fn arg_extreme(op: &mut Lowering<'_, '_>, greatest: bool) -> Result {
    let (x, axis, dtype) = (op.input(0)?, op.int(1)?, op.output_dtype()?);
    op.last(
        ArgExtreme {
            greatest,
            axis,
            keep: false,
            last: false,
            dtype,
        },
        [x],
    )
}

pub(super) fn cumsum(op: &mut Lowering<'_, '_>) -> Result {
    let options = op.options(102)?;
    op.direct(
        CumSum {
            exclusive: options.get(0)?,
            reverse: options.get(1)?,
        },
        2,
    )
}

pub(super) fn softmax(op: &mut Lowering<'_, '_>) -> Result {
    op.direct(
        Softmax {
            axis: -1,
            beta: op.options(9)?.get(0)?,
            log: false,
            flattens: false,
        },
        1,
    )
}

pub(super) fn l2_normalization(op: &mut Lowering<'_, '_>) -> Result {
    op.refuse_if(op.options(12)?.get::<i8>(0)? != 0, "a fused activation");
    op.direct(L2Normalize, 1)
}

/// `[x]`, along the last axis.
#[derive(Debug)]
struct L2Normalize;

impl Operator for L2Normalize {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        const LEAST_LENGTH: f64 = 1e-6;
        Ok(match call.quantization {
            Some(_) => call.quantized(0)?.l2_normalize()?.into(),
            None => call.tensor(0)?.normalize(2.0, -1, LEAST_LENGTH)?.into(),
        })
    }
}

/// Its options only repeat the dtypes.
pub(super) fn cast(op: &mut Lowering<'_, '_>) -> Result {
    op.direct(CastElements(op.output_dtype()?), 1)
}

/// `[x]`. It pays no heed to scales: a level counts as the integer that it is.
#[derive(Debug)]
pub(super) struct CastElements(pub DType);

impl Operator for CastElements {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let x = call.levels_or_numbers(0)?;
        Ok(match call.quantization {
            Some(to) => QuantizedTensor::new(x.cast(self.0)?, to)?.into(),
            None => x.cast(self.0)?.into(),
        })
    }
}
