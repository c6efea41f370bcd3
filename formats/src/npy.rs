//! NumPy's `.npy`: one array to a file.
//!
//! ```
//! use demitasse::formats::npy;
//!
//! let ctx = demitasse::context();
//! let mut bytes = Vec::new();
//! npy::write(&mut bytes, &ctx.from_slice(&[1, 2, 3, 4, 5, 6], [2, 3])?.t()?)?;
//!
//! let x = npy::read(&bytes)?.to_tensor(ctx)?;
//! assert_eq!(x.to_array::<i32, 6>()?, [1, 4, 2, 5, 3, 6]);
//! # Ok::<(), demitasse::formats::Error>(())
//! ```

#[cfg(feature = "std")]
use std::path::Path;

use demitasse_core::{DType, Tensor};

use crate::array::{Dims, Layout};
use crate::convert::Encoding;
use crate::elements::reversed;
use crate::scanner::{Scanner, quote};
use crate::sink::Output;
use crate::{Array, FileKind, Result, Sink, Text};

const MAGIC: &[u8] = b"\x93NUMPY";

/// The data starts at a multiple of this.
const ALIGNMENT: usize = 64;

const DTYPES: [(&str, DType); 10] = [
    ("f4", DType::F32),
    ("f8", DType::F64),
    ("f2", DType::F16),
    // NumPy has no bfloat16 of its own, and saves that of `ml_dtypes` and JAX as two raw bytes.
    ("V2", DType::BF16),
    ("i1", DType::I8),
    ("i2", DType::I16),
    ("i4", DType::I32),
    ("i8", DType::I64),
    ("u1", DType::U8),
    ("b1", DType::Bool),
];

/// Reads a file, which may be gzipped, into a new tensor on the default device.
#[cfg(feature = "std")]
pub fn load<'c>(
    path: impl AsRef<Path>,
    ctx: &'c demitasse_core::Context<'c>,
) -> Result<Tensor<'c>> {
    let path = path.as_ref();
    crate::files::in_file(path, || {
        read(&crate::Bytes::read_unpacked(path)?)?.to_tensor(ctx)
    })
}

/// Saves a tensor. The file is replaced in one step, or not at all.
#[cfg(feature = "std")]
pub fn save(path: impl AsRef<Path>, tensor: &Tensor<'_>) -> Result {
    crate::files::replace(path.as_ref(), |file| write(file, tensor))
}

/// The array in a file of version 1, 2 or 3. Of several that were saved one after another, it is
/// the first, as in NumPy.
pub fn read(bytes: &[u8]) -> Result<Array<'_>> {
    let array = list(bytes)?;
    match array.dtype {
        Err(name) if Encoding::stored(Err(name)).is_none() => {
            let error = fault!(
                Unsupported,
                "demitasse has no dtype '{}': convert it with astype",
                name
            );
            Err(array.data.blame(error).during(&"npy::read"))
        }
        _ => Ok(array),
    }
}

/// As [`read`], and takes complex numbers, strings and dates too, so that one such array does not
/// end a walk over an `.npz`.
pub(crate) fn list(bytes: &[u8]) -> Result<Array<'_>> {
    parse(Scanner::new(bytes, 0)).map_err(|error| error.during(&"npy::read"))
}

