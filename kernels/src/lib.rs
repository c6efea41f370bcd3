//! The inner loops of demitasse, on slices. They need no `std`, no heap and no other crate.
//!
//! A function checks its slices against the sizes that it is given, and returns a [`SizeError`]
//! before it writes anything if they disagree.

#![no_std]
#![deny(unsafe_code)]

#[doc(hidden)]
#[macro_use]
pub mod macros;

pub mod float;
pub mod int8;
mod sizes;

pub use sizes::{Axis, Convolution, SizeError};
