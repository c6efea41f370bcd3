//! NOR flash, emulated in the board's memory above the image. It outlasts a reset.

use core::ops::Range;
use core::ptr::with_exposed_provenance_mut;
use core::slice;

use words::{Flash, FlashError};

pub const SECTOR: usize = 4096;
const WORD: usize = 4;
const ERASED: u8 = 0xff;

/// The chip, with the addresses at which it can also be read directly.
pub const ADDRESSES: Range<usize> = 0x4_0000..0x10_0000;

/// The driver of some sectors, which nothing else writes.
pub struct Sectors(Range<usize>);

impl Sectors {
    /// # Safety
    ///
    /// `addresses` are whole sectors within [`ADDRESSES`], and no other driver is given any of them.
    pub unsafe fn new(addresses: Range<usize>) -> Self {
        Self(addresses)
    }

    pub fn addresses(&self) -> Range<u32> {
        self.0.start as u32..self.0.end as u32
    }

    /// Gives up writing, to read them where they lie.
    pub fn into_bytes(self) -> &'static [u8] {
        // SAFETY: the sectors are readable, and their only driver is gone.
        unsafe { slice::from_raw_parts(with_exposed_provenance_mut(self.0.start), self.0.len()) }
    }

    /// `len` bytes, if they are this driver's and are whole `units`.
    fn cells(&mut self, address: u32, len: usize, unit: usize) -> Result<&mut [u8], FlashError> {
        let start = address as usize;
        let is_within = self.0.contains(&start) && len <= self.0.end - start;
        if !is_within || !start.is_multiple_of(unit) || !len.is_multiple_of(unit) {
            return Err(FlashError);
        }
        // SAFETY: they are this driver's, and QEMU lets them be written.
        Ok(unsafe { slice::from_raw_parts_mut(with_exposed_provenance_mut(start), len) })
    }
}

impl Flash for Sectors {
    fn word_size(&self) -> usize {
        WORD
    }

    fn sector_size(&self) -> usize {
        SECTOR
    }

    fn end(&self) -> usize {
        self.0.end
    }

    fn read_words(&mut self, address: u32, bytes: &mut [u8]) -> Result<(), FlashError> {
        bytes.copy_from_slice(self.cells(address, bytes.len(), WORD)?);
        Ok(())
    }

    fn write_words(&mut self, address: u32, bytes: &[u8]) -> Result<(), FlashError> {
        let cells = self.cells(address, bytes.len(), WORD)?;
        if cells.iter().any(|&cell| cell != ERASED) {
            return Err(FlashError);
        }
        cells.copy_from_slice(bytes);
        Ok(())
    }

    fn erase_sector(&mut self, address: u32) -> Result<(), FlashError> {
        self.cells(address, SECTOR, SECTOR)?.fill(ERASED);
        Ok(())
    }
}
