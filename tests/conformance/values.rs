//! Moves numbers of any dtype in and out of tensors, and compares them.

use demitasse::prelude::*;
use demitasse::{Element, Scalar, with_element};

pub fn tensor<'c>(
    ctx: &'c Context<'c>,
    dtype: DType,
    dims: &[usize],
    data: &[Scalar],
) -> Result<Tensor<'c>> {
    fn typed<'c, T: Element>(
        ctx: &'c Context<'c>,
        dims: &[usize],
        data: &[Scalar],
    ) -> Result<Tensor<'c>> {
        ctx.from_slice(
            &data
                .iter()
                .map(|&value| T::from_scalar(value))
                .collect::<Vec<_>>(),
            dims,
        )
    }
    with_element!(dtype, T => typed::<T>(ctx, dims, data))
}

pub fn read(tensor: &Tensor) -> Result<Vec<Scalar>> {
    fn typed<T: Element>(tensor: &Tensor) -> Result<Vec<Scalar>> {
        Ok(tensor.to_vec::<T>()?.into_iter().map(Into::into).collect())
    }
    with_element!(tensor.dtype(), T => typed::<T>(tensor))
}

/// NaN, infinities and integers must match exactly.
pub fn matches(got: Scalar, want: Scalar, tolerance: f64) -> bool {
    let (float, wanted) = (f64::from_scalar(got), f64::from_scalar(want));
    match (got, want) {
        (Scalar::Int(got), Scalar::Int(want)) => got == want,
        (Scalar::Float(_), _) if wanted.is_finite() => {
            (float - wanted).abs() <= tolerance * (1.0 + wanted.abs())
        }
        _ => float == wanted || (float.is_nan() && wanted.is_nan()),
    }
}
