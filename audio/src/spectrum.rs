//! The power spectrum of a frame.

use microfft::{Complex32, real};

/// Gives the power of each line, from 0 Hz to just below half the sample rate. That of line 0 is
/// mixed with that of half the sample rate, but no filter reaches either.
///
/// The frame's length is a power of two from 64 to 2,048, and its samples are overwritten.
pub fn powers(frame: &mut [f32]) -> impl Iterator<Item = f32> {
    let lines = match frame.len() {
        64 => transform(frame, real::rfft_64),
        128 => transform(frame, real::rfft_128),
        256 => transform(frame, real::rfft_256),
        512 => transform(frame, real::rfft_512),
        1024 => transform(frame, real::rfft_1024),
        _ => transform(frame, real::rfft_2048),
    };
    lines.iter().map(Complex32::norm_sqr)
}

fn transform<const LEN: usize, const LINES: usize>(
    frame: &mut [f32],
    fft: fn(&mut [f32; LEN]) -> &mut [Complex32; LINES],
) -> &[Complex32] {
    fft(&mut frame.as_chunks_mut().0[0])
}
