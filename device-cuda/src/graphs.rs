//! A captured program's tasks as CUDA graphs, which take one launch each.

use std::collections::HashMap;

use demitasse_core::Result;
use demitasse_core::device::{Graphs, Kind, Outcome, Task};

use crate::plan::Plan;
use crate::seam::{Built, Driver, Step};
use crate::{Cuda, launch};

/// A device's graphs, by their numbers.
#[derive(Default)]
pub(crate) struct GraphTable {
    graphs: HashMap<usize, Graph>,
    made: usize,
}

#[derive(Default)]
struct Graph {
    /// The steps of each task.
    tasks: Vec<Vec<Step>>,
    /// The driver's graph, with the place in it of each task's first step. It is made at a launch.
    built: Option<(Built, Vec<usize>)>,
    has_indexes: bool,
}

impl GraphTable {
    pub fn clear(&mut self, driver: &dyn Driver) {
        self.graphs
            .drain()
            .for_each(|(_, mut graph)| graph.unbuild(driver));
    }

    fn get(&mut self, graph: usize) -> &mut Graph {
        self.graphs
            .get_mut(&graph)
            .expect("the graph has not been destroyed")
    }
}

impl Graph {
    fn unbuild(&mut self, driver: &dyn Driver) {
        if let Some((built, _)) = self.built.take() {
            // SAFETY: it is the driver's, and has just been forgotten.
            unsafe { driver.destroy_graph(built) }
        }
    }

    /// Gives the built graph's kernels new arguments, and tells whether that is all that differs. The
    /// kernels of cuBLAS are hidden from us, so its steps must stay as they are.
    fn patch(&self, driver: &dyn Driver, place: usize, steps: &[Step]) -> Result<bool> {
        let (Some((built, starts)), Some(old)) = (&self.built, self.tasks.get(place)) else {
            return Ok(false);
        };
        for (node, pair) in (starts[place]..).zip(old.iter().zip(steps)) {
            match pair {
                (Step::Kernel(old, ..), Step::Kernel(new, grid, args)) if old.0 == new.0 => {
                    // SAFETY: the graph is the driver's, and that step of it is this kernel.
                    unsafe { driver.set_graph_kernel(*built, node, *new, *grid, args)? }
                }
                (Step::Gemm(old), Step::Gemm(new)) if old == new => {}
                _ => return Ok(false),
            }
        }
        Ok(old.len() == steps.len())
    }

    /// # Safety
    ///
    /// The steps stay within live blocks.
    unsafe fn build(&mut self, driver: &dyn Driver) -> Result<Built> {
        if let Some((built, _)) = self.built {
            return Ok(built);
        }
        let (mut steps, mut starts) = (Vec::new(), Vec::new());
        for task in &self.tasks {
            starts.push(steps.len());
            steps.extend(task);
        }
        // SAFETY: the caller's promise.
        let built = unsafe { driver.build_graph(&steps)? };
        Ok(self.built.insert((built, starts)).0)
    }
}

// SAFETY: a graph has the steps that `run` would queue, in the same order and on the same stream.
unsafe impl Graphs for Cuda {
    fn create(&self) -> usize {
        let GraphTable { graphs, made } = &mut *self.graphs.borrow_mut();
        *made += 1;
        graphs.insert(*made, Graph::default());
        *made
    }

    fn set(&self, graph: usize, place: usize, task: &Task<'_>) -> Result<Outcome> {
        let mut plan = Plan::new(self, task);
        let Some(planned) = launch::plan(&mut plan, task) else {
            return Ok(Outcome::Declined);
        };
        let (steps, mut table) = (
            planned.map(|()| plan.into_steps())?,
            self.graphs.borrow_mut(),
        );
        let graph = table.get(graph);
        // If the driver refuses new arguments, a new graph will have them.
        if graph.patch(&*self.driver, place, &steps) != Ok(true) {
            graph.unbuild(&*self.driver);
        }
        match graph.tasks.get_mut(place) {
            Some(old) => *old = steps,
            None => graph.tasks.push(steps),
        }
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
        if let Some(mut graph) = self.graphs.borrow_mut().graphs.remove(&graph) {
            graph.unbuild(&*self.driver);
        }
    }
}
