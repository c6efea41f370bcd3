//! The store, on emulated flash.

mod chip;
mod cuts;
mod dumps;
mod modules;
mod records;
mod released;

use demitasse::store::{Error, Store};
use embedded_storage::nor_flash::NorFlash;

use chip::Chip;

const MODEL: &[u8] = b"keywords";

/// A store on all of the chip, as after a start.
fn open<F: NorFlash>(chip: &mut F) -> Store<&mut F> {
    let end = chip.capacity() as u32;
    Store::new(chip, 0..end, MODEL).unwrap()
}

/// The state of the save with that number. Its first half is the same in all, as frozen weights are.
fn state(number: usize, len: usize) -> Vec<u8> {
    let byte = |at| (at * 31 + if at < len / 2 { 0 } else { number * 7 }) as u8;
    (0..len).map(byte).collect()
}

/// Starts, and loads. Whatever finds no state must leave the buffer as it was.
fn load(chip: &mut impl NorFlash, len: usize) -> Result<Option<Vec<u8>>, Error> {
    let mut bytes = vec![0xEE; len];
    let found = open(chip).load_bytes(&mut [&mut bytes]);
    if !matches!(found, Ok(true) | Err(Error::Interrupted)) {
        assert_eq!(bytes, vec![0xEE; len]);
    }
    Ok(found?.then_some(bytes))
}
