//! The storage that follows a plan.

use core::alloc::Layout;
use core::cell::Cell;
use core::fmt;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use demitasse_core::platform::SMALL_CODE;
use demitasse_core::{Result, Storage, error};

use super::count_work;
use super::format::{Event, Plan, Version};
use super::index::{Index, key};
use crate::Bank;
use crate::buffer::Buffer;

/// A storage that gives each block the offset that a [`Plan`] chose, with no search and no
/// fragmentation. [`Planner`](super::Planner) has an example.
///
/// The program must make the allocations that it made for the planner, in the same order, and may
/// then repeat its step for ever. It may release a block early. Anything else gives an error of kind
/// `OutOfMemory`, and never two blocks on the same bytes.
///
/// A release in the planned order takes constant time, and so does an allocation, averaged over a
/// step. Any other release searches the plan's index. With a plan of version 1, or on a platform with
/// [small code](SMALL_CODE), it looks through the events.
pub struct Planned<'a> {
    plan: Plan<'a>,
    /// A bit for each block, set while it is live. Then padding, and the blocks.
    buffer: Buffer<'a>,
    /// The offset in the buffer from which the plan's offsets count.
    base: usize,
    /// The next event. No live block clashes with anything from here to its own release.
    cursor: Cell<u32>,
}

impl<'a> Planned<'a> {
    /// Serves `plan` from `bytes`, on the terms of [`Arena::new`](crate::Arena::new). It fails if
    /// there are fewer than [`Plan::arena_bytes`].
    pub fn new(plan: Plan<'a>, bytes: &'a mut [u8]) -> Result<Self> {
        Self::over(plan, Buffer::new(bytes))
    }

    /// As [`new`](Self::new), over bytes that nobody has initialised.
    pub fn from_uninit(plan: Plan<'a>, bytes: &'a mut [MaybeUninit<u8>]) -> Result<Self> {
        Self::over(plan, Buffer::from_uninit(bytes))
    }

    #[inline]
    fn over(plan: Plan<'a>, buffer: Buffer<'a>) -> Result<Self> {
        if buffer.len() < plan.arena_bytes() {
            return Err(error!(
                OutOfMemory,
                "the plan needs {} bytes, not {}: enlarge the arena",
                plan.arena_bytes(),
                buffer.len()
            ));
        }
        let bit_bytes = plan.header().bit_bytes() as usize;
        // SAFETY: `arena_bytes` counts these bytes.
        unsafe { buffer.at(0).write_bytes(0, bit_bytes) };
        let base = bit_bytes + buffer.padding(bit_bytes, plan.header().align as usize);
        Ok(Self {
            plan,
            buffer,
            base,
            cursor: Cell::new(0),
        })
    }

    /// Goes back to the start of the repeating step, after one that failed or was cut short. It
    /// fails if a block is still live that the step would overwrite.
    pub fn restart(&self) -> Result {
        let start = self.plan.header().cycle_start;
        let is_in_the_way = |&block: &u32| {
            count_work(self.plan.header().words as usize);
            self.plan.first_clash(block, start).is_some()
        };
        let obstacle = match self.plan.header().version {
            Version::Plain => self.find_live(|block, _| is_in_the_way(&block)),
            // A block that the plan itself has live there was checked when the plan was loaded.
            Version::Indexed => {
                let mut index = Index::of(&self.plan);
                (0..index.len())
                    .filter_map(|place| index.life(place))
                    .filter(|life| self.is_live(life.born) && !life.is_live_at(start, start))
                    .map(|life| life.born)
                    .find(is_in_the_way)
            }
        };
        match obstacle {
            Some(block) => Err(still_live(&self.plan, block).during(&"restart")),
            None => {
                self.cursor.set(start);
                Ok(())
            }
        }
    }

    /// `block` is the position of an event.
    #[inline]
    fn bit(&self, block: u32) -> (&Cell<u8>, u8) {
        // SAFETY: `over` cleared a bit for every two words of events, in bytes that no block has. A loaded plan
        // names no other blocks.
        (
            unsafe { self.buffer.at(block as usize / 16).cast().as_ref() },
            1 << (block / 2 % 8),
        )
    }

    #[inline]
    fn is_live(&self, block: u32) -> bool {
        count_work(1);
        let (byte, mask) = self.bit(block);
        byte.get() & mask != 0
    }

    #[inline]
    fn toggle(&self, block: u32) {
        let (byte, mask) = self.bit(block);
        byte.update(|bits| bits ^ mask);
    }

