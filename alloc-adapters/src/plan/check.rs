//! The proof that a plan never gives the same byte to two blocks.

#![forbid(unsafe_code)]

use demitasse_core::Result;

use super::format::{Event, Plan, Version, invalid};
use super::index::{Index, Life, STAYS, entry_bytes, key};

/// `?`, in a `const fn`.
macro_rules! attempt {
    ($result:expr) => {
        if let Err(error) = $result {
            return Err(error);
        }
    };
}

impl<'a> Plan<'a> {
    /// Loads what [`as_bytes`](Self::as_bytes) gave. Any bytes are safe: it fails unless every block
    /// lies in the arena and no two that can be live together overlap. For `n` blocks the time this
    /// takes grows as `n log n`. For a plan of version 1 it grows as `n` times their mean lifetime.
    pub const fn new(bytes: &'a [u8]) -> Result<Self> {
        let plan = match Self::unchecked(bytes) {
            Ok(plan) => plan,
            Err(error) => return Err(error),
        };
        attempt!(check(&plan, &mut Index::of(&plan)));
        Ok(plan)
    }
}

/// Checks everything but the header. `index` is the plan's.
pub(super) const fn check(plan: &Plan<'_>, index: &mut Index<'_>) -> Result {
    attempt!(check_events(plan));
    match plan.header().version {
        Version::Plain => check_each_lifetime(plan),
        Version::Indexed => {
            attempt!(check_index(plan, index));
            check_neighbours(plan, index)
        }
    }
}

/// Each event is whole and means something, and the cycle starts at one and makes progress.
const fn check_events(plan: &Plan<'_>) -> Result {
    let header = plan.header();
    let (mut position, mut cycle_allocates) = (0, false);
    while let Some(event) = plan.event(position) {
        let next = position + plan.words_of(event);
        if position < header.cycle_start && header.cycle_start < next {
            return invalid!("the repeating part starts inside an event");
        }
        match event {
            Event::Allocate { offset, size } => {
                if size == 0 || size > header.extent || offset > header.extent - size {
                    return invalid!("block {} lies outside the arena", plan.name_of(position));
                }
                cycle_allocates |= position >= header.cycle_start;
            }
            Event::Release { block } => {
                if !matches!(plan.event(block), Some(Event::Allocate { .. })) {
                    return invalid!(
                        "event {} releases {}, which is not a block",
                        plan.name_of(position),
                        plan.name_of(block)
                    );
                }
            }
        }
        position = next;
    }
    if position != header.words {
        return invalid!("the last event is cut short");
    }
    if header.cycle_start < header.words && !cycle_allocates {
        return invalid!("the repeating part allocates nothing");
    }
    Ok(())
}

const fn overlap(plan: &Plan<'_>, block: u32, other: u32) -> Result {
    invalid!(
        "blocks {} and {} overlap while both are live",
        plan.name_of(block),
        plan.name_of(other)
    )
}

/// With no index, each block is compared with all that are allocated while it lives.
const fn check_each_lifetime(plan: &Plan<'_>) -> Result {
    let mut position = 0;
    while let Some(event) = plan.event(position) {
        if let Event::Allocate { .. } = event
            && let Some(other) = plan.first_clash(position, plan.after(position, event))
        {
            return overlap(plan, position, other);
        }
        position += plan.words_of(event);
    }
    Ok(())
}

/// The index is in order, and lists each block once, with its only release.
const fn check_index(plan: &Plan<'_>, index: &mut Index<'_>) -> Result {
    const DAMAGED: Result = invalid!("the index of blocks is damaged");
    let (cycle_start, len) = (plan.header().cycle_start, index.len());
    let (mut place, mut least_key, mut listed_releases) = (0, 0, 0);
    while place < len {
        let Some(life) = index.life(place) else {
            return DAMAGED;
        };
        let is_release_reached = life.dies > life.born || life.dies >= cycle_start;
        if life.key < least_key || !is_release_reached {
            return DAMAGED;
        }
        if life.dies == STAYS && life.born >= cycle_start {
            return overlap(plan, life.born, life.born);
        }
        listed_releases += (life.dies != STAYS) as usize;
        (place, least_key) = (place + 1, life.key + 1);
    }

    // An entry could point into the middle of an event. It cannot if every event is found.
    let (mut position, mut blocks, mut releases) = (0, 0, 0);
    while let Some(event) = plan.event(position) {
        match event {
            Event::Allocate { offset, .. } => {
                let place = index.search(0, len, key(offset, position));
                if !matches!(index.life(place), Some(life) if life.born == position) {
                    return DAMAGED;
                }
                blocks += 1;
            }
            Event::Release { .. } => releases += 1,
        }
        position += plan.words_of(event);
    }
    let bytes = blocks * entry_bytes(plan.header().words);
    if bytes != plan.index_bytes().len() || releases != listed_releases {
        return DAMAGED;
    }
    Ok(())
}

/// Of two blocks that share a byte, one starts inside the other. So each block is compared with each
/// run of the index, of blocks with one offset, that starts inside it.
const fn check_neighbours(plan: &Plan<'_>, index: &mut Index<'_>) -> Result {
    let (mut place, mut run) = (0, [0, 0]);
    while let Some(life) = index.life(place) {
        if place == run[1] {
            run = [place, index.end_of_run(place, life.offset)];
        }
        // This much for every block proves that those of one run follow one another in time.
        if place + 1 < run[1] {
            attempt!(check_pair(plan, &life, index.life(place + 1)));
        }
        attempt!(check_lingering(plan, index, &life, run));

        let mut start = run[1];
        while let Some(first) = index.life(start)
            && first.offset - life.offset < life.size
        {
            let end = index.end_of_run(start, first.offset);
            let next_born = index.search(start, end, key(first.offset, life.born));
            if next_born > start {
                attempt!(check_pair(plan, &life, index.life(next_born - 1)));
            }
            if next_born < end {
                attempt!(check_pair(plan, &life, index.life(next_born)));
            }
            // Only the last of a run can linger into the next pass.
            if next_born + 1 < end {
                attempt!(check_pair(plan, &life, index.life(end - 1)));
            }
            attempt!(check_lingering(plan, index, &life, [start, end]));
            start = end;
        }
        place += 1;
    }
    Ok(())
}

/// Compares a block that lingers into the next pass with the run's first block in that pass.
const fn check_lingering(
    plan: &Plan<'_>,
    index: &mut Index<'_>,
    life: &Life,
    [start, end]: [usize; 2],
) -> Result {
    if life.dies < life.born
        && let Some(first) = index.life(start)
    {
        let place = index.search(start, end, key(first.offset, plan.header().cycle_start));
        if place < end {
            return check_pair(plan, life, index.life(place));
        }
    }
    Ok(())
}

/// Neither of two blocks that share a byte is allocated while the other lives.
const fn check_pair(plan: &Plan<'_>, life: &Life, other: Option<Life>) -> Result {
    let cycle_start = plan.header().cycle_start;
    match other {
        Some(other)
            if life.is_live_at(other.born, cycle_start)
                || other.is_live_at(life.born, cycle_start) =>
        {
            overlap(plan, life.born, other.born)
        }
        _ => Ok(()),
    }
}
