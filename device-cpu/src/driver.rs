//! The driver of one task. It cuts the operands up for the micro-kernels, shares the parts among
//! threads, and holds their scratch. Each family of operations adds its methods in its own module.

use demitasse_core::device::{MapParams, StageOffer, Task};
use demitasse_core::storage::Block;

use crate::Cpu;
use crate::microkernel::{CACHE_LINE, MicroKernels};
use crate::vector::Float;
use crate::workers::Workers;

/// One task, computed in `T`. Its methods give `None` to decline, and have then written nothing.
#[derive(Clone, Copy)]
pub(crate) struct Driver<'a, T> {
    pub(crate) cpu: &'a Cpu,
    pub(crate) kernels: &'a MicroKernels<T>,
    pub(crate) task: &'a Task<'a>,
    /// The task's frozen weights, if a program has had them [packed](crate::packer).
    pub(crate) packed: Option<*const u8>,
    /// The [stages](crate::stages) that follow the task in a program.
    pub(crate) stages: Option<StageOffer<'a>>,
}

/// Work memory, with an equal share for each worker.
pub(crate) struct Scratch<'a, T> {
    _block: Block<'a>,
    start: *mut T,
    share: usize,
    pub(crate) workers: Workers<'a>,
}

impl<T> Scratch<'_, T> {
    pub(crate) fn of(&self, worker: usize) -> *mut T {
        self.start.wrapping_add(worker * self.share)
    }
}

impl<'a, T: Float> Driver<'a, T> {
    #[inline]
    pub(crate) fn new(cpu: &'a Cpu, kernels: &'a MicroKernels<T>, task: &'a Task<'a>) -> Self {
        Self {
            cpu,
            kernels,
            task,
            packed: None,
            stages: None,
        }
    }

    /// The threads for an operation on `elements` elements, each of which takes about
    /// `picoseconds`.
    #[inline]
    pub(crate) fn workers(&self, elements: usize, picoseconds: usize) -> Workers<'a> {
        match elements.saturating_mul(picoseconds * size_of::<T>() / 4) / 1000 {
            nanoseconds if nanoseconds < 2 * self.cpu.least_nanos_per_worker => Workers::ALONE,
            nanoseconds => Workers::new(
                &*self.cpu.pool,
                nanoseconds
                    .checked_div(self.cpu.least_nanos_per_worker)
                    .unwrap_or(usize::MAX),
            ),
        }
    }

    /// `elements` of scratch for each of `workers`, or failing that for the caller alone.
    pub(crate) fn scratch(&self, workers: Workers<'a>, elements: usize) -> Option<Scratch<'a, T>> {
        let share = whole_cache_lines::<T>(elements);
        let bytes = share.checked_mul(size_of::<T>() * workers.count());
        match bytes.and_then(|bytes| self.task.scratch(bytes, CACHE_LINE).ok()) {
            Some(block) => Some(Scratch {
                start: block.address().cast(),
                _block: block,
                share,
                workers,
            }),
            None if workers.count() > 1 => self.scratch(Workers::ALONE, elements),
            None => None,
        }
    }

    /// The scalars of an elementwise task, or `α` and `β` of a sum.
    #[inline]
    pub(crate) fn scalars(&self) -> [T; 3] {
        MapParams::of(self.task.params()).scalars().map(T::from_f64)
    }
}

/// Rounds a number of elements up to whole cache lines.
#[inline]
pub(crate) fn whole_cache_lines<T>(elements: usize) -> usize {
    elements.next_multiple_of(CACHE_LINE / size_of::<T>())
}
