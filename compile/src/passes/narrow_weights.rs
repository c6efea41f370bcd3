//! Has the gradient of an int8 layer's input read the levels of the weights where they lie.
//!
//! Backward casts the levels, scales them, and runs the gradient of a float layer, which suits a host.
//! Here the three become one task. It is a [`Window::ConvInputGrad`] on images whose channels are last,
//! with the scales as a third input, before the addend.

#![allow(unsafe_code)]

use std::slice;

use demitasse_core::capture::{self, Kernel};
use demitasse_core::device::{self, Kind, Map, Operand, Params, SumParams, Window};
use demitasse_core::{DType, Result, error};
use demitasse_kernels::int8::{self, ScaledWeights};
use demitasse_kernels::{Convolution, SizeError};

use super::edit::{Edit, Place, between, sweep};
use crate::code::{Code, Role, Task, View};
use crate::facts::{ALPHA, Number};

const GRADIENT: Kernel = Kernel::new(
    "quantized_input_gradient",
    Kind::Custom,
    // SAFETY: the caller's promise.
    |task| unsafe { run(task, int8::add_input_gradient) },
    0b1000,
);
const DEPTHWISE_GRADIENT: Kernel = Kernel::new(
    "quantized_depthwise_input_gradient",
    Kind::Custom,
    // SAFETY: the caller's promise.
    |task| unsafe { run(task, int8::add_depthwise_input_gradient) },
    0b1000,
);

pub(super) fn keep_weights_narrow(code: &mut Code) {
    sweep(code, |edit, place| {
        let float = as_convolution(&edit[place])?;
        let [cast, scaling] = widening(edit, &float.inputs[1], place)?;
        let narrow = narrowed(edit.code, &float, &edit[cast], &edit[scaling])?;
        let is_changed = |view| edit.writer(view, between(cast, place)).is_some();
        if narrow.inputs[1..3].iter().any(is_changed) {
            return None;
        }
        for place in [cast, scaling, place] {
            edit.take(place);
        }
        edit.put(latest_place(edit, &narrow, place), narrow);
        Some(())
    });
}

/// The task as the gradient of a convolution's input. A product is that of one with a single tap.
fn as_convolution(task: &Task) -> Option<Task> {
    match task.kind() {
        Kind::Window(Window::ConvInputGrad) | Kind::PaddedWindow(Window::ConvInputGrad) => {
            Some(task.clone())
        }
        Kind::MatMul if task.inputs.len() == 2 && task.number(ALPHA) == Number::ONE => {
            if SumParams::of(&task.params).transposes() != [false; 2] {
                return None;
            }
            let with_one_tap = |view: &View| match *view.pattern.dims() {
                [rows, columns] => Some(view.with(view.pattern.view(&[rows, columns, 1]).ok()?)),
                _ => None,
            };
            let inputs = task
                .inputs
                .iter()
                .map(with_one_tap)
                .collect::<Option<_>>()?;
            // The strides and the dilations.
            let params = [0, 1, 4, 5]
                .into_iter()
                .fold(Params::NONE, |params, word| params.with_word(word, 1));
            Some(Task::new(
                GRADIENT,
                params,
                inputs,
                with_one_tap(&task.output)?,
            ))
        }
        _ => None,
    }
}

/// The tasks that cast levels to these weights and then scale them in place, for this reader alone.
fn widening(edit: &Edit, weights: &View, reader: Place) -> Option<[Place; 2]> {
    let uses = Vec::from_iter(edit.uses(weights.buffer).iter().copied().take(4));
    let [cast, scaling, last] = uses.try_into().ok()?;
    let (reals, dtype) = (edit[cast].output, |view: &View| {
        edit.code[view.buffer].dtype
    });
    let is_widening = last == reader
        && edit.code[weights.buffer].role == Role::Work
        && dtype(weights) == DType::F32
        && reals.buffer == weights.buffer
        && edit[cast].kind() == Kind::Map(Map::Cast)
        && dtype(&edit[cast].inputs[0]) == DType::I8
        && edit[scaling].kind() == Kind::Map(Map::Mul)
        && edit[scaling].output.coincides(&reals)
        && matches!(&edit[scaling].inputs[..], [a, b] if a.coincides(&reals) && b.buffer != a.buffer);
    is_widening.then_some([cast, scaling])
}

