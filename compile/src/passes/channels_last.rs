//! Lays out the values around frozen convolutions with their channels last, as the device reads and
//! writes them once it has packed the weights.
//!
//! The layout spreads from each such convolution through pools and elementwise work, as far as every
//! task that uses a value is as fast on it. Where it stops, that task or the convolution transposes.

use demitasse_core::device::{Geometry, Kind, Packer};
use demitasse_core::pattern::Pattern;

use super::edit::{Edit, Place};
use crate::code::{Code, Task, View};
use crate::packs::packing_of;

/// With fewer channels, elementwise work would be slow to transpose.
const LEAST_CHANNELS: usize = 8;

pub(super) fn put_channels_last(code: &mut Code, packer: &dyn Packer) {
    let mut edit = Edit::new(code);
    let is_packed_conv = |code: &Code, task: &Task| {
        task.channel_raxis().is_some() && packing_of(packer, code, task).is_some()
    };
    let mut is_settled = vec![false; edit.code.buffers.len()];
    let mut pending = Vec::new();
    for place in edit.places().into_iter().rev() {
        if is_packed_conv(edit.code, &edit[place]) {
            pending.extend(around_window(edit.code, &edit[place]));
        }
    }
    while let Some((view, layout)) = pending.pop() {
        // The patterns that wait here are of buffers that have not changed, since each does so once.
        if is_settled[view.buffer.0] || !edit.is_temporary(&view) {
            continue;
        }
        is_settled[view.buffer.0] = true;
        let takes_any = |code: &Code, task: &Task| {
            task.is_pool() || task.kind() == Kind::AddTo || is_packed_conv(code, task)
        };
        if edit.rearrange(&view, layout, takes_any).is_some() {
            for &place in edit.uses(view.buffer) {
                pending.extend(neighbours(&edit, place, &view));
            }
        }
    }
}

/// The input and the output of a convolution or a pool, each with the layout that it should have.
fn around_window(code: &Code, task: &Task) -> Vec<(View, Pattern)> {
    let geometry = task.inspect(code, |task| {
        Geometry::of(task).or_else(|| Geometry::of_padded(task))
    });
    let raxis = geometry.expect("it is a window").spatial_axes();
    let with_layout = |view: View| {
        let (rank, axis) = (
            view.pattern.rank() as isize,
            view.pattern.rank().checked_sub(1 + raxis)? as isize,
        );
        let there = Vec::from_iter((0..rank).filter(|&it| it != axis).chain([axis]));
        let back = Vec::from_iter((0..axis).chain([rank - 1]).chain(axis..rank - 1));
        let layout = view
            .pattern
            .permute(&there)
            .ok()?
            .to_contiguous()
            .permute(&back)
            .ok()?;
        (view.pattern.dim(axis).ok()? >= LEAST_CHANNELS).then_some((view, layout))
    };
    [task.output, task.inputs[0]]
        .into_iter()
        .filter_map(with_layout)
        .collect()
}

/// The values that the task at `place` would like laid out as the buffer of `settled` now is.
fn neighbours(edit: &Edit, place: Place, settled: &View) -> Vec<(View, Pattern)> {
    let task = &edit[place];
    if task.is_pool() {
        return around_window(edit.code, task);
    }
    let is_full = |view: &&View| view.pattern.same_padded_dims(&task.output.pattern);
    let own = (task.views().filter(is_full)).find(|view| view.buffer == settled.buffer);
    match own.filter(|_| task.is_elementwise()) {
        Some(own) => {
            let layout = own.pattern.compacted_positive();
            task.views()
                .filter(is_full)
                .map(|&view| (view, layout))
                .collect()
        }
        None => Vec::new(),
    }
}
