//! Records a program's blocks, and turns the record into a plan.

use core::alloc::Layout;
use core::cell::RefCell;
use core::ops::Range;
use core::ptr::NonNull;
use core::{fmt, mem};

use bytemuck::Pod;
use demitasse_core::storage::AddressSpace;
use demitasse_core::{Context, Error, Result, Storage, Usage, error};

use super::cycle::{NEVER, Note, repeats};
use super::format::{Event, HEADER_PAIRS, Header, Pair, Plan};
use super::packing::{Item, pack};

/// How often the step runs, at most, before its blocks must have settled into a cycle.
const MOST_STEPS: usize = 12;

/// A storage that records the blocks of another, and packs them by lifetime into a [`Plan`].
///
/// Over a [`DryRun`](super::DryRun), the program computes nothing and takes no data memory. Over a
/// real storage it runs as usual, on any device, and the plan includes that device's scratch.
///
/// ```
/// use demitasse::alloc::{DryRun, Planned, Planner};
/// use demitasse::{Context, Portable, Result, Tables, Tensor};
///
/// fn step(weights: &Tensor) -> Result {
///     weights.copy()?.copy().map(drop)
/// }
///
/// let (mut tables, mut notes) = (Tables::<8192>::new(), [0; 4096]);
/// let dry = DryRun::new();
/// let planner = Planner::new(&mut notes, &dry);
/// let ctx = Context::new(&mut tables, &dry, &planner)?;
/// let weights = ctx.from_slice(&[1.0f32; 100], [100])?;
/// let plan = planner.plan(&ctx, || step(&weights))?;
/// assert_eq!(plan.arena_bytes(), 1204);
///
/// let mut tables = vec![std::mem::MaybeUninit::uninit(); plan.table_bytes()];
/// let mut bytes = vec![0; plan.arena_bytes()];
/// let planned = Planned::new(plan, &mut bytes)?;
/// let ctx = Context::new(&mut tables, &Portable, &planned)?;
/// let weights = ctx.from_slice(&[1.0f32; 100], [100])?;
/// for _ in 0..1000 {
///     step(&weights)?;
/// }
/// # Ok::<(), demitasse::Error>(())
/// ```
pub struct Planner<'a, S> {
    inner: S,
    /// `None` once it has planned.
    record: RefCell<Option<Record<'a>>>,
}

struct Record<'a> {
    /// Aligned for the notes, which lie at its start.
    work: &'a mut [u8],
    len: usize,
    is_full: bool,
    live_bytes: usize,
    peak: usize,
}

impl<'a, S: Storage> Planner<'a, S> {
    /// Records the blocks of `inner`. The record and then the plan are kept in `work`: allow 1 KiB
    /// for each block of the set-up and of one step.
    pub fn new(work: &'a mut [u8], inner: S) -> Self {
        let padding = work.as_ptr().addr().wrapping_neg() % align_of::<Note>();
        let work = work.get_mut(padding..).unwrap_or_default();
        let record = Record {
            work,
            len: 0,
            is_full: false,
            live_bytes: 0,
            peak: 0,
        };
        Self {
            inner,
            record: RefCell::new(Some(record)),
        }
    }

    /// Runs `step` until its blocks repeat, usually two to four times, and plans everything that has
    /// been recorded: the set-up, those first steps, and any number of steps after them. `ctx` is
    /// the context that this planner serves, and gives the size of the tables.
    ///
    /// If the program's steps differ, as when it updates the weights after every fourth batch, then
    /// `step` must cover the whole round. It fails if the step does, if memory grows with every step,
    /// or if the arena would pass 4 GiB. A planner plans once.
    pub fn plan(&self, ctx: &Context<'_>, mut step: impl FnMut() -> Result) -> Result<Plan<'a>> {
        let cycle = self.settle(ctx, &mut step)?;
        let record = self.record.take().ok_or_else(has_planned)?;
        record
            .into_plan(cycle, ctx.usage())
            .map_err(|error| error.during(&"plan"))
    }

    /// Runs the step until the last steps did what those before them did, and gives the latter's notes.
    fn settle(&self, ctx: &Context<'_>, step: &mut dyn FnMut() -> Result) -> Result<Range<usize>> {
        // Before each step: the number of notes, and the use of the tables.
        let mut marks = [(0, 0); MOST_STEPS + 1];
        for done in 0..=MOST_STEPS {
            if done > 0 {
                step()?;
            }
            let mut record = self.record.borrow_mut();
            let record = record.as_mut().ok_or_else(has_planned)?;
            if record.is_full {
                return Err(record.too_small().during(&"plan"));
            }
            marks[done] = (record.len, ctx.usage().used);
            for period in 1..=done / 2 {
                let ((start, _), (end, tables)) = (marks[done - 2 * period], marks[done - period]);
                if tables == marks[done].1 && repeats(record.notes(), start..end) {
                    return Ok(start..end);
                }
            }
        }
        let error = error!(
            Argument,
            "{} steps did not settle: each must release what the one before it kept", MOST_STEPS
        );
        Err(error.during(&"plan"))
    }
}

fn has_planned() -> Error {
    error!(Argument, "a planner plans once: make another").during(&"plan")
}

/// Takes `count` values from the front of `bytes`, if they fit and are aligned.
fn take<'a, T: Pod>(bytes: &mut &'a mut [u8], count: usize) -> Option<&'a mut [T]> {
    let front = bytes.split_off_mut(..count.checked_mul(size_of::<T>())?)?;
    if front.is_empty() {
        Some(&mut [])
    } else {
        bytemuck::try_cast_slice_mut(front).ok()
    }
}

