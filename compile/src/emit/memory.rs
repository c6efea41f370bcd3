//! The memory that has contents before a program runs: its constants, and its state.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use demitasse_core::DType;

use super::error::Result;
use super::options::is_name;
use crate::Program;
use crate::code::{Buffer, BufferId, Code, Role, Variable};
use crate::layout::lifetimes;

/// The alignment of the work memory, the state and the weights, which suits every dtype.
pub(super) const ALIGN: usize = 8;

/// Bytes that never change. Equal ones are kept once.
#[derive(Default)]
pub(super) struct Weights {
    pub bytes: Vec<u8>,
    offsets: HashMap<Vec<u8>, usize>,
}

impl Weights {
    pub fn offset_of(&mut self, bytes: &[u8]) -> usize {
        *(self.offsets.entry(bytes.to_vec())).or_insert_with(|| append(&mut self.bytes, bytes))
    }
}

fn append(all: &mut Vec<u8>, bytes: &[u8]) -> usize {
    let offset = all.len();
    all.extend_from_slice(bytes);
    all.resize(all.len().next_multiple_of(ALIGN), 0);
    offset
}

/// A tensor that a run writes, and that the next one reads.
pub(super) struct StateTensor {
    pub name: Option<String>,
    /// The name of the function that lends it.
    pub accessor: String,
    pub dtype: DType,
    pub len: usize,
    pub offset: usize,
}

/// What lasts between runs, for all the routines.
#[derive(Default)]
pub(super) struct State {
    pub initial: Vec<u8>,
    pub tensors: Vec<StateTensor>,
    /// The offset of each count of steps and each generator, which have 8 bytes.
    pub variables: Vec<usize>,
    /// The offset of each of the [regions](Program::regions).
    pub regions: HashMap<usize, usize>,
    accessors: HashSet<String>,
}

/// Where one routine finds what has contents before it runs.
pub(super) struct Places {
    /// For each buffer that lies in the state.
    pub offsets: Vec<Option<usize>>,
    /// For each variable but a learning rate, which is an argument.
    pub variables: Vec<Option<usize>>,
    /// The contents of each buffer that is read and never written.
    pub constants: Vec<Option<Vec<u8>>>,
}

impl StateTensor {
    pub fn bytes(&self) -> Range<usize> {
        self.offset..self.offset + self.len * self.dtype.size()
    }
}

impl State {
    /// Takes in what `code` writes, which is the program's or has more work buffers.
    pub fn add(&mut self, program: &Program<'_>, code: &Code) -> Result<Places> {
        let (written, used) = (code.written(), lifetimes(&code.tasks, &code.buffers));
        let regions: HashMap<_, _> = program.regions().collect();
        let (mut offsets, mut constants) = (vec![None; used.len()], vec![None; used.len()]);
        for id in (0..used.len())
            .filter(|&it| used[it].is_some())
            .map(BufferId)
        {
            let buffer = &code[id];
            let (name, bytes) = match &buffer.role {
                Role::Input | Role::Output | Role::Work => continue,
                Role::Gradient(name) => {
                    (Some(format!("gradient of {name}")), vec![0; buffer.bytes()])
                }
                Role::State(name) => (name.clone(), program.contents(id)?),
                Role::Constant(_) | Role::Derived => (None, program.contents(id)?),
            };
            if !written[id.0] && !matches!(buffer.role, Role::Gradient(_)) {
                constants[id.0] = Some(bytes);
                continue;
            }
            let region = regions.get(&id).copied();
            let known = region.and_then(|it| self.regions.get(&it).copied());
            let offset = known.unwrap_or_else(|| self.add_tensor(name, buffer, &bytes));
            self.regions.extend(region.map(|it| (it, offset)));
            offsets[id.0] = Some(offset);
        }
        let values = code.variables.iter().zip(program.variable_values());
        let variables = Vec::from_iter(values.map(|(variable, value)| {
            let is_kept = !matches!(variable, Variable::Rate { .. });
            is_kept.then(|| append(&mut self.initial, &value.to_le_bytes()))
        }));
        self.variables.extend(variables.iter().flatten());
        Ok(Places {
            offsets,
            variables,
            constants,
        })
    }

    fn add_tensor(&mut self, name: Option<String>, buffer: &Buffer, bytes: &[u8]) -> usize {
        let own = name.as_deref().and_then(accessor_for);
        let own = own.filter(|own| self.accessors.insert(own.clone()));
        let offset = append(&mut self.initial, bytes);
        self.tensors.push(StateTensor {
            name,
            accessor: own.unwrap_or_else(|| format!("tensor_{}", self.tensors.len())),
            dtype: buffer.dtype,
            len: buffer.len,
            offset,
        });
        offset
    }
}

/// The accessor for a tensor of this name, if there can be one. The prefix leaves all other names to the
/// interface, which may grow.
fn accessor_for(name: &str) -> Option<String> {
    let accessor = format!("tensor_{}", name.replace('.', "_"));
    let is_numbered = name.bytes().all(|it| it.is_ascii_digit());
    // Rust warns of two underscores in a row, and C++ reserves them.
    (is_name(&accessor) && !accessor.contains("__") && !is_numbered).then_some(accessor)
}
