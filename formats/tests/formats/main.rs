//! The formats against files from the real tools, which `tools.py` wrote, and against bad input.

mod checkpoints;
mod conversions;
mod damage;
mod exercise;
mod files;
mod kaldi;
mod kaldi_types;
mod kinds;
mod modules;
mod names;
mod npy;
mod packed;
mod released;
mod resuming;
mod safetensors;

use std::fmt::Debug;
use std::path::{Path, PathBuf};

use demitasse::formats::safetensors::Safetensors;
use demitasse::formats::{Array, Error, Result};
use demitasse::nn::{Linear, Module};
use demitasse::prelude::{DType, Tensor, ToVec};
use demitasse::{ErrorKind, Rng, context};

const DIMS: &[usize] = &[2, 3, 4];

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(fixtures().join(name)).unwrap()
}

fn scratch(folder: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(folder);
    std::fs::create_dir_all(&path).unwrap();
    path
}

fn empty_folder(name: &str) -> PathBuf {
    std::fs::remove_dir_all(scratch(name)).unwrap();
    scratch(name)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, bytes).unwrap();
    encoder.finish().unwrap()
}

/// Leaves a file for `formats/check` to show to the real tools.
fn publish(name: &str, bytes: &[u8]) {
    std::fs::write(scratch("formats-written").join(name), bytes).unwrap();
}

/// The same values as `sample` in `tools.py`.
fn sample(dtype: DType, dims: &[usize]) -> Tensor<'static> {
    let values = Vec::from_iter((0..dims.iter().product()).map(|i: usize| (i * 7 % 23) as i32 - 5));
    let whole = context().from_slice(&values, dims).unwrap();
    let cast = whole.cast(dtype).unwrap();
    if dtype.is_float() {
        cast.mul(0.25).unwrap()
    } else {
        cast
    }
}

/// A sample with its axes in the opposite order, and the first of them reversed.
fn view(dtype: DType, dims: &[usize]) -> Tensor<'static> {
    let axes = Vec::from_iter((0..dims.len() as isize).rev());
    sample(dtype, dims).permute(axes).unwrap().flip(0).unwrap()
}

fn values(tensor: &Tensor<'_>) -> Vec<f64> {
    tensor.cast(DType::F64).unwrap().to_vec().unwrap()
}

#[track_caller]
fn assert_same(found: &Tensor<'_>, expected: &Tensor<'_>) {
    assert_eq!(found.dtype(), expected.dtype());
    assert_eq!(found.dims(), expected.dims());
    assert_eq!(values(found), values(expected));
}

/// Loads an array in each of the ways.
#[track_caller]
fn assert_holds(array: &Array<'_>, expected: &Tensor<'static>) {
    let copy = array.to_tensor(context()).unwrap();
    assert!(copy.is_contiguous());
    assert_same(&copy, expected);
    demitasse::scope(|ctx| assert_same(&array.borrow(ctx).unwrap(), expected));
    if expected.rank() > 0 {
        let backwards = expected.zeros_like().unwrap().flip(-1).unwrap();
        array.copy_into(&backwards).unwrap();
        assert_same(&backwards, expected);
    }
}

#[track_caller]
fn assert_fails(result: Result<impl Debug>, kind: ErrorKind, text: &str) -> Error {
    let error = result.unwrap_err();
    assert!(error.to_string().contains(text), "{error}");
    assert_eq!(error.kind(), kind, "{error}");
    error
}

/// A copy of `bytes` that starts `shift` past a multiple of 8.
fn shifted(bytes: &[u8], shift: usize) -> &'static [u8] {
    let room = vec![0; bytes.len() + 16].leak();
    let start = room.as_ptr().align_offset(8) + shift;
    room[start..][..bytes.len()].copy_from_slice(bytes);
    &room[start..][..bytes.len()]
}

fn layer(seed: u64) -> Linear<'static> {
    Linear::new(context(), 3, 2, &mut Rng::new(seed)).unwrap()
}

fn saved<'c>(module: &impl Module<'c>, shift: usize) -> Safetensors<'static> {
    let mut bytes = Vec::new();
    demitasse::formats::safetensors::write(&mut bytes, module).unwrap();
    Safetensors::new(shifted(&bytes, shift)).unwrap()
}

fn contents<'c>(module: &impl Module<'c>) -> Vec<Vec<f64>> {
    let mut all = Vec::new();
    let gather = |_: &demitasse::nn::Name<'_>, tensor: &Tensor<'c>| {
        all.push(values(tensor));
        Ok(())
    };
    module.visit(gather).unwrap();
    all
}
