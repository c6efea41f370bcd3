//! Adam and AdamW.

use demitasse_core::capture::{Number, Steps};
use demitasse_core::error::named;
use demitasse_core::platform::SMALL_CODE;
use demitasse_core::{Result, Tensor, error};

use super::guard::check_all;
use super::parameters::{Parameters, Pass};
use super::state::{Layout, Scratch, Slot, State};
use super::{Optimizer, Replayable, Settings, check_setting};
use crate::{Module, Name};

/// Adam, whose weight decay is added to the gradient and is 0 unless set.
///
/// ```
/// use demitasse::{nn::optim::Adam, prelude::*};
///
/// let ctx = demitasse::context();
/// let w = ctx.zeros([2])?.require_grad()?;
/// let mut optimizer = Adam::new(&w, 0.5)?.betas(0.5, 0.75).eps(0.0);
/// w.set_grad(&ctx.from_slice(&[8.0f32, -0.25], [2])?)?;
/// optimizer.step(&w)?;
/// assert_eq!(w.to_array::<f32, 2>()?, [-0.5, 0.5]);
/// # Ok::<(), demitasse::Error>(())
/// ```
pub type Adam<'c> = AdamFamily<'c, false>;

/// Adam whose weight decay shrinks the parameters directly, and is 0.01 unless set.
pub type AdamW<'c> = AdamFamily<'c, true>;

/// [`Adam`] or [`AdamW`]. Its state takes twice the memory of the parameters, or four times if they
/// have 16 bits.
#[derive(Debug)]
pub struct AdamFamily<'c, const DECOUPLED: bool> {
    lr: f64,
    betas: (f64, f64),
    eps: f64,
    weight_decay: f64,
    /// A check before each step. As a pointer, it is linked only if it is asked for.
    guard: Option<fn(&Parameters<'_, 'c>) -> Result>,
    layout: Layout,
    exp_avg: Tensor<'c>,
    exp_avg_sq: Tensor<'c>,
    /// A parameter's step count is this plus its element of `own_steps`. That tensor stays
    /// unwritten until a parameter misses a step, so until then no count is read from the device.
    common_steps: i32,
    own_steps: Tensor<'c>,
}

impl<'c, const DECOUPLED: bool> AdamFamily<'c, DECOUPLED> {
    /// An optimiser for the parameters of `model`, with PyTorch's defaults.
    pub fn new(model: &(impl Module<'c> + ?Sized), lr: f64) -> Result<Self> {
        let name = Self::name(&"Adam::new", &"AdamW::new");
        named(name, || {
            check_setting("lr", lr)?;
            let (layout, exp_avg) = Parameters::of(model, Layout::new)?;
            Ok(Self {
                lr,
                betas: (0.9, 0.999),
                eps: 1e-8,
                weight_decay: if DECOUPLED { 0.01 } else { 0.0 },
                guard: None,
                layout,
                exp_avg_sq: exp_avg.zeros_like()?,
                common_steps: 0,
                own_steps: layout.new_counts(&exp_avg)?,
                exp_avg,
            })
        })
    }

    /// How much each step keeps of the running means of the gradient and of its square: 0.9 and
    /// 0.999 unless set.
    #[must_use]
    pub fn betas(self, first: f64, second: f64) -> Self {
        Self {
            betas: (first, second),
            ..self
        }
    }

    /// What is added to the denominator: 1e-8 unless set.
    #[must_use]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// Sets the weight decay. Adam's needs a temporary the size of the largest parameter.
    #[must_use]
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self {
            weight_decay,
            ..self
        }
    }

    /// Whether a step with a NaN or an infinity in a gradient is an error, which changes nothing.
    /// It is not unless set. See [`check_grad_finite`](super::check_grad_finite).
    #[must_use]
    pub fn error_if_nonfinite(self, is_error: bool) -> Self {
        Self {
            guard: is_error.then_some(check_all),
            ..self
        }
    }

    fn name<T>(adam: T, adam_w: T) -> T {
        if DECOUPLED { adam_w } else { adam }
    }

    fn check_settings(&self) -> Result {
        check_setting("lr", self.lr)?;
        check_setting("eps", self.eps)?;
        check_setting("weight_decay", self.weight_decay)?;
        if !((0.0..1.0).contains(&self.betas.0) && (0.0..1.0).contains(&self.betas.1)) {
            return Err(error!(Argument, "betas must be at least 0, and below 1"));
        }
        Ok(())
    }

    fn decays_gradient(&self) -> bool {
        !DECOUPLED && self.weight_decay != 0.0
    }

    fn step_all(&mut self, model: &Parameters<'_, 'c>) -> Result {
        self.check_settings()?;
        self.layout.check(model, &self.exp_avg)?;
        self.guard.map_or(Ok(()), |check| check(model))?;
        self.exp_avg.prepare_write()?;
        self.exp_avg_sq.prepare_write()?;
        let (layout, flat) = (&self.layout, &self.exp_avg);
        let scratch = [
            layout.new_scratch(flat, layout.is_half())?,
            layout.new_scratch(flat, layout.is_half() || self.decays_gradient())?,
        ];
        Pass::all_or_none(|pass| {
            self.layout.each(model, &mut |name, parameter, slot| {
                self.step_one(pass, name, parameter, slot, &scratch)
            })
        })?;
        self.common_steps = self.common_steps.saturating_add(1);
        Ok(())
    }

