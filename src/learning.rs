//! Emits an imported model with a training step beside its prediction, so that a device can go on
//! learning.
//!
//! ```no_run
//! use demitasse::compile::emit::Options;
//! use demitasse::import::Model;
//! use demitasse::learning::Recipe;
//!
//! let mut model = Model::open(demitasse::context(), "keywords.tflite")?;
//! let mut recipe = Recipe::default();
//! (recipe.head, recipe.train) = (Some(3), vec!["biases".into()]);
//! let emitted = recipe.emit(&mut model, &[], &Options::new("keywords"))?;
//! emitted.write_module(std::env::var("OUT_DIR")?)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::string::{String, ToString};
use std::vec::Vec;
use std::{format, vec};

use demitasse_nn::optim::{self, Adam, Replayable, Settings, Sgd, check_loss_finite};
use demitasse_nn::{Blank, Module};

use crate::compile::Program;
use crate::compile::emit::{Emitted, Error, Label, Options};
use crate::import::{self, Model, Port};
use crate::{DType, Result, Rng, Tensor};

/// What a device trains, and how.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Recipe {
    /// Makes the value of this name the model's only output, before all else.
    pub output: Option<String>,
    /// Replaces the last layer by a float one with this many outputs, which starts at 0 and is trained.
    pub head: Option<usize>,
    /// The further weights to train, as patterns for [`Model::unfreeze_matching`].
    pub train: Vec<String>,
    /// What the step lowers.
    pub loss: Loss,
    /// How it does so.
    pub optimizer: Optimizer,
}

/// A mean over the batch, taken of the output that the model's [head](Model::head) gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// Of the [logits](Model::logits), against the i32 number of a class.
    #[default]
    CrossEntropy,
    /// Of the logits, against an f32 probability for each.
    BinaryCrossEntropy,
    /// Of the output as real numbers, against as many f32.
    MeanSquaredError,
}

/// Each has PyTorch's defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Optimizer {
    /// It keeps two more numbers for each that is trained.
    #[default]
    Adam,
    /// SGD with a momentum of 0.9. It keeps one more.
    Momentum,
    /// It keeps nothing.
    Sgd,
}

/// Any rate will do for a capture, since emitted code takes its own.
const RATE: f64 = 1e-3;
/// With Adam, two saves of twice as many would not fit the largest partition of a store.
const MOST_TRAINED: usize = 1 << 25;

