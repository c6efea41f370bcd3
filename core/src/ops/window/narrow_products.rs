//! Matrix products with [narrow weights](super::narrow_weights), as convolutions with one tap.

use super::conv::Filters;
use crate::{DType, Result, Tensor};

/// `x·weightᵀ + bias`, which has `dims`. The caller has checked them.
pub(in crate::ops) fn linear<'c>(
    x: &Tensor<'c>,
    weight: &Tensor<'c>,
    bias: Option<&Tensor<'c>>,
    dims: &[usize],
) -> Result<Tensor<'c>> {
    let (outputs, inputs) = (weight.dim(0)?, weight.dim(1)?);
    let is_per_output = |bias: &&Tensor<'_>| bias.dims() == [outputs];
    let filters = Filters {
        weight: &weight.unsqueeze(-1)?,
        bias: bias.filter(is_per_output),
        stride: [1],
        padding: [0],
        dilation: [1],
        groups: 1,
    };
    let rows = x.reshape([x.numel() / inputs, inputs, 1])?;
    let y = filters.convolve(&rows)?.view(dims)?;
    match bias.filter(|bias| !is_per_output(bias)) {
        Some(bias) => y.add(bias),
        None => Ok(y),
    }
}

/// `x·weight`, whose inner dims the caller has checked. A batch of weights is cast to f32.
pub(in crate::ops) fn matmul<'c>(x: &Tensor<'c>, weight: &Tensor<'c>) -> Result<Tensor<'c>> {
    match weight.rank() {
        1 => x.linear(&weight.unsqueeze(0)?, None)?.squeeze(-1),
        2 => x.linear(&weight.transpose(0, 1)?, None),
        _ => x.matmul(&weight.cast(DType::F32)?),
    }
}
