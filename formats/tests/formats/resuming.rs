//! A run with dropout goes on from a checkpoint as if it had not stopped.

use demitasse::formats::Named;
use demitasse::formats::safetensors::{self, Safetensors};
use demitasse::nn::optim::Adam;
use demitasse::nn::{Dropout, Generators, Linear};
use demitasse::prelude::{Optimizer, Rng};

use crate::*;

struct Run {
    model: (Dropout, Linear<'static>),
    adam: Adam<'static>,
}

impl Run {
    fn new(seed: u64) -> Result<Self> {
        let rng = &mut Rng::new(seed);
        let model = (Dropout::new(0.5, rng)?, Linear::new(context(), 32, 1, rng)?);
        let adam = Adam::new(&model, 0.1)?;
        Ok(Self { model, adam })
    }

    /// Gives the weight after three more steps.
    fn train(&mut self) -> Result<Vec<f64>> {
        let (dropout, linear) = &self.model;
        for _ in 0..3 {
            self.model.zero_grad();
            linear
                .forward(&dropout.forward(&context().ones([32])?)?)?
                .square()?
                .backward()?;
            self.adam.step(&self.model)?;
        }
        Ok(values(&linear.weight))
    }

    fn with_checkpoint<T>(
        &mut self,
        has_generators: bool,
        f: impl FnOnce(&dyn Module<'static>) -> Result<T>,
    ) -> Result<T> {
        let generators = Generators::of(context(), &self.model)?;
        f(&Named([
            ("model", &self.model as &dyn Module),
            ("adam", &self.adam.state(&self.model)?),
            ("model", &has_generators.then_some(generators)),
        ]))
    }
}

#[test]
fn a_run_repeats_exactly_when_both_sides_have_generators_and_loads_when_not() -> Result {
    for (are_saved, are_loaded) in [(true, true), (true, false), (false, true)] {
        let (mut unbroken, mut resumed, mut bytes) = (Run::new(1)?, Run::new(2)?, Vec::new());
        let saved_weight = unbroken.train()?;
        unbroken.with_checkpoint(are_saved, |it| safetensors::write(&mut bytes, it))?;
        let file = Safetensors::new(&bytes)?;
        assert_eq!(file.get("model.0.rng_state").is_ok(), are_saved);

        resumed.with_checkpoint(are_loaded, |it| file.load_strict(it))?;
        assert_eq!(values(&resumed.model.1.weight), saved_weight);
        assert_eq!(
            resumed.train()? == unbroken.train()?,
            are_saved && are_loaded
        );
    }
    Ok(())
}
