//! Between floats and levels.

use core::cmp::Reverse;

use demitasse_kernels::int8::{self, Quantization};
use heapless::Vec;

use super::history::{self, is_recorded};
use super::kernel::{misfit, slice};
use super::tensor::{QuantizedTensor, Scheme, check, check_dtype};
use crate::device::{Kind, Levels, LevelsParams};
use crate::error::named;
use crate::ops::fallbacks::unless_declined;
use crate::pattern::MAX_AXES;
use crate::{DType, Operation, Result, Tensor, error};

static QUANTIZE: Operation = Operation::safe_builtin("quantize", |inputs, output| {
    let to = LevelsParams::of(&inputs.params()).output;
    int8::quantize(&to, slice(inputs, 0)?, output.into_slice()?).map_err(misfit)
})
.of_kind(Kind::Levels(Levels::Quantize));

static DEQUANTIZE: Operation = Operation::safe_builtin("dequantize", |inputs, output| {
    let from = LevelsParams::of(&inputs.params()).input;
    int8::dequantize(&from, slice(inputs, 0)?, output.into_slice()?).map_err(misfit)
})
.of_kind(Kind::Levels(Levels::Dequantize));

/// `reals / scales` as i32, to the nearest with ties away from 0. A zero point can be added to them.
pub(super) fn nearest_steps<'c>(reals: &Tensor<'c>, scales: &Tensor<'c>) -> Result<Tensor<'c>> {
    steps_with_room(reals, scales, 256)
}

/// As [`nearest_steps`], for a bias to which `depth` products of two levels are added. A converter
/// gives a channel of tiny weights a bias near 2³⁰ steps, and training must not make its sum wrap.
pub(super) fn bias_steps<'c>(
    reals: &Tensor<'c>,
    scales: &Tensor<'c>,
    depth: usize,
) -> Result<Tensor<'c>> {
    steps_with_room(reals, scales, (depth.min(1 << 14) << 16) as i32)
}

/// Saturates `room` short of 2³¹. That is a multiple of 256, so that f32 holds the limit exactly.
fn steps_with_room<'c>(reals: &Tensor<'c>, scales: &Tensor<'c>, room: i32) -> Result<Tensor<'c>> {
    let least = i32::MIN + room;
    reals.context().no_grad(|| {
        let steps = reals.div(scales)?;
        steps.clamp_assign(least, -least)?;
        let whole = steps.cast(DType::I32)?;
        steps.sub_assign(whole.cast(DType::F32)?)?;
        steps.mul_assign(2)?;
        whole.add_assign(steps.cast(DType::I32)?)?;
        Ok(whole)
    })
}

/// The levels that are `steps` above their zero point.
pub(super) fn levels_at<'c>(steps: &Tensor<'c>, to: &Quantization) -> Result<Tensor<'c>> {
    let [min, max] = to.clip.map(i32::from);
    let levels = steps.add(i32::from(to.zero_point))?;
    levels.clamp_assign(min, max)?;
    levels.cast(DType::I8)
}

/// A view of `vector` that lies along `axis` of a tensor of `rank` axes.
pub(super) fn along<'c>(vector: &Tensor<'c>, axis: usize, rank: usize) -> Result<Tensor<'c>> {
    (axis + 1..rank).try_fold(vector.clone(), |view, _| view.unsqueeze(-1))
}

/// What `levels` stand for, with no history.
pub(super) fn reals<'c>(levels: &Tensor<'c>, from: Quantization) -> Result<Tensor<'c>> {
    let params = LevelsParams::new(from, from).pack();
    let outcome = (DEQUANTIZE.call(&[&levels.contiguous()?]).params(params))
        .dtype(DType::F32)
        .output(levels.dims());
    unless_declined(outcome, || {
        let steps = levels.cast(DType::F32)?.sub(i32::from(from.zero_point))?;
        steps.mul(f64::from(from.scale))
    })
}

