//! The parts of a tensor as a sequence, which is how PyTorch's newer exporter writes `unbind` and some
//! splits. No sequence is ever made: taking a part from it is a slice of the tensor.

use crate::error::Result;
use crate::limits;
use crate::onnx::formula::Formula;
use crate::onnx::node::Node;
use crate::onnx::reader::Parts;
use crate::operator::{Call, Role, axis_of};
use crate::ops::{Span, slice};

pub(crate) fn split_to_sequence(node: &mut Node) -> Result {
    let (whole, lengths, axis) = (node.input(0)?, node.optional(1), node.int("axis", 0)?);
    let (keeps_axis, sequence) = (
        node.flag("keepdims", true)? || lengths.is_some(),
        node.only_output()?,
    );
    node.withhold(sequence, "a sequence, other than to take one part from it");
    node.reader.sequences.insert(
        sequence,
        Parts {
            whole,
            lengths,
            axis,
            keeps_axis,
        },
    );
    Ok(())
}

pub(crate) fn sequence_at(node: &mut Node) -> Result {
    let parts = node.reader.sequences.get(&node.input(0)?).copied();
    let parts =
        parts.ok_or_else(|| fault!(Unsupported, "a sequence that is not from SplitToSequence"))?;
    let part = Formula::new(&[Role::Data, Role::Host, Role::Host], move |call| {
        let mut dims = call.dims(0)?.to_vec();
        let axis = axis_of(parts.axis, dims.len())?;
        let mut spans: Vec<_> = dims.iter().copied().map(Span::whole).collect();
        spans[axis] = span_of_part(call, dims[axis])?;
        dims[axis] = spans[axis].len;
        if !parts.keeps_axis {
            dims.remove(axis);
        }
        Ok(slice(call, &spans, dims)?.into())
    });
    node.finish(part, [Some(parts.whole), node.optional(1), parts.lengths])
}

/// For `[whole, position, lengths?]`, on an axis of `dim`.
fn span_of_part(call: &Call<'_, '_>, dim: usize) -> Result<Span> {
    let place_among = |count: usize| {
        let (position, count) = (call.int(1)?, count as i64);
        ensure!(
            (-count..count).contains(&position),
            Index,
            "there is no part {position} among {count}"
        );
        Ok(position.rem_euclid(count) as usize)
    };
    let lengths = call.optional(2, Call::ints)?.unwrap_or(vec![1]);
    let lengths: Vec<_> = lengths
        .into_iter()
        .map(|len| Ok(limits::dims(&[len])?[0]))
        .collect::<Result<_>>()?;
    if call.has(2) && !call.dims(2)?.is_empty() {
        let total: u64 = lengths.iter().map(|&len| len as u64).sum();
        ensure!(
            total == dim as u64,
            Shape,
            "the parts have {total} elements, but the axis has {dim}"
        );
        let place = place_among(lengths.len())?;
        return Ok(Span {
            first: lengths[..place].iter().sum(),
            len: lengths[place],
            step: 1,
        });
    }
    ensure!(lengths[0] > 0, Argument, "the parts must not be empty");
    let first = place_among(dim.div_ceil(lengths[0]))? * lengths[0];
    Ok(Span {
        first,
        len: lengths[0].min(dim - first),
        step: 1,
    })
}
