//! A script: lines that each give a key, a file, an offset and perhaps a range.

use core::ops::RangeInclusive;

use super::binary::{PLAIN, as_matrix};
use super::object::{Object, Reading};
use super::offset;
use super::syntax::{is_line_end, next_key};
use crate::array::{Dims, Layout};
use crate::scanner::Scanner;
use crate::{Array, FileKind, Result};

/// Kaldi lets a range of rows end this far past the last, since segments' times are rounded.
const OVERRUN: usize = 3;

/// The entries of an `.scp` file, in order. It ends after the first error.
///
/// A line is a key and then `path`, `path:offset`, or either with a range such as `[0:9]`,
/// `[0:9,13:25]` or `[:,13:25]`. A command, such as `gunzip -c feats.gz |`, is an error.
#[derive(Clone)]
pub struct Script<'a> {
    rest: Option<Scanner<'a>>,
    expected: Option<Object>,
}

impl<'a> Script<'a> {
    /// An iterator over these bytes, which reads them as it goes.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self {
            rest: Some(Scanner::new(bytes, 0)),
            expected: None,
        }
    }

    /// Has every entry [expect](Entry::expecting) this.
    #[must_use]
    pub fn expecting(self, object: Object) -> Self {
        let expected = Some(object);
        Self { expected, ..self }
    }
}

impl<'a> Iterator for Script<'a> {
    type Item = Result<Entry<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut file = self.rest.take()?;
        let (start, expected) = (file, self.expected);
        let entry = next_key(&mut file)?.and_then(|key| {
            let location = file.take_while(|byte| !is_line_end(byte));
            let location = str::from_utf8(location).map_err(|_| fault!(Format, "it is not UTF-8"));
            let entry = location.and_then(|location| Entry::parse(key, location));
            let entry = entry.map(|entry| Entry { expected, ..entry });
            entry.map_err(|error| error.about(&key))
        });
        self.rest = entry.is_ok().then_some(file);
        Some(entry.map_err(|error| {
            let error = crate::kind::explain_by_signature(error, start.rest());
            file.blame_line(error).during(&"kaldi::Script")
        }))
    }
}

impl core::iter::FusedIterator for Script<'_> {}

impl core::fmt::Debug for Script<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Script").finish_non_exhaustive()
    }
}

/// Where one key's array lies.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry<'a> {
    /// The name that the array gets.
    pub key: &'a str,
    /// The file. As in Kaldi, a relative path starts at the current folder.
    pub path: &'a str,
    /// Where the object starts, after its key in the archive.
    pub offset: usize,
    /// Which rows of a matrix, or elements of a vector.
    pub rows: Option<RangeInclusive<usize>>,
    /// Which columns of a matrix.
    pub columns: Option<RangeInclusive<usize>>,
    pub(super) expected: Option<Object>,
}

impl<'a> Entry<'a> {
    /// The entry for a key and the rest of its line. With a plain path, it reads a file that holds
    /// one object and no key, such as `lda.mat`.
    pub fn new(key: &'a str, location: &'a str) -> Result<Self> {
        Self::parse(key, location).map_err(|error| error.about(&key).during(&"kaldi::Entry"))
    }

    /// Reads the object as this, and refuses any other. Otherwise its type is guessed.
    #[must_use]
    pub fn expecting(self, object: Object) -> Self {
        let expected = Some(object);
        Self { expected, ..self }
    }

    pub(super) fn parse(key: &'a str, location: &'a str) -> Result<Self> {
        let mut path = location.trim_ascii();
        let (mut offset, mut rows, mut columns) = (0, None, None);
        let command = || {
            fault!(
                Unsupported,
                "this is a command, and none is ever run: write its output to a file"
            )
        };
        if path.starts_with('|') || path.ends_with('|') {
            return Err(command());
        }
        if let Some((before, ranges)) = path.strip_suffix(']').and_then(|p| p.rsplit_once('[')) {
            let (first, second) = ranges.split_once(',').unwrap_or((ranges, ":"));
            (path, rows, columns) = (before.trim_ascii_end(), range(first)?, range(second)?);
        }
        let is_open = |(before, range): (&str, &str)| {
            split_offset(before).is_some() && range.bytes().all(|b| b"0123456789:, ".contains(&b))
        };
        if path.ends_with(':') || path.rsplit_once('[').is_some_and(is_open) {
            return Err(fault!(Truncated, "the offset or the range is cut short"));
        }
        if let Some((before, digits)) = split_offset(path) {
            (path, offset) = (before, Scanner::new(digits.as_bytes(), 0).number()?);
        }
        match path {
            "" => Err(fault!(Format, "the key has no file after it")),
            "-" => Err(fault!(
                Unsupported,
                "standard input is not read: name a file"
            )),
            _ if path.ends_with('|') => Err(command()),
            _ if path.contains('\0') || path.starts_with("[ ") || path == "[" => Err(fault!(
                Format,
                "this is an archive, not a script: use Archive"
            )),
            _ => Ok(Self {
                key,
                path,
                offset,
                rows,
                columns,
                expected: None,
            }),
        }
    }

