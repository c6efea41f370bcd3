//! Reads the cases that the scripts write.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use demitasse::prelude::*;
use flate2::read::GzDecoder;
use serde_json::{Value, from_value};

pub struct Case {
    pub name: String,
    pub model: Vec<u8>,
    pub facts: Value,
}

pub fn load(file: &str) -> Vec<Case> {
    let folder = std::env::var_os("TFLITE_CASES").map_or("tests/tflite".into(), PathBuf::from);
    let lines = BufReader::new(GzDecoder::new(File::open(folder.join(file)).unwrap())).lines();
    let case = |facts: Value| {
        let hex = facts["model"].as_str().unwrap();
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        let model = (0..hex.len()).step_by(2).map(byte).collect();
        Case {
            name: facts["name"].as_str().unwrap().into(),
            model,
            facts,
        }
    };
    let cases: Vec<_> = lines
        .map(|line| case(serde_json::from_str(&line.unwrap()).unwrap()))
        .collect();
    assert!(!cases.is_empty());
    cases
}

pub fn tensor<'c>(ctx: &'c Context<'c>, array: &Value) -> Tensor<'c> {
    let dtype = match array["dtype"].as_str().unwrap() {
        "float32" => DType::F32,
        "int8" => DType::I8,
        "uint8" => DType::U8,
        "int32" => DType::I32,
        "int64" => DType::I64,
        "bool" => DType::Bool,
        other => panic!("no dtype {other}"),
    };
    let data: Vec<f64> = from_value(array["data"].clone()).unwrap();
    let dims: Vec<usize> = from_value(array["dims"].clone()).unwrap();
    ctx.from_slice(&data, dims).unwrap().cast(dtype).unwrap()
}

impl Case {
    pub fn tensors<'c>(&self, ctx: &'c Context<'c>, key: &str) -> Vec<Tensor<'c>> {
        let arrays = self.facts[key].as_array().unwrap();
        arrays.iter().map(|array| tensor(ctx, array)).collect()
    }
}

pub fn numbers(tensor: &Tensor<'_>) -> Vec<f64> {
    tensor.cast(DType::F64).unwrap().to_vec().unwrap()
}

/// Says where two tensors first differ by more than `room` gives for the wanted number.
pub fn compare<'c>(
    got: &Tensor<'c>,
    wanted: &Tensor<'c>,
    room: impl Fn(f64) -> f64,
) -> Result<(), String> {
    let [own, other] = [got, wanted].map(|it| (it.dtype(), it.dims()));
    if own != other {
        return Err(format!("{own:?}, not {other:?}"));
    }
    let is_close = |(got, wanted): &(f64, f64)| (got - wanted).abs() <= room(*wanted);
    let mut pairs = numbers(got).into_iter().zip(numbers(wanted)).enumerate();
    match pairs.find(|(_, pair)| !is_close(pair)) {
        Some((at, (got, wanted))) => Err(format!("element {at} is {got}, not {wanted}")),
        None => Ok(()),
    }
}
