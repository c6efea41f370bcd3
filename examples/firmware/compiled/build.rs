//! Captures the training step that `bench` runs eagerly, and emits it as the module `step`.

#[allow(dead_code, reason = "the other images use the rest")]
#[path = "../src/model.rs"]
mod model;

use demitasse::compile::emit::Options;
use demitasse::compile::{Pass, Passes, Program};
use demitasse::nn::optim::Sgd;
use demitasse::prelude::*;
use model::{BATCH, Mlp, PIXELS};

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg=-Tlink.x");

    let ctx = demitasse::context();
    let (model, mut sgd) = (Mlp::new(ctx, &mut Rng::new(0))?, Sgd::new(0.1));
    let (pixels, labels) = (
        ctx.zeros([BATCH, PIXELS])?,
        ctx.from_slice(&[0; BATCH], [BATCH])?,
    );
    let mut step = Program::record(ctx, &model, &mut sgd, &[&pixels, &labels], |sgd, batch| {
        model.zero_grad();
        let loss = model.forward(&batch[0])?.cross_entropy(&batch[1])?;
        loss.backward()?;
        sgd.step(&model)?;
        Ok([loss])
    })?;
    step.discard_gradients();
    step.optimize(Passes::for_firmware().with(Pass::EarlyUpdates))?;

    let mut options = Options::new("step");
    options.borrowed = vec![0, 1];
    Ok(step
        .emit(&options)?
        .write_module(std::env::var("OUT_DIR")?)?)
}
