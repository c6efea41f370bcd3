//! What a model file may ask for. A file is untrusted, so these are checked before memory is taken.
//!
//! A value also has at most six axes, as every tensor does.

use crate::error::Result;

/// The most bytes in a model's file, without its outside data. Neither format can address more.
pub const FILE_BYTES: usize = i32::MAX as usize;

/// The most values in a model, counting inputs, weights and results, and also the most layers.
pub const VALUES: usize = 1 << 18;

/// The most elements in one value.
pub const ELEMENTS: usize = i32::MAX as usize;

/// The most bytes in a name.
pub const NAME_BYTES: usize = 1 << 14;

/// The most steps of time in one call of a recurrent layer.
pub const STEPS: usize = 1 << 16;

/// How deep the branches of ONNX's `If` may nest.
pub const BRANCH_DEPTH: usize = 8;

/// How many times its own size a file may describe, by using the same bytes for many tensors.
pub const EXPANSION: usize = 16;

/// The most bytes of tables, lists and names in a `.tflite` file, beside its weights.
pub const STRUCTURE_BYTES: usize = 1 << 26;

/// The most elements in a value that is kept on the host, for arithmetic on shapes.
pub(crate) const HOST_ELEMENTS: usize = 64;

/// The number of elements in a value of these dims, if it is within the limits.
pub(crate) fn numel(dims: &[usize]) -> Result<usize> {
    let (rank, most) = (dims.len(), demitasse_core::pattern::MAX_AXES);
    ensure!(
        rank <= most,
        Unsupported,
        "{rank} axes, where the limit is {most}"
    );
    // A dim of 0 must not hide the size of the others.
    let bound = dims
        .iter()
        .fold(1, |all: usize, &dim| all.saturating_mul(dim.max(1)));
    ensure!(
        bound <= ELEMENTS,
        Unsupported,
        "the dims {dims:?}, where the limit is {ELEMENTS} elements"
    );
    Ok(dims.iter().product())
}

/// Dims from the signed numbers of a file, if they are within the limits.
pub(crate) fn dims(numbers: &[i64]) -> Result<Vec<usize>> {
    let dims: Result<Vec<_>, _> = numbers.iter().map(|&dim| usize::try_from(dim)).collect();
    let dims = dims.map_err(|_| fault!(Shape, "the dims {numbers:?} must not be negative"))?;
    numel(&dims).map(|_| dims)
}
