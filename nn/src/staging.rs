//! Changing all of a module's tensors or none, where each change must hold something until the end.
//!
//! There is no heap, so what is held lies on the stack, a batch of tensors to each frame.

use demitasse_core::{Result, Tensor};

use crate::{Module, Name};

const BATCH: usize = 16;

/// A tensor of the module, and what was made for it.
pub(crate) type Change<'c> = [Tensor<'c>; 2];

/// Makes what a tensor needs, if anything, given the changes so far.
type Prepare<'a, 'c> =
    dyn Fn(&Name<'_>, &Tensor<'c>, &Staged<'_, 'c>) -> Result<Option<Tensor<'c>>> + 'a;

/// The changes that have been prepared.
pub(crate) struct Staged<'a, 'c> {
    earlier: Option<&'a Staged<'a, 'c>>,
    batch: [Option<Change<'c>>; BATCH],
}

impl<'c> Staged<'_, 'c> {
    pub fn iter(&self) -> impl Iterator<Item = &Change<'c>> {
        core::iter::successors(Some(self), |staged| staged.earlier)
            .flat_map(|staged| staged.batch.iter().flatten())
    }
}

/// Prepares each tensor until one fails. `finish` then gets the module back, with the changes and
/// the outcome, to commit or undo them.
pub(crate) fn stage<'c, M: Module<'c>>(
    module: M,
    prepare: &Prepare<'_, 'c>,
    finish: fn(M, &Staged<'_, 'c>, Result) -> Result,
) -> Result {
    stage_from(0, None, module, prepare, finish)
}

fn stage_from<'c, M: Module<'c>>(
    first: usize,
    earlier: Option<&Staged<'_, 'c>>,
    module: M,
    prepare: &Prepare<'_, 'c>,
    finish: fn(M, &Staged<'_, 'c>, Result) -> Result,
) -> Result {
    let batch = [const { None }; BATCH];
    let (mut staged, mut count) = (Staged { earlier, batch }, 0usize);
    let outcome = module.walk(&Name::ROOT, &mut |name, tensor| {
        if let place @ 0..BATCH = count.wrapping_sub(first) {
            let made = prepare(name, tensor, &staged)?;
            staged.batch[place] = made.map(|made| [tensor.clone(), made]);
        }
        count += 1;
        Ok(())
    });
    if outcome.is_ok() && count > first + BATCH {
        return stage_from(first + BATCH, Some(&staged), module, prepare, finish);
    }
    finish(module, &staged, outcome)
}
