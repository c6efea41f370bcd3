//! The walk over a file's main subgraph.

use std::collections::HashSet;

use bytes::Bytes;
use demitasse_core::ErrorKind;

use super::flat::{self, File};
use super::lowering::{Lowering, Values};
use super::schema::{Model, Operator, Subgraph, Tensor};
use super::tensors::Contents;
use super::{lstm, table};
use crate::error::Result;
use crate::graph::{Builder, Dim, Graph};

pub(crate) fn read(bytes: Bytes) -> Result<Graph> {
    let (options, contents) = (flat::options(bytes.len()), Contents::new(bytes.clone()));
    let file = File::new(&options, &bytes);
    let model = Model::new(file.root()?)?;
    let subgraph = model.subgraph(0)?;
    let (mut b, mut values) = (
        Builder::default(),
        Values::new(&model, &subgraph, &contents),
    );
    let outputs: HashSet<_> = subgraph.outputs.iter().copied().collect();

    for &index in &subgraph.inputs {
        add_input(&mut b, &mut values, index)?;
    }
    for operator in model.operators(&subgraph) {
        let operator = operator?;
        match widened_weight(&subgraph, &operator)? {
            // A weight that is only widened stays narrow, and its readers widen it as they need.
            Some((weight, result)) if !outputs.contains(&result) => {
                values.dequantized.insert(result, weight);
            }
            _ => add_operator(&mut b, &mut values, &operator)?,
        }
    }
    model.count_mentions(&subgraph, &subgraph.outputs)?;
    for &index in &subgraph.outputs {
        subgraph.tensor(index).and_then(Tensor::dims)?;
        let id = values.read(&mut b, index)?;
        b.output(id)?;
    }
    let mut graph = b.finish()?;
    graph.is_declared_exactly = true;
    Ok(graph)
}

fn add_input(b: &mut Builder, values: &mut Values<'_>, index: i32) -> Result {
    let (id, tensor) = (values.declare(b, index)?, values.subgraph.tensor(index)?);
    b.input(id)?;
    match tensor.check() {
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            b.refuse_value(id, "input", error.message())
        }
        outcome => outcome.map_err(|error| error.within("input", &tensor.name))?,
    }
    // A batch of 1 is a true size. For any other axis that may change, the file's 1 only holds a place.
    for dim in b.slot_mut(id).dims.iter_mut().flatten().skip(1) {
        if *dim == Dim::Resizable(1) {
            *dim = Dim::Symbolic("?".into());
        }
    }
    Ok(())
}

/// The input and the result of a `DEQUANTIZE` of a constant.
fn widened_weight(subgraph: &Subgraph<'_>, operator: &Operator<'_>) -> Result<Option<(i32, i32)>> {
    let (code, operands) = (operator.code, (&operator.inputs[..], &operator.outputs[..]));
    let ("DEQUANTIZE", false, (&[weight], &[result])) = (&code.name[..], code.is_custom, operands)
    else {
        return Ok(None);
    };
    let (tensor, is_float) = (
        subgraph.tensor(weight)?,
        subgraph.tensor(result)?.dtype == "float32",
    );
    let is_weight = tensor.is_narrow() && tensor.is_constant() && tensor.check().is_ok();
    Ok((is_weight && is_float).then_some((weight, result)))
}

fn add_operator<'a>(b: &mut Builder, values: &mut Values<'a>, operator: &Operator<'a>) -> Result {
    let code = operator.code;
    let outputs = operator
        .outputs
        .iter()
        .map(|&index| values.declare(b, index));
    let outputs = &outputs.collect::<Result<Vec<_>>>()?;
    let name = outputs
        .first()
        .map_or(String::new(), |&id| b.slot(id).name.clone());
    b.layer(&name, &code.name, outputs, |b| {
        let lower = table::find(&code.name).filter(|_| !code.is_custom);
        if lower.is_none() {
            b.refuse(match &code.name[..] {
                _ if code.is_custom => "a custom operator",
                "WHILE" => "control flow: if this is a Keras recurrent layer, give it unroll=True",
                "IF" | "CALL" => "control flow",
                _ => "this operator",
            });
        } else if operator.has_unknown_option() {
            b.refuse("an option from a later schema");
        }
        let lacks = unsupported_operands(values, operator)?;
        lacks.iter().for_each(|reason| b.refuse(reason));
        let Some(lower) = lower.filter(|_| lacks.is_empty()) else {
            return Ok(());
        };
        lower(&mut Lowering {
            b,
            values,
            operator,
            outputs,
        })
    })
}

/// What is not supported in an operator's tensors, each thing once.
fn unsupported_operands(values: &Values<'_>, operator: &Operator<'_>) -> Result<Vec<String>> {
    let (name, mut lacks) = (&operator.code.name[..], Vec::new());
    let operands = operator.inputs.iter().chain(&operator.outputs).enumerate();
    for (place, &index) in operands.filter(|it| *it.1 != -1) {
        let tensor = values.subgraph.tensor(index)?;
        let outcome = match (tensor.dtype, name, place) {
            ("int16", "UNIDIRECTIONAL_SEQUENCE_LSTM", lstm::CELL) => tensor.dims().map(drop),
            ("resource", "VAR_HANDLE" | "READ_VARIABLE" | "ASSIGN_VARIABLE", 0) => Ok(()),
            ("uint8", "QUANTIZE" | "DEQUANTIZE", _) if !tensor.is_constant() => tensor.check(),
            ("uint8", ..) if tensor.is_quantized() => Err(fault!(
                Unsupported,
                "uint8 levels, other than at the ends of an int8 model"
            )),
            _ => tensor.check(),
        };
        match outcome {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                lacks.push(error.message().to_owned())
            }
            outcome => outcome?,
        }
    }
    lacks.sort_unstable();
    lacks.dedup();
    Ok(lacks)
}
