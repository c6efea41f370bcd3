//! Dividing one operation among threads.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::Pool;
use crate::split::Split;

/// The least work, in rough nanoseconds, that is worth handing to a thread.
pub(crate) const LEAST_NANOS_PER_WORKER: usize = 6_000;

/// Into how many ranges the work is cut for each worker, so that a late or slow one can take fewer.
pub(crate) const RANGES_PER_WORKER: usize = 8;

/// The most queues that an operation's jobs are divided among.
const MOST_QUEUES: usize = 16;

/// How many jobs have been taken from a queue, in a cache line of its own.
#[repr(align(64))]
struct Taken(AtomicUsize);

/// The threads that work on one operation.
#[derive(Clone, Copy)]
pub(crate) struct Workers<'a> {
    pool: Option<&'a dyn Pool>,
    count: usize,
}

/// Lets jobs that hold raw pointers cross threads.
struct Shared<'a>(&'a dyn Fn(usize, usize));

// SAFETY: the caller of `Workers::run` promises that the jobs may run at once.
unsafe impl Sync for Shared<'_> {}

impl<'a> Workers<'a> {
    pub(crate) const ALONE: Self = Self {
        pool: None,
        count: 1,
    };

    /// Up to `count` of the pool's threads.
    pub(crate) fn new(pool: &'a dyn Pool, count: usize) -> Self {
        Self {
            pool: Some(pool),
            count: count.min(pool.threads()).max(1),
        }
    }

    pub(crate) fn count(self) -> usize {
        self.count
    }

    pub(crate) fn at_most(self, count: usize) -> Self {
        Self {
            count: self.count.min(count).max(1),
            ..self
        }
    }

    /// Calls `job(worker, index)` for each index below `jobs`. `worker` numbers the thread, from 0
    /// to below the count, and each runs one job at a time.
    ///
    /// # Safety
    ///
    /// Jobs of different workers may run at once, on any threads.
    pub(crate) unsafe fn run(self, jobs: usize, job: &dyn Fn(usize, usize)) {
        let Some(pool) = self.pool.filter(|_| self.count > 1 && jobs > 1) else {
            return (0..jobs).for_each(|index| job(0, index));
        };
        let job = &Shared(job);
        let (wanted, arrivals) = (self.count.min(jobs), AtomicUsize::new(0));
        let queues = Split::into(jobs, wanted.min(MOST_QUEUES), 1);
        let queue_count = queues.count();
        let taken = [const { Taken(AtomicUsize::new(0)) }; MOST_QUEUES];
        // A thread begins with the same queue in every operation, and so meets the data that is in
        // its own caches. Then it helps the others.
        let work = |worker: usize, thread: usize| {
            let job: &Shared<'_> = job;
            for queue in (0..queue_count).map(|later| (thread % queue_count + later) % queue_count)
            {
                let next = || queues.part(queue).nth(taken[queue].0.fetch_add(1, Relaxed));
                std::iter::from_fn(next).for_each(|index| job.0(worker, index));
            }
        };
        pool.broadcast(wanted, &|thread| {
            let worker = arrivals.fetch_add(1, Relaxed);
            if worker < self.count {
                work(worker, thread);
            }
        });
        work(0, 0);
    }

    /// As [`run`](Self::run), for many small units of work, which it hands out in ranges.
    pub(crate) unsafe fn share(self, units: usize, job: &dyn Fn(usize, Range<usize>)) {
        if self.count == 1 {
            return job(0, 0..units);
        }
        let ranges = Split::into(units, RANGES_PER_WORKER * self.count, 1);
        // SAFETY: the caller's promise.
        unsafe {
            self.run(ranges.count(), &|worker, index| {
                job(worker, ranges.part(index))
            })
        }
    }
}
