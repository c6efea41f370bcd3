//! Why a store failed.

/// Why a store failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// A word of the flash is not a power of two up to 512 bytes, or a sector is not whole words.
    Flash,
    /// The partition is not two or more whole sectors of the flash, or is over 1 GiB.
    Partition,
    /// The state needs a partition of this many bytes.
    TooLarge(usize),
    /// No sector of the partition can be read.
    Read,
    /// The driver failed to write at this address.
    Write(u32),
    /// The driver failed to erase the sector at this address.
    Erase(u32),
    /// The driver reported no failure, but the save does not read back.
    NotKept,
    /// The partition has had its 2³² − 2 saves, and must be erased before another.
    Exhausted,
    /// There were saves, and none is whole any longer.
    Damaged,
    /// The last save has this version of the format, which a later release wrote.
    OtherVersion(u32),
    /// The last save was made with another size of partition, sector or word.
    OtherGeometry,
    /// The last save is of another model.
    OtherModel,
    /// The last save has this many bytes, and the state has not.
    OtherLength(usize),
    /// Flash that had just been checked failed, or read differently, while it was being copied. The
    /// state may be partly overwritten: load it again, or reset it.
    Interrupted,
}
