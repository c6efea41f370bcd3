//! Cuts a stream of samples into overlapping frames.

use crate::error::Error;
use crate::options::Options;

/// Up to here, the power of a whole frame is finite.
const LARGEST_SAMPLE: f32 = 1e15;

impl Options {
    /// The number of frames in a whole stream of that many samples, or 0 if [`check`](Self::check)
    /// fails.
    pub const fn num_frames(&self, samples: usize) -> usize {
        if self.check().is_err() {
            return 0;
        }
        let last_end = samples.saturating_add(most_overhang(self));
        match last_end.checked_sub(first_end(self)) {
            Some(room) => room / self.frame_shift + 1,
            None => 0,
        }
    }
}

/// The number of samples that complete the first frame.
const fn first_end(options: &Options) -> usize {
    match options.snip_edges {
        true => options.frame_length,
        false => options.frame_shift / 2 + options.frame_length.div_ceil(2),
    }
}

/// How far a frame may reach past the end of the stream. Unless edges are snipped, Kaldi gives a
/// frame for each shift of which the stream has at least half.
const fn most_overhang(options: &Options) -> usize {
    match options.snip_edges {
        true => 0,
        false => options.frame_length.div_ceil(2) - options.frame_shift % 2,
    }
}

/// The latest samples, and the stream's place between frames. Nothing counts from the start of the
/// stream, so it may go on for ever.
pub struct Framer<'m> {
    /// As long as a frame.
    ring: &'m mut [f32],
    /// Where the next sample goes.
    head: usize,
    /// How much of the ring has been filled.
    held: usize,
    /// How many more samples complete the next frame.
    missing: usize,
}

impl<'m> Framer<'m> {
    pub fn new(options: &Options, ring: &'m mut [f32]) -> Self {
        Self {
            ring,
            head: 0,
            held: 0,
            missing: first_end(options),
        }
    }

    pub fn reset(&mut self, options: &Options) {
        *self = Self::new(options, core::mem::take(&mut self.ring));
    }

    /// Takes samples up to the end of the next frame, or none if one of those is out of range.
    pub fn accept<S: Copy + Into<f32>>(
        &mut self,
        options: &Options,
        samples: &mut &[S],
    ) -> Result<(), Error> {
        let (taken, rest) = samples.split_at(self.missing.min(samples.len()));
        let scaled = taken.iter().map(|&sample| sample.into() * options.scale);
        if !scaled.clone().all(|sample| sample.abs() <= LARGEST_SAMPLE) {
            return Err(Error::Sample);
        }
        for sample in scaled {
            self.ring[self.head] = sample;
            self.head += 1;
            if self.head == self.ring.len() {
                self.head = 0;
            }
        }
        self.held = self.ring.len().min(self.held + taken.len());
        self.missing -= taken.len();
        *samples = rest;
        Ok(())
    }

    pub fn has_frame(&self) -> bool {
        self.missing == 0
    }

    /// Whether there is another frame if the stream ends here.
    pub fn has_final_frame(&self, options: &Options) -> bool {
        self.missing <= most_overhang(options)
    }

    /// Writes the next frame, and moves on to the one after.
    pub fn take_frame(&mut self, options: &Options, frame: &mut [f32]) {
        let (newer, older) = self.ring[..self.held].split_at(self.head);
        if self.missing == 0 && self.held == frame.len() {
            frame[..older.len()].copy_from_slice(older);
            frame[older.len()..].copy_from_slice(newer);
        } else {
            let start = (self.held + self.missing) as isize - frame.len() as isize;
            for (sample, place) in frame.iter_mut().zip(start..) {
                let from_oldest = mirrored(place, self.held);
                *sample = self.ring[(self.head + from_oldest) % self.held];
            }
        }
        self.missing += options.frame_shift;
    }
}

/// The place in `0..len` that `place` shows between two mirrors: -1 shows 0, and `len` shows `len - 1`.
fn mirrored(place: isize, len: usize) -> usize {
    let place = place.rem_euclid(2 * len as isize) as usize;
    place.min(2 * len - 1 - place)
}
