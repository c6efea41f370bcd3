//! Pooling by gathering each window's taps, for windows that no kernel takes: adaptive ones, and
//! padded ones on a device that declines those.

use super::sizes::{spatial_dims, with_spatial_dims};
use super::table::shrinking_first;
use super::{PerAxis, pool};
use crate::error::named;
use crate::meta::{DType, Scalar};
use crate::pattern::MAX_AXES;
use crate::{Result, Tensor};

/// The most windows of an axis that are each summed by an operation of their own.
const FEW_WINDOWS: usize = 16;

/// The taps of a window that lie on the input, along one axis. There is at least one.
pub(super) struct Span {
    pub first: usize,
    pub taps: usize,
    pub gap: usize,
    /// What a mean is divided by.
    pub divisor: usize,
}

/// Windows on the last `N` axes.
pub(super) struct Spans<'a, const N: usize> {
    pub output: [usize; N],
    /// No window has more taps on the input.
    pub most_taps: [usize; N],
    /// The window on one of those axes, at a position of the output.
    pub at: &'a dyn Fn(usize, usize) -> Span,
}

impl Tensor<'_> {
    /// The means of `length` windows that cover `[batch, channels, length]` or `[channels, length]`
    /// as evenly as they can. Floats only.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[1.0f32, 3.0, 7.0], [1, 3])?;
    /// assert_eq!(x.adaptive_avg_pool1d(2)?.to_array::<f32, 2>()?, [2.0, 5.0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn adaptive_avg_pool1d(&self, length: usize) -> Result<Self> {
        named(&"adaptive_avg_pool1d", || self.adaptive_mean([length]))
    }

    /// As [`adaptive_avg_pool1d`](Self::adaptive_avg_pool1d), to a height and a width.
    pub fn adaptive_avg_pool2d(&self, size: impl Into<PerAxis<2>>) -> Result<Self> {
        named(&"adaptive_avg_pool2d", || self.adaptive_mean(size.into().0))
    }

    fn adaptive_mean<const N: usize>(&self, output: [usize; N]) -> Result<Self> {
        let input = spatial_dims::<N>(self.pattern())?;
        with_spatial_dims(self.pattern(), None, &output)?;
        self.check_floats()?;
        if output == [1; N] {
            return self.mean(&[-1, -2][..N], true);
        }
        if (0..N).all(|axis| input[axis] % output[axis] == 0) {
            let kernel: [_; N] = core::array::from_fn(|axis| input[axis] / output[axis]);
            return self.pool(&pool::plain::AVG_POOL, &kernel, &kernel);
        }
        let span = |axis: usize, position: usize| {
            let (input, output) = (input[axis] as u128, output[axis] as u128);
            let first = (position as u128 * input / output) as usize;
            let taps = ((position as u128 + 1) * input).div_ceil(output) as usize - first;
            Span {
                first,
                taps,
                gap: 1,
                divisor: taps,
            }
        };
        let most_taps = |axis: usize| match output[axis] % input[axis] {
            0 => 1,
            _ => input[axis].div_ceil(output[axis]) + 1,
        };
        self.gathered_mean(&Spans {
            output,
            most_taps: core::array::from_fn(most_taps),
            at: &span,
        })
    }

    /// Sums an axis at a time in the wide dtype, and then divides once.
    pub(super) fn gathered_mean<const N: usize>(&self, spans: &Spans<'_, N>) -> Result<Self> {
        let wide = self.dtype().wide();
        let (mut sums, mut divisors) = (self.cast(wide)?, self.table(wide, 1, &|_| 1.into())?);
        for place in shrinking_first(spatial_dims(self.pattern())?, spans.output) {
            sums = sums.sum_windows(spans, place)?;
            let divisor = |at| Scalar::Int((spans.at)(place, at).divisor as i64);
            let along = self.table(wide, spans.output[place], &divisor)?;
            divisors = divisors.mul(&along.ending_on(place as isize - N as isize)?)?;
        }
        sums.div(&divisors)?.cast(self.dtype())
    }

    /// The last axis goes first, so that the winner is the one that C order gives.
    pub(super) fn gathered_max<const N: usize>(&self, spans: &Spans<'_, N>) -> Result<Self> {
        (0..N).rev().try_fold(self.clone(), |x, place| {
            let mut kernel = [1; N];
            kernel[place] = spans.most_taps[place];
            let taps = x.gather_windows(spans, place)?;
            taps.pool(&pool::plain::MAX_POOL, &kernel, &kernel)
        })
    }

    fn sum_windows<const N: usize>(&self, spans: &Spans<'_, N>, place: usize) -> Result<Self> {
        let (axis, most) = (place as isize - N as isize, spans.most_taps[place]);
        if spans.output[place] <= FEW_WINDOWS {
            return self.sum_each_window(spans, place);
        }
        let taps = self.gather_windows(spans, place)?;
        let is_repeat = |at: usize| Scalar::from(at % most >= (spans.at)(place, at / most).taps);
        let repeats = self.table(DType::Bool, taps.dim(axis)?, &is_repeat)?;
        let terms = taps.masked_fill(&repeats.ending_on(axis)?, 0)?;
        // The axis is cut in two: the windows, and their taps.
        let mut dims = *terms.pattern().unsqueeze(axis)?.padded_dims();
        let slot = MAX_AXES - N + place;
        (dims[slot - 1], dims[slot]) = (spans.output[place], most);
        let windows = terms.view(&dims[MAX_AXES - 1 - terms.rank()..])?;
        windows.sum([axis], false)
    }

    /// As `sum_windows`, from slices and so with no copy of the taps.
    fn sum_each_window<const N: usize>(&self, spans: &Spans<'_, N>, place: usize) -> Result<Self> {
        let (axis, mut dims) = (place as isize - N as isize, *self.pattern().padded_dims());
        dims[MAX_AXES - N + place] = spans.output[place];
        let sums = self.new_zeros(&dims[MAX_AXES - self.rank()..])?;
        for position in 0..spans.output[place] {
            let Span {
                first, taps, gap, ..
            } = (spans.at)(place, position);
            let window = self.slice_step(axis, first..first + (taps - 1) * gap + 1, gap)?;
            sums.narrow(axis, position, 1)?.add_to(&window, 1, 0)?;
        }
        Ok(sums)
    }

    /// Lays the windows of one axis end to end. A short one repeats its last tap.
    fn gather_windows<const N: usize>(&self, spans: &Spans<'_, N>, place: usize) -> Result<Self> {
        let (axis, most) = (place as isize - N as isize, spans.most_taps[place]);
        self.pick(axis, spans.output[place].saturating_mul(most), &|at| {
            let window = (spans.at)(place, at / most);
            window.first + (at % most).min(window.taps - 1) * window.gap
        })
    }
}
