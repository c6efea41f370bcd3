//! Sinks that need `std`, and files that are replaced in one step.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::vec::Vec;

use crate::{Error, Result, Sink};

/// Runs `f`, and gives any error from it this file's name.
pub(crate) fn in_file<T>(path: &Path, f: impl FnOnce() -> Result<T>) -> Result<T> {
    f().map_err(|error| error.in_file(path))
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
/// symbolic link keeps pointing at it. A hidden file that a killed program left is removed by a
/// later save into that folder.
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
            if let Some(folder) = path.parent() {
                remove_abandoned_drafts(folder);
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
            // It stays open, and so locked, until it is no longer a draft.
            let file = file.map_err(io::IntoInnerError::into_error)?;
            file.sync_all()?;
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

const DRAFT_START: &str = ".demitasse-";
const DRAFT_END: &str = ".tmp";

/// Makes a draft, and locks it to show that it is in use. The system ends a lock with its process.
fn create_beside(path: &Path) -> io::Result<(File, PathBuf)> {
    loop {
        // Containers that share a folder often have the same process id. If a name could come up
        // again, removing a draft that was finished or abandoned could hit a new one.
        let (process, number) = (std::process::id(), RandomState::new().hash_one(0));
        let draft = path.with_file_name(std::format!("{DRAFT_START}{process}-{number}{DRAFT_END}"));
        let file = match File::create_new(&draft) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => continue,
            file => file?,
        };
        // Before the lock, another save may take the draft for an abandoned one. Where there are no
        // locks, none is ever taken so.
        if !matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && draft.try_exists()? {
            return Ok((file, draft));
        }
    }
}

/// Removes the drafts that nobody has locked. A save does not depend on it, so failures are ignored.
fn remove_abandoned_drafts(folder: &Path) {
    /// A larger folder is not listed at every save, which would make filling it quadratic.
    const ENTRIES_PER_SAVE: usize = 64;
    static SAVES_TO_SKIP: Mutex<BTreeMap<PathBuf, usize>> = Mutex::new(BTreeMap::new());
    let saves_to_skip = || SAVES_TO_SKIP.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(left @ 1..) = saves_to_skip().get_mut(folder) {
        *left -= 1;
        return;
    }
    let mut entries = 0;
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        entries += 1;
        if entry.file_name().to_str().is_some_and(is_draft_name)
            && entry.file_type().is_ok_and(|it| it.is_file())
            && let Ok(draft) = File::open(entry.path())
            && draft.try_lock_shared().is_ok()
        {
            let _ = fs::remove_file(entry.path());
        }
    }
    match entries / ENTRIES_PER_SAVE {
        0 => saves_to_skip().remove(folder),
        saves => saves_to_skip().insert(folder.into(), saves),
    };
}

fn is_draft_name(name: &str) -> bool {
    let numbers = name
        .strip_prefix(DRAFT_START)
        .and_then(|it| it.strip_suffix(DRAFT_END));
    let is_number = |text: &str| text.parse::<u64>().is_ok();
    (numbers.and_then(|it| it.split_once('-'))).is_some_and(|(a, b)| is_number(a) && is_number(b))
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
