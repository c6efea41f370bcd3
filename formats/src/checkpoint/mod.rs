//! Safetensors checkpoints that stay on disk until a tensor is wanted.

mod locate;
mod shard;
mod stored;

use core::fmt;
use std::boxed::Box;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::string::String;
use std::vec::Vec;

use demitasse_core::Tensor;
use demitasse_nn::{Module, Name};

use crate::files::in_file;
use crate::loading::{self, Source, missing};
use crate::safetensors::repeated;
use crate::text::{Pieces, joined};
use crate::transfer::Pass;
use crate::{Array, Result};
use stored::Stored;

type NameTest = dyn Fn(&str) -> bool + Send + Sync;

/// A checkpoint as PyTorch and the Hugging Face hub have it: a safetensors file, or shards with an
/// index. Opening it reads only the headers, and loading takes little more memory than the model.
///
/// ```no_run
/// use demitasse::formats::Checkpoint;
/// use demitasse::nn::{Blank, Linear};
///
/// let model = Linear::new(demitasse::context(), 64, 10, &mut Blank::new())?;
/// Checkpoint::open("path/to/folder")?
///     .strip_prefix("module.")?
///     .ignore(|name| name.ends_with("position_ids"))
///     .strict()
///     .load(&model)?;
/// # Ok::<(), demitasse::formats::Error>(())
/// ```
pub struct Checkpoint {
    path: PathBuf,
    tensors: Vec<Stored>,
    /// Each name's place in `tensors`.
    ids: HashMap<String, u32>,
    ignored: Vec<Box<NameTest>>,
    is_strict: bool,
    narrows: bool,
}

