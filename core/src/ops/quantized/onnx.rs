//! ONNX's integer operators, for `demitasse-import`. They may change with any release.
//!
//! Levels are plain tensors of i8 or u8, whose scales and zero points are tensors too. Ties round to even,
//! and nothing here has a gradient. Each operator is a composite that a device may fuse.

use heapless::Vec;

use super::convert::along;
use super::kernel::zeros_beside;
use super::layer_form::Form;
use super::tensor::{check_dtype, check_vector};
use crate::device::{Kind, Levels, LevelsParams, Params, Quantized};
use crate::ops::window::channels_last::{Convolved, channels_first};
use crate::pattern::MAX_AXES;
use crate::{ConvOptions, DType, Forward, MAX_INPUTS, Operation, Result, Tensor, error};

static ROUND: Operation =
    Operation::composite("round_to_levels", rounded_parts).of_kind(Kind::Levels(Levels::Round));

static PRODUCT: Operation =
    Operation::composite("integer_product", product_parts).of_kind(Kind::Levels(Levels::Product));

/// Whether the device of a tensor has kernels for these operators.
pub fn is_fused(beside: &Tensor<'_>) -> bool {
    let device = beside.context().backend_of(&beside.0.region).device;
    device.fuses(ROUND.name()) && device.fuses(PRODUCT.name())
}

/// Whether these operators take levels of this dtype.
pub fn is_byte(dtype: DType) -> bool {
    matches!(dtype, DType::I8 | DType::U8)
}

fn check_bytes(levels: &Tensor<'_>) -> Result {
    match is_byte(levels.dtype()) {
        true => Ok(()),
        false => Err(error!(DType, "levels are i8 or u8, not {}", levels.dtype())),
    }
}

/// `QuantizeLinear` of f32, with one scale and one zero point. The levels have the dtype of that.
pub fn quantize<'c>(x: &Tensor<'c>, scale: &Tensor<'c>, zero: &Tensor<'c>) -> Result<Tensor<'c>> {
    check_dtype("the input", x, DType::F32)?;
    check_dtype("the scale", scale, DType::F32)?;
    check_bytes(zero)?;
    let inputs = [&x.contiguous()?, &scale.reshape([])?, &zero.reshape([])?];
    ROUND.call(&inputs).dtype(zero.dtype()).fuse(x.dims())
}

fn rounded_parts<'c>(forward: &mut Forward<'_, 'c>) -> Result<Tensor<'c>> {
    let (steps, zero) = (forward.input(0)?.div(forward.input(1)?)?, forward.input(2)?);
    round(&steps, zero, zero.dtype())
}

/// The cast saturates.
fn round<'c>(steps: &Tensor<'c>, zero: &Tensor<'c>, dtype: DType) -> Result<Tensor<'c>> {
    steps.round()?.add(zero.cast(DType::F32)?)?.cast(dtype)
}

/// What a product of levels takes beside its two factors. [`Levels::Product`] says what it computes.
#[derive(Clone, Debug, Default)]
pub struct Product<'c> {
    /// One level.
    pub input_zero: Option<Tensor<'c>>,
    /// One level, or one for each output.
    pub weight_zero: Option<Tensor<'c>>,
    /// Without it, the result is the i32 sums.
    pub scaling: Option<Scaling<'c>>,
}

/// How a [`Product`]'s sums become real numbers or levels.
#[derive(Clone, Debug)]
pub struct Scaling<'c> {
    /// One f32, or one for each output.
    pub multipliers: Tensor<'c>,
    /// For each output, an i32 to add before the multiplier or an f32 to add after it.
    pub bias: Option<Tensor<'c>>,
    /// One level, of the result's dtype. Without it, the result is f32.
    pub output_zero: Option<Tensor<'c>>,
}

