//! Replaces tasks on floats by tasks on levels.

use std::collections::HashMap;

use demitasse_core::capture::RegionHandle;
use demitasse_core::device::{Geometry, Kind, Map, Window};
use demitasse_core::pattern::Pattern;
use demitasse_core::quantized::{Quantization, QuantizedTensor};
use demitasse_core::{DType, Padding, Result, Tensor};

use super::ranges::{End, Ranges, may_convert};
use crate::Program;
use crate::capture::Tracer;
use crate::code::{BufferId, Code, Op, Role, Task, View};
use crate::layout::lifetimes;

/// The f32 buffers that no task writes.
pub(super) type Constants = HashMap<BufferId, Vec<f32>>;

/// The levels of some floats, element for element.
#[derive(Clone, Copy)]
pub(super) struct Twin {
    pub floats: View,
    pub levels: View,
    pub quantization: Quantization,
}

pub(super) struct Converter<'a, 'c> {
    pub code: &'a mut Code,
    pub tracer: &'a Tracer<'c>,
    constants: &'a Constants,
    ranges: &'a Ranges,
    old: &'a [Task],
    /// For each buffer, the last of the old tasks that uses it.
    last_uses: Vec<Option<usize>>,
    /// For each buffer whose present floats all have levels.
    twins: HashMap<BufferId, Twin>,
    /// The old task that is being converted, and the last that has been converted with it.
    pub place: usize,
    done: usize,
}

pub(super) fn constants(program: &Program<'_>) -> Result<Constants> {
    let (code, mut constants) = (program.code(), Constants::new());
    let written = code.written();
    let layers = code.tasks.iter().filter(|task| may_convert(code, task));
    for id in layers
        .flat_map(|task| &task.inputs[1..])
        .map(|view| view.buffer)
    {
        let is_held = matches!(
            code[id].role,
            Role::State(_) | Role::Constant(_) | Role::Derived
        );
        if is_held && !written[id.0] && !constants.contains_key(&id) {
            let bytes = program.contents(id)?;
            constants.insert(
                id,
                bytes
                    .as_chunks()
                    .0
                    .iter()
                    .copied()
                    .map(f32::from_ne_bytes)
                    .collect(),
            );
        }
    }
    Ok(constants)
}

/// Gives the number of layers that have become int8.
pub(super) fn convert(
    code: &mut Code,
    tracer: &Tracer<'_>,
    ranges: &Ranges,
    constants: &Constants,
) -> Result<usize> {
    let old = &std::mem::take(&mut code.tasks);
    let last_uses = lifetimes(old, &code.buffers)
        .iter()
        .map(|life| life.map(|it| it.1))
        .collect();
    let twins = HashMap::new();
    let mut it = Converter {
        code,
        tracer,
        constants,
        ranges,
        old,
        last_uses,
        twins,
        place: 0,
        done: 0,
    };
    let mut layers = 0;
    while let Some(task) = old.get(it.place) {
        it.done = it.place;
        let is_layer = matches!(
            task.kind(),
            Kind::MatMul | Kind::Window(Window::Conv) | Kind::PaddedWindow(Window::Conv)
        );
        let converted = match task.kind() {
            _ if !may_convert(it.code, task) => None,
            Kind::MatMul => it.dense(task),
            _ if is_layer => it.convolution(task),
            _ => it.follower(task),
        };
        if converted.transpose()?.is_some() {
            layers += usize::from(is_layer);
        } else {
            if !matches!(task.op, Op::Check(_)) {
                it.twins.remove(&task.output.buffer);
            }
            it.code.tasks.push(task.clone());
        }
        it.place = it.done + 1;
    }
    Ok(layers)
}

/// A view with some of the six padded axes, in this order.
pub(super) fn with_axes(view: &View, axes: &[usize]) -> Option<View> {
    let dims = Vec::from_iter(axes.iter().map(|&axis| view.pattern.padded_dims()[axis]));
    let strides = Vec::from_iter(axes.iter().map(|&axis| view.pattern.padded_strides()[axis]));
    let pattern = Pattern::new(&dims, &strides, view.pattern.offset()).ok()?;
    (pattern.numel() == view.pattern.numel()).then_some(View { pattern, ..*view })
}

/// The limits of an activation that only clips.
pub(super) fn limits(task: &Task) -> Option<[f32; 2]> {
    match task.kind() {
        Kind::Map(Map::Relu) => Some([0.0, f32::INFINITY]),
        Kind::Map(Map::Clamp) => {
            Some([0, 1].map(|it| task.params.scalar(it))).filter(|it: &[f32; 2]| it[0] <= it[1])
        }
        _ => None,
    }
}

/// Where the result of a task goes, with that of an activation which is joined to it.
pub(super) struct Destination {
    /// What the task writes, in C order.
    levels: View,
    pub twin: Twin,
    last: usize,
}

