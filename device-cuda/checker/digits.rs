//! Trains on the data of the `digits` example, with nothing in the program that names a device.

#[path = "../../examples/digits/data.rs"]
mod data;

use demitasse::nn::Linear;
use demitasse::nn::optim::{Adam, CosineLr};
use demitasse::{Rng, prelude::*};

use crate::ensure;

/// Fails unless the accuracy on the test set reaches `wanted`.
pub fn train<'c>(ctx: &'c Context<'c>, epochs: usize, wanted: f32) -> crate::Result<String> {
    let (training, test) = data::load();
    let mut rng = Rng::new(0);
    let model = [
        Linear::new(ctx, data::PIXELS, 128, &mut rng)?,
        Linear::new(ctx, 128, 10, &mut rng)?,
    ];
    let forward = |x: &Tensor<'c>| model[1].forward(&model[0].forward(x)?.relu()?);
    let tensors = |set: &data::Digits| -> Result<_> {
        let images = ctx.from_slice(&set.pixels, [set.len(), data::PIXELS])?;
        Ok((images, ctx.from_slice(&set.labels, [set.len()])?))
    };

    let (images, labels) = tensors(&training)?;
    let (mut optimizer, schedule) = (Adam::new(&model, 0.01)?, CosineLr::new(0.01, epochs));
    let mut order: Vec<i32> = (0..).take(training.len()).collect();
    for epoch in 0..epochs {
        optimizer.set_lr(schedule.lr(epoch));
        rng.shuffle(&mut order);
        for batch in order.chunks(16) {
            let rows = ctx.from_slice(batch, [batch.len()])?;
            let logits = forward(&images.index_select(0, &rows)?)?;
            model.zero_grad();
            logits
                .cross_entropy(&labels.index_select(0, &rows)?)?
                .backward()?;
            optimizer.step(&model)?;
        }
    }

    let (images, labels) = tensors(&test)?;
    let correct = forward(&images)?
        .argmax(1, false)?
        .eq(&labels)?
        .sum_all()?
        .item::<i32>()?;
    let accuracy = correct as f32 / test.len() as f32;
    ensure!(accuracy >= wanted, "test accuracy {accuracy:.3}");
    Ok(format!("test accuracy {accuracy:.3}, epochs {epochs}"))
}
