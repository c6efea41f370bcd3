//! What describes a tensor apart from its data: its pattern, dtype and device.

#![forbid(unsafe_code)]

mod dtype;
mod element;

pub use dtype::DType;
pub use element::{Element, Scalar, half_types};

use crate::pattern::Pattern;

/// One of a context's devices. The device that the context was made with is [`DeviceId::FIRST`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceId(pub(crate) u8);

impl DeviceId {
    /// The device given to `Context::new`.
    pub const FIRST: Self = Self(0);

    /// The device's place in its context, counted from 0.
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// A tensor without its data.
///
/// ```
/// use demitasse::{DType, DeviceId, StridePolicy, TensorMeta, pattern::Pattern};
///
/// let columns = Pattern::new(&[2, 3], &[-1, 4], 1)?;
/// let meta = TensorMeta::new(columns, DType::F32, DeviceId::FIRST);
/// assert_eq!(meta.like(StridePolicy::KeepOrder).pattern.strides(), [1, 2]);
/// assert_eq!(meta.like(StridePolicy::Contiguous).pattern.strides(), [3, 1]);
/// assert_eq!(meta.like(StridePolicy::Exact).pattern.strides(), [-1, 4]);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TensorMeta {
    /// Where each element lies in the region.
    pub pattern: Pattern,
    /// The type of the elements.
    pub dtype: DType,
    /// Where the region lives.
    pub device: DeviceId,
}

impl TensorMeta {
    /// Puts the three parts together.
    pub const fn new(pattern: Pattern, dtype: DType, device: DeviceId) -> Self {
        Self {
            pattern,
            dtype,
            device,
        }
    }

    /// The meta of a new tensor like this one, whose least memory index is 0.
    #[must_use]
    pub fn like(&self, policy: StridePolicy) -> Self {
        let old = &self.pattern;
        let pattern = match policy {
            StridePolicy::KeepOrder => old.compacted_positive(),
            StridePolicy::Contiguous => old.to_contiguous(),
            // Moving a valid pattern down to index 0 cannot make it invalid.
            StridePolicy::Exact => {
                Pattern::new(old.dims(), old.strides(), old.offset() - old.min_index())
                    .unwrap_or(*old)
            }
        };
        Self { pattern, ..*self }
    }
}

/// How a new tensor that is like another chooses its strides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StridePolicy {
    /// Positive and without gaps, in the order of the other's `|stride|`.
    #[default]
    #[doc(alias = "kKeepStrideOrder")]
    KeepOrder,
    /// C order.
    #[doc(alias = "kNormalized")]
    Contiguous,
    /// The very same strides, gaps and signs included.
    #[doc(alias = "kCopyStrides")]
    Exact,
}

/// The dtype and device of new tensors. What is left out stays as the context has it.
///
/// A [`DType`], a [`DeviceId`] or a pair of them converts into this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TensorOptions {
    /// The type of the elements.
    pub dtype: Option<DType>,
    /// Where the elements live.
    pub device: Option<DeviceId>,
}

impl From<DType> for TensorOptions {
    fn from(dtype: DType) -> Self {
        Self {
            dtype: Some(dtype),
            device: None,
        }
    }
}

impl From<DeviceId> for TensorOptions {
    fn from(device: DeviceId) -> Self {
        Self {
            dtype: None,
            device: Some(device),
        }
    }
}

impl From<(DType, DeviceId)> for TensorOptions {
    fn from((dtype, device): (DType, DeviceId)) -> Self {
        Self {
            dtype: Some(dtype),
            device: Some(device),
        }
    }
}
