//! Drops the tasks whose results nothing reads.

use super::edit::Edit;
use crate::code::Code;

pub(super) fn drop_dead_work(code: &mut Code) {
    let mut edit = Edit::new(code);
    // Backwards, since dropping a task may leave its inputs unread.
    for place in edit.places().into_iter().rev() {
        if !edit[place].can_fail() && edit.readers(place).is_some_and(|them| them.is_empty()) {
            edit.take(place);
        }
    }
}
