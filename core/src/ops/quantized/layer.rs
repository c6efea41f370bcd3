//! Dense layers and convolutions, prepared once and then run many times.

use demitasse_kernels::int8::{Multiplier, Quantization};

use super::convert::{along, bias_steps, levels_at, nearest_steps};
use super::history::is_recorded;
use super::kernel::{too_fine, zeros_beside};
use super::layer_form::Form;
use super::layer_gradient::{Sums, WeightScales};
use super::layer_levels::{CONV, DENSE, DEPTHWISE, TRANSPOSED, channel_axis, layer_levels};
use super::tensor::{
    QuantizedTensor, SCALES_AT_A_TIME, agree, check, check_dtype, check_vector, read_scales,
};
use crate::context::AUTOGRAD;
use crate::device::{Quantized, QuantizedParams};
use crate::error::named;
use crate::pattern::MAX_AXES;
use crate::{ConvOptions, ConvTransposeOptions, DType, PadMode, Result, Tensor, error};

/// A dense layer or a convolution on levels, with its bias and its output's clip.
///
/// Making one turns its scales into fixed-point multipliers, so keep it for all its calls. The weights
/// have one scale, or one for each output. They and the input are read where they lie, if they are
/// contiguous. The bias is i32 levels whose scale is the input's times the weights'. No gradient
/// reaches floats from which these were made: [`train_weight`](Self::train_weight) and
/// [`train_bias`](Self::train_bias) give the layer its own.
///
/// ```
/// # let ctx = demitasse::context();
/// use demitasse::quantized::{Layer, Quantization};
/// use demitasse::{ConvOptions, Padding};
///
/// let (input, output) = (Quantization::new(0.5, 10), Quantization::new(1.0, -128));
/// let weight = ctx.ones([1, 1, 3, 1])?.quantize_symmetric(0)?;
/// let same = ConvOptions::new().pad(Padding::Same);
/// let mut layer = Layer::conv2d(&weight, None, input, output, same)?;
/// let x = ctx.from_slice(&[1.0f32, 2.0, 4.0], [1, 1, 3, 1])?.quantize(input)?;
/// assert_eq!(layer.forward(&x)?.dequantize()?.to_array::<f32, 3>()?, [3.0, 7.0, 6.0]);
///
/// layer.train_bias()?;
/// layer.forward(&x)?.dequantize()?.sum_all()?.backward()?;
/// assert_eq!(layer.bias.unwrap().grad()?.item::<f32>()?, 3.0);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Layer<'c> {
    /// i8 levels, or the f32 numbers that [`train_weight`](Self::train_weight) makes of them.
    pub weight: Tensor<'c>,
    /// i32 levels, or the f32 numbers that [`train_bias`](Self::train_bias) makes of them.
    pub bias: Option<Tensor<'c>>,
    /// The weights' scales, as f32: one, or one for each output.
    pub scales: Tensor<'c>,
    /// The mantissa and the shift that were made from each scale, as i32 `[scales, 2]`.
    pub multipliers: Tensor<'c>,
    input: Quantization,
    output: Quantization,
    weight_zero: i8,
    form: Form,
}

impl<'c> Layer<'c> {
    /// Maps `[.., inputs]` to `[.., outputs]` by a `weight` of `[outputs, inputs]`. If that has one
    /// scale, it may have any zero point. The weights of all other layers have 0.
    #[doc(alias = "linear", alias = "fully_connected")]
    pub fn dense(
        weight: &QuantizedTensor<'c>,
        bias: Option<&Tensor<'c>>,
        input: Quantization,
        output: Quantization,
    ) -> Result<Self> {
        let form = Form::new(Quantized::Dense, &DENSE, ConvOptions::new());
        named(&"Layer::dense", || {
            Self::new(weight, bias, [input, output], &form)
        })
    }