fn parse(mut file: Scanner<'_>) -> Result<Array<'_>> {
    if !file.rest().iter().zip(MAGIC).all(|(a, b)| a == b) {
        let error = file.blame(fault!(Format, "not an .npy file: it lacks the signature"));
        return Err(FileKind::Npy.explain(error, file.rest()));
    }
    file.take(MAGIC.len(), "the signature")?;
    let before_version = file;
    let len = match file.take_array("the version")? {
        [1, 0] => u16::from_le_bytes(file.take_array("the length")?).into(),
        [2 | 3, 0] => u32::from_le_bytes(file.take_array("the length")?),
        [major, minor] => {
            return Err(before_version.blame(fault!(
                Unsupported,
                "version {}.{} is not 1.0, 2.0 or 3.0",
                usize::from(major),
                usize::from(minor)
            )));
        }
    };
    let mut header = file;
    file.take(len.try_into().unwrap_or(usize::MAX), "the header")?;
    header.bytes = file.bytes.get(..file.at).unwrap_or_default();
    let (descr, fortran, dims) = parse_header(&mut header)?;

    let mut data = file;
    let len = dims.bytes(descr.size).map_err(|e| header.blame(e))?;
    file.take(len, "the data")?;
    data.bytes = file.bytes.get(..file.at).unwrap_or_default();
    if !file.rest().is_empty() && !file.rest().starts_with(MAGIC) {
        let error = fault!(Format, "{} bytes follow the array", file.rest().len());
        return Err(file.blame(error));
    }
    Ok(Array {
        name: Text::default(),
        dims,
        dtype: descr.dtype,
        conversion: None,
        layout: Layout::Dense {
            big_endian: descr.big_endian,
            fortran,
        },
        data,
    })
}

/// A Python dict, such as `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
fn parse_header<'a>(header: &mut Scanner<'a>) -> Result<(Descr<'a>, bool, Dims)> {
    let (mut dtype, mut fortran, mut dims) = (None, None, None);
    each_item(header, "{", "}", &mut |header| {
        let (start, key) = (*header, string(header)?);
        header.expect(":")?;
        let is_new = match key {
            b"descr" => dtype.replace(parse_dtype(header)?).is_none(),
            b"fortran_order" if header.eat_mark("True") => fortran.replace(true).is_none(),
            b"fortran_order" if header.eat_mark("False") => fortran.replace(false).is_none(),
            b"fortran_order" => return Err(header.expected("True or False")),
            b"shape" => dims.replace(parse_dims(header)?).is_none(),
            _ => false,
        };
        let unexpected = || start.blame(fault!(Format, "unexpected key '{}'", quote(key)));
        is_new.then_some(()).ok_or_else(unexpected)
    })?;
    header.skip_space();
    match (dtype, fortran, dims) {
        _ if !header.rest().is_empty() => Err(header.expected("its end")),
        (Some(dtype), Some(fortran), Some(dims)) => Ok((dtype, fortran, dims)),
        _ => Err(header.blame(fault!(
            Format,
            "the header needs a descr, a fortran_order and a shape"
        ))),
    }
}

/// Items between commas, of which the last may have one too.
fn each_item<'a>(
    header: &mut Scanner<'a>,
    open: &'static str,
    close: &'static str,
    item: &mut dyn FnMut(&mut Scanner<'a>) -> Result,
) -> Result {
    header.expect(open)?;
    while !header.eat_mark(close) {
        item(header)?;
        if !header.eat_mark(",") {
            return header.expect(close);
        }
    }
    Ok(())
}

fn string<'a>(header: &mut Scanner<'a>) -> Result<&'a [u8]> {
    let Some(mark) = ["'", "\""].into_iter().find(|mark| header.eat_mark(mark)) else {
        return Err(header.expected("a string"));
    };
    let inside = header.take_while(|byte| [byte] != mark.as_bytes());
    header.expect(mark).map(|()| inside)
}

/// What the header says of the elements.
struct Descr<'a> {
    dtype: Result<DType, &'a str>,
    size: usize,
    big_endian: bool,
}

fn parse_dtype<'a>(header: &mut Scanner<'a>) -> Result<Descr<'a>> {
    let start = *header;
    if header.eat_mark("[") {
        let error = fault!(Unsupported, "it has named fields: save each by itself");
        return Err(start.blame(error));
    }
    let descr = string(header)?;
    let (big_endian, code) = match descr {
        [b'<', code @ ..] => (false, code),
        [b'>', code @ ..] => (true, code),
        [b'|' | b'=', code @ ..] | code => (cfg!(target_endian = "big"), code),
    };
    let dtype = match code {
        [b'O', ..] => {
            return Err(start.blame(fault!(
                Unsupported,
                "it is a pickle of Python objects, such as a dict or a ragged list: \
                 save each array under a name, with numpy.savez(path, **arrays)"
            )));
        }
        // These are named as safetensors names them, which is how a cast knows them.
        b"u2" => Err("U16"),
        b"u4" => Err("U32"),
        b"u8" => Err("U64"),
        _ => match DTYPES.iter().find(|known| known.0.as_bytes() == code) {
            Some(known) => Ok(known.1),
            None => Err(quote(descr)),
        },
    };
    let unknown = || start.blame(fault!(Unsupported, "NumPy has no dtype '{}'", quote(descr)));
    Ok(Descr {
        dtype,
        size: element_size(code).ok_or_else(unknown)?,
        big_endian,
    })
}

