//! Saves as records in a ring of sectors. A new record never touches the one that would load.
//!
//! This folder uses only `core`, and neither formats nor panics, so that a generated crate can carry
//! a copy of it.

mod error;
mod flash;
mod record;
mod search;
mod stream;

use core::ops::Range;

pub use error::Error;
pub(crate) use flash::{Buffer, Geometry, Ring};
pub use flash::{Flash, FlashError};
pub(crate) use record::Header;
pub use record::fingerprint;
pub(crate) use stream::{Reader, Writer};

/// A partition of flash that holds the state of one model.
#[derive(Debug)]
pub struct Store<F> {
    flash: F,
    start: u32,
    geometry: Geometry,
    model: u64,
    /// The number of the last save, if this value made it and nothing has failed since. Only then is
    /// the rest of its sector known to be untouched: a word whose write was cut can read as erased.
    own_save: Option<u32>,
}

impl<F: Flash> Store<F> {
    /// A store in `partition`, which is two or more whole sectors. It does not touch the flash.
    ///
    /// `model` is any bytes that tell this model from others, such as a name and a version, or the
    /// file of its frozen weights. State that was saved with other bytes is refused.
    pub fn new(flash: F, partition: Range<u32>, model: &[u8]) -> Result<Self, Error> {
        Ok(Self {
            geometry: Geometry::of(&flash, &partition)?,
            flash,
            start: partition.start,
            model: fingerprint(model),
            own_save: None,
        })
    }

    /// Gives the flash back.
    pub fn into_flash(self) -> F {
        self.flash
    }

    /// Refuses at once a state of `bytes` that every save would find too large for the partition.
    pub fn check_fits(&self, bytes: usize) -> Result<(), Error> {
        Header::first(self.geometry, bytes, self.model).check_fits()
    }

    /// Saves the parts, one after another. After an error, this save or the one before it loads.
    pub fn save_bytes(&mut self, parts: &[&[u8]]) -> Result<(), Error> {
        let len = total(parts.iter().map(|part| part.len()));
        self.save_with(len, |writer| {
            parts.iter().try_for_each(|part| writer.write(part))
        })
    }

    /// Fills the parts from the last save, which must be as long as they are together. It gives
    /// `false` if nothing was saved. Of the errors, only [`Error::Interrupted`] leaves them changed.
    pub fn load_bytes(&mut self, parts: &mut [&mut [u8]]) -> Result<bool, Error> {
        let len = total(parts.iter().map(|part| part.len()));
        self.load_with(|reader| {
            if reader.left() != len {
                return Err(Error::OtherLength(reader.left()));
            }
            parts.iter_mut().try_for_each(|part| reader.read(part))
        })
    }

    /// Saves the `len` bytes that `fill` writes.
    pub(crate) fn save_with<E: From<Error>>(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut Writer<'_, '_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let buffer = &mut Buffer::new();
        let ring = &mut Ring::new(&mut self.flash, self.start, self.geometry, buffer);
        let header = ring.next_header(len, self.model, self.own_save)?;
        self.own_save = None;

        let mut writer = Writer::begin(ring, &header)?;
        fill(&mut writer)?;
        writer.finish()?;

        // Worn flash can report success and keep other bits.
        if !matches!(ring.current(), Ok(Some(kept)) if kept.header == header) {
            return Err(Error::NotKept.into());
        }
        self.own_save = Some(header.number);
        Ok(())
    }

    /// Checks the last save, and then has `drain` read all of it, or refuse it.
    pub(crate) fn load_with<E: From<Error>>(
        &mut self,
        drain: impl FnOnce(&mut Reader<'_, '_>) -> Result<(), E>,
    ) -> Result<bool, E> {
        let buffer = &mut Buffer::new();
        let ring = &mut Ring::new(&mut self.flash, self.start, self.geometry, buffer);
        let Some(record) = ring.current()? else {
            return Ok(false);
        };
        record.header.check_readable(self.geometry)?;
        if record.header.model != self.model {
            return Err(Error::OtherModel.into());
        }

        let mut reader = Reader::of_state(ring, &record.header);
        let drained = drain(&mut reader);
        // A refusal counts only if the bytes were read rightly, or firmware would give up a good save.
        reader.skip_rest()?;
        match reader.checksum() == record.checksum {
            true => drained.map(|()| true),
            false => Err(Error::Interrupted.into()),
        }
    }
}

fn total(lengths: impl Iterator<Item = usize>) -> usize {
    lengths.fold(0, usize::saturating_add)
}
