//! Windows whose padding may differ from side to side.

use super::sizes::PerAxis;
use crate::{Result, error};

/// How much padding lies before and after each of `N` spatial axes.
///
/// ```
/// # let ctx = demitasse::context();
/// use demitasse::{ConvOptions, Padding};
///
/// let (signal, sum) = (ctx.from_slice(&[1.0f32, 2.0, 4.0], [1, 3])?, ctx.ones([1, 1, 2])?);
/// let same = ConvOptions::new().pad(Padding::Same);
/// assert_eq!(signal.conv1d(&sum, None, same)?.to_array::<f32, 3>()?, [3.0, 6.0, 4.0]);
/// let causal = ConvOptions::new().pad(Padding::sides(1, 0));
/// assert_eq!(signal.conv1d(&sum, None, causal)?.to_array::<f32, 3>()?, [1.0, 3.0, 6.0]);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Padding<const N: usize> {
    /// These amounts.
    Sides {
        /// At the start of each axis.
        before: [usize; N],
        /// At its end.
        after: [usize; N],
    },
    /// The least that gives `⌈length / stride⌉` windows, shared between the sides. An odd one goes
    /// after, as in PyTorch, TensorFlow and ONNX's `SAME_UPPER`.
    Same,
    /// As [`Same`](Self::Same), with an odd one before.
    SameLower,
}

impl<const N: usize> Padding<N> {
    /// [`Sides`](Self::Sides), each as an array or as one number for all axes.
    pub fn sides(before: impl Into<PerAxis<N>>, after: impl Into<PerAxis<N>>) -> Self {
        Self::Sides {
            before: before.into().0,
            after: after.into().0,
        }
    }

    /// The amounts before and after an axis, on which "same" takes `needed` in all.
    pub(super) fn on_axis(&self, axis: usize, needed: usize) -> [usize; 2] {
        let (lesser, greater) = (needed / 2, needed.div_ceil(2));
        match self {
            Self::Sides { before, after } => [before[axis], after[axis]],
            Self::Same => [lesser, greater],
            Self::SameLower => [greater, lesser],
        }
    }
}

/// The windows along one axis. The padded input, and every window's end, fit an `isize`.
#[derive(Clone, Copy, Default)]
pub(super) struct Slide {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
}

/// The positions from a window's first tap to its last.
pub(super) fn reach(kernel: usize, dilation: usize) -> usize {
    (kernel - 1).saturating_mul(dilation).saturating_add(1)
}

/// What decides the windows on `N` axes. No kernel, stride or dilation is 0.
pub(super) struct Sliding<'a, const N: usize> {
    pub kernel: &'a [usize; N],
    pub stride: &'a [usize; N],
    pub dilation: &'a [usize; N],
    pub padding: &'a Padding<N>,
    /// Whether a last window may run past the padding, if it starts before the input ends.
    pub ceil_mode: bool,
}

impl<const N: usize> Sliding<'_, N> {
    pub fn over(&self, input: &[usize; N]) -> Result<[Slide; N]> {
        let mut slides = [Slide::default(); N];
        for (axis, slide) in slides.iter_mut().enumerate() {
            *slide = self.along(axis, input[axis])?;
        }
        Ok(slides)
    }

    fn along(&self, axis: usize, input: usize) -> Result<Slide> {
        let (kernel, stride, dilation) =
            (self.kernel[axis], self.stride[axis], self.dilation[axis]);
        let reach = reach(kernel, dilation);
        let under_last_window = (input - 1) % stride + 1;
        let needed = reach.saturating_sub(under_last_window);
        let [before, after] = self.padding.on_axis(axis, needed);
        let overhang = if self.ceil_mode { stride - 1 } else { 0 };
        let extent = [before, after, overhang].into_iter();
        let extent = extent.fold(input, usize::saturating_add);
        if extent > isize::MAX as usize {
            return Err(error!(
                Overflow,
                "length {} with padding {} and {} overflows", input, before, after
            ));
        }
        let Some(room) = extent.checked_sub(reach) else {
            return Err(error!(
                Shape,
                "kernel {} at dilation {} is larger than the length {} with padding {}",
                kernel,
                dilation,
                input,
                [before, after].as_slice()
            ));
        };
        let mut output = room / stride + 1;
        if self.ceil_mode && (output - 1) * stride >= before + input {
            output -= 1;
        }
        Ok(Slide {
            input,
            output,
            kernel,
            stride,
            dilation,
            before,
            after,
        })
    }
}
