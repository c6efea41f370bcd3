//! A program's tasks and views as a device sees them.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ptr::null_mut;

use demitasse_core::capture::{self, operand};
use demitasse_core::device::{self, Geometry, Operand, Window};
use demitasse_core::pattern::Pattern;
use demitasse_core::{DType, MAX_INPUTS};

use crate::code::{BufferId, Code, Op, Task, View};
use crate::stages::{fused, offered_stages};

/// The views of some tasks, one after another. Equal patterns are one, which takes less of the cache and
/// lets kernels compare them by address.
pub(crate) struct Operands {
    places: Vec<(BufferId, usize, DType)>,
    /// Where the places of each task start, and where the last end.
    starts: Vec<usize>,
    patterns: Vec<Pattern>,
    /// For each task, how many of those after it are stages that the device may apply with it.
    pub stages: Vec<usize>,
}

impl Operands {
    pub fn of(code: &Code, tasks: &[Task]) -> Self {
        let (mut known, mut patterns) = (HashMap::new(), Vec::new());
        let place = |&View { buffer, pattern }: &View| {
            assert!(
                pattern.max_index() < code[buffer].len,
                "a view leaves its buffer"
            );
            let pattern = *known.entry(pattern).or_insert_with(|| {
                patterns.push(pattern);
                patterns.len() - 1
            });
            (buffer, pattern, code[buffer].dtype)
        };
        let places = tasks.iter().flat_map(Task::views).map(place).collect();
        let mut starts = vec![0];
        tasks
            .iter()
            .for_each(|task| starts.push(starts[starts.len() - 1] + task.inputs.len() + 1));
        let mut stages = Vec::with_capacity(tasks.len());
        for run in fused(tasks) {
            stages.push(offered_stages(run).len());
            stages.resize(stages.len() + run.len() - 1, 0);
        }
        Self {
            places,
            starts,
            patterns,
            stages,
        }
    }

    /// Calls `f` with the inputs and the output of the task at `place`.
    #[inline(always)]
    pub fn with<R>(
        &self,
        place: usize,
        addresses: &[*mut u8],
        f: impl FnOnce(&[Operand<'_>], Operand<'_>) -> R,
    ) -> R {
        let own = &self.places[self.starts[place]..self.starts[place + 1]];
        let mut operands = [operand(null_mut(), &Pattern::SCALAR, DType::F32); MAX_INPUTS + 1];
        for (slot, &(buffer, pattern, dtype)) in operands.iter_mut().zip(own) {
            *slot = operand(addresses[buffer.0], &self.patterns[pattern], dtype);
        }
        f(&operands[..own.len() - 1], operands[own.len() - 1])
    }
}

impl Task {
    /// Shows `f` this kernel's task as a device would see it, for core's readers of numbers and loops.
    /// It has no addresses, so `f` must not run it.
    pub fn inspect<R>(&self, code: &Code, f: impl FnOnce(&device::Task<'_>) -> R) -> R {
        let Op::Kernel(kernel) = &self.op else {
            panic!("only a kernel has a device's task")
        };
        let operands = self
            .views()
            .map(|it| operand(null_mut(), &it.pattern, code[it.buffer].dtype));
        let mut inputs: Vec<_> = operands.collect();
        let output = inputs.pop().expect("a task has an output");
        // SAFETY: it is only read.
        f(&unsafe {
            capture::task(
                kernel,
                &self.params,
                &inputs,
                output,
                &demitasse_alloc::Heap,
            )
        })
    }

    /// The geometry that `read` finds in it, and the four strides of each operand.
    pub fn geometry(
        &self,
        code: &Code,
        read: impl FnOnce(&device::Task<'_>) -> Option<Geometry>,
    ) -> Option<(Geometry, Vec<[isize; 4]>)> {
        self.inspect(code, |task| {
            let geometry = read(task)?;
            let operands = task.inputs().iter().chain([task.output()]);
            Some((geometry, operands.map(|it| geometry.strides(it)).collect()))
        })
    }

    /// Its [geometry](Self::geometry) as this member of [`Window`].
    pub fn window(&self, code: &Code, member: Window) -> Option<(Geometry, Vec<[isize; 4]>)> {
        self.geometry(code, |task| capture::geometry(task, member))
    }
}
