//! The values of one call of a model, and how a node adds to them.

use std::cell::Cell;

use demitasse_core::quantized::{Layer, QuantizedTensor};
use demitasse_core::{Context, DType, Tensor};

use super::host;
use crate::array::Array;
use crate::error::Result;
use crate::graph::{Dim, Graph, Id, Node, Slot, Source};
use crate::limits;
use crate::operator::{Call, Input};
use crate::value::{Encoding, Value, relabel};

pub(crate) struct Frame<'a, 'c> {
    ctx: &'c Context<'c>,
    graph: &'a Graph,
    /// The model's tensors, by their values' places.
    held: &'a [Option<Tensor<'c>>],
    pub values: Vec<Option<Value<'c>>>,
}

impl<'a, 'c> Frame<'a, 'c> {
    pub fn new(ctx: &'c Context<'c>, graph: &'a Graph, held: &'a [Option<Tensor<'c>>]) -> Self {
        let values = vec![None; graph.slots.len()];
        Self {
            ctx,
            graph,
            held,
            values,
        }
    }

    pub fn value(&self, id: Id) -> Result<Value<'c>> {
        let slot = &self.graph[id];
        match (&self.values[id.0], self.held.get(id.0), &slot.source) {
            (Some(value), _, _) => Ok(value.clone()),
            (_, Some(Some(tensor)), _) => Ok(as_computed(tensor, slot)?.into()),
            (_, _, Source::Host(array)) => Ok(array.clone().into()),
            _ => Err(fault!(
                NotFound,
                "nothing gives the value \"{}\"",
                slot.name
            )),
        }
    }

    pub fn call(&self, node: &Node, layer: Option<&'a Layer<'c>>) -> Result<Call<'a, 'c>> {
        self.call_with(node, layer, |id| self.value(id))
    }

    /// What [`Operator::prepare`](crate::operator::Operator::prepare) gives for a node.
    pub fn prepare(&self, node: &Node) -> Result<Option<Layer<'c>>> {
        if self.graph[node.outputs[0]].encoding == Encoding::Plain {
            return Ok(None);
        }
        let call = self.call_with(node, None, |id| stand_in(self.ctx, &self.graph[id]));
        // The steps within a layer declare no dims, and need nothing prepared.
        call.map_or(Ok(None), |call| node.operator.prepare(&call))
    }

    fn call_with(
        &self,
        node: &Node,
        layer: Option<&'a Layer<'c>>,
        value: impl Fn(Id) -> Result<Value<'c>>,
    ) -> Result<Call<'a, 'c>> {
        let graph = self.graph;
        let input = |id| {
            Ok(Input {
                value: value(id)?,
                encoding: &graph[id].encoding,
            })
        };
        let inputs = node.inputs.iter().map(|id| id.map(input).transpose());
        Ok(Call {
            ctx: self.ctx,
            inputs: inputs.collect::<Result<_>>()?,
            outputs: node.outputs.len(),
            quantization: graph[node.outputs[0]].encoding.quantization(),
            layer,
            is_dry: false,
            has_read_tensor: Cell::new(false),
        })
    }

    /// Runs a node, and keeps its results.
    pub fn run(&mut self, node: &Node, call: &Call<'_, 'c>) -> Result {
        let results = match host::run(&*node.operator, call)? {
            Some(arrays) => arrays.into_iter().map(Value::Host).collect(),
            None => node.operator.run(call)?.0,
        };
        let (given, wanted) = (results.len(), node.outputs.len());
        ensure!(
            given >= wanted,
            Format,
            "it gives {given} outputs, not {wanted}"
        );
        for (&id, mut value) in node.outputs.iter().zip(results) {
            let slot = &self.graph[id];
            limits::numel(value.dims())?;
            if let (Value::Quantized(levels), Encoding::Levels(declared)) = (&value, &slot.encoding)
            {
                value = relabel(levels.clone(), *declared)?.into();
            }
            if self.graph.is_declared_exactly {
                value = as_declared(value, slot)?;
            }
            self.values[id.0] = Some(value);
        }
        Ok(())
    }
}

/// `Module::to` may have changed the dtype in which floats are held. Layers still compute in the file's.
fn as_computed<'c>(held: &Tensor<'c>, slot: &Slot) -> Result<Tensor<'c>> {
    let dtype = match (&slot.encoding, held.dtype()) {
        (Encoding::Plain, own) => slot.dtype.unwrap_or(own),
        (Encoding::Half, own) if own.is_half() => own,
        (_, own) if own.is_float() => DType::F32,
        (_, levels) => levels,
    };
    Ok(held.cast(dtype)?)
}

/// Checks a result against its slot. Converters are loose about axes of dim 1, so the slot has the
/// last word on those.
fn as_declared<'c>(value: Value<'c>, slot: &Slot) -> Result<Value<'c>> {
    let (dtype, dims) = (value.dtype(), value.dims());
    if let Some(declared) = running_dtype(slot) {
        ensure!(
            dtype == declared,
            DType,
            "its result is {dtype}, but the file says {declared}"
        );
    }
    let Some(declared) = slot.dims.as_ref().filter(|it| !Dim::all_admit(it, dims)) else {
        return Ok(value);
    };
    let sizes: Vec<_> = declared.iter().map(Dim::size).collect();
    let is_long = |dim: &&usize| **dim != 1;
    ensure!(
        sizes.iter().filter(is_long).eq(dims.iter().filter(is_long)),
        Shape,
        "its result is {dims:?}, but the file says {sizes:?}"
    );
    value.reshape(&sizes)
}

fn running_dtype(slot: &Slot) -> Option<DType> {
    slot.encoding
        .quantization()
        .map_or(slot.dtype, |_| Some(DType::I8))
}

/// Zeros that take no memory, as a slot declares them.
pub(crate) fn stand_in<'c>(ctx: &'c Context<'c>, slot: &Slot) -> Result<Value<'c>> {
    let (Some(dtype), Some(dims)) = (running_dtype(slot), slot.sizes()) else {
        return Err(fault!(
            NotFound,
            "the dims of \"{}\" are not declared",
            slot.name
        ));
    };
    if limits::numel(&dims)? == 0 {
        return Ok(Array::empty(dtype, dims)?.into());
    }
    let zeros = ctx.with_defaults(dtype, || ctx.zeros(dims))?;
    Ok(match (&slot.encoding, slot.purpose()) {
        (Encoding::Levels(levels), None) => QuantizedTensor::new(zeros, *levels)?.into(),
        _ => zeros.into(),
    })
}
