//! Packs an error's values into a few bytes, and prints them back.
//!
//! Each value is a header byte (its sort in the low three bits, its length above them), then its
//! numbers at seven bits a byte, or its text.

/// Something that an error can quote.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Value<'a> {
    /// A count, size or index.
    Unsigned(usize),
    /// An axis or a stride.
    Signed(isize),
    /// Dims, shown as `[2, 3]`.
    Dims(&'a [usize]),
    /// Strides or axes, shown as `[-3, 1]`.
    Strides(&'a [isize]),
    /// A short name.
    Text(&'a str),
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl<'a> From<$source> for Value<'a> {
            #[inline]
            fn from(value: $source) -> Self {
                Self::$variant(value)
            }
        }
    )*};
}
value_from!(usize => Unsigned, isize => Signed, &'a [usize] => Dims, &'a [isize] => Strides, &'a str => Text);

const SIGNED: u8 = 1;
const LIST: u8 = 2;
const TEXT: u8 = 4;
const LENGTH_SHIFT: u32 = 3;
const LONGEST: usize = 31;
/// A bit that the length leaves spare, for the error to use.
const FLAG: u8 = 0x80;
const CAPACITY: usize = 6 * size_of::<usize>() - 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Values {
    bytes: [u8; CAPACITY],
    /// The bytes in use, and [`FLAG`].
    len: u8,
}

impl Values {
    pub(super) const fn pack(mut values: &[Value<'_>]) -> Self {
        let mut packed = Self {
            bytes: [0; CAPACITY],
            len: 0,
        };
        while let [value, rest @ ..] = values {
            let (sort, len) = match value {
                Value::Unsigned(_) => (0, 1),
                Value::Signed(_) => (SIGNED, 1),
                Value::Dims(dims) => (LIST, dims.len()),
                Value::Strides(strides) => (LIST | SIGNED, strides.len()),
                Value::Text(text) => (TEXT, text.len()),
            };
            let len = if len < LONGEST { len } else { LONGEST };
            packed.push(sort | (len as u8) << LENGTH_SHIFT);
            let mut i = 0;
            while i < len {
                match *value {
                    Value::Unsigned(number) => packed.push_number(number),
                    Value::Signed(number) => packed.push_number(fold_sign(number)),
                    Value::Dims(dims) => packed.push_number(dims[i]),
                    Value::Strides(strides) => packed.push_number(fold_sign(strides[i])),
                    Value::Text(text) => packed.push(text.as_bytes()[i]),
                }
                i += 1;
            }
            values = rest;
        }
        packed
    }

    const fn push(&mut self, byte: u8) {
        if (self.len as usize) < CAPACITY {
            self.bytes[self.len as usize] = byte;
            self.len += 1;
        }
    }

    #[inline(never)]
    const fn push_number(&mut self, mut number: usize) {
        while number >= 0x80 {
            self.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.push(number as u8);
    }

    pub(super) const fn set_flag(&mut self) {
        self.len |= FLAG;
    }

    pub(super) const fn has_flag(&self) -> bool {
        self.len & FLAG != 0
    }

    pub(super) fn reader(&self) -> Reader<'_> {
        let len = usize::from(self.len & !FLAG);
        Reader(self.bytes.get(..len).unwrap_or_default())
    }
}

/// Moves the sign to the lowest bit, so that small negative numbers stay short.
const fn fold_sign(number: isize) -> usize {
    ((number << 1) ^ (number >> (isize::BITS - 1))) as usize
}

pub(super) struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    pub(super) fn write_next(&mut self, out: &mut dyn FnMut(&str)) {
        let Some(&header) = self.0.split_off_first() else {
            return out("...");
        };
        let len = usize::from(header >> LENGTH_SHIFT);
        if header & TEXT != 0 {
            return self.write_text(len, out);
        }
        let (open, close) = if header & LIST != 0 {
            ("[", "]")
        } else {
            ("", "")
        };
        out(open);
        for i in 0..len {
            out(if i > 0 { ", " } else { "" });
            let Some(number) = self.number().filter(|_| i + 1 < LONGEST) else {
                out("...");
                break;
            };
            let signed = header & SIGNED != 0;
            out(if signed && number & 1 != 0 { "-" } else { "" });
            write_digits(if signed { number.div_ceil(2) } else { number }, out);
        }
        out(close)
    }

    fn write_text(&mut self, len: usize, out: &mut dyn FnMut(&str)) {
        let (bytes, rest) = self.0.split_at(len.min(self.0.len()));
        self.0 = rest;
        out(whole_characters(bytes));
        out(if bytes.len() < len || len == LONGEST {
            "..."
        } else {
            ""
        })
    }

    fn number(&mut self) -> Option<usize> {
        let mut number = 0;
        for shift in (0..usize::BITS).step_by(7) {
            let byte = *self.0.split_off_first()?;
            number |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        Some(number)
    }
}

/// The first bytes of a `str`, less a character that was cut. Validating would link a table.
#[allow(unsafe_code)]
fn whole_characters(bytes: &[u8]) -> &str {
    let mut end = 0;
    while let Some(first) = bytes.get(end) {
        let next = end + first.leading_ones().max(1) as usize;
        if next > bytes.len() {
            break;
        }
        end = next;
    }
    // SAFETY: `pack` alone writes a text, copying it from the start of a `str`, and the reader
    // follows its headers. The loop stopped at the end of a character.
    unsafe { core::str::from_utf8_unchecked(bytes.get(..end).unwrap_or_default()) }
}

fn write_digits(number: usize, out: &mut dyn FnMut(&str)) {
    if number >= 10 {
        write_digits(number / 10, out);
    }
    let digit = number % 10;
    out("0123456789".get(digit..digit + 1).unwrap_or_default())
}
