//! A record: a header, the state, its checksum, and in a word of its own a seal.

use core::ops::Range;

use super::flash::round_up;
use super::{Error, Geometry};

const MAGIC: u32 = u32::from_le_bytes(*b"DMTS");
/// Every version keeps the header, the checksum and the seal, so that each can tell which save is
/// the last.
const VERSION: u32 = 1;

/// The length of the checksum, and of the seal.
pub(super) const MARK: u32 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Header {
    version: u32,
    pub geometry: Geometry,
    /// Where it lies. Saved bytes that look like a header would not know.
    pub position: u32,
    /// Counts saves from 1, including those that were cut.
    pub number: u32,
    /// The number of the save that would have loaded when this one began, or 0.
    pub previous: u32,
    /// The bytes of the state.
    pub len: u32,
    pub model: u64,
}

impl Header {
    pub const LEN: usize = 48;

    /// The header of the first save of an empty partition.
    pub(super) fn first(geometry: Geometry, len: usize, model: u64) -> Self {
        Self {
            version: VERSION,
            geometry,
            position: 0,
            number: 1,
            previous: 0,
            len: len.try_into().unwrap_or(u32::MAX),
            model,
        }
    }

    pub(super) fn to_bytes(self) -> [[u8; 4]; 12] {
        let mut fields = [
            MAGIC,
            self.version,
            self.geometry.word.get(),
            self.geometry.sector.get(),
            self.geometry.len.get(),
            self.position,
            self.number,
            self.previous,
            self.len,
            self.model as u32,
            (self.model >> 32) as u32,
            0,
        ]
        .map(u32::to_le_bytes);
        let [checked @ .., checksum] = &mut fields;
        *checksum = crc32(0, checked.as_flattened()).to_le_bytes();
        fields
    }

    pub fn from_bytes(bytes: &[u8; Self::LEN]) -> Option<Self> {
        let mut fields = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes);
        let mut next = || fields.next();
        next().filter(|&magic| magic == MAGIC)?;
        let header = Self {
            version: next()?,
            geometry: Geometry::new(next()?, next()?, next()?).ok()?,
            position: next()?,
            number: next()?,
            previous: next()?,
            len: next()?,
            model: u64::from(next()?) | u64::from(next()?) << 32,
        };
        let ring = header.geometry.len.get();
        let fits = header.position < ring && header.len < ring / 2;
        (fits && header.to_bytes().as_flattened() == bytes).then_some(header)
    }

    /// Refuses a save that this code, or a partition of this geometry, might misread.
    pub fn check_readable(&self, geometry: Geometry) -> Result<(), Error> {
        if self.version != VERSION {
            return Err(Error::OtherVersion(self.version));
        }
        // With other sizes, later saves may lie where nobody looks for them.
        match self.geometry == geometry {
            true => Ok(()),
            false => Err(Error::OtherGeometry),
        }
    }

    /// With no record over half the ring, the next cannot reach the last. Only one that was saved with
    /// another geometry can be longer, and that one does not load.
    pub(super) fn check_fits(&self) -> Result<(), Error> {
        let needed = round_up(self.end(), self.geometry.sector).saturating_mul(2);
        match needed <= self.geometry.len.get() {
            true => Ok(()),
            false => Err(Error::TooLarge(needed as usize)),
        }
    }

    /// Later saves are greater. A number comes twice if a torn header is legible only at times.
    pub fn rank(&self) -> (u32, u32) {
        (self.number, self.position)
    }

    /// The positions of the state. Its checksum follows.
    pub fn state(&self) -> Range<u32> {
        let start = self.position + Self::LEN as u32;
        start..start.saturating_add(self.len)
    }

    /// The checksum before any byte of the state. It ties the state to this header.
    pub(super) fn first_checksum(&self) -> u32 {
        crc32(0, &self.number.to_le_bytes())
    }

    /// The position of the seal, which repeats the number.
    pub(super) fn seal(&self) -> u32 {
        round_up(self.state().end.saturating_add(MARK), self.geometry.word)
    }

    /// The position after the record.
    pub(super) fn end(&self) -> u32 {
        round_up(self.seal().saturating_add(MARK), self.geometry.word)
    }
}

/// Carries zlib's CRC-32 on over `bytes`. It takes four bits a step, for a table of 64 bytes.
pub(super) fn crc32(so_far: u32, bytes: &[u8]) -> u32 {
    const TABLE: [u32; 16] = {
        let (mut table, mut nibble) = ([0; 16], 0);
        while nibble < 16 {
            let (mut remainder, mut bit) = (nibble as u32, 0);
            while bit < 4 {
                remainder = (remainder >> 1) ^ ((remainder & 1) * 0xEDB8_8320);
                bit += 1;
            }
            table[nibble] = remainder;
            nibble += 1;
        }
        table
    };
    let step = |crc: u32| (crc >> 4) ^ TABLE[crc as usize & 15];
    let add = |crc, &byte| step(step(crc ^ u32::from(byte)));
    !bytes.iter().fold(!so_far, add)
}

/// FNV-1a of 64 bits. A CRC would be the same for all files that end with their own.
pub fn fingerprint(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xCBF2_9CE4_8422_2325, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3)
    })
}
