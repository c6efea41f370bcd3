//! An archive: keys, each followed by an object.

use demitasse_core::DType;

use super::object::{Object, Reading};
use super::syntax::{BINARY, next_key};
use crate::scanner::Scanner;
use crate::{Array, FileKind, Result};

/// The arrays of an `.ark` file, in order. Binary and text objects may be mixed. It ends after the
/// first error.
#[derive(Clone)]
pub struct Archive<'a> {
    rest: Option<Scanner<'a>>,
    expected: Option<Object>,
    /// Whether the first object that is not empty is one integer. It is found on first need.
    holds_single_integers: Option<bool>,
    bytes: &'a [u8],
}

impl<'a> Archive<'a> {
    /// An iterator over these bytes, which reads them as it goes.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self {
            rest: Some(Scanner::new(bytes, 0)),
            expected: None,
            holds_single_integers: None,
            bytes,
        }
    }

    /// Reads every object as this, and refuses any other. Otherwise each one's type is guessed.
    #[must_use]
    pub fn expecting(self, object: Object) -> Self {
        let expected = Some(object);
        Self { expected, ..self }
    }

    /// In binary, the integer 0 has the bytes of an empty vector. The other objects tell which it is.
    fn holds_single_integers(&mut self) -> bool {
        *self.holds_single_integers.get_or_insert_with(|| {
            let mut file = Scanner::new(self.bytes, 0);
            let mut guesses = core::iter::from_fn(|| next_object(&mut file, None)?.ok());
            (guesses.find(|(_, it)| it.dims() != [0])).is_some_and(|(_, it)| it.dims().is_empty())
        })
    }
}

impl<'a> Iterator for Archive<'a> {
    type Item = Result<Array<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        let start = self.rest.take()?;
        let mut file = start;
        let mut found = next_object(&mut file, self.expected)?;
        if let (Ok((true, guess)), None) = (&found, self.expected)
            && guess.dims() == [0]
            && guess.dtype == Ok(DType::I32)
            && self.holds_single_integers()
        {
            file = start;
            found = next_object(&mut file, Some(Object::Integer))?;
        }
        self.rest = found.is_ok().then_some(file);
        Some(found.map(|(_, array)| array).map_err(|error| {
            let error = FileKind::KaldiArchive.explain(error, start.rest());
            error.during(&"kaldi::Archive")
        }))
    }
}

/// The array after the next key, and whether it is binary.
fn next_object<'a>(
    file: &mut Scanner<'a>,
    expected: Option<Object>,
) -> Option<Result<(bool, Array<'a>)>> {
    Some(next_key(file)?.and_then(|key| {
        // One space or tab belongs to the key, and a line's end to the object.
        let _ = file.eat(b" ") || file.eat(b"\t");
        let (is_binary, is_whole) = (file.rest().starts_with(BINARY), true);
        Ok((is_binary, Reading { expected, is_whole }.object(file, key)?))
    }))
}

impl core::iter::FusedIterator for Archive<'_> {}

impl core::fmt::Debug for Archive<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Archive").finish_non_exhaustive()
    }
}
