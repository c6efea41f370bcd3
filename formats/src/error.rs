//! An error that also says which tensor, and where in which file.

use core::fmt;
#[cfg(feature = "std")]
use std::{boxed::Box, io, path::Path, path::PathBuf, string::String};

use demitasse_core::{Error as Cause, ErrorKind};

/// The result of reading or writing a file. `?` converts demitasse's other errors into it.
pub type Result<T = (), E = Error> = core::result::Result<T, E>;

/// As `error!`, for this crate's [`Error`].
macro_rules! fault {
    ($($arguments:tt)*) => {
        $crate::Error::from(demitasse_core::error!($($arguments)*))
    };
}

/// Where a fault lies in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// An offset, from 0.
    Byte(usize),
    /// A line of text, from 1.
    Line(usize),
}

/// A [`demitasse_core::Error`] with the tensor's name, the place and the file, which are too long
/// to fit in one.
///
/// ```text
/// model.safetensors, "head.weight": load: the file has [10, 48], but the tensor is [12, 48]
/// ```
#[cfg(feature = "std")]
pub struct Error(Box<Details>);

/// A [`demitasse_core::Error`] with the tensor's name and the place, which are too long to fit in
/// one.
#[cfg(not(feature = "std"))]
pub struct Error(Details);

struct Details {
    cause: Cause,
    place: Option<Place>,
    name: String,
    #[cfg(feature = "std")]
    path: Option<PathBuf>,
    #[cfg(feature = "std")]
    io: Option<io::Error>,
    #[cfg(feature = "std")]
    mismatch: Option<crate::loading::Mismatch>,
}

impl Error {
    /// The sort of fault.
    pub fn kind(&self) -> ErrorKind {
        self.0.cause.kind()
    }

    /// The error without its name, place and file, for a function that returns demitasse's own.
    pub fn cause(&self) -> Cause {
        self.0.cause
    }

    /// The name of the tensor, if one is at fault. Without `std` only its last 39 bytes are kept,
    /// or 79 on a 32-bit target.
    pub fn name(&self) -> Option<&str> {
        Some(self.0.name.as_str()).filter(|name| !name.is_empty())
    }

    /// Where the file is at fault, if it is.
    pub fn place(&self) -> Option<Place> {
        self.0.place
    }

    /// After a load that failed over names, all those of the module that the file lacks.
    #[cfg(feature = "std")]
    #[doc(alias = "missing_keys")]
    pub fn missing(&self) -> &[String] {
        self.0.mismatch.as_ref().map_or(&[], |it| &it.missing)
    }

    /// After a strict load that failed over names, all those of the file that the module lacks.
    #[cfg(feature = "std")]
    #[doc(alias = "unexpected_keys")]
    pub fn unexpected(&self) -> &[String] {
        self.0.mismatch.as_ref().map_or(&[], |it| &it.unexpected)
    }

    #[cfg(feature = "std")]
    pub(crate) fn add_mismatch(&mut self, mismatch: crate::loading::Mismatch) {
        self.0.mismatch = Some(mismatch);
    }

    /// Gives another cause for the same place.
    pub(crate) fn because(mut self, cause: Cause) -> Self {
        self.0.cause = cause;
        self
    }

    /// Says which file the bytes came from, unless that is known.
    #[cfg(feature = "std")]
    #[must_use]
    pub fn in_file(mut self, path: impl AsRef<Path>) -> Self {
        self.0.path.get_or_insert_with(|| path.as_ref().into());
        self
    }

    pub(crate) fn at(mut self, place: Place) -> Self {
        self.0.place = Some(place);
        self
    }

    pub(crate) fn during(mut self, operation: &'static &'static str) -> Self {
        self.0.cause = self.0.cause.during(operation);
        self
    }

    /// Names the tensor, unless it has been named.
    #[inline(never)]
    pub(crate) fn about(mut self, name: &dyn crate::text::Pieces) -> Self {
        if self.name().is_none() {
            name.each_piece(&mut |piece| self.0.name.push_str(piece));
        }
        self
    }
}

impl From<Cause> for Error {
    #[cold]
    #[inline(never)]
    fn from(cause: Cause) -> Self {
        let details = Details {
            cause,
            place: None,
            name: String::new(),
            #[cfg(feature = "std")]
            path: None,
            #[cfg(feature = "std")]
            io: None,
            #[cfg(feature = "std")]
            mismatch: None,
        };
        #[cfg(feature = "std")]
        let details = Box::new(details);
        Self(details)
    }
}

