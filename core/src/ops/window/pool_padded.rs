//! Pooling with padding, dilation and windows that overhang.

use core::ops::Range;

use super::pool::plain;
use super::pool_gathered::{Span, Spans};
use super::sizes::{PerAxis, pair, spatial_dims, with_spatial_dims};
use super::slide::{Padding, Slide, Sliding, reach};
use crate::device::{Kind, PaddedPool, taps_within};
use crate::error::named;
use crate::{DType, ErrorKind, Operation, Result, Tensor, error};

pool_operations!(mod padded: Kind::PaddedWindow, true);

/// How a pooling over `N` spatial axes slides. The defaults are PyTorch's.
///
/// ```
/// # let ctx = demitasse::context();
/// use demitasse::PoolOptions;
///
/// let x = ctx.from_slice(&[3.0f32, 9.0, 6.0, 3.0], [1, 4])?;
/// let options = PoolOptions::new(3).stride(2).padding(1);
/// assert_eq!(x.max_pool1d_with(options)?.to_array::<f32, 2>()?, [9.0, 9.0]);
/// assert_eq!(x.avg_pool1d_with(options)?.to_array::<f32, 2>()?, [4.0, 6.0]);
/// let means = x.avg_pool1d_with(options.count_include_pad(false).ceil_mode(true))?;
/// assert_eq!(means.to_array::<f32, 3>()?, [6.0, 6.0, 3.0]);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PoolOptions<const N: usize> {
    /// The taps of a window.
    pub kernel: [usize; N],
    /// The distance between windows.
    pub stride: [usize; N],
    /// The positions beside the input. They never win a maximum, and add nothing to a sum.
    pub padding: Padding<N>,
    /// The distance between the taps of a window.
    pub dilation: [usize; N],
    /// Whether a last window may run past the padding, if it starts before the input ends.
    pub ceil_mode: bool,
    /// Whether a mean counts the taps on the padding. It never counts those past it.
    pub count_include_pad: bool,
}

impl<const N: usize> PoolOptions<N> {
    /// Windows of this size that lie side by side, with no padding.
    pub fn new(kernel: impl Into<PerAxis<N>>) -> Self {
        let kernel = kernel.into().0;
        Self {
            kernel,
            stride: kernel,
            padding: Padding::sides(0, 0),
            dilation: [1; N],
            ceil_mode: false,
            count_include_pad: true,
        }
    }

    /// Sets the distance between windows.
    #[must_use]
    pub fn stride(mut self, stride: impl Into<PerAxis<N>>) -> Self {
        self.stride = stride.into().0;
        self
    }

    /// Sets the same padding on both sides of the input.
    #[must_use]
    pub fn padding(self, padding: impl Into<PerAxis<N>>) -> Self {
        let padding = padding.into();
        self.pad(Padding::sides(padding, padding))
    }

    /// Sets uneven or "same" padding.
    #[must_use]
    pub const fn pad(mut self, padding: Padding<N>) -> Self {
        self.padding = padding;
        self
    }

    /// Sets the distance between the taps of a window.
    #[must_use]
    pub fn dilation(mut self, dilation: impl Into<PerAxis<N>>) -> Self {
        self.dilation = dilation.into().0;
        self
    }

    /// Sets whether the number of windows is rounded up.
    #[must_use]
    pub const fn ceil_mode(mut self, ceil_mode: bool) -> Self {
        self.ceil_mode = ceil_mode;
        self
    }

    /// Sets whether a mean counts the taps on the padding.
    #[must_use]
    pub const fn count_include_pad(mut self, count_include_pad: bool) -> Self {
        self.count_include_pad = count_include_pad;
        self
    }

    pub(super) fn slides(&self, x: &Tensor<'_>) -> Result<[Slide; N]> {
        pair("kernel", &self.kernel, 1)?;
        pair("stride", &self.stride, 1)?;
        pair("dilation", &self.dilation, 1)?;
        let sliding = Sliding {
            kernel: &self.kernel,
            stride: &self.stride,
            dilation: &self.dilation,
            padding: &self.padding,
            ceil_mode: self.ceil_mode,
        };
        let slides = sliding.over(&spatial_dims(x.pattern())?)?;
        slides.iter().try_for_each(Slide::check_touches_input)?;
        Ok(slides)
    }

    /// What a mean counts of the padding before and after an axis.
    fn counted(&self, slide: &Slide) -> [usize; 2] {
        match self.count_include_pad {
            true => [slide.before, slide.after],
            false => [0; 2],
        }
    }

    /// The numbers of a task, unless one is too large for that.
    fn packed(&self, slides: &[Slide; N]) -> Option<PaddedPool> {
        let pair = |absent: u16, number: fn(&Slide) -> usize| {
            let mut pair = [absent; 2];
            for (half, slide) in pair.iter_mut().rev().zip(slides.iter().rev()) {
                *half = number(slide).try_into().ok()?;
            }
            Some(pair)
        };
        Some(PaddedPool {
            kernel: pair(1, |slide| slide.kernel)?,
            stride: pair(1, |slide| slide.stride)?,
            dilation: pair(1, |slide| slide.dilation)?,
            before: pair(0, |slide| slide.before)?,
            after: pair(0, |slide| slide.after)?,
            counts_padding: self.count_include_pad,
            spatial_axes: N as u16,
        })
    }

