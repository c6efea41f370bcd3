//! What a caller sees of an emitted program, in either language.

use std::ops::Range;

use demitasse_core::capture::RegionHandle;
use demitasse_core::{Context, DType, Tensor};

use super::error::{Error, Result};
use super::memory::State;
use super::options::{Label, Options};
use super::routine::Routine;
use super::text::{float, quoted, rust_type};
use crate::code::{Variable, View};

/// An input or an output.
pub(super) struct Port {
    /// Such as `input_0`.
    pub name: String,
    pub label: Label,
    pub dtype: DType,
    pub dims: Vec<usize>,
    /// In the work memory, unless it is borrowed.
    pub offset: Option<usize>,
}

/// A learning rate, which is an argument.
pub(super) struct Rate {
    pub optimizer: usize,
    pub name: String,
    /// What it was captured with.
    pub value: f32,
}

/// What a routine takes and gives.
pub(super) struct Signature {
    pub name: &'static str,
    pub has_state: bool,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub rates: Vec<Rate>,
    pub pieces: usize,
}

pub(super) struct Interface {
    pub run: Signature,
    pub train: Option<Signature>,
    pub state: State,
    /// Beside a training step, the state that a prediction writes, such as a recurrent layer's.
    pub history: Vec<Range<usize>>,
    pub work_bytes: usize,
    /// The work memory that `run` needs.
    pub prediction_bytes: usize,
    pub has_self_test: bool,
    pub has_nor_flash: bool,
}

impl Port {
    pub fn len(&self) -> usize {
        self.dims.iter().product()
    }

    pub fn array_type(&self) -> String {
        format!("[{}; {}]", rust_type(self.dtype), self.len())
    }

    /// Such as ``i8 [1, 12] `scores` ``.
    pub fn description(&self) -> String {
        let name = if self.label.name.is_empty() {
            String::new()
        } else {
            format!(" {}", quoted(&self.label.name))
        };
        format!("`{} {:?}`{name}", self.dtype, self.dims)
    }

    pub fn bytes_of(&self, tensor: &Tensor<'_>) -> Result<Vec<u8>> {
        let (dtype, dims) = (tensor.dtype(), tensor.dims());
        if (dtype, dims) != (self.dtype, &self.dims[..]) {
            let (name, description) = (&self.name, self.description());
            return Err(Error::Argument(format!(
                "{name} is {description}, but was given {dtype} {dims:?}"
            )));
        }
        elements_of(tensor)
    }

    pub fn tensor_of<'c>(&self, ctx: &'c Context<'c>, bytes: &[u8]) -> Result<Tensor<'c>> {
        macro_rules! from {
            ($element:expr) => {
                ctx.from_slice(
                    &Vec::from_iter(bytes.as_chunks().0.iter().copied().map($element)),
                    &self.dims,
                )
            };
        }
        Ok(match self.dtype {
            DType::F32 => from!(f32::from_le_bytes),
            DType::F64 => from!(f64::from_le_bytes),
            DType::I8 => from!(i8::from_le_bytes),
            DType::I16 => from!(i16::from_le_bytes),
            DType::I32 => from!(i32::from_le_bytes),
            DType::I64 => from!(i64::from_le_bytes),
            DType::U8 => from!(u8::from_le_bytes),
            DType::Bool => from!(|[byte]: [u8; 1]| byte != 0),
            other => {
                return Err(Error::Argument(format!(
                    "the emulator cannot return {other}"
                )));
            }
        }?)
    }
}

/// In C order.
pub(super) fn elements_of(tensor: &Tensor<'_>) -> Result<Vec<u8>> {
    let (dense, size) = (tensor.detach()?.contiguous()?, tensor.dtype().size());
    let mut bytes = vec![0; dense.numel() * size];
    RegionHandle::of(&dense).read_bytes(dense.pattern().offset() * size, &mut bytes)?;
    Ok(bytes)
}

