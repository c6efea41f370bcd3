//! Reading a device's last save from a copy of its flash.

use demitasse_core::{Result, error};

use crate::journal::{Buffer, Header, Ring, fingerprint};
use crate::{Error, Flash, FlashError};

/// The save that a device would load, in a raw copy of its partition or of all its flash.
///
/// ```no_run
/// use demitasse::formats::safetensors::Safetensors;
/// use demitasse::store::Dump;
///
/// let flash = std::fs::read("flash.bin")?;
/// let state = Dump::new(&flash)?.state().concat();
/// println!("{:?}", Safetensors::new(&state)?.get("bias")?.dims());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Dump<'a> {
    state: [&'a [u8]; 2],
    model: u64,
}

impl<'a> Dump<'a> {
    /// Finds the partition and its sizes from the saves' own headers, and checks the last save.
    pub fn new(flash: &'a [u8]) -> Result<Self> {
        error::named(&"Dump::new", || {
            let nothing = || error!(NotFound, "there is no whole save in these raw bytes");
            let newest = headers(flash).max_by_key(|(_, header)| header.rank());
            let (at, newest) = newest.ok_or_else(nothing)?;
            let partition = partition_of(flash, at, &newest).ok_or_else(|| {
                let len = newest.geometry.len.get() as usize;
                error!(
                    Truncated,
                    "the dump lacks part of a partition of {} bytes", len
                )
            })?;
            let mut partitions = headers(flash).flat_map(|(at, it)| partition_of(flash, at, &it));
            if partitions.any(|other| other.as_ptr() != partition.as_ptr()) {
                return Err(error!(Format, "the dump has several stores: cut out one"));
            }

            let (image, buffer) = (&mut Image(partition), &mut Buffer::new());
            let current = Ring::new(image, 0, newest.geometry, buffer).current();
            let header = current.map_err(Error::cause)?.ok_or_else(nothing)?.header;
            header
                .check_readable(newest.geometry)
                .map_err(Error::cause)?;
            let (before, after) =
                partition.split_at(header.state().start as usize % partition.len());
            let unwrapped = after.len().min(header.len as usize);
            Ok(Self {
                state: [
                    &after[..unwrapped],
                    &before[..header.len as usize - unwrapped],
                ],
                model: header.model,
            })
        })
    }

    /// The saved bytes, which for a module are a safetensors file. The second piece is empty unless
    /// they ran past the end of the partition, and on at its start.
    pub fn state(&self) -> [&'a [u8]; 2] {
        self.state
    }

    /// Whether the device's store was made with this `model`.
    pub fn is_of(&self, model: &[u8]) -> bool {
        self.model == fingerprint(model)
    }
}

/// Every header, with its offset in the dump.
fn headers(flash: &[u8]) -> impl Iterator<Item = (usize, Header)> {
    let windows = flash.array_windows().enumerate();
    windows.filter_map(|(at, bytes)| Some((at, Header::from_bytes(bytes)?)))
}

fn partition_of<'a>(flash: &'a [u8], at: usize, header: &Header) -> Option<&'a [u8]> {
    let start = at.checked_sub(header.position as usize)?;
    flash[start..].get(..header.geometry.len.get() as usize)
}

/// A partition's bytes, as flash that can only be read.
struct Image<'a>(&'a [u8]);

impl Flash for Image<'_> {
    fn word_size(&self) -> usize {
        1
    }

    fn sector_size(&self) -> usize {
        1
    }

    fn end(&self) -> usize {
        self.0.len()
    }

    fn read_words(&mut self, address: u32, bytes: &mut [u8]) -> Result<(), FlashError> {
        let stored = self.0.get(address as usize..address as usize + bytes.len());
        bytes.copy_from_slice(stored.ok_or(FlashError)?);
        Ok(())
    }

    fn write_words(&mut self, _: u32, _: &[u8]) -> Result<(), FlashError> {
        Err(FlashError)
    }

    fn erase_sector(&mut self, _: u32) -> Result<(), FlashError> {
        Err(FlashError)
    }
}
