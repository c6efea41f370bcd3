//! The ten element types, by name.

use core::fmt;

use crate::error::Value;

/// The type of a tensor's elements.
///
/// `F32`, `I32` and `Bool` are always built. Each of the others needs the Cargo feature of its
/// name, without which making such a tensor is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// IEEE single precision.
    F32,
    /// IEEE double precision.
    F64,
    /// IEEE half precision, computed in `f32`.
    F16,
    /// The upper half of an `f32`, computed in `f32`.
    BF16,
    /// Signed 8-bit integers.
    I8,
    /// Signed 16-bit integers.
    I16,
    /// Signed 32-bit integers.
    I32,
    /// Signed 64-bit integers.
    I64,
    /// Bytes.
    U8,
    /// One byte, 0 or 1.
    Bool,
}

impl DType {
    /// Every dtype, built or not.
    pub const ALL: &'static [Self] = &[
        Self::F32,
        Self::F64,
        Self::F16,
        Self::BF16,
        Self::I8,
        Self::I16,
        Self::I32,
        Self::I64,
        Self::U8,
        Self::Bool,
    ];

    /// Bytes an element, which is also its alignment in a region.
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool => 1,
            Self::F16 | Self::BF16 | Self::I16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    /// The Rust name of the element type.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::I8 => "i8",
            Self::I16 => "i16",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::U8 => "u8",
            Self::Bool => "bool",
        }
    }

    /// Whether this is one of the four floating-point types, the only ones with gradients.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64 | Self::F16 | Self::BF16)
    }

    /// Whether this is an integer type. `Bool` is not.
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }

    /// The dtype that kernels compute in, and keep their sums in: f32 for f16 and bf16, i32 for bool
    /// and the integers below 32 bits, and otherwise this one.
    #[doc(alias = "acc_type", alias = "opmath_type")]
    #[must_use]
    pub const fn wide(self) -> Self {
        match self {
            Self::F16 | Self::BF16 => Self::F32,
            Self::Bool | Self::I8 | Self::I16 | Self::U8 => Self::I32,
            Self::F32 | Self::F64 | Self::I32 | Self::I64 => self,
        }
    }

    /// Whether this build has the dtype's kernels.
    pub const fn is_built(self) -> bool {
        match self {
            Self::F32 | Self::I32 | Self::Bool => true,
            Self::F64 => cfg!(feature = "f64"),
            Self::F16 => cfg!(feature = "f16"),
            Self::BF16 => cfg!(feature = "bf16"),
            Self::I8 => cfg!(feature = "i8"),
            Self::I16 => cfg!(feature = "i16"),
            Self::I64 => cfg!(feature = "i64"),
            Self::U8 => cfg!(feature = "u8"),
        }
    }

    /// Whether it is a float of 16 bits that this build has. In a build with none, what depends on
    /// this is not linked.
    #[inline]
    #[doc(hidden)]
    pub const fn is_half(self) -> bool {
        match self {
            Self::F16 => Self::F16.is_built(),
            Self::BF16 => Self::BF16.is_built(),
            _ => false,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl From<DType> for Value<'_> {
    #[inline(never)]
    fn from(dtype: DType) -> Self {
        Self::Text(dtype.name())
    }
}
