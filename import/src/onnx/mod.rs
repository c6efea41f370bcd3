//! Reads ONNX models.
//!
//! [`walk`] goes through a file's graph, and looks each node up in [`table`]. The functions of [`lower`]
//! turn it into the graph's own operators, or into a [`formula`] of tensor operations.

mod proto;
mod tensors;

mod formula;
mod guard;
mod reader;

mod node;

mod lower;

mod table;
mod walk;

pub(crate) use table::operators;
pub(crate) use walk::read;
