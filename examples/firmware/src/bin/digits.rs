//! Trains the digit classifier from scratch in 64 KiB of RAM. Every fifth image is held out.

#![no_std]
#![no_main]

use core::mem::MaybeUninit;

use demitasse::nn::optim::Sgd;
use demitasse::prelude::*;
use demitasse::{Arena, Portable, Rng, Tables, error};
use demitasse_firmware::console::{finish, report, report_fraction};
use demitasse_firmware::data::{DIGITS, LABELS};
use demitasse_firmware::model::{BATCH, Mlp, PIXELS, brightness};
use demitasse_firmware::{entry, measure};

const ROUNDS: usize = 10;
const STEPS_PER_ROUND: usize = 150;
const HELD_OUT_EVERY: usize = 5;

#[entry]
fn main() -> ! {
    finish(run())
}

fn run() -> Result {
    let mut tables = Tables::<4096>::new();
    let mut bytes = [MaybeUninit::uninit(); 28 * 1024];
    let arena = Arena::from_uninit(&mut bytes);
    let ctx = Context::new(&mut tables, &Portable, &arena)?;

    let model = Mlp::new(&ctx, &mut Rng::new(0))?;
    // A stride that shares no factor with the count visits every digit, in a mixed order.
    let order = (0..DIGITS.len()).map(|turn| turn * 1009 % DIGITS.len());
    let mut training = order.filter(|index| index % HELD_OUT_EVERY != 0).cycle();
    for round in 0..ROUNDS {
        let mut sgd = Sgd::new(f64::from(0.05 * (ROUNDS - round) as f32));
        let mut loss = 0.0;
        for _ in 0..STEPS_PER_ROUND {
            let (mut pixels, mut labels) = ([0.0; BATCH * PIXELS], [0; BATCH]);
            let places = pixels.as_chunks_mut().0.iter_mut().zip(&mut labels);
            for ((pixels, label), index) in places.zip(&mut training) {
                (*pixels, *label) = (DIGITS[index].map(brightness), LABELS[index].into());
            }
            loss += model.train(&mut sgd, &pixels, &labels)?;
        }
        report_fraction("loss", loss / STEPS_PER_ROUND as f32);
    }

    let (mut right, mut count) = (0, 0);
    for (digit, &label) in DIGITS.iter().zip(LABELS).step_by(HELD_OUT_EVERY) {
        let scores = ctx.no_grad(|| model.score(&digit.map(brightness)))?;
        right += usize::from(scores.argmax(1, false)?.item::<i32>()? == label.into());
        count += 1;
    }
    let accuracy = right as f32 / count as f32;
    report_fraction("test accuracy", accuracy);
    report("table peak", ctx.usage().peak);
    report("arena peak", arena.peak());
    report("ram bytes", measure::ram_bytes());
    if accuracy < 0.95 {
        return Err(error!(Inconsistent, "the accuracy is below 0.95"));
    }
    Ok(())
}
