//! Turns a record into a plan.

#![forbid(unsafe_code)]

use core::ops::Range;

use demitasse_core::{Error, Result, Usage, error};

use super::format::{HEADER_WORDS, Header, Plan, Version, Word};
use super::index::entry_bytes;
use super::packing::pack;
use super::record::{Note, Record, take};

/// A block's offset, its position, and the position of its release, or again its own if it has none.
type Entry = [u32; 3];

/// Packs the blocks of a record whose notes are paired, and writes the plan after the notes.
pub(super) fn plan<'a>(record: Record<'a>, cycle: &Range<u32>, usage: Usage) -> Result<Plan<'a>> {
    let too_small = record.too_small();
    let (notes, mut work) = record.into_parts();
    let extent = pack(notes, cycle, work).ok_or(too_small)?;
    let planned = 0..cycle.end as usize;

    // For each note, the position of its first event; and then that of the end.
    let positions: &mut [u32] = take(&mut work, planned.end + 1).ok_or(too_small)?;
    positions[0] = 0;
    for number in planned.clone() {
        let words = match notes[number].allocates() {
            true => 2,
            false => released_by(notes, number, cycle).count() as u32,
        };
        positions[number + 1] = positions[number].saturating_add(words);
    }
    let word = |value: usize| u32::try_from(value).map_err(|_| too_large());
    let header = Header {
        version: Version::Indexed,
        words: positions[planned.end],
        cycle_start: positions[cycle.start as usize],
        align: word(notes.iter().fold(1, |align, note| note.align.max(align)))?,
        extent,
        tables_on_32_bits: word(usage.peak_on_32_bits())?,
        tables_on_host: word(usage.peak)?,
    };
    extent.checked_add(header.words).ok_or_else(too_large)?;

    let blocks = || {
        notes[planned.clone()]
            .iter()
            .filter(|note| note.allocates())
    };
    let entries: &mut [Entry] = take(&mut work, blocks().count()).ok_or(too_small)?;
    for (entry, note) in entries.iter_mut().zip(blocks()) {
        let position = positions[note.number as usize];
        *entry = [note.address as u32, position, position];
    }

    let (word_bytes, width) = (
        4 * (HEADER_WORDS + header.words as usize),
        entry_bytes(header.words),
    );
    let bytes: &mut [u8] = take(&mut work, word_bytes + width * entries.len()).ok_or(too_small)?;
    let (words, index) = bytes.split_at_mut(word_bytes);
    let (head, events): (&mut [Word], _) = words.as_chunks_mut().0.split_at_mut(HEADER_WORDS);
    head.copy_from_slice(&header.to_words());
    for number in planned {
        let (note, position) = (&notes[number], positions[number]);
        if note.allocates() {
            // Both are at most the extent.
            let block = [note.address, note.size].map(|value| (value as u32).to_le_bytes());
            events[position as usize..][..2].copy_from_slice(&block);
            continue;
        }
        for (position, target) in (position..).zip(released_by(notes, number, cycle)) {
            let block = positions[target as usize];
            events[position as usize] = (!block).to_le_bytes();
            let place = entries.partition_point(|&[_, other, _]| other < block);
            entries[place][2] = position;
        }
    }
    entries.sort_unstable();
    for (slot, [.., last_event]) in index.chunks_exact_mut(width).zip(entries) {
        slot.copy_from_slice(&last_event.to_le_bytes()[..width]);
    }
    Plan::new(bytes)
}

/// The notes of the blocks that a release stands for. One in the cycle that first meets a block of
/// the set-up becomes two events, the second for the later passes.
fn released_by(notes: &[Note], number: usize, cycle: &Range<u32>) -> impl Iterator<Item = u32> {
    let note = notes[number];
    let is_double = note.number >= cycle.start && note.partner < cycle.start;
    let later = is_double.then(|| notes[number + cycle.len()].partner);
    [note.partner].into_iter().chain(later)
}

fn too_large() -> Error {
    error!(
        Overflow,
        "the step needs too much memory: a plan covers 4 GiB"
    )
}
