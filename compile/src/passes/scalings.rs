//! Joins to an integer product the cast, the scales and the bias that make its sums real numbers.

use demitasse_core::DType;
use demitasse_core::device::{Kind, Levels, Map};
use demitasse_core::pattern::Pattern;

use super::edit::{Edit, Place, sweep};
use crate::code::{Code, Role, View};
use crate::facts::varies_only_along;

/// The places of these among a [`Levels::Product`]'s inputs.
const MULTIPLIERS: usize = 4;
const BIAS: usize = 5;

pub(super) fn scale_products(code: &mut Code) {
    sweep(code, |edit, place| {
        (0..edit[place].inputs.len()).find_map(|input| join(edit, place, input))
    });
}

/// Has the product that makes an input of the task at `place` do that task's work too.
fn join(edit: &mut Edit, place: Place, input: usize) -> Option<()> {
    let task = &edit[place];
    let Kind::Map(map @ (Map::Cast | Map::Mul | Map::Add)) = task.kind() else {
        return None;
    };
    let (head, output) = (edit.sole_source(&task.inputs[input], place)?, task.output);
    if edit[head].kind() != Kind::Levels(Levels::Product)
        || edit.code[output.buffer].dtype != DType::F32
    {
        return None;
    }
    let mut joined = edit[head].on(edit[head].inputs.clone(), output)?;
    let one = Role::Constant(1f32.to_ne_bytes().into());
    let other = || as_vector(task.inputs.get(1 - input)?);
    match (map, joined.inputs.len()) {
        (Map::Cast, MULTIPLIERS) => {
            let buffer = edit.code.add_buffer(DType::F32, 1, one);
            joined.inputs.push(edit.code.whole(buffer));
        }
        (Map::Mul, BIAS) if edit.code[joined.inputs[MULTIPLIERS].buffer].role == one => {
            joined.inputs[MULTIPLIERS] = other()?;
        }
        (Map::Add, BIAS) => {
            let outputs = joined.inputs[1].pattern.dims()[0];
            (joined.inputs).push(other().filter(|it| it.pattern.numel() == outputs)?);
        }
        _ => return None,
    }
    edit.join(head, place, joined)
}

/// A view that is one number, or one for each place on the last axis, as a contiguous vector.
fn as_vector(view: &View) -> Option<View> {
    let pattern = &view.pattern;
    let vector = Pattern::new(&[pattern.numel()], &[1], pattern.offset()).ok()?;
    (varies_only_along(pattern, 0) && pattern.is_contiguous()).then(|| view.with(vector))
}
