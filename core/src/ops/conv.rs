//! Convolution. It and its two gradients are each linear in both inputs, and the gradients of any
//! one are the other two, so derivatives of every order need only these three.

use super::window::{PerAxis, Windows, pair};
use crate::context::Accepts;
use crate::device::{Geometry, Kind, Window};
use crate::error::named;
use crate::kernels::conv::conv;
use crate::{Backprop, Operation, Result, Rule, Saves, Tensor, error};

const fn product(name: &'static str, window: Window, rule: Rule) -> Operation {
    const SAVES: &[Saves] = &[Saves::input(1), Saves::input(0), Saves::NOTHING];
    Operation::builtin(name, Kind::Window(window), conv)
        .accepts(Accepts::Numbers)
        .in_place(0b100)
        .with_gradient(SAVES, rule)
}

static CONV: Operation = product("conv", Window::Conv, |step| {
    backward(step, [(&INPUT_GRADIENT, 0), (&WEIGHT_GRADIENT, 1)])
});

static INPUT_GRADIENT: Operation = product("conv_input_gradient", Window::ConvInputGrad, |step| {
    backward(step, [(&CONV, 0), (&WEIGHT_GRADIENT, 0)])
});

static WEIGHT_GRADIENT: Operation =
    product("conv_weight_gradient", Window::ConvWeightGrad, |step| {
        backward(step, [(&INPUT_GRADIENT, 1), (&CONV, 1)])
    });

/// `rules` has, for each factor, the operation that gives its gradient, and the place that the
/// output's gradient takes there beside the other factor.
#[inline(never)]
fn backward(step: &Backprop<'_, '_>, rules: [(&'static Operation, usize); 2]) -> Result {
    let Some(&(operation, place)) = rules.get(step.wanted()) else {
        return step.add(step.grad());
    };
    let (grad, other) = (step.grad(), &step.input(1 - step.wanted())?);
    let (a, b) = if place == 0 {
        (grad, other)
    } else {
        (other, grad)
    };
    operation
        .call(&[a, b, step.dest()])
        .params(step.params())
        .add_in_place()
}

/// How a convolution over `N` spatial axes slides. The defaults are PyTorch's.
///
/// ```
/// use demitasse::ConvOptions;
///
/// let options = ConvOptions::new().stride(2).padding([1, 0]);
/// assert_eq!((options.stride, options.dilation), ([2, 2], [1, 1]));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ConvOptions<const N: usize> {
    /// The distance between windows.
    pub stride: [usize; N],
    /// The zeros on each side of the input.
    pub padding: [usize; N],
    /// The distance between the taps of a window.
    pub dilation: [usize; N],
    /// Into how many runs the channels are cut, each with filters of its own.
    pub groups: usize,
}

impl<const N: usize> ConvOptions<N> {
    /// No padding, and 1 for all else.
    pub const fn new() -> Self {
        Self {
            stride: [1; N],
            padding: [0; N],
            dilation: [1; N],
            groups: 1,
        }
    }

    /// Sets the distance between windows.
    #[must_use]
    pub fn stride(mut self, stride: impl Into<PerAxis<N>>) -> Self {
        self.stride = stride.into().0;
        self
    }

    /// Sets the zeros on each side of the input.
    #[must_use]
    pub fn padding(mut self, padding: impl Into<PerAxis<N>>) -> Self {
        self.padding = padding.into().0;
        self
    }

    /// Sets the distance between the taps of a window.
    #[must_use]
    pub fn dilation(mut self, dilation: impl Into<PerAxis<N>>) -> Self {
        self.dilation = dilation.into().0;
        self
    }

    /// Sets the number of groups, which divides the channels of the input and of the output.
    #[must_use]
    pub const fn groups(mut self, groups: usize) -> Self {
        self.groups = groups;
        self
    }
}

impl<const N: usize> Default for ConvOptions<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl Tensor<'_> {
    /// Slides the filters `weight`, of dims `[filters, channels / groups, kernel]`, along an input
    /// of `[batch, channels, length]` or `[channels, length]`. `bias` has one value a filter.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// use demitasse::ConvOptions;
    ///
    /// let signal = ctx.from_slice(&[1.0f32, 2.0, 4.0, 8.0], [1, 4])?;
    /// let slope = ctx.from_slice(&[-1.0f32, 1.0], [1, 1, 2])?;
    /// let slopes = signal.conv1d(&slope, None, ConvOptions::new().dilation(2))?;
    /// assert_eq!(slopes.to_array::<f32, 2>()?, [3.0, 6.0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn conv1d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: ConvOptions<1>,
    ) -> Result<Self> {
        named(&"conv1d", || self.conv(weight, bias, &options))
    }

    /// As [`conv1d`](Self::conv1d), with a height and a width in place of each length.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// use demitasse::ConvOptions;
    ///
    /// let (images, weight) = (ctx.zeros([2, 3, 8, 8])?, ctx.zeros([4, 3, 3, 3])?);
    /// let bias = ctx.zeros([4])?;
    /// let maps = images.conv2d(&weight, Some(&bias), ConvOptions::new().stride(2).padding(1))?;
    /// assert_eq!(maps.dims(), [2, 4, 4, 4]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn conv2d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: ConvOptions<2>,
    ) -> Result<Self> {
        named(&"conv2d", || self.conv(weight, bias, &options))
    }

    fn conv<const N: usize>(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvOptions<N>,
    ) -> Result<Self> {
        let params = Geometry::conv_params(
            pair("stride", &options.stride, 1)?,
            pair("padding", &options.padding, 0)?,
            pair("dilation", &options.dilation, 1)?,
        );
        let (filters, channels, kernel) = match *weight.dims() {
            [filters, channels, ref kernel @ ..] if kernel.len() == N => {
                (filters, channels, kernel)
            }
            _ => {
                return Err(error!(
                    Shape,
                    "the weight {} must have {} axes",
                    weight.dims(),
                    N + 2
                ));
            }
        };
        let windows = Windows {
            kernel,
            stride: &options.stride,
            padding: &options.padding,
            dilation: &options.dilation,
        };
        let output = windows.output(self.pattern(), Some(filters))?;
        let groups = options.groups;
        if filters.checked_rem(groups) != Some(0) {
            return Err(error!(
                Argument,
                "the weight {} does not divide into {} groups",
                weight.dims(),
                groups
            ));
        }
        // The weight has this many elements at least, so the product cannot overflow.
        if self.dim(-1 - N as isize)? != groups * channels {
            return Err(error!(
                Shape,
                "the input {} must have {} channels for the weight {} with groups = {}",
                self.dims(),
                groups * channels,
                weight.dims(),
                groups
            ));
        }
        let Some(bias) = bias else {
            return CONV.call(&[self, weight]).params(params).run(&output);
        };
        if bias.dims() != [filters] {
            return Err(error!(
                Shape,
                "the bias {} must be [{}]",
                bias.dims(),
                filters
            ));
        }
        let column = (0..N).try_fold(*bias.pattern(), |pattern, _| pattern.unsqueeze(-1));
        let bias = bias.view_with(column, &"conv")?;
        CONV.call(&[self, weight, &bias])
            .params(params)
            .run(&output)
    }
}
