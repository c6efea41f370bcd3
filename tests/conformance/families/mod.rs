//! The steps of each family of operations, beside the Python file that writes its cases.

mod activations;
mod attention;
mod ctc;
mod losses;
mod norms;
mod quotients;
mod recurrent;
mod repeats;
mod scalars;
mod sorting;
mod transforms;
mod windows;

use std::collections::HashMap;
use std::ops::Deref;

use demitasse::prelude::*;

use crate::case;
use crate::player::Fault;

/// Plays a step, or gives `Fault::Unknown` if it is another family's.
type Family = for<'c> fn(&Step<'_, 'c>, &[Tensor<'c>]) -> Result<Tensor<'c>, Fault>;

#[rustfmt::skip]
const FAMILIES: &[Family] = &[
    activations::call,
    ctc::call,
    losses::call,
    recurrent::call,
    norms::call,
    repeats::call,
    attention::call,
    quotients::call,
    scalars::call,
    transforms::call,
    sorting::call,
    windows::call,
];

/// A step, with what its parameters can refer to.
#[allow(dead_code)]
pub struct Step<'a, 'c> {
    step: &'a case::Step,
    tensors: &'a HashMap<String, Tensor<'c>>,
    /// The dtype that `float` stands for.
    float: DType,
}

impl Deref for Step<'_, '_> {
    type Target = case::Step;

    fn deref(&self) -> &case::Step {
        self.step
    }
}

#[allow(dead_code)]
impl<'a, 'c> Step<'a, 'c> {
    /// The tensor that a parameter names, if the step has that parameter.
    fn tensor(&self, parameter: &str) -> Result<Option<&'a Tensor<'c>>, String> {
        let find = |name| self.tensors.get(&name).ok_or(format!("no tensor {name}"));
        self.get::<Option<String>>(parameter)?.map(find).transpose()
    }
}

pub fn call<'c>(
    step: &case::Step,
    inputs: &[Tensor<'c>],
    tensors: &HashMap<String, Tensor<'c>>,
    float: DType,
) -> Result<Tensor<'c>, Fault> {
    let step = Step {
        step,
        tensors,
        float,
    };
    let mut outcomes = FAMILIES.iter().map(|family| family(&step, inputs));
    let known = outcomes.find(|outcome| !matches!(outcome, Err(Fault::Unknown)));
    known.unwrap_or_else(|| {
        let (op, count) = (step.op(), inputs.len());
        Err(format!("no op `{op}` takes {count} inputs").into())
    })
}
