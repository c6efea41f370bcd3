//! The quantised tensor.

use demitasse_kernels::int8::Quantization;

use super::history::{self, is_recorded};
use crate::context::AUTOGRAD;
use crate::error::named;
use crate::{DType, Result, Tensor, error};

/// Int8 levels that stand for the real numbers `scale · (level − zero_point)`.
///
/// The scale and the zero point are for the whole tensor, or for each channel. Operations take the
/// first sort; the second is for the weights of a [`Layer`](super::Layer).
///
/// ```
/// # let ctx = demitasse::context();
/// use demitasse::quantized::{Quantization, QuantizedTensor};
///
/// let x = QuantizedTensor::new(ctx.borrow(&[100i8, -100], [2])?, Quantization::new(0.5, -100))?;
/// assert_eq!(x.dequantize()?.to_array::<f32, 2>()?, [100.0, 0.0]);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct QuantizedTensor<'c> {
    pub(super) levels: Tensor<'c>,
    pub(super) scheme: Scheme<'c>,
    pub(super) history: Option<Tensor<'c>>,
}

#[derive(Clone, Debug)]
pub(super) enum Scheme<'c> {
    Whole(Quantization),
    Channels {
        axis: usize,
        scales: Tensor<'c>,
        zero_points: Option<Tensor<'c>>,
    },
}

pub(super) fn check(quantization: &Quantization) -> Result {
    let [min, max] = quantization.clip;
    if !(quantization.scale > 0.0 && quantization.scale.is_finite()) {
        return Err(error!(Argument, "a scale must be positive and finite"));
    }
    if min > max {
        let (min, max) = (isize::from(min), isize::from(max));
        return Err(error!(
            Argument,
            "the clip from {} to {} is empty", min, max
        ));
    }
    Ok(())
}

/// Whether each level stands for the same number in both.
pub(super) fn agree(a: &Quantization, b: &Quantization) -> bool {
    (a.scale, a.zero_point) == (b.scale, b.zero_point)
}

pub(super) fn check_dtype(what: &str, tensor: &Tensor<'_>, dtype: DType) -> Result {
    match tensor.dtype() {
        held if held == dtype => Ok(()),
        held => Err(error!(DType, "{} must be {}, not {}", what, dtype, held)),
    }
}

/// Checks a vector of one value for each channel.
pub(super) fn check_vector<'c>(what: &str, vector: &Tensor<'c>, len: usize) -> Result {
    match vector.dims() == [len] {
        true => Ok(()),
        false => Err(error!(
            Shape,
            "{} {} must be [{}]",
            what,
            vector.dims(),
            len
        )),
    }
}

/// Shows `f` an f32 vector a few values at a time, with the place of the first.
pub(super) fn read_scales(
    scales: &Tensor<'_>,
    f: &mut dyn FnMut(usize, &[f32]) -> Result,
) -> Result {
    let mut buffer = [0.0; SCALES_AT_A_TIME];
    for start in (0..scales.numel()).step_by(SCALES_AT_A_TIME) {
        let part = &mut buffer[..SCALES_AT_A_TIME.min(scales.numel() - start)];
        scales.narrow(0, start, part.len())?.read_into(part)?;
        f(start, part)?;
    }
    Ok(())
}

pub(super) const SCALES_AT_A_TIME: usize = 16;

impl<'c> QuantizedTensor<'c> {
    /// Gives i8 `levels` a meaning, with no copy.
    pub fn new(levels: Tensor<'c>, quantization: Quantization) -> Result<Self> {
        named(&"QuantizedTensor::new", || {
            check_dtype("levels", &levels, DType::I8)?;
            check(&quantization)?;
            Ok(Self::whole(levels, quantization))
        })
    }

    /// As [`new`](Self::new), with an f32 scale and an i8 zero point for each place on `axis`. Absent
    /// zero points are 0.
    pub fn per_channel(
        levels: Tensor<'c>,
        axis: isize,
        scales: Tensor<'c>,
        zero_points: Option<Tensor<'c>>,
    ) -> Result<Self> {
        named(&"per_channel", || {
            check_dtype("levels", &levels, DType::I8)?;
            let scheme = Scheme::channels(&levels, axis, scales, zero_points)?;
            Ok(Self {
                levels,
                scheme,
                history: None,
            })
        })
    }

