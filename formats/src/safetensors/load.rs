//! Loading a file's tensors into a module.

#[cfg(feature = "std")]
use std::path::Path;

use demitasse_core::Tensor;
use demitasse_nn::{Module, Name};

use super::{Safetensors, index};
use crate::Result;
use crate::loading::{self, FindTies, Source};
use crate::text::Pieces;
use crate::transfer::Pass;

/// [Loads](crate::Checkpoint::load) a module from a file, from shards by their index, or from a
/// folder that has either.
#[cfg(feature = "std")]
pub fn load<'c>(path: impl AsRef<Path>, module: &(impl Module<'c> + ?Sized)) -> Result {
    crate::Checkpoint::open(path)?.load(module)
}

impl<'a> Safetensors<'a> {
    /// Copies into each tensor of `module` the file's tensor of that name: into all or, on an
    /// error, none. Dims must match, and so must dtypes, unless the tensor's is wider and holds
    /// every value exactly. As in PyTorch, the file may have a [tied](Self::following_ties) tensor
    /// under only one of its names, and may lack a batch norm's `num_batches_tracked`.
    ///
    /// Tensors stay on their devices, tied and tracked as they were. The file may have others too.
    #[doc(alias = "load_state_dict")]
    pub fn load<'c>(&self, module: &(impl Module<'c> + ?Sized)) -> Result {
        self.with_source::<false>(&mut |source| loading::load(source, &module))
            .map_err(|error| error.during(&"load"))
    }

    /// As [`load`](Self::load), and a tensor of the file that the module lacks is an error too,
    /// unless it is a `num_batches_tracked` or an `rng_state`.
    pub fn load_strict<'c>(&self, module: &(impl Module<'c> + ?Sized)) -> Result {
        self.with_source::<true>(&mut |source| loading::load(source, &module))
            .map_err(|error| error.during(&"load_strict"))
    }

    /// Sets whether a tied tensor needs only one of its names in the file, as PyTorch saves it.
    /// That is the default with `std`. Firmware links the search for ties only if it asks for it.
    #[inline(always)]
    #[must_use]
    pub fn following_ties(mut self, follows: bool) -> Self {
        self.ties = loading::ties(follows);
        self
    }

    /// As [`load`](Self::load), but replaces each tensor with what [`borrow`](crate::Array::borrow) gives on its
    /// device: a read-only one over the file's own bytes, in flash or in a map, or else a copy.
    /// Afterwards none is tracked, and a tie stays only if the file has just one of its names.
    ///
    /// It makes every new tensor before it drops an old one, so an error changes nothing.
    pub fn attach<'c>(&self, mut module: &mut (impl Module<'c> + ?Sized)) -> Result
    where
        'a: 'c,
    {
        self.attach_all(&mut module)
            .map_err(|error| error.during(&"attach"))
    }

    fn attach_all<'c>(&self, module: &mut dyn Module<'c>) -> Result
    where
        'a: 'c,
    {
        self.with_source::<false>(&mut |source| {
            loading::attach(source, module, &|id, old| {
                let mut array = self.array(id)?;
                array.widen_to(old.dtype());
                array.borrow_on(old.context(), old.device())
            })
        })
    }

    fn with_source<const IS_STRICT: bool>(
        &self,
        f: &mut dyn FnMut(&Indexed<'_, 'a, IS_STRICT>) -> Result,
    ) -> Result {
        self.with_index(&mut |slots| f(&Indexed { file: self, slots }))
    }
}

/// A file with a table of its names. Strictness is a constant so that only strict loads link it.
struct Indexed<'s, 'a, const IS_STRICT: bool> {
    file: &'s Safetensors<'a>,
    slots: &'s [u32],
}

impl<const IS_STRICT: bool> Source for Indexed<'_, '_, IS_STRICT> {
    fn find(&self, name: &Name<'_>) -> Option<u32> {
        index::find(&self.file.header, self.slots, name)
    }

    fn each_name(&self, f: &mut dyn FnMut(u32, &dyn Pieces) -> Result) -> Result {
        (self.file.header.names()).try_for_each(|(id, name)| f(id, &name))
    }

    fn is_strict(&self) -> bool {
        IS_STRICT
    }

    fn ties(&self) -> Option<FindTies> {
        self.file.ties
    }

    fn check(&self, id: u32, tensor: &Tensor<'_>) -> Result {
        self.file.array(id)?.fit_to(tensor)
    }

    fn transfer(&self, id: u32, tensor: &Tensor<'_>, pass: Pass) -> Result {
        let mut array = self.file.array(id)?;
        array.widen_to(tensor.dtype());
        array.transfer(tensor, pass)
    }
}
