//! Values, the nodes that compute them, and the file's layers that the nodes came from.

use std::collections::HashMap;
use std::fmt;
use std::ops::{Index, IndexMut};

use demitasse_core::DType;

use crate::array::Array;
use crate::error::{Error, Printable, Result, Unsupported};
use crate::limits;
use crate::operator::Operator;
use crate::value::Encoding;

/// A dim as a file declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dim {
    /// This size only.
    Fixed(usize),
    /// This size unless an input has another, as the batch of a `.tflite` model may.
    Resizable(usize),
    /// Any size. It has a name, such as `batch`, or else `?`.
    Symbolic(String),
}

impl Dim {
    /// The size to assume where no input says otherwise. That of a symbolic dim is 1.
    pub fn size(&self) -> usize {
        match *self {
            Self::Fixed(size) | Self::Resizable(size) => size,
            Self::Symbolic(_) => 1,
        }
    }

    pub(crate) fn all_admit(declared: &[Self], dims: &[usize]) -> bool {
        let admits = |(dim, size): (&Self, &usize)| !matches!(dim, Self::Fixed(it) if it != size);
        declared.len() == dims.len() && declared.iter().zip(dims).all(admits)
    }

    /// As `[batch, 3]`.
    pub(crate) fn list(dims: &[Self]) -> String {
        let dims: Vec<_> = dims.iter().map(Self::to_string).collect();
        format!("[{}]", dims.join(", "))
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) | Self::Resizable(size) => size.fmt(f),
            Self::Symbolic(name) => Printable(name).fmt(f),
        }
    }
}

/// The place of a value's [`Slot`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Id(pub usize);

/// What is known of a value before the model runs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Slot {
    /// Empty for a step within a layer.
    pub name: String,
    /// As the file has it. Levels that are u8 there are i8 while the model runs.
    pub dtype: Option<DType>,
    pub dims: Option<Vec<Dim>>,
    pub encoding: Encoding,
    pub source: Source,
}

impl Slot {
    pub fn named(name: impl Into<String>) -> Self {
        let name = name.into();
        Self {
            name,
            ..Self::default()
        }
    }

    /// The declared dims, where no input says otherwise.
    pub fn sizes(&self) -> Option<Vec<usize>> {
        Some(self.dims.as_ref()?.iter().map(Dim::size).collect())
    }

    pub fn is_symbolic(&self) -> bool {
        let is_symbolic = |dim: &Dim| matches!(dim, Dim::Symbolic(_));
        self.dims
            .as_ref()
            .is_none_or(|dims| dims.iter().any(is_symbolic))
    }

    /// What the value is for, if the model holds it as a tensor.
    pub fn purpose(&self) -> Option<Purpose> {
        match self.source {
            Source::Held(purpose) => Some(purpose),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Source {
    /// Declared, and not yet given by anything.
    #[default]
    Pending,
    Input,
    Computed,
    /// A constant that stays on the host.
    Host(Array),
    /// One of the model's tensors.
    Held(Purpose),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Weight,
    Bias,
    /// A constant that is no parameter, such as a running mean, a table of indexes or one number.
    Buffer,
    State,
}

/// A value that is kept between calls.
#[derive(Debug)]
pub(crate) struct State {
    pub held: Id,
    /// What it is to hold after a call.
    pub next: Id,
    /// What it holds at first, broadcast to its dims.
    pub initial: Array,
}

#[derive(Debug)]
pub(crate) struct Node {
    pub operator: Box<dyn Operator>,
    pub inputs: Vec<Option<Id>>,
    pub outputs: Vec<Id>,
    /// Its place among the graph's layers.
    pub layer: usize,
}

impl Node {
    pub fn present_inputs(&self) -> impl Iterator<Item = Id> {
        self.inputs.iter().flatten().copied()
    }
}

/// One operator of the file, which became any number of nodes.
#[derive(Debug)]
pub(crate) struct Layer {
    pub name: String,
    pub operator: String,
    pub outputs: Vec<Id>,
}

impl Layer {
    pub fn blame(&self, error: Error) -> Error {
        error.within(&self.operator, &self.name)
    }

    pub fn lacks(&self, reason: &str) -> Unsupported {
        Unsupported {
            layer: self.name.clone(),
            operator: self.operator.clone(),
            reason: reason.into(),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Graph {
    pub slots: Vec<Slot>,
    /// Each comes after those whose results it reads.
    pub nodes: Vec<Node>,
    pub layers: Vec<Layer>,
    pub inputs: Vec<Id>,
    pub outputs: Vec<Id>,
    pub states: Vec<State>,
    /// The values of the weights and buffers, until a model takes them.
    pub contents: Vec<(Id, Array)>,
    pub unsupported: Vec<Unsupported>,
    /// Whether results must have the dims and dtypes that their slots declare. Otherwise those serve
    /// only to describe what cannot be run.
    pub is_declared_exactly: bool,
    /// See [`Model::checksum`](crate::Model::checksum).
    pub checksum: u32,
    /// For each name, its value and how many values have asked for it.
    pub(super) names: HashMap<String, (Id, usize)>,
}

impl Graph {
    /// Adds a value. If its name is taken, it gets `#2` or a later number after it.
    pub fn add(&mut self, mut slot: Slot) -> Result<Id> {
        let (id, most) = (Id(self.slots.len()), limits::VALUES);
        ensure!(id.0 < most, Format, "the model has over {most} values");
        check_name(&slot.name)?;
        while let Some((_, count)) = self.names.get_mut(&slot.name) {
            *count += 1;
            slot.name = format!("{}#{count}", slot.name);
        }
        if !slot.name.is_empty() {
            self.names.insert(slot.name.clone(), (id, 1));
        }
        self.slots.push(slot);
        Ok(id)
    }

    /// Takes a value out of the model, and frees its name.
    pub fn forget(&mut self, id: Id) {
        let slot = std::mem::take(&mut self[id]);
        self.names.remove(&slot.name);
    }

    pub fn find(&self, name: &str) -> Option<Id> {
        let id = self.names.get(name)?.0;
        (self[id].source != Source::Pending).then_some(id)
    }

    pub fn ids(&self) -> impl Iterator<Item = Id> + use<> {
        (0..self.slots.len()).map(Id)
    }
}

pub(super) fn check_name(name: &str) -> Result {
    let (len, most) = (name.len(), limits::NAME_BYTES);
    ensure!(
        len <= most,
        Format,
        "a name has {len} bytes, where the limit is {most}"
    );
    Ok(())
}

impl Index<Id> for Graph {
    type Output = Slot;

    fn index(&self, id: Id) -> &Slot {
        &self.slots[id.0]
    }
}

impl IndexMut<Id> for Graph {
    fn index_mut(&mut self, id: Id) -> &mut Slot {
        &mut self.slots[id.0]
    }
}
