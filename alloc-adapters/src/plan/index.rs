//! A plan's list of its blocks, in order of offset and then of birth.
//!
//! Loading is `const`, and so has no memory to sort the blocks in. The planner sorts them, and loading
//! only checks the order. An entry is the position of the block's last event: its release, which
//! names its allocation, or that allocation if the block stays.

#![forbid(unsafe_code)]

use super::format::{Event, Plan};

/// In [`Life::dies`]: the block is never released.
pub(super) const STAYS: u32 = u32::MAX;

/// The size of an entry, in a plan whose events take this many words.
pub(super) const fn entry_bytes(words: u32) -> usize {
    (words | 1).ilog2() as usize / 8 + 1
}

/// Where and when a block lives. Times are positions of events.
#[derive(Clone, Copy)]
pub(super) struct Life {
    /// What the index is sorted by.
    pub(super) key: u64,
    pub(super) offset: u32,
    pub(super) size: u32,
    pub(super) born: u32,
    /// Before `born` for a block that is released in the next pass of the cycle.
    pub(super) dies: u32,
}

impl Life {
    /// Whether the block is live when the event at `position` comes, in some pass of the cycle.
    pub(super) const fn is_live_at(&self, position: u32, cycle_start: u32) -> bool {
        match self.dies > self.born {
            true => self.born < position && position <= self.dies,
            false => self.born < position || (cycle_start <= position && position <= self.dies),
        }
    }
}

pub(super) const fn key(offset: u32, born: u32) -> u64 {
    (offset as u64) << 32 | born as u64
}

/// Reads the index of a plan, which is empty in version 1.
pub(super) struct Index<'p> {
    plan: &'p Plan<'p>,
    entries: &'p [u8],
    width: usize,
    len: usize,
    /// How many entries have been read, for the tests of costs.
    #[cfg(test)]
    pub(super) reads: usize,
}

impl<'p> Index<'p> {
    pub(super) const fn of(plan: &'p Plan<'p>) -> Self {
        let (entries, width) = (plan.index_bytes(), entry_bytes(plan.header().words));
        Self {
            plan,
            entries,
            width,
            len: entries.len() / width,
            #[cfg(test)]
            reads: 0,
        }
    }

    pub(super) const fn len(&self) -> usize {
        self.len
    }

    /// The block of an entry. It is `None` past the end, or if the entry is damaged.
    #[inline(never)]
    pub(super) const fn life(&mut self, place: usize) -> Option<Life> {
        #[cfg(test)]
        {
            self.reads += 1;
        }
        if place >= self.len {
            return None;
        }
        let (start, mut last_event) = (place * self.width, 0);
        let mut at = start + self.width;
        while at > start {
            at -= 1;
            last_event = last_event << 8 | self.entries[at] as u32;
        }
        let (born, dies) = match self.plan.event(last_event) {
            Some(Event::Release { block }) => (block, last_event),
            _ => (last_event, STAYS),
        };
        match self.plan.event(born) {
            Some(Event::Allocate { offset, size }) => Some(Life {
                key: key(offset, born),
                offset,
                size,
                born,
                dies,
            }),
            _ => None,
        }
    }

    /// The first place in `low..high` whose key is at least `key`, or else `high`.
    pub(super) const fn search(&mut self, mut low: usize, mut high: usize, key: u64) -> usize {
        while low < high {
            let middle = low + (high - low) / 2;
            match self.life(middle) {
                Some(life) if life.key < key => low = middle + 1,
                _ => high = middle,
            }
        }
        low
    }

    /// The place after the last block that has the same `offset` as the one at `first`. The time
    /// this takes depends only on how many they are.
    pub(super) const fn end_of_run(&mut self, first: usize, offset: u32) -> usize {
        let mut reach = 1;
        while matches!(self.life(first + reach), Some(life) if life.offset == offset) {
            reach *= 2;
        }
        self.search(first + reach / 2 + 1, first + reach, key(offset, u32::MAX))
    }
}
