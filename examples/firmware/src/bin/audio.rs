//! Measures the audio front end of MLPerf Tiny's keyword model, on a second of sound.

#![no_std]
#![no_main]

use demitasse::{Result, error};
use demitasse_audio::{Error, FrontEnd, Options};
use demitasse_firmware::console::{finish, report};
use demitasse_firmware::{entry, measure};

const SAMPLES: usize = 16000;
const CHUNK: usize = 64;
const OPTIONS: Options = Options::tensorflow_mfcc(SAMPLES as u32);
const FRAMES: usize = OPTIONS.num_frames(SAMPLES);

/// A sawtooth whose pitch rises, over and over.
fn sound(i: usize) -> i16 {
    let i = i % 800;
    (i * (300 + 3 * i) % 8191) as i16 - 4000
}

/// How the second frame of that starts, by `tf.signal`.
const EXPECTED: [f32; 4] = [98.2519, -2.7671, -0.0290, -0.7319];

#[entry]
fn main() -> ! {
    finish(run())
}

fn run() -> Result {
    if listen() != Ok(true) {
        return Err(error!(Inconsistent, "the features are not TensorFlow's"));
    }
    report("ram bytes", measure::ram_bytes());
    report("flash bytes", measure::flash_bytes());
    Ok(())
}

/// Tells whether the features are right.
fn listen() -> core::result::Result<bool, Error> {
    let mut memory = [0.0; OPTIONS.memory_len()];
    let (front_end, set_up) = measure::instructions(|| FrontEnd::new(&OPTIONS, &mut memory));
    let mut front_end = front_end?;

    let (mut frames, mut instructions, mut is_right) = (0, 0, false);
    for start in (0..SAMPLES).step_by(CHUNK) {
        let chunk: [i16; CHUNK] = core::array::from_fn(|i| sound(start + i));
        let (result, count) = measure::instructions(|| {
            let mut rest = &chunk[..];
            while let Some(frame) = front_end.next_frame(&mut rest)? {
                frames += 1;
                if frames == 2 {
                    is_right = frame
                        .iter()
                        .zip(EXPECTED)
                        .all(|(a, b)| (a - b).abs() < 1e-3);
                }
            }
            Ok(())
        });
        result?;
        instructions += count;
    }
    report(
        "state bytes",
        size_of_val(&front_end) + size_of_val(&memory),
    );
    report("instructions to set up", set_up);
    report("instructions per frame", instructions / FRAMES);
    Ok(is_right && frames == FRAMES)
}
