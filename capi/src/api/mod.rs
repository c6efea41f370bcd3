//! The calls, one file for each section of the header. Their doc comments are its text.

#[cfg(any(feature = "audio", test))]
pub mod audio;
#[cfg(feature = "autograd")]
pub mod autograd;
pub mod context;
pub mod creation;
pub mod dlpack;
pub mod elementwise;
pub mod handles;
pub mod layers;
pub mod losses;
#[cfg(feature = "autograd")]
pub mod optimizers;
pub mod outside;
pub mod plans;
pub mod reductions;
pub mod safetensors;
#[cfg(any(feature = "store", test))]
pub mod store;
pub mod values;
pub mod views;
pub mod windows;
