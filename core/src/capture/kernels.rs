//! The kernels that a pass puts in the place of several tasks.

use super::Kernel;
use crate::device::{Kind, Lane, Map};
use crate::kernels::maps::{gelu, silu};
use crate::kernels::rowwise::moments::normalize;

/// [`Map::Gelu`].
pub const GELU: Kernel = Kernel::new("gelu", Kind::Map(Map::Gelu), gelu, u8::MAX);

/// [`Map::Silu`].
pub const SILU: Kernel = Kernel::new("silu", Kind::Map(Map::Silu), silu, u8::MAX);

/// [`Lane::Normalize`].
pub const NORMALIZE: Kernel = Kernel::new("normalize", Kind::Lane(Lane::Normalize), normalize, 0);
