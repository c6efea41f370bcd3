//! Lets a pass write new tasks as ordinary operations.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::mem::{replace, take};

use demitasse_core::capture::RegionHandle;
use demitasse_core::{Context, DeviceId, Result, Tensor};

use super::recorder::Recording;
use crate::code::{Code, Task, View};

/// The context and the device of a program.
#[derive(Clone, Copy)]
pub(crate) struct Tracer<'c> {
    pub ctx: &'c Context<'c>,
    pub device: DeviceId,
}

impl<'c> Tracer<'c> {
    /// The tasks of `f`, which gets a tensor for each view and writes to some of them. It really runs,
    /// on zeros. Its temporaries become work buffers of `code`.
    #[cfg_attr(
        not(feature = "quantized"),
        expect(dead_code, reason = "only calibration uses it")
    )]
    pub fn trace(
        &self,
        code: &mut Code,
        views: &[View],
        f: impl FnOnce(&[Tensor<'c>]) -> Result,
    ) -> Result<Vec<Task>> {
        let (ctx, mut recording) = (self.ctx, Recording::default());
        let (mut regions, mut tensors) = (HashMap::new(), Vec::new());
        for view in views {
            let region = match regions.entry(view.buffer) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let buffer = &code[view.buffer];
                    let zeros = || ctx.zeros([buffer.len]);
                    let region =
                        RegionHandle::of(&ctx.with_defaults((buffer.dtype, self.device), zeros)?);
                    // Operations would leave out the reading of what they knew to be zeros.
                    region.prepare_write()?;
                    recording.bind(region.clone(), view.buffer);
                    new.insert(region)
                }
            };
            tensors.push(region.tensor(&view.pattern)?);
        }
        let others = take(&mut code.tasks);
        recording.code = take(code);
        let outcome = recording.record(ctx, |_| ctx.with_defaults(self.device, || f(&tensors)));
        *code = recording.code;
        let tasks = replace(&mut code.tasks, others);
        outcome.map(|()| tasks)
    }
}
