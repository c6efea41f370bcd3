//! Which array each tensor of a module gets.

use demitasse_core::Tensor;
use demitasse_nn::Module;

use super::Source;
use crate::modules::each_numbered;
use crate::room::{Vacant, mix, probe, slots_for, with_room};
use crate::text::Pieces;
use crate::{Error, Result};

/// Where a module's tensor gets its values.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    /// It keeps those that it has.
    Kept,
    Array(u32),
    /// It is the same tensor as the one in that place of the walk.
    TiedTo(u32),
    Missing,
}

impl Vacant for Origin {
    const VACANT: Self = Self::Kept;
}

/// The last parts of the names that a file or a module may lack: a batch norm's counter, which a
/// build without i64 does not have, and the state of a layer's generator.
const OPTIONAL: [&str; 2] = ["num_batches_tracked", "rng_state"];

pub(super) fn match_names(
    source: &impl Source,
    module: &dyn Module<'_>,
    origins: &mut [Origin],
) -> Result {
    each_numbered(module, &mut |place, name, _| {
        let Some(origin) = origins.get_mut(place) else {
            return Err(fault!(Inconsistent, "the module's walks differ"));
        };
        *origin = match source.find(name) {
            Some(id) => Origin::Array(id),
            None if OPTIONAL.iter().any(|it| name.ends_with(it)) => Origin::Kept,
            None if source.ignores(name) => Origin::Kept,
            None => Origin::Missing,
        };
        Ok(())
    })?;
    let mut outcome = Ok(());
    if origins.contains(&Origin::Missing) {
        if let Some(find_ties) = source.ties() {
            find_ties(module, origins)?;
        }
        outcome = each_numbered(module, &mut |place, _, _| match origins.get(place) {
            Some(Origin::Missing) => Err(missing()),
            _ => Ok(()),
        });
    }
    if outcome.is_ok() && source.is_strict() {
        outcome = each_unused(source, origins, &mut |name| {
            Err(fault!(NotFound, "the module has no tensor of that name").about(name))
        });
    }
    #[cfg(feature = "std")]
    if let Err(error) = &mut outcome
        && error.kind() == demitasse_core::ErrorKind::NotFound
    {
        error.add_mismatch(super::Mismatch::new(source, module, origins)?);
    }
    outcome
}

pub(crate) fn missing() -> Error {
    fault!(NotFound, "the file has no tensor of that name")
}

/// It is a pointer so that firmware which never takes it links none of the search.
pub(crate) type FindTies = for<'c> fn(&dyn Module<'c>, &mut [Origin]) -> Result;

#[inline(always)]
pub(crate) fn ties(are_followed: bool) -> Option<FindTies> {
    are_followed.then_some(find_ties)
}

/// PyTorch saves a tied tensor under one of its names. This finds the missing tensors that are
/// handles of one which is not missing.
fn find_ties<'c>(module: &dyn Module<'c>, origins: &mut [Origin]) -> Result {
    // The missing tensors are held, so that no base that a walk makes and drops can reuse an id.
    with_room::<Option<Tensor<'c>>>(origins.len(), &mut |held| {
        let len = origins.iter().filter(|it| **it == Origin::Missing).count();
        // The table has the place, plus 1, of the first missing handle of each base.
        with_room(slots_for(len), &mut |slots| {
            // The first walk enters the missing tensors, and the second looks up the others.
            for is_first_walk in [true, false] {
                each_numbered(module, &mut |place, _, tensor| {
                    let is_candidate = match origins.get(place) {
                        Some(Origin::Missing) => is_first_walk,
                        Some(Origin::Array(_)) => !is_first_walk,
                        _ => false,
                    };
                    if !is_candidate || tensor.is_view() {
                        return Ok(());
                    }
                    let mut is_same = |first: u32| matches!(&held[first as usize - 1], Some(it) if it.same_base(tensor));
                    let Some(at) = probe(slots, mix(tensor.base_id() as u64), &mut is_same) else {
                        return Ok(());
                    };
                    match (slots[at].checked_sub(1), is_first_walk) {
                        (None, true) => {
                            (slots[at], held[place]) = (place as u32 + 1, Some(tensor.clone()));
                        }
                        (None, false) => {}
                        (Some(first), true) => origins[place] = Origin::TiedTo(first),
                        (Some(first), false) => {
                            origins[first as usize] = Origin::TiedTo(place as u32);
                        }
                    }
                    Ok(())
                })?;
            }
            Ok(())
        })
    })?;
    // Later missing handles fare as the first did.
    for place in 0..origins.len() {
        if let Origin::TiedTo(other) = origins[place]
            && let first @ (Origin::TiedTo(_) | Origin::Missing) = origins[other as usize]
        {
            origins[place] = first;
        }
    }
    Ok(())
}

/// Calls `f` with the name of each array that no tensor gets, unless a module may lack it.
pub(super) fn each_unused(
    source: &impl Source,
    origins: &[Origin],
    f: &mut dyn FnMut(&dyn Pieces) -> Result,
) -> Result {
    let ids = origins.iter().filter_map(|origin| match origin {
        Origin::Array(id) => Some(*id),
        _ => None,
    });
    with_room(slots_for(ids.clone().count()), &mut |used| {
        let slot = |used: &[u32], id: u32| probe(used, mix(id.into()), &mut |it| it == id + 1);
        for id in ids.clone() {
            if let Some(at) = slot(used, id) {
                used[at] = id + 1;
            }
        }
        source.each_name(&mut |id, name| {
            let is_used = slot(used, id).is_some_and(|at| used[at] != 0);
            match is_used || is_optional(name) {
                true => Ok(()),
                false => f(name),
            }
        })
    })
}

fn is_optional(name: &dyn Pieces) -> bool {
    // A name in a file is in one piece, unless it has escapes.
    let mut is_optional = false;
    name.each_piece(&mut |piece| {
        is_optional = OPTIONAL.contains(&piece.rsplit('.').next().unwrap_or_default());
    });
    is_optional
}
