//! The front end against Kaldi and TensorFlow, in chunks, and on bad input.

mod oracles;
mod refusals;
mod streams;

use demitasse_audio::{FrontEnd, Options};

type Frames = Vec<Vec<f32>>;

/// Runs `f` on a front end with the least memory, which starts out as NaN to show any read of it.
fn with_front_end<R>(options: &Options, f: impl FnOnce(&mut FrontEnd) -> R) -> R {
    let mut memory = vec![f32::NAN; options.memory_len()];
    f(&mut FrontEnd::new(options, &mut memory).unwrap())
}

/// The frames of a whole stream.
fn stream<'a, S: Copy + Into<f32> + 'a>(
    front_end: &mut FrontEnd,
    chunks: impl IntoIterator<Item = &'a [S]>,
) -> Frames {
    let mut frames = Frames::new();
    for mut chunk in chunks {
        while let Some(frame) = front_end.next_frame(&mut chunk).unwrap() {
            frames.push(frame.to_vec());
        }
        assert!(chunk.is_empty());
    }
    while let Some(frame) = front_end.flush() {
        frames.push(frame.to_vec());
    }
    frames
}

fn features<S: Copy + Into<f32>>(options: &Options, samples: &[S]) -> Frames {
    with_front_end(options, |front_end| stream(front_end, [samples]))
}

/// Samples that look like noise.
fn noise(len: usize) -> Vec<i16> {
    let scramble = |i: u32| (i.wrapping_mul(i).wrapping_mul(0x9e37_79b9) >> 16) as i16;
    (1..).map(scramble).take(len).collect()
}
