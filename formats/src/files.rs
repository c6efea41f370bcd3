//! Files: read whole, mapped, and replaced in one step.

use core::ops::Deref;
use core::sync::atomic::{AtomicUsize, Ordering};
use std::boxed::Box;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::vec::Vec;

use memmap2::Mmap;

use crate::{Error, Result, Sink};

/// Runs `f`, and gives any error from it this file's name.
pub(crate) fn in_file<T>(path: &Path, f: impl FnOnce() -> Result<T>) -> Result<T> {
    f().map_err(|error| error.in_file(path))
}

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
    /// Reads the whole file into memory.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        in_file(path, || Ok(Self(Box::new(fs::read(path)?))))
    }

    /// Maps the file, so that only the pages in use take memory.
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
            Ok(Self(Box::new(unsafe { Mmap::map(&file) }?)))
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

/// Appends.
impl Sink for Vec<u8> {
    fn write(&mut self, bytes: &[u8]) -> Result {
        Sink::reserve(self, bytes.len())?;
        self.extend_from_slice(bytes);
        Ok(())
    }

    fn reserve(&mut self, len: usize) -> Result {
        self.try_reserve(len)
            .map_err(|_| fault!(OutOfMemory, "the heap has no room for {} bytes", len))
    }
}

/// Any [`Write`] as a sink. It gets many small writes, so give it a buffered one.
#[derive(Debug)]
pub struct IoSink<W>(pub W);

impl<W: Write> Sink for IoSink<W> {
    fn write(&mut self, bytes: &[u8]) -> Result {
        Ok(self.0.write_all(bytes)?)
    }
}

/// A sink that replaces a file in one step, when it is [committed](Self::commit).
///
/// Until then it writes to a hidden file in the same folder, which dropping it removes. So a save
/// that fails, or loses power, keeps the old file. The new one has the old one's permissions, and a
/// symbolic link keeps pointing at it.
#[derive(Debug)]
pub struct NewFile {
    /// Gone after a failed write, which may have left a gap.
    file: Option<BufWriter<File>>,
    draft: PathBuf,
    path: PathBuf,
}

impl NewFile {
    /// Starts a file that will be called `path`.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        let given = path.as_ref();
        in_file(given, || {
            let path = destination(given)?;
            let old = fs::metadata(&path).ok();
            if old.as_ref().is_some_and(|old| !old.is_file()) {
                return Err(fault!(Io, "only a regular file can be replaced"));
            }
            let (file, draft) = create_beside(&path)?;
            let permitted = old.map_or(Ok(()), |old| file.set_permissions(old.permissions()));
            let file = Some(BufWriter::with_capacity(1 << 16, file));
            let new = Self { file, draft, path };
            permitted?;
            Ok(new)
        })
    }

    /// Puts what was written on the disk, and then in the place of the old file.
    pub fn commit(mut self) -> Result {
        let file = self.file.take();
        in_file(&self.path, || {
            let file = file.ok_or_else(incomplete)?.into_inner();
            file.map_err(io::IntoInnerError::into_error)?.sync_all()?;
            Ok(fs::rename(&self.draft, &self.path)?)
        })?;
        // This makes the new name last through a loss of power. Not every system can do it, and
        // the file has been replaced either way.
        if let Some(Ok(folder)) = self.path.parent().map(File::open) {
            let _ = folder.sync_all();
        }
        Ok(())
    }
}

/// Where a path leads, even through symbolic links to a file that does not exist yet.
fn destination(path: &Path) -> io::Result<PathBuf> {
    match fs::canonicalize(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => match fs::read_link(path) {
            // A loop of links gives another error, so this ends.
            Ok(target) => destination(&path.with_file_name("").join(target)),
            Err(_) => std::path::absolute(path),
        },
        found => found.or_else(|_| std::path::absolute(path)),
    }
}

fn incomplete() -> Error {
    fault!(Io, "an earlier write failed, so the old file is kept")
}

fn create_beside(path: &Path) -> io::Result<(File, PathBuf)> {
    static DRAFTS: AtomicUsize = AtomicUsize::new(0);
    loop {
        let (process, number) = (std::process::id(), DRAFTS.fetch_add(1, Ordering::Relaxed));
        let draft = path.with_file_name(std::format!(".demitasse-{process}-{number}.tmp"));
        match File::create_new(&draft) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            file => return Ok((file?, draft)),
        }
    }
}

impl Sink for NewFile {
    fn write(&mut self, bytes: &[u8]) -> Result {
        let written = match &mut self.file {
            Some(file) => file.write_all(bytes).map_err(Error::from),
            None => Err(incomplete()),
        };
        written.map_err(|error| {
            self.file = None;
            error.in_file(&self.path)
        })
    }
}

impl Drop for NewFile {
    fn drop(&mut self) {
        // Windows cannot remove an open file. After a commit there is none to remove.
        self.file = None;
        let _ = fs::remove_file(&self.draft);
    }
}

/// Replaces a file with what `write` writes.
pub(crate) fn replace(path: &Path, write: impl FnOnce(&mut NewFile) -> Result<usize>) -> Result {
    let mut file = NewFile::create(path)?;
    in_file(path, || write(&mut file))?;
    file.commit()
}