impl Recipe {
    /// Changes `model` as the recipe says, and emits it [with its training step](Program::emit_with_training).
    ///
    /// `inputs` fix the dims of a batch. With none, each dim that the model leaves open is 1. The step
    /// takes `head_rate` and `rate` if it trains both the head's weight and others, and else just `rate`.
    /// Weights that get no gradient are frozen again. Of the `options`, this sets the labels, the names
    /// of the rates, and the outputs of any known answer. It adds a checksum of the model's file, the loss
    /// and the optimiser to the [identity](Options::identity), so saves outlive a new build of the same recipe.
    pub fn emit<'c>(
        &self,
        model: &mut Model<'c>,
        inputs: &[&Tensor<'c>],
        options: &Options<'c>,
    ) -> Result<Emitted, Error> {
        if self.head.is_some() && options.known_answer.is_some() {
            let why = "a new head starts at zeros, so a self-test of it could not fail";
            return Err(Error::Argument(why.into()));
        }
        let chosen = lift(self.unfreeze(model))?;
        check_size(model)?;
        let (model, mut options) = (&*model, options.clone());
        let mut batch = match inputs {
            [] => lift(model.random_inputs(&mut Rng::new(0)))?,
            _ => inputs.iter().copied().cloned().collect(),
        };
        let Some(ctx) = batch.first().map(Tensor::context) else {
            return Err(Error::Argument("the model has no input".into()));
        };
        let predict =
            |inputs: &[Tensor<'c>]| ctx.no_grad(|| lift(model.run(&Vec::from_iter(inputs))));
        if let Some([inputs, outputs]) = &mut options.known_answer {
            lift(model.reset())?;
            *outputs = predict(inputs)?;
        }
        let count = batch.len();
        batch.push(self.loss.sample_target(model, &batch)?);
        let groups = self.groups(model, &batch, &chosen)?;
        lift(model.reset())?;

        let samples = Vec::from_iter(&batch[..count]);
        let prediction = Program::record(ctx, model, &mut (), &samples, |_, it| predict(it))?;
        let step = match self.optimizer {
            Optimizer::Adam => self.record(model, &batch, &groups, |it| Adam::new(it, RATE)),
            Optimizer::Momentum => self.record(model, &batch, &groups, |it| {
                Sgd::with_momentum(it, RATE, 0.9)
            }),
            Optimizer::Sgd => self.record(model, &batch, &groups, |_| Ok(Sgd::new(RATE))),
        }?;

        describe(&mut options, model, &batch);
        let rates = &["head_rate", "rate"][2 - groups.len()..];
        options.rates = rates.iter().map(ToString::to_string).collect();
        *options.identity.get_or_insert_default() += &self.identity();
        prediction.emit_with_training(step, &options)
    }

    /// What a save depends on, besides the model. Devices keep a hash of this very text.
    fn identity(&self) -> String {
        let loss = match self.loss {
            Loss::CrossEntropy => "cross-entropy",
            Loss::BinaryCrossEntropy => "binary-cross-entropy",
            Loss::MeanSquaredError => "mse",
        };
        let optimizer = match self.optimizer {
            Optimizer::Adam => "adam",
            Optimizer::Momentum => "momentum",
            Optimizer::Sgd => "sgd",
        };
        format!("\nloss {loss}\noptimizer {optimizer}")
    }

    /// Gives the names that each pattern has chosen.
    fn unfreeze(&self, model: &mut Model<'_>) -> import::Result<Vec<Vec<String>>> {
        if let Some(name) = &self.output {
            model.set_outputs(&[name])?;
        }
        if let Some(outputs) = self.head {
            model.replace_last_layer(outputs, &mut Blank::new())?;
        }
        self.train
            .iter()
            .map(|pattern| model.unfreeze_matching(pattern))
            .collect()
    }

    /// The tensors that get gradients: the head's, if it has a rate of its own, and then the others.
    fn groups<'c>(
        &self,
        model: &Model<'c>,
        batch: &[Tensor<'c>],
        chosen: &[Vec<String>],
    ) -> Result<Vec<Vec<Tensor<'c>>>, Error> {
        let loss = self.loss.of(model, batch)?;
        if loss.requires_grad() {
            loss.backward()?;
        }
        let mut trained = Vec::new();
        model.visit_parameters(|name, tensor| {
            match tensor.requires_grad() && tensor.has_grad()? {
                true => trained.push((name.to_string(), tensor.clone())),
                false => tensor.untrack(),
            }
            Ok(())
        })?;
        model.zero_grad();

        let is_trained = |name: &String| trained.iter().any(|it| it.0 == *name);
        if let Some(place) = chosen
            .iter()
            .position(|names| !names.iter().any(is_trained))
        {
            let pattern = &self.train[place];
            return Err(Error::Argument(format!(
                "no gradient of the loss reaches {pattern:?}"
            )));
        }
        if trained.is_empty() {
            return Err(Error::Argument("nothing is chosen to be trained".into()));
        }
        let head = model.head().weights;
        let has_own_rate = head.iter().any(|it| !it.is_bias && is_trained(&it.name));
        let mut groups = vec![Vec::new(), Vec::new()];
        for (name, tensor) in trained {
            let is_of_head = has_own_rate && head.iter().any(|it| it.name == name);
            groups[usize::from(!is_of_head)].push(tensor);
        }
        groups.retain(|it| !it.is_empty());
        Ok(groups)
    }