    fn span(&self, slide: &Slide, position: usize) -> Span {
        let taps = slide.taps_on(position, [0; 2]);
        Span {
            first: position * slide.stride + taps.start * slide.dilation - slide.before,
            taps: taps.len(),
            gap: slide.dilation,
            divisor: slide.taps_on(position, self.counted(slide)).len(),
        }
    }
}

impl Slide {
    /// The taps of a window that lie on the input, or on this much of the padding.
    fn taps_on(&self, position: usize, [before, after]: [usize; 2]) -> Range<usize> {
        let corner = (position * self.stride) as isize - self.before as isize;
        let places = -(before as isize)..(self.input + after) as isize;
        taps_within(places, corner, self.kernel, self.dilation)
    }

    /// Every window must have an element to pool.
    fn check_touches_input(&self) -> Result {
        // Windows between the outermost two can miss the input only by stepping over it. Once two
        // have a tap on the same element, the rest repeat what came between.
        let between = match self.dilation > self.input {
            true => self.output.min(self.input + 1),
            false => 1,
        };
        let mut windows = [self.output - 1].into_iter().chain(0..between);
        match windows.find(|&position| self.taps_on(position, [0; 2]).is_empty()) {
            None => Ok(()),
            Some(position) => Err(error!(
                Argument,
                "window {} has no tap on the input of length {}: use less padding than {}",
                position,
                self.input,
                [self.before, self.after].as_slice()
            )),
        }
    }

    /// Whether these are just the undilated windows that fit the input.
    fn is_plain(&self) -> bool {
        let reach = reach(self.kernel, self.dilation);
        let end = (self.output - 1) * self.stride + reach;
        self.before == 0 && reach == self.kernel && end <= self.input
    }
}

impl Tensor<'_> {
    /// As [`max_pool1d`](Self::max_pool1d), with padding, dilation or `ceil_mode`.
    pub fn max_pool1d_with(&self, options: PoolOptions<1>) -> Result<Self> {
        named(&"max_pool1d_with", || self.max_pool_with(&options))
    }

    /// As [`max_pool2d`](Self::max_pool2d), with padding, dilation or `ceil_mode`.
    pub fn max_pool2d_with(&self, options: PoolOptions<2>) -> Result<Self> {
        named(&"max_pool2d_with", || self.max_pool_with(&options))
    }

    /// As [`avg_pool1d`](Self::avg_pool1d), with padding, dilation or `ceil_mode`.
    pub fn avg_pool1d_with(&self, options: PoolOptions<1>) -> Result<Self> {
        named(&"avg_pool1d_with", || self.avg_pool_with(&options))
    }

    /// As [`avg_pool2d`](Self::avg_pool2d), with padding, dilation or `ceil_mode`.
    pub fn avg_pool2d_with(&self, options: PoolOptions<2>) -> Result<Self> {
        named(&"avg_pool2d_with", || self.avg_pool_with(&options))
    }

    fn max_pool_with<const N: usize>(&self, options: &PoolOptions<N>) -> Result<Self> {
        self.pool_with(
            options,
            [&plain::MAX_POOL, &padded::MAX_POOL],
            Self::gathered_max,
        )
    }

    fn avg_pool_with<const N: usize>(&self, options: &PoolOptions<N>) -> Result<Self> {
        self.pool_with(
            options,
            [&plain::AVG_POOL, &padded::AVG_POOL],
            Self::gathered_mean,
        )
    }

    /// `gathered` runs if the numbers fit no task, or the device declines it.
    fn pool_with<const N: usize>(
        &self,
        options: &PoolOptions<N>,
        [plain, padded]: [&'static Operation; 2],
        gathered: fn(&Self, &Spans<'_, N>) -> Result<Self>,
    ) -> Result<Self> {
        if self.dtype() == DType::Bool {
            return Err(error!(
                DType,
                "not defined for {}: cast first",
                self.dtype()
            ));
        }
        let slides = options.slides(self)?;
        if slides.iter().all(Slide::is_plain) {
            return self.pool(plain, &options.kernel, &options.stride);
        }
        let size = slides.map(|slide| slide.output);
        let output = with_spatial_dims(self.pattern(), None, &size)?;
        if let Some(numbers) = options.packed(&slides) {
            match padded.call(&[self]).params(numbers.params()).run(&output) {
                Err(declined) if declined.kind() == ErrorKind::Unsupported => {}
                outcome => return outcome,
            }
        }
        let spans = Spans {
            output: size,
            most_taps: slides.map(|it| it.kernel.min(it.input.div_ceil(it.dilation))),
            at: &|axis, position| options.span(&slides[axis], position),
        };
        gathered(self, &spans)
    }
}