impl<'a> Record<'a> {
    fn notes(&mut self) -> &mut [Note] {
        take(&mut &mut *self.work, self.len).unwrap_or_default()
    }

    fn push(&mut self, note: Note) {
        match take::<Note>(&mut &mut *self.work, self.len + 1) {
            Some([.., last]) => (*last, self.len) = (note, self.len + 1),
            _ => self.is_full = true,
        }
    }

    fn allocated(&mut self, note: Note) {
        self.live_bytes = self.live_bytes.saturating_add(note.size);
        self.peak = self.peak.max(self.live_bytes);
        self.push(note);
    }

    fn released(&mut self, block: Note) {
        self.live_bytes = self.live_bytes.saturating_sub(block.size);
        let number = self.len;
        if let Some((partner, note)) = self
            .notes()
            .iter_mut()
            .enumerate()
            .rfind(|(_, note)| **note == block)
        {
            note.partner = number;
            self.push(Note {
                address: 0,
                size: 0,
                align: 0,
                partner,
            });
        }
    }

    fn too_small(&self) -> Error {
        error!(
            OutOfMemory,
            "the planner's {} bytes of work memory are full: enlarge them",
            self.work.len()
        )
    }

    fn into_plan(mut self, cycle: Range<usize>, usage: Usage) -> Result<Plan<'a>> {
        let too_small = self.too_small();
        let mut work = mem::take(&mut self.work);
        let notes: &mut [Note] = take(&mut work, self.len).ok_or(too_small)?;
        let blocks = || {
            notes[..cycle.end]
                .iter()
                .enumerate()
                .filter(|(_, note)| note.allocates())
        };
        let items: &mut [Item] = take(&mut work, blocks().count()).ok_or(too_small)?;
        for (item, (number, note)) in items.iter_mut().zip(blocks()) {
            *item = Item::new(number, note, &cycle);
        }
        let extent = pack(items, &cycle, self.peak);

        // A release in the cycle that first meets a block of the set-up becomes two events, the
        // second for the later passes. From here on a note's address is the number of its event.
        let second_target = |notes: &[Note], number: usize| {
            let is_double = number >= cycle.start
                && !notes[number].allocates()
                && notes[number].partner < cycle.start;
            is_double.then(|| notes[number + cycle.len()].partner)
        };
        let mut events = 0;
        for number in 0..cycle.end {
            notes[number].address = events;
            events += 1 + usize::from(second_target(notes, number).is_some());
        }

        let word = |value: usize| {
            u32::try_from(value).map_err(|_| {
                error!(
                    Overflow,
                    "{} bytes are too many: a plan covers 4 GiB", value
                )
            })
        };
        let header = Header {
            events: word(events)?,
            cycle_start: word(if cycle.is_empty() {
                events
            } else {
                notes[cycle.start].address
            })?,
            align: word(notes.iter().fold(1, |align, note| note.align.max(align)))?,
            extent: word(extent)?,
            tables_on_32_bits: word(usage.peak_on_32_bits())?,
            tables_on_host: word(usage.peak)?,
        };
        // The header's counts fit in a word, so every offset, size and number below does.
        let mut offsets = items.iter().map(|item| item.offset as u32);
        let release = |target: usize| Event::Release {
            block: notes[target].address as u32,
        };
        let events = notes[..cycle.end]
            .iter()
            .enumerate()
            .flat_map(|(number, note)| match note.allocates() {
                true => [
                    offsets.next().map(|offset| Event::Allocate {
                        offset,
                        size: note.size as u32,
                    }),
                    None,
                ],
                false => [
                    Some(release(note.partner)),
                    second_target(notes, number).map(release),
                ],
            });
        let pairs: &mut [Pair] =
            take(&mut work, HEADER_PAIRS + header.events as usize).ok_or(too_small)?;
        for (place, pair) in pairs.iter_mut().zip(
            header
                .to_pairs()
                .into_iter()
                .chain(events.flatten().map(Event::to_pair)),
        ) {
            *place = pair;
        }
        Plan::new(pairs.as_flattened())
    }
}

/// The note of a block while it is live.
fn live(block: NonNull<u8>, layout: Layout) -> Note {
    Note {
        address: block.addr().get(),
        size: layout.size().max(1),
        align: layout.align(),
        partner: NEVER,
    }
}

// SAFETY: every block is the inner storage's, unchanged.
unsafe impl<S: Storage> Storage for Planner<'_, S> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        let block = self.inner.allocate(layout)?;
        if let Some(record) = &mut *self.record.borrow_mut() {
            record.allocated(live(block, layout));
        }
        Ok(block)
    }

    unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
        if let Some(record) = &mut *self.record.borrow_mut() {
            record.released(live(block, layout));
        }
        // SAFETY: the block is the inner storage's, with this layout.
        unsafe { self.inner.release(block, layout) }
    }

    fn address_space(&self) -> AddressSpace {
        self.inner.address_space()
    }
}

impl<S> fmt::Debug for Planner<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Planner").finish_non_exhaustive()
    }
}
