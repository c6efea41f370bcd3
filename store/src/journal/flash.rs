//! The driver's trait, and a partition as a ring of bytes.

use core::num::NonZeroU32;
use core::ops::Range;

use super::Error;

const LARGEST_WORD: u32 = 512;
/// Sums of a few positions and lengths then fit in 32 bits.
const LARGEST_PARTITION: u32 = 1 << 30;
/// A serial flash chip wraps a write that crosses a multiple of this.
const PAGE: u32 = 256;
/// Giving up on a read costs a save, so a glitch on the bus should not be enough.
const READ_ATTEMPTS: usize = 3;

/// A driver of NOR flash. Every `NorFlash` of `embedded-storage` is one.
///
/// A store reads and writes whole, aligned words within one sector. It writes a word once between
/// erases, and no write crosses a multiple of 256 bytes unless a word does.
pub trait Flash {
    /// The least number of bytes that can be both read and written: a power of two, up to 512.
    fn word_size(&self) -> usize;

    /// The number of bytes that are erased at once.
    fn sector_size(&self) -> usize;

    /// The address after the last byte.
    fn end(&self) -> usize;

    /// Fills `bytes`. It may fail on a word whose write or erase was cut, as flash with ECC does.
    fn read_words(&mut self, address: u32, bytes: &mut [u8]) -> Result<(), FlashError>;

    /// Returns once `bytes` are in the flash.
    fn write_words(&mut self, address: u32, bytes: &[u8]) -> Result<(), FlashError>;

    /// Returns once the sector that starts at `address` is erased.
    fn erase_sector(&mut self, address: u32) -> Result<(), FlashError>;
}

/// A driver's failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlashError;

/// The sizes of a partition, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Geometry {
    pub word: NonZeroU32,
    pub sector: NonZeroU32,
    pub len: NonZeroU32,
}

impl Geometry {
    pub fn new(word: u32, sector: u32, len: u32) -> Result<Self, Error> {
        let word = NonZeroU32::new(word)
            .filter(|word| word.is_power_of_two() && word.get() <= LARGEST_WORD)
            .ok_or(Error::Flash)?;
        let sector = NonZeroU32::new(sector)
            .filter(|sector| sector.get() % word == 0)
            .ok_or(Error::Flash)?;
        let len = NonZeroU32::new(len)
            .filter(|_| len % sector == 0 && len / sector >= 2 && len <= LARGEST_PARTITION)
            .ok_or(Error::Partition)?;
        Ok(Self { word, sector, len })
    }

    pub fn of(flash: &dyn Flash, partition: &Range<u32>) -> Result<Self, Error> {
        let narrow = |size| u32::try_from(size).map_err(|_| Error::Flash);
        let (word, sector) = (narrow(flash.word_size())?, narrow(flash.sector_size())?);
        let geometry = Self::new(word, sector, partition.end.saturating_sub(partition.start))?;
        match partition.start % geometry.sector == 0 && partition.end as usize <= flash.end() {
            true => Ok(geometry),
            false => Err(Error::Partition),
        }
    }

    /// The bytes from `position` to the end of its sector.
    pub fn rest_of_sector(&self, position: u32) -> u32 {
        self.sector.get() - position % self.sector
    }
}

pub(super) fn round_up(bytes: u32, unit: NonZeroU32) -> u32 {
    bytes.saturating_add((unit.get() - bytes % unit) % unit)
}

/// All that passes between a store and its driver. Drivers that use DMA want it aligned.
#[repr(align(8))]
pub(crate) struct Buffer([u8; LARGEST_WORD as usize]);

impl Buffer {
    pub const fn new() -> Self {
        Self([0; _])
    }
}

/// A partition in use. A *position* counts from its start, and goes on at the start after its end.
pub(crate) struct Ring<'f> {
    flash: &'f mut dyn Flash,
    start: u32,
    pub(super) geometry: Geometry,
    pub(super) buffer: &'f mut [u8; LARGEST_WORD as usize],
}

impl<'f> Ring<'f> {
    pub fn new(
        flash: &'f mut dyn Flash,
        start: u32,
        geometry: Geometry,
        buffer: &'f mut Buffer,
    ) -> Self {
        Self {
            flash,
            start,
            geometry,
            buffer: &mut buffer.0,
        }
    }

    fn address(&self, position: u32) -> u32 {
        self.start + position % self.geometry.len
    }

    /// Reads the first words of `wanted` into the buffer, and gives their positions. It touches no
    /// other word, since that one might be torn.
    pub(super) fn fetch(&mut self, wanted: Range<u32>) -> Result<Range<u32>, FlashError> {
        let first = wanted.start - wanted.start % self.geometry.word;
        let len = (round_up(wanted.end, self.geometry.word) - first)
            .min(self.geometry.rest_of_sector(first))
            .min(LARGEST_WORD);
        let address = self.address(first);
        let bytes = self.buffer.get_mut(..len as usize).ok_or(FlashError)?;
        match (0..READ_ATTEMPTS).any(|_| self.flash.read_words(address, bytes).is_ok()) {
            true => Ok(first..first + len),
            false => Err(FlashError),
        }
    }

    /// Erases the sectors that start among `positions`.
    pub(super) fn erase(&mut self, positions: Range<u32>) -> Result<(), Error> {
        let mut position = round_up(positions.start, self.geometry.sector);
        while position < positions.end {
            let address = self.address(position);
            (self.flash.erase_sector(address)).map_err(|_| Error::Erase(address))?;
            position += self.geometry.sector.get();
        }
        Ok(())
    }

    /// Writes the first words of the buffer to `positions`.
    pub(super) fn program(&mut self, positions: Range<u32>) -> Result<(), Error> {
        let page = self.geometry.word.get().max(PAGE);
        let mut position = positions.start;
        while position < positions.end {
            let address = self.address(position);
            let len = (positions.end - position)
                .min(self.geometry.rest_of_sector(position))
                .min(page - address % page);
            let done = (position - positions.start) as usize;
            (self.buffer.get(done..done + len as usize).ok_or(FlashError))
                .and_then(|bytes| self.flash.write_words(address, bytes))
                .map_err(|_| Error::Write(address))?;
            position += len;
        }
        Ok(())
    }
}
