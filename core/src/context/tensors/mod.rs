//! The [`Context`] and its tensors: making them, giving them memory, and freeing them.

mod callbacks;
mod check;
mod context;
mod leaks;
mod list;
mod memory;
mod observer;
mod outside;
mod release;
mod saved;
mod tensor;

pub(crate) use callbacks::Busy;
pub use context::{Context, Usage};
pub use leaks::{Leak, Leaks};
pub use list::TensorList;
pub use observer::{Event, Formula, Observer, Place, RegionHandle, Source};
pub use outside::Memory;
pub(crate) use release::Held;
pub use tensor::Tensor;
pub(crate) use tensor::rebase_to_gradient;
