//! [`safetensors`], NumPy's [`npy`] and [`kaldi`] archives, with no `std` and no heap.
//!
//! Readers take a byte slice and give [`Array`]s, which become tensors. Writers take a [`Sink`].
//! The feature `std` adds files, memory maps, gzip, `.npz`, and checkpoints in shards.
//!
//! ```
//! use demitasse::formats::safetensors::{self, Safetensors};
//! use demitasse::nn::{Blank, Linear};
//!
//! let ctx = demitasse::context();
//! let trained = Linear::new(ctx, 3, 2, &mut demitasse::Rng::new(0))?;
//! let mut page = [0; 256];
//! let len = safetensors::write(&mut page[..], &trained)?;
//!
//! let restored = Linear::new(ctx, 3, 2, &mut Blank::new())?;
//! Safetensors::new(&page[..len])?.load(&restored)?;
//! assert_eq!(restored.weight.to_array::<f32, 6>()?, trained.weight.to_array()?);
//! # Ok::<(), demitasse::formats::Error>(())
//! ```

#![no_std]
#![deny(unsafe_code)]

#[cfg(feature = "std")]
extern crate std;

#[macro_use]
mod error;
mod elements;

#[cfg(feature = "std")]
mod any_file;
mod array;
#[cfg(feature = "std")]
mod bytes;
#[cfg(feature = "std")]
mod checkpoint;
mod convert;
#[cfg(feature = "std")]
mod files;
mod json;
mod kind;
mod loading;
mod modules;
mod named;
mod room;
mod scanner;
mod sink;
mod text;
mod transfer;
#[cfg(feature = "std")]
mod unpack;

#[forbid(unsafe_code)]
pub mod kaldi;
#[forbid(unsafe_code)]
pub mod npy;
#[cfg(feature = "std")]
#[forbid(unsafe_code)]
pub mod npz;
#[forbid(unsafe_code)]
pub mod safetensors;

pub use array::Array;
pub use error::{Error, Place, Result};
pub use kind::FileKind;
pub use named::Named;
pub use sink::Sink;
pub use text::Text;
#[cfg(feature = "std")]
pub use {
    any_file::for_each_array,
    bytes::Bytes,
    checkpoint::Checkpoint,
    files::{IoSink, NewFile},
};
