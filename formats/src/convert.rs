//! Elements of one dtype as another, including the unsigned types that only files have.

use demitasse_core::half_types::{Bf16, F16};
use demitasse_core::{DType, Element};

use crate::array::Cursor;
use crate::elements::{BLOCK, Block};
use crate::{Array, Result};

/// Whether a narrower dtype loads unasked. Firmware with only the basic dtypes links no conversion.
pub(crate) const WIDENS: bool = cfg!(feature = "std")
    || DType::F16.is_built()
    || DType::BF16.is_built()
    || DType::F64.is_built()
    || DType::I8.is_built()
    || DType::I16.is_built()
    || DType::I64.is_built()
    || DType::U8.is_built();

/// How the bytes of an element stand for a number.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Encoding {
    Float(DType),
    /// Of so many bytes.
    Signed(u8),
    Unsigned(u8),
    Bool,
}

impl Encoding {
    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self::Bool,
            DType::U8 => Self::Unsigned(1),
            _ if dtype.is_float() => Self::Float(dtype),
            _ => Self::Signed(dtype.size() as u8),
        }
    }

    /// For what an array has, unless this build cannot read such numbers.
    pub fn stored(dtype: Result<DType, &str>) -> Option<Self> {
        match dtype {
            Ok(DType::F16) if !DType::F16.is_built() => None,
            Ok(dtype) => Some(Self::of(dtype)),
            Err(name) => match name.as_bytes() {
                b"U16" => Some(Self::Unsigned(2)),
                b"U32" => Some(Self::Unsigned(4)),
                b"U64" => Some(Self::Unsigned(8)),
                _ => None,
            },
        }
    }

    pub fn size(self) -> usize {
        match self {
            Self::Float(dtype) => dtype.size(),
            Self::Signed(size) | Self::Unsigned(size) => size.into(),
            Self::Bool => 1,
        }
    }

    /// Whether both are floats, or both integers. Integers in the place of floats are most likely
    /// quantised levels, which mean nothing without their scale.
    pub fn is_same_class(self, dtype: DType) -> bool {
        match self {
            Self::Float(_) => dtype.is_float(),
            Self::Signed(_) | Self::Unsigned(_) => dtype.is_integer(),
            Self::Bool => false,
        }
    }

    fn widens_to(self, dtype: DType) -> bool {
        self.is_same_class(dtype) && self.size() < dtype.size()
    }

    /// An integer, with its sign extended.
    fn extend(self, bits: u64) -> i64 {
        let unused = 64 - 8 * self.size() as u32;
        match self {
            Self::Signed(_) => (bits << unused).cast_signed() >> unused,
            _ => bits.cast_signed(),
        }
    }
}