impl Checkpoint {
    /// Opens a safetensors file, which may be gzipped, or the JSON index of shards, or a folder that
    /// has one of those.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let open = || {
            let checkpoint = Self {
                path: path.into(),
                tensors: locate::tensors_at(path)?,
                ids: HashMap::new(),
                ignored: Vec::new(),
                is_strict: false,
                narrows: false,
            };
            checkpoint.indexed()
        };
        in_file(path, open).map_err(|error| error.during(&"Checkpoint::open"))
    }

    fn indexed(mut self) -> Result<Self> {
        self.ids.clear();
        for (id, stored) in (0..).zip(&self.tensors) {
            if self.ids.insert(stored.name.clone(), id).is_some() {
                return Err(repeated().about(&stored.name.as_str()).in_file(&self.path));
            }
        }
        Ok(self)
    }

    /// Gives each tensor of the file the name that `new_name` makes of its present one. No two may
    /// get the same.
    pub fn rename(mut self, mut new_name: impl FnMut(&str) -> String) -> Result<Self> {
        for stored in &mut self.tensors {
            stored.name = new_name(&stored.name);
        }
        self.indexed().map_err(|error| error.during(&"rename"))
    }

    /// Takes a prefix, such as `module.`, off the names that have it. Its dot may be left out.
    pub fn strip_prefix(self, prefix: &str) -> Result<Self> {
        let parts = prefix.strip_suffix('.').unwrap_or(prefix);
        self.rename(|name| {
            let rest = name.strip_prefix(parts).and_then(|it| it.strip_prefix('.'));
            rest.unwrap_or(name).into()
        })
    }

    /// Leaves out the names that pass a test: the file's tensor is not loaded, and the module's stays
    /// as it is, so either may lack it. The test sees names after any renaming.
    #[must_use]
    pub fn ignore(mut self, test: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.ignored.push(Box::new(test));
        self
    }

    /// Makes it an error that the file has a tensor which the module lacks.
    #[must_use]
    pub fn strict(mut self) -> Self {
        self.is_strict = true;
        self
    }

    /// Lets floats load into any float dtype, and integers into any integer one. Floats are rounded,
    /// and a value outside the dtype's range is an error.
    #[must_use]
    pub fn narrowing(mut self) -> Self {
        self.narrows = true;
        self
    }

    /// The names of its tensors, without those that are ignored.
    #[doc(alias = "keys")]
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let names = self.tensors.iter().map(|stored| stored.name.as_str());
        names.filter(|name| !self.is_ignored(name))
    }

    /// Reads the tensor of that name. Its bytes stay in memory until the checkpoint is dropped.
    pub fn get(&self, name: &str) -> Result<Array<'_>> {
        let stored = self
            .id_of(name)
            .map(|id| self.stored(id))
            .ok_or_else(missing);
        in_file(&self.path, || {
            stored.and_then(|stored| stored.in_memory(stored.array()))
        })
        .map_err(|error| error.about(&name).during(&"get"))
    }

    /// As [`Safetensors::load`](crate::safetensors::Safetensors::load), straight from the disk.
    ///
    /// Everything is checked, and every byte is read once, before the first tensor changes. So it can
    /// stop halfway only if bytes that were just read cannot be read again; the error's kind is then
    /// `Io`. [`attach`](Self::attach) changes nothing even then.
    #[doc(alias = "load_state_dict", alias = "from_pretrained")]
    pub fn load<'c>(&self, module: &(impl Module<'c> + ?Sized)) -> Result {
        in_file(&self.path, || loading::load(self, &module)).map_err(|error| error.during(&"load"))
    }

    /// As [`Safetensors::attach`](crate::safetensors::Safetensors::attach). Each tensor is read once,
    /// in the module's dtype, into memory that the checkpoint keeps. All the models that are attached
    /// to it share that memory, on any thread.
    ///
    /// ```no_run
    /// use demitasse::formats::{Checkpoint, Result};
    /// use demitasse::nn::{Blank, Linear};
    ///
    /// let weights = Checkpoint::open("model.safetensors")?.leak();
    /// let serve = move || -> Result {
    ///     let mut model = Linear::new(demitasse::context(), 64, 10, &mut Blank::new())?;
    ///     weights.attach(&mut model)
    /// };
    /// for worker in [std::thread::spawn(serve), std::thread::spawn(serve)] {
    ///     worker.join().unwrap()?;
    /// }
    /// # Ok::<(), demitasse::formats::Error>(())
    /// ```
    pub fn attach<'c>(&'c self, mut module: &mut (impl Module<'c> + ?Sized)) -> Result {
        let borrow = |id, old: &Tensor<'c>| {
            let stored = self.stored(id);
            stored.replacement(stored.array_for(old, self.narrows)?, old)
        };
        in_file(&self.path, || loading::attach(self, &mut module, &borrow))
            .map_err(|error| error.during(&"attach"))
    }

    /// Keeps it until the program ends, so that models in `'static` contexts can be attached to it.
    pub fn leak(self) -> &'static Self {
        Box::leak(Box::new(self))
    }

    fn is_ignored(&self, name: &str) -> bool {
        self.ignored.iter().any(|test| test(name))
    }

    fn id_of(&self, name: &str) -> Option<u32> {
        self.ids
            .get(name)
            .copied()
            .filter(|_| !self.is_ignored(name))
    }

    fn stored(&self, id: u32) -> &Stored {
        &self.tensors[id as usize]
    }
}

impl Source for Checkpoint {
    fn find(&self, name: &Name<'_>) -> Option<u32> {
        self.id_of(&joined(name))
    }

    fn each_name(&self, f: &mut dyn FnMut(u32, &dyn Pieces) -> Result) -> Result {
        self.names().try_for_each(|name| f(self.ids[name], &name))
    }

    fn is_strict(&self) -> bool {
        self.is_strict
    }

    fn ignores(&self, name: &Name<'_>) -> bool {
        self.is_ignored(&joined(name))
    }

    fn check(&self, id: u32, tensor: &Tensor<'_>) -> Result {
        let stored = self.stored(id);
        stored.check_values(stored.array_for(tensor, self.narrows)?)
    }

    fn transfer(&self, id: u32, tensor: &Tensor<'_>, pass: Pass) -> Result {
        let stored = self.stored(id);
        stored.transfer(stored.array_for(tensor, self.narrows)?, tensor, pass)
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.tensors.iter().map(Stored::array))
            .finish()
    }
}
