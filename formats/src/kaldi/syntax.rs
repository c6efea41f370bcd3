//! The marks, keys and separators that archives and scripts share.

use crate::Result;
use crate::scanner::Scanner;
use crate::text::BYTE_ORDER_MARK;

/// What a binary object starts with.
pub(super) const BINARY: &[u8] = b"\0B";

/// Each binary integer follows a byte with its size.
pub(super) const INT_SIZE: u8 = 4;

/// The bytes before an object that its reader should have.
pub(super) const LOOK_BEHIND: usize = 256;

pub(super) fn is_line_end(byte: u8) -> bool {
    byte == b'\n' || byte == b'\r'
}

pub(super) fn is_blank(byte: u8) -> bool {
    byte == b' ' || byte == b'\t'
}

pub(super) fn is_key_byte(byte: u8) -> bool {
    byte != b' ' && !byte.is_ascii_control()
}

/// The next key of an archive or a script, unless only blank lines are left.
pub(super) fn next_key<'a>(file: &mut Scanner<'a>) -> Option<Result<&'a str>> {
    file.skip_space();
    // Files that were joined have a mark at each seam.
    while file.eat(BYTE_ORDER_MARK.as_bytes()) {
        file.skip_space();
    }
    let start = *file;
    let error = match start.rest() {
        [] => return None,
        [b'{', b'\r' | b'\n', ..] => fault!(Format, "expected a key, and found JSON"),
        [0, b'B', ..] | [b'[', b' ' | b'\t' | b'\r' | b'\n', ..] => fault!(
            Format,
            "an object with no key: read a lone one with Entry::new"
        ),
        _ => match (str::from_utf8(file.take_while(is_key_byte)), file.peek()) {
            (_, None) => fault!(Truncated, "the file ends in a key"),
            (Ok(key), Some(next)) if next.is_ascii_whitespace() => return Some(Ok(key)),
            _ => fault!(Format, "expected a key in UTF-8, and then a space"),
        },
    };
    Some(Err(start.blame(error)))
}
