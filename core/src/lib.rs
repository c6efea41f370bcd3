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
#[doc(hidden)]
pub mod platform;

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

#[doc(hidden)]
pub mod capture;

#[cfg(feature = "autograd")]
pub mod autograd;

mod ops;

mod print;

#[cfg(feature = "defmt")]
mod logging;

#[cfg(feature = "growing-tables")]
#[doc(hidden)]
pub use context::GrowingTables;
#[doc(hidden)]
pub use context::TensorList;
pub use context::{
    Backprop, Call, Compose, Context, Elements, Forward, Inputs, Leak, Leaks, MAX_INPUTS, Memory,
    Operation, Output, Rule, Saves, Tables, Tensor, Usage, UserKernel,
};
pub use device::{Device, Portable};
pub use error::{Error, ErrorKind, Result};
#[cfg(feature = "bf16")]
pub use half::bf16;
#[cfg(feature = "f16")]
pub use half::f16;
#[doc(hidden)]
pub use meta::half_types;
pub use meta::{DType, DeviceId, Element, Scalar, StridePolicy, TensorMeta, TensorOptions};
pub use ops::AttentionOptions;
#[cfg(feature = "quantized")]
pub use ops::quantized;
pub use ops::{
    BceOptions, ClassLossOptions, ConvOptions, CtcOptions, PerAxis, Reduction, TensorOrScalar,
};
pub use ops::{ConvTransposeOptions, PadMode, Padding, PoolOptions};
pub use ops::{Coordinates, InterpolateOptions, Interpolation};
pub use rng::Rng;
pub use storage::Storage;
