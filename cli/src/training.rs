//! The options of `compile` that add a training step.

use std::io::Write;

use anyhow::Result;
use demitasse::compile::emit::Emitted;
use demitasse::import::Model;
use demitasse::learning::{self, Recipe};
use demitasse::prelude::Module;

use crate::text::printable;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Training on the device")]
#[command(group(clap::ArgGroup::new("trained").multiple(true)))]
pub struct Training {
    /// Replaces the last layer by a float one with this many outputs, and trains it from zeros
    #[arg(long, value_name = "OUTPUTS", group = "trained")]
    head: Option<usize>,
    /// Trains these weights: `biases`, `head` for the last layer's, or a name from `inspect --weights`,
    /// in which * stands for any text. May be repeated
    #[arg(long, value_name = "WEIGHTS", group = "trained")]
    train: Vec<String>,
    /// Makes the value of this name, from `inspect`, the only output [default: all stay, and the loss is
    /// of the one that the last layer gives]
    #[arg(long, value_name = "NAME", requires = "trained")]
    only_output: Option<String>,
    /// What a training step lowers
    #[arg(long, default_value = "cross-entropy", requires = "trained")]
    loss: Loss,
    /// How it does so
    #[arg(long, default_value = "adam", requires = "trained")]
    optimizer: Optimizer,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Loss {
    CrossEntropy,
    BinaryCrossEntropy,
    Mse,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Optimizer {
    Adam,
    Momentum,
    Sgd,
}

impl Training {
    /// `None` if nothing is to be trained.
    pub fn recipe(self) -> Option<Recipe> {
        let mut recipe = Recipe::default();
        (recipe.output, recipe.head, recipe.train) = (self.only_output, self.head, self.train);
        recipe.loss = match self.loss {
            Loss::CrossEntropy => learning::Loss::CrossEntropy,
            Loss::BinaryCrossEntropy => learning::Loss::BinaryCrossEntropy,
            Loss::Mse => learning::Loss::MeanSquaredError,
        };
        recipe.optimizer = match self.optimizer {
            Optimizer::Adam => learning::Optimizer::Adam,
            Optimizer::Momentum => learning::Optimizer::Momentum,
            Optimizer::Sgd => learning::Optimizer::Sgd,
        };
        (recipe.head.is_some() || !recipe.train.is_empty()).then_some(recipe)
    }
}

/// Says what is trained, how the step is called, and what it costs.
pub fn report(model: &Model<'_>, emitted: &Emitted, out: &mut dyn Write) -> Result<()> {
    let Some(declaration) = emitted.train_declaration() else {
        return Ok(());
    };
    let mut trained = Vec::new();
    model.visit_parameters(|name, tensor| {
        trained.extend(
            tensor
                .requires_grad()
                .then(|| (name.to_string(), tensor.clone())),
        );
        Ok(())
    })?;
    writeln!(out, "ram bytes for training: {}", emitted.training_bytes())?;
    writeln!(out, "save bytes: {}", emitted.save_bytes())?;
    writeln!(out, "step: {declaration}")?;
    writeln!(out, "loss of: output {}", model.head().output)?;
    writeln!(
        out,
        "trained numbers: {}",
        trained.iter().map(|it| it.1.numel()).sum::<usize>()
    )?;
    for (name, tensor) in trained {
        writeln!(out, "  {:?} {}", tensor.dims(), printable(&name))?;
    }
    Ok(())
}
