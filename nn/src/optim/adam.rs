//! Adam and AdamW.

use demitasse_core::error::named;
use demitasse_core::{Result, Tensor, error};

use super::parameters::{Parameters, Pass};
use super::state::{Layout, Slot, State};
use super::{Optimizer, check_setting, power};
use crate::Module;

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

/// [`Adam`] or [`AdamW`]. Its state takes twice the memory of the parameters.
#[derive(Debug)]
pub struct AdamFamily<'c, const DECOUPLED: bool> {
    lr: f64,
    betas: (f64, f64),
    eps: f64,
    weight_decay: f64,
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

    fn step_all(&mut self, model: &Parameters<'_, 'c>) -> Result {
        self.check_settings()?;
        self.layout.check(model, &self.exp_avg)?;
        self.exp_avg.prepare_write()?;
        self.exp_avg_sq.prepare_write()?;
        let mut scratch = None;
        if !DECOUPLED && self.weight_decay != 0.0 {
            scratch
                .insert(self.layout.new_scratch(&self.exp_avg)?)
                .prepare_write()?;
        }
        Pass::all_or_none(|pass| {
            self.layout.each(model, &mut |_, parameter, slot| {
                self.step_one(pass, parameter, slot, scratch.as_ref())
            })
        })?;
        self.common_steps = self.common_steps.saturating_add(1);
        Ok(())
    }

    fn step_one(
        &self,
        pass: Pass,
        parameter: &Tensor<'c>,
        slot: Slot,
        scratch: Option<&Tensor<'c>>,
    ) -> Result {
        let own_steps: i32 = self.own_steps.get([slot.index])?;
        let Ok(done) = usize::try_from(self.common_steps.saturating_add(own_steps)) else {
            return Err(error!(Argument, "a loaded step count is negative"));
        };
        let mean = slot.view(&self.exp_avg, parameter)?;
        let square = slot.view(&self.exp_avg_sq, parameter)?;
        let decayed = scratch.map(|scratch| Slot::default().view(scratch, parameter));
        let decayed = decayed.transpose()?;

        let update = |gradient: &Tensor<'c>| {
            if let Some(decayed) = &decayed {
                decayed.assign(gradient)?;
                decayed.add_to(parameter, self.weight_decay, 1.0)?;
            }
            let (gradient, (first, second)) = (decayed.as_ref().unwrap_or(gradient), self.betas);
            mean.add_to(gradient, 1.0 - first, first)?;
            square.add_product(gradient, gradient, 1.0 - second, second)?;

            // Both bias corrections are folded into the scalars.
            let root = libm::sqrt(1.0 - power(second, done + 1));
            let rate = self.lr * root / (1.0 - power(first, done + 1));
            let shrink = if DECOUPLED { self.weight_decay } else { 0.0 };
            parameter.add_over_sqrt(
                &mean,
                &square,
                -rate,
                1.0 - self.lr * shrink,
                self.eps * root,
            )
        };
        if pass.update(parameter, update)? {
            return Ok(());
        }
        let count = self.own_steps.select(0, slot.index)?;
        match pass {
            Pass::Prepare => count.prepare_write(),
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
