//! A plan as bytes, and the proof that it never gives the same byte to two blocks.

#![forbid(unsafe_code)]

use core::fmt;

use demitasse_core::error::{Message, Value};
use demitasse_core::{Error, ErrorKind, Result};

const MAGIC: u32 = u32::from_le_bytes(*b"DMPL");
const VERSION: u32 = 1;

/// Two little-endian 32-bit words. The header is four of these, and an event is one.
pub(super) type Pair = [u8; 8];
pub(super) const HEADER_PAIRS: usize = 4;

const fn split(pair: Pair) -> (u32, u32) {
    let both = u64::from_le_bytes(pair);
    (both as u32, (both >> 32) as u32)
}

const fn join(low: u32, high: u32) -> Pair {
    (low as u64 | (high as u64) << 32).to_le_bytes()
}

/// As `error!`, in a `const fn`.
macro_rules! invalid {
    ($text:literal $(, $value:expr)*) => {
        Err(Error::new(
            &const { Message::new(ErrorKind::Format, $text) },
            &[$(Value::Unsigned($value as usize)),*],
        )
        .during(&"Plan::new"))
    };
}

#[derive(Clone, Copy)]
pub(super) enum Event {
    /// A block at a fixed place. Its size is not 0, and the event's number names it.
    Allocate { offset: u32, size: u32 },
    /// The named block must be gone before any later event.
    Release { block: u32 },
}

impl Event {
    pub(super) const fn to_pair(self) -> Pair {
        match self {
            Self::Allocate { offset, size } => join(offset, size),
            Self::Release { block } => join(block, 0),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub(super) events: u32,
    /// The event that follows the last one. Those before it are the set-up and the first steps.
    pub(super) cycle_start: u32,
    /// Offsets count from an address with this alignment.
    pub(super) align: u32,
    /// Where the highest block ends.
    pub(super) extent: u32,
    pub(super) tables_on_32_bits: u32,
    pub(super) tables_on_host: u32,
}

impl Header {
    pub(super) const fn to_pairs(self) -> [Pair; HEADER_PAIRS] {
        [
            join(MAGIC, VERSION),
            join(self.events, self.cycle_start),
            join(self.align, self.extent),
            join(self.tables_on_32_bits, self.tables_on_host),
        ]
    }

    /// Room to align the blocks, the blocks, and a bit for each event.
    const fn arena_bytes(self) -> u64 {
        self.align as u64 - 1 + self.extent as u64 + self.events.div_ceil(8) as u64
    }
}

/// A fixed offset for every block of a program, from a [`Planner`](super::Planner), for a
/// [`Planned`](super::Planned) storage.
///
/// A plan is a view of some bytes, which are the same on every target and can be stored. Loading
/// them is `const`, so firmware checks its plan and sizes its buffers while it compiles:
///
/// ```
/// use demitasse::alloc::Plan;
/// use demitasse::Tables;
/// # macro_rules! include_bytes { ($file:literal) => {
/// #     b"DMPL\x01\0\0\0\x01\0\0\0\x01\0\0\0\x04\0\0\0\x40\0\0\0\xa0\0\0\0\0\x01\0\0\0\0\0\0\x40\0\0\0"
/// # } }
///
/// const PLAN: Plan = match Plan::new(include_bytes!("step.plan")) {
///     Ok(plan) => plan,
///     Err(_) => panic!("step.plan is not valid"),
/// };
/// let bytes = [0u8; PLAN.arena_bytes()];
/// let tables = Tables::<{ PLAN.table_bytes() }>::new();
/// # assert_eq!(bytes.len(), 68);
/// ```
#[derive(Clone, Copy)]
pub struct Plan<'a> {
    bytes: &'a [u8],
    events: &'a [Pair],
    header: Header,
}

impl<'a> Plan<'a> {
    /// Loads what [`as_bytes`](Self::as_bytes) gave. Any bytes are safe: it fails unless every block
    /// lies in the arena and no two that can be live together overlap. The time this takes grows as
    /// the number of blocks times their mean lifetime.
    pub const fn new(bytes: &'a [u8]) -> Result<Self> {
        let ([signature, counts, arena, tables, events @ ..], rest) = bytes.as_chunks() else {
            return invalid!("{} bytes are too few for a plan", bytes.len());
        };
        match split(*signature) {
            (MAGIC, VERSION) => {}
            (MAGIC, version) => {
                return invalid!(
                    "the format is version {}, not {}: plan again",
                    version,
                    VERSION
                );
            }
            _ => return invalid!("the bytes are not a plan"),
        }
        let ((count, cycle_start), (align, extent)) = (split(*counts), split(*arena));
        let (tables_on_32_bits, tables_on_host) = split(*tables);
        let header = Header {
            events: count,
            cycle_start,
            align,
            extent,
            tables_on_32_bits,
            tables_on_host,
        };
        if events.len() != count as usize || !rest.is_empty() {
            return invalid!("{} bytes do not hold exactly {} events", bytes.len(), count);
        }
        if cycle_start > count
            || !align.is_power_of_two()
            || header.arena_bytes() > isize::MAX as u64
        {
            return invalid!("the header is damaged, or the arena is too large for this target");
        }
        Self {
            bytes,
            events,
            header,
        }
        .checked()
    }