    /// A convolution by a `weight` of `[outputs, height, width, channels / groups]`.
    #[inline(always)]
    pub fn conv2d(
        weight: &QuantizedTensor<'c>,
        bias: Option<&Tensor<'c>>,
        input: Quantization,
        output: Quantization,
        options: ConvOptions<2>,
    ) -> Result<Self> {
        let form = Form::new(Quantized::Conv, &CONV, options);
        named(&"Layer::conv2d", || {
            Self::new(weight, bias, [input, output], &form)
        })
    }

    /// A convolution of each channel alone, by a `weight` of `[1, height, width, outputs]`. The
    /// outputs are any multiple of the channels. `options.groups` need not be set.
    #[inline(always)]
    pub fn depthwise_conv2d(
        weight: &QuantizedTensor<'c>,
        bias: Option<&Tensor<'c>>,
        input: Quantization,
        output: Quantization,
        options: ConvOptions<2>,
    ) -> Result<Self> {
        let form = Form::new(Quantized::DepthwiseConv, &DEPTHWISE, options);
        named(&"Layer::depthwise_conv2d", || {
            Self::new(weight, bias, [input, output], &form)
        })
    }

    /// A transposed convolution by a `weight` of `[outputs, height, width, channels]`, in one group.
    pub fn conv_transpose2d(
        weight: &QuantizedTensor<'c>,
        bias: Option<&Tensor<'c>>,
        input: Quantization,
        output: Quantization,
        options: ConvTransposeOptions<2>,
    ) -> Result<Self> {
        let form = Form {
            member: Quantized::ConvTranspose,
            operation: &TRANSPOSED,
            stride: options.stride,
            dilation: options.dilation,
            padding: options.padding,
            mode: PadMode::Zeros,
            output_padding: Some(options.output_padding),
            groups: options.groups,
        };
        named(&"Layer::conv_transpose2d", || {
            Self::new(weight, bias, [input, output], &form)
        })
    }

    fn new(
        weight: &QuantizedTensor<'c>,
        bias: Option<&Tensor<'c>>,
        [input, output]: [Quantization; 2],
        form: &Form,
    ) -> Result<Self> {
        check(&input)?;
        check(&output)?;
        let (levels, outputs) = (weight.levels(), form.outputs(weight.dims())?);
        if let Some(bias) = bias {
            bias.check_on(levels.context(), levels.device())?;
            if bias.dtype() == DType::F32 {
                return Err(error!(
                    DType,
                    "the bias must be i32 levels: give f32 to with_float_bias"
                ));
            }
            check_dtype("the bias", bias, DType::I32)?;
            check_vector("the bias", bias, outputs)?;
        }
        let (scales, weight_zero) = scales_and_zero(weight, form.member)?;
        let multipliers = zeros_beside(&scales, DType::I32, [scales.numel(), 2])?;
        let has_one_product = form.member == Quantized::Dense && scales.numel() == 1;
        read_scales(&scales, &mut |start, scales| {
            let mut words = [[0; 2]; SCALES_AT_A_TIME];
            for (words, &scale) in words.iter_mut().zip(scales) {
                let exact = f64::from(input.scale) * f64::from(scale);
                *words = Multiplier::to_words(match has_one_product {
                    true => Multiplier::of_product(input.scale, scale, output.scale)
                        .ok_or_else(too_fine)?,
                    false => {
                        Multiplier::new(exact / f64::from(output.scale)).ok_or_else(too_fine)?
                    }
                });
            }
            let part = multipliers.narrow(0, start, scales.len())?;
            part.copy_from_slice(words[..scales.len()].as_flattened())
        })?;
        Ok(Self {
            weight: levels.contiguous()?,
            bias: bias.cloned(),
            scales,
            multipliers,
            input,
            output,
            weight_zero,
            form: *form,
        })
    }

    /// Replaces the bias by the levels that are nearest to these f32 numbers, one for each output.
    pub fn with_float_bias(mut self, bias: &Tensor<'c>) -> Result<Self> {
        named(&"with_float_bias", || {
            check_dtype("the bias", bias, DType::F32)?;
            check_vector("the bias", bias, self.form.outputs(self.weight.dims())?)?;
            self.bias = Some(self.round_bias(bias)?);
            Ok(self)
        })
    }

