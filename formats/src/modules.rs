//! Walks over a module that fail with this crate's error.

use demitasse_core::{Tensor, error};
use demitasse_nn::{Module, Name};

use crate::Result;

/// How many replacements wait in each frame of the stack.
const BATCH: usize = 8;

/// Calls `f` with each tensor. An error gets the tensor's name.
pub(crate) fn each<'c>(
    module: &dyn Module<'c>,
    f: &mut dyn FnMut(&Name<'_>, &Tensor<'c>) -> Result,
) -> Result {
    let mut kept = Ok(());
    let walked = module.walk(&Name::ROOT, &mut |name, tensor| {
        keep(&mut kept, name, f(name, tensor))
    });
    kept.and_then(|()| Ok(walked?))
}

/// As [`each`], for replacing tensors.
fn each_mut<'c>(
    module: &mut dyn Module<'c>,
    f: &mut dyn FnMut(&Name<'_>, &mut Tensor<'c>) -> Result,
) -> Result {
    let mut kept = Ok(());
    let walked = module.walk_mut(&Name::ROOT, &mut |name, tensor| {
        keep(&mut kept, name, f(name, tensor))
    });
    kept.and_then(|()| Ok(walked?))
}

type Make<'m, 'c> = dyn Fn(&Name<'_>, &Tensor<'c>) -> Result<Tensor<'c>> + 'm;

/// Puts what `make` gives in the place of every tensor or, on an error, of none.
pub(crate) fn replace_all<'c>(module: &mut dyn Module<'c>, make: &Make<'_, 'c>) -> Result {
    #[cfg(feature = "std")]
    if let count = count(module)?
        && count > crate::FEW
    {
        return replace_from(module, make, 0, &mut std::vec![None; count]);
    }
    replace_from(module, make, 0, &mut [const { None }; BATCH])
}

/// Makes the replacements from number `first` on that fit in `batch`, and the rest in deeper calls.
/// Only when all exist does any take its place.
fn replace_from<'c>(
    module: &mut dyn Module<'c>,
    make: &Make<'_, 'c>,
    first: usize,
    batch: &mut [Option<Tensor<'c>>],
) -> Result {
    let mut index = 0usize;
    each(module, &mut |name, old| {
        if let Some(new) = batch.get_mut(index.wrapping_sub(first)) {
            *new = Some(make(name, old)?);
        }
        index += 1;
        Ok(())
    })?;
    match first + batch.len() {
        next if next < index => replace_from(module, make, next, &mut [const { None }; BATCH])?,
        // Finds a module that refuses replacements, or whose walk needs more of the tables.
        _ => each_mut(module, &mut |_, _| Ok(()))?,
    }
    let mut made = core::iter::repeat_n(None, first).chain(batch.iter_mut().map(Option::take));
    each_mut(module, &mut |_, old| {
        if let Some(new) = made.next().flatten() {
            *old = new;
        }
        Ok(())
    })
}

/// How many tensors it has.
#[cfg(feature = "std")]
pub(crate) fn count(module: &dyn Module<'_>) -> Result<usize> {
    let mut count = 0;
    each(module, &mut |_, _| {
        count += 1;
        Ok(())
    })?;
    Ok(count)
}

/// Sets an error aside, and gives a smaller one that ends the walk.
fn keep(kept: &mut Result, name: &Name<'_>, result: Result) -> demitasse_core::Result {
    result.map_err(|error| {
        *kept = Err(error.about(name));
        error!(Format, "the walk was stopped")
    })
}
