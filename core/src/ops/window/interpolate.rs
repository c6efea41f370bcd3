//! Resizing, by the nearest element or linearly.

use super::table::shrinking_first;
use crate::error::named;
use crate::meta::{DType, Scalar};
use crate::pattern::{MAX_AXES, Pattern};
use crate::{Result, Tensor, error};

/// How a value is found at a position between elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interpolation {
    /// The element at or before it: PyTorch's `"nearest"`.
    #[default]
    Nearest,
    /// The closest element, and the later one at a tie: PyTorch's `"nearest-exact"`.
    NearestExact,
    /// The closest element, and the earlier one at a tie.
    NearestHalfDown,
    /// The element at or after it.
    NearestCeil,
    /// The weighted mean of the two neighbours on each axis. Floats only.
    #[doc(alias = "bilinear", alias = "trilinear")]
    Linear,
}

/// Where position `i` of the output lies in the input. `step` is the input's length over the
/// output's, or the reciprocal of a scale factor. A position past either end reads that end.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Coordinates {
    /// `i·step`.
    Asymmetric,
    /// `(i + ½)·step − ½`.
    HalfPixel,
    /// Evenly spaced from the first element to the last.
    AlignCorners,
    /// `start + i·step`, by these numbers.
    Affine {
        /// Where the output's first position lies.
        start: f64,
        /// The distance between its positions.
        step: f64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Target<const N: usize> {
    Size([usize; N]),
    ScaleFactor([f64; N]),
}

/// How [`Tensor::interpolate`] resizes the last `N` axes. The defaults are PyTorch's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InterpolateOptions<const N: usize> {
    target: Target<N>,
    mode: Interpolation,
    coordinates: Option<Coordinates>,
}

impl<const N: usize> InterpolateOptions<N> {
    /// To these dims.
    pub const fn size(size: [usize; N]) -> Self {
        Self::to(Target::Size(size))
    }

    /// To each dim times its factor, rounded down.
    pub const fn scale_factor(factors: [f64; N]) -> Self {
        Self::to(Target::ScaleFactor(factors))
    }

    const fn to(target: Target<N>) -> Self {
        Self {
            target,
            mode: Interpolation::Nearest,
            coordinates: None,
        }
    }

    /// Sets how values are found.
    #[must_use]
    pub const fn mode(mut self, mode: Interpolation) -> Self {
        self.mode = mode;
        self
    }

    /// Sets where the output's positions lie. The default is [`Coordinates::Asymmetric`] for
    /// [`Interpolation::Nearest`], and [`Coordinates::HalfPixel`] for any other mode.
    #[must_use]
    pub const fn coordinates(mut self, coordinates: Coordinates) -> Self {
        self.coordinates = Some(coordinates);
        self
    }

    /// Chooses [`Coordinates::AlignCorners`], or else the default.
    #[must_use]
    pub fn align_corners(mut self, align_corners: bool) -> Self {
        self.coordinates = align_corners.then_some(Coordinates::AlignCorners);
        self
    }

    fn output(&self, input: &[usize; N]) -> Result<[usize; N]> {
        if let Some(Coordinates::Affine { start, step }) = self.coordinates
            && !(start.is_finite() && step.is_finite())
        {
            return Err(error!(Argument, "the start and the step must be finite"));
        }
        match self.target {
            Target::Size(size) => Ok(size),
            Target::ScaleFactor(factors) if factors.iter().all(|&f| f > 0.0 && f.is_finite()) => {
                Ok(core::array::from_fn(|axis| {
                    (input[axis] as f64 * factors[axis]) as usize
                }))
            }
            Target::ScaleFactor(_) => Err(error!(
                Argument,
                "a scale factor must be positive and finite"
            )),
        }
    }

    /// The positions on one axis, or `None` if it stays as it is.
    fn positions(
        &self,
        axis: usize,
        [input, output]: [usize; 2],
        dtype: DType,
    ) -> Option<Positions> {
        let coordinates = self.coordinates.unwrap_or(match self.mode {
            Interpolation::Nearest => Coordinates::Asymmetric,
            _ => Coordinates::HalfPixel,
        });
        let ratio = match self.target {
            // PyTorch ignores a factor that is too small to change a linear axis's length.
            Target::ScaleFactor(factors)
                if input != output || self.mode != Interpolation::Linear =>
            {
                1.0 / factors[axis]
            }
            _ => input as f64 / output as f64,
        };
        let (shift, step, start) = match coordinates {
            Coordinates::Asymmetric => (0.0, ratio, 0.0),
            Coordinates::HalfPixel => (0.5, ratio, -0.5),
            Coordinates::AlignCorners => {
                (0.0, (input - 1) as f64 / (output - 1).max(1) as f64, 0.0)
            }
            Coordinates::Affine { start, step } => (0.0, step, start),
        };
        let is_identity = input == output && (input == 1 || (step == 1.0 && shift + start == 0.0));
        let fits_f32 = input.max(output) < 1 << (f32::MANTISSA_DIGITS - 1);
        let needs_f64 = dtype == DType::F64 && self.mode == Interpolation::Linear;
        (!is_identity).then_some(Positions {
            shift,
            step,
            start,
            last: input - 1,
            in_f32: fits_f32 && !needs_f64,
        })
    }
}

