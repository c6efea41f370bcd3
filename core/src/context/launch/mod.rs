//! The last step before a kernel runs, on raw operands. Nothing here knows of tensors.

mod backend;
mod launchable;
mod routine;
mod user_kernel;

pub(crate) use backend::Backend;
pub use launchable::Launchable;
pub(crate) use routine::{Kernel, Routine};
pub use user_kernel::{Elements, Inputs, Output, UserKernel};
pub(crate) use user_kernel::{check_dtype, wrong_dtype};
