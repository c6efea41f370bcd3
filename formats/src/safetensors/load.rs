//! Loading a file's tensors into a module.

#[cfg(feature = "std")]
use std::path::Path;

use demitasse_core::Tensor;
use demitasse_nn::{Module, Name};

use super::Safetensors;
use super::read::hash;
use crate::array::Pass;
use crate::modules::{each, replace_all};
use crate::{Array, Result};

/// A batch norm's counter, which nothing reads. A build without i64 has none, and its files must
/// still pass to and from other builds.
const COUNTER: &str = "num_batches_tracked";

/// Reads a file, and [loads](Safetensors::load) it into a module.
#[cfg(feature = "std")]
pub fn load<'c>(path: impl AsRef<Path>, module: &(impl Module<'c> + ?Sized)) -> Result {
    let path = path.as_ref();
    crate::files::in_file(path, || {
        Safetensors::new(&crate::Bytes::read(path)?)?.load(module)
    })
}

impl<'a> Safetensors<'a> {
    /// Copies into each tensor of `module` the file's tensor of that name: into all or, on an
    /// error, none. Dims and dtypes must match. As in PyTorch, the file may lack a batch norm's
    /// `num_batches_tracked`.
    ///
    /// Tensors stay on their devices, tied and tracked as they were. The file may have others too.
    #[doc(alias = "load_state_dict")]
    pub fn load<'c>(&self, module: &(impl Module<'c> + ?Sized)) -> Result {
        self.copy_all(&module)
            .map_err(|error| error.during(&"load"))
    }

    /// As [`load`](Self::load), and a tensor of the file that the module lacks is an error too,
    /// unless it is a `num_batches_tracked`.
    pub fn load_strict<'c>(&self, module: &(impl Module<'c> + ?Sized)) -> Result {
        self.check_all_wanted(&module)
            .and_then(|()| self.copy_all(&module))
            .map_err(|error| error.during(&"load_strict"))
    }

    /// As [`load`](Self::load), but replaces each tensor with what [`Array::borrow`] gives on its
    /// device: a read-only one over the file's own bytes, in flash or in a map, or else a copy.
    /// Afterwards none is tracked or tied.
    ///
    /// It makes every new tensor before it drops an old one, so an error changes nothing.
    pub fn attach<'c>(&self, mut module: &mut (impl Module<'c> + ?Sized)) -> Result
    where
        'a: 'c,
    {
        self.attach_all(&mut module)
            .map_err(|error| error.during(&"attach"))
    }

    /// The array for a tensor of that name, unless it is missing and may be.
    fn source(&self, name: &Name<'_>) -> Result<Option<Array<'a>>> {
        match self.find(name) {
            Err(_) if name.ends_with(COUNTER) => Ok(None),
            found => found.map(Some),
        }
    }

    fn each_pair<'c>(
        &self,
        module: &dyn Module<'c>,
        f: &mut dyn FnMut(&Array<'a>, &Tensor<'c>) -> Result,
    ) -> Result {
        each(module, &mut |name, tensor| {
            self.source(name)?.map_or(Ok(()), |array| f(&array, tensor))
        })
    }

    fn copy_all(&self, module: &dyn Module<'_>) -> Result {
        self.each_pair(module, &mut Array::check_fits)?;
        self.each_pair(module, &mut |_, tensor| Ok(tensor.prepare_write()?))?;
        [Pass::Rehearse, Pass::Write]
            .into_iter()
            .try_for_each(|pass| {
                self.each_pair(module, &mut |array, tensor| array.transfer(tensor, pass))
            })
    }

    fn attach_all<'c>(&self, module: &mut dyn Module<'c>) -> Result
    where
        'a: 'c,
    {
        self.each_pair(module, &mut Array::check_fits)?;
        replace_all(module, &|name, old| {
            // An optimiser's state shows views, and copies their replacements into them.
            if name.is_buffer() && old.is_view() && !old.is_read_only() {
                old.prepare_write()?;
            }
            match self.source(name)? {
                Some(array) => array.borrow_on(old.context(), old.device()),
                None => Ok(old.clone()),
            }
        })
    }

    fn check_all_wanted(&self, module: &dyn Module<'_>) -> Result {
        let needed = |array: &Array<'_>| {
            let last_part = array.name.as_str().and_then(|it| it.rsplit('.').next());
            last_part != Some(COUNTER)
        };
        // Unlike a count, this is not fooled by a module that has one name twice.
        let mark = |array: &Array<'_>| u64::from(needed(array)) * hash(array.data.at);
        let mut unwanted = self.iter().map(|it| mark(&it)).fold(0, u64::wrapping_add);
        self.each_pair(module, &mut |array, _| {
            unwanted = unwanted.wrapping_sub(mark(array));
            Ok(())
        })?;
        if unwanted == 0 {
            return Ok(());
        }
        self.iter().filter(needed).try_for_each(|array| {
            let mut found = false;
            each(module, &mut |name, _| {
                found |= array.name.matches(name);
                Ok(())
            })?;
            let error = || fault!(NotFound, "the module has no tensor of that name: use load");
            found
                .then_some(())
                .ok_or_else(|| error().about(&array.name))
        })
    }
}
