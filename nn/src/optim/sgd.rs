//! Stochastic gradient descent.

use demitasse_core::capture::Number;
use demitasse_core::error::named;
use demitasse_core::{Result, Tensor, error};

use super::guard::check_all;
use super::parameters::{Parameters, Pass};
use super::state::{Layout, State};
use super::{Optimizer, Replayable, Settings, check_setting};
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
    is_guarded: bool,
    /// Each option puts its own step here, so firmware links only the one that it asks for.
    step: Step<'c>,
}

type Step<'c> = fn(&Sgd<'c>, &Parameters<'_, 'c>) -> Result;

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
            is_guarded: false,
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
            step: self.step_with_options(),
            ..self
        }
    }

    /// Whether to look ahead: `p -= lr·(g + momentum·b)`. It needs momentum.
    #[must_use]
    pub fn nesterov(self, nesterov: bool) -> Self {
        Self {
            nesterov,
            step: self.step_with_options(),
            ..self
        }
    }

    /// Whether a step with a NaN or an infinity in a gradient is an error, which changes nothing.
    /// It is not unless set. See [`check_grad_finite`](super::check_grad_finite).
    #[must_use]
    pub fn error_if_nonfinite(self, is_error: bool) -> Self {
        Self {
            is_guarded: is_error,
            step: Self::guarded_step,
            ..self
        }
    }

    fn step_with_options(&self) -> Step<'c> {
        if self.is_guarded {
            self.step
        } else {
            Self::full_step
        }
    }

    fn guarded_step(&self, model: &Parameters<'_, 'c>) -> Result {
        if self.is_guarded {
            check_all(model)?;
        }
        self.full_step(model)
    }

    fn plain_step(&self, model: &Parameters<'_, 'c>) -> Result {
        self.stateless_step(model, 1.0.into())
    }

    /// `p = kept·p - lr·g`.
    fn stateless_step(&self, model: &Parameters<'_, 'c>, kept: Number<'c>) -> Result {
        let lr = model.rate(&self.lr);
        Pass::all_or_none(|pass| {
            model.each(&mut |name, parameter| {
                pass.update(name, parameter, |g| add_to(parameter, g, [-lr, kept]))
                    .map(drop)
            })
        })
    }

    fn full_step(&self, model: &Parameters<'_, 'c>) -> Result {
        check_setting("weight_decay", self.weight_decay)?;
        let lr = model.rate(&self.lr);
        let kept = 1.0 - lr * self.weight_decay;
        let Some(momentum) = &self.momentum else {
            if self.nesterov {
                return Err(error!(Argument, "nesterov needs Sgd::with_momentum"));
            }
            return self.stateless_step(model, kept);
        };
        let (layout, buffers) = (&momentum.layout, &momentum.buffers);
        layout.check(model, buffers)?;
        buffers.prepare_write()?;
        let for_weight = layout.new_scratch(buffers, layout.is_half())?;
        let for_gradient = layout.new_scratch(buffers, layout.is_half())?;
        Pass::all_or_none(|pass| {
            layout.each(model, &mut |name, parameter, slot| {
                let buffer = slot.view(buffers, parameter)?;
                let weight_copy = for_weight.copy_for(parameter)?;
                let gradient_copy = for_gradient.copy_for(parameter)?;
                let update = |gradient: &Tensor<'c>| {
                    let weight = weight_copy.load(parameter)?;
                    let gradient = gradient_copy.load(gradient)?;
                    buffer.add_to(gradient, 1.0, momentum.factor)?;
                    if self.weight_decay != 0.0 {
                        buffer.add_to(weight, self.weight_decay, 1.0)?;
                    }
                    if self.nesterov {
                        add_to(weight, gradient, [-lr, kept])?;
                        add_to(weight, &buffer, [-lr * momentum.factor, 1.0.into()])?;
                    } else {
                        add_to(weight, &buffer, [-lr, 1.0.into()])?;
                    }
                    weight_copy.store(parameter)
                };
                pass.update(name, parameter, update).map(drop)
            })
        })
    }
}

#[inline(always)]
fn add_to<'c>(weight: &Tensor<'c>, change: &Tensor<'c>, factors: [Number<'c>; 2]) -> Result {
    Number::as_scalars(factors, |[alpha, beta]| weight.add_to(change, alpha, beta))
}

impl<'c> Replayable<'c> for Sgd<'c> {
    fn visit_settings(&mut self, visitor: &mut dyn FnMut(Settings<'_, 'c>) -> Result) -> Result {
        let momentum = self.momentum.as_ref();
        visitor(Settings {
            lr: &mut self.lr,
            steps: None,
            state: momentum.map(|it| &it.buffers),
            fixed: [
                self.weight_decay,
                momentum.map_or(0.0, |it| it.factor),
                self.nesterov.into(),
                self.is_guarded.into(),
                0.0,
            ],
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
