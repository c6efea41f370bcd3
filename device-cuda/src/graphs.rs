//! A captured program's tasks as CUDA graphs, which take one launch each.

use std::collections::HashMap;

use demitasse_core::Result;

use crate::seam::{Built, Driver, Step};

/// A device's graphs, by their numbers.
#[derive(Default)]
pub(crate) struct GraphTable {
    graphs: HashMap<usize, Graph>,
    made: usize,
}

#[derive(Default)]
pub(crate) struct Graph {
    /// The steps of each task.
    tasks: Vec<Vec<Step>>,
    /// The driver's graph, with the place in it of each task's first step. It is made at a launch.
    built: Option<(Built, Vec<usize>)>,
    pub has_indexes: bool,
}

impl GraphTable {
    pub fn create(&mut self) -> usize {
        self.made += 1;
        self.graphs.insert(self.made, Graph::default());
        self.made
    }

    pub fn destroy(&mut self, driver: &dyn Driver, graph: usize) {
        if let Some(mut graph) = self.graphs.remove(&graph) {
            graph.unbuild(driver);
        }
    }

    pub fn clear(&mut self, driver: &dyn Driver) {
        self.graphs
            .drain()
            .for_each(|(_, mut graph)| graph.unbuild(driver));
    }

    pub fn get(&mut self, graph: usize) -> &mut Graph {
        self.graphs
            .get_mut(&graph)
            .expect("the graph has not been destroyed")
    }
}

impl Graph {
    /// Replaces the steps of the task at `place`, or adds a task after the last.
    pub fn set(&mut self, driver: &dyn Driver, place: usize, steps: Vec<Step>) {
        // If the driver refuses new arguments, a new graph will have them.
        if self.patch(driver, place, &steps) != Ok(true) {
            self.unbuild(driver);
        }
        match self.tasks.get_mut(place) {
            Some(old) => *old = steps,
            None => self.tasks.push(steps),
        }
    }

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
    pub unsafe fn build(&mut self, driver: &dyn Driver) -> Result<Built> {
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
