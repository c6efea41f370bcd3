//! A plan as bytes. `docs/memory.md` describes them.
//!
//! An event is known by its position: the number of words of events before it.

#![forbid(unsafe_code)]

use core::fmt;

use demitasse_core::Result;

const MAGIC: u32 = u32::from_le_bytes(*b"DMPL");

/// A little-endian `u32`.
pub(super) type Word = [u8; 4];
pub(super) const HEADER_WORDS: usize = 8;

/// As `error!`, in a `const fn`.
macro_rules! invalid {
    ($text:literal $(, $value:expr)*) => {{
        use demitasse_core::{Error, ErrorKind, error};
        Err(Error::new(
            &const { error::Message::new(ErrorKind::Format, $text) },
            &[$(error::Value::Unsigned($value as usize)),*],
        )
        .during(&"Plan::new"))
    }};
}
pub(super) use invalid;

#[derive(Clone, Copy)]
pub(super) enum Version {
    /// Every event takes two words, and the plan counts events and not words.
    Plain = 1,
    /// A release takes one word, and an [`Index`](super::index::Index) follows the events.
    Indexed = 2,
}

#[derive(Clone, Copy)]
pub(super) enum Event {
    /// A block at a fixed place. Its size is not 0, and the event's position names it.
    Allocate { offset: u32, size: u32 },
    /// The named block must be gone before any later event.
    Release { block: u32 },
}

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub(super) version: Version,
    /// How many words the events take.
    pub(super) words: u32,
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
    const fn read(words: &[Word; HEADER_WORDS]) -> Result<Self> {
        const fn at(words: &[Word; HEADER_WORDS], place: usize) -> u32 {
            u32::from_le_bytes(words[place])
        }
        let (version, unit) = match (at(words, 0), at(words, 1)) {
            (MAGIC, 1) => (Version::Plain, 2),
            (MAGIC, 2) => (Version::Indexed, 1),
            (MAGIC, other) => {
                return invalid!("the format is version {}, not 1 or 2: plan again", other);
            }
            _ => return invalid!("the bytes are not a plan"),
        };
        let header = Self {
            version,
            words: at(words, 2).saturating_mul(unit),
            cycle_start: at(words, 3).saturating_mul(unit),
            align: at(words, 4),
            extent: at(words, 5),
            tables_on_32_bits: at(words, 6),
            tables_on_host: at(words, 7),
        };
        // No offset or size may look like a release.
        let is_ambiguous = matches!(version, Version::Indexed) && header.extent > !header.words;
        if header.words == u32::MAX
            || header.cycle_start > header.words
            || is_ambiguous
            || !header.align.is_power_of_two()
            || header.arena_bytes() > isize::MAX as u64
        {
            return invalid!("the header is damaged, or the arena is too large for this target");
        }
        Ok(header)
    }

    /// For the version that the planner writes.
    pub(super) fn to_words(self) -> [Word; HEADER_WORDS] {
        [
            MAGIC,
            self.version as u32,
            self.words,
            self.cycle_start,
            self.align,
            self.extent,
            self.tables_on_32_bits,
            self.tables_on_host,
        ]
        .map(u32::to_le_bytes)
    }

    /// The bytes for a bit that says whether a block is live, for every two words: an allocation
    /// takes as many.
    pub(super) const fn bit_bytes(self) -> u32 {
        self.words.div_ceil(16)
    }

    /// Room to align the blocks, the blocks, and their bits.
    const fn arena_bytes(self) -> u64 {
        self.align as u64 - 1 + self.extent as u64 + self.bit_bytes() as u64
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
    events: &'a [Word],
    header: Header,
}

impl<'a> Plan<'a> {
    /// The first half of [`new`](Self::new). Only the header is checked, so no storage may follow it yet.
    #[inline(always)]
    pub(super) const fn unchecked(bytes: &'a [u8]) -> Result<Self> {
        let Some((header, rest)) = bytes.as_chunks().0.split_first_chunk() else {
            return invalid!("{} bytes are too few for a plan", bytes.len());
        };
        let header = match Header::read(header) {
            Ok(header) => header,
            Err(error) => return Err(error),
        };
        let events = match rest.split_at_checked(header.words as usize) {
            Some((events, _)) => events,
            None => rest,
        };
        let plan = Self {
            bytes,
            events,
            header,
        };
        let is_whole = events.len() == header.words as usize;
        match header.version {
            Version::Plain if !is_whole || !plan.index_bytes().is_empty() => invalid!(
                "{} bytes do not hold exactly {} events",
                bytes.len(),
                header.words / 2
            ),
            Version::Indexed if !is_whole => invalid!(
                "{} bytes do not hold {} words of events",
                bytes.len(),
                header.words
            ),
            _ => Ok(plan),
        }
    }

    /// The plan's bytes, to store: 32, and at most 16 for each block.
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

    /// All that follows the events.
    pub(super) const fn index_bytes(&self) -> &'a [u8] {
        match self
            .bytes
            .split_at_checked(4 * (HEADER_WORDS + self.events.len()))
        {
            Some((_, index)) => index,
            None => &[],
        }
    }

    /// The compiler limits the calls that a constant may make, and checking a plan is mostly this. So
    /// it calls no function to decode a word.
    pub(super) const fn event(&self, position: u32) -> Option<Event> {
        macro_rules! word {
            ($place:expr) => {{
                let [a, b, c, d] = self.events[$place];
                a as u32 | (b as u32) << 8 | (c as u32) << 16 | (d as u32) << 24
            }};
        }
        let (place, len) = (position as usize, self.events.len());
        if place >= len {
            return None;
        }
        let (version, first) = (self.header.version, word!(place));
        if matches!(version, Version::Indexed) && !first < self.header.words {
            return Some(Event::Release { block: !first });
        }
        if place + 1 >= len {
            return None;
        }
        Some(match (version, word!(place + 1)) {
            (Version::Plain, 0) if first > u32::MAX / 2 => Event::Release { block: u32::MAX },
            (Version::Plain, 0) => Event::Release { block: 2 * first },
            (_, size) => Event::Allocate {
                offset: first,
                size,
            },
        })
    }

    pub(super) const fn words_of(&self, event: Event) -> u32 {
        match (self.header.version, event) {
            (Version::Indexed, Event::Release { .. }) => 1,
            _ => 2,
        }
    }

    /// The number by which the plan's own bytes know the event at a position.
    pub(super) const fn name_of(&self, position: u32) -> u32 {
        match self.header.version {
            Version::Plain => position / 2,
            Version::Indexed => position,
        }
    }

    /// The position of the event that follows `event`, which is at `position`.
    #[inline]
    pub(super) const fn after(&self, position: u32, event: Event) -> u32 {
        match position + self.words_of(event) {
            next if next < self.header.words => next,
            _ => self.header.cycle_start,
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
        let mut left = self.name_of(self.header.words);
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
                Some(event) => (from, left) = (self.after(from, event), left - 1),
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
            .field("bytes", &self.bytes.len())
            .finish()
    }
}
