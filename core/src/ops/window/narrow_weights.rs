//! Convolutions of f32 inputs with weights of f16, bf16 or i8, which are read where they lie.
//!
//! The tasks have a kind of their own, so that no device which expects one dtype can misread them.

use crate::device::{Kind, Window};
use crate::kernels::conv::conv_narrow_weight;
use crate::ops::fallbacks::unless_declined;
use crate::ops::lanes::is_recorded;
use crate::{Backprop, DType, Operation, Result, Rule, Saves, Tensor};

pub(super) static CONV: Operation = mixed(
    Operation::builtin(
        "conv_narrow_weight",
        Kind::NarrowWeight(Window::Conv),
        conv_narrow_weight::<false>,
    ),
    |step| add_gradient(step, &INPUT_GRADIENT),
);

pub(super) static INPUT_GRADIENT: Operation = mixed(
    Operation::builtin(
        "conv_narrow_weight_input_gradient",
        Kind::NarrowWeight(Window::ConvInputGrad),
        conv_narrow_weight::<true>,
    ),
    |step| add_gradient(step, &CONV),
);

/// The inputs are `x`, a weight that needs no gradient, and perhaps an addend.
const fn mixed(operation: Operation, rule: Rule) -> Operation {
    const SAVES: &[Saves] = &[Saves::input(1), Saves::NOTHING, Saves::NOTHING];
    let operation = operation.own_dtype(0b10).in_place(0b100);
    operation.with_gradient(SAVES, rule)
}

fn add_gradient(step: &Backprop<'_, '_>, transposed: &'static Operation) -> Result {
    if step.wanted() != 0 {
        return step.add(step.grad());
    }
    let inputs = [step.grad(), &step.input(1)?, step.dest()];
    transposed
        .call(&inputs)
        .params(step.params())
        .add_in_place()
}

/// Whether these dtypes may be mixed. Without the narrow dtypes, no code of this file is linked.
#[inline(always)]
pub(in crate::ops) fn is_narrow(weight: &Tensor<'_>, x: &Tensor<'_>) -> bool {
    let is = |dtype: DType| weight.dtype() == dtype;
    ((const { DType::F16.is_built() } && is(DType::F16))
        || (const { DType::BF16.is_built() } && is(DType::BF16))
        || (const { DType::I8.is_built() } && is(DType::I8)))
        && x.dtype() == DType::F32
}

/// Runs `f` with an operation and its weight. That is `plain`, unless the weight is narrow. A narrow
/// one that needs a gradient, or whose device declines `narrow`, is cast to f32.
#[inline(always)]
pub(super) fn with_weight<'c, T>(
    x: &Tensor<'c>,
    weight: &Tensor<'c>,
    [plain, narrow]: [&'static Operation; 2],
    f: impl Fn(&'static Operation, &Tensor<'c>) -> Result<T>,
) -> Result<T> {
    if !is_narrow(weight, x) {
        return f(plain, weight);
    }
    let widened = || f(plain, &weight.cast(DType::F32)?);
    match is_recorded(&[weight]) {
        true => widened(),
        false => unless_declined(f(narrow, weight), widened),
    }
}
