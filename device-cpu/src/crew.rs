//! Dividing one operation among threads.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::Pool;
use crate::split::Split;

/// The least work, in rough nanoseconds, that is worth handing to a thread.
pub(crate) const LEAST_SHARE: usize = 6_000;

/// The ranges of work for each thread, which let one that is late or slow do less.
pub(crate) const RANGES: usize = 8;

/// The most runs that an operation's jobs are dealt into.
const MOST_RUNS: usize = 16;

/// The jobs taken from a run, in a cache line of its own.
#[repr(align(64))]
struct Taken(AtomicUsize);

/// The threads that work on one operation.
#[derive(Clone, Copy)]
pub(crate) struct Crew<'a> {
    pool: Option<&'a dyn Pool>,
    size: usize,
}

/// Lets jobs that hold raw pointers cross threads.
struct Shared<'a>(&'a dyn Fn(usize, usize));

// SAFETY: the caller of `Crew::run` promises that the jobs may run at once.
unsafe impl Sync for Shared<'_> {}

impl<'a> Crew<'a> {
    pub(crate) const ALONE: Self = Self {
        pool: None,
        size: 1,
    };

    /// Up to `size` of the pool's threads.
    pub(crate) fn new(pool: &'a dyn Pool, size: usize) -> Self {
        Self {
            pool: Some(pool),
            size: size.min(pool.threads()).max(1),
        }
    }

    pub(crate) fn size(self) -> usize {
        self.size
    }

    pub(crate) fn at_most(self, size: usize) -> Self {
        Self {
            size: self.size.min(size).max(1),
            ..self
        }
    }

    /// Calls `job(member, index)` for each index below `jobs`. A member is below the crew's size,
    /// and runs one job at a time.
    ///
    /// # Safety
    ///
    /// Jobs of different members may run at once, on any threads.
    pub(crate) unsafe fn run(self, jobs: usize, job: &dyn Fn(usize, usize)) {
        let Some(pool) = self.pool.filter(|_| self.size > 1 && jobs > 1) else {
            return (0..jobs).for_each(|index| job(0, index));
        };
        let job = &Shared(job);
        let (wanted, members) = (self.size.min(jobs), AtomicUsize::new(0));
        let runs = Split::into(jobs, wanted.min(MOST_RUNS), 1);
        let (count, taken) = (
            runs.count(),
            [const { Taken(AtomicUsize::new(0)) }; MOST_RUNS],
        );
        // A thread begins with the same run in every operation, and so meets the data that is in
        // its own caches. Then it helps the others.
        let work = |member: usize, thread: usize| {
            let job: &Shared<'_> = job;
            for run in (0..count).map(|later| (thread % count + later) % count) {
                let next = || runs.part(run).nth(taken[run].0.fetch_add(1, Relaxed));
                std::iter::from_fn(next).for_each(|index| job.0(member, index));
            }
        };
        pool.broadcast(wanted, &|thread| {
            let member = members.fetch_add(1, Relaxed);
            if member < self.size {
                work(member, thread);
            }
        });
        work(0, 0);
    }

    /// As [`run`](Self::run), for many small units of work, which it hands out in ranges.
    pub(crate) unsafe fn share(self, units: usize, job: &dyn Fn(usize, Range<usize>)) {
        if self.size == 1 {
            return job(0, 0..units);
        }
        let ranges = Split::into(units, RANGES * self.size, 1);
        // SAFETY: the caller's promise.
        unsafe {
            self.run(ranges.count(), &|member, index| {
                job(member, ranges.part(index))
            })
        }
    }
}
