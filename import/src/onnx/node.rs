//! One node of a file, while it is lowered.
//!
//! Reading an attribute takes it from the node. Any that is left at the end is refused, so none can be
//! ignored by mistake.

use demitasse_core::Tensor;
use femtopb::Message;

use super::formula::Formula;
use super::guard::Guard;
use super::proto::{Attribute, GraphProto, TensorProto, at_most};
use super::reader::Reader;
use crate::array::Array;
use crate::error::Result;
use crate::graph::{Builder, Id, Slot};
use crate::limits;
use crate::operator::{Call, Operator, Outputs, Role};

/// What an attribute holds, by ONNX's numbers.
#[derive(Clone, Copy, Debug)]
enum Kind {
    Float = 1,
    Int = 2,
    String = 3,
    Tensor = 4,
    Graph = 5,
    Floats = 6,
    Ints = 7,
    Strings = 8,
}

pub(super) struct Node<'a, 'r> {
    pub reader: &'r mut Reader<'a>,
    pub builder: &'r mut Builder,
    /// The version of the operator's domain.
    pub opset: i64,
    pub inputs: Vec<Option<Id>>,
    pub outputs: Vec<Id>,
    /// In a branch of an `If`, what decides whether the node runs.
    pub guard: Option<Guard>,
    pub operator: &'a str,
    /// Those that have not been read.
    pub attributes: Vec<Attribute<'a>>,
}

impl<'a, 'r> Node<'a, 'r> {
    pub fn new(
        reader: &'r mut Reader<'a>,
        builder: &'r mut Builder,
        inputs: Vec<Option<Id>>,
        outputs: Vec<Id>,
    ) -> Self {
        Self {
            reader,
            builder,
            opset: 0,
            inputs,
            outputs,
            guard: None,
            operator: "",
            attributes: Vec::new(),
        }
    }

    /// Notes something that is not supported, and goes on.
    pub fn refuse(&mut self, reason: &str) {
        match self.guard {
            Some(_) => self
                .builder
                .refuse(&format!("{} in a branch: {reason}", self.operator)),
            None => self.builder.refuse(reason),
        }
    }

    pub fn input(&self, place: usize) -> Result<Id> {
        self.optional(place)
            .ok_or_else(|| fault!(Format, "input {place} is missing"))
    }

    pub fn optional(&self, place: usize) -> Option<Id> {
        self.inputs.get(place).copied().flatten()
    }

    /// The contents of an input that is a constant.
    pub fn contents(&self, place: usize) -> Option<&Array> {
        self.builder.contents(self.optional(place)?)
    }

    /// Makes an attribute of opsets before `since` the input 1 that later ones have in its place.
    pub fn input_from_attribute(&mut self, name: &str, since: i64) -> Result {
        if self.opset < since {
            ensure!(
                self.inputs.len() == 1,
                Format,
                "before opset {since} it takes one input"
            );
            let list = self
                .ints(name)?
                .map(|ints| self.builder.ints(ints))
                .transpose()?;
            self.inputs.push(list);
        }
        Ok(())
    }

    /// Gives the node's outputs by an operator that takes its inputs.
    pub fn apply(&mut self, operator: impl Operator) -> Result {
        self.apply_boxed(Box::new(operator))
    }

    pub fn apply_boxed(&mut self, operator: Box<dyn Operator>) -> Result {
        self.add(operator, self.inputs.clone(), &self.outputs.clone())
    }

    /// As [`apply`](Self::apply), of a [`Formula`].
    pub fn compute(
        &mut self,
        roles: &'static [Role],
        run: impl for<'c> Fn(&Call<'_, 'c>) -> Result<Outputs<'c>> + 'static,
    ) -> Result {
        self.apply(Formula::new(roles, run))
    }

