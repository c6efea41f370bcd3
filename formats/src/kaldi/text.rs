//! Text objects: floats between brackets, with a line to a row, and a line of integers.

use demitasse_core::DType;

use super::binary::{array, index, store};
use super::object::{Object, Reading, nested_lists};
use super::posteriors;
use super::syntax::{is_blank, is_line_end};
use crate::array::{Codec, Cursor, Dims, Layout};
use crate::scanner::{Scanner, parse, quote};
use crate::{Array, Error, Result};

impl Array<'_> {
    /// Reads the numbers of a Kaldi text object as `F32`, `F64` or `I32`, since text does not say
    /// which they were. Otherwise those in brackets are `F32`, and a bare line is `I32`. Any other
    /// array stays as it is.
    #[must_use]
    pub fn text_as(mut self, dtype: DType) -> Self {
        if let Layout::Coded { codec, .. } = &mut self.layout
            && codec.is_text
        {
            (*codec, self.dtype, self.conversion) = (&TEXT, Ok(dtype), None);
        }
        self
    }
}

fn is_word_byte(byte: u8) -> bool {
    !byte.is_ascii_whitespace() && byte != b']' && byte != b';'
}

pub(super) fn object<'a>(file: &mut Scanner<'a>, reading: Reading) -> Result<Array<'a>> {
    let mut ahead = *file;
    ahead.take_while(is_blank);
    let on_this_line = ahead.eat(b"[");
    // On a later line, a bracket may also be the start of a key.
    if !(on_this_line || ahead.eat_mark("[") && ahead.peek().is_none_or(|b| !is_word_byte(b))) {
        reading.peek(&ahead)?;
        return bare_line(file, reading);
    }
    let start = core::mem::replace(file, ahead);
    let mut array = bracketed(file)?;
    check_rest_of_line(*file, reading)?;
    Ok(match (reading.expected, array.dims()) {
        (None, [_]) if posteriors::could_be_one_frame(start, file) => {
            return Err(start.blame_line(fault!(
                Unsupported,
                "it is spelled as posteriors of one frame: if it is a Vector, say so with expecting"
            )));
        }
        (None, _) => array,
        (Some(Object::IntegerVector), [_]) => array.text_as(DType::I32),
        (Some(Object::Matrix), &[columns]) => {
            array.dims = Dims::of(&[columns.min(1), columns])?;
            array.text_as(DType::F32)
        }
        _ => array.text_as(DType::F32),
    })
}

/// Only another key may follow a closing bracket on its line.
fn check_rest_of_line(mut file: Scanner<'_>, reading: Reading) -> Result {
    file.take_while(is_blank);
    let word = file.take_while(|byte| !byte.is_ascii_whitespace());
    reading.peek(&file)?;
    match word {
        [b'[', ..] => Err(file.blame_line(nested_lists())),
        [b']' | b';', ..] => Err(file.blame_line(follows_bracket(word))),
        _ if parse::<f32>(word).is_some() && !has_bracket_next(file) => {
            Err(file.blame_line(follows_bracket(word)))
        }
        _ => Ok(()),
    }
}

fn has_bracket_next(mut file: Scanner<'_>) -> bool {
    file.take_while(is_blank);
    file.eat(b"[")
}

fn follows_bracket(word: &[u8]) -> Error {
    fault!(Format, "'{}' follows the closing ]", quote(word))
}

/// Integers, or one number if that is expected.
fn bare_line<'a>(file: &mut Scanner<'a>, reading: Reading) -> Result<Array<'a>> {
    let start = *file;
    let line = file.take_while(|byte| !is_line_end(byte));
    if reading.peek(file)?.is_none() && line.trim_ascii().is_empty() {
        return Err(start.blame_line(fault!(Truncated, "the file ends before the object does")));
    }
    if reading.expected == Some(Object::Float) && parse::<f32>(line.trim_ascii()).is_some() {
        return Ok(array(
            (start, file),
            Dims::default(),
            DType::F32,
            Some(&TEXT),
        ));
    }
    let mut len = 0;
    for word in line
        .split(u8::is_ascii_whitespace)
        .filter(|w| !w.is_empty())
    {
        if word.ends_with(b";") {
            return Err(start.blame_line(nested_lists()));
        }
        if parse::<i32>(word).is_none() {
            return Err(start.blame_line(fault!(
                Format,
                "'{}' is not a 32-bit integer, and floats need [ and ] unless one Float is expected",
                quote(word)
            )));
        }
        len += 1;
    }
    let dims = match (reading.expected, len) {
        (Some(Object::Integer), 1) => Dims::default(),
        _ => Dims::of(&[len])?,
    };
    Ok(array((start, file), dims, DType::I32, Some(&TEXT)))
}