    const fn checked(self) -> Result<Self> {
        let (mut number, mut cycle_allocates) = (0, false);
        while let Some(event) = self.event(number) {
            match event {
                Event::Allocate { offset, size } => {
                    if size > self.header.extent || offset > self.header.extent - size {
                        return invalid!("block {} lies outside the arena", number);
                    }
                    if let Some(other) = self.first_clash(number, self.after(number)) {
                        return invalid!(
                            "blocks {} and {} overlap while both are live",
                            number,
                            other
                        );
                    }
                    cycle_allocates |= number >= self.header.cycle_start;
                }
                Event::Release { block } => {
                    if !matches!(self.event(block), Some(Event::Allocate { .. })) {
                        return invalid!(
                            "event {} releases {}, which is not a block",
                            number,
                            block
                        );
                    }
                }
            }
            number += 1;
        }
        if self.header.cycle_start < self.header.events && !cycle_allocates {
            return invalid!("the repeating part allocates nothing");
        }
        Ok(self)
    }

    /// The plan's bytes, to store: 32, and 8 for each allocation or release.
    pub const fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The exact length of the buffer for a [`Planned`](super::Planned) storage, at any address and
    /// on any target.
    pub const fn arena_bytes(&self) -> usize {
        self.header.arena_bytes() as usize
    }

    /// The exact size of the context's tables: on a 32-bit target if this is compiled for one, and
    /// otherwise on the machine that made the plan.
    pub const fn table_bytes(&self) -> usize {
        if usize::BITS > 32 {
            self.header.tables_on_host as usize
        } else {
            self.table_bytes_on_32_bits()
        }
    }

    /// The exact size of the context's tables on a 32-bit target.
    pub const fn table_bytes_on_32_bits(&self) -> usize {
        self.header.tables_on_32_bits as usize
    }

    pub(super) const fn header(&self) -> &Header {
        &self.header
    }

    #[inline]
    pub(super) const fn event(&self, number: u32) -> Option<Event> {
        if number as usize >= self.events.len() {
            return None;
        }
        Some(match split(self.events[number as usize]) {
            (block, 0) => Event::Release { block },
            (offset, size) => Event::Allocate { offset, size },
        })
    }

    /// The number of the event that follows an existing one.
    #[inline]
    pub(super) const fn after(&self, number: u32) -> u32 {
        if number + 1 < self.header.events {
            number + 1
        } else {
            self.header.cycle_start
        }
    }

    /// The first block that would be put on the bytes of `block`, if that is live at event `from`. A
    /// block that comes round again before its release clashes with itself.
    pub(super) const fn first_clash(&self, block: u32, mut from: u32) -> Option<u32> {
        let Some(Event::Allocate {
            offset: start,
            size: len,
        }) = self.event(block)
        else {
            return None;
        };
        // After this many events, every one that can be reached has been seen.
        let mut left = self.header.events;
        while left > 0 {
            match self.event(from) {
                None => break,
                Some(Event::Release { block: released }) if released == block => break,
                Some(Event::Allocate { offset, size })
                    if if offset < start {
                        start - offset < size
                    } else {
                        offset - start < len
                    } =>
                {
                    return Some(from);
                }
                Some(_) => (from, left) = (self.after(from), left - 1),
            }
        }
        None
    }
}

impl fmt::Debug for Plan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan")
            .field("arena_bytes", &self.arena_bytes())
            .field("table_bytes", &self.table_bytes())
            .field("table_bytes_on_32_bits", &self.table_bytes_on_32_bits())
            .field("events", &self.header.events)
            .finish()
    }
}
