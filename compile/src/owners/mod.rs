//! What a program knows of the model and the optimisers, which own the state that it works on.

mod numbers;
mod tensors;

pub(crate) use numbers::{HostState, Numbers};
pub(crate) use tensors::{Assumption, Gradient, Owners, Parameter, Since, Stored, bytes_of};
