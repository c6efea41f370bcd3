//! An error that can name layers and files, and list all that a model needs but we lack.

use std::collections::HashMap;
use std::fmt::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};

use demitasse_core::ErrorKind;
use demitasse_core::error::Message;

/// The result of loading or running a model. `?` converts demitasse's other errors into it.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// An [`Error`] of some [`ErrorKind`], with a message as for `format!`.
macro_rules! fault {
    ($kind:ident, $($message:tt)*) => {
        $crate::error::Error::new(demitasse_core::ErrorKind::$kind, format!($($message)*))
    };
}

/// Returns a [`fault!`] unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $($fault:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err(fault!($($fault)*));
        }
    };
}

/// An operator, an option or a dtype that a model needs, and that is not supported.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unsupported {
    /// The name of the layer, input or weight that needs it.
    pub layer: String,
    /// The file's word for what that is, such as `CONV_2D`.
    pub operator: String,
    /// What is missing.
    pub reason: String,
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (operator, layer) = (Printable(&self.operator), Printable(&self.layer));
        write!(f, "{operator} \"{layer}\": {}", Printable(&self.reason))
    }
}

/// Why a model cannot be loaded or run.
///
/// ```text
/// wake.tflite: the model needs what is not supported:
///   SVDF "svdf/output": this operator
///   CONV_2D "conv/Relu": int16 activations
/// ```
pub struct Error(Box<Details>);

struct Details {
    kind: ErrorKind,
    message: String,
    /// The length of the message's end that says what is wrong, and not where.
    cause_len: usize,
    path: Option<PathBuf>,
    unsupported: Vec<Unsupported>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: String) -> Self {
        Self(Box::new(Details {
            kind,
            cause_len: message.len(),
            message,
            path: None,
            unsupported: Vec::new(),
        }))
    }

    pub(crate) fn listing(unsupported: Vec<Unsupported>) -> Self {
        let mut error = fault!(Unsupported, "the model needs what is not supported:");
        error.0.unsupported = unsupported;
        error
    }

    /// The sort of fault.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// If a model was refused for what it needs, all of that.
    pub fn unsupported(&self) -> &[Unsupported] {
        &self.0.unsupported
    }

    /// The same kind and words as core's error, which a captured step must give.
    ///
    /// That holds only a few words, so each distinct message is kept until the process ends, up to about
    /// a mebibyte in all. Beyond that, a new one has only its kind and the first words of its cause.
    // A `From` would be handier, but the first one for core's error stops users' closures from
    // inferring their error type.
    pub fn into_core(self) -> demitasse_core::Error {
        static KEPT: LazyLock<Mutex<Kept>> = LazyLock::new(Mutex::default);
        let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
        kept.convert(&self)
    }

    pub(crate) fn message(&self) -> &str {
        &self.0.message
    }

    /// Says where the fault lies: in which layer, input or weight.
    pub(crate) fn within(mut self, what: &str, name: &str) -> Self {
        self.0.message = format!("{what} \"{name}\": {}", self.0.message);
        self
    }

    pub(crate) fn in_file(mut self, path: &Path) -> Self {
        self.0.path.get_or_insert_with(|| path.into());
        self
    }
}

/// The messages that core's errors point to, and which therefore are never freed.
#[derive(Default)]
struct Kept {
    messages: HashMap<(ErrorKind, &'static str), &'static Message>,
    bytes: usize,
}

impl Kept {
    const MOST_BYTES: usize = 1 << 20;
    /// What a message takes beside its text, here and in the table.
    const OVERHEAD: usize = 128;

    fn convert(&mut self, error: &Error) -> demitasse_core::Error {
        // Braces in a name must not be taken for the place of a value.
        let (kind, text) = (error.kind(), error.to_string().replace("{}", "{ }"));
        let has_room = self.bytes + text.len() + Self::OVERHEAD <= Self::MOST_BYTES;
        if has_room || self.messages.contains_key(&(kind, &text)) {
            return demitasse_core::Error::new(self.keep(kind, &text), &[]);
        }
        let cause = &error.message()[error.message().len() - error.0.cause_len..];
        let brief = self.keep(kind, "{} (run the model itself for the whole message)");
        demitasse_core::Error::new(brief, &[Printable(cause).to_string().as_str().into()])
    }

    fn keep(&mut self, kind: ErrorKind, text: &str) -> &'static Message {
        if let Some(message) = self.messages.get(&(kind, text)) {
            return message;
        }
        let text = &*Box::leak(Box::<str>::from(text));
        let message = &*Box::leak(Box::new(Message::new(kind, text)));
        self.bytes += text.len() + Self::OVERHEAD;
        self.messages.insert((kind, text), message);
        message
    }
}

impl From<demitasse_core::Error> for Error {
    fn from(error: demitasse_core::Error) -> Self {
        Self::new(error.kind(), error.to_string())
    }
}

impl From<demitasse_formats::Error> for Error {
    fn from(error: demitasse_formats::Error) -> Self {
        Self::new(error.kind(), error.to_string())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::OutOfMemory => fault!(OutOfMemory, "{error}"),
            _ => fault!(Io, "{error}"),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = &self.0.path {
            write!(f, "{}: ", Printable(&path.to_string_lossy()))?;
        }
        Printable(&self.0.message).fmt(f)?;
        (self.0.unsupported.iter()).try_for_each(|part| write!(f, "\n  {part}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// Text from a file, with escapes for the characters that could command a terminal or reorder a line.
#[doc(hidden)]
pub struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|it| {
            let sets_direction = matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            match it.is_control() || sets_direction {
                true => it.escape_default().fmt(f),
                false => f.write_char(it),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_messages_kept_for_core_are_bounded() {
        let (mut kept, name) = (Kept::default(), "n".repeat(1000));
        let error = |number| fault!(Index, "no row {number}").within("GATHER", &name);
        for number in 0..3000 {
            let converted = kept.convert(&error(number));
            assert_eq!(converted.kind(), ErrorKind::Index);
            assert!(converted.to_string().contains(&format!("no row {number}")));
        }
        let leaked: usize = kept.messages.keys().map(|it| it.1.len()).sum();
        assert!(leaked <= 1 << 20, "{leaked}");
        assert_eq!(kept.convert(&error(0)).to_string(), error(0).to_string());
    }
}
