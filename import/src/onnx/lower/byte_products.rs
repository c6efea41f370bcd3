//! Gives products of 8-bit levels to a device that has kernels for them, with no widening.

use std::any::Any;

use demitasse_core::Tensor;
use demitasse_core::quantized::onnx::{self, Product};

use crate::error::Result;
use crate::operator::Operator;
use crate::ops::{Conv, Dense, MatMul, Pads};

/// A layer with factors that those kernels take.
pub(super) struct ByteProduct<'a, 'c> {
    form: Form<'a>,
    x: &'a Tensor<'c>,
    weight: &'a Tensor<'c>,
}

enum Form<'a> {
    /// Whether each factor is transposed first.
    MatMul([bool; 2]),
    Conv(&'a Conv),
}

impl<'a, 'c> ByteProduct<'a, 'c> {
    /// `layer` is the operator that would multiply the two as numbers.
    pub fn of(layer: &'a dyn Operator, x: &'a Tensor<'c>, weight: &'a Tensor<'c>) -> Option<Self> {
        let layer: &dyn Any = layer;
        let form = match (x.rank(), weight.rank()) {
            (3, 3) | (4, 4) => Form::Conv(layer.downcast_ref()?),
            (2.., 2) if layer.is::<Dense>() => Form::MatMul([false, true]),
            (2.., 2) => Form::MatMul(layer.downcast_ref::<MatMul>()?.transposes),
            _ => return None,
        };
        let are_bytes = onnx::is_byte(x.dtype()) && onnx::is_byte(weight.dtype());
        (are_bytes && onnx::is_fused(x)).then_some(Self { form, x, weight })
    }

    /// The axis of the weight that counts the outputs.
    pub fn output_axis(&self) -> usize {
        usize::from(matches!(self.form, Form::MatMul([_, false])))
    }

    pub fn outputs(&self) -> usize {
        self.weight.dims()[self.output_axis()]
    }

    /// Whether these are one number, or one for each output.
    pub fn is_for_outputs(&self, numbers: &Tensor<'_>) -> bool {
        numbers.numel() == 1 || numbers.dims() == [self.outputs()]
    }

    /// A convolution's result has its channels last in memory, where the next one wants them.
    pub fn run(&self, product: &Product<'c>) -> Result<Tensor<'c>> {
        let conv2d = |conv: &Conv, x: &Tensor<'c>, weight: &Tensor<'c>| -> Result<_> {
            let (x, weight) = (x.permute([0, 2, 3, 1])?, weight.permute([0, 2, 3, 1])?);
            Ok(product
                .conv2d(&x, &weight, conv.options()?)?
                .permute([0, 3, 1, 2])?)
        };
        let turned = |it: &Tensor<'c>, turns| if turns { it.t() } else { Ok(it.clone()) };
        match self.form {
            Form::MatMul([a, b]) => {
                Ok(product.matmul(&turned(self.x, a)?, &turned(self.weight, b)?)?)
            }
            Form::Conv(conv) if self.x.rank() == 4 => conv2d(conv, self.x, self.weight),
            Form::Conv(conv) => {
                let (x, weight) = (self.x.unsqueeze(3)?, self.weight.unsqueeze(3)?);
                Ok(conv2d(&with_width(conv), &x, &weight)?.select(3, 0)?)
            }
        }
    }
}

/// A convolution along one axis, as one along the height of an image of width 1.
fn with_width(conv: &Conv) -> Conv {
    let mut conv = conv.clone();
    for list in [&mut conv.window.stride, &mut conv.window.dilation] {
        list.extend(list.first().map(|_| 1));
    }
    if let Pads::Sides(sides) = &mut conv.window.pads {
        sides.extend(sides.first().map(|_| [0; 2]));
    }
    conv
}
