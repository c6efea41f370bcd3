//! Convolutions and pools, over one or two axes. Levels have two, and their channels last.

use demitasse_core::quantized::Layer;
use demitasse_core::{ConvOptions, ConvTransposeOptions, Padding, PoolOptions, Tensor};

use super::weights;
use crate::error::Result;
use crate::operator::{Call, NewLayer, Operator, Outputs, Role};

/// Where the channels are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    /// As in ONNX and PyTorch, for weights too.
    ChannelsFirst,
    /// As in TFLite. A weight is `[outputs, height, width, channels / groups]`.
    ChannelsLast,
    /// The same, with a weight of `[1, height, width, outputs]` and a group for each channel.
    Depthwise,
}

impl Layout {
    /// Applies a function of tensors whose channels are first.
    pub fn apply<'c>(
        self,
        x: &Tensor<'c>,
        f: impl FnOnce(&Tensor<'c>) -> Result<Tensor<'c>>,
    ) -> Result<Tensor<'c>> {
        match self {
            Self::ChannelsFirst => f(x),
            _ => Ok(f(&x.permute([0, 3, 1, 2])?)?.permute([0, 2, 3, 1])?),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Pads {
    /// `[before, after]` for each axis, or nothing for none.
    Sides(Vec<[usize; 2]>),
    Same,
    SameLower,
}

/// How windows slide. Each list has a number for each axis, or is empty for 1s.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    pub layout: Layout,
    pub stride: Vec<usize>,
    pub dilation: Vec<usize>,
    pub pads: Pads,
}

fn per_axis<T: Copy, const N: usize>(list: &[T], default: T) -> Result<[T; N]> {
    match list {
        [] => Ok([default; N]),
        _ => (list.try_into())
            .map_err(|_| fault!(Shape, "an option has {} numbers for {N} axes", list.len())),
    }
}

impl Window {
    fn padding<const N: usize>(&self) -> Result<Padding<N>> {
        Ok(match &self.pads {
            Pads::Same => Padding::Same,
            Pads::SameLower => Padding::SameLower,
            Pads::Sides(sides) => {
                let sides: [_; N] = per_axis(sides, [0; 2])?;
                Padding::sides(sides.map(|it| it[0]), sides.map(|it| it[1]))
            }
        })
    }

    /// The stride, the dilation and the padding.
    fn parts<const N: usize>(&self) -> Result<([usize; N], [usize; N], Padding<N>)> {
        Ok((
            per_axis(&self.stride, 1)?,
            per_axis(&self.dilation, 1)?,
            self.padding()?,
        ))
    }
}

fn has_one_axis(x: &Tensor<'_>) -> Result<bool> {
    let axes = x.rank().saturating_sub(2);
    ensure!(
        matches!(axes, 1 | 2),
        Unsupported,
        "windows over {axes} axes"
    );
    Ok(axes == 1)
}

/// `[x, weight, bias?]`.
#[derive(Clone, Debug)]
pub(crate) struct Conv {
    pub window: Window,
    pub groups: usize,
}

impl Conv {
    pub fn options<const N: usize>(&self) -> Result<ConvOptions<N>> {
        let (stride, dilation, padding) = self.window.parts()?;
        Ok(ConvOptions::new()
            .stride(stride)
            .dilation(dilation)
            .pad(padding)
            .groups(self.groups))
    }

    fn axis_of_outputs(&self) -> usize {
        if self.window.layout == Layout::Depthwise {
            3
        } else {
            0
        }
    }
}

impl Operator for Conv {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        if let Some(levels) = weights::in_levels(call, || call.quantized(0))? {
            return Ok(levels.into());
        }
        let result = self.window.layout.apply(&call.tensor(0)?, |x| {
            let has_one_axis = has_one_axis(x)?;
            weights::in_float(
                call,
                (self.axis_of_outputs(), x.rank() - 2),
                |weight, bias| {
                    let weight = &match self.window.layout {
                        Layout::ChannelsFirst => weight.clone(),
                        Layout::ChannelsLast => weight.permute([0, 3, 1, 2])?,
                        Layout::Depthwise => weight.permute([3, 0, 1, 2])?,
                    };
                    Ok(match has_one_axis {
                        true => x.conv1d(weight, bias, self.options()?)?,
                        false => x.conv2d(weight, bias, self.options()?)?,
                    })
                },
            )
        });
        Ok(result?.into())
    }

    fn role(&self, input: usize) -> Role {
        weights::role(input)
    }

    fn multiply_adds(&self, call: &Call<'_, '_>, output: &[usize]) -> Result<u64> {
        let mut filter = call.dims(1)?.to_vec();
        filter.remove(self.axis_of_outputs());
        Ok(weights::count(&[output, &filter]))
    }

    fn prepare<'c>(&self, call: &Call<'_, 'c>) -> Result<Option<Layer<'c>>> {
        weights::prepare(call, |weight, input, output| {
            Ok(match self.window.layout {
                Layout::Depthwise => {
                    Layer::depthwise_conv2d(weight, None, input, output, self.options()?)
                }
                _ => Layer::conv2d(weight, None, input, output, self.options()?),
            }?)
        })
    }