    /// As [`apply`](Self::apply), of a function of one tensor.
    pub fn map(
        &mut self,
        f: impl for<'c> Fn(&Tensor<'c>) -> demitasse_core::Result<Tensor<'c>> + 'static,
    ) -> Result {
        self.apply(Formula::of_one(f))
    }

    /// Gives the node's outputs by an operator that takes other inputs.
    pub fn finish(
        &mut self,
        operator: impl Operator,
        inputs: impl IntoIterator<Item = impl Into<Option<Id>>>,
    ) -> Result {
        let outputs = self.outputs.clone();
        self.add(
            Box::new(operator),
            inputs.into_iter().map(Into::into).collect(),
            &outputs,
        )
    }

    /// A result on the way to the node's outputs.
    pub fn step(
        &mut self,
        operator: impl Operator,
        inputs: impl IntoIterator<Item = impl Into<Option<Id>>>,
    ) -> Result<Id> {
        let id = self.builder.declare(Slot::default())?;
        self.add(
            Box::new(operator),
            inputs.into_iter().map(Into::into).collect(),
            &[id],
        )?;
        Ok(id)
    }

    /// A [`step`](Self::step) that is what `lower` makes of this node's attributes, with other inputs.
    pub fn step_as(
        &mut self,
        lower: impl FnOnce(&mut Self) -> Result,
        inputs: Vec<Option<Id>>,
    ) -> Result<Id> {
        let id = self.builder.declare(Slot::default())?;
        let own = (
            std::mem::replace(&mut self.inputs, inputs),
            std::mem::replace(&mut self.outputs, vec![id]),
        );
        let outcome = lower(self);
        (self.inputs, self.outputs) = own;
        outcome.map(|()| id)
    }

    /// Lowers the node with its first input in f32, if that has 16 bits, and rounds the result back. This is
    /// for work whose squares, sums or powers overflow long before its result does.
    pub fn widened(&mut self, lower: impl FnOnce(&mut Self) -> Result) -> Result {
        let (x, mut inputs) = (self.input(0)?, self.inputs.clone());
        inputs[0] = Some(self.step(Formula::of_one(|x| x.cast(x.dtype().wide())), [x])?);
        let wide = self.step_as(lower, inputs)?;
        self.finish(Formula::cast_like(), [wide, x])
    }

    fn add(
        &mut self,
        operator: Box<dyn Operator>,
        inputs: Vec<Option<Id>>,
        outputs: &[Id],
    ) -> Result {
        (inputs.iter().flatten()).try_for_each(|&id| self.reader.check_computed(id))?;
        let (operator, inputs) = match self.guard {
            Some(guard) => guard.around(operator, inputs),
            None => (operator, inputs),
        };
        self.builder.boxed_node(operator, inputs, outputs)
    }

    /// Leaves out a result. Whatever reads it is refused for `reason`.
    pub fn withhold(&mut self, output: Id, reason: &'static str) {
        self.builder.assume_given(output);
        self.reader.withheld.insert(output, reason);
    }

    /// The one output of an operator that has no other.
    pub fn only_output(&self) -> Result<Id> {
        ensure!(
            self.outputs.len() == 1,
            Format,
            "it has {} outputs, not 1",
            self.outputs.len()
        );
        Ok(self.outputs[0])
    }
}

