//! What the crate `demitasse-compile` needs to record a step and to run it again, and what layers and
//! optimisers need to tell it. It is for demitasse's own crates, and may change with any release.

pub mod kernels;
mod launcher;
mod number;
mod region;

pub use crate::context::launch::Launchable as Kernel;
pub use crate::context::tensors::{Event, Formula, Observer, Place, RegionHandle, Source};
pub use crate::device::levels::unpack_levels;
pub use crate::kernels::conv::sizes as convolution;
pub use crate::kernels::level_elu::Elu;
pub use launcher::{Launcher, geometry, operand, task};
pub use number::{Number, Steps, power};

/// Whether the feature `capture` is on. Without it no context is ever observed.
pub const IS_BUILT: bool = cfg!(feature = "capture");