impl<'c> Tensor<'c> {
    /// The nearest level of each f32, with ties away from 0, clipped. NaN gives the level of 0.
    #[doc(alias = "quantize_per_tensor")]
    pub fn quantize(&self, to: Quantization) -> Result<QuantizedTensor<'c>> {
        named(&"quantize", || {
            let mut result = self.round_whole(to)?;
            result.descend_from(self)?;
            Ok(result)
        })
    }

    /// As [`quantize`](Self::quantize), but the whole gradient passes. The extremes of a weight lie on
    /// the first and the last level, and could otherwise never move.
    pub fn quantize_weight(&self, to: Quantization) -> Result<QuantizedTensor<'c>> {
        named(&"quantize_weight", || self.lead_to(self.round_whole(to)?))
    }

    /// As [`quantize`](Self::quantize), with an f32 scale and an i8 zero point for each place on
    /// `axis`. Absent zero points are 0.
    pub fn quantize_per_channel(
        &self,
        axis: isize,
        scales: &Self,
        zero_points: Option<&Self>,
    ) -> Result<QuantizedTensor<'c>> {
        named(&"quantize_per_channel", || {
            let mut result = self.round_channels(axis, scales, zero_points)?;
            result.descend_from(self)?;
            Ok(result)
        })
    }

    /// Quantises weights as TFLite's converter does: with a zero point of 0, and for each place on
    /// `axis` the scale that takes its greatest magnitude to 127. Nothing is clipped, so the whole
    /// gradient passes.
    pub fn quantize_symmetric(&self, axis: isize) -> Result<QuantizedTensor<'c>> {
        named(&"quantize_symmetric", || {
            check_dtype("the input", self, DType::F32)?;
            let scales = self.context().no_grad(|| {
                let (channels, rows) = (self.dim(axis)?, self.transpose(0, axis)?.abs()?);
                let rows = rows.reshape([channels, self.numel() / channels])?;
                let scales = rows.max([1], false)?.div(127)?;
                scales.masked_fill(&scales.eq(0)?, 1)
            })?;
            self.lead_to(self.round_channels(axis, &scales, None)?)
        })
    }

    /// Rounds to what the nearest levels stand for, in order to train in float for quantised use.
    #[doc(alias = "fake_quantize_per_tensor_affine")]
    pub fn fake_quantize(&self, to: Quantization) -> Result<Self> {
        named(&"fake_quantize", || self.quantize(to)?.dequantize())
    }

    /// Applies the elementwise `f` to a view whose axes are in the order of memory, and turns its result
    /// back. So a conversion that needs a contiguous input copies nothing, and keeps the layout.
    #[doc(hidden)]
    pub fn in_memory_order(&self, f: impl FnOnce(&Self) -> Result<Self>) -> Result<Self> {
        let mut order: Vec<isize, MAX_AXES> = (0..self.rank() as isize).collect();
        let mut back = order.clone();
        order
            .sort_unstable_by_key(|&axis| (Reverse(self.pattern().strides()[axis as usize]), axis));
        back.sort_unstable_by_key(|&place| order[place as usize]);
        f(&self.permute(&order)?)?.permute(&back)
    }

    /// Sends the whole gradient of `result` to these numbers, which were rounded to it.
    fn lead_to(&self, mut result: QuantizedTensor<'c>) -> Result<QuantizedTensor<'c>> {
        if is_recorded(self) {
            result.history = Some(history::straight(&result.levels, self)?);
        }
        Ok(result)
    }

    #[inline]
    fn round_whole(&self, to: Quantization) -> Result<QuantizedTensor<'c>> {
        check_dtype("the input", self, DType::F32)?;
        check(&to)?;
        let source = self.context().no_grad(|| self.contiguous())?;
        let outcome = (QUANTIZE.call(&[&source]).dtype(DType::I8))
            .params(LevelsParams::new(to, to).pack())
            .output(self.dims());
        let levels = unless_declined(outcome, || {
            let scale = self.new_zeros([])?;
            scale.fill(to.scale)?;
            levels_at(&nearest_steps(self, &scale)?, &to)
        })?;
        Ok(QuantizedTensor::whole(levels, to))
    }

    fn round_channels(
        &self,
        axis: isize,
        scales: &Self,
        zero_points: Option<&Self>,
    ) -> Result<QuantizedTensor<'c>> {
        check_dtype("the input", self, DType::F32)?;
        let scheme = Scheme::channels(self, axis, scales.clone(), zero_points.cloned())?;
        let (axis, rank) = (self.pattern().axis(axis)?, self.rank());
        let steps = nearest_steps(self, &along(scales, axis, rank)?)?;
        if let Some(zero_points) = zero_points {
            steps.add_assign(along(&zero_points.cast(DType::I32)?, axis, rank)?)?;
        }
        Ok(QuantizedTensor {
            levels: levels_at(&steps, &Quantization::new(1.0, 0))?,
            scheme,
            history: None,
        })
    }
}

impl<'c> QuantizedTensor<'c> {
    /// What the levels stand for, as f32.
    pub fn dequantize(&self) -> Result<Tensor<'c>> {
        named(&"dequantize", || {
            let reals = match self.channels() {
                None => reals(&self.levels, self.quantization()?)?,
                Some((axis, scales, zero_points)) => {
                    let (steps, rank) = (self.levels.cast(DType::F32)?, self.levels.rank());
                    if let Some(zero_points) = zero_points {
                        steps.sub_assign(along(&zero_points.cast(DType::F32)?, axis, rank)?)?;
                    }
                    steps.mul_assign(along(scales, axis, rank)?)?;
                    steps
                }
            };
            if let Some(history) = self.recorded() {
                history::connect(&reals, history)?;
            }
            Ok(reals)
        })
    }

    /// The same numbers as u8 `levels` stand for, in levels and a zero point that are 128 lower.
    pub fn from_unsigned(levels: &Tensor<'c>, scale: f32, zero_point: u8) -> Result<Self> {
        named(&"from_unsigned", || {
            check_dtype("levels", levels, DType::U8)?;
            let signed = levels.bitwise_xor(0x80)?.cast(DType::I8)?;
            Self::new(signed, Quantization::new(scale, (zero_point ^ 0x80) as i8))
        })
    }

    /// The levels plus 128, as u8. Their zero point is 128 higher too.
    pub fn to_unsigned(&self) -> Result<Tensor<'c>> {
        named(&"to_unsigned", || match DType::U8.is_built() {
            true => self.levels.cast(DType::U8)?.bitwise_xor(0x80),
            false => Err(error!(Unsupported, "turn on the feature u8")),
        })
    }
}
