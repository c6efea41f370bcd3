//! Updates each weight as soon as its gradient is there, so that gradients need not wait together.

use super::edit::sweep;
use crate::code::Code;

pub(super) fn update_early(code: &mut Code) {
    sweep(code, |edit, place| {
        let task = &edit[place];
        if !edit.is_state(task.written()?) || task.can_fail() {
            return None;
        }
        let earliest = edit.dependency(task, 0..place)?;
        let earliest = earliest.max(edit.last_check(..place).unwrap_or(earliest));
        edit.hoist(place, earliest).map(drop)
    });
}
