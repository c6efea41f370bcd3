//! From a file's tensors to a graph's slots and constants.

use std::cell::Cell;

use bytes::Bytes;
use demitasse_core::DType;
use demitasse_core::quantized::Quantization;

use super::flat::allowance;
use super::schema::Tensor;
use crate::array::Array;
use crate::error::Result;
use crate::graph::{Dim, Slot};
use crate::limits;
use crate::value::{Encoding, Scales};

impl Tensor {
    pub fn is_constant(&self) -> bool {
        !self.data.is_empty() || self.shape.contains(&0)
    }

    /// Whether its elements are levels. Indexes and floats may have scales too, which mean nothing.
    pub fn is_quantized(&self) -> bool {
        matches!(self.dtype, "int4" | "int8" | "uint8" | "int16")
            && self.scales.iter().any(|&it| it != 0.0)
    }

    /// Whether its elements stand for f32 numbers, in fewer bits.
    pub fn is_narrow(&self) -> bool {
        self.is_quantized() || self.held_as().is_ok_and(|it| it.is_half())
    }

    pub fn dims(&self) -> Result<Vec<usize>> {
        limits::dims(&self.shape.iter().map(|&dim| dim.into()).collect::<Vec<_>>())
    }

    pub fn held_as(&self) -> Result<DType> {
        Ok(match (self.dtype, self.is_constant()) {
            ("float32", _) => DType::F32,
            ("float64", _) => DType::F64,
            ("float16", true) => DType::F16,
            ("bfloat16", true) => DType::BF16,
            ("int8", _) | ("int4", true) => DType::I8,
            ("int16", _) if !self.is_quantized() => DType::I16,
            ("int32", _) => DType::I32,
            ("int64", _) => DType::I64,
            ("uint8", _) => DType::U8,
            ("bool", _) => DType::Bool,
            (other, true) => return Err(fault!(Unsupported, "{other} weights")),
            (other, false) => return Err(fault!(Unsupported, "{other} activations")),
        })
    }

    /// As much of its slot as is supported.
    pub fn outline(&self) -> Slot {
        let may_change =
            |axis| self.signature.len() == self.shape.len() && self.signature[axis] < 0;
        let dim = |(axis, size)| {
            if may_change(axis) {
                Dim::Resizable(size)
            } else {
                Dim::Fixed(size)
            }
        };
        Slot {
            dtype: self.held_as().ok(),
            dims: self
                .dims()
                .ok()
                .map(|dims| dims.into_iter().enumerate().map(dim).collect()),
            encoding: self.encoding().unwrap_or_default(),
            ..Slot::named(&self.name)
        }
    }

    /// Fails if any of it is not supported.
    pub fn check(&self) -> Result {
        if let Some(reason) = self.unreadable {
            return Err(fault!(Unsupported, "{reason}"));
        }
        self.dims()
            .and(self.held_as())
            .and(self.encoding())
            .map(drop)
    }

    fn encoding(&self) -> Result<Encoding> {
        if !self.is_quantized() {
            return Ok(if self.held_as()?.is_half() {
                Encoding::Half
            } else {
                Encoding::Plain
            });
        }
        let &[scale] = &self.scales[..] else {
            ensure!(
                self.is_constant(),
                Unsupported,
                "activations with a scale for each channel"
            );
            return self.scaled().map(Encoding::Scaled);
        };
        let shift = if self.held_as()? == DType::U8 { 128 } else { 0 };
        let stated = self.zero_points.first().copied().unwrap_or(0);
        let zero_point = i8::try_from(stated.saturating_sub(shift));
        let zero_point = zero_point.map_err(|_| fault!(Unsupported, "a zero point of {stated}"))?;
        ensure!(
            scale > 0.0 && scale.is_finite(),
            Unsupported,
            "a scale of {scale}"
        );
        Ok(Encoding::Levels(Quantization::new(scale, zero_point)))
    }

    /// The scales and the zero points of a constant.
    pub fn scaled(&self) -> Result<Scales> {
        // Older converters gave a bias the axis of its weight.
        let has_axis = self.shape.len() > 1 && self.scales.len() > 1;
        let axis = if has_axis {
            self.quantized_dimension as usize
        } else {
            0
        };
        let (count, shape) = (self.scales.len(), &self.shape);
        ensure!(
            count == 1 || shape.get(axis) == Some(&(count as i32)),
            Format,
            "\"{}\" is {shape:?}, but has {count} scales on axis {axis}",
            self.name
        );
        ensure!(
            self.scales
                .iter()
                .all(|scale| *scale >= 0.0 && scale.is_finite()),
            Unsupported,
            "a scale that is negative or not finite"
        );
        // One zero point may serve all the channels.
        let zero = |at: usize| {
            self.zero_points
                .get(at)
                .or(self.zero_points.first())
                .map_or(0, |&it| it as i32)
        };
        Ok(Scales {
            axis,
            scales: self.scales.clone(),
            zero_points: (0..count).map(zero).collect(),
        })
    }
}

/// The bytes of a file, and how many more may be taken from them for constants.
pub(super) struct Contents {
    bytes: Bytes,
    left: Cell<usize>,
}

impl Contents {
    pub fn new(bytes: Bytes) -> Self {
        let left = Cell::new(allowance(bytes.len()));
        Self { bytes, left }
    }

    pub fn of(&self, tensor: &Tensor) -> Result<Array> {
        self.take(tensor)
            .map_err(|error| error.within("tensor", &tensor.name))
    }

    fn take(&self, tensor: &Tensor) -> Result<Array> {
        let (data, dims) = (tensor.data.clone(), tensor.dims()?);
        ensure!(
            data.end <= self.bytes.len(),
            Truncated,
            "the file is cut short: it ends before byte {}",
            data.end
        );
        let left = self.left.get().checked_sub(data.len());
        self.left.set(
            left.ok_or_else(|| fault!(Format, "the file's weights are far more than it holds"))?,
        );
        let bytes = self.bytes.slice(data);
        let bytes = match tensor.dtype {
            "int4" => unpack_nibbles(&bytes, dims.iter().product())?,
            _ => bytes,
        };
        Array::new(tensor.held_as()?, dims, bytes)
    }
}

/// Two levels share each byte, with the first in the low half.
fn unpack_nibbles(packed: &[u8], count: usize) -> Result<Bytes> {
    ensure!(
        packed.len() == count.div_ceil(2),
        Format,
        "{count} int4 levels do not take {} bytes",
        packed.len()
    );
    let mut levels = Vec::new();
    levels
        .try_reserve_exact(count)
        .map_err(std::io::Error::from)?;
    let halves = packed.iter().flat_map(|&byte| [byte << 4, byte]);
    levels.extend(
        halves
            .take(count)
            .map(|high| (high.cast_signed() >> 4).cast_unsigned()),
    );
    Ok(levels.into())
}