    /// The quantisation that the input must have.
    pub fn input(&self) -> Quantization {
        self.input
    }

    /// The quantisation of the results.
    pub fn output(&self) -> Quantization {
        self.output
    }

    /// Runs the layer. For backward it keeps one bit for each output, and the input's levels only if
    /// the weight is trained.
    pub fn forward(&self, x: &QuantizedTensor<'c>) -> Result<QuantizedTensor<'c>> {
        let name = match self.form.member {
            Quantized::Dense => &"dense",
            Quantized::Conv => &"conv2d",
            Quantized::DepthwiseConv => &"depthwise_conv2d",
            Quantized::ConvTranspose => &"conv_transpose2d",
        };
        named(name, || self.run(x))
    }

    fn run(&self, x: &QuantizedTensor<'c>) -> Result<QuantizedTensor<'c>> {
        if !agree(&x.quantization()?, &self.input) {
            return Err(error!(
                Argument,
                "the layer was made for an input of another scale or zero point: requantize first"
            ));
        }
        let sizes = self.form.sizes(x.dims(), self.weight.dims())?;
        self.check_vectors(sizes.out_channels)?;
        let numbers = QuantizedParams {
            sizes,
            input_zero: self.input.zero_point,
            weight_zero: self.weight_zero,
            output_zero: self.output.zero_point,
            clip: self.output.clip,
        };
        let params = numbers.pack(self.form.member).ok_or_else(|| {
            error!(
                Argument,
                "strides, dilations and padding must be below 65536"
            )
        })?;
        let mut dims: heapless::Vec<_, MAX_AXES> = x.dims().iter().copied().collect();
        match (self.form.member, &mut dims[..]) {
            (Quantized::Dense, [.., channels]) => *channels = sizes.out_channels,
            (_, [_, rest @ ..]) => {
                rest.copy_from_slice(&[
                    sizes.height.output,
                    sizes.width.output,
                    sizes.out_channels,
                ]);
            }
            _ => {}
        }
        let (input, weight) = (x.levels.contiguous()?, self.weight_levels()?);
        let (multipliers, bias) = (self.multipliers.contiguous()?, self.bias_levels()?);
        let operands = [
            &input,
            &weight,
            &multipliers,
            bias.as_ref().unwrap_or(&input),
        ];
        let operands = &operands[..3 + usize::from(bias.is_some())];
        let levels = layer_levels(
            (self.form.member, self.form.operation),
            &numbers,
            params,
            operands,
            &dims,
        )?;

        let mut result = QuantizedTensor::whole(levels, self.output);
        let is_trained = || is_recorded(&self.weight) || self.bias.iter().any(is_recorded);
        if AUTOGRAD && (x.recorded().is_some() || is_trained()) {
            let sums = Sums {
                input: x,
                weight: &self.weight,
                weight_levels: &weight,
                scales: &self.scales,
                bias: self.bias.as_ref(),
                params,
            };
            result.descend_from(&sums.history(&result.levels)?)?;
        }
        Ok(result)
    }

    /// The fields are public, and loading a file may have replaced them.
    fn check_vectors(&self, outputs: usize) -> Result {
        check_dtype("the scales", &self.scales, DType::F32)?;
        check_dtype("the multipliers", &self.multipliers, DType::I32)?;
        let count = if self.scales.numel() == 1 { 1 } else { outputs };
        check_vector("the scales", &self.scales, count)?;
        if self.multipliers.dims() != [count, 2] {
            let dims = self.multipliers.dims();
            return Err(error!(
                Shape,
                "the multipliers {} must be [{}, 2]", dims, count
            ));
        }
        (self.bias.iter()).try_for_each(|bias| check_vector("the bias", bias, outputs))
    }

    fn weight_levels(&self) -> Result<Tensor<'c>> {
        if !AUTOGRAD || self.weight.dtype() != DType::F32 {
            check_dtype("the weight", &self.weight, DType::I8)?;
            return self.weight.contiguous();
        }
        let scales = along(
            &self.scales,
            channel_axis(self.form.member),
            self.weight.rank(),
        )?;
        let steps = nearest_steps(&self.weight, &scales)?;
        levels_at(&steps, &Quantization::new(1.0, self.weight_zero))?.contiguous()
    }

    fn bias_levels(&self) -> Result<Option<Tensor<'c>>> {
        let Some(bias) = &self.bias else {
            return Ok(None);
        };
        if !AUTOGRAD || bias.dtype() != DType::F32 {
            check_dtype("the bias", bias, DType::I32)?;
            return bias.contiguous().map(Some);
        }
        self.round_bias(bias).map(Some)
    }

