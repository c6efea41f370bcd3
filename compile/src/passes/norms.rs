//! Folds a frozen scale and shift for each channel, as of a batch norm in evaluation, into the frozen
//! weight and bias of the product or convolution before it.

use demitasse_core::DType;
use demitasse_core::device::{Kind, Map, SumParams};
use demitasse_core::pattern::Pattern;

use super::edit::{Edit, Place, sweep};
use crate::code::{Code, Role, Task, View};
use crate::facts::{ALPHA, BETA, Number, varies_only_along};

pub(super) fn fold_norms(code: &mut Code, frozen: &[bool]) {
    // The buffers that this pass adds are derived, and so frozen.
    let is_frozen = |view: &View| frozen.get(view.buffer.0).is_none_or(|&it| it);
    sweep(code, |edit, place| {
        let norm = edit[place].clone();
        let (sums, numbers) = norm.inputs.split_first()?;
        let (scale, shift) = scale_and_shift(&norm)?;
        let head = edit.sole_source(sums, place)?;
        let layer = edit[head].clone();
        let [channels, filters] = channel_raxes(&layer)?;
        let is_per_channel = |view: &View| varies_only_along(&view.pattern, channels);
        let fits = matches!(edit.code[sums.buffer].dtype, DType::F32 | DType::F64)
            && norm.output.pattern.same_padded_dims(&sums.pattern)
            && norm.varying == [None; 3]
            && layer.inputs[1..].iter().chain(numbers).all(is_frozen)
            && layer.inputs[2..].iter().chain(numbers).all(is_per_channel);
        if !fits {
            return None;
        }

        // The norm's own kernel makes the new weight, without its shift, and the new bias.
        let (mut inputs, mut setup) = (layer.inputs[..2].to_vec(), Vec::new());
        let mut derive = |inputs: Vec<View>| {
            let dims = inputs
                .iter()
                .try_fold(Pattern::SCALAR, |all, it| all.broadcast(&it.pattern));
            let (pattern, dtype) = (dims.ok()?.to_contiguous(), edit.code[sums.buffer].dtype);
            let buffer = edit.code.add_buffer(dtype, pattern.numel(), Role::Derived);
            let output = View { buffer, pattern };
            setup.push(Task {
                inputs,
                output,
                ..norm
            });
            Some(output)
        };
        if let Some(scale) = scale {
            inputs[1] = derive(vec![inputs[1], along(&scale, filters)?])?;
        }
        inputs.extend(match layer.inputs.get(2) {
            Some(bias) => Some(derive([&[*bias], numbers].concat())?),
            None => shift,
        });
        fold(edit, [head, place], inputs)?;
        edit.code.setup.extend(setup);
        Some(())
    });
}

/// What a task multiplies its first input by, and then adds, if it does no more.
fn scale_and_shift(task: &Task) -> Option<(Option<View>, Option<View>)> {
    match (task.kind(), task.inputs.as_slice()) {
        (Kind::AddProduct, &[_, scale, shift]) if has_unit_weights(task) => {
            Some((Some(scale), Some(shift)))
        }
        (Kind::Map(Map::Mul), &[_, scale]) => Some((Some(scale), None)),
        (Kind::Map(Map::Add), &[_, shift]) => Some((None, Some(shift))),
        _ => None,
    }
}

fn has_unit_weights(task: &Task) -> bool {
    task.number(ALPHA) == Number::ONE && task.number(BETA) == Number::ONE
}

/// The raxis of the output channels in a layer's result, and in its weight.
fn channel_raxes(layer: &Task) -> Option<[usize; 2]> {
    match layer.kind() {
        Kind::MatMul if has_unit_weights(layer) => {
            Some([0, usize::from(SumParams::of(&layer.params).transposes()[1])])
        }
        // Its dtype could not hold the scaled weight.
        Kind::NarrowWeight(_) => None,
        _ => layer.channel_raxis().map(|raxis| [raxis, raxis + 1]),
    }
}

/// A view with one axis that is not trivial, with that axis at `raxis`.
fn along(view: &View, raxis: usize) -> Option<View> {
    let mut dims = vec![1; raxis + 1];
    dims[0] = view.pattern.numel();
    Some(view.with(view.pattern.view(&dims).ok()?))
}

fn fold(edit: &mut Edit, [layer, norm]: [Place; 2], inputs: Vec<View>) -> Option<()> {
    let moved = edit[layer].on(edit[layer].inputs.clone(), edit[norm].output)?;
    edit.join(layer, norm, Task { inputs, ..moved })
}