    pub(super) fn whole(levels: Tensor<'c>, quantization: Quantization) -> Self {
        Self {
            levels,
            scheme: Scheme::Whole(quantization),
            history: None,
        }
    }

    /// The levels, as i8.
    #[doc(alias = "int_repr")]
    pub fn levels(&self) -> &Tensor<'c> {
        &self.levels
    }

    /// The dims of the levels.
    pub fn dims(&self) -> &[usize] {
        self.levels.dims()
    }

    /// What the levels stand for. It is an error if that differs from channel to channel.
    pub fn quantization(&self) -> Result<Quantization> {
        match self.scheme {
            Scheme::Whole(quantization) => Ok(quantization),
            Scheme::Channels { .. } => Err(error!(
                Argument,
                "this needs one scale for the whole tensor, not one for each channel"
            )),
        }
    }

    /// The axis, the scales and the zero points, if each channel has its own.
    pub fn channels(&self) -> Option<(usize, &Tensor<'c>, Option<&Tensor<'c>>)> {
        match &self.scheme {
            Scheme::Whole(_) => None,
            Scheme::Channels {
                axis,
                scales,
                zero_points,
            } => Some((*axis, scales, zero_points.as_ref())),
        }
    }

    /// The same levels, through which no gradient flows.
    #[must_use]
    pub fn detach(&self) -> Self {
        Self {
            history: None,
            ..self.clone()
        }
    }

    /// The history, if operations on this tensor are being recorded.
    #[inline]
    pub(super) fn recorded(&self) -> Option<&Tensor<'c>> {
        (self.history.as_ref()).filter(|history| AUTOGRAD && is_recorded(history))
    }

    /// The result of a linear operation on `inputs`. Its gradient is that of `real`, the same on
    /// floats, except where it is clipped. That runs only if a gradient may be wanted.
    #[inline]
    pub(super) fn result(
        levels: Tensor<'c>,
        quantization: Quantization,
        inputs: &[&Self],
        real: impl FnOnce() -> Result<Tensor<'c>>,
    ) -> Result<Self> {
        let mut result = Self::whole(levels, quantization);
        if inputs.iter().any(|input| input.recorded().is_some()) {
            result.descend_from(&real()?)?;
        }
        Ok(result)
    }

    /// Sends this new tensor's gradient to `source`, except where it is clipped.
    pub(super) fn descend_from(&mut self, source: &Tensor<'c>) -> Result {
        if AUTOGRAD && is_recorded(source) {
            let clip = self.quantization().map_or([i8::MIN, i8::MAX], |it| it.clip);
            self.history = Some(history::unless_clipped(&self.levels, clip, source)?);
        }
        Ok(())
    }
}

impl<'c> Scheme<'c> {
    /// Checks the scales and the zero points against `like`.
    pub(super) fn channels(
        like: &Tensor<'c>,
        axis: isize,
        scales: Tensor<'c>,
        zero_points: Option<Tensor<'c>>,
    ) -> Result<Self> {
        let vectors = [
            ("scales", Some(&scales), DType::F32),
            ("zero points", zero_points.as_ref(), DType::I8),
        ];
        for (what, vector, dtype) in vectors {
            if let Some(vector) = vector {
                vector.check_on(like.context(), like.device())?;
                check_dtype(what, vector, dtype)?;
                check_vector(what, vector, like.dim(axis)?)?;
            }
        }
        // A channel whose weights are all 0 may have a scale of 0, and a dry run reads no other.
        let is_bad = |scale: &f32| !(*scale >= 0.0 && scale.is_finite());
        read_scales(
            &scales,
            &mut |start, part| match part.iter().position(is_bad) {
                None => Ok(()),
                Some(at) => Err(error!(
                    Argument,
                    "the scale of channel {} is negative or not finite",
                    start + at
                )),
            },
        )?;
        Ok(Self::Channels {
            axis: like.pattern().axis(axis)?,
            scales: scales.detach()?,
            zero_points,
        })
    }
}