    fn step_one(
        &self,
        pass: Pass,
        name: &Name<'_>,
        parameter: &Tensor<'c>,
        slot: Slot,
        [for_weight, for_gradient]: &[Scratch<'c>; 2],
    ) -> Result {
        // A replay reads the counts for itself.
        let ctx = parameter.context();
        let own_steps: i32 = self.own_steps.peek([slot.index])?;
        let Ok(done) = usize::try_from(self.common_steps.saturating_add(own_steps)) else {
            return Err(error!(Argument, "a loaded step count is negative"));
        };
        let mean = slot.view(&self.exp_avg, parameter)?;
        let square = slot.view(&self.exp_avg_sq, parameter)?;
        let weight_copy = for_weight.copy_for(parameter)?;
        let gradient_copy = for_gradient.copy_for(parameter)?;

        let update = |gradient: &Tensor<'c>| {
            let (weight, gradient) = (weight_copy.load(parameter)?, gradient_copy.load(gradient)?);
            if self.decays_gradient() {
                gradient.add_to(weight, self.weight_decay, 1.0)?;
            }
            let (first, second) = self.betas;
            // Both bias corrections are folded into the scalars.
            let scalars = || {
                let lr = Number::rate(Some(ctx), &self.lr);
                let steps = Steps::new(ctx, done + 1, &self.lr, slot.index, own_steps);
                let root = (1.0 - steps.power_of(second)).sqrt();
                let rate = lr * root / (1.0 - steps.power_of(first));
                let shrink = if DECOUPLED { self.weight_decay } else { 0.0 };
                [-rate, 1.0 - lr * shrink, self.eps * root]
            };
            let in_one_pass = |scalars| {
                weight.fused_adam_step(gradient, [&mean, &square], [first, second], scalars)
            };
            if SMALL_CODE || ctx.is_observed() || !Number::as_scalars(scalars(), in_one_pass)? {
                mean.add_to(gradient, 1.0 - first, first)?;
                square.add_product(gradient, gradient, 1.0 - second, second)?;
                Number::as_scalars(scalars(), |[alpha, beta, eps]| {
                    weight.add_over_sqrt(&mean, &square, alpha, beta, eps)
                })?;
            }
            weight_copy.store(parameter)
        };
        if pass.update(name, parameter, update)? {
            return Ok(());
        }
        let count = self.own_steps.select(0, slot.index)?;
        match pass {
            Pass::Prepare => count.prepare_write(),
            Pass::Commit if ctx.is_observed() => count.add_assign(-1),
            Pass::Commit => count.fill(own_steps.saturating_sub(1)),
        }
    }

    /// Moves the common count into each parameter's own, where it can be seen and replaced.
    fn settle_steps(&mut self) -> Result {
        if self.common_steps > 0 {
            self.own_steps.add_assign(self.common_steps)?;
            self.common_steps = 0;
        }
        Ok(())
    }
}

impl<'c, const DECOUPLED: bool> Replayable<'c> for AdamFamily<'c, DECOUPLED> {
    fn visit_settings(&mut self, visitor: &mut dyn FnMut(Settings<'_, 'c>) -> Result) -> Result {
        let ((first, second), is_guarded) = (self.betas, self.guard.is_some());
        visitor(Settings {
            lr: &mut self.lr,
            steps: Some((&mut self.common_steps, &self.own_steps)),
            state: Some(&self.exp_avg),
            fixed: [
                self.weight_decay,
                first,
                second,
                self.eps,
                is_guarded.into(),
            ],
        })
    }
}

impl<'c, const DECOUPLED: bool> Optimizer<'c> for AdamFamily<'c, DECOUPLED> {
    fn step(&mut self, model: &(impl Module<'c> + ?Sized)) -> Result {
        let name = Self::name(&"Adam::step", &"AdamW::step");
        named(name, || Parameters::of(model, |model| self.step_all(model)))
    }

    fn lr(&self) -> f64 {
        self.lr
    }

    fn set_lr(&mut self, lr: f64) {
        self.lr = lr;
    }

    fn state<'a>(&'a mut self, model: &'a (impl Module<'c> + ?Sized)) -> Result<impl Module<'c>> {
        let name = Self::name(&"Adam::state", &"AdamW::state");
        named(name, || {
            Parameters::of(model, |model| self.layout.check(model, &self.exp_avg))?;
            self.settle_steps()
        })?;
        Ok(State {
            model,
            layout: self.layout,
            steps: Some(&self.own_steps),
            flats: [("exp_avg", &self.exp_avg), ("exp_avg_sq", &self.exp_avg_sq)],
        })
    }
}
