//! Captures a step once, as a [`Program`], and replays it with no tables, no tape and no allocation.
//!
//! ```
//! use demitasse::compile::Program;
//! use demitasse::nn::{Linear, optim::Sgd};
//! use demitasse::prelude::*;
//!
//! let ctx = demitasse::context();
//! let (model, mut sgd) = (Linear::new(ctx, 1, 1, &mut Rng::new(0))?, Sgd::new(0.25));
//! let (x, y) = (ctx.ones([4, 1])?, ctx.full([4, 1], 3.0)?);
//!
//! let mut step = Program::capture(ctx, &model, &mut sgd, &[&x, &y], |sgd, batch| {
//!     model.zero_grad();
//!     let loss = model.forward(&batch[0])?.mse_loss(&batch[1])?;
//!     loss.backward()?;
//!     sgd.step(&model)?;
//!     Ok([loss])
//! })?;
//! step.replay(&model, &mut sgd, &[&x, &y])?;
//! let loss = &step.replay(&model, &mut sgd, &[&x, &y])?[0];
//! assert!(loss.item::<f32>()? < 1e-9);
//! # Ok::<(), demitasse::Error>(())
//! ```

#![deny(unsafe_code)]

// A program as data.
mod code;
mod drawing;
mod facts;
mod layout;
mod listing;
mod stages;

// Running it on a device.
mod graphs;
mod machine;
mod operands;
mod packs;
mod scratch;

// Making one from a step, and keeping it.
mod capture;
mod owners;
mod program;
mod replay;

// What is done with a `Program`.
#[cfg(feature = "quantized")]
mod calibrate;
pub mod emit;
mod passes;
mod pipeline;

pub use passes::{Pass, Passes};
pub use program::Program;
