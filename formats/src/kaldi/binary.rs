//! Binary objects: plain and compressed matrices, and vectors.

use demitasse_core::DType;

use super::object::{Object, Reading, nested_lists};
use super::syntax::{INT_SIZE, is_key_byte};
use crate::array::{Codec, Cursor, Dims, Layout};
use crate::scanner::{Scanner, quote};
use crate::{Array, Result, Text};

/// A compressed matrix starts with its least value, its range, and its two dims.
const COMPRESSED_HEADER: usize = 16;

/// In the form `CM`, each column then has four 16-bit quantiles.
const COLUMN_HEADER: usize = 8;

const PREFIXED_INT: usize = 5;

/// The size byte before a single `f64`.
const DOUBLE_SIZE: u8 = 8;

/// As a float, the bytes of these integers are denormal or an unusual NaN, which nobody stores.
const NO_FLOAT: core::ops::Range<i32> = -(1 << 22) + 1..1 << 23;

/// Reads what follows the binary marker.
pub(super) fn object<'a>(file: &mut Scanner<'a>, reading: Reading) -> Result<Array<'a>> {
    match (file.peek(), reading.expected) {
        (Some(INT_SIZE), _) => return untyped(file, reading),
        (Some(DOUBLE_SIZE), Some(Object::Float)) => return single(file, DType::F64),
        (Some(DOUBLE_SIZE), None) => return Err(file.blame(integer_or_float())),
        _ => {}
    }
    let start = *file;
    let token = file.take_while(|byte| byte.is_ascii_graphic());
    let is_token = file.take(1, "its type")? == b" ";
    match token {
        b"FM" if is_token => floats(file, DType::F32, 2),
        b"DM" if is_token => floats(file, DType::F64, 2),
        b"FV" if is_token => floats(file, DType::F32, 1),
        b"DV" if is_token => floats(file, DType::F64, 1),
        b"CM" if is_token => compressed(file, &QUANTILES, 1, COLUMN_HEADER),
        b"CM2" if is_token => compressed(file, &TWO_BYTES, 2, 0),
        b"CM3" if is_token => compressed(file, &ONE_BYTE, 1, 0),
        _ => Err(start.blame(fault!(
            Unsupported,
            "the type '{}' is none of FM, DM, FV, DV, CM, CM2, CM3 and a vector of 32-bit integers",
            quote(token)
        ))),
    }
}

/// Reads an object that has no token for its type, but starts with a number of four bytes.
fn untyped<'a>(file: &mut Scanner<'a>, reading: Reading) -> Result<Array<'a>> {
    // Each number follows a byte with its size, and no key starts with such a byte.
    let ends_here =
        |file: &Scanner<'_>| -> Result<bool> {
            Ok((reading.peek(file)?)
                .is_none_or(|next| is_key_byte(next) || next.is_ascii_whitespace()))
        };
    let (start, mut ahead) = (*file, *file);
    let [_, first @ ..] = ahead.take_array::<PREFIXED_INT>("a number")?;
    if ends_here(&ahead)? {
        match (reading.expected, i32::from_le_bytes(first)) {
            (Some(Object::Float), _) => return single(file, DType::F32),
            (Some(Object::IntegerVector), 1..) if ahead.peek().is_none() => {}
            (Some(Object::IntegerVector) | None, 0) => {}
            (None, number) if !NO_FLOAT.contains(&number) => {
                return Err(start.blame(integer_or_float()));
            }
            (None, 1..) if ahead.peek().is_none() && !follows_single_integers(start) => {
                return Err(ahead.blame(fault!(
                    Truncated,
                    "the file ends after a vector's length, unless one Integer is expected"
                )));
            }
            _ => return single(file, DType::I32),
        }
    }
    let array = integers(file)?;
    match ends_here(file)? {
        true => Ok(array),
        false if file.peek() == Some(INT_SIZE) => Err(start.blame(nested_lists())),
        false => Err(file.blame(fault!(Format, "expected a key after the vector"))),
    }
}

