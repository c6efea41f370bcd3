//! What emitted code saves to flash: a safetensors file of the model's tensors that it writes, and then
//! the rest of its state. Any host can read the first part, and needs no model for that.
//!
//! Devices keep saves across updates, so the order of the parts and the identity of a model are a stored
//! format. `tests/released` holds them to it.

use std::ops::Range;

use demitasse_core::Tensor;
use demitasse_core::capture::RegionHandle;
use demitasse_formats::safetensors;
use demitasse_nn::{Module, Name, Visitor, VisitorMut};
use demitasse_store::carried::{JOURNAL, NOR, fingerprint};

use super::error::{Error, Result};
use super::interface::{Interface, elements_of};
use super::memory::StateTensor;
use super::text::filled;
use crate::Program;

pub(super) struct Save {
    /// That of the safetensors file.
    header: Vec<u8>,
    /// The bytes of the state that follow it.
    parts: Vec<Range<usize>>,
    /// The length of each part, before neighbours were joined.
    lengths: Vec<u64>,
}

impl Save {
    pub fn of(interface: &Interface, program: &Program<'_>) -> Result<Self> {
        let Interface { state, history, .. } = interface;
        let place = |tensor: &Tensor<'_>| {
            let offset = *state.regions.get(&RegionHandle::of(tensor).id())?;
            let (size, pattern) = (tensor.dtype().size(), tensor.pattern());
            let start = offset + pattern.offset() * size;
            let is_history = history.iter().any(|it| it.start == offset);
            (pattern.is_contiguous() && !is_history).then(|| start..start + tensor.numel() * size)
        };
        let mut learned = Named(program.tensors().to_vec());
        learned.0.retain(|(_, tensor)| place(tensor).is_some());
        // The order in which the file holds them.
        (learned.0).sort_by_key(|(_, tensor)| std::cmp::Reverse(tensor.dtype().size()));
        let mut parts = Vec::from_iter(learned.0.iter().filter_map(|(_, tensor)| place(tensor)));

        let refused = |error| Error::Argument(format!("the state cannot be saved: {error}"));
        let mut header = Vec::new();
        safetensors::write(&mut header, &learned).map_err(refused)?;
        header.truncate(header.len() - parts.iter().map(Range::len).sum::<usize>());

        let tensors = state.tensors.iter().map(StateTensor::bytes);
        let rest =
            Vec::from_iter(tensors.filter(|it| !parts.contains(it) && !history.contains(it)));
        parts.extend(rest);
        parts.extend(state.variables.iter().map(|&offset| offset..offset + 8));
        let lengths = Vec::from_iter(parts.iter().map(|it| it.len() as u64));
        parts.dedup_by(|next, last| {
            let follows = last.end == next.start;
            last.end = if follows { next.end } else { last.end };
            follows
        });
        Ok(Self {
            header,
            parts,
            lengths,
        })
    }

    pub fn bytes(&self) -> usize {
        self.header.len() + self.parts.iter().map(Range::len).sum::<usize>()
    }

    /// A hash of `text`, the model's tensors and the save's layout. No pass and no target changes those.
    pub fn identity_of_model(&self, text: &str, program: &Program<'_>) -> Result<u64> {
        let lengths = Vec::from_iter(self.lengths.iter().flat_map(|it| it.to_le_bytes()));
        let mut hashes = Vec::from([text.as_bytes(), &self.header, &lengths].map(fingerprint));
        for (name, tensor) in program.tensors() {
            let dims = Vec::from_iter(tensor.dims().iter().map(usize::to_string));
            let about = format!("{name} {} [{}]", tensor.dtype(), dims.join(", "));
            hashes.extend([about.as_bytes(), &elements_of(tensor)?].map(fingerprint));
        }
        Ok(combined(&hashes))
    }

    /// A hash of all that is emitted, for a model of which nothing else is known.
    pub fn identity_of_code(&self, interface: &Interface, [steps, weights]: [&[u8]; 2]) -> u64 {
        combined(&[steps, weights, &interface.state.initial, &self.header].map(fingerprint))
    }

    /// The store's files. A save loads only into code with the same `identity`.
    pub fn files(self, interface: &Interface, identity: u64) -> Vec<(String, Vec<u8>)> {
        let values = [
            ("bytes", &*self.bytes().to_string()),
            ("identity", &format!("{identity:#018x}")),
            ("count", &self.parts.len().to_string()),
            ("parts", &format!("{:?}", self.parts)),
        ];
        let store = filled(include_str!("templates/store.rs.in"), &values);
        let mut files = vec![
            ("store.rs".into(), store.into()),
            ("header.bin".into(), self.header),
        ];
        files.extend(JOURNAL.map(|(name, text)| (format!("journal/{name}"), text.into())));
        files.extend(
            interface
                .has_nor_flash
                .then(|| ("nor.rs".into(), NOR.into())),
        );
        files
    }
}

fn combined(hashes: &[u64]) -> u64 {
    fingerprint(&Vec::from_iter(
        hashes.iter().flat_map(|it| it.to_le_bytes()),
    ))
}

/// Tensors under whole names.
struct Named<'c>(Vec<(String, Tensor<'c>)>);

impl<'c> Module<'c> for Named<'c> {
    fn walk(&self, root: &Name<'_>, visitor: &mut Visitor<'_, 'c>) -> demitasse_core::Result {
        (self.0.iter()).try_for_each(|(name, tensor)| visitor(&root.child(name), tensor))
    }

    fn walk_mut(
        &mut self,
        root: &Name<'_>,
        visitor: &mut VisitorMut<'_, 'c>,
    ) -> demitasse_core::Result {
        (self.0.iter_mut()).try_for_each(|(name, tensor)| visitor(&root.child(name), tensor))
    }

    fn set_training(&self, _: bool) {}
}
