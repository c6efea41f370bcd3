//! Keeps one bit of each value where a gradient needs only its sign, or whether it was clipped.
//!
//! The bit of element `i` is bit `i % 8` of byte `i / 8`, and is set where the gradient passes.

#![allow(unsafe_code)]

use std::slice;

use demitasse_core::capture::Kernel;
use demitasse_core::device::{self, Kind, Map, MapParams, Params};
use demitasse_core::{DType, Result};

use super::edit::{Edit, Place, between, sweep};
use crate::code::{Code, Op, Role, Task};

/// A value that is idle for no more than this many tasks is as good as in use.
const SHORT_WAIT: usize = 4;

const MARK_POSITIVE: Kernel = Kernel::new("mark_positive", Kind::Custom, mark_positive, 0);
const MARK_WITHIN: Kernel = Kernel::new("mark_within", Kind::Custom, mark_within, 0);
const KEEP_MARKED: Kernel = Kernel::new("keep_marked", Kind::Custom, keep_marked, 1);

pub(super) fn keep_bits(code: &mut Code) {
    sweep(code, |edit, place| match edit[place].kind() {
        Kind::Map(Map::ReluGrad) => mark_ahead(edit, place, MARK_POSITIVE),
        Kind::Map(Map::ClampGrad) => mark_ahead(edit, place, MARK_WITHIN),
        // Quantised layers keep such bits already, but their own kernel cannot work in place.
        Kind::Custom if edit[place].is_pure() && edit[place].name() == "keep_unclipped" => {
            let task = edit[place].clone();
            edit.put(
                place,
                Task {
                    op: Op::Kernel(KEEP_MARKED),
                    ..task
                },
            );
            Some(())
        }
        _ => None,
    });
}

fn mark_ahead(edit: &mut Edit, place: Place, marker: Kernel) -> Option<()> {
    let task = edit[place].clone();
    let &[gradient, saved] = task.inputs.as_slice() else {
        return None;
    };
    let written = edit
        .last_write(saved.buffer)
        .filter(|&written| written < place)?;
    let idle_from = *edit.uses(saved.buffer).range(..place).next_back()?;
    let fits = edit.code[saved.buffer].dtype == DType::F32
        && edit.dies_at(&saved, place)
        && edit.has_more_than(SHORT_WAIT, between(idle_from, place))
        && task.views().all(|view| {
            view.pattern.is_contiguous() && view.pattern.same_padded_dims(&saved.pattern)
        });
    if !fits {
        return None;
    }
    let bytes = saved.pattern.numel().div_ceil(8);
    let bits = edit.code.add_buffer(DType::I8, bytes, Role::Work);
    let bits = edit.code.whole(bits);
    let mark = Task {
        varying: task.varying,
        ..Task::new(marker, task.params, vec![saved], bits)
    };
    edit.put(edit.place_after(written), mark);
    edit.put(
        place,
        Task::new(KEEP_MARKED, Params::NONE, vec![gradient, bits], task.output),
    );
    Some(())
}

unsafe fn mark_positive(task: &device::Task<'_>) -> Result {
    // SAFETY: the caller's promise.
    unsafe { mark(task, |y| y > 0.0 || y.is_nan()) }
}

unsafe fn mark_within(task: &device::Task<'_>) -> Result {
    let [min, max] = MapParams::of(task.params()).scalars::<f32, 2>();
    // SAFETY: the caller's promise.
    unsafe { mark(task, |x| (min..=max).contains(&x)) }
}

/// # Safety
///
/// The input is contiguous f32, and the output has a bit for each of its elements.
unsafe fn mark(task: &device::Task<'_>, passes: impl Fn(f32) -> bool) -> Result {
    let (input, bits) = (&task.inputs()[0], task.output().first::<u8>());
    // SAFETY: a contiguous pattern is exactly its span, and an input is initialised.
    let values = unsafe { slice::from_raw_parts(input.first::<f32>(), input.pattern().numel()) };
    for (index, values) in values.chunks(8).enumerate() {
        let byte = (values.iter().rev()).fold(0, |byte, &it| byte << 1 | u8::from(passes(it)));
        // SAFETY: the caller's promise.
        unsafe { bits.add(index).write(byte) };
    }
    Ok(())
}

/// # Safety
///
/// The first input and the output are contiguous f32 of one size, and the second has their bits.
unsafe fn keep_marked(task: &device::Task<'_>) -> Result {
    let (gradient, bits) = (
        task.inputs()[0].first::<f32>(),
        task.inputs()[1].first::<u8>(),
    );
    let kept = task.output().first::<f32>();
    for index in 0..task.output().pattern().numel() {
        // SAFETY: the caller's promise. In place, an element is read before it is written.
        unsafe {
            let passes = *bits.add(index / 8) >> (index % 8) & 1 == 1;
            kept.add(index)
                .write(if passes { *gradient.add(index) } else { 0.0 });
        }
    }
    Ok(())
}
