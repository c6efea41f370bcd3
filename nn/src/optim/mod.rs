//! Optimisers, gradient clipping and learning-rate schedules.
//!
//! ```
//! use demitasse::nn::optim::{AdamW, CosineLr, clip_grad_norm};
//! use demitasse::prelude::*;
//!
//! let x = demitasse::context().from_slice(&[3.0f32, -4.0], [2])?.require_grad()?;
//! let schedule = CosineLr::new(0.5, 100).warm_up(10, 0.1);
//! let mut optimizer = AdamW::new(&x, 0.5)?;
//! for step in 0..110 {
//!     x.zero_grad();
//!     x.mul(&x)?.sum_all()?.backward()?;
//!     clip_grad_norm(&x, 1.0)?;
//!     optimizer.set_lr(schedule.lr(step));
//!     optimizer.step(&x)?;
//! }
//! assert!(x.to_array::<f32, 2>()?.iter().all(|x| x.abs() < 0.1));
//! # Ok::<(), demitasse::Error>(())
//! ```

mod adam;
mod clip;
mod guard;
mod parameters;
mod replayable;
mod schedule;
mod sgd;
mod state;
mod undo;

use demitasse_core::{Result, error};

use crate::Module;

pub use adam::{Adam, AdamFamily, AdamW};
pub use clip::{clip_grad_norm, clip_grad_value, grad_norm};
pub use guard::{check_grad_finite, check_loss_finite};
pub use replayable::Replayable;
#[doc(hidden)]
pub use replayable::Settings;
pub use schedule::{CosineLr, ExponentialLr, Schedule, StepLr, WarmUp};
pub use sgd::Sgd;
pub use undo::restore_buffers_on_error;

/// Updates a model's parameters from their gradients.
///
/// The model is any [`Module`]: a struct, a tuple of references, a slice of tensors, or a part
/// chosen with [`only`](Module::only).
///
/// An optimiser that has state keeps it in flat tensors of the model's context, which take no
/// memory before the first step. Its parameters must share one dtype and device, and the state of
/// 16-bit ones is f32. If some are frozen when it is made, it keeps nothing for them, and which
/// ones are frozen may not change. If none are, any may be frozen and unfrozen later.
pub trait Optimizer<'c> {
    /// Updates every parameter that has a gradient or, on an error, none.
    ///
    /// Frozen parameters and those with no gradient yet are skipped, and a tied one is updated once.
    /// A setting out of its range is an error, and so is a model whose parameters differ from those
    /// that the state was made for. Only a device that breaks down midway can leave a step half done.
    fn step(&mut self, model: &(impl Module<'c> + ?Sized)) -> Result;

    /// The learning rate.
    fn lr(&self) -> f64;

    /// Changes the learning rate, as a [`Schedule`] says.
    fn set_lr(&mut self, lr: f64);

    /// The state as a module of buffers, to save or load like a model. For a parameter `w`, SGD with
    /// momentum has `w.momentum_buffer`, and Adam has `w.step`, `w.exp_avg` and `w.exp_avg_sq`.
    ///
    /// The tensors are live views. One that a visitor puts in the place of a view is copied into it.
    #[doc(alias = "state_dict", alias = "load_state_dict")]
    fn state<'a>(&'a mut self, model: &'a (impl Module<'c> + ?Sized)) -> Result<impl Module<'c>>;
}

/// Checks that `0 ≤ value < ∞`, on its bits so that firmware links no arithmetic on doubles.
fn check_setting(name: &'static str, value: f64) -> Result {
    if value.to_bits() < f64::INFINITY.to_bits() || value.to_bits() == (-0.0f64).to_bits() {
        Ok(())
    } else {
        Err(error!(Argument, "{} must be finite and not negative", name))
    }
}