    fn record<'c, O: optim::Optimizer<'c> + Replayable<'c>>(
        &self,
        model: &Model<'c>,
        batch: &[Tensor<'c>],
        groups: &[Vec<Tensor<'c>>],
        optimizer: impl Fn(&[Tensor<'c>]) -> Result<O>,
    ) -> Result<Program<'c>> {
        let mut optimizers = Each(
            groups
                .iter()
                .map(|it| optimizer(it))
                .collect::<Result<_>>()?,
        );
        let (ctx, samples) = (batch[0].context(), Vec::from_iter(batch));
        Program::record(
            ctx,
            model,
            &mut optimizers,
            &samples,
            |optimizers, batch| {
                model.zero_grad();
                let loss = self.loss.of(model, batch)?;
                loss.backward()?;
                check_finite(&loss, batch, groups)?;
                for (optimizer, group) in optimizers.0.iter_mut().zip(groups) {
                    optimizer.step(&group[..])?;
                }
                Ok([loss])
            },
        )
    }
}

/// Labels the inputs and the outputs as the model does, and adds the model to the identity. `inputs` are
/// those that it is captured on.
#[doc(hidden)]
pub fn describe(options: &mut Options<'_>, model: &Model<'_>, inputs: &[Tensor<'_>]) {
    let label = |port: Port| Label::new(port.name, port.quantization);
    options.outputs = model.outputs().into_iter().map(label).collect();
    options.inputs = model.inputs().into_iter().map(label).collect();
    for (label, input) in options.inputs.iter_mut().zip(inputs) {
        label.quantization.take_if(|_| input.dtype().is_float());
    }
    // Devices keep a hash of this very text. The emitter adds the tensors, which tell of a new head.
    let identity = options.identity.get_or_insert_default();
    *identity += &format!("\nfile {:08x}", model.checksum());
    for output in &options.outputs {
        *identity += &format!("\noutput {}", output.name);
    }
}

impl Loss {
    /// What is compared with the target, and the axis of its classes.
    fn scores<'c>(self, model: &Model<'c>, inputs: &[Tensor<'c>]) -> Result<(Tensor<'c>, usize)> {
        let inputs = Vec::from_iter(inputs);
        lift(match self {
            Self::MeanSquaredError => {
                (model.forward(&inputs)).map(|mut it| (it.remove(model.head().output), 0))
            }
            _ => model.logits(&inputs),
        })
    }

    fn sample_target<'c>(
        self,
        model: &Model<'c>,
        inputs: &[Tensor<'c>],
    ) -> Result<Tensor<'c>, Error> {
        let (scores, axis) = self.scores(model, inputs)?;
        let (ctx, mut dims) = (scores.context(), scores.dims().to_vec());
        let complaint = if !scores.dtype().is_float() {
            "the model's output is integers, which have no gradient: give it a new head"
        } else if self != Self::CrossEntropy {
            return Ok(ctx.zeros(dims)?.cast(scores.dtype())?);
        } else if dims.is_empty() || dims.remove(axis) < 2 {
            "cross-entropy needs two classes or more: for one score, choose binary cross-entropy"
        } else {
            return Ok(ctx.zeros(dims)?.cast(DType::I32)?);
        };
        Err(Error::Argument(complaint.into()))
    }

    /// `batch` is the model's inputs, and then the target.
    fn of<'c>(self, model: &Model<'c>, batch: &[Tensor<'c>]) -> Result<Tensor<'c>> {
        let (inputs, target) = (&batch[..batch.len() - 1], &batch[batch.len() - 1]);
        let (scores, axis) = self.scores(model, inputs)?;
        match self {
            Self::CrossEntropy => {
                let (before, classes) =
                    (scores.dims()[..axis].iter().product(), scores.dims()[axis]);
                let after = target.numel() / before;
                let scores = scores.reshape([before, classes, after])?;
                scores.cross_entropy(&target.reshape([before, after])?)
            }
            Self::BinaryCrossEntropy => scores.bce_with_logits(target),
            Self::MeanSquaredError => scores.mse_loss(target),
        }
    }
}

/// A new head takes no memory until it is run, so a mistyped size is refused at once.
fn check_size(model: &Model<'_>) -> Result<(), Error> {
    let mut count = 0_usize;
    model.visit_parameters(|_, tensor| {
        if tensor.requires_grad() {
            count = count.saturating_add(tensor.numel());
        }
        Ok(())
    })?;
    match count <= MOST_TRAINED {
        true => Ok(()),
        false => Err(Error::Argument(format!(
            "{count} numbers would be trained, and the most is {MOST_TRAINED}"
        ))),
    }
}

/// One check for the whole step, of a sum of squares. So it also refuses a gradient whose square would
/// overflow in Adam, and an input that is NaN, which quantising would hide.
fn check_finite<'c>(loss: &Tensor<'c>, batch: &[Tensor<'c>], groups: &[Vec<Tensor<'c>>]) -> Result {
    loss.context().no_grad(|| {
        let total = loss.detach()?.copy()?;
        let floats = batch
            .iter()
            .filter(|it| it.dtype().is_float())
            .cloned()
            .map(Ok);
        for x in floats.chain(groups.iter().flatten().map(Tensor::grad)) {
            let x = x?.cast(total.dtype())?;
            total.add_product(&x, &x, 1, 1)?;
        }
        check_loss_finite(&total)
    })
}

/// An optimiser for each group of tensors.
struct Each<O>(Vec<O>);

impl<'c, O: Replayable<'c>> Replayable<'c> for Each<O> {
    fn visit_settings(&mut self, visitor: &mut dyn FnMut(Settings<'_, 'c>) -> Result) -> Result {
        self.0
            .iter_mut()
            .try_for_each(|it| it.visit_settings(visitor))
    }
}

fn lift<T>(outcome: import::Result<T>) -> Result<T> {
    outcome.map_err(import::Error::into_core)
}
