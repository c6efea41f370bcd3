//! The tables, the tape's records, the [`Tensor`] handle, and the path that runs an operation.

// Each part uses only those before it.
pub(crate) mod restore;

pub(crate) mod cells;

pub(crate) mod records;

pub(crate) mod launch;

pub(crate) mod tensors;

pub(crate) mod operation;

mod debug;

#[cfg(test)]
mod tests;

#[cfg(feature = "growing-tables")]
pub use cells::GrowingTables;
pub use cells::Tables;
pub use launch::{Elements, Inputs, Output, UserKernel};
pub(crate) use operation::Accepts;
pub use operation::{Backprop, Call, Compose, Forward, MAX_INPUTS, Operation, Rule, Saves};
pub use tensors::{Context, Leak, Leaks, Memory, Tensor, TensorList, Usage};

/// Code for the tape is always compiled, and this constant keeps it from being linked.
pub(crate) const AUTOGRAD: bool = cfg!(feature = "autograd");
