//! The drivers of `embedded-storage`.

use embedded_storage::nor_flash::NorFlash;

use super::{Flash, FlashError};

impl<F: NorFlash> Flash for F {
    fn word_size(&self) -> usize {
        F::WRITE_SIZE.max(F::READ_SIZE)
    }

    fn sector_size(&self) -> usize {
        F::ERASE_SIZE
    }

    fn end(&self) -> usize {
        self.capacity()
    }

    fn read_words(&mut self, address: u32, bytes: &mut [u8]) -> Result<(), FlashError> {
        self.read(address, bytes).map_err(|_| FlashError)
    }

    fn write_words(&mut self, address: u32, bytes: &[u8]) -> Result<(), FlashError> {
        self.write(address, bytes).map_err(|_| FlashError)
    }

    fn erase_sector(&mut self, address: u32) -> Result<(), FlashError> {
        let end = address + F::ERASE_SIZE as u32;
        self.erase(address, end).map_err(|_| FlashError)
    }
}
