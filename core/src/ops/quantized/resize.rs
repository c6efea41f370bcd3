//! Resizing: by the nearest level, or bilinearly with weights of ten bits.

use super::pool::image_dims;
use super::tensor::QuantizedTensor;
use crate::error::named;
use crate::ops::window::channels_last::{channels_first, channels_last};
use crate::{
    Coordinates, DType, Error, InterpolateOptions, Interpolation, Result, Scalar, Tensor, error,
};

const ONE: i64 = 1 << 10;

#[cold]
fn foreign_coordinates() -> Error {
    error!(Unsupported, "TFLite has no such coordinates")
}

/// Where the outputs of one axis lie on its input.
struct Positions {
    input: i64,
    first: i64,
    step: i64,
}

impl Positions {
    fn new(input: usize, output: usize, coordinates: Coordinates) -> Result<Self> {
        if !(1..=1 << 20).contains(&output) || input > 1 << 20 {
            return Err(error!(
                Argument,
                "from {} to {}: lengths must be 1 to 2^20", input, output
            ));
        }
        let (input, output) = (input as i64, output as i64);
        let ratio = |from: i64, to: i64| (ONE * from + to / 2) / to;
        let step = ratio(input, output);
        let (first, step) = match coordinates {
            Coordinates::AlignCorners if output > 1 => (0, ratio(input - 1, output - 1)),
            Coordinates::AlignCorners | Coordinates::Asymmetric => (0, step),
            Coordinates::HalfPixel => (step / 2 - ONE / 2, step),
            _ => return Err(foreign_coordinates()),
        };
        Ok(Self { input, first, step })
    }

    /// The input before an output, and the share of the next, out of `ONE`.
    fn of(&self, output: usize) -> (usize, i64) {
        let position = (self.first + output as i64 * self.step).clamp(0, (self.input - 1) * ONE);
        ((position / ONE) as usize, position % ONE)
    }

    /// `ONE` times the values along `axis`, which is the height or the width.
    fn blend<'c>(&self, x: &Tensor<'c>, axis: isize, len: usize) -> Result<Tensor<'c>> {
        let last = self.input as usize - 1;
        let before = x.pick(axis, len, &|at| self.of(at).0)?;
        let after = x.pick(axis, len, &|at| last.min(self.of(at).0 + 1))?;
        let shares = x.table(x.dtype(), len, &|at| Scalar::Int(self.of(at).1))?;
        let shares = (axis..3).try_fold(shares, |shares, _| shares.unsqueeze(-1))?;
        after.sub(&before)?.mul(shares)?.add(before.mul(ONE)?)
    }
}

impl<'c> QuantizedTensor<'c> {
    /// As [`resize_bilinear`](Self::resize_bilinear), with the nearest level. With
    /// [`Coordinates::Asymmetric`] that is the one at or before a position, as in TFLite.
    pub fn resize_nearest(&self, size: [usize; 2], coordinates: Coordinates) -> Result<Self> {
        named(&"resize_nearest", || {
            image_dims(self.dims())?;
            let mode = match coordinates {
                Coordinates::Asymmetric => Interpolation::Nearest,
                Coordinates::HalfPixel | Coordinates::AlignCorners => Interpolation::NearestExact,
                _ => return Err(foreign_coordinates()),
            };
            let options = InterpolateOptions::size(size)
                .mode(mode)
                .coordinates(coordinates);
            self.rearrange(|x| channels_last(&channels_first(x)?.interpolate(options)?))
        })
    }

    /// Resizes `[batch, height, width, channels]` to a height and a width of `size`.
    #[doc(alias = "interpolate")]
    pub fn resize_bilinear(&self, size: [usize; 2], coordinates: Coordinates) -> Result<Self> {
        named(&"resize_bilinear", || {
            let ([_, height, width, _], quantization) =
                (image_dims(self.dims())?, self.quantization()?);
            let rows = Positions::new(height, size[0], coordinates)?;
            let columns = Positions::new(width, size[1], coordinates)?;
            let blend = |x: Tensor<'c>| columns.blend(&rows.blend(&x, 1, size[0])?, 2, size[1]);
            let sums = blend(self.levels.cast(DType::I32)?)?;
            let rounded = sums.add(sums.clamp(-1, 1)?.mul(ONE * ONE / 2)?)?;
            let levels = rounded.div(ONE * ONE)?.cast(DType::I8)?;
            Self::result(levels, quantization, &[self], || {
                blend(self.dequantize()?)?.div(ONE * ONE)
            })
        })
    }
}
