//! A replay as a graph, on a device that has those. A check waits for the device, so it ends a graph.

#![allow(unsafe_code)]

use std::ops::Range;

use demitasse_core::device::{Graphs, Outcome};
use demitasse_core::{Result, error};

use crate::code::{Op, Task};

/// Offers the device's graph a task, at a place in it. The last argument is the task's own place.
pub(crate) type Offer<'a> = &'a dyn Fn(usize, usize, usize) -> Result<Outcome>;

/// The tasks between two checks.
struct Stretch {
    graph: usize,
    tasks: Range<usize>,
    /// The places of those whose numbers change.
    varying: Vec<usize>,
}

/// A program's graphs, for the addresses that its buffers had when they were made.
pub(crate) struct Stretches<'c> {
    device: &'c dyn Graphs,
    stretches: Vec<Stretch>,
    /// The values of the formulas that the graphs have.
    formulas: Vec<u64>,
}

impl<'c> Stretches<'c> {
    pub fn new(
        device: &'c dyn Graphs,
        tasks: &[Task],
        formulas: &[u64],
        offer: Offer<'_>,
    ) -> Result<Self> {
        let (stretches, formulas) = (Vec::new(), formulas.to_vec());
        let (mut all, mut start) = (
            Self {
                device,
                stretches,
                formulas,
            },
            0,
        );
        for kernels in tasks.split(|task| matches!(task.op, Op::Check(_))) {
            let places = start..start + kernels.len();
            start = places.end + 1;
            all.stretches.push(Stretch {
                graph: device.create(),
                varying: places
                    .clone()
                    .filter(|&place| tasks[place].varying != [None; 3])
                    .collect(),
                tasks: places,
            });
        }
        for stretch in &all.stretches {
            stretch
                .tasks
                .clone()
                .try_for_each(|place| stretch.set(place, tasks, offer))?;
        }
        Ok(all)
    }

    /// Gives the tasks whose numbers have changed their new ones.
    pub fn update(&mut self, tasks: &[Task], formulas: &[u64], offer: Offer<'_>) -> Result {
        let has_changed = |&&place: &&usize| {
            tasks[place]
                .varying
                .iter()
                .flatten()
                .any(|&it| formulas[it] != self.formulas[it])
        };
        for stretch in &self.stretches {
            stretch
                .varying
                .iter()
                .filter(has_changed)
                .try_for_each(|&place| stretch.set(place, tasks, offer))?;
        }
        self.formulas.copy_from_slice(formulas);
        Ok(())
    }

    /// Launches each graph, and between two calls `check` with the place of that task.
    ///
    /// # Safety
    ///
    /// As for [`Graphs::launch`].
    pub unsafe fn launch(&self, check: impl Fn(usize) -> Result) -> Result {
        for stretch in &self.stretches {
            stretch.tasks.start.checked_sub(1).map_or(Ok(()), &check)?;
            if !stretch.tasks.is_empty() {
                // SAFETY: the caller's promise.
                unsafe { self.device.launch(stretch.graph)? };
            }
        }
        Ok(())
    }
}

impl Stretch {
    fn set(&self, place: usize, tasks: &[Task], offer: Offer<'_>) -> Result {
        match offer(self.graph, place - self.tasks.start, place)? {
            Outcome::Done => Ok(()),
            _ => Err(error!(
                Unsupported,
                "the device does not run {}",
                tasks[place].name()
            )),
        }
    }
}

impl Drop for Stretches<'_> {
    fn drop(&mut self) {
        self.stretches
            .iter()
            .for_each(|it| self.device.destroy(it.graph));
    }
}
