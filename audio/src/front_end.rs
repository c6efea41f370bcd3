//! The stages from samples to features, joined in the caller's memory.

use core::fmt;

use crate::cepstra::CosineTransform;
use crate::error::Error;
use crate::framing::Framer;
use crate::mel::MelBank;
use crate::options::Options;
use crate::shaping::Shaper;
use crate::spectrum;

impl Options {
    /// The number of floats that a [`FrontEnd`] needs, or 0 if [`check`](Self::check) fails.
    pub const fn memory_len(&self) -> usize {
        if self.check().is_err() {
            return 0;
        }
        self.frame_length
            + Shaper::memory_len(self)
            + MelBank::memory_len(self)
            + CosineTransform::memory_len(self)
            + self.work_len()
    }

    const fn work_len(&self) -> usize {
        match self.fft_len() > self.frame_width() {
            true => self.fft_len(),
            false => self.frame_width(),
        }
    }
}

/// Turns a stream of samples into frames of features. However the stream is split into chunks, the
/// features have the same bits.
///
/// ```
/// use demitasse_audio::{FrontEnd, Options};
///
/// let options = Options::kaldi_mfcc(8000);
/// let mut memory = vec![0.0; options.memory_len()];
/// let mut front_end = FrontEnd::new(&options, &mut memory)?;
///
/// let (mut clip, mut features) = (&[0.0f32; 4000][..], Vec::new());
/// while let Some(frame) = front_end.next_frame(&mut clip)? {
///     features.extend_from_slice(frame);
/// }
/// while let Some(frame) = front_end.flush() {
///     features.extend_from_slice(frame);
/// }
/// assert_eq!(features.len(), 48 * 13);
/// # Ok::<(), demitasse_audio::Error>(())
/// ```
pub struct FrontEnd<'m> {
    options: Options,
    framer: Framer<'m>,
    shaper: Shaper<'m>,
    mel_bank: MelBank<'m>,
    cosine_transform: CosineTransform<'m>,
    /// Holds a frame's samples, then its spectrum, and then its features.
    work: &'m mut [f32],
}

impl<'m> FrontEnd<'m> {
    /// Makes its tables in `memory`, which needs [`Options::memory_len`] floats of any value.
    pub fn new(options: &Options, mut memory: &'m mut [f32]) -> Result<Self, Error> {
        options.check()?;
        if memory.len() < options.memory_len() {
            return Err(Error::Memory);
        }
        let mut take = |len| memory.split_off_mut(..len).unwrap_or_default();
        Ok(Self {
            options: *options,
            framer: Framer::new(options, take(options.frame_length)),
            shaper: Shaper::new(options, take(Shaper::memory_len(options))),
            mel_bank: MelBank::new(options, take(MelBank::memory_len(options))),
            cosine_transform: CosineTransform::new(
                options,
                take(CosineTransform::memory_len(options)),
            ),
            work: take(options.work_len()),
        })
    }

    /// Takes samples from the start of `samples` until a frame is complete, and gives its
    /// [`frame_width`](Options::frame_width) features. Once it has taken them all without completing
    /// one, it gives `None`. Samples are usually `i16` or `f32`.
    ///
    /// If a sample that it would take is NaN or out of range, it fails and takes none.
    pub fn next_frame<S: Copy + Into<f32>>(
        &mut self,
        samples: &mut &[S],
    ) -> Result<Option<&[f32]>, Error> {
        self.framer.accept(&self.options, samples)?;
        Ok(self.framer.has_frame().then(|| self.compute_frame()))
    }

    /// Ends the stream. Each call gives one of the frames that reach past its end, of which there are
    /// none with [`snip_edges`](Options::snip_edges). Then it gives `None`, and a new stream starts.
    /// To start one without taking all of those frames, call [`reset`](Self::reset).
    pub fn flush(&mut self) -> Option<&[f32]> {
        let has_frame = self.framer.has_final_frame(&self.options);
        if has_frame {
            self.compute_frame();
        }
        // With the last frame already, since a caller that counts frames never asks for the `None`.
        if !self.framer.has_final_frame(&self.options) {
            self.reset();
        }
        has_frame.then_some(&self.work[..self.options.frame_width()])
    }

    /// Forgets the stream so far, and starts a new one.
    pub fn reset(&mut self) {
        self.framer.reset(&self.options);
        self.shaper.reset();
    }

    fn compute_frame(&mut self) -> &[f32] {
        let options = &self.options;
        let padded = &mut self.work[..options.fft_len()];
        let (frame, padding) = padded.split_at_mut(options.frame_length);
        self.framer.take_frame(options, frame);
        let log_energy = self.shaper.shape(options, frame);
        padding.fill(0.0);
        let bins = self.mel_bank.filter(options, spectrum::powers(padded));

        let features = &mut self.work[..options.frame_width()];
        match options.num_ceps {
            0 => features[usize::from(options.use_energy)..].copy_from_slice(bins),
            _ => self.cosine_transform.apply(bins, features),
        }
        if let Some(log_energy) = log_energy {
            features[0] = log_energy;
        }
        if options.htk_compat && (options.use_energy || options.num_ceps > 0) {
            // `rotate_left` takes more flash and stack.
            (1..features.len()).for_each(|i| features.swap(i - 1, i));
        }
        features
    }
}

impl fmt::Debug for FrontEnd<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = f.debug_struct("FrontEnd");
        fields
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