/// A change of dtype. Its functions are fields so that firmware links only those that it can reach.
#[derive(Clone, Copy)]
pub(crate) struct Conversion {
    pub from: Encoding,
    pub to: DType,
    /// Gives nothing for a value that `to` cannot hold.
    convert: fn(Encoding, DType, u64) -> Option<u64>,
    /// As [`Array::decode`].
    pub decode: fn(&Self, &Array<'_>, &mut Cursor, &mut [u8]) -> Result,
    /// Finds an element that `to` cannot hold, if there can be one. It takes the number of the
    /// array's first element.
    pub check: Option<fn(&Self, &Array<'_>, usize) -> Result>,
}

impl Conversion {
    /// One that keeps every value exactly, if there is one.
    pub fn widening(from: Encoding, to: DType) -> Option<Self> {
        from.widens_to(to).then_some(Self {
            from,
            to,
            convert: widen,
            decode: Self::decode,
            check: None,
        })
    }

    pub fn any(from: Encoding, to: DType) -> Self {
        Self::widening(from, to).unwrap_or(Self {
            from,
            to,
            convert: narrow,
            decode: Self::decode,
            check: Some(Self::check),
        })
    }

    fn check(&self, array: &Array<'_>, first: usize) -> Result {
        let (mut block, mut cursor) = (Block([0; 8 * BLOCK]), Cursor::default());
        cursor.skipped = first;
        let len = array.dims.bytes(1)?;
        while cursor.done < len {
            let bytes = BLOCK.min(len - cursor.done) * self.to.size();
            self.decode(
                array,
                &mut cursor,
                block.0.get_mut(..bytes).unwrap_or_default(),
            )?;
        }
        Ok(())
    }

    fn decode(&self, array: &Array<'_>, cursor: &mut Cursor, out: &mut [u8]) -> Result {
        let (mut block, first) = (Block([0; 8 * BLOCK]), cursor.skipped + cursor.done);
        let len = out.len() / self.to.size() * self.from.size();
        let stored = block.0.get_mut(..len).unwrap_or_default();
        array.decode_stored(cursor, stored);
        let elements = stored.chunks(self.from.size());
        for (index, (element, out)) in (first..).zip(elements.zip(out.chunks_mut(self.to.size()))) {
            let Some(bits) = (self.convert)(self.from, self.to, read_bits(element)) else {
                return Err(fault!(DType, "{} cannot hold element {}", self.to, index));
            };
            write_bits(bits, out);
        }
        Ok(())
    }
}

fn read_bits(element: &[u8]) -> u64 {
    match *element {
        [a] => a.into(),
        [a, b] => u16::from_ne_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_ne_bytes([a, b, c, d]).into(),
        _ => element.first_chunk().copied().map_or(0, u64::from_ne_bytes),
    }
}

fn write_bits(bits: u64, out: &mut [u8]) {
    match out.len() {
        1 => out[0] = bits as u8,
        2 => out.copy_from_slice(&(bits as u16).to_ne_bytes()),
        4 => out.copy_from_slice(&(bits as u32).to_ne_bytes()),
        8 => out.copy_from_slice(&bits.to_ne_bytes()),
        _ => {}
    }
}

/// A float of at most 32 bits.
fn single(dtype: DType, bits: u64) -> f32 {
    match dtype {
        #[allow(
            clippy::useless_conversion,
            reason = "f32 stands in for an f16 that is not built"
        )]
        DType::F16 if DType::F16.is_built() => F16::from_bits(bits as _).into(),
        DType::BF16 => f32::from_bits((bits as u32) << 16),
        _ => f32::from_bits(bits as u32),
    }
}

fn widen(from: Encoding, to: DType, bits: u64) -> Option<u64> {
    Some(match (from, to) {
        (Encoding::Float(from), DType::F64) if DType::F64.is_built() => {
            f64::from(single(from, bits)).to_bits()
        }
        (Encoding::Float(from), _) => single(from, bits).to_bits().into(),
        _ => from.extend(bits).cast_unsigned(),
    })
}

fn narrow(from: Encoding, to: DType, bits: u64) -> Option<u64> {
    let float = match from {
        Encoding::Float(DType::F64) => f64::from_bits(bits),
        Encoding::Float(dtype) => single(dtype, bits).into(),
        Encoding::Signed(_) => from.extend(bits) as f64,
        Encoding::Unsigned(_) | Encoding::Bool => bits as f64,
    };
    let range = match Encoding::of(to) {
        Encoding::Float(_) => return round(float, to),
        Encoding::Signed(size) => -(1 << (8 * size - 1))..1 << (8 * size - 1),
        Encoding::Unsigned(size) => 0..1 << (8 * size),
        Encoding::Bool => 0..2,
    };
    let whole = match from {
        Encoding::Float(_) => Some(float as i128).filter(|&it| it as f64 == float)?,
        Encoding::Signed(_) => from.extend(bits).into(),
        Encoding::Unsigned(_) | Encoding::Bool => bits.into(),
    };
    range.contains(&whole).then_some(whole as u64)
}

/// The nearest float, unless a finite one would become infinite. As in PyTorch, the way to 16 bits
/// is through f32: `from_f64` would drop the last bits of an f32, and take a near tie for a tie.
fn round(float: f64, to: DType) -> Option<u64> {
    let bits = match to {
        DType::F64 => return Some(float.to_bits()),
        DType::F16 if DType::F16.is_built() => F16::from_scalar(float.into()).to_bits().into(),
        DType::BF16 if DType::BF16.is_built() => Bf16::from_scalar(float.into()).to_bits().into(),
        _ => (float as f32).to_bits().into(),
    };
    (single(to, bits).is_finite() == float.is_finite()).then_some(bits)
}
