//! Files that a released version wrote, as users have them. Never write one again: if a test here
//! fails, mend the reader. A new layout gets a new file beside the old.

use demitasse::formats::Named;
use demitasse::formats::safetensors::Safetensors;
use demitasse::nn::optim::{Adam, AdamW, Sgd};
use demitasse::nn::*;
use demitasse::prelude::Optimizer;
use demitasse::quantized::{Quantization, QuantizedTensor};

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

/// Version 0.1 kept an optimiser's state in its parameters' dtype. The file has two parameters of
/// ones after one step with the optimisers and the gradient below.
#[test]
fn training_of_16_bit_parameters_resumes_from_version_0_1() -> Result {
    let file = Safetensors::new(include_bytes!("../released/half-0.1.safetensors"))?;
    let run = |is_resumed: bool| -> Result<Vec<(String, DType, Vec<f64>)>> {
        let ctx = context();
        let ones = |dtype| ctx.ones([2])?.cast(dtype)?.require_grad();
        let (half, brain) = (ones(DType::F16)?, ones(DType::BF16)?);
        for weight in [&half, &brain] {
            weight.set_grad(&ctx.from_slice(&[0.5f32, -2.0], [2])?.cast(weight.dtype())?)?;
        }
        let mut adam = Adam::new(&half, 0.125)?.betas(0.5, 0.75);
        let mut sgd = Sgd::with_momentum(&brain, 0.125, 0.5)?;
        let mut seen = Vec::new();
        for step in 0..2 {
            let is_loaded = is_resumed && step == 0;
            if !is_loaded {
                adam.step(&half)?;
                sgd.step(&brain)?;
            }
            let checkpoint = Named([
                ("f16", &half as &dyn Module),
                ("bf16", &brain),
                ("adam", &adam.state(&half)?),
                ("sgd", &sgd.state(&brain)?),
            ]);
            if is_loaded {
                file.load_strict(&checkpoint)?;
            }
            checkpoint.visit(|name, tensor| {
                seen.push((name.to_string(), tensor.dtype(), values(tensor)));
                Ok(())
            })?;
        }
        Ok(seen)
    };
    assert_eq!(file.get("adam.exp_avg_sq")?.dtype(), Some(DType::F16));
    let resumed = run(true)?;
    assert!(resumed.contains(&("adam.exp_avg_sq".into(), DType::F32, vec![0.0625, 1.0])));
    assert_eq!(resumed, run(false)?);
    Ok(())
}

/// Every layer with tensors that version 0.2 added, a generator, and a 16-bit parameter.
#[derive(Module)]
struct LaterModel<'c> {
    conv_transpose1d: ConvTranspose1d<'c>,
    conv_transpose2d: ConvTranspose2d<'c>,
    group_norm: GroupNorm<'c>,
    instance_norm: InstanceNorm<'c>,
    rms_norm: RmsNorm<'c>,
    prelu: PRelu<'c>,
    projected: Lstm<'c>,
    fake_quantize: FakeQuantize<'c>,
    quantized: QuantizedLayer<'c>,
    dropout: Dropout,
    half: Tensor<'c>,
}

/// Calls `f` with a checkpoint in which every number follows from `seed`, and gives what it then holds.
fn later_checkpoint(
    seed: u8,
    f: impl FnOnce(&dyn Module<'static>) -> Result,
) -> Result<Vec<Vec<f64>>> {
    let (ctx, init, number) = (context(), &mut Blank::new(), f32::from(seed));
    let [weight, output] = [0.3, 0.7 * number].map(|scale| Quantization::new(scale, 0));
    let weight = QuantizedTensor::new(sample(DType::I8, &[2, 3]).add(i32::from(seed))?, weight)?;
    let bias = sample(DType::I32, &[2]).add(i32::from(seed))?;
    let model = LaterModel {
        conv_transpose1d: ConvTranspose1d::new(ctx, 1, 2, 3, init)?,
        conv_transpose2d: ConvTranspose2d::new(ctx, 1, 2, 2, init)?,
        group_norm: GroupNorm::new(ctx, 2, 4)?,
        instance_norm: InstanceNorm::new(ctx, 2)?,
        rms_norm: RmsNorm::new(ctx, [2])?,
        prelu: PRelu::new(ctx, 2)?,
        projected: Lstm::bidirectional_projected(ctx, 1, 2, 1, init)?,
        fake_quantize: FakeQuantize::new(ctx)?,
        quantized: QuantizedLayer::dense(&weight, Some(&bias), Quantization::UNIT, output)?,
        dropout: Dropout::new(0.5, &mut Rng::new(seed.into()))?,
        half: ctx.ones([2])?.cast(DType::F16)?.require_grad()?,
    };
    model.visit_parameters(|name, tensor| {
        let values = sample(tensor.dtype(), tensor.dims()).add(name.len() as f32 + number)?;
        ctx.no_grad(|| tensor.assign(&values))
    })?;
    model
        .fake_quantize
        .forward(&sample(DType::F32, &[4]).mul(number)?)?;

    // With these settings nothing is rounded.
    let (half, mut adam) = (&model.half, Adam::new(&model.half, 0.125)?.betas(0.5, 0.75));
    half.set_grad(
        &ctx.from_slice(&[0.5 * number, -2.0], [2])?
            .cast(DType::F16)?,
    )?;
    (0..seed).try_for_each(|_| adam.step(half))?;
    let checkpoint = Named([
        ("model", &model as &dyn Module),
        ("model", &Generators::of(ctx, &model)?),
        ("adam", &adam.state(half)?),
    ]);
    f(&checkpoint).map(|()| contents(&checkpoint))
}

#[test]
fn a_checkpoint_of_version_0_2_loads_whole() -> Result {
    let file = Safetensors::new(include_bytes!("../released/checkpoint-0.2.safetensors"))?;
    assert_eq!(file.get("adam.exp_avg_sq")?.dtype(), Some(DType::F32));
    assert_eq!(file.get("model.dropout.rng_state")?.dims(), [2]);
    let loaded = later_checkpoint(2, |checkpoint| file.load_strict(checkpoint))?;
    assert_eq!(loaded, later_checkpoint(1, |_| Ok(()))?);
    Ok(())
}
