//! Layers of the QDQ form: float ones whose input and weight both come from a `DequantizeLinear`.
//!
//! Where the device has the kernels and no gradient is wanted, such a layer multiplies the levels themselves
//! and scales their sums. That is the same result, with less rounding.

use demitasse_core::quantized::onnx::{Product, Scaling};
use demitasse_core::{DType, Tensor};

use super::byte_products::ByteProduct;
use crate::error::Result;
use crate::onnx::node::Node;
use crate::operator::{Call, NewLayer, Operator, Outputs, Role};
use crate::value::Encoding;

/// No sum of so many products of levels can wrap.
const MOST_TERMS: usize = i32::MAX as usize / (255 * 255);

/// `[x, weight, bias?, levels of x, their scale, their zero point?]`. The float layer takes the first three.
#[derive(Debug)]
struct Dequantized(Box<dyn Operator>);

/// Gives the node's output by a float layer that takes `[x, weight, bias?]`.
pub(super) fn apply_layer(node: &mut Node, layer: Box<dyn Operator>) -> Result {
    let has_levels = node.builder.slot(node.input(1)?).encoding != Encoding::Plain;
    let source = node.reader.dequantized.get(&node.input(0)?);
    match source.copied().filter(|_| has_levels) {
        Some(source) => {
            let own = [0, 1, 2].map(|place| node.optional(place));
            node.finish(Dequantized(layer), own.into_iter().chain(source))
        }
        None => node.apply_boxed(layer),
    }
}

impl Dequantized {
    fn on_levels<'c>(&self, call: &Call<'_, 'c>) -> Result<Option<Tensor<'c>>> {
        let (levels, weight, scale) = (call.stored(3)?, call.stored(1)?, call.tensor(4)?);
        let (Some(factors), Some(scales)) = (
            ByteProduct::of(&*self.0, &levels, &weight),
            call.input(1)?.encoding.scales(),
        ) else {
            return Ok(None);
        };
        let (bias, zero) = (
            call.optional(2, Call::tensor)?,
            call.optional(5, Call::tensor)?,
        );
        let range = if weight.dtype() == DType::U8 {
            0..256
        } else {
            -128..128
        };
        let is_plain = |it: &Tensor<'_>| it.dtype() == DType::F32 && !it.requires_grad();
        let fits = is_plain(&scale)
            && scale.numel() == 1
            && (zero.iter()).all(|it| it.dtype() == levels.dtype() && it.numel() == 1)
            && bias
                .iter()
                .all(|it| is_plain(it) && it.dims() == [factors.outputs()])
            && (scales.scales.len() == 1 || scales.axis == factors.output_axis())
            && scales.zero_points.iter().all(|zero| range.contains(zero))
            && weight.numel() / factors.outputs() <= MOST_TERMS;
        if !fits {
            return Ok(None);
        }
        let (ctx, count) = (call.ctx, [scales.scales.len()]);
        let weight_zero = || {
            ctx.from_slice(&scales.zero_points, count)?
                .cast(weight.dtype())
        };
        let product = Product {
            input_zero: zero,
            weight_zero: (!scales.is_symmetric()).then(weight_zero).transpose()?,
            scaling: Some(Scaling {
                multipliers: ctx
                    .from_slice(&scales.scales, count)?
                    .mul(scale.reshape([])?)?,
                bias,
                output_zero: None,
            }),
        };
        factors.run(&product).map(Some)
    }
}

impl Operator for Dequantized {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        match self.on_levels(call)? {
            Some(result) => Ok(result.into()),
            None => self.0.run(call),
        }
    }

    fn role(&self, input: usize) -> Role {
        self.0.role(input)
    }

    fn multiply_adds(&self, call: &Call<'_, '_>, output: &[usize]) -> Result<u64> {
        self.0.multiply_adds(call, output)
    }

    fn plain_layer(&self) -> Option<&dyn Operator> {
        Some(&*self.0)
    }

    fn with_outputs(&self, weight: &[usize], outputs: usize) -> Option<NewLayer> {
        self.0.with_outputs(weight, outputs)
    }
}
