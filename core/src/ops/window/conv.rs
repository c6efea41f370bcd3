//! Convolution. It and its two gradients are each linear in both inputs, and the gradients of any
//! one are the other two, so derivatives of every order need only these three.

use super::narrow_weights::{self, with_weight};
use super::sizes::{Windows, pair};
use crate::context::Accepts;
use crate::device::{Geometry, Kind, Params};
use crate::kernels::conv::conv;
use crate::pattern::Pattern;
use crate::{Backprop, Operation, Result, Rule, Saves, Tensor, error};

/// Defines a module of the three operations, with a kind and its portable kernel. [`product`] and
/// [`backward`] must be in scope.
macro_rules! conv_operations {
    (mod $name:ident: $kind:path, $kernel:ident) => {
        pub(super) mod $name {
            use super::*;
            use crate::Operation;
            use crate::device::Window;

            pub static CONV: Operation = product(
                Operation::builtin("conv", $kind(Window::Conv), $kernel),
                |step| backward(step, [(&INPUT_GRADIENT, 0), (&WEIGHT_GRADIENT, 1)]),
            );

            pub static INPUT_GRADIENT: Operation = product(
                Operation::builtin("conv_input_gradient", $kind(Window::ConvInputGrad), $kernel),
                |step| backward(step, [(&CONV, 0), (&WEIGHT_GRADIENT, 0)]),
            );

            pub static WEIGHT_GRADIENT: Operation = product(
                Operation::builtin(
                    "conv_weight_gradient",
                    $kind(Window::ConvWeightGrad),
                    $kernel,
                ),
                |step| backward(step, [(&INPUT_GRADIENT, 1), (&CONV, 1)]),
            );
        }
    };
}

conv_operations!(mod plain: Kind::Window, conv);

pub(super) const fn product(operation: Operation, rule: Rule) -> Operation {
    const SAVES: &[Saves] = &[Saves::input(1), Saves::input(0), Saves::NOTHING];
    operation
        .accepts(Accepts::Numbers)
        .in_place(0b100)
        .with_gradient(SAVES, rule)
}

/// `rules` has, for each factor, the operation that gives its gradient, and the place that the
/// output's gradient takes there beside the other factor.
#[inline(never)]
pub(super) fn backward(step: &Backprop<'_, '_>, rules: [(&'static Operation, usize); 2]) -> Result {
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

/// All of a convolution over `N` axes but its input. Nothing here has been checked.
#[derive(Clone, Copy)]
pub(super) struct Filters<'a, 'c, const N: usize> {
    pub weight: &'a Tensor<'c>,
    pub bias: Option<&'a Tensor<'c>>,
    pub stride: [usize; N],
    pub padding: [usize; N],
    pub dilation: [usize; N],
    pub groups: usize,
}

impl<'a, 'c, const N: usize> Filters<'a, 'c, N> {
    /// The convolution with `padding` on both sides.
    pub fn convolve(&self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        let params = self.params()?;
        let (count, kernel) = self.count_and_kernel()?;
        let windows = Windows {
            kernel,
            stride: &self.stride,
            padding: &self.padding,
            dilation: &self.dilation,
        };
        let output = windows.output(x.pattern(), Some(count))?;
        self.run(&plain::CONV, x, params, &output)
    }

    /// Checks the channels and the bias. `x` has as many axes as `output`.
    pub fn run(
        &self,
        operation: &'static Operation,
        x: &Tensor<'c>,
        params: Params,
        output: &Pattern,
    ) -> Result<Tensor<'c>> {
        let (weight, count) = (self.weight, self.weight.dim(0)?);
        let channels = self.channels(count)?;
        if x.dim(-1 - N as isize)? != channels {
            return Err(error!(
                Shape,
                "the input {} must have {} channels for the weight {} with groups = {}",
                x.dims(),
                channels,
                weight.dims(),
                self.groups
            ));
        }
        let bias = self.bias_column(count)?;
        let operations = [operation, &narrow_weights::CONV];
        with_weight(x, weight, operations, |operation, weight| match &bias {
            Some(bias) => operation
                .call(&[x, weight, bias])
                .params(params)
                .run(output),
            None => operation.call(&[x, weight]).params(params).run(output),
        })
    }

    pub fn params(&self) -> Result<Params> {
        Ok(Geometry::conv_params(
            pair("stride", &self.stride, 1)?,
            pair("padding", &self.padding, 0)?,
            pair("dilation", &self.dilation, 1)?,
        ))
    }

    /// The number of filters, and the taps of each.
    pub fn count_and_kernel(&self) -> Result<(usize, &'a [usize; N])> {
        match self.weight.dims().split_last_chunk() {
            Some((&[count, _], kernel)) => Ok((count, kernel)),
            _ => Err(error!(
                Shape,
                "the weight {} must have {} axes",
                self.weight.dims(),
                N + 2
            )),
        }
    }

    /// The channels that the `count` filters read, in all groups.
    pub fn channels(&self, count: usize) -> Result<usize> {
        if count.checked_rem(self.groups) != Some(0) {
            return Err(error!(
                Argument,
                "the weight {} does not divide into {} groups",
                self.weight.dims(),
                self.groups
            ));
        }
        // The weight has this many elements at least, so the product cannot overflow.
        Ok(self.groups * self.weight.dim(1)?)
    }

    /// The bias as a view that broadcasts to an output of this many channels.
    pub fn bias_column(&self, channels: usize) -> Result<Option<Tensor<'c>>> {
        let Some(bias) = self.bias else {
            return Ok(None);
        };
        if bias.dims() != [channels] {
            return Err(error!(
                Shape,
                "the bias {} must be [{}]",
                bias.dims(),
                channels
            ));
        }
        let column = (0..N).try_fold(*bias.pattern(), |pattern, _| pattern.unsqueeze(-1));
        bias.view_with(column, &"conv").map(Some)
    }
}
