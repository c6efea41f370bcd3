//! The planner's packing, for a captured program, which knows its blocks without running.

use std::vec::Vec;

use super::first_fit::{Item, Node};
use super::packing::pack;
use super::record::Note;

/// A block that is in use from the task `first` to the task `last`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Lifetime {
    pub first: usize,
    pub last: usize,
    pub bytes: usize,
    /// A power of two.
    pub align: usize,
}

/// Gives each block's offset, and the end of the highest. It gives `None` if that is 4 GiB or more.
pub fn pack_lifetimes(blocks: &[Lifetime]) -> Option<(Vec<usize>, usize)> {
    let times = |(index, block): (usize, &Lifetime)| {
        [(block.first, false, index), (block.last, true, index)]
    };
    let mut events: Vec<_> = blocks.iter().enumerate().flat_map(times).collect();
    events.sort_unstable();
    let end = u32::try_from(events.len()).ok()?;
    let mut numbers = std::vec![[0; 2]; blocks.len()];
    for (number, &(_, is_release, index)) in (0..end).zip(&events) {
        numbers[index][usize::from(is_release)] = number;
    }
    let note = |&(_, is_release, index): &(usize, bool, usize)| Note {
        address: 0,
        size: blocks[index].bytes,
        align: blocks[index].align,
        number: numbers[index][usize::from(is_release)],
        partner: numbers[index][usize::from(!is_release)],
    };
    let mut notes: Vec<_> = events.iter().map(note).collect();
    let mut work = std::vec![0u32; blocks.len() * (size_of::<Item>() + size_of::<Node>()) / 4];
    let extent = pack(&mut notes, &(0..end), bytemuck::cast_slice_mut(&mut work))?;
    let offsets = numbers
        .iter()
        .map(|[born, _]| notes[*born as usize].address);
    (extent < u32::MAX).then(|| (offsets.collect(), extent as usize))
}
