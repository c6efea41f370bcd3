//! The one graph that both formats become.

mod builder;
mod constants;
mod parts;

pub(crate) use builder::Builder;
pub use parts::Dim;
pub(crate) use parts::{Graph, Id, Layer, Node, Purpose, Slot, Source, State};