/// Each `Option` is `None` where a task stays as it is.
impl<'c> Converter<'_, 'c> {
    pub fn twin(&self, view: &View) -> Option<Twin> {
        let twin = self.twins.get(&view.buffer)?;
        Some(Twin {
            floats: *view,
            levels: view.carried(&twin.floats, &twin.levels)?,
            ..*twin
        })
    }

    pub fn covering(&self, place: usize, end: End) -> Option<Quantization> {
        let &[least, most] = self.ranges.get(&(place, end))?;
        (least.is_finite() && most.is_finite()).then(|| Quantization::covering(least, most))
    }

    /// A layer's input, as levels if it has them, and their quantisation.
    pub fn source(&self, view: &View) -> Option<(View, Quantization)> {
        let twin = self.twin(view).map(|twin| (twin.levels, twin.quantization));
        twin.or_else(|| Some((*view, self.covering(self.place, End::FirstInput)?)))
    }

    pub fn constant(&self, view: &View) -> Option<Result<Tensor<'c>>> {
        let values = self.constants.get(&view.buffer)?;
        let all = self.tracer.ctx.from_slice(values, [values.len()]);
        Some(all.and_then(|all| RegionHandle::of(&all).tensor(&view.pattern)))
    }

    /// The geometry of a task on windows, and its operands with channels last.
    pub fn windows(&self, task: &Task) -> Option<(Geometry, Padding<2>, Vec<View>)> {
        let (geometry, strides) = task.geometry(self.code, |task| {
            Geometry::of(task).or_else(|| Geometry::of_padded(task))
        })?;
        let Geometry {
            batch,
            groups,
            input_size,
            output_size,
            kernel,
            stride,
            dilation,
            padding,
            ..
        } = geometry;
        let outputs = groups * geometry.output_channels;
        let view = |(place, (view, [n, c, h, w])): (usize, (&View, [isize; 4]))| {
            let (count, [height, width], channels) = match place {
                0 => (batch, input_size, groups * geometry.input_channels),
                _ if place == task.inputs.len() => (batch, output_size, outputs),
                1 => (outputs, kernel, geometry.input_channels),
                // An addend, which is of use only if it is a bias.
                _ => (
                    1,
                    [1, 1],
                    if [n, h, w] == [0; 3] && (c != 0 || outputs == 1) {
                        outputs
                    } else {
                        0
                    },
                ),
            };
            let pattern = Pattern::new(
                &[count, height, width, channels],
                &[n, h, w, c],
                view.pattern.offset(),
            );
            Some(View {
                pattern: pattern.ok()?,
                ..*view
            })
        };
        let views = task
            .views()
            .zip(strides)
            .enumerate()
            .map(view)
            .collect::<Option<_>>()?;
        let reach = |axis: usize| {
            (output_size[axis] - 1) * stride[axis] + (kernel[axis] - 1) * dilation[axis] + 1
        };
        let after = [0, 1].map(|axis| reach(axis).saturating_sub(padding[axis] + input_size[axis]));
        let has_all_windows =
            (0..2).all(|axis| padding[axis] + input_size[axis] < reach(axis) + stride[axis]);
        has_all_windows.then_some((geometry, Padding::sides(padding, after), views))
    }

    /// `floats` is the task's output. Its levels keep `own` if that is given.
    pub fn destination(&mut self, floats: &View, own: Option<Quantization>) -> Option<Destination> {
        let buffer = self
            .code
            .add_buffer(DType::I8, floats.pattern.numel(), Role::Work);
        let levels = View {
            buffer,
            pattern: floats.pattern.to_contiguous(),
        };
        let joined = self
            .old
            .get(self.place + 1)
            .filter(|_| own.is_none())
            .and_then(|next| {
                let ([least, most], read) = (limits(next)?, next.inputs[0]);
                let is_last_use = self.code[read.buffer].role == Role::Work
                    && self.last_uses[read.buffer.0] == Some(self.place + 1);
                let is_alone = read.buffer == floats.buffer
                    && read.pattern.same_padded_dims(&next.output.pattern)
                    && read.pattern.numel() == floats.pattern.numel()
                    && (is_last_use || next.output.buffer == read.buffer);
                let quantization = self
                    .covering(self.place + 1, End::Output)
                    .filter(|_| is_alone)?
                    .clamp(least, most);
                let twin = Twin {
                    floats: next.output,
                    levels: read.carried(floats, &levels)?,
                    quantization,
                };
                Some(Destination {
                    levels,
                    twin,
                    last: self.place + 1,
                })
            });
        joined.or_else(|| {
            let twin = Twin {
                floats: *floats,
                levels,
                quantization: own.or(self.covering(self.place, End::Output))?,
            };
            Some(Destination {
                levels,
                twin,
                last: self.place,
            })
        })
    }

    /// Adds the tasks of `operation`, which is given a tensor for each of `views`.
    pub fn add(
        &mut self,
        views: &[View],
        to: Destination,
        operation: impl FnOnce(&[Tensor<'c>]) -> Result<QuantizedTensor<'c>>,
    ) -> Result {
        let views = [views, &[to.levels]].concat();
        let tasks = self.tracer.trace(self.code, &views, |it| {
            it[it.len() - 1].assign(operation(it)?.levels())
        })?;
        self.code.tasks.extend(tasks);
        self.done = to.last;
        self.twins.remove(&self.old[self.place].output.buffer);
        self.keep(to.twin)
    }

    /// Writes a twin's floats from its levels, and offers those to later tasks.
    pub fn keep(&mut self, twin: Twin) -> Result {
        let reals = |levels: &Tensor<'c>| {
            QuantizedTensor::new(levels.clone(), twin.quantization)?.dequantize()
        };
        let tasks = self
            .tracer
            .trace(self.code, &[twin.levels, twin.floats], |it| {
                it[1].assign(&reals(&it[0])?)
            })?;
        self.code.tasks.extend(tasks);
        self.twins.insert(twin.floats.buffer, twin);
        Ok(())
    }
}
