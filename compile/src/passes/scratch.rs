//! Finds out what scratch the device wants for the sums, products and windows that passes have reshaped, so
//! that the work memory has room for it from the first replay on.

#![allow(unsafe_code)]

use std::collections::HashMap;

use demitasse_core::capture::Launcher;
use demitasse_core::device::{Kind, Packer, Packing, SumParams};
use demitasse_core::pattern::{MAX_AXES, Pattern};
use demitasse_core::{DType, Result};

use crate::code::{Code, Role, Task, View};
use crate::layout::Layout;
use crate::machine::Machine;
use crate::packs::packing_of;

/// All that a device's choice of scratch can depend on.
#[derive(PartialEq, Eq, Hash)]
struct Shape {
    kind: Kind,
    transposes: [bool; 2],
    /// The numbers of a window.
    window: Option<[u32; 6]>,
    packing: Option<Packing>,
    /// The dtype, dims and strides of each.
    operands: Vec<(DType, [usize; MAX_AXES], [isize; MAX_AXES])>,
}

impl Shape {
    /// `None` for other tasks, whose scratch no pass can enlarge.
    fn of(code: &Code, task: &Task, packer: Option<&dyn Packer>) -> Option<Self> {
        let window = (task.channel_raxis().is_some() || task.is_pool()).then(|| task.words());
        let is_sum = task.factors().is_some() && !task.is_elementwise();
        let operand = |View { buffer, pattern }: &View| {
            (
                code[*buffer].dtype,
                *pattern.padded_dims(),
                *pattern.padded_strides(),
            )
        };
        (is_sum || window.is_some()).then(|| Self {
            kind: task.kind(),
            transposes: SumParams::of(&task.params).transposes(),
            window,
            packing: packer.and_then(|packer| packing_of(packer, code, task)),
            operands: task.views().map(operand).collect(),
        })
    }
}

pub(super) struct ScratchSizes<'c> {
    launcher: Launcher<'c>,
    known: HashMap<Shape, usize>,
}

impl<'c> ScratchSizes<'c> {
    /// Starts with the sizes that the capture has seen.
    pub fn new(launcher: Launcher<'c>, code: &Code) -> Self {
        let seen = |task: &Task| {
            Some((
                Shape::of(code, task, launcher.device().packer())?,
                task.scratch,
            ))
        };
        let known = code.tasks.iter().filter_map(seen).collect();
        Self { launcher, known }
    }

    pub fn packer(&self) -> Option<&'c dyn Packer> {
        self.launcher.device().packer()
    }

    pub fn update(&mut self, code: &mut Code) -> Result {
        for index in 0..code.tasks.len() {
            let Some(shape) = Shape::of(code, &code.tasks[index], self.packer()) else {
                continue;
            };
            let bytes = match self.known.get(&shape) {
                Some(&bytes) => bytes,
                None => self.measure(&code.tasks[index], &shape)?,
            };
            self.known.insert(shape, bytes);
            code.tasks[index].scratch = bytes;
        }
        Ok(())
    }

    /// Runs a task by itself, on zeros.
    fn measure(&self, task: &Task, shape: &Shape) -> Result<usize> {
        let mut trial = Code::default();
        let mut task = Task {
            varying: [None; 3],
            scratch: 0,
            ..task.clone()
        };
        for (place, view) in task.views_mut().enumerate() {
            let (pattern, (dtype, ..)) = (&view.pattern, shape.operands[place]);
            let offset = pattern.offset() - pattern.min_index();
            view.pattern = Pattern::new(pattern.dims(), pattern.strides(), offset)?;
            let is_packed = shape.packing.is_some_and(|it| it.takes(place));
            let role = if is_packed { Role::Derived } else { Role::Work };
            view.buffer = trial.add_buffer(dtype, view.pattern.max_index() + 1, role);
            trial.packable.push(is_packed);
            match is_packed {
                true => trial.setup.push(Task::zero(*view)),
                false => trial.tasks.push(Task::zero(*view)),
            }
        }
        trial.tasks.push(task);
        let mut machine = Machine::new(self.launcher, &trial, &Layout::of(&trial))?;
        machine.take_packs(&trial);
        // SAFETY: it was made for this code, which has no buffer that needs binding.
        unsafe {
            machine
                .run_setup(&trial)
                .and_then(|()| machine.run(&trial, &[]))?
        };
        Ok(machine.wanted_scratch().unwrap_or(0))
    }
}