/// The attributes.
impl<'a> Node<'a, '_> {
    fn take(&mut self, name: &str, kind: Kind) -> Result<Option<Attribute<'a>>> {
        let Some(place) = self.attributes.iter().position(|it| it.name == name) else {
            return Ok(None);
        };
        let attribute = self.attributes.remove(place);
        ensure!(
            attribute.kind == kind as i32,
            Format,
            "the attribute {name} must be of the kind {kind:?}"
        );
        Ok(Some(attribute))
    }

    pub fn optional_int(&mut self, name: &str) -> Result<Option<i64>> {
        Ok(self.take(name, Kind::Int)?.map(|it| it.int))
    }

    pub fn required_int(&mut self, name: &str) -> Result<i64> {
        self.optional_int(name)?.ok_or_else(|| missing(name))
    }

    pub fn int(&mut self, name: &str, default: i64) -> Result<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    /// A number from 1 up. With no default, it is required.
    pub fn count(&mut self, name: &str, default: Option<i64>) -> Result<usize> {
        let count = self
            .optional_int(name)?
            .or(default)
            .ok_or_else(|| missing(name))?;
        size(name, count, 1)
    }

    pub fn flag(&mut self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    /// Refuses any value of an attribute but its default.
    pub fn only_default(&mut self, name: &str, default: i64) -> Result {
        let value = self.int(name, default)?;
        if value != default {
            self.refuse(&format!("{name} = {value}"));
        }
        Ok(())
    }

    pub fn optional_float(&mut self, name: &str) -> Result<Option<f32>> {
        Ok(self.take(name, Kind::Float)?.map(|it| it.float))
    }

    pub fn float(&mut self, name: &str, default: f32) -> Result<f64> {
        Ok(self.optional_float(name)?.unwrap_or(default).into())
    }

    pub fn ints(&mut self, name: &str) -> Result<Option<Vec<i64>>> {
        let list = self.take(name, Kind::Ints)?;
        list.map(|it| at_most(limits::VALUES, name, it.ints)?.collect())
            .transpose()
    }

    /// Numbers from `least` up. The list is empty if the attribute is absent.
    pub fn sizes(&mut self, name: &str, least: i64) -> Result<Vec<usize>> {
        self.ints(name)?
            .into_iter()
            .flatten()
            .map(|number| size(name, number, least))
            .collect()
    }

    pub fn floats(&mut self, name: &str) -> Result<Option<Vec<f32>>> {
        let list = self.take(name, Kind::Floats)?;
        list.map(|it| at_most(limits::VALUES, name, it.floats)?.collect())
            .transpose()
    }

    pub fn string(&mut self, name: &str) -> Result<Option<&'a str>> {
        let (text, most) = (self.take(name, Kind::String)?, limits::NAME_BYTES);
        ensure!(
            text.as_ref().is_none_or(|it| it.string.len() <= most),
            Format,
            "the attribute {name} has over {most} bytes"
        );
        text.map(|it| str::from_utf8(it.string))
            .transpose()
            .map_err(|_| fault!(Format, "the attribute {name} is not UTF-8"))
    }

    pub fn strings(&mut self, name: &str) -> Result<Option<Vec<&'a str>>> {
        let list = self.take(name, Kind::Strings)?;
        list.map(|it| at_most(limits::HOST_ELEMENTS, name, it.strings)?.collect())
            .transpose()
    }

    /// What a word stands for. The first choice is the default, and a word that is none is refused.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let word = self.string(name)?.unwrap_or(choices[0].0);
        let choice = choices.iter().find(|choice| choice.0 == word);
        if choice.is_none() {
            self.refuse(&format!("{name} = \"{word}\""));
        }
        Ok(choice.unwrap_or(&choices[0]).1)
    }

    pub fn tensor(&mut self, name: &str) -> Result<Option<Array>> {
        let tensor = self.take(name, Kind::Tensor)?;
        tensor
            .map(|it| self.reader.files.array(&TensorProto::decode(it.tensor)?))
            .transpose()
    }

    pub fn graph(&mut self, name: &str) -> Result<GraphProto<'a>> {
        let graph = self.take(name, Kind::Graph)?.ok_or_else(|| missing(name))?;
        Ok(GraphProto::decode(graph.graph)?)
    }
}

pub(super) fn missing(attribute: &str) -> crate::error::Error {
    fault!(Format, "the attribute {attribute} is missing")
}

fn size(name: &str, number: i64, least: i64) -> Result<usize> {
    let most = limits::ELEMENTS as i64;
    ensure!(
        (least..=most).contains(&number),
        Format,
        "{name} must be from {least} to {most}, not {number}"
    );
    Ok(number as usize)
}
