//! Why a program was not emitted, or did not run.

use std::path::Path;
use std::{fmt, io};

/// Why a program was not emitted, or did not run in the emulator.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The program does what emitted code cannot. Each such thing is named.
    Unsupported(Vec<String>),
    /// It needs more of a memory than there is.
    TooLarge {
        /// `RAM` or `flash`.
        memory: &'static str,
        /// The bytes that would do.
        needed: usize,
        /// The bytes that there are.
        available: usize,
    },
    /// An option or an input is wrong.
    Argument(String),
    /// A file could not be written, or a tool is missing or has failed.
    System(String),
    /// The emitted program returned a failure.
    Failed(&'static str),
    /// An operation on tensors failed.
    Tensor(demitasse_core::Error),
}

pub(super) type Result<T = ()> = std::result::Result<T, Error>;

impl Error {
    pub(super) fn in_file(path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::System(format!("{}: {error}", path.display()))
    }
}

impl From<demitasse_core::Error> for Error {
    fn from(error: demitasse_core::Error) -> Self {
        Self::Tensor(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsupported(things) => write!(f, "emitted code has no {}", things.join(", no ")),
            Self::TooLarge {
                memory,
                needed,
                available,
            } => write!(
                f,
                "the program needs {needed} bytes of {memory}, but there are {available}"
            ),
            Self::Argument(message) | Self::System(message) => f.write_str(message),
            Self::Failed(why) => write!(f, "the program stopped: {why}"),
            Self::Tensor(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Error {}
