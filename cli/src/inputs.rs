//! From `.npy` files to a model's inputs.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use demitasse::formats::{Array, Bytes, FileKind, npy};
use demitasse::import::{Model, Port};
use demitasse::{DType, Tensor};

/// The model itself checks their number, dims and dtypes, when it is called.
pub fn read(model: &Model<'_>, paths: &[PathBuf]) -> Result<Vec<Tensor<'static>>> {
    let mut ports = model.inputs().into_iter();
    paths.iter().map(|it| read_one(it, ports.next())).collect()
}

fn read_one(path: &Path, port: Option<Port>) -> Result<Tensor<'static>> {
    let bytes = Bytes::read_unpacked(path).map_err(|error| error.in_file(path))?;
    // The reader's advice on other kinds of file is for programs in Rust.
    ensure!(
        FileKind::of(&bytes)
            .ok()
            .is_none_or(|it| it == FileKind::Npy),
        "{}: this is no .npy file: write each input by itself, with numpy.save",
        path.display()
    );
    Ok(to_tensor(&bytes, port).map_err(|error| error.in_file(path))?)
}

fn to_tensor(bytes: &[u8], port: Option<Port>) -> demitasse::formats::Result<Tensor<'static>> {
    let array = npy::read(bytes)?;
    let dtype = port.and_then(|port| same_numbers_as(&array, &port));
    dtype
        .map_or(array, |dtype| array.cast(dtype))
        .to_tensor(demitasse::context())
}

/// The dtype to load an array as, if only its width differs from the input's, as NumPy's defaults
/// often do. Integers for floats or for other levels are left to be refused: their scale is not known.
fn same_numbers_as(array: &Array<'_>, port: &Port) -> Option<DType> {
    let is_integer = |dtype: DType| !dtype.is_float() && dtype != DType::Bool;
    let wanted = port.dtype.filter(|_| port.quantization.is_none())?;
    let is_same_kind = match array.dtype() {
        Some(given) if given.is_float() => wanted.is_float(),
        Some(DType::Bool) => false,
        // `None` is an unsigned integer that no tensor has.
        _ => is_integer(wanted),
    };
    is_same_kind.then_some(wanted)
}
