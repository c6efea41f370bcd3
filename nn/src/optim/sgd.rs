//! Stochastic gradient descent.

use demitasse_core::error::named;
use demitasse_core::{Result, Tensor, error};

use super::parameters::{Parameters, Pass};
use super::state::{Layout, State};
use super::{Optimizer, check_setting};
use crate::Module;

/// Stochastic gradient descent, with momentum and weight decay if asked.
///
/// ```
/// use demitasse::{nn::optim::Sgd, prelude::*};
///
/// let ctx = demitasse::context();
/// let w = ctx.from_slice(&[1.0f32], [1])?.require_grad()?;
/// let mut optimizer = Sgd::with_momentum(&w, 0.25, 0.5)?;
/// w.set_grad(&ctx.ones([1])?)?;
/// optimizer.step(&w)?;
/// optimizer.step(&w)?;
/// assert_eq!(w.item::<f32>()?, 1.0 - 0.25 - 0.375);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Debug)]
pub struct Sgd<'c> {
    lr: f64,
    weight_decay: f64,
    nesterov: bool,
    momentum: Option<Momentum<'c>>,
    /// Each option puts its own step here, so firmware links only the one that it asks for.
    step: fn(&Self, &Parameters<'_, 'c>) -> Result,
}

#[derive(Debug)]
struct Momentum<'c> {
    factor: f64,
    layout: Layout,
    buffers: Tensor<'c>,
}

impl<'c> Sgd<'c> {
    /// `p -= lr·g`. It has no state, so it serves any model.
    #[inline]
    pub fn new(lr: f64) -> Self {
        Self {
            lr,
            weight_decay: 0.0,
            nesterov: false,
            momentum: None,
            step: Self::plain_step,
        }
    }

    /// `b = momentum·b + g`, then `p -= lr·b`, with a buffer `b` for each parameter of `model`.
    pub fn with_momentum(
        model: &(impl Module<'c> + ?Sized),
        lr: f64,
        momentum: f64,
    ) -> Result<Self> {
        let (layout, buffers) = named(&"Sgd::with_momentum", || {
            check_setting("lr", lr)?;
            check_setting("momentum", momentum)?;
            Parameters::of(model, Layout::new)
        })?;
        let momentum = Momentum {
            factor: momentum,
            layout,
            buffers,
        };
        Ok(Self {
            momentum: Some(momentum),
            step: Self::full_step,
            ..Self::new(lr)
        })
    }

    /// Adds `weight_decay·p` to each gradient, without changing the stored one.
    #[must_use]
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self {
            weight_decay,
            step: Self::full_step,
            ..self
        }
    }

    /// Whether to look ahead: `p -= lr·(g + momentum·b)`. It needs momentum.
    #[must_use]
    pub fn nesterov(self, nesterov: bool) -> Self {
        Self {
            nesterov,
            step: Self::full_step,
            ..self
        }
    }

    fn plain_step(&self, model: &Parameters<'_, 'c>) -> Result {
        self.stateless_step(model, 1.0)
    }

    /// `p = kept·p - lr·g`.
    fn stateless_step(&self, model: &Parameters<'_, 'c>, kept: f64) -> Result {
        Pass::all_or_none(|pass| {
            model.each(&mut |_, parameter| {
                pass.update(parameter, |g| parameter.add_to(g, -self.lr, kept))
                    .map(drop)
            })
        })
    }

    fn full_step(&self, model: &Parameters<'_, 'c>) -> Result {
        check_setting("weight_decay", self.weight_decay)?;
        let kept = 1.0 - self.lr * self.weight_decay;
        let Some(momentum) = &self.momentum else {
            if self.nesterov {
                return Err(error!(Argument, "nesterov needs Sgd::with_momentum"));
            }
            return self.stateless_step(model, kept);
        };
        momentum.layout.check(model, &momentum.buffers)?;
        momentum.buffers.prepare_write()?;
        Pass::all_or_none(|pass| {
            momentum.layout.each(model, &mut |_, parameter, slot| {
                let buffer = slot.view(&momentum.buffers, parameter)?;
                let update = |gradient: &Tensor<'c>| {
                    buffer.add_to(gradient, 1.0, momentum.factor)?;
                    if self.weight_decay != 0.0 {
                        buffer.add_to(parameter, self.weight_decay, 1.0)?;
                    }
                    if self.nesterov {
                        parameter.add_to(gradient, -self.lr, kept)?;
                        parameter.add_to(&buffer, -self.lr * momentum.factor, 1.0)
                    } else {
                        parameter.add_to(&buffer, -self.lr, 1.0)
                    }
                };
                pass.update(parameter, update).map(drop)
            })
        })
    }
}

impl<'c> Optimizer<'c> for Sgd<'c> {
    fn step(&mut self, model: &(impl Module<'c> + ?Sized)) -> Result {
        named(&"Sgd::step", || {
            check_setting("lr", self.lr)
                .and_then(|()| Parameters::of(model, |model| (self.step)(self, model)))
        })
    }

    fn lr(&self) -> f64 {
        self.lr
    }

    fn set_lr(&mut self, lr: f64) {
        self.lr = lr;
    }

    fn state<'a>(&'a mut self, model: &'a (impl Module<'c> + ?Sized)) -> Result<impl Module<'c>> {
        let Some(momentum) = &self.momentum else {
            return Ok(None);
        };
        named(&"Sgd::state", || {
            Parameters::of(model, |it| momentum.layout.check(it, &momentum.buffers))
        })?;
        Ok(Some(State {
            model,
            layout: momentum.layout,
            steps: None,
            flats: [("momentum_buffer", &momentum.buffers)],
        }))
    }
}