#[cfg(feature = "std")]
impl Error {
    /// For a decoder's complaint about bytes that are in memory, which is no failure of input.
    pub(crate) fn damaged(reason: &dyn fmt::Display, is_cut_short: bool) -> Self {
        let mut error = match is_cut_short {
            true => fault!(Truncated, "the file is cut short"),
            false => fault!(Format, "the file is damaged"),
        };
        let reason = std::format!("{}: {reason}", error.cause());
        error.0.io = Some(io::Error::new(io::ErrorKind::InvalidData, reason));
        error
    }
}

#[cfg(feature = "std")]
impl From<io::Error> for Error {
    fn from(io: io::Error) -> Self {
        let mut error = fault!(Io, "input or output failed");
        error.0.io = Some(io);
        error
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        let mut part = |text: fmt::Arguments<'_>| {
            f.write_str(core::mem::replace(&mut separator, ", "))?;
            f.write_fmt(text)
        };
        #[cfg(feature = "std")]
        if let Some(path) = &self.0.path {
            part(format_args!("{}", path.display()))?;
        }
        match self.0.place {
            Some(Place::Byte(byte)) => part(format_args!("byte {byte}"))?,
            Some(Place::Line(line)) => part(format_args!("line {line}"))?,
            None => {}
        }
        if let Some(name) = self.name() {
            part(format_args!("\"{name}\""))?;
        }
        f.write_str(if separator.is_empty() { "" } else { ": " })?;
        #[cfg(feature = "std")]
        if let Some(io) = &self.0.io {
            if let Some(operation) = self.0.cause.operation() {
                write!(f, "{operation}: ")?;
            }
            return io.fmt(f);
        }
        self.0.cause.fmt(f)?;
        #[cfg(feature = "std")]
        if let Some(mismatch) = &self.0.mismatch {
            mismatch.fmt(f)?;
        }
        Ok(())
    }
}

// `main` and `unwrap` show `Debug`, and their reader wants the sentence too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// As `Display`, without a file's path or the system's reason.
#[cfg(feature = "defmt")]
impl defmt::Format for Error {
    fn format(&self, f: defmt::Formatter<'_>) {
        let after_place = if self.name().is_some() { ", " } else { ": " };
        match self.0.place {
            Some(Place::Byte(byte)) => defmt::write!(f, "byte {=usize}{=str}", byte, after_place),
            Some(Place::Line(line)) => defmt::write!(f, "line {=usize}{=str}", line, after_place),
            None => {}
        }
        if let Some(name) = self.name() {
            defmt::write!(f, "\"{=str}\": ", name);
        }
        self.0.cause.format(f);
    }
}

impl core::error::Error for Error {
    #[cfg(feature = "std")]
    fn source(&self) -> Option<&(dyn core::error::Error + 'static)> {
        self.0.io.as_ref().map(|io| io as _)
    }
}

#[cfg(not(feature = "std"))]
use Tail as String;

/// The end of a name, which is what tells it from its neighbours. It keeps an error below the 128
/// bytes at which Clippy would warn every caller.
#[cfg(any(test, not(feature = "std")))]
struct Tail {
    bytes: [u8; Self::CAPACITY],
    len: u8,
}

#[cfg(any(test, not(feature = "std")))]
impl Tail {
    const CAPACITY: usize = 119 - size_of::<(Cause, Option<Place>)>();

    fn new() -> Self {
        Self {
            bytes: [0; Self::CAPACITY],
            len: 0,
        }
    }

    fn push_str(&mut self, text: &str) {
        for byte in text.bytes() {
            self.bytes.copy_within(1.., 0);
            self.bytes[Self::CAPACITY - 1] = byte;
            self.len = (self.len + 1).min(Self::CAPACITY as u8);
        }
    }

    fn as_str(&self) -> &str {
        let start = Self::CAPACITY.saturating_sub(self.len.into());
        // The first character may have lost its start.
        let chunks = self.bytes[start..].utf8_chunks();
        chunks.last().map_or("", |chunk| chunk.valid())
    }
}

#[cfg(test)]
mod tests {
    use super::Tail;

    #[test]
    fn a_long_name_keeps_its_end_in_whole_characters() {
        let mut tail = Tail::new();
        tail.push_str("bias");
        assert_eq!(tail.as_str(), "bias");
        (0..100).for_each(|_| tail.push_str("é"));
        tail.push_str(".w");
        assert!(tail.as_str().starts_with('é') && tail.as_str().ends_with("é.w"));
        assert_eq!(tail.as_str().len(), Tail::CAPACITY - 1);
    }
}