/// Whether some object before this one is a number other than 0 with a key straight after it, which
/// no vector is.
fn follows_single_integers(file: Scanner<'_>) -> bool {
    let before = file.bytes.get(..file.at).unwrap_or_default();
    before.array_windows::<8>().any(|window| {
        matches!(window, [0, b'B', INT_SIZE, number @ .., next] if *number != [0; 4] && is_key_byte(*next))
    })
}

fn integer_or_float() -> crate::Error {
    fault!(
        Format,
        "it is one number, whose bytes could be an integer or a float: say which with expecting"
    )
}

fn single<'a>(file: &mut Scanner<'a>, dtype: DType) -> Result<Array<'a>> {
    file.take(1, "a number")?;
    let start = *file;
    file.take(dtype.size(), "a number")?;
    Ok(array((start, file), Dims::default(), dtype, None))
}

fn dim(file: &mut Scanner<'_>) -> Result<usize> {
    let start = *file;
    let dim = i32::from_le_bytes(file.take_array("a dim")?);
    let negative = |_| start.blame(fault!(Format, "a dim is {}", dim as isize));
    dim.try_into().map_err(negative)
}

fn prefixed_dim(file: &mut Scanner<'_>) -> Result<usize> {
    let start = *file;
    if file.take_array("a dim")? != [INT_SIZE] {
        return Err(start.blame(fault!(Format, "expected a dim of 4 bytes")));
    }
    dim(file)
}

/// The array whose bytes run from `start` to where `file` stands.
pub(super) fn array<'a>(
    (start, file): (Scanner<'a>, &Scanner<'a>),
    dims: Dims,
    dtype: DType,
    codec: Option<&'static Codec>,
) -> Array<'a> {
    let bytes = file.bytes.get(..file.at).unwrap_or_default();
    Array {
        name: Text::default(),
        dims,
        dtype: Ok(dtype),
        conversion: None,
        layout: codec.map_or(Layout::PLAIN, |codec| Layout::Coded {
            codec,
            stored: as_matrix(&dims),
            corner: [0, 0],
        }),
        data: Scanner { bytes, ..start },
    }
}

pub(super) fn as_matrix(dims: &Dims) -> [usize; 2] {
    match *dims.as_slice() {
        [rows, columns] => [rows, columns],
        [len] => [1, len],
        _ => [1, 1],
    }
}

fn take_elements<'a>(file: &mut Scanner<'a>, dims: &Dims, size: usize) -> Result<&'a [u8]> {
    let len = dims.bytes(size).map_err(|error| file.blame(error))?;
    file.take(len, "its data")
}

fn floats<'a>(file: &mut Scanner<'a>, dtype: DType, rank: usize) -> Result<Array<'a>> {
    let mut dims = Dims::default();
    (0..rank).try_for_each(|_| dims.push(prefixed_dim(file)?))?;
    let start = *file;
    take_elements(file, &dims, dtype.size())?;
    Ok(array((start, file), dims, dtype, None))
}

fn integers<'a>(file: &mut Scanner<'a>) -> Result<Array<'a>> {
    let dims = Dims::of(&[prefixed_dim(file)?])?;
    let mut start = *file;
    let (elements, _) = take_elements(file, &dims, PREFIXED_INT)?.as_chunks::<PREFIXED_INT>();
    if let Some(bad) = elements.iter().position(|element| element[0] != INT_SIZE) {
        start.at += bad * PREFIXED_INT;
        return Err(start.blame(fault!(Format, "expected an integer of 4 bytes")));
    }
    Ok(array((start, file), dims, DType::I32, Some(&INTEGERS)))
}

