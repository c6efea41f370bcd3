//! Walks over a module that fail with this crate's error.

use demitasse_core::{Tensor, error};
use demitasse_nn::{Module, Name};

use crate::Result;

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

/// As [`each`], with the tensor's place in the walk.
pub(crate) fn each_numbered<'c>(
    module: &dyn Module<'c>,
    f: &mut dyn FnMut(usize, &Name<'_>, &Tensor<'c>) -> Result,
) -> Result {
    let mut count = 0;
    each(module, &mut |name, tensor| {
        count += 1;
        f(count - 1, name, tensor)
    })
}

/// Puts each tensor of `new` in the place of that number or, on an error, none.
pub(crate) fn replace<'c>(module: &mut dyn Module<'c>, new: &mut [Option<Tensor<'c>>]) -> Result {
    // The first walk replaces nothing. It finds a module that refuses replacements, or whose walk
    // needs more of the tables.
    for new in [&mut [], new] {
        let mut new = new.iter_mut();
        module.walk_mut(&Name::ROOT, &mut |_, old| {
            if let Some(new) = new.next().and_then(Option::take) {
                *old = new;
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// How many tensors it has.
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
