//! What to compute, and the presets for Kaldi and TensorFlow.

use crate::error::Error;

/// The taper that each frame is multiplied by, under its name in `kaldi-native-fbank`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Window {
    /// [`Hanning`](Self::Hanning) to the power 0.85.
    Povey,
    /// The periodic Hann window. It is TensorFlow's for frames of even length.
    Hann,
    /// The symmetric Hann window, which is 0 at both ends. It is TensorFlow's for odd lengths.
    Hanning,
    /// The symmetric Hamming window.
    Hamming,
    /// The symmetric Blackman window.
    Blackman,
    /// Half a period of a sine.
    Sine,
    /// No taper.
    Rectangular,
}

/// How samples become features. Start from a preset, and set the fields that differ. A field that
/// `kaldi-native-fbank` has too means the same here.
///
/// ```
/// use demitasse_audio::Options;
///
/// const OPTIONS: Options = {
///     let mut options = Options::kaldi_fbank(16000);
///     options.num_bins = 80;
///     options.snip_edges = false;
///     options
/// };
/// assert_eq!([OPTIONS.num_frames(16000), OPTIONS.frame_width()], [100, 80]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// Samples a second.
    pub sample_rate: u32,
    /// Multiplies every sample. Kaldi's models expect ±32,768, and TensorFlow's ±1.
    pub scale: f32,
    /// Samples in a frame, from 33 to 2,048. Zeros pad it to a power of two.
    pub frame_length: usize,
    /// Samples from the start of one frame to that of the next.
    pub frame_shift: usize,
    /// Gives only the frames that lie wholly in the stream. Otherwise a frame is centred on each
    /// shift, and the stream is mirrored at its ends.
    pub snip_edges: bool,
    /// The deviation of Gaussian noise that is added after `scale`. Every stream gets the same noise.
    pub dither: f32,
    /// Takes away each frame's mean.
    pub remove_dc_offset: bool,
    /// How much of the sample before is taken from each sample of a frame.
    pub preemph_coeff: f32,
    /// The taper of a frame.
    pub window: Window,
    /// Filters the squares of the spectrum's magnitudes, and not the magnitudes.
    pub use_power: bool,
    /// Triangular filters, evenly spaced on the mel scale.
    pub num_bins: usize,
    /// Where the first filter starts, in hertz.
    pub low_freq: f32,
    /// Where the last filter ends, in hertz. If not positive, it counts from half the sample rate.
    pub high_freq: f32,
    /// Takes `ln(max(x + log_offset, log_floor))` of each filter's output `x`.
    pub use_log_fbank: bool,
    /// Kaldi's guard against the logarithm of 0.
    pub log_floor: f32,
    /// TensorFlow's guard against the logarithm of 0.
    pub log_offset: f32,
    /// Cepstral coefficients to give, or 0 for the filters' outputs themselves.
    pub num_ceps: usize,
    /// Scales the cosine transform as Kaldi does. Otherwise coefficient 0 is √2 times as large, as in
    /// TensorFlow.
    pub orthonormal_dct: bool,
    /// `Q`, to multiply coefficient `k` by `1 + Q/2·sin(πk/Q)`, or 0.
    pub cepstral_lifter: f32,
    /// Gives the frame's log energy, before the filters' outputs or in place of coefficient 0.
    pub use_energy: bool,
    /// Measures that energy before pre-emphasis and the window.
    pub raw_energy: bool,
    /// The least such energy, before its logarithm is taken.
    pub energy_floor: f32,
    /// Moves the energy or coefficient 0 to the end, and scales the latter as TensorFlow does.
    pub htk_compat: bool,
}

impl Options {
    /// Kaldi's default filter banks, without dither: 23 bins, from frames of 25 ms every 10 ms.
    pub const fn kaldi_fbank(sample_rate: u32) -> Self {
        Self {
            sample_rate,
            scale: 1.0,
            frame_length: samples_in(25, sample_rate),
            frame_shift: samples_in(10, sample_rate),
            snip_edges: true,
            dither: 0.0,
            remove_dc_offset: true,
            preemph_coeff: 0.97,
            window: Window::Povey,
            use_power: true,
            num_bins: 23,
            low_freq: 20.0,
            high_freq: 0.0,
            use_log_fbank: true,
            log_floor: f32::EPSILON,
            log_offset: 0.0,
            num_ceps: 0,
            orthonormal_dct: true,
            cepstral_lifter: 22.0,
            use_energy: false,
            raw_energy: true,
            energy_floor: 0.0,
            htk_compat: false,
        }
    }

