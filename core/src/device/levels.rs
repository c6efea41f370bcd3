//! How int8 levels are kept in [`Params`](super::Params).

/// Four levels as one word.
#[cfg(feature = "quantized")]
pub fn pack_levels(levels: [i8; 4]) -> u32 {
    u32::from_le_bytes(levels.map(i8::cast_unsigned))
}

/// The four levels of a word.
pub fn unpack_levels(word: u32) -> [i8; 4] {
    word.to_le_bytes().map(u8::cast_signed)
}