    /// The array, given all the bytes of the file at [`path`](Self::path).
    ///
    /// As in Kaldi, rows that end at most three past the last are cut to fit.
    pub fn read<'b>(&self, file: &'b [u8]) -> Result<Array<'b>>
    where
        'a: 'b,
    {
        self.object(Scanner::new(file, self.offset), true)
            .map_err(|error| self.explain(error, file))
            .and_then(|whole| self.cut(whole))
            .map_err(|error| error.during(&"kaldi::Entry"))
    }

    /// The whole object. The scanner stands at the offset, and has some of the bytes before it.
    pub(super) fn object<'b>(&self, mut file: Scanner<'b>, is_whole: bool) -> Result<Array<'b>>
    where
        'a: 'b,
    {
        let (start, expected) = (file, self.expected);
        let reading = Reading { expected, is_whole };
        let read = offset::check_start(reading, self.key, start).and_then(|()| {
            let array = reading.object(&mut file, self.key)?;
            if self.offset == 0 {
                offset::check_lone(reading, start, file)?;
            }
            Ok(array)
        });
        read.map_err(|error| error.about(&self.key))
    }

    /// If the file that begins with `start` is not of a kind to point into, the error says so.
    pub(super) fn explain(&self, error: crate::Error, start: &[u8]) -> crate::Error {
        let starts_with_number = || {
            let mut words = start.trim_ascii_start().split(u8::is_ascii_whitespace);
            words
                .next()
                .and_then(crate::scanner::parse::<f32>)
                .is_some()
        };
        match self.offset {
            0 if !starts_with_number() => FileKind::KaldiObject.explain(error, start),
            _ => crate::kind::explain_by_signature(error, start),
        }
    }

    /// The part of an object that the ranges pick.
    pub(super) fn cut<'b>(&self, mut array: Array<'b>) -> Result<Array<'b>> {
        if array.dims().is_empty() {
            return match (&self.rows, &self.columns) {
                (None, None) => Ok(array),
                _ => Err(fault!(Index, "one number has no rows or columns").about(&self.key)),
            };
        }
        let whole = array.dims;
        let pick = |range: &Option<RangeInclusive<usize>>, dim: usize, overrun| match range {
            None => Ok((0, dim)),
            Some(range) => match (*range.start(), *range.end()) {
                (first, last) if first <= last && first < dim && last < dim + overrun => {
                    Ok((first, last.min(dim - 1) + 1 - first))
                }
                (first, last) => Err(fault!(
                    Index,
                    "the range {}:{}, whose end is included, is outside dims {}",
                    first,
                    last,
                    whole.as_slice()
                )
                .about(&self.key)),
            },
        };
        let stored = as_matrix(&whole);
        let (rows, columns) = match (whole.as_slice().len(), &self.columns) {
            (2, columns) => (
                pick(&self.rows, stored[0], OVERRUN)?,
                pick(columns, stored[1], 0)?,
            ),
            (_, None) => ((0, 1), pick(&self.rows, stored[1], OVERRUN)?),
            (_, Some(_)) => return Err(fault!(Index, "a vector has no columns").about(&self.key)),
        };
        array.dims = Dims::of(&[rows.1, columns.1][usize::from(whole.as_slice().len() != 2)..])?;
        let corner = [rows.0, columns.0];
        let codec = match (array.layout, array.dtype) {
            (Layout::Coded { codec, .. }, _) => codec,
            // The part is still one run of bytes.
            (_, Ok(dtype)) if rows.1 == 1 || columns.1 == stored[1] => {
                array.data.at += (corner[0] * stored[1] + corner[1]) * dtype.size();
                let end = array.data.at + rows.1 * columns.1 * dtype.size();
                array.data.bytes = array.data.bytes.get(..end).unwrap_or_default();
                return Ok(array);
            }
            _ => &PLAIN,
        };
        array.layout = Layout::Coded {
            codec,
            stored,
            corner,
        };
        Ok(array)
    }
}

/// A colon may also be part of the path.
fn split_offset(location: &str) -> Option<(&str, &str)> {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
    location.rsplit_once(':').filter(|(_, end)| is_number(end))
}

fn range(text: &str) -> Result<Option<RangeInclusive<usize>>> {
    let ends = text.split_once(':');
    match ends.map(|(first, last)| (first.trim_ascii(), last.trim_ascii())) {
        Some(("", "")) => return Ok(None),
        Some((first, last)) => {
            if let (Ok(first), Ok(last)) = (first.parse(), last.parse())
                && first <= last
            {
                return Ok(Some(first..=last));
            }
        }
        None => {}
    }
    Err(fault!(Format, "'{}' is not a range such as 0:9", text))
}
