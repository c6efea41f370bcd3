//! A file's values by name: its weights, inputs and outputs, and those of its nodes.

use std::collections::HashMap;

use demitasse_core::ErrorKind;

use super::proto::{Dimension, GraphProto, NodeProto, ValueInfo, at_most};
use super::tensors::{self, Files};
use crate::error::Result;
use crate::graph::{Builder, Dim, Id, Slot};
use crate::limits;

/// The most that nodes may name as their inputs, all together.
const READS: usize = 16 * limits::VALUES;

/// A sequence, which is the parts of a tensor.
#[derive(Clone, Copy)]
pub(super) struct Parts {
    pub whole: Id,
    /// The length of each part as a vector, or of all but the last as one number. Without it, 1.
    pub lengths: Option<Id>,
    pub axis: i64,
    pub keeps_axis: bool,
}

pub(super) struct Reader<'a> {
    pub files: Files<'a>,
    /// The version of each domain of operators. ONNX's own is `""`.
    pub opsets: HashMap<&'a str, i64>,
    /// The values by name: the graph's, and those of each branch that is being read.
    pub scopes: Vec<HashMap<&'a str, Id>>,
    /// Results that are not computed, with what to say if one is wanted.
    pub withheld: HashMap<Id, &'static str>,
    pub sequences: HashMap<Id, Parts>,
    /// For each result of a `DequantizeLinear`, its levels, its scale and its zero point.
    pub dequantized: HashMap<Id, [Option<Id>; 3]>,
    reads: usize,
}

pub(super) fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

impl<'a> Reader<'a> {
    pub fn new(files: Files<'a>, opsets: HashMap<&'a str, i64>) -> Self {
        Self {
            files,
            opsets,
            scopes: vec![HashMap::new()],
            withheld: HashMap::new(),
            sequences: HashMap::new(),
            dequantized: HashMap::new(),
            reads: 0,
        }
    }

    fn get(&self, name: &str) -> Option<Id> {
        self.scopes
            .iter()
            .rev()
            .find_map(|scope| scope.get(name).copied())
    }

    pub fn find(&self, name: &str) -> Result<Id> {
        self.get(name).ok_or_else(|| {
            fault!(Format, "\"{name}\" is read before anything gives it: the graph has a cycle, or is out of order")
        })
    }

    /// Refuses a value that is not computed.
    pub fn check_computed(&self, id: Id) -> Result {
        self.withheld
            .get(&id)
            .map_or(Ok(()), |reason| Err(fault!(Unsupported, "{reason}")))
    }

    /// A value with no name is a result that nothing can read.
    fn declare(&mut self, builder: &mut Builder, name: &'a str) -> Result<Id> {
        let id = builder.declare(Slot::named(name))?;
        if let Some(scope) = self.scopes.last_mut().filter(|_| !name.is_empty()) {
            ensure!(
                scope.insert(name, id).is_none(),
                Format,
                "\"{name}\" is given twice"
            );
        }
        Ok(id)
    }

    pub fn read_weights(&mut self, builder: &mut Builder, graph: &GraphProto<'a>) -> Result {
        for tensor in at_most(limits::VALUES, "weights", graph.initializers)? {
            let tensor = tensor?;
            let id = self.declare(builder, tensor.name)?;
            let outcome = self
                .files
                .array(&tensor)
                .and_then(|array| builder.constant(id, array));
            note(builder, id, "weight", outcome)?;
        }
        for sparse in at_most(limits::VALUES, "weights", graph.sparse_initializers)? {
            let id = self.declare(builder, sparse?.values.map_or("", |it| it.name))?;
            builder.refuse_value(id, "weight", "a sparse tensor");
        }
        Ok(())
    }

    pub fn read_inputs(&mut self, builder: &mut Builder, graph: &GraphProto<'a>) -> Result {
        for input in at_most(limits::VALUES, "inputs", graph.inputs)? {
            let input = input?;
            // Older files list their weights among the inputs.
            if self.get(input.name).is_some_and(|id| !builder.is_input(id)) {
                continue;
            }
            let id = self.declare(builder, input.name)?;
            let outcome = describe(builder.slot_mut(id), &input);
            builder.input(id)?;
            note(builder, id, "input", outcome)?;
        }
        Ok(())
    }

