//! Reductions, softmax, the normalisations and the losses, beyond what the conformance cases check.

#![cfg(all(feature = "std", feature = "autograd", feature = "all-dtypes"))]

mod derivatives;
mod dtypes;
mod errors;
mod layouts;
mod memory;
mod precision;
mod ranges;
mod special;
mod support;
