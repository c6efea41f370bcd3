//! Reading and writing a record in pieces of any length, through one small buffer.

use core::ops::Range;

use super::flash::round_up;
use super::record::crc32;
use super::{Error, Header, Ring};

/// Reads some positions in order, and keeps their checksum.
pub(crate) struct Reader<'r, 'f> {
    ring: &'r mut Ring<'f>,
    unread: Range<u32>,
    /// The positions that the ring's buffer holds.
    buffered: Range<u32>,
    checksum: u32,
}

impl<'r, 'f> Reader<'r, 'f> {
    pub(super) fn new(ring: &'r mut Ring<'f>, positions: Range<u32>) -> Self {
        Self {
            ring,
            unread: positions,
            buffered: 0..0,
            checksum: 0,
        }
    }

    pub(super) fn of_state(ring: &'r mut Ring<'f>, header: &Header) -> Self {
        Self {
            checksum: header.first_checksum(),
            ..Self::new(ring, header.state())
        }
    }

    pub fn left(&self) -> usize {
        self.unread.len()
    }

    pub(super) fn checksum(&self) -> u32 {
        self.checksum
    }

    pub fn read(&mut self, bytes: &mut [u8]) -> Result<(), Error> {
        let mut places = bytes.iter_mut();
        while places.len() > 0 {
            for (byte, place) in self.next_run(places.len())?.iter().zip(&mut places) {
                *place = *byte;
            }
        }
        Ok(())
    }

    pub(super) fn skip_rest(&mut self) -> Result<(), Error> {
        while self.left() > 0 {
            self.next_run(self.left())?;
        }
        Ok(())
    }

    /// Gives from one to `most` bytes.
    fn next_run(&mut self, most: usize) -> Result<&[u8], Error> {
        if most > self.left() {
            return Err(Error::Interrupted);
        }
        if self.unread.start >= self.buffered.end {
            let fetched = self.ring.fetch(self.unread.clone());
            self.buffered = fetched.map_err(|_| Error::Interrupted)?;
        }
        let first = (self.unread.start - self.buffered.start) as usize;
        let end = self.buffered.len().min(first + most);
        let run = self.ring.buffer.get(first..end).ok_or(Error::Interrupted)?;
        self.unread.start += run.len() as u32;
        self.checksum = crc32(self.checksum, run);
        Ok(run)
    }
}

/// Writes one record.
pub(crate) struct Writer<'r, 'f> {
    ring: &'r mut Ring<'f>,
    number: u32,
    /// The positions of the bytes that wait in the ring's buffer.
    buffered: Range<u32>,
    /// The bytes of the state that are still to come.
    left: usize,
    checksum: u32,
}

impl<'r, 'f> Writer<'r, 'f> {
    pub(super) fn begin(ring: &'r mut Ring<'f>, header: &Header) -> Result<Self, Error> {
        // All at first, or what an earlier attempt left in a later sector could complete this one.
        ring.erase(header.position..header.end())?;
        let mut writer = Self {
            ring,
            number: header.number,
            buffered: header.position..header.position,
            left: header.len as usize,
            checksum: header.first_checksum(),
        };
        writer.push(header.to_bytes().as_flattened())?;
        Ok(writer)
    }

    /// Takes the next bytes of the state. More than were announced could reach the last save.
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.left = self.left.checked_sub(bytes.len()).ok_or(Error::NotKept)?;
        self.checksum = crc32(self.checksum, bytes);
        self.push(bytes)
    }

    /// The seal has a write of its own, so it shows that every write before it was completed.
    pub(super) fn finish(&mut self) -> Result<(), Error> {
        for mark in [self.checksum, self.number] {
            self.push(&mark.to_le_bytes())?;
            for _ in self.buffered.end..round_up(self.buffered.end, self.ring.geometry.word) {
                self.push(&[0xFF])?;
            }
            self.flush()?;
        }
        Ok(())
    }

    fn push(&mut self, bytes: &[u8]) -> Result<(), Error> {
        for &byte in bytes {
            if let Some(place) = self.ring.buffer.get_mut(self.buffered.len()) {
                *place = byte;
            }
            self.buffered.end += 1;
            if self.buffered.len() == self.ring.buffer.len() {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.ring.program(self.buffered.clone())?;
        self.buffered.start = self.buffered.end;
        Ok(())
    }
}