impl<'c> Product<'c> {
    /// `[.., depth]` by a `weight` of `[depth, outputs]`.
    pub fn matmul(&self, x: &Tensor<'c>, weight: &Tensor<'c>) -> Result<Tensor<'c>> {
        let mut dims: Vec<_, MAX_AXES> = x.dims().iter().copied().collect();
        match (dims.last_mut(), weight.dims()) {
            (Some(last), &[depth, outputs]) if *last == depth => *last = outputs,
            (_, weight) => {
                let x = x.dims();
                return Err(error!(Shape, "{} by {}: the inner dims differ", x, weight));
            }
        }
        let weight = match weight.t()? {
            rows if rows.is_contiguous() => rows,
            _ => weight.contiguous()?.t()?,
        };
        self.run([x, &weight], Params::NONE, &dims)
    }

    /// `[batch, height, width, channels]` by a `weight` of `[outputs, height, width, channels / groups]`.
    pub fn conv2d(
        &self,
        x: &Tensor<'c>,
        weight: &Tensor<'c>,
        options: ConvOptions<2>,
    ) -> Result<Tensor<'c>> {
        let it = Form::new(Quantized::Conv, &PRODUCT, options).sizes(x.dims(), weight.dims())?;
        let params = LevelsParams::pack_convolution(&[it.height, it.width])
            .ok_or_else(|| error!(Argument, "a window's sizes must be below 65536"))?;
        // With the outputs side by side, a vector can take them as they lie, in a depthwise layer too.
        let weight = weight.permute([1, 2, 3, 0])?.contiguous()?;
        let dims = [it.batch, it.height.output, it.width.output, it.out_channels];
        self.run([x, &weight.permute([3, 0, 1, 2])?], params, &dims)
    }

    fn run(
        &self,
        [x, weight]: [&Tensor<'c>; 2],
        params: Params,
        dims: &[usize],
    ) -> Result<Tensor<'c>> {
        let outputs = weight.dims()[0];
        let vector = |what, numbers: &Tensor<'c>| {
            let count = if numbers.numel() == 1 { 1 } else { outputs };
            let numbers = numbers.reshape([numbers.numel()])?;
            check_vector(what, &numbers, count).and_then(|()| numbers.contiguous())
        };
        let wide = |zero: Option<&Tensor<'c>>, dtype| match zero {
            Some(zero) => check_dtype("a zero point", zero, dtype).and(zero.cast(DType::I32)),
            None => zeros_beside(x, DType::I32, []),
        };
        let output_zero = self.scaling.as_ref().and_then(|it| it.output_zero.as_ref());
        [x, weight]
            .into_iter()
            .chain(output_zero)
            .try_for_each(check_bytes)?;
        let dtype = match &self.scaling {
            Some(_) => output_zero.map_or(DType::F32, Tensor::dtype),
            None => DType::I32,
        };
        let ends = [
            wide(self.input_zero.as_ref(), x.dtype())?.reshape([])?,
            wide(output_zero, dtype)?.reshape([])?,
        ];
        let weight_zero = wide(self.weight_zero.as_ref(), weight.dtype())?;
        let mut inputs = Vec::<_, MAX_INPUTS>::from_array([
            x.contiguous()?,
            weight.clone(),
            Tensor::stack(&ends, 0)?,
            vector("the zero points", &weight_zero)?,
        ]);
        if let Some(Scaling {
            multipliers, bias, ..
        }) = &self.scaling
        {
            check_dtype("the multipliers", multipliers, DType::F32)?;
            inputs.extend([vector("the multipliers", multipliers)?]);
            if let Some(bias) = bias {
                if bias.dtype() != DType::F32 {
                    check_dtype("the bias", bias, DType::I32)?;
                }
                check_vector("the bias", bias, outputs)?;
                inputs.extend([bias.contiguous()?]);
            }
        }
        let inputs: Vec<_, MAX_INPUTS> = inputs.iter().collect();
        let params = params.with_word(LevelsParams::DTYPE, dtype as u32);
        PRODUCT.call(&inputs).params(params).dtype(dtype).fuse(dims)
    }
}

fn product_parts<'c>(forward: &mut Forward<'_, 'c>) -> Result<Tensor<'c>> {
    let (x, weight, ends) = (forward.input(0)?, forward.input(1)?, forward.input(2)?);
    let (params, weight_zero) = (
        forward.params(),
        along(forward.input(3)?, 0, weight.rank())?,
    );
    let (Some(sizes), Some(&dtype)) = (
        LevelsParams::convolution(&params, [x.dims(), weight.dims()]),
        DType::ALL.get(params.word(LevelsParams::DTYPE) as usize),
    ) else {
        return Err(error!(Argument, "its numbers do not fit its operands"));
    };
    let x = x.cast(DType::I32)?.sub(ends.select(0, 0)?)?;
    let weight = weight.cast(DType::I32)?.sub(weight_zero)?;
    let mut sums = match weight.rank() {
        2 => x.matmul(&weight.t()?)?,
        _ => {
            let (height, width) = (sizes.height, sizes.width);
            let sums =
                x.new_zeros([sizes.batch, height.output, width.output, sizes.out_channels])?;
            let convolved = Convolved {
                axes: [height, width],
                input: &channels_first(&x)?,
                weight: &channels_first(&weight)?,
                output: &channels_first(&sums)?,
            };
            convolved.add_to_output()?;
            sums
        }
    };
    let Some(multipliers) = forward.inputs().get(4) else {
        return Ok(sums);
    };
    let bias = |dtype| forward.inputs().get(5).filter(|it| it.dtype() == dtype);
    if let Some(&bias) = bias(DType::I32) {
        sums = sums.add(bias)?;
    }
    let mut reals = sums.cast(DType::F32)?.mul(*multipliers)?;
    if let Some(&bias) = bias(DType::F32) {
        reals = reals.add(bias)?;
    }
    match dtype {
        DType::F32 => Ok(reals),
        _ => round(&reals, &ends.select(0, 1)?, dtype),
    }
}
