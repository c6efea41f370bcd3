//! What an object is: as the caller expects, or as far as its bytes can tell.

use demitasse_core::DType;

use crate::scanner::Scanner;
use crate::{Array, Error, Result};

/// What an archive holds. Its bytes do not always say, so each of Kaldi's programs knows what to
/// expect, and a reader here can be told.
///
/// ```
/// use demitasse::formats::kaldi::{Archive, Object};
///
/// let text = b"utt1 [ 1 2 3 ]\n";
/// assert_eq!(Archive::new(text).next().unwrap()?.dims(), [3]);
/// assert_eq!(Archive::new(text).expecting(Object::Matrix).next().unwrap()?.dims(), [1, 3]);
/// assert!(Archive::new(text).expecting(Object::Integer).next().unwrap().is_err());
/// # Ok::<(), demitasse::formats::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Object {
    /// Floats with two axes, such as features.
    Matrix,
    /// Floats with one axis, such as an i-vector.
    Vector,
    /// Integers with one axis, such as an alignment.
    IntegerVector,
    /// One integer, such as a length from `feat-to-len`. It has no axes.
    Integer,
    /// One float, such as a duration. It has no axes.
    Float,
}

impl Object {
    pub(super) fn of(array: &Array<'_>) -> Self {
        match (array.dims().len(), array.dtype == Ok(DType::I32)) {
            (0, true) => Self::Integer,
            (0, false) => Self::Float,
            (1, true) => Self::IntegerVector,
            (1, false) => Self::Vector,
            _ => Self::Matrix,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Matrix => "a matrix",
            Self::Vector => "a vector of floats",
            Self::IntegerVector => "a vector of integers",
            Self::Integer => "one integer",
            Self::Float => "one float",
        }
    }
}

/// How to read an object.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub expected: Option<Object>,
    /// Otherwise the file goes on past the scanner's bytes, and an error of the kind `Truncated`
    /// asks for more of them.
    pub is_whole: bool,
}

impl Reading {
    /// The next byte, or `None` at the true end of the file.
    pub fn peek(self, file: &Scanner<'_>) -> Result<Option<u8>> {
        match file.peek() {
            None if !self.is_whole => Err(fault!(Truncated, "more of the file is needed")),
            next => Ok(next),
        }
    }
}

pub(super) fn nested_lists() -> Error {
    fault!(
        Unsupported,
        "these are posteriors or lists of lists, which no tensor holds: \
         make a matrix of them first, as post-to-feats does"
    )
}
