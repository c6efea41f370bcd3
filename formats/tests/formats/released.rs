//! Files that a released version wrote, as users have them. Never write one again: if a test here
//! fails, mend the reader. A new layout gets a new file beside the old.

use demitasse::formats::Named;
use demitasse::formats::safetensors::Safetensors;
use demitasse::nn::optim::{Adam, AdamW, Sgd};
use demitasse::nn::*;
use demitasse::prelude::Optimizer;

use crate::*;

/// Every layer that has tensors.
#[derive(Module)]
struct Model<'c> {
    linear: Linear<'c>,
    conv1d: Conv1d<'c>,
    conv2d: Conv2d<'c>,
    embedding: Embedding<'c>,
    layer_norm: LayerNorm<'c>,
    batch_norm: BatchNorm<'c>,
    gru: Gru<'c>,
    lstm: Lstm<'c>,
    cells: (GruCell<'c>, LstmCell<'c>),
    attention: MultiheadAttention<'c>,
}

/// A model that every optimiser with state trains in turn.
struct Training {
    model: Model<'static>,
    sgd: Sgd<'static>,
    adam: Adam<'static>,
    adamw: AdamW<'static>,
}

impl Training {
    fn blank() -> Result<Self> {
        let (ctx, init) = (context(), &mut Blank::new());
        let model = Model {
            linear: Linear::new(ctx, 3, 2, init)?,
            conv1d: Conv1d::new(ctx, 1, 2, 3, init)?,
            conv2d: Conv2d::new(ctx, 1, 2, 2, init)?,
            embedding: Embedding::new(ctx, 3, 2, init)?,
            layer_norm: LayerNorm::new(ctx, [2])?,
            batch_norm: BatchNorm::new(ctx, 2)?,
            gru: Gru::new(ctx, 2, 1, init)?,
            lstm: Lstm::new(ctx, 2, 1, init)?,
            cells: (
                GruCell::new(ctx, 2, 1, init)?,
                LstmCell::new(ctx, 2, 1, init)?,
            ),
            attention: MultiheadAttention::new(ctx, 2, 1, init)?,
        };
        Ok(Self {
            sgd: Sgd::with_momentum(&model, 0.01, 0.9)?,
            adam: Adam::new(&model, 0.1)?,
            adamw: AdamW::new(&model, 0.1)?,
            model,
        })
    }

    /// What the file holds: given values, after three steps with given gradients.
    fn as_saved() -> Result<Self> {
        let mut training = Self::blank()?;
        training.model.visit(|name, tensor| {
            let values = sample(tensor.dtype(), tensor.dims()).add(name.len() as i32)?;
            context().no_grad(|| tensor.assign(&values))
        })?;
        (0..3).try_for_each(|step| training.step(step))?;
        Ok(training)
    }

    fn step(&mut self, step: i32) -> Result {
        self.model.visit_parameters(|name, tensor| {
            // A bias misses a step, so that the step counts differ.
            if step == 1 && name.ends_with("bias") {
                tensor.clear_grad();
                return Ok(());
            }
            tensor.set_grad(&sample(DType::F32, tensor.dims()).add(step)?)
        })?;
        self.sgd.step(&self.model)?;
        self.adam.step(&self.model)?;
        Ok(self.adamw.step(&self.model)?)
    }

    fn with_checkpoint<T>(
        &mut self,
        f: impl FnOnce(&dyn Module<'static>) -> Result<T>,
    ) -> Result<T> {
        f(&Named([
            ("model", &self.model as &dyn Module),
            ("sgd", &self.sgd.state(&self.model)?),
            ("adam", &self.adam.state(&self.model)?),
            ("adamw", &self.adamw.state(&self.model)?),
        ]))
    }

    fn numbers(&mut self) -> Result<Vec<f64>> {
        let mut all = Vec::new();
        self.with_checkpoint(|checkpoint| {
            Ok(checkpoint.walk(&Name::ROOT, &mut |_, tensor| {
                all.extend(values(tensor));
                Ok(())
            })?)
        })?;
        Ok(all)
    }
}

#[test]
fn training_resumes_from_a_checkpoint_of_version_0_1() -> Result {
    let file = Safetensors::new(include_bytes!("../released/checkpoint-0.1.safetensors"))?;
    let (mut resumed, mut unbroken) = (Training::blank()?, Training::as_saved()?);
    resumed.with_checkpoint(|checkpoint| file.load_strict(checkpoint))?;
    resumed.step(3)?;
    unbroken.step(3)?;
    let (found, expected) = (resumed.numbers()?, unbroken.numbers()?);
    assert!(found.len() > 700);
    for (found, expected) in found.into_iter().zip(expected) {
        let is_close = (found - expected).abs() <= 1e-5 * (1.0 + expected.abs());
        assert!(is_close, "{found} is not {expected}");
    }
    Ok(())
}
