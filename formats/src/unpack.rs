//! Decompression, with a limit on what a small file can grow to.

use std::io::{ErrorKind, Read};

use crate::bytes::Aligned;
use crate::{Bytes, Error, Result};

/// Real tensors seldom shrink more than this. Deflate can reach 1,000.
const USUAL_RATIO: usize = 32;

/// Any file may unpack to this much, such as one of zeros.
pub(crate) const ALWAYS_ALLOWED: usize = 256 << 20;

pub(crate) fn default_limit(packed_len: usize) -> usize {
    packed_len.saturating_mul(USUAL_RATIO).max(ALWAYS_ALLOWED)
}

/// The default limit, for several files together.
#[derive(Default)]
pub(crate) struct Allowance {
    packed: usize,
    unpacked: usize,
}

impl Allowance {
    pub fn gunzip(&mut self, packed: &[u8]) -> Result<Bytes> {
        self.packed = self.packed.saturating_add(packed.len());
        let bytes = Bytes::gunzip(packed, default_limit(self.packed) - self.unpacked)?;
        self.unpacked += bytes.len();
        Ok(bytes)
    }
}

pub(crate) fn over_limit(limit: usize) -> Error {
    fault!(
        Overflow,
        "it unpacks to over {} bytes: if you trust it, give Bytes::gunzip or Npz::with_limit a higher limit",
        limit
    )
}

/// Reads all that a decoder gives, which is about `len` bytes.
pub(crate) fn read(decoder: impl Read, len: usize, limit: usize) -> Result<Aligned> {
    match Aligned::read(decoder.take((limit as u64).saturating_add(1)), len) {
        Ok(bytes) if bytes.len() > limit => Err(over_limit(limit)),
        Ok(bytes) => Ok(bytes),
        Err(error) => Err(match error.kind() {
            ErrorKind::OutOfMemory => fault!(OutOfMemory, "the heap has no room to unpack it"),
            kind => Error::damaged(&error, kind == ErrorKind::UnexpectedEof),
        }),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn files_share_one_limit() -> Result {
        let mut packer = flate2::write::GzEncoder::new(std::vec::Vec::new(), Default::default());
        packer.write_all(&[0; 1000])?;
        let packed = packer.finish()?;
        let mut allowance = Allowance {
            packed: 0,
            unpacked: ALWAYS_ALLOWED - 1999,
        };
        assert_eq!(allowance.gunzip(&packed)?.len(), 1000);
        let error = allowance.gunzip(&packed).unwrap_err();
        assert_eq!(error.kind(), demitasse_core::ErrorKind::Overflow);
        Ok(())
    }
}
