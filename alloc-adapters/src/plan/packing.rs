//! Gives each block an offset, so that blocks which are live together do not overlap.
//!
//! The best layout is NP-hard to find. Each pass here puts the blocks, in some order, at the lowest
//! offset where they fit. The first order is by size. After each pass the blocks that ended above
//! the peak of live bytes, which no layout can beat, move forward.

use core::cmp::Reverse;
use core::ops::Range;

use bytemuck::Zeroable;

use super::first_fit::{Item, place_in_order};
use super::record::{Note, take};

/// Divided by the square of the number of blocks, this is how many passes there may be, within `PASSES`.
const EFFORT: usize = 1 << 26;
const PASSES: Range<usize> = 4..400;
/// The passes also stop within this fraction of the peak.
const CLOSE_ENOUGH: u32 = 256;

/// Sets the address of each allocation up to the cycle's end to its offset, and gives the end of the
/// highest block, or `u32::MAX` if that is higher. It gives `None` if `work` is too small.
pub(super) fn pack(notes: &mut [Note], cycle: &Range<u32>, mut work: &mut [u8]) -> Option<u32> {
    let blocks = || {
        notes[..cycle.end as usize]
            .iter()
            .filter(|note| note.allocates())
    };
    let items: &mut [Item] = take(&mut work, blocks().count())?;
    let nodes = take(&mut work, items.len())?;
    for (item, note) in items.iter_mut().zip(blocks()) {
        *item = Item {
            born: note.number,
            dies: match note.number < cycle.start {
                true => note.partner.min(cycle.end),
                false => note.partner,
            },
            size: saturated(note.size),
            align: saturated(note.align),
            ..Item::zeroed()
        };
    }

    // Blocks that stay for good go to the bottom, where they split nothing.
    let stays = |item: &Item| item.born < cycle.start && item.dies == cycle.end;
    items.sort_unstable_by_key(|item| (!stays(item), Reverse(item.size), item.born));
    let staying = items.iter().filter(|item| stays(item)).count();
    items[..staying].sort_unstable_by_key(|item| (Reverse(item.align), item.born));

    let passes =
        (EFFORT / items.len().saturating_mul(items.len()).max(1)).clamp(PASSES.start, PASSES.end);
    let (peak, mut best, mut noise) = (peak_of_live_bytes(notes), u32::MAX, 1u32);
    for _ in 0..passes {
        place_in_order(items, nodes, cycle);
        let extent = items.iter().map(Item::end).max().unwrap_or(0);
        if extent < best {
            best = extent;
            for item in &mut *items {
                item.best_offset = item.offset;
            }
        }
        if best <= peak.saturating_add(peak / CLOSE_ENOUGH) {
            break;
        }
        for (place, item) in (1u64..).zip(&mut items[staying..]) {
            // How far a block moves is varied, or two orders could alternate for ever.
            noise = noise.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let share = if item.end() > peak { noise >> 24 } else { 256 };
            item.rank = (place * u64::from(share) / 256) as u32;
        }
        items[staying..].sort_unstable_by_key(|item| (item.rank, item.born));
    }
    for item in items {
        notes[item.born as usize].address = item.best_offset as usize;
    }
    Some(best)
}

fn saturated(value: usize) -> u32 {
    value.try_into().unwrap_or(u32::MAX)
}

fn peak_of_live_bytes(notes: &[Note]) -> u32 {
    let (mut live, mut peak) = (0usize, 0);
    for note in notes {
        live = match note.allocates() {
            true => live.saturating_add(note.size),
            false => live.saturating_sub(note.size),
        };
        peak = peak.max(live);
    }
    saturated(peak)
}
