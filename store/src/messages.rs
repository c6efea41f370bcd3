//! A store's errors as demitasse's own, which have a kind and a sentence.

use core::fmt;

use demitasse_core::error;

use crate::Error;

impl Error {
    /// The same as demitasse's own error, for a function that returns that.
    // A second `From` for that type would break type inference in programs that rely on its one.
    pub fn cause(self) -> demitasse_core::Error {
        match self {
            Self::Flash => error!(
                Argument,
                "a word of flash must be a power of two up to 512 bytes, and a sector whole words"
            ),
            Self::Partition => error!(
                Argument,
                "the partition must be two or more whole sectors of the flash, and at most 1 GiB"
            ),
            Self::TooLarge(needed) => error!(
                Argument,
                "the state does not fit twice: enlarge the partition to {} bytes", needed
            ),
            Self::Read => error!(
                Io,
                "no sector can be read: check the flash's driver, or erase the partition"
            ),
            Self::Write(at) => error!(Io, "the flash failed to write at {}", at as usize),
            Self::Erase(at) => error!(Io, "the flash failed to erase at {}", at as usize),
            Self::NotKept => error!(
                Io,
                "the save does not read back: the flash is worn, locked or behind a stale cache"
            ),
            Self::Exhausted => error!(
                Overflow,
                "the saves have used up their numbers: erase the partition, and save again"
            ),
            Self::Damaged => error!(Format, "every save in the flash is damaged"),
            Self::OtherVersion(version) => error!(
                Unsupported,
                "the save has version {} of the format: read it with a later demitasse",
                version as usize
            ),
            Self::OtherGeometry => error!(
                Format,
                "the save was made with another size of partition, sector or word: load it with those"
            ),
            Self::OtherModel => error!(NotFound, "the flash holds the state of another model"),
            Self::OtherLength(len) => error!(
                NotFound,
                "the flash holds state of another length: {} bytes", len
            ),
            Self::Interrupted => error!(
                Io,
                "the flash failed partway, and the state is incomplete: load it again, or reset it"
            ),
        }
    }
}

impl From<Error> for demitasse_formats::Error {
    fn from(error: Error) -> Self {
        error.cause().into()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Self::cause(*self).fmt(f)
    }
}

impl core::error::Error for Error {}
