//! Graphs, stored gradients and the backward pass.
//!
//! ```
//! # let ctx = demitasse::context();
//! let w = ctx.from_slice(&[3.0f32, 4.0], [2])?.require_grad()?;
//! let loss = ctx.zeros([])?;
//! loss.add_product(&w, &w, 0.5, 0)?;
//! loss.backward()?;
//! assert_eq!(w.grad()?.to_array::<f32, 2>()?, [3.0, 4.0]);
//! # Ok::<(), demitasse::Error>(())
//! ```

#![forbid(unsafe_code)]

mod backward;
mod gradcheck;
mod graph;
mod jvp;
mod order;
mod pass;
pub(crate) mod recompute;
mod stored;

pub use backward::{Backward, grad};
pub use gradcheck::{Gradcheck, gradcheck};
pub use graph::Graph;
pub use jvp::jvp;
