//! Normalisations.

use demitasse_core::{DType, Padding, PoolOptions, Tensor};

use super::elementwise::TRAINING_MODE;
use super::reductions::places;
use crate::error::Result;
use crate::onnx::node::Node;
use crate::operator::{Call, Role, axis_of};

const ROLES: &[Role] = &[
    Role::Data,
    Role::Data,
    Role::Bias,
    Role::Statistic,
    Role::Statistic,
];

/// The input, and the `N` after it in its dtype.
fn operands<'c, const N: usize>(call: &Call<'_, 'c>) -> Result<(Tensor<'c>, [Tensor<'c>; N])> {
    let x = call.tensor(0)?;
    let mut others = std::array::from_fn(|_| x.clone());
    for (input, other) in (1..).zip(&mut others) {
        *other = call.tensor(input)?.cast(x.dtype())?;
    }
    Ok((x, others))
}

pub(crate) fn batch(node: &mut Node) -> Result {
    let epsilon = node.float("epsilon", 1e-5)?;
    // It serves only in training.
    node.optional_float("momentum")?;
    let is_training = node.flag("training_mode", false)? || node.outputs.len() > 1;
    ensure!(!is_training, Unsupported, "{TRAINING_MODE}");
    node.compute(ROLES, move |call| {
        let (x, [scale, bias, mean, variance]) = operands(call)?;
        // A vector is a batch with one channel.
        let batch = if x.rank() == 1 {
            x.unsqueeze(1)?
        } else {
            x.clone()
        };
        Ok(batch
            .batch_norm_eval(&mean, &variance, Some(&scale), Some(&bias), epsilon)?
            .reshape(x.dims())?
            .into())
    })
}

pub(crate) fn instance(node: &mut Node) -> Result {
    let epsilon = node.float("epsilon", 1e-5)?;
    node.compute(ROLES, move |call| {
        let (x, [scale, bias]) = operands(call)?;
        Ok(x.group_norm(x.dim(1)?, Some(&scale), Some(&bias), epsilon)?
            .into())
    })
}

pub(crate) fn group(node: &mut Node) -> Result {
    let (epsilon, groups) = (
        node.float("epsilon", 1e-5)?,
        node.count("num_groups", None)?,
    );
    node.only_default("stash_type", 1)?;
    let has_scale_per_group = node.opset < 21;
    node.compute(ROLES, move |call| {
        let (x, [mut scale, mut bias]) = operands(call)?;
        if has_scale_per_group {
            let channels = x.dim(1)? / groups;
            (scale, bias) = (
                scale.repeat_interleave(channels, 0)?,
                bias.repeat_interleave(channels, 0)?,
            );
        }
        Ok(x.group_norm(groups, Some(&scale), Some(&bias), epsilon)?
            .into())
    })
}

pub(crate) fn layer(node: &mut Node) -> Result {
    let (epsilon, axis) = (node.float("epsilon", 1e-5)?, node.int("axis", -1)?);
    node.only_default("stash_type", 1)?;
    node.compute(ROLES, move |call| {
        let (x, scale, bias) = (
            call.tensor(0)?,
            call.tensor(1)?,
            call.optional(2, Call::tensor)?,
        );
        let first = axis_of(axis, x.rank())?;
        let dims = &x.dims()[first..];
        let y = if scale.dims() == dims && bias.as_ref().is_none_or(|bias| bias.dims() == dims) {
            x.layer_norm(dims, Some(&scale), bias.as_ref(), epsilon)?
        } else {
            let scaled = x.layer_norm(dims, None, None, epsilon)?.mul(&scale)?;
            bias.map_or(Ok(scaled.clone()), |bias| scaled.add(bias))?
        };
        if call.outputs == 1 {
            return Ok(y.into());
        }
        let (x, axes): (_, Vec<_>) = (
            x.cast(DType::F32)?,
            (first as isize..x.rank() as isize).collect(),
        );
        let inverse_deviation = x.var(&axes, true, 0)?.add(epsilon)?.rsqrt()?;
        Ok([y, x.mean(&axes, true)?, inverse_deviation]
            .into_iter()
            .collect())
    })
}

pub(crate) fn lp(node: &mut Node) -> Result {
    let (p, axis) = (node.count("p", Some(2))?, node.int("axis", -1)?);
    node.compute(&[], move |call| {
        let x = call.tensor(0)?;
        // The least divisor, so that only a vector of zeros meets it.
        Ok(x.normalize(
            p as f64,
            axis_of(axis, x.rank())? as isize,
            f32::MIN_POSITIVE.into(),
        )?
        .into())
    })
}

pub(crate) fn mean_variance(node: &mut Node) -> Result {
    let axes = node.ints("axes")?.unwrap_or(vec![0, 2, 3]);
    node.compute(&[], move |call| {
        let x = call.tensor(0)?;
        let axes = places(&axes, &x)?;
        Ok(x.sub(x.mean(&axes, true)?)?
            .div(x.std(&axes, true, 0)?.add(1e-9)?)?
            .into())
    })
}

pub(crate) fn local_response(node: &mut Node) -> Result {
    let (alpha, beta) = (node.float("alpha", 1e-4)?, node.float("beta", 0.75)?);
    let (bias, size) = (node.float("bias", 1.0)?, node.count("size", None)?);
    node.map(move |x| {
        let channels_last = x.square()?.flatten(2, -1)?.t()?;
        let padding = Padding::sides((size - 1) / 2, size / 2);
        let means = channels_last.avg_pool1d_with(PoolOptions::new(size).stride(1).pad(padding))?;
        x.mul(
            means
                .t()?
                .reshape(x.dims())?
                .affine(alpha, bias)?
                .powf(-beta)?,
        )
    })
}
