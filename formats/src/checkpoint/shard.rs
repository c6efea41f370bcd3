//! One safetensors file of a checkpoint, which is kept open.

use std::boxed::Box;
use std::fs::File;
use std::io::{Cursor, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use crate::bytes::Aligned;
use crate::files::in_file;
use crate::unpack::Allowance;
use crate::{Bytes, FileKind, Result};

/// Enough for [`FileKind::of`].
pub(super) const START: usize = 512;

trait Contents: Read + Seek + Send {}

impl<T: Read + Seek + Send> Contents for T {}

pub(super) struct Shard {
    pub path: PathBuf,
    contents: Mutex<Box<dyn Contents>>,
    pub len: usize,
}

/// Lets a `Cursor` read it.
struct InMemory(Bytes);

impl AsRef<[u8]> for InMemory {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Shard {
    pub fn open(path: &Path, allowance: &mut Allowance) -> Result<Self> {
        let new = |contents: Box<dyn Contents>, len| Self {
            path: path.into(),
            contents: Mutex::new(contents),
            len,
        };
        let mut in_memory = |bytes: Bytes| {
            let bytes = bytes.unpacked(allowance)?;
            let len = bytes.len();
            Ok(new(Box::new(Cursor::new(InMemory(bytes))), len))
        };
        in_file(path, || {
            let file = File::open(path)?;
            let metadata = file.metadata()?;
            // A pipe can be read only once, and gzip only from its start.
            if !metadata.is_file() {
                return in_memory(Aligned::read(file, 0)?.into());
            }
            let too_long = |_| fault!(Overflow, "the file overflows the address space");
            let shard = new(Box::new(file), metadata.len().try_into().map_err(too_long)?);
            match shard.kind() {
                Ok(FileKind::Gzip) => in_memory(shard.first(shard.len)?.into()),
                _ => Ok(shard),
            }
        })
    }

    pub fn kind(&self) -> Result<FileKind> {
        FileKind::of(&self.first(START)?)
    }

    /// Its first `len` bytes, or all if it has fewer.
    pub fn first(&self, len: usize) -> Result<Aligned> {
        let mut bytes = Aligned::zeroed(len.min(self.len))?;
        self.read(0, bytes.as_mut_slice())?;
        Ok(bytes)
    }

    pub fn read(&self, offset: usize, out: &mut [u8]) -> Result {
        let mut contents = self.contents.lock().unwrap_or_else(PoisonError::into_inner);
        in_file(&self.path, || {
            contents.seek(SeekFrom::Start(offset as u64))?;
            Ok(contents.read_exact(out)?)
        })
    }
}
