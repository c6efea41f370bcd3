//! Trains a 64-128-10 network on handwritten digits, with every tensor in one fixed arena.
//!
//! ```sh
//! cargo run --release --example digits
//! cargo run --release --example digits -- --help
//! ```

mod data;
mod display;
mod heap;
mod options;

use std::process::ExitCode;

use demitasse::nn::Linear;
use demitasse::nn::optim::{Adam, CosineLr};
use demitasse::{Arena, Cpu, Rng, prelude::*};

use data::{Digits, PIXELS};
use options::Options;

const BATCH: usize = 16;
const LEARNING_RATE: f64 = 0.01;

#[derive(Module)]
struct Mlp<'c> {
    hidden: Linear<'c>,
    output: Linear<'c>,
}

impl<'c> Mlp<'c> {
    fn forward(&self, images: &Tensor<'c>) -> Result<Tensor<'c>> {
        let features = self.hidden.forward(images)?.relu()?;
        self.output.forward(&features)
    }
}

fn train<'c>(
    ctx: &'c Context<'c>,
    digits: &'c Digits,
    epochs: usize,
    rng: &mut Rng,
) -> Result<Mlp<'c>> {
    let images = ctx.borrow(&digits.pixels, [digits.len(), PIXELS])?;
    let labels = ctx.borrow(&digits.labels, [digits.len()])?;
    let mut order: Vec<i32> = (0..).take(digits.len()).collect();

    let model = Mlp {
        hidden: Linear::new(ctx, PIXELS, 128, rng)?,
        output: Linear::new(ctx, 128, 10, rng)?,
    };
    let mut optimizer = Adam::new(&model, LEARNING_RATE)?;
    let schedule = CosineLr::new(LEARNING_RATE, epochs);

    for epoch in 0..epochs {
        optimizer.set_lr(schedule.lr(epoch));
        rng.shuffle(&mut order);
        let mut total_loss = 0.0;
        for batch in order.chunks(BATCH) {
            let _step = heap::watch();
            let rows = ctx.from_slice(batch, [batch.len()])?;
            let (x, y) = (
                images.index_select(0, &rows)?,
                labels.index_select(0, &rows)?,
            );

            model.zero_grad();
            let loss = model.forward(&x)?.cross_entropy(&y)?;
            loss.backward()?;
            optimizer.step(&model)?;

            total_loss += loss.item::<f32>()? * batch.len() as f32;
        }
        display::progress(epoch + 1, epochs, total_loss / digits.len() as f32);
    }
    Ok(model)
}

fn test<'c>(ctx: &'c Context<'c>, model: &Mlp<'c>, digits: &'c Digits) -> Result<f32> {
    let images = ctx.borrow(&digits.pixels, [digits.len(), PIXELS])?;
    let labels = ctx.borrow(&digits.labels, [digits.len()])?;

    let predictions = ctx.no_grad(|| model.forward(&images))?.argmax(1, false)?;
    display::gallery(digits, &predictions.to_vec()?);
    let correct = predictions.eq(&labels)?.sum_all()?.item::<i32>()?;
    Ok(correct as f32 / digits.len() as f32)
}

fn run(options: &Options) -> Result {
    let (train_set, test_set) = data::load();
    display::credit(&train_set, &test_set);

    // All the memory that the tensors will ever have: one buffer for data, one for bookkeeping.
    let mut bytes = options::buffer(options.arena_bytes)?;
    let mut tables = options::buffer(options.table_bytes)?;
    let (cpu, arena) = (Cpu::new(), Arena::from_uninit(&mut bytes));
    let ctx = Context::new(&mut tables, &cpu, &arena)?;

    let mut rng = Rng::new(options.seed);
    let model = train(&ctx, &train_set, options.epochs, &mut rng)?;
    let accuracy = test(&ctx, &model, &test_set)?;

    println!("test accuracy: {accuracy:.3}");
    println!("arena peak: {} bytes", arena.peak());
    println!("tables peak: {} bytes", ctx.usage().peak);
    println!("heap allocations while training: {}", heap::allocations());
    Ok(())
}

fn main() -> ExitCode {
    let options = Options::from_command_line();
    match run(&options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            display::failure(error, &options);
            ExitCode::FAILURE
        }
    }
}
