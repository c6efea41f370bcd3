//! Operators that keep the numbers, and change how they are held.

use demitasse_core::DType;

use crate::array::Array;
use crate::error::Result;
use crate::operator::{Call, Operator, Outputs};

/// `[x]`.
#[derive(Debug)]
pub(crate) struct Identity;

impl Operator for Identity {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        Ok(call.reshape(call.dims(0)?)?.into())
    }
}

/// `[x]`.
#[derive(Debug)]
pub(crate) struct Cast(pub DType);

impl Operator for Cast {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        Ok(match call.is_empty(0)? {
            true => Array::empty(self.0, call.dims(0)?.to_vec())?.into(),
            false => call.tensor(0)?.cast(self.0)?.into(),
        })
    }
}

/// `[x]`, from its own encoding to that of the result. Either may be floats or levels.
#[derive(Debug)]
pub(crate) struct Requantize;

impl Operator for Requantize {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        Ok(
            match (call.input(0)?.encoding.quantization(), call.quantization) {
                (Some(_), Some(to)) => call.quantized(0)?.requantize(to)?.into(),
                (None, Some(to)) => call.tensor(0)?.quantize(to)?.into(),
                (_, None) => call.tensor(0)?.into(),
            },
        )
    }
}
