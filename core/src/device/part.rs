//! Running a portable kernel on part of a task, so that a device can share it among threads.

use core::ops::Range;

use super::{Kind, Map, MapParams, Operand, Task};
use crate::pattern::Pattern;
use crate::{Result, Rng, error};

/// The most inputs of a task that runs in parts.
const INPUTS: usize = 3;

impl Task<'_> {
    /// Runs the portable kernel on a range of one raxis, of every operand that has a dim above 1 there.
    /// This is for demitasse's own crates.
    ///
    /// # Safety
    ///
    /// The task is on host memory, and nothing else uses that part of its output meanwhile. Each index of
    /// the raxis is computed from that index alone, which a random map's is if the raxis is the
    /// outermost whose dim is above 1.
    #[doc(hidden)]
    pub unsafe fn run_portable_part(&self, raxis: usize, range: Range<usize>) -> Result {
        let (Some(kernel), count @ ..=INPUTS) = (self.portable.get(), self.inputs.len()) else {
            return Err(error!(Unsupported, "this task does not run in parts"));
        };
        let axis = -1 - raxis as isize;
        let cut = |whole: &Operand<'_>| match whole.pattern().dim(axis) {
            Ok(2..) => whole.pattern().slice(axis, range.start, range.end, 1),
            _ => Ok(*whole.pattern()),
        };
        let (output, mut patterns) = (cut(&self.output)?, [Pattern::SCALAR; INPUTS]);
        let mut inputs = [self.output; INPUTS];
        for ((part, pattern), whole) in inputs.iter_mut().zip(&mut patterns).zip(self.inputs) {
            *pattern = cut(whole)?;
            *part = Operand::new(whole.address(), pattern, whole.dtype());
        }
        let mut params = *self.params;
        if let Kind::Map(Map::Uniform | Map::Normal | Map::Dropout) = self.kind {
            let (random, skipped) = (MapParams::of(&params), output.numel() / range.len());
            let key = Rng::key_after(random.key(), (range.start * skipped) as u64);
            params = random.with_key(key).params();
        }
        // SAFETY: the caller's promise, by which the part is a task of the same kind.
        unsafe {
            kernel(&Task {
                params: &params,
                inputs: &inputs[..count],
                output: Operand::new(self.output.address(), &output, self.output.dtype()),
                ..*self
            })
        }
    }
}
