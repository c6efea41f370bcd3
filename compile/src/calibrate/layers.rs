//! Replaces convolutions and dense layers, whose weights get a scale for each output channel.

use demitasse_core::capture::RegionHandle;
use demitasse_core::device::SumParams;
use demitasse_core::quantized::{Layer, Quantization, QuantizedTensor};
use demitasse_core::{ConvOptions, DType, Result, Tensor};

use super::convert::{Converter, with_axes};
use crate::code::{Role, Task, View};

/// The most steps of a bias, which leaves the other half of an i32 to the products.
const MOST_BIAS: f32 = (1 << 30) as f32;

/// Makes a layer from its weight, its bias, and the quantisations of its input and its output.
type Make<'a, 'c> = &'a dyn Fn(
    &QuantizedTensor<'c>,
    Option<&Tensor<'c>>,
    Quantization,
    Quantization,
) -> Result<Layer<'c>>;

impl<'c> Converter<'_, 'c> {
    pub fn convolution(&mut self, task: &Task) -> Option<Result> {
        let (geometry, padding, mut views) = self.windows(task)?;
        let options = ConvOptions::new()
            .stride(geometry.stride)
            .dilation(geometry.dilation)
            .pad(padding);
        if geometry.input_channels == 1 && geometry.groups > 1 {
            views[1] = with_axes(&views[1], &[5, 3, 4, 2])?;
            return self.layer(&views, 3, &|weight, bias, from, to| {
                Layer::depthwise_conv2d(weight, bias, from, to, options)
            });
        }
        let options = options.groups(geometry.groups);
        self.layer(&views, 0, &|weight, bias, from, to| {
            Layer::conv2d(weight, bias, from, to, options)
        })
    }

    pub fn dense(&mut self, task: &Task) -> Option<Result> {
        let params = SumParams::of(&task.params);
        let [rows, filters] = params.transposes();
        let x = with_axes(
            &task.inputs[0],
            if rows {
                &[0, 1, 2, 3, 5, 4]
            } else {
                &[0, 1, 2, 3, 4, 5]
            },
        )?;
        let weight = with_axes(&task.inputs[1], if filters { &[4, 5] } else { &[5, 4] })?;
        let (y, mut views) = (
            with_axes(&task.output, &[0, 1, 2, 3, 4, 5])?,
            vec![x, weight],
        );
        if let Some(bias) = task.inputs.get(2) {
            let is_bias =
                params.beta::<f32>() == 1.0 && bias.pattern.numel() == weight.pattern.dims()[0];
            views.push(with_axes(bias, &[5]).filter(|_| is_bias)?);
        }
        views.push(y);
        let is_plain =
            params.alpha::<f32>() == 1.0 && x.pattern.dims()[..5] == y.pattern.dims()[..5];
        self.layer(is_plain.then_some(&views)?, 0, &Layer::dense)
    }

    /// `views` are the input, the weight, any bias and the output. The weight has its outputs on `axis`.
    fn layer(&mut self, views: &[View], axis: isize, make: Make<'_, 'c>) -> Option<Result> {
        let [x, weight, bias @ .., y] = views else {
            return None;
        };
        let (weight, (x, from)) = (self.constant(weight)?, self.source(x)?);
        let bias = match bias.first() {
            Some(bias) => Some(self.constant(bias)?),
            None => None,
        };
        let to = self.destination(y, None)?;
        let convert = || {
            let (weight, bias) = levels(&weight?, axis, bias.transpose()?, from.scale)?;
            let mut layer = make(&weight, bias.as_ref(), from, to.twin.quantization)?;
            let mut views = vec![x];
            for tensor in [&layer.weight, &layer.multipliers]
                .into_iter()
                .chain(&layer.bias)
            {
                views.push(self.as_constant(tensor)?);
            }
            self.add(&views, to, |it| {
                (layer.weight, layer.multipliers) = (it[1].clone(), it[2].clone());
                layer.bias = bias.map(|_| it[3].clone());
                let levels = match it[0].dtype() {
                    DType::I8 => it[0].clone(),
                    // Any change of layout then copies levels, and not floats.
                    _ => it[0].in_memory_order(|x| Ok(x.quantize(from)?.levels().clone()))?,
                };
                layer.forward(&QuantizedTensor::new(levels, from)?)
            })
        };
        Some(convert())
    }

    fn as_constant(&mut self, tensor: &Tensor<'c>) -> Result<View> {
        let (dense, dtype) = (tensor.contiguous()?, tensor.dtype());
        let mut bytes = vec![0; dense.numel() * dtype.size()];
        RegionHandle::of(&dense).read_bytes(dense.pattern().offset() * dtype.size(), &mut bytes)?;
        let buffer = self
            .code
            .add_buffer(dtype, dense.numel(), Role::Constant(bytes.into()));
        Ok(View {
            buffer,
            pattern: dense.pattern().to_contiguous(),
        })
    }
}

/// A channel's scale takes its greatest weight to 127, unless its bias needs a coarser one.
fn levels<'c>(
    weight: &Tensor<'c>,
    axis: isize,
    bias: Option<Tensor<'c>>,
    input_scale: f32,
) -> Result<(QuantizedTensor<'c>, Option<Tensor<'c>>)> {
    let channels = weight.dim(axis)?;
    let filters = weight
        .transpose(0, axis)?
        .reshape([channels, weight.numel() / channels])?;
    let mut scales = filters.abs()?.max([1], false)?.div(127)?.clamp_min(1e-12)?;
    let bias = bias
        .map(|bias| bias.reshape([channels])?.div(input_scale))
        .transpose()?;
    if let Some(bias) = &bias {
        scales = scales.maximum(bias.abs()?.div(MOST_BIAS)?)?;
    }
    let steps = bias
        .map(|bias| bias.div(&scales)?.round()?.cast(DType::I32))
        .transpose()?;
    Ok((
        weight
            .contiguous()?
            .quantize_per_channel(axis, &scales, None)?,
        steps,
    ))
}