/// Position `i` of the output lies at `(i + shift)·step + start`, within `0..=last`.
struct Positions {
    shift: f64,
    step: f64,
    start: f64,
    last: usize,
    /// Whether to round the product as PyTorch and TFLite do. That decides which element is nearest
    /// where a position should be whole.
    in_f32: bool,
}

impl Positions {
    fn at(&self, position: usize) -> f64 {
        let shifted = position as f64 + self.shift;
        let scaled = match self.in_f32 {
            true => f64::from(shifted as f32 * self.step as f32),
            false => shifted * self.step,
        };
        (scaled + self.start).max(0.0).min(self.last as f64)
    }

    fn nearest(&self, position: usize, mode: Interpolation) -> usize {
        let at = self.at(position);
        let whole = match mode {
            Interpolation::Nearest | Interpolation::Linear => at,
            Interpolation::NearestExact => at + 0.5,
            Interpolation::NearestHalfDown => libm::ceil(at - 0.5),
            Interpolation::NearestCeil => libm::ceil(at),
        };
        (whole as usize).min(self.last)
    }
}

impl Tensor<'_> {
    /// Resizes the last `N` axes.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// use demitasse::{InterpolateOptions, Interpolation};
    ///
    /// let x = ctx.from_slice(&[0.0f32, 4.0], [1, 1, 2])?;
    /// let twice = InterpolateOptions::scale_factor([2.0]);
    /// assert_eq!(x.interpolate(twice)?.to_array::<f32, 4>()?, [0.0, 0.0, 4.0, 4.0]);
    /// let smooth = x.interpolate(twice.mode(Interpolation::Linear))?;
    /// assert_eq!(smooth.to_array::<f32, 4>()?, [0.0, 1.0, 3.0, 4.0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "resize", alias = "upsample")]
    pub fn interpolate<const N: usize>(&self, options: InterpolateOptions<N>) -> Result<Self> {
        named(&"interpolate", || self.resized(&options))
    }

    fn resized<const N: usize>(&self, options: &InterpolateOptions<N>) -> Result<Self> {
        let Some(&input) = self.dims().last_chunk::<N>() else {
            return Err(error!(Shape, "{} has fewer than {} axes", self.dims(), N));
        };
        let output = options.output(&input)?;
        // A result that is empty or too large is refused before any work.
        let mut dims = *self.pattern().padded_dims();
        dims[MAX_AXES - N..].copy_from_slice(&output);
        Pattern::contiguous(&dims[MAX_AXES - self.rank()..])?;
        let is_linear = options.mode == Interpolation::Linear;
        if is_linear {
            self.check_floats()?;
        }
        let mut resized: Option<Self> = None;
        for place in shrinking_first(input, output) {
            let (axis, len) = (place as isize - N as isize, output[place]);
            let Some(positions) = options.positions(place, [input[place], len], self.dtype())
            else {
                continue;
            };
            let x = resized.as_ref().unwrap_or(self);
            resized = Some(match is_linear {
                true => x.widened()?.blend(axis, len, &positions)?,
                false => x.pick(axis, len, &|at| positions.nearest(at, options.mode))?,
            });
        }
        resized.map_or_else(|| self.copy(), |resized| resized.cast(self.dtype()))
    }

    /// Linear interpolation along one axis.
    fn blend(&self, axis: isize, len: usize, positions: &Positions) -> Result<Self> {
        let before = |at| positions.nearest(at, Interpolation::Nearest);
        let after = |at| (before(at) + 1).min(positions.last);
        let fraction = |at| Scalar::Float(positions.at(at) - before(at) as f64);
        let weights = self.table(self.dtype(), len, &fraction)?.ending_on(axis)?;
        let blend = self
            .pick(axis, len, &before)?
            .mul(&weights.affine(-1, 1)?)?;
        blend.add_product(&self.pick(axis, len, &after)?, &weights, 1, 1)?;
        Ok(blend)
    }
}
