//! Products and convolutions of levels. They are summed in i32, and rescaled by one f32 multiplier.

use demitasse_core::quantized::onnx::{Product, Scaling, is_byte};
use demitasse_core::{DType, Tensor};

use super::byte_products::ByteProduct;
use super::levels::{centered, round_to_levels, spread, sum_dtype};
use super::{products, quantization, windows};
use crate::error::Result;
use crate::graph::Id;
use crate::onnx::formula::run_on;
use crate::onnx::node::Node;
use crate::operator::{Call, NewLayer, Operator, Outputs, Role};
use crate::ops::MatMul;

/// `[x, weight, zero point of x?, zero point of the weight?, bias?, scale of x?]`, to the sums. Only a
/// layer that takes its place reads the scale.
#[derive(Debug)]
struct IntegerProduct {
    /// It takes `[x, weight]`.
    product: Box<dyn Operator>,
    /// The axes that a vector of zero points lies along, in `x` and in the weight.
    axes: [i64; 2],
    /// That of a bias in the sums.
    output_axis: i64,
}

impl IntegerProduct {
    fn matmul(transposes: [bool; 2]) -> Self {
        let axes = [
            if transposes[0] { -1 } else { -2 },
            if transposes[1] { -2 } else { -1 },
        ];
        Self {
            product: Box::new(MatMul { transposes }),
            axes,
            output_axis: -1,
        }
    }

    fn conv(node: &mut Node, weight: usize) -> Result<Self> {
        Ok(Self {
            product: windows::convolution(node, weight)?,
            axes: [1, 0],
            output_axis: 1,
        })
    }

    /// Runs on the device's kernels for bytes, if it has those and they take these operands.
    fn on_bytes<'c>(
        &self,
        call: &Call<'_, 'c>,
        scaling: Option<Scaling<'c>>,
    ) -> Result<Option<Tensor<'c>>> {
        let (x, weight) = (call.tensor(0)?, call.tensor(1)?);
        let Some(factors) = ByteProduct::of(&*self.product, &x, &weight) else {
            return Ok(None);
        };
        let it = Product {
            input_zero: call.optional(2, Call::tensor)?,
            weight_zero: call.optional(3, Call::tensor)?,
            scaling,
        };
        let is_bias =
            |it: &Tensor<'_>| it.dtype() == DType::I32 && it.dims() == [factors.outputs()];
        let fits = (it.input_zero.iter()).all(|it| it.dtype() == x.dtype() && is_single(it))
            && (it.weight_zero.iter()).all(|it| {
                it.dtype() == weight.dtype() && it.rank() <= 1 && factors.is_for_outputs(it)
            })
            && (it.scaling.iter())
                .all(|it| factors.is_for_outputs(&it.multipliers) && it.bias.iter().all(is_bias));
        fits.then(|| factors.run(&it)).transpose()
    }

    fn sums<'c>(&self, call: &Call<'_, 'c>) -> Result<Tensor<'c>> {
        let factors = [call.tensor(0)?, call.tensor(1)?];
        let dtype = sum_dtype(&factors.each_ref());
        let factor = |place: usize| {
            let (levels, zero) = (&factors[place], call.optional(2 + place, Call::tensor)?);
            let zero = zero
                .map(|zero| spread(&zero, self.axes[place], levels.rank()))
                .transpose()?;
            centered(levels, zero.as_ref(), dtype)
        };
        let sums = run_on(&*self.product, &[&factor(0)?, &factor(1)?])?;
        Ok(match call.optional(4, Call::tensor)? {
            Some(bias) => sums.add(spread(&bias.cast(dtype)?, self.output_axis, sums.rank())?)?,
            None => sums,
        })
    }
}

fn is_single(numbers: &Tensor<'_>) -> bool {
    matches!(numbers.dims(), [] | [1])
}

impl Operator for IntegerProduct {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        Ok(self
            .on_bytes(call, None)?
            .map_or_else(|| self.sums(call), Ok)?
            .into())
    }

    fn role(&self, input: usize) -> Role {
        [Role::Data, Role::Weight]
            .get(input)
            .copied()
            .unwrap_or(Role::Statistic)
    }

    fn multiply_adds(&self, call: &Call<'_, '_>, output: &[usize]) -> Result<u64> {
        self.product.multiply_adds(call, output)
    }

    fn dequantizer(&self) -> Option<(Box<dyn Operator>, [usize; 3])> {
        Some((quantization::dequantizer(self.axes[0]), [0, 5, 2]))
    }

    fn with_outputs(&self, weight: &[usize], outputs: usize) -> Option<NewLayer> {
        self.product.with_outputs(weight, outputs)
    }
}

/// All the inputs of an [`IntegerProduct`], and then `[scale of the weight, scale of the result?,
/// zero point of the result?]`. Without the last two, the result is real numbers.
#[derive(Debug)]
struct Rescaled {
    product: IntegerProduct,
    alpha: f64,
}

