//! Functions of each element.

use demitasse_core::{DType, Scalar, Tensor};

use crate::error::Result;
use crate::onnx::formula::Formula;
use crate::onnx::node::Node;
use crate::onnx::tensors;
use crate::operator::{Call, Operator, Role};
use crate::ops::{Binary, Cast, Identity, Unary};

pub(super) const TRAINING_MODE: &str = "training mode: export the model after eval()";

type Mapped<'c> = demitasse_core::Result<Tensor<'c>>;

pub(crate) fn tan<'c>(x: &Tensor<'c>) -> Mapped<'c> {
    x.sin()?.div(x.cos()?)
}

/// `√(1 − x²)`, factored to stay accurate near ±1.
fn other_side<'c>(x: &Tensor<'c>) -> Mapped<'c> {
    x.affine(-1, 1)?.mul(x.add(1)?)?.sqrt()
}

pub(crate) fn asin<'c>(x: &Tensor<'c>) -> Mapped<'c> {
    x.atan2(&other_side(x)?)
}

pub(crate) fn acos<'c>(x: &Tensor<'c>) -> Mapped<'c> {
    other_side(x)?.atan2(x)
}

pub(crate) fn atan<'c>(x: &Tensor<'c>) -> Mapped<'c> {
    x.atan2(&x.new_zeros([])?.add(1)?)
}

pub(crate) fn cosh<'c>(x: &Tensor<'c>) -> Mapped<'c> {
    x.exp()?.add(x.neg()?.exp()?)?.mul(0.5)
}

/// As a product, which does not cancel near 0.
pub(crate) fn sinh<'c>(x: &Tensor<'c>) -> Mapped<'c> {
    x.tanh()?.mul(cosh(x)?)
}

/// From 0 up, `√(1 + x²)` is `1 + x·tan(atan(x) / 2)`, which neither cancels nor overflows.
pub(crate) fn asinh<'c>(x: &Tensor<'c>) -> Mapped<'c> {
    let sign = x.lt(0)?.cast(x.dtype())?.affine(-2, 1)?;
    let x = x.mul(&sign)?;
    tan(&atan(&x)?.mul(0.5)?)?
        .add(1)?
        .mul(&x)?
        .log1p()?
        .mul(&sign)
}

pub(crate) fn acosh<'c>(x: &Tensor<'c>) -> Mapped<'c> {
    let excess = x.sub(1)?;
    excess.sqrt()?.mul(x.add(1)?.sqrt()?)?.add(&excess)?.log1p()
}

pub(crate) fn atanh<'c>(x: &Tensor<'c>) -> Mapped<'c> {
    x.log1p()?.sub(x.neg()?.log1p()?)?.mul(0.5)
}

pub(crate) fn softsign<'c>(x: &Tensor<'c>) -> Mapped<'c> {
    x.div(x.abs()?.add(1)?)
}

pub(crate) fn celu(node: &mut Node) -> Result {
    let alpha = node.float("alpha", 1.0)?;
    if alpha <= 0.0 {
        node.refuse(&format!("alpha = {alpha}"));
    }
    node.map(move |x| x.div(alpha)?.elu(1.0)?.mul(alpha))
}

pub(crate) fn elu(node: &mut Node) -> Result {
    let alpha = node.float("alpha", 1.0)?;
    node.apply(Unary::Elu(alpha as f32))
}

pub(crate) fn selu(node: &mut Node) -> Result {
    let (alpha, gamma) = (
        node.float("alpha", 1.673_263_2)?,
        node.float("gamma", 1.050_701)?,
    );
    node.map(move |x| x.elu(alpha)?.mul(gamma))
}

pub(crate) fn gelu(node: &mut Node) -> Result {
    let gelu = node.choice(
        "approximate",
        &[("none", Unary::Gelu), ("tanh", Unary::GeluTanh)],
    )?;
    node.apply(gelu)
}

pub(crate) fn hard_sigmoid(node: &mut Node) -> Result {
    let (alpha, beta) = (node.float("alpha", 0.2)?, node.float("beta", 0.5)?);
    node.map(move |x| x.affine(alpha, beta)?.clamp(0, 1))
}

pub(crate) fn leaky_relu(node: &mut Node) -> Result {
    let alpha = node.float("alpha", 0.01)?;
    node.apply(Unary::LeakyRelu(alpha as f32))
}

pub(crate) fn thresholded_relu(node: &mut Node) -> Result {
    let alpha = node.float("alpha", 1.0)?;
    node.map(move |x| x.gt(alpha)?.where_cond(x, 0))
}

pub(crate) fn shrink(node: &mut Node) -> Result {
    let (bias, lambda) = (node.float("bias", 0.0)?, node.float("lambd", 0.5)?);
    node.map(move |x| {
        x.lt(-lambda)?
            .where_cond(x.add(bias)?, x.gt(lambda)?.where_cond(x.sub(bias)?, 0)?)
    })
}

