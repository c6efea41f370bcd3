//! Measures the training step of `bench` as emitted code, with its batch borrowed from flash.

#![no_std]
#![no_main]

#[allow(dead_code, reason = "this image needs only a part of the interface")]
mod step {
    include!(concat!(env!("OUT_DIR"), "/step/mod.rs"));
}

use demitasse::{Result, Rng, error};
use demitasse_firmware::console::{finish, report, report_fraction};
use demitasse_firmware::data::{SAMPLE_LABELS, SAMPLES};
use demitasse_firmware::model::{HIDDEN, PIXELS};
use demitasse_firmware::{entry, measure};
use step::{State, Work};

const STEPS: usize = 20;

#[entry]
fn main() -> ! {
    static mut STATE: State = State::ZEROED;
    static mut WORK: Work = Work::ZEROED;
    finish(run(STATE, WORK))
}

/// Draws what `Linear::new` would. `State::reset` would keep a copy of every parameter in flash.
fn draw(parameter: &mut [f32], bound: f32, rng: &mut Rng) {
    let mut stream = Rng::new(rng.next_u64());
    parameter.fill_with(|| stream.next_f32() * 2.0 * bound - bound);
}

fn run(state: &mut State, work: &mut Work) -> Result {
    // One over the root of each layer's inputs.
    const { assert!(PIXELS == 64 && HIDDEN == 32) };
    let (rng, bounds) = (&mut Rng::new(0), [0.125, 0.125 * core::f32::consts::SQRT_2]);
    draw(state.tensor_hidden_weight(), bounds[0], rng);
    draw(state.tensor_hidden_bias(), bounds[0], rng);
    draw(state.tensor_output_weight(), bounds[1], rng);
    draw(state.tensor_output_bias(), bounds[1], rng);

    let (pixels, labels) = (&SAMPLES.as_chunks().0[0], &SAMPLE_LABELS.as_chunks().0[0]);
    let mut losses = [0.0; STEPS];
    let (result, instructions) = measure::instructions(|| {
        losses.iter_mut().try_for_each(|loss| {
            step::run(state, work, pixels, labels, 0.1).map(|()| *loss = work.output_0()[0])
        })
    });
    result.map_err(|_| error!(Index, "a label is out of range"))?;

    report_fraction("first loss", losses[0]);
    report_fraction("last loss", losses[STEPS - 1]);
    if !losses.is_sorted_by(|earlier, later| earlier > later) {
        return Err(error!(Inconsistent, "the loss did not fall at every step"));
    }
    let data = size_of_val(&SAMPLES) + size_of_val(&SAMPLE_LABELS);
    report("table bytes", 0);
    report("arena bytes", step::STATE_BYTES + step::WORK_BYTES);
    report("instructions per step", instructions / STEPS);
    report("ram bytes", measure::ram_bytes());
    report("flash bytes", measure::flash_bytes() - data);
    Ok(())
}
