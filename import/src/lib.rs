//! Runs and trains `.tflite` and ONNX models.
//!
//! Both formats become one graph, and a [`Model`] runs it with ordinary tensor operations. So it
//! works on any device, and has gradients. A model runs right or is refused: the [`Error`] lists all
//! that is not supported, and a [`Description`] can be had even then.
//!
//! ```no_run
//! use demitasse::nn::{Blank, optim::Adam};
//! use demitasse::prelude::*;
//! use demitasse_import::Model;
//!
//! let ctx = demitasse::context();
//! let mut model = Model::open(ctx, "keywords.tflite")?;
//! let (features, label) = (ctx.zeros([1, 49, 10, 1])?, ctx.from_slice(&[2], [1])?);
//! println!("{}", model.forward(&[&features])?[0]);
//!
//! // Three new words: train a new last layer, and every bias.
//! model.replace_last_layer(3, &mut Blank::new())?;
//! model.unfreeze_where(|weight| weight.is_bias)?;
//! let mut adam = Adam::new(&model, 3e-3)?;
//! model.forward(&[&features])?[0].cross_entropy(&label)?.backward()?;
//! adam.step(&model)?;
//! model.save_learned("words.safetensors")?;
//! # Ok::<(), demitasse_import::Error>(())
//! ```

#![deny(unsafe_code)]

#[macro_use]
mod error;

pub mod limits;

mod array;
mod value;

mod operator;
mod ops;

mod eval;
mod graph;

mod file;
mod onnx;
mod tflite;

mod description;
mod model;

pub use description::{Description, Layer, Port, Weight};
pub use error::{Error, Printable, Result, Unsupported};
pub use file::{Format, is_model};
pub use graph::Dim;
pub use model::{Head, Model};
