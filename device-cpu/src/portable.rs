//! Sharing a portable kernel among threads, for the tasks that have no micro-kernel. Each thread takes
//! a range of one axis. Only kinds whose results cannot depend on that cut are shared.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use demitasse_core::device::{Kind, Lane, LaneParams, Map, Task};

use crate::driver::Driver;
use crate::microkernel::MEMORY_BOUND_COST;
use crate::vector::Float;
use crate::workers::RANGES_PER_WORKER;

impl<T: Float> Driver<'_, T> {
    /// Declines unless the task is worth more than one thread.
    #[inline(never)]
    pub(crate) fn share_portable(&self) -> Option<()> {
        let (task, output) = (self.task, self.task.output().pattern());
        let (raxes, weight) = independent_raxes(task)?;
        let sizes = task.inputs().iter().map(|input| input.pattern().numel());
        let workers = self.workers(
            sizes.fold(output.numel(), usize::max),
            weight * MEMORY_BOUND_COST,
        );
        if workers.count() == 1 {
            return None;
        }
        // Of the axes that are long enough to share evenly, the outermost in memory.
        let enough = RANGES_PER_WORKER * workers.count();
        let axes = output.dims().iter().zip(output.strides()).rev().enumerate();
        let (raxis, (&dim, _)) = axes
            .filter(|&(raxis, (&dim, _))| dim > 1 && raxes >> raxis & 1 == 1)
            .max_by_key(|&(_, (&dim, stride))| (dim.min(enough), stride.unsigned_abs()))?;
        let has_failed = AtomicBool::new(false);
        // SAFETY: the raxis is an independent one, and the ranges share no element of the output.
        unsafe {
            workers.share(dim, &|_, range| {
                has_failed.fetch_or(task.run_portable_part(raxis, range).is_err(), Relaxed);
            })
        };
        // These kernels fail only for a dtype that they lack, and so in every part or in none.
        (!has_failed.into_inner()).then_some(())
    }
}

/// The raxes of the output, one bit each, along which a task may be cut; and how many times longer an
/// element takes than in an operation that only waits for memory.
fn independent_raxes(task: &Task<'_>) -> Option<(u32, usize)> {
    const ALL: u32 = u32::MAX;
    let output = task.output();
    let across_lanes = !LaneParams::of(task.params()).raxes;
    Some(match task.kind() {
        Kind::Map(Map::Arange) => return None,
        Kind::Map(Map::Uniform | Map::Normal | Map::Dropout) => {
            let raxis = output
                .pattern()
                .dims()
                .iter()
                .rev()
                .rposition(|&dim| dim > 1)?;
            (1 << raxis, 10)
        }
        Kind::Fill | Kind::Map(_) => (ALL, 1),
        Kind::AddTo | Kind::AddProduct if !output.dtype().is_float() => (ALL, 2),
        Kind::Lane(Lane::CumSum) if !output.dtype().is_float() => (across_lanes, 4),
        Kind::Lane(
            Lane::Count
            | Lane::Max
            | Lane::Min
            | Lane::Any
            | Lane::All
            | Lane::ArgMax
            | Lane::ArgMin,
        ) => (across_lanes, 2),
        Kind::ArgSort => (ALL << 1, 10),
        _ => return None,
    })
}
