//! From a task to the text of a function. Layers become calls of the kernels with constant sizes, and
//! the rest become loops over constant strides.

mod bands;
mod indexes;
mod lanes;
mod layers;
mod levels;
mod maps;
mod nest;
mod onnx;
mod setting;
mod step;
mod sums;
mod windows;

use demitasse_core::DType;
use demitasse_core::device::{Kind, Levels};

pub(super) use self::setting::Setting;
use self::step::Lowering;
pub(super) use self::step::{Argument, Overwrite, Step};
use crate::code::{Op, Task};

/// The error is the name of what emitted code lacks.
pub(super) fn lower(task: &Task, setting: &Setting<'_>) -> Result<Step, String> {
    let mut it = Lowering::new(setting.code, task);
    it.step.body = match (task.kind(), task.name()) {
        _ if matches!(task.op, Op::Check(_)) => it.check(),
        _ if matches!(task.op, Op::Kernel(kernel) if kernel.is_users()) => {
            return Err(task.name().into());
        }
        (Kind::Fill, _) => it.fill()?,
        (Kind::Copy, _) => it.copy()?,
        (Kind::Map(member), _) => it.map(member)?,
        (Kind::AddTo | Kind::AddProduct | Kind::MatMul, _) => it.sum_of_products()?,
        (Kind::Lane(member), _) => it.lane(member)?,
        (Kind::Window(member) | Kind::PaddedWindow(member) | Kind::NarrowWeight(member), _) => {
            it.window(member)?
        }
        (Kind::Index(member), _) => it.look_up(member)?,
        (Kind::ArgSort, _) => it.sort()?,
        (Kind::Quantized(member), _) => it.layer(member, setting)?,
        (Kind::Levels(Levels::Round), _) => it.round_to_levels(),
        (Kind::Levels(Levels::Product), _) => it.integer_product(setting)?,
        (_, "quantized_input_gradient") => it.input_gradient("add_input_gradient", setting)?,
        (_, "quantized_depthwise_input_gradient") => {
            it.input_gradient("add_depthwise_input_gradient", setting)?
        }
        (_, "keep_unclipped" | "keep_marked") => it.keep_marked(),
        (_, "mark_positive") => it.mark("!(x <= 0.0)"),
        (_, "mark_within") => {
            let [min, max] = [0, 1].map(|place| it.scalar(place, DType::F32));
            it.mark(&format!("{min} <= x && x <= {max}"))
        }
        _ => it.on_levels()?,
    };
    Ok(it.step)
}