/// From a code such as `f4`, `U10` or `M8[ns]`.
fn element_size(code: &[u8]) -> Option<usize> {
    let (letter, rest) = code.split_first()?;
    let count: usize = crate::scanner::parse(rest.split(|&byte| byte == b'[').next()?)?;
    match letter {
        b'U' => count.checked_mul(4),
        _ => b"biufcmMSV".contains(letter).then_some(count),
    }
}

fn parse_dims(header: &mut Scanner<'_>) -> Result<Dims> {
    let mut dims = Dims::default();
    each_item(header, "(", ")", &mut |header| {
        let dim = header.number()?;
        // Python 2 marked its long integers.
        header.eat(b"L");
        dims.push(dim).map_err(|error| header.blame(error))
    })?;
    Ok(dims)
}

/// Writes a tensor as NumPy does by default, and gives the number of bytes.
pub fn write(sink: impl Sink, tensor: &Tensor<'_>) -> Result<usize> {
    Options::new().write(sink, tensor)
}

/// Other ways to write a file than version 1, little-endian, in C order.
///
/// ```
/// use demitasse::formats::npy;
///
/// let (x, mut bytes) = (demitasse::context().from_slice(&[1, 2, 3, 4], [2, 2])?, Vec::new());
/// npy::Options::new().big_endian(true).fortran_order(true).write(&mut bytes, &x)?;
/// assert_eq!(bytes[128..136], [0, 0, 0, 1, 0, 0, 0, 3]);
/// # Ok::<(), demitasse::formats::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Options {
    version: u8,
    big_endian: bool,
    fortran: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

impl Options {
    /// What [`write()`] uses.
    pub const fn new() -> Self {
        Self {
            version: 1,
            big_endian: false,
            fortran: false,
        }
    }

    /// Sets the version of the format: 1, 2 or 3.
    #[must_use]
    pub const fn version(self, version: u8) -> Self {
        Self { version, ..self }
    }

    /// Sets whether an element's highest byte comes first.
    #[must_use]
    pub const fn big_endian(self, big_endian: bool) -> Self {
        Self { big_endian, ..self }
    }

    /// Sets whether the first index varies fastest.
    #[must_use]
    pub const fn fortran_order(self, fortran: bool) -> Self {
        Self { fortran, ..self }
    }

    /// Writes a tensor, and gives the number of bytes.
    pub fn write(self, mut sink: impl Sink, tensor: &Tensor<'_>) -> Result<usize> {
        Output::new(&mut sink)
            .announced(&|out| self.write_file(out, tensor))
            .map_err(|error| error.during(&"npy::write"))
    }

    fn write_file(self, out: &mut Output<'_>, tensor: &Tensor<'_>) -> Result {
        let length_bytes = match usize::from(self.version) {
            1 => 2,
            2 | 3 => 4,
            other => return Err(fault!(Argument, "version {} is not 1, 2 or 3", other)),
        };
        let mut dict = Output::default();
        self.write_dict(&mut dict, tensor)?;
        let start = MAGIC.len() + 2 + length_bytes;
        let len = (start + dict.len + 1).next_multiple_of(ALIGNMENT) - start;

        out.bytes(MAGIC)?;
        out.bytes(&[self.version, 0])?;
        out.bytes(&(len as u32).to_le_bytes()[..length_bytes])?;
        self.write_dict(out, tensor)?;
        out.spaces(len - dict.len - 1)?;
        out.text("\n")?;
        let pattern = match self.fortran {
            true => reversed(tensor.pattern())?,
            false => *tensor.pattern(),
        };
        out.elements(tensor, &pattern, self.big_endian)
    }

    fn write_dict(self, out: &mut Output<'_>, tensor: &Tensor<'_>) -> Result {
        let dtype = tensor.dtype();
        let Some((code, _)) = DTYPES.iter().find(|known| known.1 == dtype) else {
            return Err(fault!(Unsupported, "the format has no {}", dtype));
        };
        let order = match (dtype, self.big_endian) {
            // NumPy ignores the byte order of raw bytes, and would misread them.
            (DType::BF16, true) => return Err(fault!(Unsupported, "bf16 cannot be big-endian")),
            _ if dtype.size() == 1 => "|",
            (_, true) => ">",
            (_, false) => "<",
        };
        let fortran = if self.fortran { "True" } else { "False" };
        for piece in ["{'descr': '", order, code, "', 'fortran_order': ", fortran] {
            out.text(piece)?;
        }
        out.text(", 'shape': (")?;
        out.numbers(tensor.dims(), ", ")?;
        out.text(if tensor.rank() == 1 { ",), }" } else { "), }" })
    }
}
