//! Records a program's blocks until they repeat.

use core::alloc::Layout;
use core::cell::{Cell, RefCell};
use core::fmt;
use core::ops::Range;
use core::ptr::NonNull;

use demitasse_core::error::named;
use demitasse_core::storage::AddressSpace;
use demitasse_core::{Context, Error, Result, Storage, error};

use super::encode;
use super::format::Plan;
use super::record::{Record, repeats};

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
    /// Before each step: the number of notes, and the use of the tables.
    marks: [Cell<(u32, usize)>; MOST_STEPS + 1],
    /// How many of the marks have been set.
    marked: Cell<usize>,
}

impl<'a, S: Storage> Planner<'a, S> {
    /// Records the blocks of `inner`. The record and then the plan are kept in `work`: allow 1 KiB
    /// for each block of the set-up and of one step.
    pub fn new(work: &'a mut [u8], inner: S) -> Self {
        Self {
            inner,
            record: RefCell::new(Some(Record::new(work))),
            marks: Default::default(),
            marked: Cell::new(0),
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
        self.marked.set(0);
        loop {
            match self.try_plan(ctx)? {
                Some(plan) => return Ok(plan),
                None => step()?,
            }
        }
    }

    /// As [`plan`](Self::plan), for a program that runs its steps itself. Call it after the set-up, and
    /// again after each step for as long as it gives `None`.
    pub fn try_plan(&self, ctx: &Context<'_>) -> Result<Option<Plan<'a>>> {
        named(&"plan", || {
            let Some(cycle) = self.mark(ctx.usage().used)? else {
                return Ok(None);
            };
            let record = self.record.take().ok_or_else(has_planned)?;
            encode::plan(record, &cycle, ctx.usage()).map(Some)
        })
    }

    /// Notes the end of a step. If the last steps did what those before them did, it gives the latter's
    /// notes.
    fn mark(&self, table_bytes: usize) -> Result<Option<Range<u32>>> {
        let mut record = self.record.borrow_mut();
        let notes = record.as_mut().ok_or_else(has_planned)?.paired_notes()?;
        let done = self.marked.get();
        self.marks[done].set((notes.len() as u32, table_bytes));
        self.marked.set((done + 1) % self.marks.len());
        for period in 1..=done / 2 {
            let [(start, _), (end, tables)] =
                [2 * period, period].map(|back| self.marks[done - back].get());
            if tables == table_bytes && repeats(notes, &(start..end)) {
                return Ok(Some(start..end));
            }
        }
        if done == MOST_STEPS {
            return Err(error!(
                Argument,
                "{} steps did not settle: each must release what the one before it kept",
                MOST_STEPS
            ));
        }
        Ok(None)
    }
}

fn has_planned() -> Error {
    error!(Argument, "a planner plans once: make another")
}

// SAFETY: every block is the inner storage's, unchanged.
unsafe impl<S: Storage> Storage for Planner<'_, S> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        let block = self.inner.allocate(layout)?;
        if let Some(record) = &mut *self.record.borrow_mut() {
            record.push(block, layout);
        }
        Ok(block)
    }

    unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
        if let Some(record) = &mut *self.record.borrow_mut() {
            record.push(block, layout);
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
