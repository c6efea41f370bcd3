//! A `Cuda` as a device: it plans each task's launches, and queues them or keeps them in a graph.

use demitasse_core::device::{Direction, Graphs, Kind, Outcome, Task};
use demitasse_core::storage::AddressSpace;
use demitasse_core::{Device, Result};

use crate::plan::Plan;
use crate::seam::ALIGNMENT;
use crate::{Cuda, launch};

// SAFETY: a plan touches only its task's operands and scratch, and all that can fail short of the
// GPU itself comes before its first launch. One stream orders tasks, transfers and releases.
unsafe impl Device for Cuda {
    fn run(&self, task: &Task<'_>) -> Result<Outcome> {
        let mut plan = Plan::new(self, task);
        match launch::plan(&mut plan, task) {
            Some(planned) => planned.and_then(|()| plan.run()).map(|()| Outcome::Done),
            None => Ok(Outcome::Declined),
        }
    }

    fn address_space(&self) -> AddressSpace {
        self.space
    }

    fn alignment(&self, _: usize) -> usize {
        ALIGNMENT
    }

    unsafe fn transfer(
        &self,
        direction: Direction,
        from: *const u8,
        to: *mut u8,
        bytes: usize,
    ) -> Result {
        // SAFETY: the caller's promise.
        unsafe {
            if direction == Direction::ToDevice {
                return self.driver.upload(from, to.addr() as u64, bytes);
            }
            self.faults.report(&*self.driver)?;
            self.driver.download(from.addr() as u64, to, bytes)
        }
    }

    fn synchronize(&self) -> Result {
        self.driver.synchronize()?;
        self.faults.report(&*self.driver)
    }

    fn graphs(&self) -> Option<&dyn Graphs> {
        Some(self)
    }
}

// SAFETY: a graph has the steps that `run` would queue, in the same order and on the same stream.
unsafe impl Graphs for Cuda {
    fn create(&self) -> usize {
        self.graphs.borrow_mut().create()
    }

    fn set(&self, graph: usize, place: usize, task: &Task<'_>) -> Result<Outcome> {
        let mut plan = Plan::new(self, task);
        let Some(planned) = launch::plan(&mut plan, task) else {
            return Ok(Outcome::Declined);
        };
        let steps = planned.map(|()| plan.into_steps())?;
        let mut table = self.graphs.borrow_mut();
        let graph = table.get(graph);
        graph.set(&*self.driver, place, steps);
        graph.has_indexes |= matches!(task.kind(), Kind::Index(_) | Kind::Lane(_));
        Ok(Outcome::Done)
    }

    unsafe fn launch(&self, graph: usize) -> Result {
        let mut table = self.graphs.borrow_mut();
        let graph = table.get(graph);
        if graph.has_indexes {
            self.faults.expect();
        }
        // SAFETY: by the caller's promise, the steps' operands and scratch are live.
        unsafe { self.driver.launch_graph(graph.build(&*self.driver)?) }
    }

    fn destroy(&self, graph: usize) {
        self.graphs.borrow_mut().destroy(&*self.driver, graph);
    }
}
