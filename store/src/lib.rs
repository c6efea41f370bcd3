//! Keeps what a device has learned in NOR flash. After a power cut at any moment, the last save or
//! the one before it loads, whole. It needs no heap, and no copy of the state in RAM.
//!
//! ```
//! use demitasse::formats::Result;
//! use demitasse::nn::Linear;
//! use demitasse::store::Store;
//! use embedded_storage::nor_flash::NorFlash;
//!
//! fn learn(flash: impl NorFlash, head: &Linear<'_>) -> Result {
//!     let mut store = Store::new(flash, 0x3_0000..0x4_0000, b"keywords, version 3")?;
//!     store.load(head)?; // false on the first start, which leaves `head` as it is
//!     // Train here.
//!     store.save(head)
//! }
//! ```
//!
//! On the host, [`Dump`] finds the last save in a copy of the flash.

#![no_std]
#![forbid(unsafe_code)]

#[doc(hidden)]
pub mod carried;
mod dump;
mod journal;
mod messages;
mod modules;
mod nor;

pub use dump::Dump;
pub use journal::{Error, Flash, FlashError, Store};
