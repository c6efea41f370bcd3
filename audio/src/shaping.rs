//! What happens to a frame before its FFT: dither, centring, pre-emphasis and the window.

use libm::{expf, logf, sqrtf};

use crate::options::{Options, Window};
use crate::sine::sin_pi;

const NOISE_SEED: u32 = 0x9e37_79b9;

pub struct Shaper<'m> {
    /// The rising half of the window.
    half_window: &'m [f32],
    noise: u32,
}

impl<'m> Shaper<'m> {
    pub const fn memory_len(options: &Options) -> usize {
        window_period(options) / 2 + 1
    }

    pub fn new(options: &Options, half_window: &'m mut [f32]) -> Self {
        let period = window_period(options) as f32;
        for (i, weight) in half_window.iter_mut().enumerate() {
            *weight = window_weight(options.window, sin_pi(i as f32 / period));
        }
        Self {
            half_window,
            noise: NOISE_SEED,
        }
    }

    pub fn reset(&mut self) {
        self.noise = NOISE_SEED;
    }

    /// Gives the frame's log energy too, if the options use it.
    pub fn shape(&mut self, options: &Options, frame: &mut [f32]) -> Option<f32> {
        if options.dither > 0.0 {
            for sample in &mut *frame {
                *sample += options.dither * self.gaussian();
            }
        }
        if options.remove_dc_offset {
            let mean = frame.iter().sum::<f32>() / frame.len() as f32;
            frame.iter_mut().for_each(|sample| *sample -= mean);
        }
        let raw_energy = (options.use_energy && options.raw_energy).then(|| energy(frame));

        let (period, mut before) = (window_period(options), frame[0]);
        for (i, sample) in frame.iter_mut().enumerate() {
            let emphasised = *sample - options.preemph_coeff * before;
            before = *sample;
            *sample = emphasised * self.half_window[i.min(period - i)];
        }

        options.use_energy.then(|| {
            let energy = raw_energy.unwrap_or_else(|| energy(frame));
            logf(energy.max(options.energy_floor).max(f32::EPSILON))
        })
    }

    /// By the Box-Muller transform.
    fn gaussian(&mut self) -> f32 {
        sqrtf(-2.0 * logf(self.uniform())) * sin_pi(2.0 * self.uniform())
    }

    /// Above 0 and at most 1, by Marsaglia's xorshift.
    fn uniform(&mut self) -> f32 {
        self.noise ^= self.noise << 13;
        self.noise ^= self.noise >> 17;
        self.noise ^= self.noise << 5;
        self.noise as f32 / u32::MAX as f32
    }
}

fn energy(frame: &[f32]) -> f32 {
    frame.iter().map(|sample| sample * sample).sum()
}

/// Samples `i` and `period - i` have the same weight.
const fn window_period(options: &Options) -> usize {
    match options.window {
        Window::Hann => options.frame_length,
        _ => options.frame_length - 1,
    }
}

/// Each window in terms of the sine window, which keeps small weights precise.
fn window_weight(window: Window, sine: f32) -> f32 {
    let hann = sine * sine;
    match window {
        Window::Povey => expf(0.85 * logf(hann)),
        Window::Hann | Window::Hanning => hann,
        Window::Hamming => 0.08 + 0.92 * hann,
        Window::Blackman => hann * (0.36 + 0.64 * hann),
        Window::Sine => sine,
        Window::Rectangular => 1.0,
    }
}
