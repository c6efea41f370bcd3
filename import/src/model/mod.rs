//! A graph with its tensors.

mod ends;
mod head;
mod last_layer;
mod loading;
mod names;
mod running;
mod training;

pub use head::Head;
pub use loading::Model;