fn compressed<'a>(
    file: &mut Scanner<'a>,
    codec: &'static Codec,
    size: usize,
    column_header: usize,
) -> Result<Array<'a>> {
    let start = *file;
    file.take(8, "its range")?;
    let (rows, columns) = (dim(file)?, dim(file)?);
    let dims = Dims::of(&[rows, columns])?;
    take_elements(file, &Dims::of(&[columns])?, column_header)?;
    take_elements(file, &dims, size)?;
    if columns == 0 {
        // Kaldi writes one word too many for an empty matrix.
        file.eat(&[0; 4]);
    }
    Ok(array((start, file), dims, DType::F32, Some(codec)))
}

const fn codec(decode: fn(&Array<'_>, &mut Cursor, &mut [u8])) -> Codec {
    Codec {
        is_text: false,
        check: |_| Ok(()),
        decode,
    }
}

/// Some columns of a plain matrix.
pub(super) static PLAIN: Codec = codec(|array, cursor, out| {
    let at = index(array, cursor) * out.len();
    store(out, array.data.rest().get(at..).unwrap_or_default());
});

static INTEGERS: Codec = codec(|array, cursor, out| {
    store(out, &bytes::<4>(array, cursor.column * PREFIXED_INT + 1));
});

static TWO_BYTES: Codec = codec(|array, cursor, out| {
    let level = u16::from_le_bytes(bytes(array, COMPRESSED_HEADER + 2 * index(array, cursor)));
    store(out, &evenly(array, level, 1.0 / 65535.0).to_le_bytes());
});

static ONE_BYTE: Codec = codec(|array, cursor, out| {
    let [level] = bytes(array, COMPRESSED_HEADER + index(array, cursor));
    store(out, &evenly(array, level.into(), 1.0 / 255.0).to_le_bytes());
});

/// A byte places its element between two of its column's quantiles. Columns are stored whole.
static QUANTILES: Codec = codec(|array, cursor, out| {
    let ([rows, columns], (least, range)) = (stored(array), span(array));
    let levels = COMPRESSED_HEADER + columns * COLUMN_HEADER;
    let [level] = bytes(array, levels + cursor.column * rows + cursor.row);
    let (quarter, first, steps) = match level {
        0..=64 => (0, 0, 64.0),
        65..=192 => (1, 64, 128.0),
        193.. => (2, 192, 63.0),
    };
    let [low, high] = [quarter, quarter + 1].map(|quantile| {
        let at = COMPRESSED_HEADER + cursor.column * COLUMN_HEADER + 2 * quantile;
        least + range * (1.0 / 65535.0) * f32::from(u16::from_le_bytes(bytes(array, at)))
    });
    // Rounded where Kaldi rounds, so that the results are the same to the bit.
    let rise = f64::from((high - low) * f32::from(level - first)) * (1.0 / steps);
    store(out, &((f64::from(low) + rise) as f32).to_le_bytes());
});

fn evenly(array: &Array<'_>, level: u16, fraction: f64) -> f32 {
    let (least, range) = span(array);
    least + f32::from(level) * (f64::from(range) * fraction) as f32
}

fn span(array: &Array<'_>) -> (f32, f32) {
    let float = |at| f32::from_le_bytes(bytes(array, at));
    (float(0), float(4))
}

fn stored(array: &Array<'_>) -> [usize; 2] {
    match array.layout {
        Layout::Coded { stored, .. } => stored,
        Layout::Dense { .. } => as_matrix(&array.dims),
    }
}

/// How many elements come before the cursor's, row by row.
pub(super) fn index(array: &Array<'_>, cursor: &Cursor) -> usize {
    cursor.row * stored(array)[1] + cursor.column
}

fn bytes<const N: usize>(array: &Array<'_>, at: usize) -> [u8; N] {
    let rest = array.data.rest().get(at..).unwrap_or_default();
    rest.first_chunk().copied().unwrap_or([0; N])
}

/// Writes an element from its little-endian bytes.
pub(super) fn store(out: &mut [u8], bytes: &[u8]) {
    out.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
    if cfg!(target_endian = "big") {
        out.reverse();
    }
}
