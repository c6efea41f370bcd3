//! Arithmetic on shapes.
//!
//! A node whose inputs are all on the host runs in a small context of its own. So every operator
//! serves for shapes as it is, and the model's device never sees that work.

use std::mem::MaybeUninit;

use demitasse_alloc::Arena;
use demitasse_core::{Context, ErrorKind, Portable, Tables};

use crate::array::Array;
use crate::error::Result;
use crate::limits::HOST_ELEMENTS;
use crate::operator::{Call, Input, Operator};
use crate::value::Value;

const TABLE_BYTES: usize = 16 << 10;
const ARENA_BYTES: usize = 8 << 10;

/// Gives `None` if this is work for the device: an input is there, or a result is large.
pub(super) fn run(operator: &dyn Operator, call: &Call<'_, '_>) -> Result<Option<Vec<Array>>> {
    let is_on_host = |input| !call.has(input) || call.host(input).is_some();
    if call.quantization.is_some() || !(0..call.inputs.len()).all(is_on_host) {
        return Ok(None);
    }
    let (mut tables, mut bytes) = (
        Tables::<TABLE_BYTES>::new(),
        [MaybeUninit::uninit(); ARENA_BYTES],
    );
    let arena = Arena::from_uninit(&mut bytes);
    let ctx = &Context::new(&mut tables, &Portable, &arena)?;
    let copy = |input| {
        Some(Input {
            value: call.host(input)?.clone().into(),
            encoding: call.inputs[input].as_ref()?.encoding,
        })
    };
    let inputs = (0..call.inputs.len()).map(copy).collect();
    let call = Call::new(ctx, inputs, call.outputs);
    let results = match operator.run(&call) {
        Err(error) if matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::TablesFull) => {
            return Ok(None);
        }
        results => results?.0,
    };
    let keep = |value| match value {
        Value::Host(array) => Some(Ok(array)),
        Value::Tensor(small) if small.numel() <= HOST_ELEMENTS => Some(Array::from_tensor(&small)),
        _ => None,
    };
    results
        .into_iter()
        .map(keep)
        .collect::<Option<_>>()
        .transpose()
}
