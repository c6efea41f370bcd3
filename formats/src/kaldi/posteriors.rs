//! Telling text posteriors of one frame from a vector. Kaldi writes the frame as `[ 3 1 ] `, with a
//! space after it, and the vector as ` [ 3 1 ]`.

use super::syntax::{LOOK_BEHIND, is_line_end};
use crate::scanner::{Scanner, parse};

/// Whether the brackets from `start` to `end` are spelled as a frame that ends its line, and the
/// object before them does not show that the archive holds something else.
pub(super) fn could_be_one_frame(start: Scanner<'_>, end: &Scanner<'_>) -> bool {
    let ends_line = matches!(end.rest(), [b' '] | [b' ', b'\r' | b'\n', ..]);
    if !(ends_line && start.bytes.get(start.at..=end.at).is_some_and(is_frame)) {
        return false;
    }
    let recent = start.at.saturating_sub(LOOK_BEHIND)..start.at;
    let recent = start.bytes.get(recent).unwrap_or_default();
    let Some(close) = recent.iter().rposition(|&byte| byte == b']') else {
        return true;
    };
    let is_start = |&byte: &u8| byte == b'[' || is_line_end(byte);
    let open = recent.iter().take(close).rposition(is_start);
    open.is_none_or(|open| recent.get(open..close + 2).is_some_and(is_frame))
}

/// A frame has pairs of a whole number and a weight.
fn is_frame(text: &[u8]) -> bool {
    let Some(pairs) = text
        .strip_prefix(b"[ ")
        .and_then(|it| it.strip_suffix(b" ] "))
    else {
        return false;
    };
    let mut words = pairs.split(|&byte| byte == b' ');
    while let Some(id) = words.next() {
        if parse::<i32>(id).is_none() || words.next().is_none() {
            return false;
        }
    }
    true
}