pub(crate) fn is_inf(node: &mut Node) -> Result {
    let signs = (
        node.flag("detect_negative", true)?,
        node.flag("detect_positive", true)?,
    );
    node.map(move |x| match signs {
        (true, true) => x.isinf(),
        (true, false) => x.eq(f64::NEG_INFINITY),
        (false, true) => x.eq(f64::INFINITY),
        (false, false) => x.zeros_as(DType::Bool),
    })
}

pub(crate) fn clip(node: &mut Node) -> Result {
    node.compute(&[Role::Data, Role::Host, Role::Host], |call| {
        let x = call.tensor(0)?;
        let number = |input| call.host(input).map(|_| call.scalar(input)).transpose();
        // Numbers are quicker than tensors, and give PyTorch's gradients at the limits.
        let x = match (number(1)?, number(2)?) {
            (Some(Scalar::Float(0.0)), Some(Scalar::Float(6.0))) => x.relu6()?,
            (Some(min), Some(max)) => x.clamp(min, max)?,
            (Some(min), None) if !call.has(2) => x.clamp_min(min)?,
            (None, Some(max)) if !call.has(1) => x.clamp_max(max)?,
            _ => {
                let x = call
                    .optional(1, Call::tensor)?
                    .map_or(Ok(x.clone()), |min| x.maximum(min))?;
                call.optional(2, Call::tensor)?
                    .map_or(Ok(x.clone()), |max| x.minimum(max))?
            }
        };
        Ok(x.into())
    })
}

pub(crate) fn pow(node: &mut Node) -> Result {
    node.compute(&[Role::Data, Role::Host], |call| {
        let dtype = call.dtype(0)?;
        if dtype.is_float() || !call.dtype(1)?.is_float() {
            return Binary::Pow.run(call);
        }
        let (base, exponent) = (
            call.tensor(0)?.cast(DType::F64)?,
            call.tensor(1)?.cast(DType::F64)?,
        );
        Ok(base.pow(exponent)?.cast(dtype)?.into())
    })
}

pub(crate) fn modulo(node: &mut Node) -> Result {
    if !node.flag("fmod", false)? {
        return node.apply(Binary::FloorMod);
    }
    // With the sign of the dividend.
    node.apply(Formula::of_two(|a, b| match a.dtype().is_float() {
        true => a.abs()?.remainder(b.abs()?)?.mul(a.sign()?),
        false => a.sub(a.div(b)?.mul(b)?),
    }))
}

/// Joins any number of inputs, two at a time.
pub(crate) fn fold(node: &mut Node, binary: Binary) -> Result {
    let (mut joined, last) = (node.input(0)?, node.inputs.len() - 1);
    for place in 1..last {
        joined = node.step(binary, [joined, node.input(place)?])?;
    }
    match last {
        0 => node.apply(Identity),
        _ => node.finish(binary, [joined, node.input(last)?]),
    }
}

pub(crate) fn mean(node: &mut Node) -> Result {
    let count = node.inputs.len();
    let sum = node.step_as(|node| fold(node, Binary::Add), node.inputs.clone())?;
    node.finish(Formula::of_one(move |sum| sum.div(count)), [sum])
}

pub(crate) fn cast(node: &mut Node) -> Result {
    // It bears only on the 8-bit floats, which are refused.
    node.flag("saturate", true)?;
    let dtype = tensors::dtype(node.required_int("to")?)?;
    node.apply(Cast(dtype))
}

pub(crate) fn cast_like(node: &mut Node) -> Result {
    node.flag("saturate", true)?;
    node.apply(Formula::cast_like())
}

/// Outside training it drops nothing, so its ratio and its seed do not matter.
pub(crate) fn dropout(node: &mut Node) -> Result {
    node.optional_float("ratio")?;
    node.optional_int("seed")?;
    // Where the file fixes the mode, that is known when loading.
    let ratio = node
        .optional(1)
        .map_or(Some(vec![0.5]), |_| node.contents(1)?.floats().ok());
    if let (Some(mode), Some(ratio)) = (node.contents(2), ratio) {
        ensure!(
            mode.ints()? == [0] || ratio == [0.0],
            Unsupported,
            "{TRAINING_MODE}"
        );
    }
    node.compute(&[Role::Data, Role::Host, Role::Host], |call| {
        let is_training = call.optional(2, Call::int)?.is_some_and(|mode| mode != 0);
        let drops = is_training && call.optional(1, Call::scalar)? != Some(Scalar::Float(0.0));
        ensure!(!drops, Unsupported, "{TRAINING_MODE}");
        let x = call.tensor(0)?;
        let mask = (call.outputs > 1)
            .then(|| x.zeros_as(DType::Bool)?.logical_not())
            .transpose()?;
        Ok([x].into_iter().chain(mask).collect())
    })
}