/// It is a vector if it is all on one line. As in Kaldi, a semicolon also ends a row.
fn bracketed<'a>(file: &mut Scanner<'a>) -> Result<Array<'a>> {
    let start = *file;
    let (mut rows, mut columns, mut len, mut is_matrix) = (0, 0, 0usize, false);
    loop {
        file.take_while(|byte| byte.is_ascii_whitespace() && !is_line_end(byte));
        let word = file.take_while(is_word_byte);
        let Some(next) = file.peek() else {
            let error = fault!(Truncated, "the file ends before the closing ]");
            return Err(file.blame_line(error));
        };
        if !word.is_empty() {
            if parse::<f32>(word).is_none() {
                return Err(file.blame_line(not_a_number(word)));
            }
            len += 1;
            continue;
        }
        if len > 0 {
            if rows > 0 && len != columns {
                return Err(file.blame_line(fault!(
                    Format,
                    "this row has {} numbers, and those above it {}",
                    len,
                    columns
                )));
            }
            (rows, columns, len) = (rows + 1, len, 0);
        }
        file.at += 1;
        if next == b']' {
            break;
        }
        is_matrix = true;
    }
    let dims = Dims::of(&[rows, columns][usize::from(!is_matrix)..])?;
    Ok(array(
        (start, file),
        dims,
        DType::F32,
        Some(&GUESSED_FLOATS),
    ))
}

fn not_a_number(word: &[u8]) -> Error {
    match word.contains(&b',') {
        true => fault!(
            Format,
            "'{}' is not a number: use a decimal point, and spaces between numbers",
            quote(word)
        ),
        false => fault!(Format, "'{}' is not a number or a closing ]", quote(word)),
    }
}

/// The next number of an object that has been read once, or nothing at its end.
fn next_word<'a>(data: &mut Scanner<'a>) -> &'a [u8] {
    data.take_while(|byte| !is_word_byte(byte));
    data.take_while(is_word_byte)
}

/// A number's little-endian bytes, if the dtype can hold it.
fn convert(word: &[u8], dtype: Option<DType>) -> Option<[u8; 8]> {
    // Only a word with no digits spells infinity. Any other has overflowed.
    let may_be_infinite = || !word.iter().any(u8::is_ascii_digit);
    let bits = match dtype? {
        DType::F32 => parse::<f32>(word)
            .filter(|x| !x.is_infinite() || may_be_infinite())?
            .to_bits()
            .into(),
        DType::F64 if DType::F64.is_built() => parse::<f64>(word)
            .filter(|x| !x.is_infinite() || may_be_infinite())?
            .to_bits(),
        DType::I32 => parse::<i32>(word)?.cast_unsigned().into(),
        _ => return None,
    };
    Some(u64::to_le_bytes(bits))
}

/// Whether it is written as an i32 that f32 would round. Kaldi writes no float so.
fn is_rounded_integer(word: &[u8]) -> bool {
    parse::<i32>(word).is_some_and(|whole| {
        let magnitude = whole.unsigned_abs();
        let spare_bits = magnitude.leading_zeros() + magnitude.trailing_zeros();
        spare_bits < u32::BITS - f32::MANTISSA_DIGITS
    })
}

/// Refuses the first number that the array's dtype cannot hold, or that `is_refused`.
fn check(array: &Array<'_>, is_refused: &dyn Fn(&[u8]) -> bool) -> Result {
    let mut data = array.data;
    loop {
        let word = next_word(&mut data);
        if word.is_empty() {
            return Ok(());
        }
        if convert(word, array.dtype.ok()).is_none() || is_refused(word) {
            return Err(data.blame_line(fault!(
                DType,
                "{} cannot hold '{}': choose f32, f64 or i32 with text_as",
                array.dtype.map_or("", DType::name),
                quote(word)
            )));
        }
    }
}

fn decode(array: &Array<'_>, cursor: &mut Cursor, out: &mut [u8]) {
    let (wanted, (words, bytes)) = (index(array, cursor), cursor.passed);
    let mut data = Scanner::new(array.data.rest(), bytes);
    let word = (words..=wanted).fold(&[][..], |_, _| next_word(&mut data));
    cursor.passed = (wanted + 1, data.at);
    store(out, &convert(word, array.dtype.ok()).unwrap_or_default());
}

static TEXT: Codec = Codec {
    is_text: true,
    check: |array| check(array, &|_| false),
    decode,
};

/// Numbers in brackets that nobody has said to be floats. kaldiio writes integers so too.
static GUESSED_FLOATS: Codec = Codec {
    is_text: true,
    check: |array| {
        check(array, &|word| {
            array.dtype == Ok(DType::F32) && is_rounded_integer(word)
        })
    },
    decode,
};
