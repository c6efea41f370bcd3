//! Learning-rate schedules. Each is a function of the step, so it has no state to save.

use core::f64::consts::PI;

use demitasse_core::capture::power;

/// Gives the learning rate of each step, or of each epoch if that is what you count.
///
/// ```
/// use demitasse::nn::optim::{Schedule, StepLr};
///
/// let schedule = StepLr::new(1.0, 2, 0.5).warm_up(2, 0.0);
/// assert_eq!([0, 1, 2, 3, 4].map(|step| schedule.lr(step)), [0.0, 0.5, 1.0, 1.0, 0.5]);
/// ```
pub trait Schedule {
    /// The rate after `step` steps, so the first is `lr(0)`.
    fn lr(&self, step: usize) -> f64;

    /// Puts `steps` steps before this schedule, which rise in a line from `start_factor` times its
    /// first rate.
    #[doc(alias = "LinearLR", alias = "SequentialLR")]
    fn warm_up(self, steps: usize, start_factor: f64) -> WarmUp<Self>
    where
        Self: Sized,
    {
        WarmUp {
            then: self,
            steps,
            start_factor,
        }
    }
}

/// A constant rate, to warm up to.
impl Schedule for f64 {
    fn lr(&self, _: usize) -> f64 {
        *self
    }
}

/// A rate that is multiplied by a factor at even intervals.
#[derive(Clone, Copy, Debug, PartialEq)]
#[doc(alias = "StepLR")]
pub struct StepLr {
    decay: ExponentialLr,
    step_size: usize,
}

impl StepLr {
    /// Starts at `lr`, and is multiplied by `gamma` every `step_size` steps, or never if that is 0.
    pub const fn new(lr: f64, step_size: usize, gamma: f64) -> Self {
        Self {
            decay: ExponentialLr::new(lr, gamma),
            step_size,
        }
    }
}

impl Schedule for StepLr {
    fn lr(&self, step: usize) -> f64 {
        self.decay.lr(step.checked_div(self.step_size).unwrap_or(0))
    }
}

/// A rate that is multiplied by a factor at every step.
#[derive(Clone, Copy, Debug, PartialEq)]
#[doc(alias = "ExponentialLR")]
pub struct ExponentialLr {
    lr: f64,
    gamma: f64,
}

impl ExponentialLr {
    /// `lr·gamma^step`.
    pub const fn new(lr: f64, gamma: f64) -> Self {
        Self { lr, gamma }
    }
}

impl Schedule for ExponentialLr {
    fn lr(&self, step: usize) -> f64 {
        self.lr * power(self.gamma, step)
    }
}

/// A rate that falls along half a cosine wave. Past its end it rises again, as PyTorch's does.
#[derive(Clone, Copy, Debug, PartialEq)]
#[doc(alias = "CosineAnnealingLR")]
pub struct CosineLr {
    lr: f64,
    min_lr: f64,
    steps: usize,
}

impl CosineLr {
    /// Falls from `lr` to 0 in `steps` steps. If that is 0 it stays at `lr`.
    pub const fn new(lr: f64, steps: usize) -> Self {
        Self {
            lr,
            min_lr: 0.0,
            steps,
        }
    }

    /// Ends at this rate instead of 0.
    #[must_use]
    #[doc(alias = "eta_min")]
    pub const fn min_lr(self, min_lr: f64) -> Self {
        Self { min_lr, ..self }
    }
}

impl Schedule for CosineLr {
    fn lr(&self, step: usize) -> f64 {
        let progress = match self.steps {
            0 => 0.0,
            steps => step as f64 / steps as f64,
        };
        self.min_lr + (self.lr - self.min_lr) * (1.0 + libm::cos(PI * progress)) / 2.0
    }
}

/// A schedule after a warm-up. See [`Schedule::warm_up`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WarmUp<S> {
    then: S,
    steps: usize,
    start_factor: f64,
}

impl<S: Schedule> Schedule for WarmUp<S> {
    fn lr(&self, step: usize) -> f64 {
        if let Some(later) = step.checked_sub(self.steps) {
            return self.then.lr(later);
        }
        let progress = step as f64 / self.steps as f64;
        self.then.lr(0) * (self.start_factor + (1.0 - self.start_factor) * progress)
    }
}
