//! Cepstral coefficients: the cosine transform (DCT-II) of the log-mel bins, and its lifter.

use libm::sqrtf;

use crate::options::Options;
use crate::sine::sin_pi;

pub struct CosineTransform<'m> {
    /// Half a period, in `2 * num_bins` steps. Every weight of the transform is among them.
    cosines: &'m [f32],
    /// The scale and the lifter of each coefficient.
    gains: &'m [f32],
}

impl<'m> CosineTransform<'m> {
    pub const fn memory_len(options: &Options) -> usize {
        match options.num_ceps {
            0 => 0,
            num_ceps => num_ceps + 2 * options.num_bins + 1,
        }
    }

    pub fn new(options: &Options, memory: &'m mut [f32]) -> Self {
        let (gains, cosines) = memory.split_at_mut(options.num_ceps);
        let (bins, lifter) = (options.num_bins as f32, options.cepstral_lifter);
        for (step, cosine) in cosines.iter_mut().enumerate() {
            *cosine = sin_pi((step as f32 + bins) / (2.0 * bins));
        }
        let scale = sqrtf(2.0 / bins);
        for (k, gain) in gains.iter_mut().enumerate() {
            *gain = if k == 0 && options.orthonormal_dct && !options.htk_compat {
                sqrtf(1.0 / bins)
            } else if lifter > 0.0 {
                scale * (1.0 + lifter / 2.0 * sin_pi(k as f32 / lifter))
            } else {
                scale
            };
        }
        Self { cosines, gains }
    }

    pub fn apply(&self, bins: &[f32], cepstra: &mut [f32]) {
        let period = 4 * bins.len();
        for (k, (coefficient, gain)) in cepstra.iter_mut().zip(self.gains).enumerate() {
            let mut sum = 0.0;
            for (n, bin) in bins.iter().enumerate() {
                let step = k * (2 * n + 1) % period;
                sum += bin * self.cosines[step.min(period - step)];
            }
            *coefficient = gain * sum;
        }
    }
}
