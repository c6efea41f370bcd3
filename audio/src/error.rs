//! Why options, memory or samples are refused.

use core::ffi::CStr;
use core::fmt;

/// Which option or argument is out of its range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// `frame_length` is not from 33 to 2,048.
    FrameLength,
    /// `frame_shift` is not from 1 to 2²⁴.
    FrameShift,
    /// `scale` is not positive and finite.
    Scale,
    /// `dither` is not from 0 to 10⁹.
    Dither,
    /// `preemph_coeff` is not from 0 to 1.
    Preemphasis,
    /// `num_bins` is not from 1 to 1,024.
    Bins,
    /// `low_freq` and `high_freq` are not 1 Hz or more apart, between 0 and half the sample rate.
    Frequencies,
    /// A floor or an offset is negative or not finite, or nothing keeps a logarithm from 0.
    Floor,
    /// `num_ceps` is more than `num_bins`, or is set without `use_log_fbank`.
    Cepstra,
    /// `cepstral_lifter` is neither 0 nor from 1 to 10⁶.
    Lifter,
    /// The memory is shorter than [`Options::memory_len`](crate::Options::memory_len).
    Memory,
    /// A sample is NaN, or beyond ±10¹⁵ once it is scaled.
    Sample,
}

impl Error {
    /// The message, for C and for firmware that links no formatting.
    pub const fn as_c_str(self) -> &'static CStr {
        match self {
            Self::FrameLength => c"frame_length must be from 33 to 2048 samples",
            Self::FrameShift => c"frame_shift must be from 1 to 16777216 samples",
            Self::Scale => c"scale must be positive and finite",
            Self::Dither => c"dither must be from 0 to 1e9",
            Self::Preemphasis => c"preemph_coeff must be from 0 to 1",
            Self::Bins => c"num_bins must be from 1 to 1024",
            Self::Frequencies => {
                c"low_freq must be 1 Hz or more below high_freq, both from 0 to half of sample_rate"
            }
            Self::Floor => {
                c"log_floor, log_offset and energy_floor must be finite and not negative, \
                  and one of the first two positive"
            }
            Self::Cepstra => c"num_ceps must be at most num_bins, and needs use_log_fbank",
            Self::Lifter => c"cepstral_lifter must be 0, or from 1 to 1e6",
            Self::Memory => c"the memory is shorter than memory_len() of the options",
            Self::Sample => c"a sample is NaN, or beyond 1e15 once it is scaled",
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.as_c_str().to_str().map_err(|_| fmt::Error)?)
    }
}

impl core::error::Error for Error {}
