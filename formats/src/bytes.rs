//! A file's bytes: read whole, unpacked, or mapped.

use core::ops::Deref;
use std::boxed::Box;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::vec::Vec;

use memmap2::Mmap;

use crate::files::in_file;
use crate::safetensors::header::{Header, JSON_START};
use crate::unpack::{self, Allowance};
use crate::{FileKind, Result};

/// The bytes of a file, for any of the readers.
///
/// ```no_run
/// use demitasse::formats::{Bytes, safetensors::Safetensors};
/// use demitasse::nn::{Blank, Linear};
///
/// let mut model = Linear::new(demitasse::context(), 4096, 4096, &mut Blank::new())?;
/// // SAFETY: nothing changes the file while this program runs.
/// let bytes = unsafe { Bytes::map("model.safetensors") }?.leak();
/// Safetensors::new(bytes)?.attach(&mut model)?;
/// # Ok::<(), demitasse::formats::Error>(())
/// ```
pub struct Bytes(Box<dyn Deref<Target = [u8]> + Send + Sync>);

impl Bytes {
    /// Reads the whole file into memory. A safetensors file is placed so that its tensors are
    /// aligned, whatever the length of its header.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        in_file(path, || {
            let file = File::open(path)?;
            let len = usize::try_from(file.metadata()?.len()).unwrap_or(usize::MAX);
            Ok(Aligned::read(file, len)?.into())
        })
    }

    /// As [`read`](Self::read), and unpacks the file if it is compressed with gzip. It may unpack to
    /// 256 MiB or to 32 times its size, whichever is more.
    pub fn read_unpacked(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        in_file(path, || {
            Self::read(path)?.unpacked(&mut Allowance::default())
        })
    }

    pub(crate) fn unpacked(self, allowance: &mut Allowance) -> Result<Self> {
        match FileKind::of(&self) {
            Ok(FileKind::Gzip) => allowance.gunzip(&self),
            _ => Ok(self),
        }
    }

    /// Unpacks gzip, or several such files that were joined. It stops with an error as soon as the
    /// result is over `limit` bytes.
    pub fn gunzip(packed: &[u8], limit: usize) -> Result<Self> {
        let unpacked = unpack::read(flate2::bufread::MultiGzDecoder::new(packed), 0, limit);
        (unpacked.map(Self::from)).map_err(|error| error.during(&"gunzip"))
    }

    /// Maps the file, so that only the pages in use take memory. On Unix, pages that have been copied
    /// into a tensor are given back.
    ///
    /// # Safety
    ///
    /// No program writes into the file or shortens it while it is mapped. Replacing it, as this
    /// crate's saves do, is harmless.
    #[allow(unsafe_code)]
    pub unsafe fn map(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        in_file(path, || {
            let file = File::open(path)?;
            // SAFETY: the caller promises that the bytes stay as they are.
            let map = Map(Arc::new(unsafe { Mmap::map(&file) }?));
            maps().insert(map.0.as_ptr().addr(), map.clone());
            Ok(Self(Box::new(Listed(map))))
        })
    }

    /// Keeps the bytes until the program ends, so that a `'static` context can borrow them.
    pub fn leak(self) -> &'static [u8] {
        Box::leak(Box::new(self))
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl core::fmt::Debug for Bytes {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "{} bytes", self.len())
    }
}

/// Bytes on the heap, placed so that the elements in them start on a cache line.
pub(crate) struct Aligned {
    padded: Vec<u8>,
    padding: usize,
}

impl Aligned {
    const ALIGNMENT: usize = 64;

    /// Empty, with room for `len` bytes, of which that at `elements_start` will be aligned.
    fn with_capacity(len: usize, elements_start: usize) -> io::Result<Self> {
        let mut padded = Vec::<u8>::new();
        padded.try_reserve_exact(len.saturating_add(Self::ALIGNMENT))?;
        let padding = (padded.as_ptr().addr() + elements_start).wrapping_neg() % Self::ALIGNMENT;
        padded.resize(padding, 0);
        Ok(Self { padded, padding })
    }

    pub fn zeroed(len: usize) -> Result<Self> {
        let mut new = Self::with_capacity(len, 0)
            .map_err(|_| fault!(OutOfMemory, "the heap has no room for {} bytes", len))?;
        new.padded.resize(new.padding + len, 0);
        Ok(new)
    }

    /// Reads a file of about `len` bytes.
    pub fn read(mut file: impl Read, len: usize) -> io::Result<Self> {
        let mut start = Vec::new();
        (&mut file)
            .take(JSON_START as u64 + 1)
            .read_to_end(&mut start)?;
        let elements_start = match FileKind::of(&start) {
            Ok(FileKind::Safetensors) => Header::json_len(&start).map_or(0, |len| JSON_START + len),
            _ => 0,
        };
        let mut new = Self::with_capacity(len, elements_start)?;
        new.padded.extend(start);
        file.read_to_end(&mut new.padded)?;
        Ok(new)
    }

    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        &mut self.padded[self.padding..]
    }
}

impl Deref for Aligned {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.padded[self.padding..]
    }
}

impl From<Aligned> for Bytes {
    fn from(bytes: Aligned) -> Self {
        Self(Box::new(bytes))
    }
}

/// A read-only map of a file.
#[derive(Clone)]
pub(crate) struct Map(Arc<Mmap>);

/// The maps that are alive, by address. Readers see only slices, and learn here which are mapped.
fn maps() -> MutexGuard<'static, BTreeMap<usize, Map>> {
    static MAPS: Mutex<BTreeMap<usize, Map>> = Mutex::new(BTreeMap::new());
    MAPS.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(unix)]
impl Map {
    const PAGE: usize = 4096;

    /// Touching one page can bring in its neighbours, up to a huge page away.
    const NEIGHBOURS: usize = 2 << 20;

    /// The map that `bytes` lie in, if they are enough to be worth releasing.
    pub fn containing(bytes: &[u8]) -> Option<Self> {
        if bytes.len() < Self::PAGE {
            return None;
        }
        let map = maps()
            .range(..=bytes.as_ptr().addr())
            .next_back()?
            .1
            .clone();
        (bytes.as_ptr_range().end <= map.0.as_ptr_range().end).then_some(map)
    }

    /// Takes the pages around some of its bytes out of this process's memory.
    #[allow(unsafe_code)]
    pub fn release(&self, bytes: &[u8]) {
        let offset = bytes.as_ptr().addr() - self.0.as_ptr().addr();
        let start = offset.saturating_sub(Self::NEIGHBOURS);
        let end = self.0.len().min(offset + bytes.len() + Self::NEIGHBOURS);
        let advice = memmap2::UncheckedAdvice::DontNeed;
        // SAFETY: the range lies in a shared, read-only map of a file that does not change, so a
        // later read finds the same bytes. A refusal only leaves the pages where they are.
        let _ = unsafe { self.0.unchecked_advise_range(advice, start, end - start) };
    }
}

/// Keeps a map in [`maps`] until it is dropped.
struct Listed(Map);

impl Deref for Listed {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0.0
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        maps().remove(&self.as_ptr().addr());
    }
}