    fn with_outputs(&self, weight: &[usize], outputs: usize) -> Option<NewLayer> {
        let weight = [&[outputs], weight.get(1..)?].concat();
        let is_plain = self.groups == 1 && self.window.layout != Layout::Depthwise;
        is_plain.then(|| NewLayer {
            operator: Box::new(self.clone()),
            weight,
        })
    }
}

/// `[x, weight, bias?]`. The padding is what is cut from the result.
#[derive(Clone, Debug)]
pub(crate) struct ConvTranspose {
    pub window: Window,
    pub groups: usize,
    /// What is added at the end of each axis, or nothing for 0s.
    pub output_padding: Vec<usize>,
}

impl ConvTranspose {
    fn options<const N: usize>(&self) -> Result<ConvTransposeOptions<N>> {
        let (stride, dilation, padding) = self.window.parts()?;
        let options = ConvTransposeOptions::new()
            .stride(stride)
            .dilation(dilation)
            .pad(padding);
        Ok(options
            .groups(self.groups)
            .output_padding(per_axis::<_, N>(&self.output_padding, 0)?))
    }
}

impl Operator for ConvTranspose {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        if let Some(levels) = weights::in_levels(call, || call.quantized(0))? {
            return Ok(levels.into());
        }
        let is_first = self.window.layout == Layout::ChannelsFirst;
        // With groups, no axis of the weight has a place for each output.
        let outputs = if self.groups > 1 {
            usize::MAX
        } else {
            usize::from(is_first)
        };
        let result = self.window.layout.apply(&call.tensor(0)?, |x| {
            let has_one_axis = has_one_axis(x)?;
            weights::in_float(call, (outputs, x.rank() - 2), |weight, bias| {
                let weight = &if is_first {
                    weight.clone()
                } else {
                    weight.permute([3, 0, 1, 2])?
                };
                Ok(match has_one_axis {
                    true => x.conv_transpose1d(weight, bias, self.options()?)?,
                    false => x.conv_transpose2d(weight, bias, self.options()?)?,
                })
            })
        });
        Ok(result?.into())
    }

    fn role(&self, input: usize) -> Role {
        weights::role(input)
    }

    fn multiply_adds(&self, call: &Call<'_, '_>, _: &[usize]) -> Result<u64> {
        let weight = call.dims(1)?;
        let spread = match self.window.layout {
            Layout::ChannelsFirst => &weight[1..],
            _ => &weight[..3],
        };
        Ok(weights::count(&[call.dims(0)?, spread]))
    }

    fn with_outputs(&self, weight: &[usize], outputs: usize) -> Option<NewLayer> {
        let mut weight = weight.to_vec();
        *weight.get_mut(usize::from(self.window.layout == Layout::ChannelsFirst))? = outputs;
        (self.groups == 1).then(|| NewLayer {
            operator: Box::new(self.clone()),
            weight,
        })
    }

    fn prepare<'c>(&self, call: &Call<'_, 'c>) -> Result<Option<Layer<'c>>> {
        weights::prepare(call, |weight, input, output| {
            Ok(Layer::conv_transpose2d(
                weight,
                None,
                input,
                output,
                self.options()?,
            )?)
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pooling {
    Max,
    Mean { counts_padding: bool },
}

/// `[x]`.
#[derive(Debug)]
pub(crate) struct Pool {
    pub pooling: Pooling,
    pub kernel: Vec<usize>,
    pub window: Window,
    /// Whether the number of windows is rounded up.
    pub ceil_mode: bool,
}

impl Pool {
    fn options<const N: usize>(&self) -> Result<PoolOptions<N>> {
        let (stride, dilation, padding) = self.window.parts()?;
        let options = PoolOptions::new(per_axis::<_, N>(&self.kernel, 1)?)
            .stride(stride)
            .dilation(dilation);
        let counts_padding = self.pooling
            == Pooling::Mean {
                counts_padding: true,
            };
        Ok(options
            .pad(padding)
            .ceil_mode(self.ceil_mode)
            .count_include_pad(counts_padding))
    }
}

impl Operator for Pool {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let is_max = self.pooling == Pooling::Max;
        if let Some(to) = call.quantization {
            let (x, options) = (call.levels(0, to)?, self.options()?);
            let pooled = if is_max {
                x.max_pool2d(options)
            } else {
                x.avg_pool2d(options)
            }?;
            let [min, max] = to.clip.map(|level| to.real(level));
            return Ok(if to.clip == [i8::MIN, i8::MAX] {
                pooled
            } else {
                pooled.clamp(min, max)?
            }
            .into());
        }
        let result = self.window.layout.apply(&call.tensor(0)?, |x| {
            Ok(match (has_one_axis(x)?, is_max) {
                (true, true) => x.max_pool1d_with(self.options()?),
                (true, false) => x.avg_pool1d_with(self.options()?),
                (false, true) => x.max_pool2d_with(self.options()?),
                (false, false) => x.avg_pool2d_with(self.options()?),
            }?)
        });
        Ok(result?.into())
    }
}
