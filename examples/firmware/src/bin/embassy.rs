//! An Embassy task that owns its context, and learns from frames that an interrupt captures.
//!
//! The sensor is simulated: a machine that hums slowly when it is sound, and fast when it is worn.

#![no_std]
#![no_main]

use cortex_m::peripheral::syst::SystClkSource;
use cortex_m_rt::exception;
use demitasse::nn::{Linear, optim::Sgd};
use demitasse::prelude::*;
use demitasse::{Arena, Portable, Rng, Tables, error};
use demitasse_firmware::console::{finish, report};
use embassy_executor::Spawner;
use embassy_sync::blocking_mutex::raw::CriticalSectionRawMutex;
use embassy_sync::channel::Channel;

const SAMPLES: usize = 16;
const FRAMES_PER_ROUND: usize = 200;

struct Frame {
    samples: [f32; SAMPLES],
    is_worn: i32,
}

static FRAMES: Channel<CriticalSectionRawMutex, Frame, 2> = Channel::new();

#[exception]
fn SysTick() {
    static mut NOISE: u32 = 1;
    let mut draw = |limit: u32| {
        *NOISE = NOISE.wrapping_mul(1664525).wrapping_add(1013904223);
        (*NOISE >> 16) % limit
    };
    let (is_worn, phase) = (draw(2), draw(8));
    let half_period = if is_worn == 1 { 2 } else { 4 };
    let samples = core::array::from_fn(|time| {
        let hum = ((time as u32 + phase) / half_period % 2) as f32 - 0.5;
        hum + (draw(100) as f32 - 50.0) / 200.0
    });
    let is_worn = is_worn as i32;
    // A frame that the learner has no time for is dropped.
    let _ = FRAMES.try_send(Frame { samples, is_worn });
}

#[embassy_executor::main]
async fn main(spawner: Spawner) {
    let mut timer = cortex_m::Peripherals::take().unwrap().SYST;
    timer.set_clock_source(SystClkSource::Core);
    timer.set_reload(5000);
    timer.enable_interrupt();
    timer.enable_counter();
    spawner.spawn(learner().unwrap());
}

#[embassy_executor::task]
async fn learner() {
    finish(learn().await)
}

/// The tables, the arena and the model live in the task's future, across every `await`.
async fn learn() -> Result {
    let (mut tables, mut bytes) = (Tables::<4096>::new(), [0; 4096]);
    let arena = Arena::new(&mut bytes);
    let ctx = Context::new(&mut tables, &Portable, &arena)?;

    let mut rng = Rng::new(0);
    let layers = [
        Linear::new(&ctx, SAMPLES, 16, &mut rng)?,
        Linear::new(&ctx, 16, 2, &mut rng)?,
    ];
    let (mut sgd, mut right) = (Sgd::new(0.1), 0);
    for _ in 0..3 {
        right = 0;
        for _ in 0..FRAMES_PER_ROUND {
            let frame = FRAMES.receive().await;
            // The frame is read in place, so backward runs before the loan ends.
            let guess = ctx.lend(&frame.samples, [1, SAMPLES], |x| {
                let scores = layers[1].forward(&layers[0].forward(x)?.relu()?)?;
                layers.zero_grad();
                scores
                    .cross_entropy(&ctx.from_slice(&[frame.is_worn], [1])?)?
                    .backward()?;
                scores.argmax(1, false)?.item::<i32>()
            })?;
            sgd.step(&layers)?;
            right += usize::from(guess == frame.is_worn);
        }
        report("right of 200 new frames", right);
    }
    if right < FRAMES_PER_ROUND * 95 / 100 {
        return Err(error!(
            Inconsistent,
            "the model has not learnt to hear wear"
        ));
    }
    Ok(())
}