    /// The first live block that passes a test of its position and offset.
    fn find_live(&self, mut test: impl FnMut(u32, u32) -> bool) -> Option<u32> {
        let mut position = 0;
        loop {
            let event = self.plan.event(position)?;
            if let Event::Allocate { offset, .. } = event
                && self.is_live(position)
                && test(position, offset)
            {
                return Some(position);
            }
            position += self.plan.words_of(event);
        }
    }

    /// Live blocks do not overlap, so the offset tells which one is meant.
    #[inline(never)]
    fn live_block_at(&self, offset: u32) -> Option<u32> {
        // A plan that fits a small machine is too short to repay the code of the search below.
        if SMALL_CODE || matches!(self.plan.header().version, Version::Plain) {
            return self.find_live(|_, its_offset| its_offset == offset);
        }
        // It is the last block that was put there before the cursor, unless the cursor has gone
        // back since. So the search goes back in time, and then on from the plan's end.
        let mut index = Index::of(&self.plan);
        for time in [self.cursor.get(), u32::MAX] {
            let mut place = index.search(0, index.len(), key(offset, time));
            while let Some(life) = index.life(place.wrapping_sub(1))
                && life.offset == offset
            {
                if self.is_live(life.born) {
                    return Some(life.born);
                }
                place -= 1;
            }
        }
        None
    }

    fn lies_at(&self, block: u32, place: u32) -> bool {
        matches!(self.plan.event(block), Some(Event::Allocate { offset, .. }) if offset == place)
    }

    /// Passes the releases that have already happened. The repeating part allocates, so this ends.
    #[inline(never)]
    fn next_event(&self) -> Option<Event> {
        loop {
            match self.plan.event(self.cursor.get()) {
                Some(event @ Event::Release { block }) if !self.is_live(block) => self.pass(event),
                event => return event,
            }
        }
    }

    #[inline]
    fn pass(&self, event: Event) {
        self.cursor
            .update(|position| self.plan.after(position, event));
    }
}

#[cold]
fn still_live(plan: &Plan<'_>, block: u32) -> demitasse_core::Error {
    let size = match plan.event(block) {
        Some(Event::Allocate { size, .. }) => size as usize,
        _ => 0,
    };
    error!(
        OutOfMemory,
        "off the plan: a block of {} bytes is still live: drop it, or plan again", size
    )
}

// SAFETY: the plan was checked: its blocks lie in the arena, and none clashes with those allocated
// before its release. The cursor passes that release only when the block is gone, and `restart`
// checks the same for the place that it jumps to. Size and alignment are checked on each call.
unsafe impl Storage for Planned<'_> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        let asked = layout.size().max(1);
        let (offset, size) = match self.next_event() {
            Some(Event::Allocate { offset, size }) => (offset, size),
            Some(Event::Release { block }) => return Err(still_live(&self.plan, block)),
            None => (0, 0),
        };
        // Judged by the plan and not by the address, so that luck plays no part.
        let misalignment = (offset | self.plan.header().align) as usize & (layout.align() - 1);
        if asked != size as usize || misalignment != 0 {
            return Err(error!(
                OutOfMemory,
                "off the plan: asked for {} bytes aligned to {}, where it has {}: plan again",
                asked,
                layout.align(),
                size as usize
            ));
        }
        self.toggle(self.cursor.get());
        self.pass(Event::Allocate { offset, size });
        // SAFETY: `arena_bytes` counts the base and every block.
        Ok(unsafe { self.buffer.at(self.base + offset as usize) })
    }

    unsafe fn release(&self, address: NonNull<u8>, _: Layout) {
        let offset = (self.buffer.offset_of(address) - self.base) as u32;
        let block = match self.next_event() {
            Some(Event::Release { block }) if self.lies_at(block, offset) => Some(block),
            _ => self.live_block_at(offset),
        };
        if let Some(block) = block {
            self.toggle(block);
        }
    }

    fn follows_v1_plan(&self) -> bool {
        matches!(self.plan.header().version, Version::Plain)
    }
}

// SAFETY: every block starts inside the buffer, which never changes.
unsafe impl Bank for Planned<'_> {
    fn holds(&self, address: NonNull<u8>) -> bool {
        self.buffer.contains(address)
    }
}

impl fmt::Debug for Planned<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Planned")
            .field("plan", &self.plan)
            .field("next_event", &self.cursor.get())
            .finish()
    }
}
