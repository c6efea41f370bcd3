//! Triangular filters on the mel scale.
//!
//! The filters' corners are evenly spaced, and filter `i` rises from corner `i` to corner `i + 1`
//! and falls to the next. So each line of the spectrum is shared between the two corners beside it,
//! and one number for each line stands for the whole matrix of weights.

use core::ops::Range;

use libm::{logf, sqrtf};

use crate::options::Options;

/// The mel scale is proportional to the logarithm of the frequency plus this many hertz.
const MEL_BREAK: f32 = 700.0;

pub struct MelBank<'m> {
    /// Where each line between the outer corners lies, counted in corners.
    places: &'m [f32],
    /// What each corner got of the last frame.
    sums: &'m mut [f32],
}

impl<'m> MelBank<'m> {
    pub const fn memory_len(options: &Options) -> usize {
        let lines = lines(options);
        lines.end - lines.start + corners(options)
    }

    pub fn new(options: &Options, memory: &'m mut [f32]) -> Self {
        let (sums, places) = memory.split_at_mut(corners(options));
        let above_low = |hertz| logf((MEL_BREAK + hertz) / (MEL_BREAK + options.low_freq));
        let last_corner = (sums.len() - 1) as f32;
        let spacing = above_low(options.high_hertz()) / last_corner;
        for (place, line) in places.iter_mut().zip(lines(options)) {
            let hertz = line as f32 * line_width(options);
            *place = (above_low(hertz) / spacing).max(0.0).min(last_corner);
        }
        Self { places, sums }
    }

    /// Gives the output of each filter, or its logarithm.
    pub fn filter(&mut self, options: &Options, powers: impl Iterator<Item = f32>) -> &[f32] {
        self.sums.fill(0.0);
        for (power, place) in powers.skip(lines(options).start).zip(self.places) {
            let value = if options.use_power {
                power
            } else {
                sqrtf(power)
            };
            let corner = options.num_bins.min(*place as usize);
            let share_of_next = place - corner as f32;
            self.sums[corner] += (1.0 - share_of_next) * value;
            self.sums[corner + 1] += share_of_next * value;
        }
        let bins = &mut self.sums[1..][..options.num_bins];
        if options.use_log_fbank {
            for bin in &mut *bins {
                *bin = logf((*bin + options.log_offset).max(options.log_floor));
            }
        }
        bins
    }
}

const fn corners(options: &Options) -> usize {
    options.num_bins + 2
}

/// In hertz.
const fn line_width(options: &Options) -> f32 {
    options.sample_rate as f32 / options.fft_len() as f32
}

/// The lines above the first corner, up to the last.
const fn lines(options: &Options) -> Range<usize> {
    let width = line_width(options);
    (options.low_freq / width) as usize + 1..(options.high_hertz() / width) as usize + 1
}