/// `None` unless every operand lies as the loops for levels need.
fn narrowed(code: &Code, float: &Task, cast: &Task, scaling: &Task) -> Option<Task> {
    let levels = float.inputs[1].carried(&cast.output, &cast.inputs[0])?;
    let scales = scaling.inputs[1];
    let mut inputs = vec![float.inputs[0], levels, scales];
    inputs.extend(float.inputs.get(2));
    let task = Task::new(GRADIENT, float.params, inputs, float.output);

    let (_, strides) = task.window(code, Window::ConvInputGrad)?;
    let (geometry, float_strides) = float.window(code, Window::ConvInputGrad)?;
    let sizes = capture::convolution(&geometry);
    let (height, width) = (sizes.height, sizes.width);
    let output = [sizes.batch, sizes.out_channels, height.output, width.output];
    let input = [sizes.batch, sizes.in_channels, height.input, width.input];
    let filters = [
        sizes.out_channels,
        geometry.input_channels,
        height.kernel,
        width.kernel,
    ];
    let mut axes = (scales.pattern.padded_dims().iter()).zip(cast.output.pattern.padded_strides());
    let is_per_filter = scales.pattern.numel() == sizes.out_channels
        && axes.any(|(&dim, &stride)| dim == sizes.out_channels && stride == float_strides[1][0]);
    let fits = (is_per_filter || scales.pattern.numel() == 1)
        && scales.pattern.is_contiguous()
        && is_dense(output, strides[0], CHANNELS_LAST)
        && is_dense(input, *strides.last()?, CHANNELS_LAST);
    let kernel = match fits {
        true if filters[1] == 1 && is_dense(filters, strides[1], FILTERS_LAST) => {
            DEPTHWISE_GRADIENT
        }
        true if is_dense(filters, strides[1], CHANNELS_LAST) => GRADIENT,
        _ => return None,
    };
    Some(Task::new(kernel, task.params, task.inputs, task.output))
}

/// Orders of the four axes of an operand in memory, from the innermost out.
const CHANNELS_LAST: [usize; 4] = [1, 3, 2, 0];
const FILTERS_LAST: [usize; 4] = [0, 1, 3, 2];

fn is_dense(dims: [usize; 4], strides: [isize; 4], order: [usize; 4]) -> bool {
    let mut step = 1;
    order.into_iter().all(|axis| {
        let is_next = dims[axis] == 1 || strides[axis] == step;
        step *= dims[axis] as isize;
        is_next
    })
}

/// After the other readers of the output's gradient, such as the sum for the bias, if it can wait for
/// them. Emitted code can then write the input's gradient over the output's.
fn latest_place(edit: &Edit, task: &Task, place: Place) -> Place {
    let Some(last) = edit
        .last_use(task.inputs[0].buffer)
        .filter(|&last| last > place)
    else {
        return place;
    };
    let range = between(place, last + 1);
    let is_held = edit.dependency(task, range.clone()).is_some()
        || edit.is_state(&task.output) && edit.last_check(range).is_some();
    // Tasks that were moved there already stay where they are.
    match edit.place_after(last) {
        after if !is_held && after == last + 1 => after,
        _ => place,
    }
}

type Loops = fn(&Convolution, &ScaledWeights, &[f32], &mut [f32]) -> Result<(), SizeError>;

/// # Safety
///
/// As for any kernel. The task is one that [`narrowed`] made.
unsafe fn run(task: &device::Task<'_>, loops: Loops) -> Result {
    fn span<T>(operand: &Operand<'_>) -> (*mut T, usize) {
        (operand.first(), operand.pattern().numel())
    }
    let misfit = || error!(Shape, "the operands' sizes do not fit each other");
    let (Some(geometry), [output, levels, scales, addend @ ..]) = (
        capture::geometry(task, Window::ConvInputGrad),
        task.inputs(),
    ) else {
        return Err(misfit());
    };
    let (output, levels, scales) = (span(output), span(levels), span(scales));
    let input = span::<f32>(task.output());
    // SAFETY: each operand is dense, and only the addend shares elements with the result. That is
    // initialised, as the addend or once it is zeroed.
    let outcome = unsafe {
        if addend.is_empty() {
            input.0.write_bytes(0, input.1);
        }
        let weights = ScaledWeights {
            levels: slice::from_raw_parts(levels.0, levels.1),
            scales: slice::from_raw_parts(scales.0, scales.1),
        };
        loops(
            &capture::convolution(&geometry),
            &weights,
            slice::from_raw_parts(output.0, output.1),
            slice::from_raw_parts_mut(input.0, input.1),
        )
    };
    outcome.map_err(|_| misfit())
}