    /// Finds a node's inputs, and declares its outputs.
    pub fn connect(
        &mut self,
        builder: &mut Builder,
        node: &NodeProto<'a>,
    ) -> Result<(Vec<Option<Id>>, Vec<Id>)> {
        let input = |name: &str| (!name.is_empty()).then(|| self.find(name)).transpose();
        let inputs = at_most(limits::VALUES, "inputs", node.inputs)?.map(|name| input(name?));
        let inputs: Vec<_> = inputs.collect::<Result<_>>()?;
        self.reads += inputs.len();
        ensure!(
            self.reads <= READS,
            Format,
            "the nodes have over {READS} inputs"
        );

        let mut names: Vec<_> =
            at_most(limits::VALUES, "outputs", node.outputs)?.collect::<Result<_>>()?;
        while names.len() > 1 && names.pop_if(|name| name.is_empty()).is_some() {}
        ensure!(!names.is_empty(), Format, "it has no output");
        let outputs = names.into_iter().map(|name| self.declare(builder, name));
        Ok((inputs, outputs.collect::<Result<_>>()?))
    }

    pub fn read_outputs(&self, builder: &mut Builder, graph: &GraphProto<'a>) -> Result {
        for value in at_most(limits::VALUES, "values", graph.values)? {
            let value = value?;
            if let Some(id) = self
                .get(value.name)
                .filter(|&id| builder.slot(id).dtype.is_none())
            {
                // This serves only to describe the model. What is not supported is found where it is made.
                describe(builder.slot_mut(id), &value).ok();
            }
        }
        for output in at_most(limits::VALUES, "outputs", graph.outputs)? {
            let output = output?;
            let id = self.find(output.name)?;
            let is_described = builder.is_input(id) || builder.contents(id).is_some();
            let outcome = match self.check_computed(id) {
                Ok(()) if !is_described => describe(builder.slot_mut(id), &output),
                outcome => outcome,
            };
            note(builder, id, "output", outcome)?;
            builder.output(id)?;
        }
        Ok(())
    }
}

/// Lists a value that is not supported, and passes any other error on.
fn note(builder: &mut Builder, id: Id, what: &str, outcome: Result) -> Result {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            builder.refuse_value(id, what, error.message());
            Ok(())
        }
        _ => outcome.map_err(|error| error.within(what, &builder.slot(id).name)),
    }
}

/// Gives a slot the dtype and the dims that the file declares.
fn describe(slot: &mut Slot, value: &ValueInfo<'_>) -> Result {
    let Some(kind) = &value.kind else {
        return Ok(());
    };
    let tensor = kind
        .tensor
        .as_ref()
        .ok_or_else(|| fault!(Unsupported, "a value that is not a tensor"))?;
    slot.dtype = (tensor.data_type != 0)
        .then(|| tensors::dtype(tensor.data_type.into()))
        .transpose()?;
    if let Some(shape) = &tensor.shape {
        let dims = at_most(limits::HOST_ELEMENTS, "dims", shape.dims)?;
        let dims: Vec<_> = dims.map(|it| dim(&it?)).collect::<Result<_>>()?;
        let sizes: Vec<_> = dims.iter().map(Dim::size).collect();
        ensure!(
            limits::numel(&sizes)? > 0,
            Unsupported,
            "a tensor with no elements, {sizes:?}"
        );
        slot.dims = Some(dims);
    }
    Ok(())
}

fn dim(dim: &Dimension<'_>) -> Result<Dim> {
    ensure!(
        dim.symbol.len() <= limits::NAME_BYTES,
        Format,
        "a dim's name is too long"
    );
    // Some writers mark an open dim with -1.
    Ok(match dim.value.and_then(|size| size.try_into().ok()) {
        Some(size) => Dim::Fixed(size),
        None if dim.symbol.is_empty() => Dim::Symbolic("?".into()),
        None => Dim::Symbolic(dim.symbol.into()),
    })
}
