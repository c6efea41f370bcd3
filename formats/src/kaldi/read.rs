//! One object, in whichever form it has.

use super::object::{Object, Reading};
use super::syntax::BINARY;
use super::{binary, text};
use crate::kind::explain_by_signature;
use crate::scanner::Scanner;
use crate::text::BYTE_ORDER_MARK;
use crate::{Array, Result, Text};

impl Reading {
    /// The object that starts here.
    pub fn object<'a>(self, file: &mut Scanner<'a>, key: &'a str) -> Result<Array<'a>> {
        let start = *file;
        let array = if file.eat(BINARY) {
            binary::object(file, self)
        } else if BINARY.starts_with(file.rest()) {
            Err(file.blame(fault!(Truncated, "the file ends before the object")))
        } else {
            file.eat(BYTE_ORDER_MARK.as_bytes());
            text::object(file, self).map_err(|error| explain_by_signature(error, start.rest()))
        };
        let name = Text::plain(key);
        let checked = array.and_then(|array| match (Object::of(&array), self.expected) {
            (found, Some(expected)) if found != expected => Err(start.blame(fault!(
                Format,
                "it is {}, but {} was expected",
                found.name(),
                expected.name()
            ))),
            _ => Ok(Array { name, ..array }),
        });
        checked.map_err(|error| error.about(&key))
    }
}
