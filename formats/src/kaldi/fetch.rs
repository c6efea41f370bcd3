//! Reading from disk just the objects that a script points at.

use std::fs::{self, File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::string::String;
use std::time::SystemTime;
use std::vec::Vec;

use demitasse_core::ErrorKind;

use super::Entry;
use super::syntax::LOOK_BEHIND;
use crate::scanner::Scanner;
use crate::{Array, Result};

const FIRST_READ: usize = 1024;

/// Opens the files that entries name. It holds one object at a time, so archives of any size can
/// be read, in any order. A file that has been replaced is opened again.
///
/// ```no_run
/// use demitasse::formats::Bytes;
/// use demitasse::formats::kaldi::{Fetcher, Script};
///
/// let mut fetcher = Fetcher::new();
/// for entry in Script::new(&Bytes::read("data/train/feats.scp")?) {
///     let entry = entry?;
///     let features = fetcher.fetch(&entry)?.to_tensor(demitasse::context())?;
///     println!("{} has {} frames", entry.key, features.dim(0)?);
/// }
/// # Ok::<(), demitasse::formats::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct Fetcher {
    open: Option<Open>,
    /// The entry whose object is in `bytes`. Segments of one recording share it.
    held: Option<(usize, Option<super::Object>)>,
    bytes: Vec<u8>,
}

#[derive(Debug)]
struct Open {
    path: String,
    version: Version,
    file: File,
}

/// What tells a file from another that takes its name, or from itself after a write.
#[derive(Debug, PartialEq)]
struct Version {
    len: u64,
    times: [Option<SystemTime>; 2],
    /// No other file gets the same while this one is open.
    #[cfg(unix)]
    inode: [u64; 2],
}

impl Version {
    fn of(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;
        Self {
            len: metadata.len(),
            times: [metadata.created().ok(), metadata.modified().ok()],
            #[cfg(unix)]
            inode: [metadata.dev(), metadata.ino()],
        }
    }
}

impl Fetcher {
    /// A fetcher with no file open.
    pub fn new() -> Self {
        Self::default()
    }

    /// As [`Entry::read`], from the file on disk.
    pub fn fetch<'a>(&'a mut self, entry: &Entry<'a>) -> Result<Array<'a>> {
        let (filled, this) = (self.fill(entry), &*self);
        let fetched = filled.and_then(|()| {
            let object = entry.object(scan(&this.bytes, entry), true);
            entry.cut(object.map_err(|error| entry.explain(error, &this.start_of_file()))?)
        });
        fetched.map_err(|error| error.about(&entry.key).in_file(entry.path).during(&"fetch"))
    }

    /// Reads until the object is whole or the file ends. Doubling keeps the work linear, and no
    /// size that the file claims is ever allocated.
    fn fill(&mut self, entry: &Entry<'_>) -> Result {
        let metadata = fs::metadata(entry.path)?;
        // Opening a named pipe could wait for ever.
        if !metadata.is_file() {
            return Err(fault!(Io, "it is not a regular file"));
        }
        let file = match &mut self.open {
            Some(open) if open.path == entry.path && open.version == Version::of(&metadata) => {
                &mut open.file
            }
            open => {
                self.held = None;
                let (path, file) = (entry.path.into(), File::open(entry.path)?);
                let version = Version::of(&file.metadata()?);
                &mut open
                    .insert(Open {
                        path,
                        version,
                        file,
                    })
                    .file
            }
        };
        let wanted = Some((entry.offset, entry.expected));
        // A whole object is always read again, since a file's time can miss a quick write.
        if self.held == wanted && (entry.rows.is_some() || entry.columns.is_some()) {
            return Ok(());
        }
        self.held = None;
        self.bytes.clear();
        file.seek(SeekFrom::Start(
            entry.offset.saturating_sub(LOOK_BEHIND) as u64
        ))?;
        loop {
            let more = self.bytes.len().max(FIRST_READ);
            let is_last = file.take(more as u64).read_to_end(&mut self.bytes)? < more;
            let parsed = entry.object(scan(&self.bytes, entry), is_last);
            if is_last || !parsed.is_err_and(|error| error.kind() == ErrorKind::Truncated) {
                self.held = wanted;
                return Ok(());
            }
        }
    }

    /// As much as tells the kind of the open file, for an error.
    fn start_of_file(&self) -> Vec<u8> {
        let mut start = Vec::new();
        if let Some(mut file) = self.open.as_ref().map(|open| &open.file) {
            let rewound = file.rewind();
            let _ = rewound.and_then(|()| file.take(FIRST_READ as u64).read_to_end(&mut start));
        }
        start
    }
}

fn scan<'a>(bytes: &'a [u8], entry: &Entry<'_>) -> Scanner<'a> {
    let at = entry.offset.min(LOOK_BEHIND);
    Scanner {
        origin: entry.offset - at,
        ..Scanner::new(bytes, at)
    }
}