impl Rescaled {
    /// From sums to the result's steps. `shaped` gets each scale, and the axis that a vector of them lies along.
    fn multiplier<'c>(
        &self,
        call: &Call<'_, 'c>,
        shaped: impl Fn(&Tensor<'c>, i64) -> Result<Tensor<'c>>,
    ) -> Result<Tensor<'c>> {
        let scale = |input, axis| shaped(&call.tensor(input)?.cast(DType::F32)?, axis);
        let to_reals = scale(5, -2)?
            .mul(self.alpha)?
            .mul(scale(6, self.product.output_axis)?)?;
        Ok(if call.has(7) {
            to_reals.div(scale(7, -2)?)?
        } else {
            to_reals
        })
    }

    /// `None` unless only the weight has several scales, and the result is bytes or real numbers.
    fn scaling<'c>(&self, call: &Call<'_, 'c>) -> Result<Option<Scaling<'c>>> {
        let output_zero = call.has(7).then(|| call.tensor(8)).transpose()?;
        let fits = is_single(&call.tensor(5)?)
            && call.dims(6)?.len() <= 1
            && call.optional(7, Call::tensor)?.iter().all(is_single)
            && output_zero
                .iter()
                .all(|it| is_single(it) && is_byte(it.dtype()));
        if !fits {
            return Ok(None);
        }
        let scaling = Scaling {
            multipliers: self.multiplier(call, |scale, _| Ok(scale.clone()))?,
            bias: call.optional(4, Call::tensor)?,
            output_zero,
        };
        Ok(Some(scaling).filter(|it| !it.multipliers.requires_grad()))
    }
}

impl Operator for Rescaled {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        if let scaling @ Some(_) = self.scaling(call)?
            && let Some(result) = self.product.on_bytes(call, scaling)?
        {
            return Ok(result.into());
        }
        let sums = self.product.sums(call)?.cast(DType::F32)?;
        let shaped = |numbers: &Tensor<'c>, axis| spread(numbers, axis, sums.rank());
        let scaled = sums.mul(self.multiplier(call, shaped)?)?;
        if !call.has(7) {
            return Ok(scaled.into());
        }
        let zero = shaped(&call.tensor(8)?, -2)?;
        Ok(round_to_levels(&scaled, Some(&zero), zero.dtype())?.into())
    }

    fn role(&self, input: usize) -> Role {
        self.product.role(input)
    }

    fn multiply_adds(&self, call: &Call<'_, '_>, output: &[usize]) -> Result<u64> {
        self.product.multiply_adds(call, output)
    }

    fn dequantizer(&self) -> Option<(Box<dyn Operator>, [usize; 3])> {
        self.product.dequantizer()
    }

    fn with_outputs(&self, weight: &[usize], outputs: usize) -> Option<NewLayer> {
        self.product.with_outputs(weight, outputs)
    }
}

pub(crate) fn matmul(node: &mut Node) -> Result {
    node.apply(IntegerProduct::matmul([false; 2]))
}

pub(crate) fn conv(node: &mut Node) -> Result {
    let conv = IntegerProduct::conv(node, 1)?;
    node.apply(conv)
}

/// Lowers a node whose first inputs are `x` and the weight, each with its scale and zero point.
/// `result` is the place of the result's scale and zero point. Without them the result is real numbers.
fn rescaled(
    node: &mut Node,
    product: IntegerProduct,
    bias: Option<Id>,
    result: usize,
    alpha: f64,
) -> Result {
    let [x, x_scale, x_zero, weight, weight_scale, weight_zero] =
        std::array::from_fn(|place| node.optional(place));
    let [scale, zero] = [result, result + 1].map(|place| node.optional(place));
    let inputs = [
        x,
        weight,
        x_zero,
        weight_zero,
        bias,
        x_scale,
        weight_scale,
        scale,
        zero,
    ];
    node.finish(Rescaled { product, alpha }, inputs)
}

pub(crate) fn linear_conv(node: &mut Node) -> Result {
    let conv = IntegerProduct::conv(node, 3)?;
    rescaled(node, conv, node.optional(8), 6, 1.0)
}

pub(crate) fn linear_matmul(node: &mut Node) -> Result {
    // Results saturate, as in ONNX Runtime, but the int8 tests of ONNX 1.17 expect them to wrap.
    // A quantiser stores the zero point, and means the former. Only a model that is fed it is in doubt.
    let zero = node.input(7)?;
    if node.builder.is_input(zero) && node.builder.slot(zero).dtype == Some(DType::I8) {
        node.refuse("an int8 result whose zero point is an input, on which runtimes differ: make it a constant");
    }
    rescaled(node, IntegerProduct::matmul([false; 2]), None, 6, 1.0)
}

pub(crate) fn gemm(node: &mut Node) -> Result {
    let (alpha, transposes) = (node.float("alpha", 1.0)?, products::transposes(node)?);
    rescaled(
        node,
        IntegerProduct::matmul(transposes),
        node.optional(6),
        7,
        alpha,
    )
}
