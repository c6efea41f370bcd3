//! Learns exclusive-or in 16 KiB of RAM, on cores with no floating-point unit.

#![no_std]
#![no_main]

use demitasse::nn::{Linear, optim::Sgd};
use demitasse::prelude::*;
use demitasse::{Arena, Portable, Rng, Tables, error};
use demitasse_firmware::console::{finish, report_fraction};
use demitasse_firmware::entry;

static INPUTS: [f32; 8] = [0.0, 0.0, 0.0, 1.0, 1.0, 0.0, 1.0, 1.0];
static LABELS: [i32; 4] = [0, 1, 1, 0];

#[derive(Module)]
struct Xor<'c> {
    hidden: Linear<'c>,
    output: Linear<'c>,
}

impl<'c> Xor<'c> {
    fn forward(&self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        self.output.forward(&self.hidden.forward(x)?.relu()?)
    }
}

#[entry]
fn main() -> ! {
    finish(run())
}

fn run() -> Result {
    let (mut tables, mut bytes) = (Tables::<4096>::new(), [0; 2048]);
    let arena = Arena::new(&mut bytes);
    let ctx = Context::new(&mut tables, &Portable, &arena)?;

    let mut rng = Rng::new(0);
    let model = Xor {
        hidden: Linear::new(&ctx, 2, 16, &mut rng)?,
        output: Linear::new(&ctx, 16, 2, &mut rng)?,
    };
    let (x, labels) = (ctx.borrow(&INPUTS, [4, 2])?, ctx.borrow(&LABELS, [4])?);
    let mut sgd = Sgd::new(0.5);
    for step in 0..=200 {
        model.zero_grad();
        let loss = model.forward(&x)?.cross_entropy(&labels)?;
        loss.backward()?;
        sgd.step(&model)?;
        if step % 50 == 0 {
            report_fraction("loss", loss.item()?);
        }
    }
    if model.forward(&x)?.argmax(1, false)?.to_array::<i32, 4>()? != LABELS {
        return Err(error!(
            Inconsistent,
            "the model has not learnt exclusive-or"
        ));
    }
    Ok(())
}
