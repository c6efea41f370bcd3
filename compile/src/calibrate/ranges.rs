//! The least and the greatest value that tasks read and write, over some samples.

use std::collections::HashMap;

use demitasse_core::device::{Kind, Map, Window};
use demitasse_core::pattern::Pattern;
use demitasse_core::{DType, Result, Tensor, error};
use demitasse_nn::Module;

use crate::Program;
use crate::capture::Tracer;
use crate::code::{Code, Role, Task, View};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum End {
    FirstInput,
    Output,
}

/// By the place of a task that may be converted.
pub(super) type Ranges = HashMap<(usize, End), [f32; 2]>;

/// Whether it is of a kind that has a form on levels, and writes a whole buffer of f32 from f32.
pub(super) fn may_convert(code: &Code, task: &Task) -> bool {
    let has_form = matches!(
        task.kind(),
        Kind::Window(Window::Conv | Window::MaxPool | Window::AvgPool)
            | Kind::PaddedWindow(Window::Conv | Window::MaxPool)
            | Kind::Map(Map::Add | Map::Mul | Map::Div | Map::Relu | Map::Clamp)
            | Kind::MatMul
            | Kind::AddTo
            | Kind::Copy
    );
    has_form
        && task.varying == [None; 3]
        && task
            .views()
            .all(|view| code[view.buffer].dtype == DType::F32)
        && task.output.pattern.numel() == code[task.output.buffer].len
}

pub(super) fn measure<'c>(
    program: &mut Program<'c>,
    model: &(impl Module<'c> + ?Sized),
    samples: &[Vec<Tensor<'c>>],
) -> Result<Ranges> {
    let (original, mut probes) = (program.code().clone(), Vec::new());
    program.rewrite(|code, tracer| add_probes(code, tracer).map(|added| probes = added))?;
    let (first, mut ranges) = (original.outputs.len(), Ranges::new());
    let outcome = samples.iter().enumerate().try_for_each(|(number, sample)| {
        let outputs = program.replay(model, &mut (), &Vec::from_iter(sample))?;
        for (&probe, ends) in probes.iter().zip(&outputs[first..]) {
            let [least, most] = ends.to_array::<f32, 2>()?;
            if least.is_nan() || most.is_nan() {
                return Err(error!(
                    Argument,
                    "sample {} has NaN in it, or leads to NaN", number
                ));
            }
            let range = ranges.entry(probe).or_insert([least, most]);
            *range = [least.min(range[0]), most.max(range[1])];
        }
        Ok(())
    });
    program.rewrite(|code, _| {
        *code = original;
        Ok(())
    })?;
    outcome.map(|()| ranges)
}

/// Adds an output of two elements for each range.
fn add_probes(code: &mut Code, tracer: &Tracer<'_>) -> Result<Vec<(usize, End)>> {
    let (mut tasks, mut probes) = (Vec::new(), Vec::new());
    for (place, task) in std::mem::take(&mut code.tasks).into_iter().enumerate() {
        if !may_convert(code, &task) {
            tasks.push(task);
            continue;
        }
        let mut probe = |view: View, end| {
            let ends = View {
                buffer: code.add_buffer(DType::F32, 2, Role::Output),
                pattern: Pattern::contiguous(&[2])?,
            };
            code.outputs.push(ends);
            probes.push((place, end));
            tracer.trace(code, &[view, ends], |it| {
                it[1].select(0, 0)?.assign(&it[0].min([], false)?)?;
                it[1].select(0, 1)?.assign(&it[0].max([], false)?)
            })
        };
        tasks.extend(probe(task.inputs[0], End::FirstInput)?);
        let after = probe(task.output, End::Output)?;
        tasks.extend([task].into_iter().chain(after));
    }
    code.tasks = tasks;
    Ok(probes)
}
