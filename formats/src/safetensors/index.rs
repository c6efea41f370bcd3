//! A hash table from the names in a header to their ids, in slots that the caller provides.

use super::MAX_HEADER;
use super::header::{Header, JSON_START};
use crate::room::{hash_name, probe};
use crate::text::Pieces;
use crate::{Error, Place, Result, Text};

/// A slot has an id, which is never 0, in these bits. The others have some of the name's hash, so
/// that most names which differ need not be read.
const ID: u32 = MAX_HEADER.next_power_of_two() as u32 - 1;

/// The slot that has the name or is to have it, and the bits of its hash that go there.
fn slot(header: &Header<'_>, slots: &[u32], name: &dyn Pieces) -> Option<(usize, u32)> {
    let hash = hash_name(name);
    let tag = hash as u32 & !ID;
    let mut is_wanted = |slot| slot & !ID == tag && header.name(slot & ID).matches(name);
    Some((probe(slots, hash, &mut is_wanted)?, tag))
}

pub(super) fn find(header: &Header<'_>, slots: &[u32], name: &dyn Pieces) -> Option<u32> {
    let (at, _) = slot(header, slots, name)?;
    Some(slots.get(at)? & ID).filter(|&id| id != 0)
}

/// Refuses a name that is there already. The table has a free slot.
pub(super) fn insert(header: &Header<'_>, slots: &mut [u32], id: u32, name: &Text<'_>) -> Result {
    match slot(header, slots, name) {
        Some((at, tag)) if slots[at] == 0 => {
            slots[at] = tag | id;
            Ok(())
        }
        _ => Err(repeated()
            .about(name)
            .at(Place::Byte(JSON_START + id as usize))),
    }
}

/// Enters every name of a header that has been checked.
pub(super) fn fill(header: &Header<'_>, slots: &mut [u32]) -> Result {
    (header.names()).try_for_each(|(id, name)| insert(header, slots, id, &name))
}

pub(crate) fn repeated() -> Error {
    fault!(Format, "two tensors have that name")
}
