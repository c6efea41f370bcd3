//! Lays weights out as the device's kernels read them.
//!
//! The device [packs](crate::packs) the frozen ones itself. One that changes, and that many products
//! read, gets a row for each term of the sum: a linear layer's weight lies the other way, and each
//! product would transpose it.

use std::collections::HashMap;

use demitasse_core::DType;
use demitasse_core::device::{Kind, SumParams};
use demitasse_core::pattern::Pattern;

use super::edit::{Edit, Place};
use crate::code::{Code, Role, Task, View};

/// A weight that changes is packed in each replay, if this many products then read it.
const LEAST_READERS: usize = 4;

/// A product of so few rows reads a weight of over so many bytes where it lies, as fast as memory goes.
const FEW_ROWS: usize = 64;
const LARGE_BYTES: usize = 128 << 10;

pub(super) fn pack_weights(code: &mut Code, frozen: &[bool]) {
    code.packable = frozen.to_vec();
    let mut edit = Edit::new(code);
    // The products that read each weight with no write in between, and its packed layout.
    let mut groups: Vec<(Vec<Place>, Pattern)> = Vec::new();
    let mut open = HashMap::new();
    for place in edit.places() {
        let Some(layout) = packed_layout(&edit, place) else {
            continue;
        };
        let weight = edit[place].inputs[1];
        let version = edit.writer(&weight, 0..place);
        let key = (weight.buffer, weight.pattern, layout, version);
        let group = *open.entry(key).or_insert_with(|| {
            groups.push((Vec::new(), layout));
            groups.len() - 1
        });
        groups[group].0.push(place);
    }
    for (readers, pattern) in groups {
        let weight = edit[readers[0]].inputs[1];
        if frozen[weight.buffer.0] || readers.len() < LEAST_READERS {
            continue;
        }
        let dtype = edit.code[weight.buffer].dtype;
        let buffer = edit.code.add_buffer(dtype, pattern.numel(), Role::Work);
        let packed = View { buffer, pattern };
        edit.put(edit.place_before(readers[0]), Task::copy(weight, packed));
        for place in readers {
            let mut product = edit[place].clone();
            product.inputs[1] = packed;
            edit.put(place, product);
        }
    }
}

/// The layout for the right factor of a product, if that is a matrix that is worth packing.
fn packed_layout(edit: &Edit, place: Place) -> Option<Pattern> {
    let task = Some(&edit[place]).filter(|task| task.kind() == Kind::MatMul)?;
    let (weight, dtype) = (&task.inputs[1].pattern, edit.code[task.output.buffer].dtype);
    let is_transposed = SumParams::of(&task.params).transposes()[1];
    let turned = |matrix: &Pattern| match is_transposed {
        true => matrix.transpose(0, 1).ok(),
        false => Some(*matrix),
    };
    let matrix = turned(weight)?;
    let (&[_, columns], &[1, (2..)]) = (matrix.dims(), matrix.strides()) else {
        return None;
    };
    let rows = task.output.pattern.numel() / columns;
    let is_large = weight.numel() * dtype.size() > LARGE_BYTES;
    let is_worth_it = matches!(dtype, DType::F32 | DType::F64)
        && task.output.pattern.strides().last() == Some(&1)
        && rows > if is_large { FEW_ROWS } else { 1 };
    turned(&matrix.to_contiguous()).filter(|_| is_worth_it)
}
