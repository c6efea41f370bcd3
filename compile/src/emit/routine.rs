//! One program of an emitted crate, from its tasks to the calls that run them.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use super::Target;
use super::error::{Error, Result};
use super::long_tasks::cut_long_tasks;
use super::lower::{Setting, Step, lower};
use super::memory::{Places, State};
use super::steps::{Library, Writer};
use super::work::Work;
use crate::Program;
use crate::capture::stage_early_writes;
use crate::code::{BufferId, Code, Op, Role, Task, Variable};

pub(super) struct Routine<'a> {
    /// That of its function: `run` or `train`.
    pub name: &'static str,
    pub code: Code,
    /// The values that its variables were captured with.
    pub variables: Vec<u64>,
    pub places: Places,
    pub work: Work,
    target: Target,
    unpacked: &'a HashSet<Vec<u8>>,
    steps: Vec<Step>,
}

impl<'a> Routine<'a> {
    /// Lowers the program, adds what it keeps to `state`, and lays out its work memory. The inputs at
    /// the places `borrowed` lie outside that.
    pub fn plan(
        name: &'static str,
        program: &Program<'_>,
        state: &mut State,
        target: Target,
        unpacked: &'a HashSet<Vec<u8>>,
        borrowed: &[usize],
    ) -> Result<Self> {
        let mut code = program.code().clone();
        // A device cannot take back a step that failed, so even running statistics wait for the checks.
        let trains = (code.variables.iter()).any(|it| matches!(it, Variable::Rate { .. }));
        if trains || code.tasks.iter().any(|it| matches!(it.op, Op::Check(_))) {
            stage_early_writes(&mut code, true);
        }
        cut_long_tasks(&mut code);
        let places = state.add(program, &code)?;
        let steps = lower_all(&Setting {
            code: &code,
            target,
            constants: &places.constants,
            unpacked,
            overwrites: true,
        })?;
        let borrowed = Vec::from_iter(borrowed.iter().map(|&place| code.inputs[place].buffer));
        Ok(Self {
            name,
            work: Work::plan(&code, &steps, &borrowed),
            variables: program.variable_values().to_vec(),
            code,
            places,
            target,
            unpacked,
            steps,
        })
    }

    /// The bytes of each tensor of the state that its own tasks write.
    pub fn written_state(&self) -> Vec<Range<usize>> {
        let written = self.code.tasks.iter().filter_map(Task::written);
        let buffers = BTreeSet::from_iter(written.map(|view| view.buffer));
        let bytes = |buffer: BufferId| {
            let offset = self.places.offsets[buffer.0]?;
            Some(offset..offset + self.code[buffer].bytes())
        };
        buffers.into_iter().filter_map(bytes).collect()
    }

    /// Adds its functions and weights to the library. Gives the arms of its `match`, and its pieces.
    pub fn write(&mut self, library: &mut Library) -> (String, usize) {
        let (code, work) = (&self.code, &self.work);
        let setting = Setting {
            code,
            target: self.target,
            constants: &self.places.constants,
            unpacked: self.unpacked,
            overwrites: false,
        };
        let mut writer = Writer::new(code, work, &self.places, library);
        for (place, mut step) in self.steps.drain(..).enumerate() {
            if step.pieces > 1 && work.directions[place].is_none() {
                step = lower(&code.tasks[place], &setting).unwrap_or(step);
            }
            writer.add_task(place, &step);
        }
        writer.add_advance(self.name);
        (writer.arms, writer.pieces)
    }
}

/// The contents of each buffer of weights that a program's gradients read as levels.
pub(super) fn weights_of_backward(program: &Program<'_>) -> Result<HashSet<Vec<u8>>> {
    let code = program.code();
    let gradients = (code.tasks.iter()).filter(|task| task.name() == "quantized_input_gradient");
    let buffers = BTreeSet::from_iter(gradients.map(|task| task.inputs[1].buffer));
    let is_kept = |&id: &BufferId| {
        matches!(
            code[id].role,
            Role::State(_) | Role::Constant(_) | Role::Derived
        )
    };
    (buffers.into_iter().filter(is_kept))
        .map(|id| Ok(program.contents(id)?))
        .collect()
}

/// The step of each task, or else all that emitted code lacks.
fn lower_all(setting: &Setting<'_>) -> Result<Vec<Step>> {
    let mut lacking = BTreeSet::new();
    let steps = (setting.code.tasks.iter())
        .map(|task| lower(task, setting).map_err(|it| lacking.insert(it)));
    let steps = steps.flatten().collect();
    match lacking.is_empty() {
        true => Ok(steps),
        false => Err(Error::Unsupported(lacking.into_iter().collect())),
    }
}