    /// Kaldi's default MFCC, without dither: the log energy and 12 coefficients.
    pub const fn kaldi_mfcc(sample_rate: u32) -> Self {
        Self {
            num_ceps: 13,
            use_energy: true,
            ..Self::kaldi_fbank(sample_rate)
        }
    }

    /// MFCC by `tf.signal`, as MLPerf Tiny's keyword model takes them: 10 coefficients of 40 bins
    /// from 20 to 4,000 Hz, from frames of 30 ms every 20 ms.
    pub const fn tensorflow_mfcc(sample_rate: u32) -> Self {
        let frame_length = samples_in(30, sample_rate);
        Self {
            frame_length,
            frame_shift: samples_in(20, sample_rate),
            remove_dc_offset: false,
            preemph_coeff: 0.0,
            window: match frame_length % 2 {
                0 => Window::Hann,
                _ => Window::Hanning,
            },
            use_power: false,
            num_bins: 40,
            high_freq: 4000.0,
            log_floor: 0.0,
            log_offset: 1e-6,
            num_ceps: 10,
            orthonormal_dct: false,
            cepstral_lifter: 0.0,
            ..Self::kaldi_fbank(sample_rate)
        }
    }

    /// Fails if an option is out of its range. [`FrontEnd::new`](crate::FrontEnd::new) checks this.
    pub const fn check(&self) -> Result<(), Error> {
        let (low, high) = (self.low_freq, self.high_hertz());
        let floors_are_valid = matches!(
            [self.log_floor, self.log_offset, self.energy_floor],
            [0.0..=f32::MAX, 0.0..=f32::MAX, 0.0..=f32::MAX]
        );
        let log_is_guarded = !self.use_log_fbank || self.log_floor + self.log_offset > 0.0;
        Err(if !matches!(self.frame_length, 33..=2048) {
            Error::FrameLength
        } else if !matches!(self.frame_shift, 1..=0x100_0000) {
            Error::FrameShift
        } else if !matches!(self.scale, f32::MIN_POSITIVE..=f32::MAX) {
            Error::Scale
        } else if !matches!(self.dither, 0.0..=1e9) {
            Error::Dither
        } else if !matches!(self.preemph_coeff, 0.0..=1.0) {
            Error::Preemphasis
        } else if !matches!(self.num_bins, 1..=1024) {
            Error::Bins
        } else if !(low >= 0.0 && high - low >= 1.0 && high <= self.nyquist()) {
            Error::Frequencies
        } else if !(floors_are_valid && log_is_guarded) {
            Error::Floor
        } else if self.num_ceps > self.num_bins || (self.num_ceps > 0 && !self.use_log_fbank) {
            Error::Cepstra
        } else if !matches!(self.cepstral_lifter, 0.0 | 1.0..=1e6) {
            Error::Lifter
        } else {
            return Ok(());
        })
    }

    /// The number of features in a frame.
    pub const fn frame_width(&self) -> usize {
        match self.num_ceps {
            0 => self.num_bins.saturating_add(self.use_energy as usize),
            num_ceps => num_ceps,
        }
    }

    pub(crate) const fn fft_len(&self) -> usize {
        self.frame_length.next_power_of_two()
    }

    pub(crate) const fn high_hertz(&self) -> f32 {
        match self.high_freq > 0.0 {
            true => self.high_freq,
            false => self.nyquist() + self.high_freq,
        }
    }

    const fn nyquist(&self) -> f32 {
        self.sample_rate as f32 / 2.0
    }
}

/// Rounds down, as Kaldi does.
const fn samples_in(milliseconds: u32, sample_rate: u32) -> usize {
    (sample_rate.saturating_mul(milliseconds) / 1000) as usize
}
