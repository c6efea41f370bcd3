//! Loading and attaching a module by name, all or none, from any source of named arrays.

mod matching;
#[cfg(feature = "std")]
mod mismatch;

use demitasse_core::Tensor;
use demitasse_nn::{Module, Name};

use crate::Result;
use crate::modules::{count, each_numbered, replace};
use crate::room::with_room;
use crate::text::Pieces;
use crate::transfer::Pass;
use matching::{Origin, match_names};

pub(crate) use matching::{FindTies, missing, ties};
#[cfg(feature = "std")]
pub(crate) use mismatch::Mismatch;

/// Named arrays. Each has an id, which is below `u32::MAX`.
pub(crate) trait Source {
    fn find(&self, name: &Name<'_>) -> Option<u32>;

    /// Calls `f` with each array's id and name.
    fn each_name(&self, f: &mut dyn FnMut(u32, &dyn Pieces) -> Result) -> Result;

    /// Whether an array that no tensor gets is an error.
    fn is_strict(&self) -> bool;

    /// The search for ties, if a tied tensor needs only one of its names.
    fn ties(&self) -> Option<FindTies> {
        ties(true)
    }

    /// Whether a module's tensor of this name is to be left as it is.
    fn ignores(&self, _: &Name<'_>) -> bool {
        false
    }

    /// Finds any reason why the array cannot be copied into `tensor`.
    fn check(&self, id: u32, tensor: &Tensor<'_>) -> Result;

    /// Copies an array that has been checked.
    fn transfer(&self, id: u32, tensor: &Tensor<'_>, pass: Pass) -> Result;
}

/// Makes the tensor that takes another's place, from an array that has been checked.
pub(crate) type Borrow<'a, 'c> = dyn Fn(u32, &Tensor<'c>) -> Result<Tensor<'c>> + 'a;

/// Copies into each tensor the array of its name.
pub(crate) fn load(source: &impl Source, module: &dyn Module<'_>) -> Result {
    with_room(count(module)?, &mut |origins| {
        match_names(source, module, origins)?;
        each_pair(module, origins, &mut |id, tensor| source.check(id, tensor))?;
        each_pair(
            module,
            origins,
            &mut |_, tensor| Ok(tensor.prepare_write()?),
        )?;
        [Pass::Rehearse, Pass::Write]
            .into_iter()
            .try_for_each(|pass| {
                each_pair(module, origins, &mut |id, tensor| {
                    source.transfer(id, tensor, pass)
                })
            })
    })
}

/// Replaces each tensor with what `borrow` makes of the array of its name. Every new tensor exists
/// before an old one is dropped.
pub(crate) fn attach<'c>(
    source: &impl Source,
    module: &mut dyn Module<'c>,
    borrow: &Borrow<'_, 'c>,
) -> Result {
    let len = count(module)?;
    with_room(len, &mut |origins| {
        match_names(source, module, origins)?;
        each_pair(module, origins, &mut |id, tensor| source.check(id, tensor))?;
        with_room::<Option<Tensor<'c>>>(len, &mut |new| {
            each_numbered(module, &mut |place, name, old| {
                let (Some(&Origin::Array(id)), Some(new)) =
                    (origins.get(place), new.get_mut(place))
                else {
                    return Ok(());
                };
                // An optimiser's state shows views, and copies their replacements into them.
                if name.is_buffer() && old.is_view() && !old.is_read_only() {
                    old.prepare_write()?;
                }
                *new = Some(borrow(id, old)?);
                Ok(())
            })?;
            for (place, origin) in origins.iter().enumerate() {
                if let Origin::TiedTo(other) = *origin {
                    new[place] = new[other as usize].clone();
                }
            }
            replace(module, new)
        })
    })
}

fn each_pair<'c>(
    module: &dyn Module<'c>,
    origins: &[Origin],
    f: &mut dyn FnMut(u32, &Tensor<'c>) -> Result,
) -> Result {
    each_numbered(module, &mut |place, _, tensor| match origins.get(place) {
        Some(&Origin::Array(id)) => f(id, tensor),
        _ => Ok(()),
    })
}
