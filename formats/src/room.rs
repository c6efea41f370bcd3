//! Scratch space with a place for each tensor, and hash tables in it. They keep the work on a model
//! linear with no heap.

use crate::Result;
use crate::text::Pieces;

/// The most places that the stack is asked for.
pub(crate) const MOST_PLACES: usize = if cfg!(feature = "std") {
    u32::MAX as usize
} else {
    1280
};

/// What a place holds at first. As a constant it is written where it is wanted, and not copied there.
pub(crate) trait Vacant {
    const VACANT: Self;
}

impl Vacant for u32 {
    const VACANT: Self = 0;
}

impl<T> Vacant for Option<T> {
    const VACANT: Self = None;
}

/// Lends `f` at least `len` vacant places: on the heap if there is one and they are many, and
/// otherwise in the smallest of a few frames of the stack.
pub(crate) fn with_room<T: Vacant>(len: usize, f: &mut dyn FnMut(&mut [T]) -> Result) -> Result {
    #[inline(never)]
    fn on_stack<T: Vacant, const N: usize>(f: &mut dyn FnMut(&mut [T]) -> Result) -> Result {
        let mut room = [const { T::VACANT }; N];
        f(&mut room)
    }
    match len {
        0..=32 => on_stack::<T, 32>(f),
        33..=64 => on_stack::<T, 64>(f),
        #[cfg(feature = "std")]
        65..=MOST_PLACES => {
            let mut room = std::vec::Vec::new();
            room.try_reserve_exact(len)
                .map_err(|_| fault!(OutOfMemory, "the heap has no room for {} tensors", len))?;
            room.resize_with(len, || T::VACANT);
            f(&mut room)
        }
        #[cfg(not(feature = "std"))]
        65..=MOST_PLACES => match len {
            ..=128 => on_stack::<T, 128>(f),
            129..=256 => on_stack::<T, 256>(f),
            257..=576 => on_stack::<T, 576>(f),
            _ => on_stack::<T, MOST_PLACES>(f),
        },
        _ => Err(too_many(len)),
    }
}

pub(crate) fn too_many(len: usize) -> crate::Error {
    fault!(
        Unsupported,
        "{} tensors are too many: without the feature std, the limit is 1024",
        len
    )
}

/// How many slots a hash table of `len` values needs. A host spends memory to probe less.
pub(crate) const fn slots_for(len: usize) -> usize {
    let spare = if cfg!(feature = "std") { len } else { len / 8 };
    len + spare + 1
}

/// Finds the slot whose value passes `is_wanted`, or else the empty one, holding 0, where such a
/// value belongs. A full table has neither.
pub(crate) fn probe(
    slots: &[u32],
    hash: u64,
    is_wanted: &mut dyn FnMut(u32) -> bool,
) -> Option<usize> {
    let mut at = (((hash >> 32) * slots.len() as u64) >> 32) as usize;
    for _ in 0..slots.len() {
        let value = *slots.get(at)?;
        if value == 0 || is_wanted(value) {
            return Some(at);
        }
        at = if at + 1 == slots.len() { 0 } else { at + 1 };
    }
    None
}

/// Spreads every bit of a number over the result, one to one.
pub(crate) fn mix(number: u64) -> u64 {
    (0..3).fold(number, |hash, _| {
        let mixed = hash.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        mixed ^ mixed >> 32
    })
}

/// FNV-1a, which does not depend on how the name is cut into pieces.
pub(crate) fn hash_name(name: &dyn Pieces) -> u64 {
    let mut hash = seed();
    name.each_piece(&mut |piece| {
        for &byte in piece.as_bytes() {
            hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    });
    mix(hash)
}

/// On a host it is random, so that a file cannot be made of names that are known to collide.
fn seed() -> u64 {
    #[cfg(feature = "std")]
    {
        use std::hash::{BuildHasher, RandomState};
        static SEED: std::sync::OnceLock<u64> = std::sync::OnceLock::new();
        *SEED.get_or_init(|| RandomState::new().hash_one(0))
    }
    #[cfg(not(feature = "std"))]
    0xcbf2_9ce4_8422_2325
}
