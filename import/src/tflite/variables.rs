//! TensorFlow's variables, with which streaming models keep state between calls.
//!
//! The operators run in the file's order, so each read is simply of the value that was last assigned.

use std::collections::HashMap;

use super::lowering::{Lowering, Resource, new_state};
use super::schema::{Operator, Tensor};
use crate::error::Result;
use crate::graph::{Id, Slot};
use crate::ops::Identity;

fn resource(operator: &Operator<'_>) -> Result<Resource> {
    let options = operator.options(111)?;
    Ok([options.text(0)?, options.text(1)?])
}

pub(super) fn var_handle(op: &mut Lowering<'_, '_>) -> Result {
    op.output()?;
    op.values
        .handles
        .insert(op.operator.outputs[0], resource(op.operator)?);
    Ok(())
}

pub(super) fn read_variable(op: &mut Lowering<'_, '_>) -> Result {
    let (_, present) = *variable(op, op.output_tensor()?)?;
    op.last(Identity, [present])
}

pub(super) fn assign_variable(op: &mut Lowering<'_, '_>) -> Result {
    let assigned = op.input(1)?;
    let (state, present) = variable(op, op.tensor(1)?)?;
    *present = assigned;
    let state = *state;
    op.b.update(state, assigned)
}

/// The variable of the first input. Its first use gives it the dtype and dims of `like`.
fn variable<'o>(op: &'o mut Lowering<'_, '_>, like: &Tensor) -> Result<&'o mut (usize, Id)> {
    let resource = op.values.handles.get(&op.index(0)?);
    let resource = resource.ok_or_else(|| fault!(Format, "its first input is no variable"))?;
    // Looking it up reads both its names.
    op.values
        .model
        .root
        .count_copy(resource[0].len() + resource[1].len())?;
    if !op.values.resources.contains_key(resource) {
        let name = if resource[1].is_empty() {
            "variable"
        } else {
            &resource[1]
        };
        let slot = Slot {
            name: name.into(),
            ..like.outline()
        };
        let initial = op.values.initial.get(resource).cloned();
        if let Some(initial) = &initial {
            let is_widened = initial.dtype().is_half() && like.dtype == "float32";
            let fits = Some(initial.dims()) == slot.sizes().as_deref()
                && (is_widened || Some(initial.dtype()) == slot.dtype);
            ensure!(
                fits,
                Unsupported,
                "a variable that changes its dims or its dtype"
            );
        }
        op.values
            .resources
            .insert(resource.clone(), new_state(op.b, slot, initial)?);
    }
    Ok(op
        .values
        .resources
        .get_mut(resource)
        .expect("it has just been added"))
}

/// The subgraph that runs before the first call may only give variables their first values.
pub(super) fn call_once(op: &mut Lowering<'_, '_>) -> Result {
    ensure!(
        op.values.resources.is_empty(),
        Unsupported,
        "a variable that is used before it is set up"
    );
    let (model, index) = (op.values.model, op.options(103)?.get(0)?);
    let (subgraph, mut handles, mut widened) =
        (model.subgraph(index)?, HashMap::new(), HashMap::new());
    for operator in model.operators(&subgraph) {
        let operator = operator?;
        let name = &operator.code.name[..];
        let refusal = || {
            fault!(
                Unsupported,
                "setting variables up by {name}, other than from constants"
            )
        };
        match (name, &operator.inputs[..], &operator.outputs[..]) {
            _ if operator.code.is_custom => return Err(refusal()),
            ("VAR_HANDLE", [], &[handle]) => drop(handles.insert(handle, resource(&operator)?)),
            ("DEQUANTIZE", &[half], &[full]) if subgraph.tensor(half)?.dtype == "float16" => {
                widened.insert(full, half);
            }
            ("ASSIGN_VARIABLE", [handle, value], []) => {
                let tensor = subgraph.tensor(*widened.get(value).unwrap_or(value))?;
                let resource = handles
                    .get(handle)
                    .filter(|_| tensor.is_constant())
                    .ok_or_else(refusal)?;
                model
                    .root
                    .count_copy(resource[0].len() + resource[1].len())?;
                tensor.check()?;
                op.values
                    .initial
                    .insert(resource.clone(), op.values.contents.of(tensor)?);
            }
            _ => return Err(refusal()),
        }
    }
    Ok(())
}
