//! The elementwise work that follows a product or a convolution in a captured program, such as its
//! activation and its residual. A kernel does it on each block of results while that is in the cache.

use demitasse_core::device::Task;

use crate::driver::Driver;
use crate::matrix::Matrix;
use crate::microkernel::{MapKernel, MicroKernels, Shape};
use crate::nest::OPERANDS;
use crate::vector::Float;

/// Further stages run as tasks of their own.
const MOST_STAGES: usize = 4;

/// Where a stage finds an input for a block of results.
#[derive(Clone, Copy)]
enum Input {
    /// It is laid out as the output is, and its first element is here.
    Alike(*mut u8),
    /// One element serves all.
    Single(*mut u8),
    /// The task leaves it out, and scalar 0 stands for it.
    Absent,
}

#[derive(Clone, Copy)]
struct Stage<T> {
    kernel: MapKernel<T>,
    scalars: [T; 3],
    inputs: [Input; OPERANDS - 1],
}

/// The stages that a kernel has taken on.
#[derive(Clone, Copy)]
pub(crate) struct Stages<'a, T> {
    kernels: &'a MicroKernels<T>,
    /// The first element of the output.
    origin: *mut u8,
    stages: [Option<Stage<T>>; MOST_STAGES],
}

impl<'a, T: Float> Driver<'a, T> {
    /// Takes on the stages that the program offers, as far as it can. Unless the task is then declined,
    /// they must be [applied](Stages::apply) once to each element of its output.
    #[inline]
    pub(crate) fn take_stages(&self) -> Stages<'a, T> {
        let mut taken = Stages::none(self.kernels);
        if let Some(offer) = self.stages {
            taken.origin = Matrix::first(self.task.output()).start;
            let mut slots = taken.stages.iter_mut();
            offer(&mut |task| {
                slots.next().is_some_and(|slot| {
                    *slot = self.stage(task);
                    slot.is_some()
                })
            });
        }
        taken
    }

    fn stage(&self, task: &Task<'_>) -> Option<Stage<T>> {
        let (output, mut inputs) = (task.output(), [Input::Absent; OPERANDS - 1]);
        for (place, input) in task.inputs().iter().enumerate() {
            let strides = input.pattern().padded_strides();
            *inputs.get_mut(place)? = match input.pattern().numel() {
                _ if input.dtype() != output.dtype() => return None,
                1 => Input::Single(Matrix::first(input).start),
                _ if strides == output.pattern().padded_strides() => {
                    Input::Alike(Matrix::first(input).start)
                }
                _ => return None,
            };
        }
        Some(Stage {
            kernel: self.kernels.elementwise(task)?.matrix,
            scalars: Driver::new(self.cpu, self.kernels, task).scalars(),
            inputs,
        })
    }
}

impl<'a, T: Float> Stages<'a, T> {
    #[inline]
    pub(crate) fn none(kernels: &'a MicroKernels<T>) -> Self {
        Self {
            kernels,
            origin: std::ptr::null_mut(),
            stages: [None; MOST_STAGES],
        }
    }

    /// Takes a block of the output through the stages.
    ///
    /// # Safety
    ///
    /// Those elements hold the task's results, and no other thread uses them.
    #[inline]
    pub(crate) unsafe fn apply(&self, mut block: Matrix, mut shape: Shape) {
        if self.stages[0].is_none() {
            return;
        }
        if block.is_transposed() {
            (block, shape) = (block.transposed(), shape.transposed());
        }
        if block.strides == [shape.columns as isize, 1] {
            shape = Shape::new(1, shape.rows * shape.columns);
        }
        let distance = block.start.addr().wrapping_sub(self.origin.addr());
        for stage in self.stages.iter().flatten() {
            let mut scalar = stage.scalars[0];
            let inputs = stage.inputs.map(|input| match input {
                Input::Alike(first) => Matrix {
                    start: first.wrapping_add(distance),
                    ..block
                },
                Input::Single(start) => Matrix {
                    start,
                    strides: [0, 0],
                    ..block
                },
                Input::Absent => Matrix::new(&raw mut scalar, [0, 0]),
            });
            // SAFETY: the caller's promise. An input of a stage is its output, or shares nothing with it.
            unsafe { (self.kernels).apply(stage.kernel, stage.scalars, block, &inputs, shape) };
        }
    }
}
