//! Layers and optimisers, with no `std` and no heap.
//!
//! A model is a plain struct that derives [`Module`], and has whatever `forward` suits it. Names,
//! layouts and initial values follow PyTorch.
//!
//! ```
//! use demitasse::nn::{Linear, optim::Sgd};
//! use demitasse::prelude::*;
//!
//! #[derive(Module)]
//! struct Mlp<'c> {
//!     hidden: Linear<'c>,
//!     output: Linear<'c>,
//! }
//!
//! impl<'c> Mlp<'c> {
//!     fn forward(&self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
//!         self.output.forward(&self.hidden.forward(x)?.relu()?)
//!     }
//! }
//!
//! let (ctx, mut rng) = (demitasse::context(), Rng::new(0));
//! let model = Mlp {
//!     hidden: Linear::new(ctx, 2, 16, &mut rng)?,
//!     output: Linear::new(ctx, 16, 2, &mut rng)?,
//! };
//! let x = ctx.from_slice(&[0.0f32, 0.0, 0.0, 1.0, 1.0, 0.0, 1.0, 1.0], [4, 2])?;
//! let xor = ctx.from_slice(&[0, 1, 1, 0], [4])?;
//!
//! let mut optimizer = Sgd::new(0.5);
//! for _ in 0..200 {
//!     model.zero_grad();
//!     model.forward(&x)?.cross_entropy(&xor)?.backward()?;
//!     optimizer.step(&model)?;
//! }
//! assert_eq!(model.forward(&x)?.argmax(1, false)?.to_array::<i32, 4>()?, [0, 1, 1, 0]);
//! # Ok::<(), demitasse::Error>(())
//! ```

#![no_std]
#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

// The derive macro names this crate, here as anywhere.
extern crate self as demitasse_nn;

mod containers;
mod convert;
mod generators;
mod init;
mod layers;
mod mode;
mod module;
mod name;
mod only;
#[cfg(feature = "autograd")]
pub mod optim;
mod staging;
mod visitor;

pub use demitasse_derive::Module;
pub use generators::Generators;
pub use init::{Blank, Init};
pub use layers::*;
pub use mode::Mode;
pub use module::Module;
pub use name::Name;
pub use only::Only;
pub use visitor::{GeneratorVisitor, Visitor, VisitorMut};

/// For derived code, and for the crate `demitasse`.
#[doc(hidden)]
pub mod derive {
    pub use demitasse_core::Result;
    pub use demitasse_derive::DemitasseModule;
}
