//! Strided tensors with automatic differentiation, with no `std` and no heap.
//!
//! Most programs depend on the crate `demitasse`, which re-exports this one; the examples here do.
//! A [`Context`] keeps its books in [`Tables`] that you lend it, takes data from your [`Storage`],
//! and runs operations on a [`Device`]. Operations are methods of [`Tensor`]. The module
//! [`pattern`] is the algebra of dims and strides, and can be used alone.

#![no_std]
#![deny(unsafe_code)]
#![warn(missing_debug_implementations)]
#![cfg_attr(
    not(feature = "autograd"),
    allow(dead_code, unused_imports, reason = "only autograd reads the tape")
)]

#[cfg(test)]
extern crate std;

// Each layer uses only those before it.
pub mod error;

pub mod pattern;

mod meta;
mod rng;

pub mod device;
pub mod storage;

#[macro_use]
mod kernels;

mod context;

mod primitives;

#[cfg(feature = "autograd")]
pub mod autograd;

mod ops;

#[cfg(feature = "defmt")]
mod logging;

pub use context::{
    Backprop, Call, Context, Elements, Inputs, Leak, Leaks, MAX_INPUTS, Memory, Operation, Output,
    Rule, Saves, Tables, Tensor, Usage, UserKernel,
};
pub use device::{Device, Portable};
pub use error::{Error, ErrorKind, Result};
#[cfg(feature = "bf16")]
pub use half::bf16;
#[cfg(feature = "f16")]
pub use half::f16;
pub use meta::{DType, DeviceId, Element, Scalar, StridePolicy, TensorMeta, TensorOptions};
pub use ops::{ConvOptions, PerAxis, TensorOrScalar};
pub use rng::Rng;
pub use storage::Storage;