    fn round_bias(&self, bias: &Tensor<'c>) -> Result<Tensor<'c>> {
        let depth = self.weight.numel().div_ceil(bias.numel());
        bias_steps(bias, &self.scales.mul(self.input.scale)?, depth)
    }
}

#[cfg(feature = "autograd")]
impl Layer<'_> {
    /// Makes the bias a tracked f32 tensor of real numbers, which each call rounds to levels. A layer
    /// that had none gets zeros.
    pub fn train_bias(&mut self) -> Result {
        named(&"train_bias", || {
            let outputs = self.form.outputs(self.weight.dims())?;
            let reals = match &self.bias {
                Some(bias) if bias.dtype() == DType::F32 => bias.clone(),
                Some(bias) => (bias.cast(DType::F32)?).mul(self.scales.mul(self.input.scale)?)?,
                None => self.scales.new_zeros([outputs])?,
            };
            self.bias = Some(reals.require_grad()?);
            Ok(())
        })
    }

    /// As [`train_bias`](Self::train_bias), for the weight. Its scales stay, so a number beyond their
    /// reach counts as the last level.
    pub fn train_weight(&mut self) -> Result {
        named(&"train_weight", || {
            let scales = WeightScales {
                scales: &self.scales,
                axis: channel_axis(self.form.member),
                zero: self.weight_zero,
            };
            self.weight = match self.weight.dtype() {
                DType::F32 => self.weight.require_grad()?,
                _ => scales.reals(&self.weight)?.require_grad()?,
            };
            Ok(())
        })
    }

    /// Rounds what was trained back to levels for good, which frees the floats.
    pub fn round_to_levels(&mut self) -> Result {
        named(&"round_to_levels", || {
            (self.weight, self.bias) = (self.weight_levels()?, self.bias_levels()?);
            Ok(())
        })
    }
}

/// The scales of a layer's weights as a vector, and their zero point.
pub(super) fn scales_and_zero<'c>(
    weight: &QuantizedTensor<'c>,
    member: Quantized,
) -> Result<(Tensor<'c>, i8)> {
    let nonzero = || error!(Unsupported, "the zero point of these weights must be 0");
    let Some((axis, scales, zero_points)) = weight.channels() else {
        let Quantization {
            scale, zero_point, ..
        } = weight.quantization()?;
        if zero_point != 0 && member != Quantized::Dense {
            return Err(nonzero());
        }
        let scales = zeros_beside(&weight.levels, DType::F32, [1])?;
        scales.copy_from_slice(&[scale])?;
        return Ok((scales, zero_point));
    };
    if axis != channel_axis(member) {
        let outputs = channel_axis(member);
        return Err(error!(
            Axis,
            "the scales lie along axis {}, but the outputs along {}", axis, outputs
        ));
    }
    for at in 0..zero_points.map_or(0, Tensor::numel) {
        if zero_points.map(|it| it.get::<i8>([at])).transpose()? != Some(0) {
            return Err(nonzero());
        }
    }
    Ok((scales.clone(), 0))
}