/// The elements of one tensor for each port.
pub(super) fn bytes_for(ports: &[Port], tensors: &[&Tensor<'_>]) -> Result<Vec<Vec<u8>>> {
    if ports.len() != tensors.len() {
        return Err(Error::Argument(format!(
            "{} tensors were given for {}",
            tensors.len(),
            ports.len()
        )));
    }
    ports
        .iter()
        .zip(tensors)
        .map(|(port, tensor)| port.bytes_of(tensor))
        .collect()
}

impl Signature {
    /// A training step is `beside` the routine that predicts.
    pub fn new(
        routine: &Routine,
        pieces: usize,
        state: &State,
        options: &Options<'_>,
        beside: Option<&Self>,
    ) -> Self {
        let code = &routine.code;
        let ports = |kind: &str, views: &[View], labels: &[Label]| {
            Vec::from_iter(views.iter().enumerate().map(|(place, view)| Port {
                name: format!("{kind}_{place}"),
                label: labels.get(place).cloned().unwrap_or_default(),
                dtype: code[view.buffer].dtype,
                dims: view.pattern.dims().to_vec(),
                offset: routine.work.offsets[view.buffer.0],
            }))
        };
        let rate = |(variable, &bits): (&Variable, &u64)| match *variable {
            Variable::Rate { optimizer } => Some(Rate {
                optimizer,
                name: (options.rates.get(optimizer).cloned())
                    .unwrap_or(format!("rate_{optimizer}")),
                value: f64::from_bits(bits) as f32,
            }),
            _ => None,
        };
        let mut signature = Self {
            name: routine.name,
            has_state: !state.initial.is_empty(),
            inputs: ports("input", &code.inputs, &options.inputs),
            outputs: ports("output", &code.outputs, &options.outputs),
            rates: code
                .variables
                .iter()
                .zip(&routine.variables)
                .filter_map(rate)
                .collect(),
            pieces,
        };
        signature.rates.sort_by_key(|it| it.optimizer);
        if let Some(run) = beside {
            signature.name_apart_from(run);
        }
        signature
    }

    /// Names a training step's ports. Only an input that is just like the prediction's keeps its name.
    fn name_apart_from(&mut self, run: &Self) {
        for (place, port) in self.inputs.iter_mut().enumerate() {
            port.name = match run.inputs.get(place) {
                Some(it) if (it.dtype, &it.dims) == (port.dtype, &port.dims) => continue,
                Some(_) => format!("train_input_{place}"),
                None if place == run.inputs.len() => "target".into(),
                None => format!("target_{}", place - run.inputs.len()),
            };
        }
        for (place, port) in self.outputs.iter_mut().enumerate() {
            port.label = Label::default();
            port.name = match place {
                0 => "loss".into(),
                _ => format!("train_output_{place}"),
            };
        }
    }

    pub fn borrowed(&self) -> impl Iterator<Item = &Port> {
        self.inputs.iter().filter(|port| port.offset.is_none())
    }

    /// The name of the constant that counts its pieces.
    pub fn pieces_name(&self) -> &'static str {
        if self.name == "run" {
            "PIECES"
        } else {
            "TRAIN_PIECES"
        }
    }

    /// What it does, as a comment says it.
    pub fn purpose(&self) -> &'static str {
        match self.name {
            "run" => "Runs the whole program",
            _ => "Learns from one batch, or fails and changes no state",
        }
    }

    /// Its parameters or its arguments, from the text of each kind.
    pub fn list(
        &self,
        memories: [&str; 2],
        input: impl Fn(&Port) -> String,
        rate: impl Fn(&Rate) -> String,
    ) -> String {
        let rest = self
            .borrowed()
            .map(input)
            .chain(self.rates.iter().map(rate));
        Vec::from_iter([self.memories(memories)].into_iter().chain(rest)).join(", ")
    }

    /// The names of its parameters.
    pub fn names(&self) -> String {
        self.list(
            ["state", "work"],
            |port| port.name.clone(),
            |rate| rate.name.clone(),
        )
    }

    /// The same, with the rates that it was captured with.
    pub fn captured_arguments(&self) -> String {
        let rate = |rate: &Rate| float(rate.value.into(), DType::F32);
        self.list(["state", "work"], |port| port.name.clone(), rate)
    }

    /// The parameters that are memory of the program's own.
    pub fn memories(&self, [state, work]: [&str; 2]) -> String {
        if self.has_state {
            format!("{state}, {work}")
        } else {
            work.into()
        }
    }
}

impl Interface {
    pub fn signatures(&self) -> impl Iterator<Item = &Signature> {
        [&self.run].into_iter().chain(&self.train)
    }

    /// Each distinct port, and whether it is an input.
    pub fn ports(&self) -> Vec<(&Port, bool)> {
        let mut ports = Vec::<(&Port, bool)>::new();
        for signature in self.signatures() {
            let inputs = signature.inputs.iter().map(|it| (it, true));
            for (port, is_input) in inputs.chain(signature.outputs.iter().map(|it| (it, false))) {
                if ports.iter().all(|it| it.0.name != port.name) {
                    ports.push((port, is_input));
                }
            }
        }
        ports
    }
}
