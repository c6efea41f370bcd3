//! What the kernels of quantised operations share.

use demitasse_kernels::SizeError;

use crate::{DType, Element, Error, Inputs, Result, Tensor, error};

/// An input that its caller made contiguous.
pub(super) fn slice<'a, T: Element>(inputs: &'a Inputs<'_>, place: usize) -> Result<&'a [T]> {
    let slice = inputs.get::<T>(place)?.as_slice();
    slice.ok_or_else(|| error!(NoView, "input {} is not contiguous", place))
}

/// The dims of an input of levels.
pub(super) fn dims<'a>(inputs: &'a Inputs<'_>, place: usize) -> Result<&'a [usize]> {
    Ok(inputs.get::<i8>(place)?.dims())
}

/// The methods check sizes before they call a kernel, and give better messages than this.
#[cold]
pub(super) fn misfit(_: SizeError) -> Error {
    error!(Shape, "the operands' sizes do not fit each other")
}

#[cold]
pub(super) fn too_fine() -> Error {
    error!(
        Argument,
        "the output's scale is too small beside the input's for fixed point"
    )
}

/// Zeros on the device of `like`.
pub(super) fn zeros_beside<'c>(
    like: &Tensor<'c>,
    dtype: DType,
    dims: impl AsRef<[usize]>,
) -> Result<Tensor<'c>> {
    let ctx = like.context();
    ctx.with_defaults((dtype, like.device()), || ctx.zeros(dims))
}
