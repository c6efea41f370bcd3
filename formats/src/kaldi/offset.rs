//! Whether a script's offset points at a whole object. In text, the end of a row or of a line can be
//! read as an object too, and a script that outlived its archive points at such places.

use super::object::{Reading, nested_lists};
use super::syntax::{BINARY, LOOK_BEHIND, is_blank, is_key_byte, is_line_end};
use crate::scanner::{Scanner, parse};
use crate::{Error, Result};

/// Checks what stands before a text object.
pub(super) fn check_start(reading: Reading, key: &str, start: Scanner<'_>) -> Result {
    let before = start.bytes.get(..start.at).unwrap_or_default();
    if before.is_empty() || BINARY.starts_with(start.rest().get(..2).unwrap_or(start.rest())) {
        return Ok(());
    }
    let (up_to_word, blanks) = split_end(before, is_blank);
    let (up_to_key, word) = split_end(up_to_word, is_key_byte);
    if is_bracketed(start) {
        // Posteriors of one frame look like a vector, but those of the key before may not.
        let recent = &before[before.len().saturating_sub(LOOK_BEHIND)..];
        let follows_frames = || recent.array_windows().any(|it| it == b"] [");
        return match word == b"]" || reading.expected.is_none() && follows_frames() {
            true => Err(start.blame(nested_lists())),
            false => Ok(()),
        };
    }
    let is_apart = !blanks.is_empty() || start.peek().is_some_and(|it| it.is_ascii_whitespace());
    let is_key = match word {
        b"" | b"[" | b"]" | b";" => false,
        // A number could as well be an element, so it needs more to speak for it.
        _ if parse::<f32>(word).is_some() => {
            let starts_line = up_to_key.last().is_none_or(|&byte| is_line_end(byte));
            starts_line && (word == key.as_bytes() || reading.expected.is_some())
        }
        _ => true,
    };
    match is_apart && is_key {
        true => Ok(()),
        false => Err(start.blame(stale())),
    }
}

/// Checks that a line of numbers with no key is the whole of its file. Otherwise the file is an
/// archive whose keys are numbers, or a table.
pub(super) fn check_lone(reading: Reading, start: Scanner<'_>, mut end: Scanner<'_>) -> Result {
    end.skip_space();
    if start.rest().starts_with(BINARY) || is_bracketed(start) || reading.peek(&end)?.is_none() {
        return Ok(());
    }
    Err(end.blame_line(fault!(
        Format,
        "more follows the first line: if it is an archive, use Archive or give an offset"
    )))
}

fn is_bracketed(mut start: Scanner<'_>) -> bool {
    start.eat(crate::text::BYTE_ORDER_MARK.as_bytes());
    start.eat_mark("[")
}

fn stale() -> Error {
    fault!(
        Format,
        "the offset does not follow a key: make the script again or, if the archive's keys are \
         other numbers than the script's, say what to expect"
    )
}

/// Splits off the last bytes that pass a test.
fn split_end(bytes: &[u8], test: fn(u8) -> bool) -> (&[u8], &[u8]) {
    let len = bytes.iter().rev().take_while(|&&byte| test(byte)).count();
    bytes.split_at(bytes.len() - len)
}
